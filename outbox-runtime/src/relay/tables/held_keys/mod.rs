//! Held keys, as the relay writes and retries them.

mod listing;
mod repair;

use std::time::Duration;

pub use listing::{HeldFilter, HeldKey, HeldPage};
use outbox_core::Error;

use super::conditions::{H, in_partitions, not_among};
use crate::db::{Db, EventRef, Raw, Row, RowId, all, among, sql};
use crate::relay::plan::{Hold, Partitions};

/// The most keys that one release of a topic frees. The next probe frees more.
const RELEASE_ROWS: usize = 10_000;

/// How many holds count as recent.
const RECENT: usize = 2000;

/// Which holds to look at.
#[derive(Clone, Debug)]
pub struct HoldScan {
    pub partitions: Partitions,
    pub skip_rows: Vec<RowId>,
    /// Otherwise only those of the newest events, which costs the same for any number of holds.
    pub all: bool,
    /// One that is due later than this is from before the database's clock stepped back.
    pub longest: Duration,
}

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
        scan: &HoldScan,
        limit: usize,
        deadline: Duration,
    ) -> Result<Vec<DueHold>, Error> {
        let first = match scan.all {
            true => None,
            false => {
                let select = sql!(
                    "SELECT event_row FROM outbox_held_keys ORDER BY event_row DESC LIMIT 1 OFFSET {RECENT}"
                );
                self.0.query_one(select, Row::int).await?
            }
        };
        let is_ours = all([
            Some(in_partitions(H, scan.partitions)),
            first.map(|row| sql!("event_row > {row}")),
        ]);
        let not_in_hand = not_among(Raw("event_row"), &scan.skip_rows);
        // Here and below, the inner table makes MySQL run the query once, and allows it a LIMIT.
        let select = sql!(
            "SELECT event_row, @text(event_id), attempts FROM outbox_held_keys h
             WHERE (retry_at <= @now OR (retry_at > @now_plus({scan.longest}) AND cause <> 'overtaken'))
             AND {is_ours} AND {not_in_hand} AND (cause <> 'unrouted' OR event_row IN (SELECT chosen FROM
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
