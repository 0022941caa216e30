//! Applying one handler to events in one transaction, with their inbox rows.

mod entry;
mod failure;
mod late;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use entry::{Entry, Place};
pub use failure::NotApplied;
use failure::panicked;
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

pub use crate::db::entering::{EVERY_HANDLER, HandlerRules, ParkedAt};
use crate::db::entering::{InboxEvent, InboxRequest, Timeouts};
use crate::db::{DEADLINE, within};
use crate::handler::{Decoded, HandlerError, States};
pub use crate::handler::{Handler, Middleware, Settings};
use crate::message::Key;
use crate::{Error, Metadata, Outbox, UnitOfWork};

/// The longest wait of a handler's statement for a lock.
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// How long after the handler's time-out the server takes the transaction away.
const EVICTION_MARGIN: Duration = Duration::from_secs(2);

/// How long a rollback is awaited. It queues behind a statement that was given up.
const ROLLBACK_WAIT: Duration = Duration::from_secs(1);

/// A group's way into its database.
#[derive(Clone, Debug)]
pub struct Inbox {
    /// Where the handlers write.
    pub outbox: Outbox,
    /// The group's name.
    pub group: String,
    /// What the handlers can ask for.
    pub states: States,
    /// What the group does around them.
    pub middleware: Middleware,
    /// How long one handler may run.
    pub handler_timeout: Duration,
    /// The connections that late handlers may have at once.
    pub late_connections: Arc<Semaphore>,
}

/// An event that a handler is offered.
#[derive(Clone, Debug)]
pub struct Offer {
    /// Its metadata.
    pub meta: Arc<Metadata>,
    /// Its payload.
    pub payload: Arc<Vec<u8>>,
    /// Missing unless it comes from the parked messages.
    pub parked: Option<ParkedAt>,
    /// Until then no other instance runs it, so a late handler's call must end before.
    pub claimed_until: Option<Instant>,
    /// A [look](Inbox::look) has just found nothing in its way.
    pub is_cleared: bool,
}

impl Offer {
    /// An event that is not parked.
    pub fn new(meta: &Metadata, payload: &[u8]) -> Self {
        Self {
            meta: Arc::new(meta.clone()),
            payload: Arc::new(payload.into()),
            parked: None,
            claimed_until: None,
            is_cleared: false,
        }
    }

    fn event(&self) -> InboxEvent {
        InboxEvent {
            event_id: self.meta.event_id(),
            key: Key::of(&self.meta),
            parked: self.parked,
        }
    }
}

/// Where events come from.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// The broker or the parked messages, with what the group's record says about the handler.
    Group(&'a HandlerRules),
    /// An export, one event at a time.
    Replay {
        /// An inbox row up to this time does not stop the handler.
        started: i64,
    },
}

/// What became of one event, in a call in which nothing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// The handler ran, and its transaction is committed.
    Now,
    /// The inbox has it already, or the handler does not take this event.
    Skipped,
    /// A parked message of its key goes first, so it was left out.
    BehindParked,
    /// Another transaction is running a handler for its key, so it was left out.
    KeyBusy,
}

impl From<Entry> for Applied {
    fn from(entry: Entry) -> Self {
        match entry {
            Entry::Granted => Self::Now,
            Entry::Done => Self::Skipped,
            Entry::BehindParked => Self::BehindParked,
            Entry::Busy => Self::KeyBusy,
        }
    }
}

impl Inbox {
    /// With no state, and one connection for late handlers.
    pub fn new(outbox: Outbox, group: String, handler_timeout: Duration) -> Self {
        Self {
            outbox,
            group,
            states: States::default(),
            middleware: Middleware::default(),
            handler_timeout,
            late_connections: Arc::new(Semaphore::new(1)),
        }
    }

    /// Runs the handler on those events that it has not had and whose keys are not held, and says what
    /// became of each. A key's events must be side by side. Dropping the future rolls back.
    pub async fn apply(
        &self,
        handler: &Handler,
        offers: &[Offer],
        rules: &HandlerRules,
    ) -> Result<Vec<Applied>, NotApplied> {
        self.apply_then(handler, offers, Source::Group(rules), |_, _| Ok(()))
            .await
    }

    /// Like [`apply`](Self::apply), with a last word between the handler and the commit.
    ///
    /// In a replay, `then` is told whether the handler had had the event before.
    pub async fn apply_then(
        &self,
        handler: &Handler,
        offers: &[Offer],
        source: Source<'_>,
        then: impl Fn(&mut UnitOfWork, bool) -> Result<(), HandlerError>,
    ) -> Result<Vec<Applied>, NotApplied> {
        if offers.len() < 2 || !self.middleware.splits_batches() {
            return self
                .in_one_transaction(handler, offers, source, &then)
                .await;
        }
        // A setting such as the tenant lasts as long as its transaction, so each part gets its own.
        let (mut results, mut left_out) = (vec![Applied::Skipped; offers.len()], HashMap::new());
        for mut part in self
            .middleware
            .split(offers.iter().map(|offer| &*offer.meta))
        {
            part.retain(|&n| {
                left_out
                    .get(&Key::of(&offers[n].meta))
                    .map(|why| results[n] = *why)
                    .is_none()
            });
            let own = Vec::from_iter(part.iter().map(|&n| offers[n].clone()));
            for (n, result) in part.into_iter().zip(
                self.in_one_transaction(handler, &own, source, &then)
                    .await?,
            ) {
                results[n] = result;
                if matches!(result, Applied::BehindParked | Applied::KeyBusy) {
                    left_out.insert(Key::of(&offers[n].meta), result);
                }
            }
        }
        Ok(results)
    }

