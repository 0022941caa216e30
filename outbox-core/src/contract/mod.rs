//! Event contracts: JSON Schemas from the types, and a check that a change breaks nobody.

pub(crate) mod registry;
