//! The unit of work as a SeaORM connection: every statement passes the poison check.

use async_trait::async_trait;
use sea_orm::{ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, Statement};
use tokio::sync::MutexGuard;

use super::ending::ends_transaction;
use super::{Beginning, UnitOfWork};
use crate::Error;
use crate::db::{Transaction, transaction};

impl UnitOfWork {
    /// Waits until this unit of work can run a statement, or says why it cannot.
    pub(crate) async fn ready(&self) -> Result<MutexGuard<'_, Option<Beginning>>, Error> {
        let mut turn = self.catch_up().await;
        self.check_open()?;
        self.check_poison()?;
        if let Some(beginning) = turn.take() {
            let begun = self.journal.guard(beginning).await?;
            self.session.transaction.get_or_init(|| begun);
        }
        let next_set_up = || self.journal.lock().set_up.pop_front();
        while let Some(statement) = next_set_up() {
            self.admit(&statement.sql)?;
            let db = self.session.transaction();
            self.journal
                .guard(db.run(db.execute_raw(statement)))
                .await?;
        }
        Ok(turn)
    }

    pub(super) fn check_poison(&self) -> Result<(), Error> {
        self.poison()
            .map_or(Ok(()), |source| Err(Error::Poisoned { source }))
    }

    /// Waits for the statement ahead, and catches the database up with the journal.
    pub(super) async fn catch_up(&self) -> MutexGuard<'_, Option<Beginning>> {
        let turn = self.session.turn.lock().await;
        let Some(db) = self.session.transaction.get() else {
            return turn;
        };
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

    async fn run<'a, T, F: Future<Output = Result<T, DbErr>>>(
        &'a self,
        statement: impl FnOnce(&'a Transaction) -> F,
    ) -> Result<T, DbErr> {
        let _turn = self.ready().await.map_err(into_db_err)?;
        let db = self.session.transaction();
        self.journal.guard(db.run(statement(db))).await
    }

    fn backend(&self) -> DbBackend {
        match self.session.transaction.get() {
            Some(transaction) => transaction.get_database_backend(),
            None => self.session.writer.db.pool().get_database_backend(),
        }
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
                self.backend()
            }

            async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
                self.admit(&statement.sql)?;
                self.run(|db| db.execute_raw(statement)).await
            }

            async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
                self.admit(sql)?;
                self.run(|db| db.execute_unprepared(sql)).await
            }

            async fn query_one_raw(
                &self,
                statement: Statement,
            ) -> Result<Option<QueryResult>, DbErr> {
                self.admit(&statement.sql)?;
                self.run(|db| db.query_one_raw(statement)).await
            }

            async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
                self.admit(&statement.sql)?;
                self.run(|db| db.query_all_raw(statement)).await
            }
        }
    };
}

connection!(UnitOfWork);
// A handler has `uow: &mut UnitOfWork`, and `line.insert(&uow)` should read the same there.
connection!(&mut UnitOfWork);
connection!(&UnitOfWork);
