//! Savepoints: units of work inside a unit of work, which is also what SeaORM's nested `begin` gives.

use std::fmt::{Debug, Display};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sea_orm::{
    AccessMode, DbErr, IsolationLevel, TransactionError, TransactionOptions, TransactionSession,
    TransactionTrait,
};

use super::connection::into_db_err;
use super::{UnitOfWork, still_open};
use crate::Error;
use crate::db::transaction;
use crate::write::journal::{SharedJournal, Tick};

/// Rolls back when dropped, unless it was released. The database follows at the next statement.
pub(super) struct Savepoint {
    pub tick: Tick,
    journal: SharedJournal,
}

impl Drop for Savepoint {
    fn drop(&mut self) {
        self.journal.lock().roll_back_to(self.tick);
    }
}

impl UnitOfWork {
    /// Starts a unit of work inside this one, for statements that are allowed to fail.
    ///
    /// Its `commit` keeps its writes and events for the outer commit. Its `rollback`, or dropping
    /// it, undoes both and clears the poison. An aggregate that it used must then be loaded again.
    /// Until it ends, this unit of work refuses to be used.
    ///
    /// ```no_run
    /// # use sea_orm::ConnectionTrait;
    /// # async fn tag(uow: outbox_core::UnitOfWork) -> Result<(), outbox_core::Error> {
    /// let attempt = uow.savepoint().await?;
    /// match attempt.execute_unprepared("INSERT INTO tags VALUES ('new')").await {
    ///     Ok(_) => attempt.commit().await?,
    ///     Err(_duplicate) => attempt.rollback().await?,
    /// }
    /// uow.commit().await
    /// # }
    /// ```
    pub async fn savepoint(&self) -> Result<UnitOfWork, Error> {
        let _turn = self.ready().await?;
        let tick = self.journal.lock().tick();
        self.journal
            .guard(transaction::savepoint(self.session.transaction(), tick.0))
            .await?;
        self.journal.lock().savepoints.push(tick);
        Ok(Self {
            session: self.session.clone(),
            journal: self.journal.clone(),
            savepoint: Some(Savepoint {
                tick,
                journal: self.journal.clone(),
            }),
        })
    }

    pub(super) async fn release(&self, savepoint: Tick) -> Result<(), Error> {
        let _turn = self.ready().await?;
        self.journal
            .guard(transaction::release(
                self.session.transaction(),
                savepoint.0,
            ))
            .await?;
        self.journal
            .lock()
            .savepoints
            .retain(|&open| open != savepoint);
        Ok(())
    }

    /// Only the innermost open scope may be used. What an outer one did would happen inside the
    /// savepoint, and be rolled back with it unnoticed.
    pub(super) fn check_open(&self) -> Result<(), Error> {
        let open = &self.journal.lock().savepoints;
        match self.savepoint_tick() {
            own if own == open.last().copied() => Ok(()),
            Some(own) if !open.contains(&own) => Err(Error::invalid(
                "this savepoint",
                "an earlier one was rolled back, which ended it",
            )),
            _ => Err(still_open()),
        }
    }
}

#[async_trait]
impl TransactionSession for UnitOfWork {
    async fn commit(self) -> Result<(), DbErr> {
        UnitOfWork::commit(self).await.map_err(into_db_err)
    }

    async fn rollback(self) -> Result<(), DbErr> {
        UnitOfWork::rollback(self).await.map_err(into_db_err)
    }
}

/// A savepoint cannot have settings of its own, so those are ignored.
macro_rules! nesting {
    ($connection:ty) => {
        #[async_trait]
        impl TransactionTrait for $connection {
            type Transaction = UnitOfWork;

            async fn begin(&self) -> Result<UnitOfWork, DbErr> {
                self.savepoint().await.map_err(into_db_err)
            }

            async fn begin_with_config(
                &self,
                _: Option<IsolationLevel>,
                _: Option<AccessMode>,
            ) -> Result<UnitOfWork, DbErr> {
                self.begin().await
            }

            async fn begin_with_options(&self, _: TransactionOptions) -> Result<UnitOfWork, DbErr> {
                self.begin().await
            }

            async fn transaction<F, T, E>(&self, work: F) -> Result<T, TransactionError<E>>
            where
                F: for<'c> FnOnce(&'c UnitOfWork) -> BoxFuture<'c, Result<T, E>> + Send,
                T: Send,
                E: Display + Debug + Send,
            {
                let inner = self.begin().await?;
                let value = work(&inner).await.map_err(TransactionError::Transaction)?;
                TransactionSession::commit(inner).await?;
                Ok(value)
            }

            async fn transaction_with_config<F, T, E>(
                &self,
                work: F,
                _: Option<IsolationLevel>,
                _: Option<AccessMode>,
            ) -> Result<T, TransactionError<E>>
            where
                F: for<'c> FnOnce(&'c UnitOfWork) -> BoxFuture<'c, Result<T, E>> + Send,
                T: Send,
                E: Display + Debug + Send,
            {
                self.transaction(work).await
            }
        }
    };
}

nesting!(UnitOfWork);
nesting!(&mut UnitOfWork);
nesting!(&UnitOfWork);
