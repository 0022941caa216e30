//! What each line of an export says about the export, so that a replay can tell whether it is whole.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::query::HistoryQuery;
use super::walk::EventKind;

/// A line's field `export`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// The same on all lines of one export.
    pub id: Uuid,
    /// From 1.
    pub line: u64,
    /// False on the last line.
    pub more: bool,
    /// On the first line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Box<Start>>,
    /// What cleanup deleted before the export got to it. Each kind is named once, when it is noticed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<EventKind>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Start {
    pub database: Uuid,
    pub filter: HistoryQuery,
    /// What the database has and the filter does not match. Not searched for if the filter is narrow.
    pub left_out: Vec<EventKind>,
    /// The matches that the filter's `after` passes over.
    pub preceding: u64,
    /// A program that records no deletions may have cleaned this database.
    pub unrecorded_cleanup: bool,
}
