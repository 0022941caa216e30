//! Why a handler's effect was not committed, and whose fault that is.

use std::any::Any;
use std::error::Error as StdError;
use std::time::Duration;

use sea_orm::DbErr;

use super::Inbox;
use crate::db::{Db, ErrorClass, Scope};
use crate::{DecodeError, Error, HandlerError};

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
    /// A late handler did not get to run while it had the time for that.
    #[error("the handler waited too long for its turn")]
    Overdue,
    /// A deadlock, a lock wait or a conflict.
    #[error("{0}")]
    Contention(HandlerError, Scope),
    /// The database is out of order. After a lost COMMIT, the next call finds out from the inbox.
    #[error("{}", crate::text::with_causes(.0))]
    Outage(Error, Scope),
}

impl NotApplied {
    /// For an error on the way into the inbox.
    pub(super) fn kept_out(db: &Db, error: Error) -> Self {
        match db.classify(&error) {
            ErrorClass::Contention | ErrorClass::Duplicate => {
                Self::Contention(error.into(), Scope::Shared)
            }
            // Whatever keeps us out of our own tables is not the message's fault.
            _ => Self::Outage(error, Scope::Shared),
        }
    }
}

impl Inbox {
    /// Decides whose fault a failure is. Only an error from the unit of work itself can be an
    /// outage: another database that a handler uses may stay down while this one works.
    pub(super) fn classify(
        &self,
        own: Option<Error>,
        returned: Option<HandlerError>,
    ) -> NotApplied {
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
            .filter(|_| !error.is_permanent() && error.retry_delay().is_none())
            .map(|(_, scope)| scope)
    }
}

pub(super) fn panicked(panic: Box<dyn Any + Send>) -> NotApplied {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    NotApplied::Panicked(text.unwrap_or("with a value that is not text").to_owned())
}
