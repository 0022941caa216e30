//! Debezium as the owner of the table: handing it over, its connector's settings, and its state.

#[cfg(feature = "postgres")]
pub(crate) mod connector;
#[cfg(feature = "postgres")]
mod handover;
mod ownership;

pub(crate) use ownership::{Debezium, Ownership};