    async fn in_one_transaction(
        &self,
        handler: &Handler,
        offers: &[Offer],
        source: Source<'_>,
        then: impl FnOnce(&mut UnitOfWork, bool) -> Result<(), HandlerError>,
    ) -> Result<Vec<Applied>, NotApplied> {
        let decode = |offer: &Offer| handler.decode(&offer.meta, &offer.payload).transpose();
        let decode_all = || offers.iter().map(decode).collect::<Result<Vec<_>, _>>();
        let decoded = catch_unwind(AssertUnwindSafe(decode_all)).map_err(panicked)?;
        let decoded = decoded.map_err(NotApplied::Undecodable)?;
        if decoded.iter().all(Option::is_none) {
            return Ok(vec![Applied::Skipped; offers.len()]);
        }
        let events = Vec::from_iter(offers.iter().map(Offer::event));
        let rules = match source {
            Source::Group(rules) => Some(rules),
            Source::Replay { .. } => None,
        };
        let request = self.request(handler, &events, rules);
        let db = self.outbox.database();
        let (mut uow, mut entries, late) = match rules.filter(|_| handler.settings().is_late) {
            Some(rules) => {
                let (entries, late) = self.look_first(&request, offers).await?;
                let uow =
                    late.unit_of_work(self, handler, granted(events.clone(), &entries), rules);
                (uow, entries, Some(late))
            }
            None => {
                let entered =
                    within(DEADLINE, entry::enter(db, &request, Place::AsRequested)).await;
                let (transaction, entries) =
                    entered.map_err(|error| NotApplied::kept_out(db, error))?;
                (
                    UnitOfWork::new(self.outbox.writer.clone(), transaction),
                    entries,
                    None,
                )
            }
        };
        let mut again = false;
        if let ([entry @ Entry::Done], Source::Replay { started }) = (&mut entries[..], source) {
            let renewed = within(DEADLINE, entry::renew(db, &uow, &request, started)).await;
            again = renewed.map_err(|error| self.classify(Some(error), None))?;
            *entry = if again { Entry::Granted } else { Entry::Done };
        }

        let mut ran = Ok(());
        if entries.contains(&Entry::Granted) {
            let decoded = granted(decoded, &entries).into_iter().flatten().collect();
            ran = self.run(handler, decoded, &mut uow).await;
            ran = ran.and_then(|()| then(&mut uow, again).map_err(NotApplied::Failed));
            if let Some(late) = &late {
                ran = late.conclude(ran, &uow, &mut entries).await;
            }
        }
        if ran.is_ok() && entries.contains(&Entry::Granted) {
            let committed = within(DEADLINE, uow.commit()).await;
            committed.map_err(|error| self.classify(Some(error), None))?;
        } else {
            // If this fails, dropping the transaction or losing the connection rolls back too.
            let _ = timeout(ROLLBACK_WAIT, uow.rollback()).await;
        }
        ran.map(|()| entries.into_iter().map(Applied::from).collect())
    }

    fn request<'a>(
        &'a self,
        handler: &'a Handler,
        events: &'a [InboxEvent],
        rules: Option<&'a HandlerRules>,
    ) -> InboxRequest<'a> {
        InboxRequest {
            group: &self.group,
            handler: handler.name(),
            events,
            rules,
            timeouts: Timeouts {
                // Below the time-out, so that a lock wait is not mistaken for a slow handler.
                lock_wait: LOCK_WAIT.min(self.handler_timeout / 2),
                eviction: self.handler_timeout + EVICTION_MARGIN,
            },
        }
    }

    async fn run(
        &self,
        handler: &Handler,
        events: Vec<Decoded>,
        uow: &mut UnitOfWork,
    ) -> Result<(), NotApplied> {
        let deadline = Instant::now() + self.handler_timeout;
        let handling = AssertUnwindSafe(self.middleware.run(handler, events, uow, &self.states))
            .catch_unwind();
        let ended = tokio::time::timeout_at(deadline, handling).await;
        // A handler that blocks its thread gets past the timer, and may have been evicted since.
        let (Ok(ended), true) = (ended, Instant::now() <= deadline) else {
            return Err(NotApplied::TimedOut(self.handler_timeout));
        };
        let poison = uow.poison().map(Error::Database);
        match (ended, poison) {
            (Ok(Ok(())), _) => Ok(()),
            (Ok(Err(error)), poison) => Err(self.classify(poison, Some(error))),
            // An `unwrap` on a statement that met an outage is still an outage.
            (Err(panic), poison) => Err(match self.classify(poison, None) {
                NotApplied::Failed(_) => panicked(panic),
                other => other,
            }),
        }
    }
}

/// The items whose entries are granted.
fn granted<T>(items: Vec<T>, entries: &[Entry]) -> Vec<T> {
    let both = items.into_iter().zip(entries);
    both.filter_map(|(item, entry)| (*entry == Entry::Granted).then_some(item))
        .collect()
}
