//! Event contracts: JSON Schemas from the types, and a check that a change breaks nobody.
//!
//! [`events_in!`](crate::events_in) gives a [`Catalog`], which writes the schemas or tests them against
//! a checked-in folder. [`check`] compares two folders. [`AsyncApi`] describes a whole service.

mod asyncapi;
mod bindings;
pub(crate) mod catalog;
mod check;
mod error;
mod folder;
mod keywords;
pub(crate) mod registry;
mod schema;
mod snapshot;

pub use asyncapi::AsyncApi;
pub use catalog::Catalog;
pub use check::{Change, Finding, Report, check};
pub use error::ContractError;
