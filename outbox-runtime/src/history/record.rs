//! A stored event as operators see it, and its form as a line of an export.

use std::collections::BTreeMap;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::IN_A_LINE;
use super::mark::Mark;
use super::walk::HistoryRow;
use crate::db::RowId;

/// An event's `id` in its outbox. A key's later events have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position(i64);

impl Position {
    pub(crate) fn of(row: RowId) -> Self {
        Self(row.0)
    }

    pub(crate) fn into_row(self) -> RowId {
        RowId(self.0)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Position {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse().map(Self)
    }
}

/// An operator's discard of a held event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Discard {
    /// When it was discarded.
    pub at: DateTime<Utc>,
    /// The operator's reason.
    pub reason: String,
    /// Whether groups may have applied it all the same. No broker rules that out: one queue can
    /// refuse what the others take, and a confirm can get lost.
    pub may_have_arrived: bool,
}

/// An event in the outbox's history. The JSON form of one that an [`Export`](super::Export) gave is
/// a line for a replay, with its place in that export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EventRecord {
    /// Its place in the outbox.
    pub id: Position,
    /// Its identity on the wire.
    pub event_id: Uuid,
    /// The service's name.
    pub source: String,
    /// The aggregate's name.
    pub aggregate_type: String,
    /// The aggregate's id.
    pub aggregate_id: String,
    /// The event's name.
    pub event_type: String,
    /// The payload's version.
    pub event_version: u32,
    /// The aggregate's version after the save that stored it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate_version: Option<i64>,
    /// Its topic.
    pub topic: String,
    /// When it was stored.
    pub created_at: DateTime<Utc>,
    /// When the broker confirmed it. Missing if it is pending or discarded.
    pub published_at: Option<DateTime<Utc>>,
    /// Whether cleanup has moved it to the archive.
    pub archived: bool,
    /// Set if it was discarded while it was held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discarded: Option<Discard>,
    /// The groups of this same database that discarded it, each with the handlers that had applied it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub discarded_in: BTreeMap<String, Vec<String>>,
    /// The request that its chain of events began with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// The event whose handler recorded it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<String>,
    /// Its W3C `traceparent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// Its W3C `tracestate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
    /// Its extra headers.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The bytes that were written. In JSON they are `payload` if they can stand in a line as they
    /// are, and otherwise the string `payload_text`, or the array `payload_bytes`.
    #[serde(flatten, serialize_with = "exactly")]
    pub payload: Vec<u8>,
    /// The size of a payload that is too large to read, in which case `payload` is empty. That is
    /// one above 16 MiB that was never published, or one that takes over 63 MiB in a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_omitted: Option<u64>,
    /// Why an unpublished row cannot be read whole, such as headers over their limit, which are then left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flaw: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) export: Option<Mark>,
}

impl EventRecord {
    pub(super) fn of(row: HistoryRow) -> Self {
        let meta = &row.event.meta;
        let (headers, payload) = (
            meta.headers(),
            row.payload.filter(|payload| fits_a_line(payload)),
        );
        Self {
            id: Position::of(row.event.at.row),
            event_id: meta.event_id(),
            source: meta.source().into(),
            aggregate_type: row.event.key.aggregate_type,
            aggregate_id: row.event.key.aggregate_id,
            event_type: meta.event_type().into(),
            event_version: meta.event_version(),
            aggregate_version: meta.aggregate_version(),
            topic: row.event.topic,
            created_at: meta.time(),
            published_at: row.published_at,
            archived: row.archived,
            discarded: row.discarded.map(|(at, reason)| Discard {
                at,
                reason,
                may_have_arrived: true,
            }),
            discarded_in: row.discarded_in,
            correlation_id: meta.correlation_id().map(Into::into),
            causation_id: meta.causation_id().map(Into::into),
            traceparent: meta.traceparent().map(Into::into),
            tracestate: meta.tracestate().map(Into::into),
            headers: headers.map(|(k, v)| (k.into(), v.into())).collect(),
            payload_omitted: Some(row.payload_size).filter(|size| payload.is_none() && *size > 0),
            flaw: row.event.flaw.filter(|_| row.published_at.is_none()),
            payload: payload.unwrap_or_default(),
            export: None,
        }
    }
}

/// JSON's escapes take up to six bytes for one.
fn fits_a_line(payload: &[u8]) -> bool {
    struct Room(u64);
    impl std::io::Write for Room {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 =
                (self.0.checked_sub(bytes.len() as u64)).ok_or(std::io::ErrorKind::StorageFull)?;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    payload.len() as u64 * 7 <= IN_A_LINE
        || exactly(payload, &mut serde_json::Serializer::new(Room(IN_A_LINE))).is_ok()
}

pub(crate) fn exactly<S: Serializer>(payload: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    let Ok(text) = str::from_utf8(payload) else {
        return serializer.collect_map([("payload_bytes", payload)]);
    };
    match serde_json::from_str::<&RawValue>(text) {
        // Reading it back would drop the space around it, and a line break would end the line.
        Ok(json) if json.get().len() == text.len() && !text.contains(['\n', '\r']) => {
            serializer.collect_map([("payload", json)])
        }
        _ => serializer.collect_map([("payload_text", text)]),
    }
}
