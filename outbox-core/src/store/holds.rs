//! Held keys, as the relay writes and retries them.

use std::time::Duration;

use super::pending::{among, not_among};
use super::sql::list;
use super::{EventRef, Partitions, Row, RowId, Sql, Store};
use crate::Error;

/// The most keys that one release of a topic frees. The next probe frees more.
const RELEASE_ROWS: usize = 10_000;

/// Why a key's oldest pending event was not published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HoldCause {
    /// The broker would not take it, or it cannot be sent. Each such event is retried.
    Refused,
    /// No queue takes its topic. The oldest event of each topic is retried for all of them.
    Unrouted,
    /// Debezium passed it over and sent a later event of its key. Only an operator retries it.
    Overtaken,
}

impl HoldCause {
    /// As the `cause` column has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Unrouted => "unrouted",
            Self::Overtaken => "overtaken",
        }
    }
}

/// What is stored with a held key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub topic: String,
    pub cause: HoldCause,
    pub attempts: u32,
    pub reason: String,
    pub retry_in: Duration,
}

/// A held event whose next attempt is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DueHold {
    pub event: EventRef,
    pub attempts: u32,
}

impl Store {
    /// Holds the keys of these events, no two of one key.
    pub async fn hold(&self, events: &[EventRef], hold: &Hold) -> Result<(), Error> {
        const UPDATED: [&str; 7] = [
            "event_row",
            "event_id",
            "topic",
            "cause",
            "attempts",
            "last_error",
            "retry_at",
        ];
        let write = |sql: &Sql| {
            format!(
                "{}INSERT INTO outbox_held_keys (aggregate_type, aggregate_id, held_at, {}) \
                 SELECT aggregate_type, aggregate_id, {}, id, event_id, {}, '{}', {}, {}, {} \
                 FROM outbox_events {} WHERE {} {} {}",
                sql.prefer_indexes(),
                list(UPDATED),
                sql.now(),
                sql.text(hold.topic.as_str()),
                hold.cause.as_str(),
                hold.attempts,
                sql.text(hold.reason.as_str()),
                sql.after(hold.retry_in),
                sql.use_primary_key(),
                among(sql, "id", events),
                sql.on_conflict("aggregate_id, aggregate_type"),
                list(UPDATED.map(|column| format!("{column} = {}", sql.inserted(column)))),
            )
        };
        self.execute(write).await.map(drop)
    }

    pub async fn due_holds(
        &self,
        partitions: Partitions,
        skip_rows: &[RowId],
        limit: usize,
        deadline: Duration,
    ) -> Result<Vec<DueHold>, Error> {
        let write = |sql: &Sql| {
            let probes = unrouted(sql, partitions, "MIN(event_row)", "GROUP BY topic");
            format!(
                "SELECT event_row, {}, attempts FROM outbox_held_keys h \
                 WHERE retry_at <= {} AND {} AND {} AND (cause <> 'unrouted' OR event_row IN ({probes})) \
                 ORDER BY retry_at LIMIT {limit}",
                sql.as_text("event_id"),
                sql.now(),
                partitions.hold(sql, "h"),
                not_among("event_row", skip_rows),
            )
        };
        let read = |row: &mut Row| {
            Ok(DueHold {
                event: row.event_ref()?,
                attempts: row.count()?.try_into().unwrap_or(u32::MAX),
            })
        };
        self.query_within(deadline, write, read).await
    }

    /// Frees the keys that these events held.
    pub async fn release_holds(&self, events: &[EventRef]) -> Result<(), Error> {
        if events.is_empty() {
            return Ok(());
        }
        let write = |sql: &Sql| {
            format!(
                "DELETE FROM outbox_held_keys WHERE {}",
                among(sql, "event_row", events)
            )
        };
        self.execute(write).await.map(drop)
    }

    /// Frees keys that waited for a queue to take this topic.
    pub async fn release_topic(&self, topic: &str, partitions: Partitions) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let oldest = format!(
                "AND topic = {} ORDER BY event_row LIMIT {RELEASE_ROWS}",
                sql.text(topic)
            );
            let rows = unrouted(sql, partitions, "event_row", &oldest);
            format!("DELETE FROM outbox_held_keys WHERE event_row IN ({rows})")
        };
        self.execute(write).await.map(drop)
    }
}

/// The inner table makes MySQL run the query once, and allows it a LIMIT.
fn unrouted(sql: &Sql, partitions: Partitions, row: &str, tail: &str) -> String {
    format!(
        "SELECT chosen FROM (SELECT {row} AS chosen FROM outbox_held_keys u \
         WHERE cause = 'unrouted' AND {} {tail}) c",
        partitions.hold(sql, "u"),
    )
}
