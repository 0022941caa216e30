//! The inbox, outside a handler's transaction: reading it, cleaning it, and how far back it is whole.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use outbox_core::Error;
use uuid::Uuid;

use crate::db::{Db, LockKey, Micros, Raw, Row, Sql, is_event, join, list, one_of, sql};
use crate::inbox::EVERY_HANDLER;

/// Counting a handler's rows reads all of its group's.
const COUNT_DEADLINE: Duration = Duration::from_secs(600);

/// A group's rows of `processed_events` and `outbox_inbox_marks`.
#[derive(Clone, Copy)]
pub struct InboxRows<'a>(pub &'a Db, pub &'a str);

impl InboxRows<'_> {
    /// The first group after this one that has rows.
    pub async fn next_group(self) -> Result<Option<String>, Error> {
        let select = sql!(
            "@prefer_indexes SELECT consumer_group FROM processed_events WHERE consumer_group > {self.1}
             ORDER BY consumer_group LIMIT 1"
        );
        self.0.query_one(select, Row::text).await
    }

    /// The handlers that have applied the event by name, with `*` if it was discarded.
    pub async fn handlers(self, event_id: Uuid) -> Result<Vec<String>, Error> {
        let select = sql!(
            "SELECT handler FROM processed_events WHERE {is_event(self.1, event_id)} ORDER BY handler"
        );
        self.0.query(select, Row::text).await
    }

    pub async fn any_older_than(self, age: Duration) -> Result<bool, Error> {
        let select = sql!(
            "SELECT 1 FROM processed_events WHERE consumer_group = {self.1} AND processed_at <= @now_plus(-{age}) LIMIT 1"
        );
        self.0.exists(select).await
    }

    /// Counts these handlers' rows: all of them, or those of some events.
    pub async fn count(self, handlers: &[&str], events: Option<&[Uuid]>) -> Result<u64, Error> {
        let select = match events {
            None => sql!("SELECT COUNT(*) FROM processed_events WHERE consumer_group = {self.1} AND handler IN ({list(handlers)})"),
            Some(ids) => sql!(
                "@prefer_indexes SELECT COUNT(*) FROM processed_events @by_id
                 WHERE event_id {one_of(ids.iter().copied())} AND {self.is_group_without_index()} AND handler IN ({list(handlers)})"
            ),
        };
        Ok(self
            .0
            .query_within(COUNT_DEADLINE, select, Row::count)
            .await?
            .pop()
            .unwrap_or(0))
    }

    /// Puts back the cleaned rows of discarded events, so that a replay applies those again.
    pub async fn restore_discarded(self, handlers: &[&str]) -> Result<(), Error> {
        let insert = sql!(
            "INSERT INTO processed_events (consumer_group, event_id, handler)
             SELECT consumer_group, event_id, handler FROM outbox_group_discards d
             WHERE consumer_group = {self.1} AND handler IN ({list(handlers)}) AND NOT EXISTS (SELECT 1 FROM processed_events p
                 WHERE p.event_id = d.event_id AND p.consumer_group = d.consumer_group AND p.handler = d.handler)"
        );
        self.0.run(insert).await
    }

    /// For each handler that has lost a row to cleanup, the time of the last.
    pub async fn cleaned_through(self) -> Result<HashMap<String, Micros>, Error> {
        let select = sql!(
            "SELECT handler, cleaned_through FROM outbox_inbox_marks WHERE consumer_group = {self.1}"
        );
        let marks = self.0.query(select, |row| Ok((row.text()?, row.micros()?)));
        Ok(marks.await?.into_iter().collect())
    }

    /// The time of the oldest row that any cleanup could have taken.
    pub async fn oldest(self) -> Result<Option<Micros>, Error> {
        let select = sql!(
            "@prefer_indexes SELECT @micros(processed_at) FROM processed_events @index(processed_events_time)
             WHERE consumer_group = {self.1} AND processed_at IS NOT NULL AND {may_go()} ORDER BY processed_at LIMIT 1"
        );
        self.0.query_one(select, Row::micros).await
    }

    /// Deletes up to `limit` of the oldest rows that have reached this age, and moves the marks.
    /// Gives how many it found, and how many it deleted.
    pub async fn clean(self, age: Duration, limit: usize) -> Result<(usize, u64), Error> {
        let Self(db, group) = self;
        let select = sql!(
            "@prefer_indexes SELECT @text(event_id), handler, @micros(processed_at) FROM processed_events @index(processed_events_time)
             WHERE consumer_group = {group} AND processed_at <= @now_plus(-{age}) AND {may_go()} ORDER BY processed_at LIMIT {limit}"
        );
        let found = db
            .query(select, |row| Ok((row.uuid()?, row.text()?, row.micros()?)))
            .await?;
        if found.is_empty() {
            return Ok((0, 0));
        }
        let marks = BTreeMap::from_iter(found.iter().map(|(_, handler, time)| (handler, time)));
        let values = marks
            .iter()
            .map(|(handler, time)| sql!("({group}, {handler}, {time})"));
        let mark = sql!(
            "INSERT INTO outbox_inbox_marks (consumer_group, handler, cleaned_through) VALUES {list(values)}
             @on_conflict(consumer_group, handler) cleaned_through = CASE WHEN @inserted(cleaned_through) > outbox_inbox_marks.cleaned_through
                 THEN @inserted(cleaned_through) ELSE outbox_inbox_marks.cleaned_through END"
        );
        let is_marked = marks.iter().map(|(handler, time)| {
            sql!("(handler = {handler} AND @micros(processed_at) <= {time})")
        });
        let (ids, is_marked) = (
            list(found.iter().map(|(id, ..)| id)),
            join(" OR ", is_marked),
        );
        let delete = sql!(
            "@prefer_indexes @delete_by_id(processed_events)
             WHERE event_id IN ({ids}) AND {self.is_group_without_index()} AND ({is_marked}) AND {may_go()}"
        );
        Ok((
            found.len(),
            db.run_locked(&[LockKey::CLEANUP], vec![mark, delete])
                .await?,
        ))
    }

    /// The group is compared as bytes, so that only an index of event ids serves.
    pub fn is_group_without_index(self) -> Sql {
        sql!("@bytes(consumer_group) = {self.1.as_bytes()}")
    }
}

/// An event that is parked or kept must not run its other handlers again. The row `*` of a discard
/// stays, so that no replay applies the event.
fn may_go() -> Sql {
    let same_event = Raw(
        "p.event_id = processed_events.event_id AND p.consumer_group = processed_events.consumer_group",
    );
    sql!(
        "handler <> {EVERY_HANDLER}
         AND NOT EXISTS (SELECT 1 FROM outbox_parked_messages p WHERE {same_event} LIMIT 1 OFFSET 0)
         AND NOT EXISTS (SELECT 1 FROM outbox_kept_messages p WHERE {same_event} LIMIT 1 OFFSET 0)"
    )
}
