//! What each line of an export says about the export, so that a replay can tell whether it is whole.

use std::fmt;

use chrono::{DateTime, Utc};
use outbox_core::__private::store::{EventKind, HistoryQuery};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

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
    pub filter: Filter,
    /// What the database has and the filter does not match. Not searched for if the filter is narrow.
    pub left_out: Vec<EventKind>,
    /// The matches that the filter's `after` passes over.
    pub preceding: u64,
    /// A program that records no deletions may have cleaned this database.
    pub unrecorded_cleanup: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Filter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate_id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub event_types: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<i64>,
}

impl Filter {
    pub fn of(query: &HistoryQuery) -> Self {
        let mut event_types = query.event_types.clone();
        event_types.sort();
        event_types.dedup();
        Self {
            aggregate_type: query.aggregate_type.clone(),
            aggregate_id: query.aggregate_id.clone(),
            event_types,
            event_id: query.event_id,
            correlation_id: query.correlation_id.clone(),
            since: query.since,
            until: query.until,
            pending: query.pending,
            after: query.after.map(|row| row.0),
        }
    }

    /// Whether it picks a few events, and so counts as leaving out some of every kind.
    pub fn is_narrow(&self) -> bool {
        self.aggregate_id.is_some()
            || self.event_id.is_some()
            || self.correlation_id.is_some()
            || self.pending
    }

    /// Whether only a search can tell what it leaves out.
    pub fn needs_search(&self) -> bool {
        let all = Self {
            after: self.after,
            ..Self::default()
        };
        !self.is_narrow() && *self != all
    }
}

/// As the flags of `outbox export`.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = (!self.event_types.is_empty()).then(|| self.event_types.join(","));
        let flags = [
            ("aggregate-type ", self.aggregate_type.clone()),
            ("aggregate-id ", self.aggregate_id.clone()),
            ("event-type ", types),
            ("event-id ", self.event_id.map(|id| id.to_string())),
            ("correlation-id ", self.correlation_id.clone()),
            ("since ", self.since.map(|time| time.to_rfc3339())),
            ("until ", self.until.map(|time| time.to_rfc3339())),
            ("pending", self.pending.then(String::new)),
            ("after ", self.after.map(|id| id.to_string())),
        ];
        f.write_str("outbox export")?;
        flags.into_iter().try_for_each(|(flag, value)| {
            value.map_or(Ok(()), |value| write!(f, " --{flag}{value}"))
        })
    }
}
