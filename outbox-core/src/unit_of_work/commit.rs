//! The end of a unit of work: inserting its events and committing, or rolling back.

use std::sync::Arc;

use sea_orm::DbErr;
use tracing::Instrument;
use uuid::Uuid;

use super::{UnitOfWork, savepoint, within};
use crate::context::HEADERS_LIMIT;
use crate::store::{Witness, transaction};
use crate::{Error, Limited, trace};

/// A commit whose answer was lost. Pass it to [`Outbox::settle`](crate::Outbox::settle).
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the connection broke during COMMIT, so it may or may not have happened (`Outbox::settle` finds out): {source}"
)]
pub struct UnknownCommit {
    event_ids: Vec<Uuid>,
    /// Missing if it had no events.
    pub(crate) witness: Option<Box<Witness>>,
    source: DbErr,
}

impl UnknownCommit {
    /// The ids of the events that it held.
    pub fn event_ids(&self) -> &[Uuid] {
        &self.event_ids
    }
}

impl UnitOfWork {
    /// Inserts the events and commits. After any error but [`Error::CommitUnknown`], nothing was
    /// committed. If this future is dropped half way, as by a time-out, it may still commit.
    pub async fn commit(self) -> Result<(), Error> {
        self.commit_and(None).await
    }

    /// Commits, and runs `reset` on the connection before the pool gets it back.
    pub(crate) async fn commit_and(self, reset: Option<&str>) -> Result<(), Error> {
        if let Some(tick) = self.savepoint_tick() {
            return self.release(tick).await;
        }
        drop(self.ready().await?);
        let span = {
            let journal = &mut *self.journal.lock();
            let events = journal.events().count();
            trace::committing(&mut journal.context, journal.trace_is_chosen, events)
        };
        self.store_and_commit(reset).instrument(span).await
    }

    async fn store_and_commit(self, reset: Option<&str>) -> Result<(), Error> {
        let session = Arc::into_inner(self.session).ok_or_else(savepoint::still_open)?;
        let (events, context) = {
            let mut journal = self.journal.lock();
            (journal.take_events()?, std::mem::take(&mut journal.context))
        };
        let (outbox, transaction) = (session.outbox, session.transaction);
        let event_ids = events.iter().map(|event| event.event_id).collect();
        let mut witness = None;
        if let Some(first) = events.first() {
            // Headers may have been set after the events were recorded.
            within(
                first.info.event_type(),
                Limited::Headers,
                context.size(),
                HEADERS_LIMIT,
            )?;
            let column = outbox.check_schema_once(&transaction).await?;
            witness = outbox
                .store()
                .insert_events(&transaction, events, &context, column)
                .await?;
        }
        let result = transaction::commit(transaction, reset).await;
        if witness.is_some() {
            outbox.wake_relays();
        }
        match result {
            Err(source) if !outbox.store().refused_commit(&source) => {
                Err(Error::CommitUnknown(UnknownCommit {
                    event_ids,
                    witness: witness.map(Box::new),
                    source,
                }))
            }
            known => Ok(known?),
        }
    }

    /// Undoes the writes and forgets the events. Dropping does the same, without waiting for it.
    pub async fn rollback(self) -> Result<(), Error> {
        self.rollback_and(None).await
    }

    /// Rolls back, and runs `reset` on the connection before the pool gets it back.
    pub(crate) async fn rollback_and(mut self, reset: Option<&str>) -> Result<(), Error> {
        if self.savepoint.take().is_some() {
            drop(self.catch_up().await);
            return self.check_poison();
        }
        // A savepoint that is still open keeps the transaction, which rolls back when that is dropped.
        match Arc::into_inner(self.session) {
            Some(session) => Ok(transaction::rollback(session.transaction, reset).await?),
            None => Ok(()),
        }
    }
}
