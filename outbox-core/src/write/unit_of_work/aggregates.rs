//! Creating, loading, saving and deleting aggregates.

use super::UnitOfWork;
use crate::event::{Action, Encoded};
use crate::write::aggregate::Storage;
use crate::write::aggregate::in_row::InRow;
use crate::write::aggregate::row::KeyFrom;
use crate::write::insert::NewEvent;
use crate::write::ticket::Ticket;
use crate::{Aggregate, AggregateId, AnyAggregate, AnyLoaded, Error, Events, Tracked};

impl UnitOfWork {
    /// Stores a new aggregate and records its events: the pair that a creating command returns.
    /// A row starts at version 1.
    pub async fn create<A: AnyAggregate>(
        &mut self,
        new: (A, impl Events),
    ) -> Result<A::Loaded, Error> {
        let (aggregate, events) = {
            let (aggregate, events) = new;
            (aggregate, Encoded::all(&events)?)
        };
        let id = A::Storage::id_of_new(&aggregate, &events)?;
        events
            .iter()
            .try_for_each(|event| self.check_event::<A>(event, &id))?;
        let link = self.link().await?;
        let mut tracked = A::Storage::create(&link, aggregate, &id, &events).await?;
        link.or_poison(self.keep_first_events(&mut tracked, Ok(events)))?;
        Ok(AnyLoaded::wrap_tracked(tracked))
    }

    /// Inserts a new aggregate whose id the database generates. `events` sees it with its real id.
    pub async fn create_with<A: Aggregate, E: Events>(
        &mut self,
        aggregate: A,
        events: impl FnOnce(&A) -> E,
    ) -> Result<A::Loaded, Error> {
        let link = self.link().await?;
        let mut tracked = InRow::insert(&link, aggregate, KeyFrom::Database).await?;
        let events = Encoded::all(&events(&tracked.state));
        link.or_poison(self.keep_first_events(&mut tracked, events))?;
        Ok(AnyLoaded::wrap_tracked(tracked))
    }

    /// Loads an aggregate, or fails with [`Error::NotFound`]. Nothing is locked until it is saved.
    pub async fn load<A: AnyAggregate>(&self, id: impl Into<A::Id>) -> Result<A::Loaded, Error> {
        self.find::<A>(id.into(), false)
            .await
            .map(AnyLoaded::wrap_tracked)
    }

    /// Loads an aggregate and locks its row, so that other writers wait and `save` meets no conflict.
    pub async fn load_for_update<A: AnyAggregate>(
        &self,
        id: impl Into<A::Id>,
    ) -> Result<A::Loaded, Error> {
        self.find::<A>(id.into(), true)
            .await
            .map(AnyLoaded::wrap_tracked)
    }

    /// Writes the columns and child rows that commands changed, raises the version, and keeps the recorded
    /// events for the commit. SeaORM's save hooks run. An event-sourced aggregate gets a version for each event.
    ///
    /// Fails with [`Error::Conflict`] if the aggregate changed since it was loaded.
    pub async fn save<L: AnyLoaded>(&mut self, aggregate: &mut L) -> Result<(), Error> {
        self.save_tracked(L::unwrap_tracked(aggregate)).await
    }

    /// Deletes the row and its child rows, and keeps the recorded events for the commit. SeaORM's delete
    /// hooks run. An event-sourced aggregate is refused.
    ///
    /// Fails with [`Error::Conflict`] if the row changed since it was loaded.
    pub async fn delete<L: AnyLoaded>(&mut self, mut aggregate: L) -> Result<(), Error> {
        let tracked = L::unwrap_tracked(&mut aggregate);
        let result = self.delete_tracked(tracked).await;
        // The caller has given the aggregate up, and so could not abandon it.
        result.inspect_err(|_| tracked.ticket.abandon())
    }

    /// Gives up an aggregate's unsaved changes and events, so that the rest can commit.
    pub fn abandon<L: AnyLoaded>(&mut self, mut aggregate: L) {
        L::unwrap_tracked(&mut aggregate).ticket.abandon();
    }

    pub(crate) async fn find<A: AnyAggregate>(
        &self,
        id: A::Id,
        lock: bool,
    ) -> Result<Tracked<A>, Error> {
        A::Storage::load(&self.link().await?, id, lock).await
    }

    pub(crate) async fn save_tracked<A: AnyAggregate>(
        &mut self,
        tracked: &mut Tracked<A>,
    ) -> Result<(), Error> {
        self.check_aggregate(tracked)?;
        A::Storage::save(&self.link().await?, tracked).await?;
        self.keep_events(&mut tracked.ticket, &tracked.stored);
        Ok(())
    }

    async fn delete_tracked<A: AnyAggregate>(
        &mut self,
        tracked: &mut Tracked<A>,
    ) -> Result<(), Error> {
        self.check_aggregate(tracked)?;
        A::Storage::delete(&self.link().await?, tracked).await?;
        self.keep_events(&mut tracked.ticket, &tracked.stored);
        Ok(())
    }

    fn keep_first_events<A: AnyAggregate>(
        &self,
        tracked: &mut Tracked<A>,
        events: Result<Vec<Encoded>, Error>,
    ) -> Result<(), Error> {
        tracked.ticket.record(Ok(events?));
        self.check_aggregate(tracked)?;
        self.keep_events(&mut tracked.ticket, &tracked.stored);
        Ok(())
    }

    fn check_aggregate<A: AnyAggregate>(&self, tracked: &mut Tracked<A>) -> Result<(), Error> {
        let ticket = &mut tracked.ticket;
        ticket.check(&self.journal)?;
        let mut events = ticket.waiting.iter();
        events.try_for_each(|(_, event)| self.check_event::<A>(event, &ticket.id))
    }

    fn check_event<A: AnyAggregate>(&self, event: &Encoded, id: &AggregateId) -> Result<(), Error> {
        self.check_limits(event, id)?;
        let (owner, name) = (event.info.aggregate_type(), A::Storage::NAME);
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

    fn keep_events<A: AnyAggregate, S: Storage<A>>(&self, ticket: &mut Ticket, stored: &S) {
        ticket.touch();
        let appended = if S::IS_EVENT_SOURCED {
            ticket.to_publish()
        } else {
            0
        };
        let (mut journal, mut version) = (self.journal.lock(), stored.version() - appended);
        for (recorded_at, event) in ticket.waiting.drain(..) {
            let mut event = NewEvent::new(event, ticket.id.clone(), None);
            if event.goes_now() {
                if S::IS_EVENT_SOURCED {
                    (event.action, version) = (Action::Append, version + 1);
                }
                event.aggregate_version = Some(version);
            }
            journal.save(recorded_at, event);
        }
    }
}
