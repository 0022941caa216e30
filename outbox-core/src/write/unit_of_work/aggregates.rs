//! Creating, loading, saving and deleting aggregates.

use sea_orm::sea_query::{FromValueTuple, IntoValueTuple};
use sea_orm::{DbErr, EntityTrait, ModelTrait, QuerySelect};

use super::UnitOfWork;
use crate::error::BoxError;
use crate::event::Encoded;
use crate::write::aggregate::row::{self, KeyFrom};
use crate::write::aggregate::{IdOf, ModelOf};
use crate::write::insert::NewEvent;
use crate::write::ticket::Ticket;
use crate::{Aggregate, AggregateId, Error, Events, Loaded, Tracked};

impl UnitOfWork {
    /// Inserts a new aggregate at version 1 and records its events: the pair that a creating
    /// command returns.
    pub async fn create<A: Aggregate>(
        &mut self,
        new: (A, impl Events),
    ) -> Result<A::Loaded, Error> {
        let (aggregate, events) = {
            let (aggregate, events) = new;
            (aggregate, Encoded::all(&events)?)
        };
        let model = aggregate.to_model();
        if row::awaits_id::<A>(&model) {
            let reason = "use `create_with` for an id that the database generates, so that the event carries the real one";
            return Err(Error::invalid(format!("{} with id 0", A::NAME), reason));
        }
        let id = row::id_of(model.get_primary_key_value())?;
        events
            .iter()
            .try_for_each(|event| self.check_event::<A>(event, &id))?;
        self.insert(aggregate, model, KeyFrom::Caller, |_| Ok(events))
            .await
    }

    /// Inserts a new aggregate whose id the database generates. `events` sees it with its real id.
    pub async fn create_with<A: Aggregate, E: Events>(
        &mut self,
        aggregate: A,
        events: impl FnOnce(&A) -> E,
    ) -> Result<A::Loaded, Error> {
        let model = aggregate.to_model();
        self.insert(aggregate, model, KeyFrom::Database, |stored| {
            Encoded::all(&events(stored))
        })
        .await
    }

    /// Loads an aggregate, or fails with [`Error::NotFound`]. Nothing is locked until it is saved.
    pub async fn load<A: Aggregate>(&self, id: impl Into<IdOf<A>>) -> Result<A::Loaded, Error> {
        self.find::<A>(id.into(), false)
            .await
            .map(Loaded::from_tracked)
    }

    /// Loads an aggregate and locks its row, so that other writers wait and `save` meets no conflict.
    pub async fn load_for_update<A: Aggregate>(
        &self,
        id: impl Into<IdOf<A>>,
    ) -> Result<A::Loaded, Error> {
        self.find::<A>(id.into(), true)
            .await
            .map(Loaded::from_tracked)
    }

    /// Writes the columns that commands changed, raises the version, and keeps the recorded events
    /// for the commit. SeaORM's save hooks run.
    ///
    /// Fails with [`Error::Conflict`] if the row changed since it was loaded.
    pub async fn save<L: Loaded>(&mut self, aggregate: &mut L) -> Result<(), Error> {
        self.save_tracked(L::tracked_mut(aggregate)).await
    }

    /// Deletes the row and keeps the recorded events for the commit. SeaORM's delete hooks run.
    ///
    /// Fails with [`Error::Conflict`] if the row changed since it was loaded.
    pub async fn delete<L: Loaded>(&mut self, mut aggregate: L) -> Result<(), Error> {
        let tracked = L::tracked_mut(&mut aggregate);
        let result = self.delete_tracked(tracked).await;
        // The caller has given the aggregate up, and so could not abandon it.
        result.inspect_err(|_| tracked.ticket.abandon())
    }

    /// Gives up an aggregate's unsaved changes and events, so that the rest can commit.
    pub fn abandon<L: Loaded>(&mut self, mut aggregate: L) {
        L::tracked_mut(&mut aggregate).ticket.abandon();
    }

    async fn insert<A: Aggregate>(
        &mut self,
        mut aggregate: A,
        model: ModelOf<A>,
        key: KeyFrom,
        events: impl FnOnce(&A) -> Result<Vec<Encoded>, Error>,
    ) -> Result<A::Loaded, Error> {
        let version = row::version_value::<A>(&model, 1)?;
        drop(self.ready().await?);
        let stored = self
            .journal
            .guard(row::insert::<A>(self, model, version, key))
            .await?;
        self.after_write(|| {
            let version = row::version_of::<A>(&stored)?;
            aggregate.refresh(&stored).map_err(bad_row::<A>)?;
            let mut tracked = self.track(aggregate, stored)?;
            tracked.ticket.record(Ok(events(&tracked.state)?));
            self.check_aggregate(&mut tracked)?;
            self.keep_events(&mut tracked.ticket, version);
            Ok(Loaded::from_tracked(tracked))
        })
    }

