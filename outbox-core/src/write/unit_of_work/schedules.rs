//! Scheduling events, and cancelling them.

use serde::Serialize;

use super::UnitOfWork;
use crate::event::Action;
use crate::write::insert::Subject;
use crate::write::scheduled;
use crate::{AggregateId, DomainEvent, Error, KeyedEvent, Schedule, Unschedule, When};

impl UnitOfWork {
    /// Records an event that goes later: after a `Duration`, or at a `DateTime<Utc>`.
    ///
    /// It commits with this unit of work and gets its headers, but holds no key while it waits. Its key
    /// and the name identify it, so it replaces an earlier one. A command returns a [`Schedule`] instead.
    ///
    /// ```no_run
    /// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, outbox_core::DomainEvent)]
    /// # struct InvoiceOverdue { #[event(key)] invoice: i64 }
    /// # async fn dun(mut uow: outbox_core::UnitOfWork, invoice: i64) -> Result<(), outbox_core::Error> {
    /// uow.schedule("dunning", InvoiceOverdue { invoice }, std::time::Duration::from_secs(3 * 86400)).await?;
    /// let in_time: bool = uow.unschedule::<InvoiceOverdue>(invoice, "dunning").await?;
    /// # Ok(()) }
    /// ```
    pub async fn schedule<E: KeyedEvent>(
        &mut self,
        name: &str,
        event: E,
        when: impl Into<When>,
    ) -> Result<(), Error> {
        let event = Schedule::new(name, event, when).encode()?;
        self.record(event.own_key()?, event)
    }

    /// Cancels the scheduled event of this name, for the aggregate of `E` with this id.
    ///
    /// If it gives `true` and this unit of work commits, the event never goes. `false` means that it has
    /// gone already, or that there was none.
    pub async fn unschedule<E: DomainEvent>(
        &mut self,
        aggregate_id: impl Serialize,
        name: &str,
    ) -> Result<bool, Error> {
        let (id, cancel) = (
            AggregateId::of(&aggregate_id)?,
            Unschedule::<E>::new(name).encode()?,
        );
        let subject = Subject::of(E::AGGREGATE_TYPE, &id, name);
        let is_stored = scheduled::lock(&self.link().await?, subject).await?;
        let own = (self.journal.lock().latest_of(subject).next())
            .map(|change| matches!(change.action, Action::Schedule { .. }));
        self.record(id, cancel)?;
        Ok(own.unwrap_or(is_stored))
    }
}
