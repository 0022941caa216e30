//! What events are ordered by.

use super::metadata::Metadata;

/// One aggregate.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub aggregate_type: String,
    pub aggregate_id: String,
}

impl Key {
    pub fn of(meta: &Metadata) -> Self {
        Self {
            aggregate_type: meta.aggregate_type.clone(),
            aggregate_id: meta.aggregate_id.clone(),
        }
    }
}
