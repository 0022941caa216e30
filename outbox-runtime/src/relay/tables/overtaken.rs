//! What a relay beside Debezium reads and notes about pending rows.
//!
//! A row is overtaken once a later row of its key has been seen on Kafka without it. That is
//! stored, because cleanup may delete the later row.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use outbox_core::Error;

use super::conditions::{E, H, P, has_key, not_among, pending_of, same_key};
use super::pending::PendingEvents;
use crate::broker::seam::SeenEvent;
use crate::db::{Db, EventRef, Raw, Row, RowId, Sql, among, list, one_of, sql};
use crate::message::Key;

/// The pending row of a [`SeenEvent`].
#[derive(Clone, Debug)]
pub struct SeenRow {
    pub at: EventRef,
    pub key: Key,
    /// A pending row before it in its key was not seen. Each such row is before one that has this set.
    pub is_ahead: bool,
}

/// `outbox_overtaken_events`, and the pending rows as they bear on it.
#[derive(Clone, Copy)]
pub struct OvertakenEvents<'a>(pub &'a Db);

impl OvertakenEvents<'_> {
    /// The aggregate types that have rows to look for, each with the time of its oldest.
    pub async fn awaited_types(
        self,
        deadline: Duration,
    ) -> Result<Vec<(String, DateTime<Utc>)>, Error> {
        let select = sql!(
            "@prefer_indexes SELECT e.aggregate_type, @micros(MIN(e.created_at)) FROM outbox_events e @index(outbox_events_pending)
             WHERE e.published_at IS NULL AND NOT {is_overtaken(E)} GROUP BY e.aggregate_type"
        );
        self.0
            .query_within(deadline, select, |row| Ok((row.text()?, row.time()?)))
            .await
    }

    /// No index has the event id, so the rows are found by their keys. There must be some events.
    pub async fn rows_of(
        self,
        seen: &[SeenEvent],
        deadline: Duration,
    ) -> Result<Vec<SeenRow>, Error> {
        let keys =
            std::collections::BTreeSet::from_iter(seen.iter().map(|seen| &seen.aggregate_id));
        let of_key = pending_of(same_key(P));
        let earlier = match self.0.seeks_in_subqueries() {
            true => sql!(
                "SELECT p.id {of_key} AND @key_order(p) < e.id ORDER BY @key_order(p) DESC LIMIT 1"
            ),
            // The key's first row. A search for the previous one would walk its whole backlog each time.
            false => sql!("SELECT CASE WHEN p.id <> e.id THEN p.id END {of_key} LIMIT 1"),
        };
        // Only the index of keys gives this order, so the planner cannot walk all pending rows.
        let select = sql!(
            "@prefer_indexes SELECT e.id, @text(e.event_id), e.aggregate_type, e.aggregate_id, ({earlier})
             FROM outbox_events e @index(outbox_events_pending_key) WHERE e.published_at IS NULL
             AND e.aggregate_id IN ({list(keys)}) AND e.event_id {one_of(seen.iter().map(|seen| seen.event_id))}
             ORDER BY e.aggregate_id"
        );
        let read = |row: &mut Row| Ok((row.event_ref()?, row.key()?, row.opt_int()?.map(RowId)));
        let found = self.0.query_within(deadline, select, read).await?;
        let ids: HashSet<_> = found.iter().map(|(at, ..)| at.row).collect();
        let mut rows = Vec::from_iter(found.into_iter().map(|(at, key, earlier)| SeenRow {
            at,
            key,
            is_ahead: earlier.is_some_and(|id| !ids.contains(&id)),
        }));
        if !self.0.seeks_in_subqueries() {
            self.find_gaps(&mut rows).await?;
        }
        Ok(rows)
    }

    /// Where the statement could only name each key's first pending row, looks between the others.
    async fn find_gaps(self, rows: &mut [SeenRow]) -> Result<(), Error> {
        rows.sort_by_key(|row| row.at.row);
        let mut of_key = HashMap::<_, Vec<_>>::new();
        for row in &*rows {
            of_key.entry(&row.key).or_default().push(row.at.row);
        }
        let asked = of_key.iter().filter_map(|(key, ids)| {
            let (last, before) = ids.split_last()?;
            (!before.is_empty()).then_some((*key, *last, before))
        });
        let asked = Vec::from_iter(asked);
        let id = Raw("p.id");
        let gaps = PendingEvents(self.0).each_key(&asked, |(key, last, before)| {
            sql!("{pending_of(has_key(P, key))} AND p.id < {last} AND {not_among(id, before)} LIMIT 1")
        });
        let gaps = asked.iter().zip(gaps.await?);
        let ahead = gaps.filter_map(|((_, last, _), gap)| (!gap.is_empty()).then_some(*last));
        let ahead: HashSet<_> = ahead.collect();
        for row in rows {
            row.is_ahead |= ahead.contains(&row.at.row);
        }
        Ok(())
    }

    /// Notes the key's pending rows before this one as overtaken.
    pub async fn add(self, key: &Key, by: RowId) -> Result<(), Error> {
        let insert = sql!(
            "@prefer_indexes INSERT INTO outbox_overtaken_events (event_row, event_id)
             SELECT p.id, p.event_id {pending_of(has_key(P, key))} AND @key_order(p) < {by} AND NOT {is_overtaken(P)}"
        );
        self.0.run(insert).await
    }

    /// Those whose keys do not yet wait for an operator, in the order of their ids. It first forgets
    /// those that are no longer pending.
    pub async fn to_hold(self, limit: usize) -> Result<Vec<EventRef>, Error> {
        let script = sql!(
            "DELETE FROM outbox_overtaken_events WHERE (SELECT 1 FROM outbox_events e
                 WHERE e.id = event_row AND e.event_id = outbox_overtaken_events.event_id AND e.published_at IS NULL) IS NULL;
             SELECT e.id, @text(e.event_id) FROM outbox_overtaken_events o JOIN outbox_events e ON e.id = o.event_row
             WHERE (SELECT 1 FROM outbox_held_keys h WHERE {same_key(H)} AND h.cause = 'overtaken') IS NULL
             ORDER BY o.event_row LIMIT {limit}"
        );
        self.0.query(script, Row::event_ref).await
    }

    /// Those of these events, of which there must be some, that are overtaken and that no operator
    /// has retried.
    pub async fn blocked_among(self, events: &[EventRef]) -> Result<Vec<EventRef>, Error> {
        let events = among("event_row", events);
        let select = sql!(
            "SELECT event_row, @text(event_id) FROM outbox_overtaken_events o WHERE {events} AND NOT EXISTS
             (SELECT 1 FROM outbox_held_keys h WHERE h.event_row = o.event_row AND h.cause = 'overtaken' AND h.retry_at <= @now)"
        );
        self.0.query(select, Row::event_ref).await
    }
}

fn is_overtaken(alias: Raw) -> Sql {
    sql!(
        "EXISTS (SELECT 1 FROM outbox_overtaken_events o WHERE o.event_row = {alias}.id AND o.event_id = {alias}.event_id)"
    )
}
