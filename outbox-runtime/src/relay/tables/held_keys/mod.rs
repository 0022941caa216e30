//! Held keys, as the relay writes and retries them.

mod listing;
mod repair;

use std::time::Duration;

pub use listing::{HeldFilter, HeldKey, HeldPage};
use outbox_core::Error;

use super::conditions::{H, in_partitions, not_among};
use crate::db::{Db, EventRef, Raw, Row, RowId, among, sql};
use crate::relay::plan::{Hold, Partitions};

/// The most keys that one release of a topic frees. The next probe frees more.
const RELEASE_ROWS: usize = 10_000;

/// A held event whose next attempt is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DueHold {
    pub event: EventRef,
    pub attempts: u32,
}

/// `outbox_held_keys`.
#[derive(Clone, Copy)]
pub struct HeldKeys<'a>(pub &'a Db);

impl HeldKeys<'_> {
    /// Holds the keys of these events, no two of one key.
    pub async fn hold(self, events: &[EventRef], hold: &Hold) -> Result<(), Error> {
        let events = among("id", events);
        let insert = sql!(
            "@prefer_indexes INSERT INTO outbox_held_keys
                 (aggregate_type, aggregate_id, held_at, event_row, event_id, topic, cause, attempts, last_error, retry_at)
             SELECT aggregate_type, aggregate_id, @now, id, event_id, {hold.topic}, {hold.cause.to_string()},
                 {hold.attempts}, {hold.reason}, @now_plus({hold.retry_in})
             FROM outbox_events @by_id WHERE {events}
             @on_conflict(aggregate_id, aggregate_type) event_row = @inserted(event_row), event_id = @inserted(event_id),
                 topic = @inserted(topic), cause = @inserted(cause), attempts = @inserted(attempts),
                 last_error = @inserted(last_error), retry_at = @inserted(retry_at)"
        );
        self.0.run(insert).await
    }

    /// Of an unrouted topic, only the oldest event is tried.
    pub async fn due(
        self,
        partitions: Partitions,
        skip_rows: &[RowId],
        limit: usize,
        deadline: Duration,
    ) -> Result<Vec<DueHold>, Error> {
        let (is_ours, not_in_hand) = (
            in_partitions(H, partitions),
            not_among(Raw("event_row"), skip_rows),
        );
        // Here and below, the inner table makes MySQL run the query once, and allows it a LIMIT.
        let select = sql!(
            "SELECT event_row, @text(event_id), attempts FROM outbox_held_keys h
             WHERE retry_at <= @now AND {is_ours} AND {not_in_hand} AND (cause <> 'unrouted' OR event_row IN (SELECT chosen FROM
                 (SELECT MIN(event_row) AS chosen FROM outbox_held_keys h WHERE cause = 'unrouted' AND {is_ours} GROUP BY topic) c))
             ORDER BY retry_at LIMIT {limit}"
        );
        let read = |row: &mut Row| {
            Ok(DueHold {
                event: row.event_ref()?,
                attempts: row.attempts()?,
            })
        };
        self.0.query_within(deadline, select, read).await
    }

    /// Frees the keys that these events held.
    pub async fn release(self, events: &[EventRef]) -> Result<(), Error> {
        if events.is_empty() {
            return Ok(());
        }
        let events = among("event_row", events);
        self.0
            .run(sql!("DELETE FROM outbox_held_keys WHERE {events}"))
            .await
    }

    /// Frees keys that waited for a queue to take this topic.
    pub async fn release_topic(self, topic: &str, partitions: Partitions) -> Result<(), Error> {
        let delete = sql!(
            "DELETE FROM outbox_held_keys WHERE event_row IN (SELECT chosen FROM (
                 SELECT event_row AS chosen FROM outbox_held_keys h WHERE cause = 'unrouted' AND {in_partitions(H, partitions)}
                 AND topic = {topic} ORDER BY event_row LIMIT {RELEASE_ROWS}
             ) c)"
        );
        self.0.run(delete).await
    }
}
