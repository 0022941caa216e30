//! `outbox_scheduled_events`: storing and cancelling events, and moving those that are due into the outbox.
//!
//! A row's lock decides every race. A move takes it or gives way, so a transaction that has it knows
//! that the event is still there.
//!
//! A cancellation first inserts a stand-in row, which locks the real one if there is one. A plain DELETE or
//! lock of a missing row would lock a gap on MySQL, where two such transactions then deadlock as they schedule.

use std::collections::BTreeMap;
use std::time::Duration;

use sea_orm::ConnectionTrait;
use uuid::Uuid;

use super::insert::{Inserting, NewEvent, Subject, WRITTEN};
use super::link::Link;
use crate::Error;
use crate::db::{Db, LockKey, Micros, Raw, Row, list, one_of, sql};
use crate::event::{Action, Due};
use crate::message::Key;

/// Stores the last change of each schedule, in the order of their ids, so that two commits cannot deadlock.
/// Says whether a relay could miss one's time if it is not woken.
pub(super) async fn store(
    to: Inserting<'_>,
    changes: Vec<NewEvent>,
    ahead: Micros,
) -> Result<bool, Error> {
    let last = BTreeMap::from_iter(changes.into_iter().map(|event| (event.subject(), event)));
    let (changes, dialect) = (Vec::from_iter(last.into_values()), to.db.dialect()?);
    let (now, mut any_soon) = (sql!("@micros(@now) + {ahead}"), false);
    let soon = Micros::at(chrono::Utc::now()) + Micros::of(SOON);
    for chunk in to.chunks(&changes) {
        let (mut rows, mut cancelled) = (Vec::new(), Vec::new());
        for event in chunk {
            let id = event.subject().map(|subject| subject.0);
            let (name, due) = match &event.action {
                Action::Schedule {
                    name,
                    due: Due::After(delay),
                } => {
                    any_soon |= *delay < SOON;
                    (name.as_str(), sql!("{now} + {delay}"))
                }
                Action::Schedule {
                    name,
                    due: Due::At(time),
                } => {
                    any_soon |= Micros(*time) < soon;
                    (name.as_str(), sql!("{time}"))
                }
                _ => {
                    cancelled.extend(id);
                    ("", sql!("{Micros::MAX}"))
                }
            };
            rows.push(sql!("({id}, {name}, {due}, {now}, {to.values(event)})"));
        }
        let columns = ["due_at", "scheduled_at"]
            .into_iter()
            .chain(WRITTEN.0.split(", "));
        let replaced = list(columns.map(|column| sql!("{Raw(column)} = @inserted({Raw(column)})")));
        let upsert = sql!(
            "INSERT INTO outbox_scheduled_events (id, name, due_at, scheduled_at, {WRITTEN}) VALUES {list(rows)}
             @on_conflict(id) {replaced}"
        );
        to.run(to.transaction.execute_raw(upsert.bound(dialect)))
            .await?;
        if !cancelled.is_empty() {
            let delete =
                sql!("@delete_by_id(outbox_scheduled_events) WHERE id {one_of(cancelled)}");
            to.run(to.transaction.execute_unprepared(&delete.literal(dialect)))
                .await?;
        }
    }
    Ok(any_soon)
}

/// Relays look for scheduled events more often than this.
const SOON: Duration = Duration::from_secs(3);

/// Says whether the event is stored. If so, no relay can move it until the transaction ends.
pub(super) async fn lock(
    link: &Link<'_, impl ConnectionTrait>,
    Subject(id): Subject,
) -> Result<bool, Error> {
    let stand_in = Uuid::nil();
    let insert = sql!(
        "INSERT INTO outbox_scheduled_events (id, name, due_at, scheduled_at, event_id, aggregate_type, aggregate_id, event_type, payload, event_version)
         VALUES ({id}, '', {Micros::MAX}, 0, {stand_in}, '', '', '', @json('null'), 1)
         @on_conflict(id) due_at = outbox_scheduled_events.due_at"
    );
    let delete =
        sql!("@delete_by_id(outbox_scheduled_events) WHERE id = {id} AND event_id = {stand_in}");
    // Cancelled between the two, it would leave the stand-in.
    let both = async {
        Ok(async {
            link.count(insert).await?;
            link.count(delete).await
        }
        .await)
    };
    Ok(link.journal.guard(both).await?? == 0)
}

/// A scheduled event whose time has come, or is near.
#[derive(Clone, Debug)]
pub struct DueEvent {
    id: Uuid,
    /// A replacement has another.
    pub event_id: Uuid,
    /// Its aggregate.
    pub key: Key,
    /// The bytes of its payload.
    pub size: u64,
    /// Not above zero once it is due.
    pub wait: Micros,
}

/// What a relay does with the table.
#[derive(Clone, Copy)]
pub struct ScheduledEvents<'a>(pub &'a Db);

impl ScheduledEvents<'_> {
    /// The events that are due within `horizon`, in the order in which they go.
    pub async fn due(self, horizon: Micros, limit: usize) -> Result<Vec<DueEvent>, Error> {
        let select = sql!(
            "@prefer_indexes SELECT @text(id), @text(event_id), aggregate_type, aggregate_id, @payload_size(e), due_at - @micros(@now)
             FROM outbox_scheduled_events e @index(outbox_scheduled_events_due)
             WHERE due_at <= @micros(@now) + {horizon} ORDER BY e.due_at, e.event_id LIMIT {limit}"
        );
        let read = |row: &mut Row| {
            Ok(DueEvent {
                id: row.uuid()?,
                event_id: row.uuid()?,
                key: row.key()?,
                size: row.count()?,
                wait: row.micros()?,
            })
        };
        self.0.query(select, read).await
    }

    /// Moves those that are still there and not replaced, in one transaction. There must be some events.
    /// It fails as contention if another transaction has one of them.
    pub async fn release(self, events: &[DueEvent]) -> Result<u64, Error> {
        let ids = one_of(events.iter().map(|event| event.id));
        let rows =
            sql!("id {ids} AND event_id {one_of(events.iter().map(|event| event.event_id))}");
        // No `@prefer_indexes`: an event that was sent must not come back after a crash, to be cancelled.
        let statements = vec![
            sql!("SELECT 1 FROM outbox_scheduled_events @by_id WHERE {rows} @for_update_now"),
            sql!(
                "INSERT INTO outbox_events ({WRITTEN})
                 SELECT {WRITTEN} FROM outbox_scheduled_events @by_id WHERE {rows} ORDER BY due_at, event_id"
            ),
            sql!("@delete_by_id(outbox_scheduled_events) WHERE {rows}"),
        ];
        self.0.run_locked(&[LockKey::SCHEDULES], statements).await
    }
}
