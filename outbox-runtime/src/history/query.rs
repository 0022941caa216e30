//! Which events of the history are wanted. An export's first line stores it.

use std::collections::BTreeSet;
use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// What is missing or empty matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HistoryQuery {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate_id: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub event_types: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// Only for listings, so no export has it.
    #[serde(skip)]
    pub causation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<i64>,
    #[serde(skip)]
    pub newest_first: bool,
}

impl HistoryQuery {
    /// Whether it picks a few events, and so counts as leaving out some of every kind.
    pub fn is_narrow(&self) -> bool {
        self.is_indexed() || self.pending
    }

    /// Whether an index leads to its matches.
    pub fn is_indexed(&self) -> bool {
        self.aggregate_id.is_some()
            || self.event_id.is_some()
            || self.correlation_id.is_some()
            || self.causation_id.is_some()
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
impl fmt::Display for HistoryQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = (!self.event_types.is_empty())
            .then(|| Vec::from_iter(self.event_types.clone()).join(","));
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
