//! Event contracts: JSON Schemas from the types, and a check that a change breaks nobody.

mod catalog;
mod error;
mod folder;
pub(crate) mod registry;
mod schema;

pub use catalog::Catalog;
pub use error::ContractError;
