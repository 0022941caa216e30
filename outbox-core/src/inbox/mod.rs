//! Applying one handler to one event in one transaction, with its inbox row.

mod entry;

use std::any::Any;
use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use entry::Entry;
pub use entry::parked_head;
use futures_util::FutureExt;
use sea_orm::DbErr;
use tokio::time::{Instant, timeout};

pub use crate::db::locking::HandlerRules;
use crate::db::locking::{InboxRequest, Timeouts};
use crate::db::{DEADLINE, ErrorClass, RowId, Scope, within};
pub use crate::handler::{EVERY_HANDLER, Handler};
use crate::handler::{HandlerError, Prepared, States};
use crate::message::Key;
use crate::{DecodeError, Error, Metadata, Outbox, UnitOfWork};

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
    /// How long one handler may run.
    pub handler_timeout: Duration,
}

/// Where an event comes from.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// The broker or the parked messages.
    Group {
        /// The message's row, if it is parked.
        parked: Option<RowId>,
        /// What the group's record says about the handler.
        rules: &'a HandlerRules,
    },
    /// An export.
    Replay {
        /// An inbox row up to this time does not stop the handler.
        started: i64,
    },
}

/// How a call ended in which nothing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// The handler ran, and its transaction is committed.
    Now,
    /// The inbox has it already, or the handler does not take this event.
    Skipped,
    /// A parked message of its key goes first, so nothing ran.
    BehindParked,
}

/// Why a handler's effect was not committed, or may not have been.
#[derive(Debug, thiserror::Error)]
pub enum NotApplied {
    /// The payload is not what the handler takes.
    #[error(transparent)]
    Undecodable(DecodeError),
    /// The handler failed, or what it wrote could not be committed.
    #[error("{0}")]
    Failed(HandlerError),
    /// The handler, or the decoding of its event, panicked.
    #[error("the handler panicked: {0}")]
    Panicked(String),
    /// The handler ran out of time.
    #[error("the handler did not finish within {0:?}")]
    TimedOut(Duration),
    /// Another transaction is running a handler for this key.
    #[error("another transaction has this key locked")]
    KeyBusy,
    /// A deadlock, a lock wait or a conflict.
    #[error("{0}")]
    Contention(HandlerError, Scope),
    /// The database is out of order. After a lost COMMIT, the next call finds out from the inbox.
    #[error("{}", crate::text::with_causes(.0))]
    Outage(Error, Scope),
}

impl Inbox {
    /// Runs the handler, unless it has had the event or the key is held. `parked` is the message's
    /// row if it comes from the parked messages. Dropping the future rolls back.
    pub async fn apply(
        &self,
        handler: &Handler,
        meta: &Metadata,
        payload: &[u8],
        parked: Option<RowId>,
        rules: &HandlerRules,
    ) -> Result<Applied, NotApplied> {
        let source = Source::Group { parked, rules };
        self.apply_then(handler, meta, payload, source, |_, _| Ok(()))
            .await
    }

    /// Like [`apply`](Self::apply), with a last word between the handler and the commit.
    ///
    /// In a replay, `then` is told whether the handler had had the event before.
    pub async fn apply_then(
        &self,
        handler: &Handler,
        meta: &Metadata,
        payload: &[u8],
        source: Source<'_>,
        then: impl FnOnce(&mut UnitOfWork, bool) -> Result<(), HandlerError>,
    ) -> Result<Applied, NotApplied> {
        let decoded = catch_unwind(AssertUnwindSafe(|| handler.prepare(meta, payload)));
        let Some(prepared) = decoded.map_err(panicked)? else {
            return Ok(Applied::Skipped);
        };
        let prepared = prepared.map_err(NotApplied::Undecodable)?;
        let (parked, rules) = match source {
            Source::Group { parked, rules } => (parked, Some(rules)),
            Source::Replay { .. } => (None, None),
        };
        let request = InboxRequest {
            group: &self.group,
            handler: handler.name(),
            event_id: meta.event_id(),
            key: &Key::of(meta),
            parked,
            rules,
            timeouts: Timeouts {
                // Below the time-out, so that a lock wait is not mistaken for a slow handler.
                lock_wait: LOCK_WAIT.min(self.handler_timeout / 2),
                eviction: self.handler_timeout + EVICTION_MARGIN,
            },
        };
        let db = self.outbox.database();
        let entered = within(DEADLINE, entry::enter(db, &request)).await;
        let (transaction, entry) = entered.map_err(|error| match db.classify(&error) {
            ErrorClass::Contention | ErrorClass::Duplicate => {
                NotApplied::Contention(error.into(), Scope::Shared)
            }
            // Whatever keeps us out of our own tables is not the message's fault.
            _ => NotApplied::Outage(error, Scope::Shared),
        })?;
        let mut uow = UnitOfWork::new(self.outbox.writer.clone(), transaction);
        let again = match (entry, source) {
            (Entry::Done, Source::Replay { started }) => {
                let renewed = within(DEADLINE, entry::renew(db, &uow, &request, started)).await;
                renewed.map_err(|error| self.classify(Some(error), None))?
            }
            _ => false,
        };
        let result = match if again { Entry::Granted } else { entry } {
            Entry::Granted => {
                let ran = self.run(prepared, &mut uow, meta).await;
                ran.and_then(|applied| {
                    then(&mut uow, again)
                        .map(|()| applied)
                        .map_err(NotApplied::Failed)
                })
            }
            Entry::Done => Ok(Applied::Skipped),
            Entry::BehindParked => Ok(Applied::BehindParked),
            Entry::Busy => Err(NotApplied::KeyBusy),
        };
        if matches!(result, Ok(Applied::Now)) {
            let committed = within(DEADLINE, uow.commit()).await;
            committed.map_err(|error| self.classify(Some(error), None))?;
        } else {
            // If this fails, dropping the transaction or losing the connection rolls back too.
            let _ = timeout(ROLLBACK_WAIT, uow.rollback()).await;
        }
        result
    }

