//! The unit of work as a SeaORM connection: every statement passes the poison check.

use async_trait::async_trait;
use sea_orm::{ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, Statement};
use tokio::sync::MutexGuard;

use super::UnitOfWork;
use super::ending::ends_transaction;
use crate::Error;
use crate::db::transaction;

impl UnitOfWork {
    /// Waits until this unit of work can run a statement, or says why it cannot.
    pub(super) async fn ready(&self) -> Result<MutexGuard<'_, ()>, Error> {
        let turn = self.catch_up().await;
        self.check_open()?;
        self.check_poison()?;
        Ok(turn)
    }

    pub(super) fn check_poison(&self) -> Result<(), Error> {
        self.poison()
            .map_or(Ok(()), |source| Err(Error::Poisoned { source }))
    }

    /// Waits for the statement ahead, and catches the database up with the journal.
    pub(super) async fn catch_up(&self) -> MutexGuard<'_, ()> {
        let turn = self.session.turn.lock().await;
        let db = &self.session.transaction;
        let to_roll_back = self.journal.lock().to_roll_back;
        if let Some(savepoint) = to_roll_back {
            // That this works proves that the transaction outlived whatever failed inside the savepoint.
            let undone = self
                .journal
                .guard(transaction::roll_back_to(db, savepoint.0))
                .await;
            let mut journal = self.journal.lock();
            journal.to_roll_back.take_if(|queued| *queued == savepoint);
            if undone.is_ok() && journal.to_roll_back.is_none() {
                journal.poison = None;
            }
        }
        if std::mem::take(&mut self.journal.lock().unchecked) {
            let check = async {
                let dialect = self.session.writer.db.dialect().map_err(into_db_err)?;
                dialect.check_transaction(db).await
            };
            // The guard keeps the failure as the poison.
            let _ = self.journal.guard(check).await;
        }
        turn
    }

    /// A refusal poisons, as the failure of any other statement does.
    fn admit(&self, sql: &str) -> Result<(), DbErr> {
        let dialect = self.session.writer.db.dialect();
        if !ends_transaction(sql, dialect.map_or(&[], |it| it.implicit_commits())) {
            return Ok(());
        }
        let refusal = DbErr::Custom(
            "this statement would end the transaction before its events are stored: \
             use the unit of work's `commit` or `rollback`, and run DDL for MySQL on another connection"
                .into(),
        );
        self.journal.lock().fail(refusal.clone());
        Err(refusal)
    }

    pub(super) async fn run<T>(
        &self,
        statement: impl Future<Output = Result<T, DbErr>>,
    ) -> Result<T, DbErr> {
        let _turn = self.ready().await.map_err(into_db_err)?;
        self.journal
            .guard(self.session.transaction.run(statement))
            .await
    }
}

/// For SeaORM's traits, whose only error is `DbErr`.
pub(super) fn into_db_err(error: Error) -> DbErr {
    match error {
        Error::Database(error) => error,
        other => DbErr::Custom(other.to_string()),
    }
}

macro_rules! connection {
    ($connection:ty) => {
        #[async_trait]
        impl ConnectionTrait for $connection {
            fn get_database_backend(&self) -> DbBackend {
                self.session.transaction.get_database_backend()
            }

            async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
                self.admit(&statement.sql)?;
                self.run(self.session.transaction.execute_raw(statement))
                    .await
            }

            async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
                self.admit(sql)?;
                self.run(self.session.transaction.execute_unprepared(sql))
                    .await
            }

            async fn query_one_raw(
                &self,
                statement: Statement,
            ) -> Result<Option<QueryResult>, DbErr> {
                self.admit(&statement.sql)?;
                self.run(self.session.transaction.query_one_raw(statement))
                    .await
            }

            async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
                self.admit(&statement.sql)?;
                self.run(self.session.transaction.query_all_raw(statement))
                    .await
            }
        }
    };
}

connection!(UnitOfWork);
// A handler has `uow: &mut UnitOfWork`, and `line.insert(&uow)` should read the same there.
connection!(&mut UnitOfWork);
connection!(&UnitOfWork);