    pub(crate) async fn find<A: Aggregate>(
        &self,
        id: IdOf<A>,
        lock: bool,
    ) -> Result<Tracked<A>, Error> {
        let key = id.into_value_tuple();
        let mut query = A::Entity::find_by_id(IdOf::<A>::from_value_tuple(key.clone()));
        if lock {
            query = query.lock_exclusive();
        }
        drop(self.ready().await?);
        match query.one(self).await? {
            Some(stored) => {
                self.track(A::from_model(stored.clone()).map_err(bad_row::<A>)?, stored)
            }
            None => Err(Error::NotFound {
                aggregate_type: A::NAME,
                aggregate_id: row::id_of(key).map(|id| id.to_string()).unwrap_or_default(),
            }),
        }
    }

    pub(crate) async fn save_tracked<A: Aggregate>(
        &mut self,
        tracked: &mut Tracked<A>,
    ) -> Result<(), Error> {
        self.check_aggregate(tracked)?;
        let changed = tracked.state.to_model();
        if changed.get_primary_key_value() != tracked.stored.get_primary_key_value() {
            return Err(tracked.ticket.refuse("a command changed its primary key"));
        }
        let version = row::version_of::<A>(&tracked.stored)?;
        let next = row::version_value::<A>(&tracked.stored, i128::from(version) + 1)?;
        drop(self.ready().await?);
        let update = row::update::<A>(self, &tracked.stored, &changed, next);
        let stored = self.unless_stale(update).await?;
        let stored = stored.ok_or_else(|| conflict(tracked, version))?;
        self.after_write(|| {
            tracked.state.refresh(&stored).map_err(bad_row::<A>)?;
            tracked.stored = stored;
            self.keep_events(&mut tracked.ticket, version.saturating_add(1));
            Ok(())
        })
    }

    async fn delete_tracked<A: Aggregate>(
        &mut self,
        tracked: &mut Tracked<A>,
    ) -> Result<(), Error> {
        self.check_aggregate(tracked)?;
        let version = row::version_of::<A>(&tracked.stored)?;
        drop(self.ready().await?);
        let delete = row::delete::<A>(self, &tracked.stored);
        let deleted = self.unless_stale(delete).await?;
        deleted.ok_or_else(|| conflict(tracked, version))?;
        self.keep_events(&mut tracked.ticket, version.saturating_add(1));
        Ok(())
    }

    /// Runs a write that gives `None` if its row has changed. Under snapshot isolation the server
    /// fails the statement instead, which is the same conflict, though it poisons.
    async fn unless_stale<T>(
        &self,
        write: impl Future<Output = Result<Option<T>, DbErr>>,
    ) -> Result<Option<T>, DbErr> {
        match self.journal.guard(write).await {
            Err(error) if self.session.writer.db.is_stale_snapshot(&error) => Ok(None),
            written => written,
        }
    }

    /// The row is written. If its events cannot follow, the write must never commit.
    fn after_write<T>(&self, rest: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        rest().inspect_err(|error| self.journal.lock().fail(DbErr::Custom(error.to_string())))
    }

    fn track<A: Aggregate>(&self, state: A, stored: ModelOf<A>) -> Result<Tracked<A>, Error> {
        let id = row::id_of(stored.get_primary_key_value())?;
        Ok(Tracked {
            state,
            stored,
            ticket: Ticket::new(&self.journal, A::NAME, id),
        })
    }

    fn check_aggregate<A: Aggregate>(&self, tracked: &mut Tracked<A>) -> Result<(), Error> {
        let ticket = &mut tracked.ticket;
        ticket.check(&self.journal)?;
        let mut events = ticket.waiting.iter();
        events.try_for_each(|(_, event)| self.check_event::<A>(event, &ticket.id))
    }

    fn check_event<A: Aggregate>(&self, event: &Encoded, id: &AggregateId) -> Result<(), Error> {
        self.check_limits(event, id)?;
        let (owner, name) = (event.info.aggregate_type(), A::NAME);
        let reason = match &event.key {
            _ if owner != name => {
                format!(
                    "it belongs to {owner}, not {name}; add #[event(aggregate = {name:?})] to it"
                )
            }
            Some(key) if key != id => {
                format!(
                    "its key is {:?}, but {name} {:?} recorded it; serde must spell the key as the table does",
                    key.as_str(),
                    id.as_str()
                )
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(
            format!("event {}", event.info.event_type()),
            reason,
        ))
    }

    fn keep_events(&self, ticket: &mut Ticket, version: i64) {
        ticket.touch();
        let mut journal = self.journal.lock();
        for (recorded_at, event) in ticket.waiting.drain(..) {
            journal.save(
                recorded_at,
                NewEvent::new(event, ticket.id.clone(), Some(version)),
            );
        }
    }
}

fn bad_row<A: Aggregate>(source: BoxError) -> Error {
    Error::BadRow {
        aggregate_type: A::NAME,
        source,
    }
}

fn conflict<A: Aggregate>(tracked: &Tracked<A>, version: i64) -> Error {
    Error::Conflict {
        aggregate_type: A::NAME,
        aggregate_id: tracked.ticket.id.to_string(),
        version,
    }
}