    async fn run(
        &self,
        prepared: Prepared,
        uow: &mut UnitOfWork,
        meta: &Metadata,
    ) -> Result<Applied, NotApplied> {
        uow.follow(meta);
        let deadline = Instant::now() + self.handler_timeout;
        let handling = AssertUnwindSafe(prepared(uow, meta, &self.states)).catch_unwind();
        let ended = tokio::time::timeout_at(deadline, handling).await;
        // A handler that blocks its thread gets past the timer, and may have been evicted since.
        let (Ok(ended), true) = (ended, Instant::now() <= deadline) else {
            return Err(NotApplied::TimedOut(self.handler_timeout));
        };
        let poison = uow.poison().map(Error::Database);
        match (ended, poison) {
            (Ok(Ok(())), _) => Ok(Applied::Now),
            (Ok(Err(error)), poison) => Err(self.classify(poison, Some(error))),
            // An `unwrap` on a statement that met an outage is still an outage.
            (Err(panic), poison) => Err(match self.classify(poison, None) {
                NotApplied::Failed(_) => panicked(panic),
                other => other,
            }),
        }
    }

    /// Decides whose fault a failure is. Only an error from the unit of work itself can be an
    /// outage: another database that a handler uses may stay down while this one works.
    fn classify(&self, own: Option<Error>, returned: Option<HandlerError>) -> NotApplied {
        let db = self.outbox.database();
        let class = own.as_ref().map(|own| (db.classify(own), db.scope(own)));
        match (own, class, returned) {
            (Some(own), Some((ErrorClass::Outage, scope)), _) => NotApplied::Outage(own, scope),
            (Some(own), Some((ErrorClass::Contention, scope)), _) => {
                NotApplied::Contention(own.into(), scope)
            }
            (_, _, Some(error)) => match self.contention_in(&error) {
                Some(scope) => NotApplied::Contention(error, scope),
                None => NotApplied::Failed(error),
            },
            (Some(own), _, None) => NotApplied::Failed(own.into()),
            (None, _, None) => NotApplied::Failed("the handler failed".into()),
        }
    }

    fn contention_in(&self, error: &HandlerError) -> Option<Scope> {
        let db = self.outbox.database();
        let first: &(dyn StdError + 'static) = error.cause();
        let causes = std::iter::successors(Some(first), |&cause| cause.source());
        let mut classes = causes.take(16).filter_map(|cause| {
            let ours = cause
                .downcast_ref::<Error>()
                .map(|e| (db.classify(e), db.scope(e)));
            ours.or_else(|| {
                cause
                    .downcast_ref::<DbErr>()
                    .map(|e| (db.classify_orm(e), db.scope_orm(e)))
            })
        });
        let found = classes.find(|(class, _)| *class == ErrorClass::Contention);
        found
            .filter(|_| !error.is_permanent())
            .map(|(_, scope)| scope)
    }
}

fn panicked(panic: Box<dyn Any + Send>) -> NotApplied {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    NotApplied::Panicked(text.unwrap_or("with a value that is not text").to_owned())
}
