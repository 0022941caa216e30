//! Debezium as the owner of the table: handing it over, its connector's settings, and its state.

#[cfg(any(feature = "postgres", feature = "mysql"))]
pub(crate) mod connector;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod handover;
mod ownership;

pub(crate) use ownership::{Debezium, Ownership};
