//! What a relay beside Debezium reads and notes about pending rows.
//!
//! A row is overtaken once a later row of its key has been seen on Kafka without it. That is
//! stored, because cleanup may delete the later row.

use std::time::Duration;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::pending::{among, has_key, pending_of, same_key};
use super::sql::list;
use super::{EventRef, HoldCause, Key, Row, RowId, Sql, Store};
use crate::Error;

/// An event that is on Kafka.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub event_id: Uuid,
    pub aggregate_id: String,
}

/// The pending row of a [`Sighting`].
#[derive(Clone, Debug)]
pub struct SightedRow {
    pub at: EventRef,
    pub key: Key,
    /// The pending row before it in its key.
    pub previous: Option<RowId>,
}

impl Store {
    /// The aggregate types that have rows to look for, each with the time of its oldest.
    pub async fn pending_types(
        &self,
        deadline: Duration,
    ) -> Result<Vec<(String, DateTime<Utc>)>, Error> {
        let find = |sql: &Sql| {
            format!(
                "{}SELECT e.aggregate_type, {} FROM outbox_events e {} \
                 WHERE e.published_at IS NULL AND NOT {} GROUP BY e.aggregate_type",
                sql.prefer_indexes(),
                sql.micros("MIN(e.created_at)"),
                sql.use_index("outbox_events_pending"),
                is_overtaken("e"),
            )
        };
        let read = |row: &mut Row| Ok((row.text()?, row.time()?));
        self.query_within(deadline, find, read).await
    }

    /// The first pending events of keys that are not held, in the order of their ids.
    pub async fn oldest_pending(
        &self,
        limit: usize,
        deadline: Duration,
    ) -> Result<Vec<EventRef>, Error> {
        let find = |sql: &Sql| {
            format!(
                "{}SELECT e.id, {} FROM outbox_events e {} WHERE e.published_at IS NULL \
                 AND (SELECT 1 FROM outbox_held_keys h WHERE {}) IS NULL ORDER BY {} LIMIT {limit}",
                sql.prefer_indexes(),
                sql.as_text("e.event_id"),
                sql.use_index("outbox_events_pending"),
                same_key(sql, "h"),
                sql.scan_order("e"),
            )
        };
        self.query_within(deadline, find, Row::event_ref).await
    }

    /// No index has the event id, so the rows are found by their keys. There must be some sightings.
    pub async fn sighted_rows(
        &self,
        seen: &[Sighting],
        deadline: Duration,
    ) -> Result<Vec<SightedRow>, Error> {
        let find = |sql: &Sql| {
            let keys = std::collections::BTreeSet::from_iter(seen.iter().map(|s| &*s.aggregate_id));
            let ids = seen.iter().map(|seen| seen.event_id.to_string());
            let order = sql.key_order("p");
            // Only the index of keys gives this order, so the planner cannot walk all pending rows.
            format!(
                "{}SELECT e.id, {}, e.aggregate_type, e.aggregate_id, \
                 (SELECT p.id {} AND {order} < e.id ORDER BY {order} DESC LIMIT 1) FROM outbox_events e {} \
                 WHERE e.published_at IS NULL AND e.aggregate_id IN ({}) AND e.event_id {} ORDER BY e.aggregate_id",
                sql.prefer_indexes(),
                sql.as_text("e.event_id"),
                pending_of(sql, &same_key(sql, "p")),
                sql.use_index("outbox_events_pending_key"),
                list(keys.into_iter().map(|key| sql.text(key))),
                sql.one_of(ids.collect(), true),
            )
        };
        let read = |row: &mut Row| {
            Ok(SightedRow {
                at: row.event_ref()?,
                key: row.key()?,
                previous: row.opt_int()?.map(RowId),
            })
        };
        self.query_within(deadline, find, read).await
    }

    /// Notes the key's pending rows before this one as overtaken.
    pub async fn note_overtaken(&self, key: &Key, by: RowId) -> Result<(), Error> {
        let note = |sql: &Sql| {
            format!(
                "{}INSERT INTO outbox_overtaken_events (event_row, event_id) \
                 SELECT p.id, p.event_id {} AND {} < {} AND NOT {}",
                sql.prefer_indexes(),
                pending_of(sql, &has_key(sql, "p", key)),
                sql.key_order("p"),
                by.0,
                is_overtaken("p"),
            )
        };
        self.execute(note).await.map(drop)
    }

    /// Overtaken events whose keys do not yet wait for an operator, in the order of their ids. It
    /// first forgets those that are no longer pending.
    pub async fn overtaken_to_hold(&self, limit: usize) -> Result<Vec<EventRef>, Error> {
        let find = |sql: &Sql| {
            format!(
                "DELETE FROM outbox_overtaken_events WHERE (SELECT 1 FROM outbox_events e WHERE e.id = event_row \
                 AND e.event_id = outbox_overtaken_events.event_id AND e.published_at IS NULL) IS NULL; \
                 SELECT e.id, {} FROM outbox_overtaken_events o JOIN outbox_events e ON e.id = o.event_row \
                 WHERE (SELECT 1 FROM outbox_held_keys h WHERE {} AND h.cause = '{}') IS NULL \
                 ORDER BY o.event_row LIMIT {limit}",
                sql.as_text("e.event_id"),
                same_key(sql, "h"),
                HoldCause::Overtaken.as_str(),
            )
        };
        self.query(find, Row::event_ref).await
    }

    /// Those of these events, of which there must be some, that are overtaken and have not been put
    /// before an operator. One that has is due only after the operator's retry.
    pub async fn barred_among(&self, events: &[EventRef]) -> Result<Vec<EventRef>, Error> {
        let find = |sql: &Sql| {
            format!(
                "SELECT event_row, {} FROM outbox_overtaken_events o WHERE {} AND NOT EXISTS \
                 (SELECT 1 FROM outbox_held_keys h WHERE h.event_row = o.event_row AND h.cause = '{}' AND h.retry_at <= {})",
                sql.as_text("event_id"),
                among(sql, "event_row", events),
                HoldCause::Overtaken.as_str(),
                sql.now(),
            )
        };
        self.query(find, Row::event_ref).await
    }
}

fn is_overtaken(alias: &str) -> String {
    format!(
        "EXISTS (SELECT 1 FROM outbox_overtaken_events o WHERE o.event_row = {alias}.id AND o.event_id = {alias}.event_id)"
    )
}
