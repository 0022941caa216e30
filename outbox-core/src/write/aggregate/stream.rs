//! Storing an event-sourced aggregate: its version and snapshot in `outbox_streams`, and its history in
//! `outbox_stream_events`.
//!
//! A save raises the version, which locks the key as any aggregate's row does. The commit adds the events.

use std::marker::PhantomData;

use sea_orm::ConnectionTrait;
use serde::Serialize;

use super::sourced::{self, EventSourced};
use super::{AnyAggregate, Storage, Tracked};
use crate::db::{Sql, sql};
use crate::event::{Action, Encoded};
use crate::write::insert::Subject;
use crate::write::link::Link;
use crate::write::ticket::Ticket;
use crate::{AggregateId, Error, RawEvent, text};

/// A save stores a snapshot once this many events have followed the last.
const SNAPSHOT_EVERY: i64 = 32;

/// The events that a load reads at once.
const PAGE: i64 = 256;

/// The id of an event-sourced aggregate, made from anything that an event's key can be.
#[derive(Clone, Debug)]
pub struct StreamId(Result<serde_json::Value, String>);

impl<T: Serialize> From<T> for StreamId {
    fn from(id: T) -> Self {
        Self(serde_json::to_value(id).map_err(|error| error.to_string()))
    }
}

/// How far an aggregate's history and its snapshot go.
pub struct Stream<A> {
    version: i64,
    snapshot_version: i64,
    aggregate: PhantomData<A>,
}

impl<A: EventSourced> Stream<A> {
    fn at(version: i64, snapshot_version: i64) -> Self {
        Self {
            version,
            snapshot_version,
            aggregate: PhantomData,
        }
    }

    fn is_key(id: &AggregateId) -> Sql {
        sql!("aggregate_id = {id.as_str()} AND aggregate_type = {A::NAME}")
    }

    /// Raises the version by the events that led to this state, unless another writer was first.
    async fn advance<C: ConnectionTrait>(
        &mut self,
        link: &Link<'_, C>,
        (state, ticket): (&A, &Ticket),
        events: i64,
    ) -> Result<(), Error> {
        let (version, id) = (self.version + events, &ticket.id);
        let is_due = version - self.snapshot_version >= SNAPSHOT_EVERY;
        let snapshot = match is_due.then(|| sourced::snapshot(state)) {
            Some(Ok(json)) => sql!(
                ", snapshot = {json}, snapshot_version = {version}, snapshot_code = {A::BUILD}"
            ),
            Some(Err(reason)) if version / SNAPSHOT_EVERY > self.version / SNAPSHOT_EVERY => {
                let reason = text::reason(&reason);
                tracing::warn!(
                    "{} {:?} gets no snapshot, so its loads grow slower: {reason}",
                    A::NAME,
                    id.as_str()
                );
                Sql::default()
            }
            _ => Sql::default(),
        };
        let update = sql!(
            "UPDATE outbox_streams SET version = {version} {snapshot} WHERE {Self::is_key(id)} AND version = {self.version}"
        );
        match link.count(update).await {
            Ok(0) => return Err(ticket.conflict(self.version)),
            Err(Error::Database(error)) if link.db.is_stale_snapshot(&error) => {
                return Err(ticket.conflict(self.version));
            }
            updated => updated?,
        };
        *self = Self::at(
            version,
            if is_due {
                version
            } else {
                self.snapshot_version
            },
        );
        Ok(())
    }

    /// Applies the stored events after `version`, up to `last` or to a gap.
    async fn fold_stored<C: ConnectionTrait>(
        link: &Link<'_, C>,
        (state, version): (&mut A, &mut i64),
        (id, last): (&AggregateId, i64),
        ending: &Sql,
    ) -> Result<(), Error> {
        while *version < last {
            let end = last.min(*version + PAGE);
            let select = sql!(
                "SELECT aggregate_version, @text(event_id), event_type, event_version, @payload(e)
                 FROM outbox_stream_events e @index(outbox_stream_events_version)
                 WHERE {Self::is_key(id)} AND aggregate_version > {*version} AND aggregate_version <= {end}
                 ORDER BY aggregate_version {ending}"
            );
            for mut row in link.rows(select).await? {
                if row.int()? != *version + 1 {
                    break;
                }
                let (event_id, event_type, event_version) =
                    (row.text()?, row.text()?, row.attempts()?);
                let payload = row.opt_text_bytes()?.unwrap_or_default();
                let event = RawEvent {
                    aggregate_type: A::NAME,
                    event_type: &event_type,
                    version: event_version,
                    payload: &payload,
                };
                *version += 1;
                sourced::apply(state, &event).map_err(|reason| {
                    bad_history::<A>(
                        id,
                        *version,
                        &format!("({event_type} {event_id}) cannot be read: {reason}"),
                    )
                })?;
            }
            if *version < end {
                break;
            }
        }
        Ok(())
    }

