//! The end of a unit of work: inserting its events and committing, or rolling back.

use std::sync::Arc;

use tracing::Instrument;

use super::{UnitOfWork, still_open};
use crate::event::context::HEADERS_LIMIT;
use crate::event::within;
use crate::message::trace;
use crate::write::insert::{Inserting, NewEvent};
use crate::write::scheduled;
use crate::{Error, Limited, UnknownCommit};

impl UnitOfWork {
    /// Inserts the events and commits. After any error but [`Error::CommitUnknown`], nothing was
    /// committed. If this future is dropped half way, as by a time-out, it may still commit.
    pub async fn commit(self) -> Result<(), Error> {
        if let Some(tick) = self.savepoint_tick() {
            return self.release(tick).await;
        }
        drop(self.ready().await?);
        let span = {
            let journal = &mut *self.journal.lock();
            let events = journal.events().count();
            trace::committing(&mut journal.context, journal.trace_is_chosen, events)
        };
        self.store_and_commit().instrument(span).await
    }

    async fn store_and_commit(self) -> Result<(), Error> {
        let session = Arc::into_inner(self.session).ok_or_else(still_open)?;
        let (events, context) = {
            let mut journal = self.journal.lock();
            (journal.take_events()?, std::mem::take(&mut journal.context))
        };
        let (writer, transaction) = (session.writer, session.transaction.into_inner());
        let transaction = transaction.expect("`ready` has begun it");
        // Headers may have been set after the events were recorded.
        for event in &events {
            let size = context.after(event.cause.as_deref()).size();
            within(
                event.info.event_type(),
                Limited::Headers,
                size,
                HEADERS_LIMIT,
            )?;
        }
        let (events, schedules): (Vec<_>, Vec<_>) =
            events.into_iter().partition(NewEvent::goes_now);
        let event_ids = events.iter().map(|event| event.event_id).collect();
        let (mut trace, mut is_due_soon) = (None, false);
        if !events.is_empty() || !schedules.is_empty() {
            let inserting = Inserting {
                column: writer.check_schema_once(&transaction).await?,
                db: &writer.db,
                transaction: &transaction,
                context: &context,
            };
            is_due_soon = scheduled::store(inserting, schedules, writer.clock_ahead()).await?;
            trace = inserting.events(&events).await?;
        }
        let result = transaction.commit().await;
        if trace.is_some() || is_due_soon {
            writer.waker.wake(&writer.db);
        }
        match result {
            Err(source) if !writer.db.proves_rollback(&source) => {
                Err(Error::CommitUnknown(UnknownCommit {
                    event_ids,
                    trace: trace.map(Box::new),
                    source,
                }))
            }
            known => Ok(known?),
        }
    }

    /// Undoes the writes and forgets the events. Dropping does the same, without waiting for it.
    pub async fn rollback(mut self) -> Result<(), Error> {
        if self.savepoint.take().is_some() {
            drop(self.catch_up().await);
            return self.check_poison();
        }
        // A savepoint that is still open keeps the transaction, which rolls back when that is dropped.
        match Arc::into_inner(self.session).and_then(|it| it.transaction.into_inner()) {
            Some(transaction) => Ok(transaction.rollback().await?),
            None => Ok(()),
        }
    }
}