    /// The events after `version` that this unit of work has saved, the latest first.
    fn uncommitted<C>(link: &Link<'_, C>, id: &AggregateId, version: i64) -> Vec<Encoded> {
        let journal = link.journal.lock();
        let own = journal.latest_of(Subject::of(A::NAME, id, ""));
        let own = own.take_while(|event| event.aggregate_version > Some(version));
        Vec::from_iter(own.map(|event| Encoded {
            info: event.info,
            key: None,
            payload: event.payload.clone(),
            action: Action::Publish,
        }))
    }
}

impl<A: EventSourced + AnyAggregate<Id = StreamId, Storage = Self>> Storage<A> for Stream<A> {
    const NAME: &'static str = A::NAME;
    const IS_EVENT_SOURCED: bool = true;

    fn version(&self) -> i64 {
        self.version
    }

    fn copy_id(id: StreamId) -> (StreamId, StreamId) {
        (id.clone(), id)
    }

    fn id_of_new(_: &A, events: &[Encoded]) -> Result<AggregateId, Error> {
        let first = events.iter().find(|event| event.action == Action::Publish);
        first.and_then(|event| event.key.clone()).ok_or_else(|| {
            let reason =
                "it needs a first event, with `#[event(key)]` on the field that holds its id";
            Error::invalid(format!("the new {}", A::NAME), reason)
        })
    }

    fn after_command(before: &A, _: A, events: &[Encoded]) -> Result<A, Error> {
        sourced::fold(before.clone(), events)
    }

    async fn create<C: ConnectionTrait>(
        link: &Link<'_, C>,
        aggregate: A,
        id: &AggregateId,
        events: &[Encoded],
    ) -> Result<Tracked<A>, Error> {
        let state = sourced::fold_new(&aggregate, events)?;
        let (mut stored, ticket) = (
            Self::at(0, 0),
            Ticket::new(link.journal, A::NAME, id.clone()),
        );
        // A row that is there stays as it is, and is then the usual conflict.
        let insert = sql!(
            "INSERT INTO outbox_streams (aggregate_type, aggregate_id, version) VALUES ({A::NAME}, {id.as_str()}, 0)
             @on_conflict(aggregate_id, aggregate_type) version = outbox_streams.version"
        );
        link.count(insert).await?;
        let count = events
            .iter()
            .map(|event| i64::from(event.action == Action::Publish))
            .sum();
        stored.advance(link, (&state, &ticket), count).await?;
        Ok(Tracked {
            state,
            stored,
            ticket,
        })
    }

    async fn load<C: ConnectionTrait>(
        link: &Link<'_, C>,
        id: StreamId,
        lock: bool,
    ) -> Result<Tracked<A>, Error> {
        let id = AggregateId::of(
            &id.0
                .map_err(|reason| Error::invalid("the aggregate id", reason))?,
        )?;
        let ending = if lock {
            sql!("@for_update")
        } else {
            Sql::default()
        };
        let select = sql!(
            "SELECT version, snapshot_version, CASE WHEN snapshot_code = {A::BUILD} THEN snapshot END
             FROM outbox_streams WHERE {Self::is_key(&id)} AND version > 0 {ending}"
        );
        let Some(mut head) = link.rows(select).await?.pop() else {
            return Err(Error::NotFound {
                aggregate_type: A::NAME,
                aggregate_id: id.to_string(),
            });
        };
        let (last, snapshot_version) = (head.int()?, head.opt_int()?);
        let snapshot = head
            .opt_text_bytes()?
            .and_then(|json| serde_json::from_slice(&json).ok());
        let (mut state, mut version) = snapshot
            .zip(snapshot_version.filter(|at| *at <= last))
            .unwrap_or_default();
        let stored = Self::at(last, version);

        let mut own = Self::uncommitted(link, &id, version);
        own.reverse();
        let committed = (&id, last - own.len() as i64);
        // A lock or a save gives the newest version, whose events the transaction's snapshot may lack.
        for ending in [Sql::default(), sql!("@latest")] {
            Self::fold_stored(link, (&mut state, &mut version), committed, &ending).await?;
        }
        if version < committed.1 {
            return Err(bad_history::<A>(&id, version + 1, "is missing"));
        }
        let state = sourced::fold(state, &own)?;
        Ok(Tracked {
            state,
            stored,
            ticket: Ticket::new(link.journal, A::NAME, id),
        })
    }

    async fn save<C: ConnectionTrait>(
        link: &Link<'_, C>,
        tracked: &mut Tracked<A>,
    ) -> Result<(), Error> {
        let Tracked {
            state,
            stored,
            ticket,
        } = tracked;
        stored
            .advance(link, (state, ticket), ticket.to_publish())
            .await
    }

    async fn delete<C: ConnectionTrait>(
        _: &Link<'_, C>,
        tracked: &mut Tracked<A>,
    ) -> Result<(), Error> {
        let reason = "an event-sourced aggregate is never deleted: record an event that closes it";
        Err(tracked.ticket.refuse(reason))
    }
}

fn bad_history<A: EventSourced>(id: &AggregateId, version: i64, reason: &str) -> Error {
    Error::BadHistory {
        aggregate_type: A::NAME,
        aggregate_id: id.to_string(),
        version,
        reason: text::reason(reason),
    }
}
