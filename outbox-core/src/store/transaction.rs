//! Beginning transactions, and savepoints inside them.
//!
//! Savepoints are written out here, because the driver's own can unwind two levels when cancelled.

use sea_orm::{
    ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, IsolationLevel, RuntimeErr,
    SqliteTransactionMode, TransactionOptions, TransactionTrait,
};
use sqlx::error::DatabaseError;

use super::Store;
use crate::Error;

impl Store {
    pub(crate) async fn begin(
        &self,
        isolation: Option<IsolationLevel>,
    ) -> Result<DatabaseTransaction, Error> {
        let backend = self.dialect()?.backend();
        let options = TransactionOptions {
            isolation_level: isolation.filter(|_| backend != DbBackend::Sqlite),
            // A transaction that starts as a reader fails at once if it must wait to write.
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            access_mode: None,
        };
        if backend == DbBackend::Postgres {
            return Ok(self.db.begin_with_options(options).await?);
        }
        // Only PostgreSQL's `begin` is safe to cancel: the others can leave a pooled connection
        // inside a transaction. On a task it runs to its end, and the result rolls back if dropped.
        let db = self.db.clone();
        let begun = tokio::spawn(async move { db.begin_with_options(options).await }).await;
        Ok(begun.map_err(|error| DbErr::Custom(error.to_string()))??)
    }

    pub(crate) async fn check_transaction(
        &self,
        transaction: &DatabaseTransaction,
    ) -> Result<(), DbErr> {
        let dialect = self
            .dialect()
            .map_err(|error| DbErr::Custom(error.to_string()))?;
        dialect.check_transaction(transaction).await
    }

    pub(crate) fn is_stale_snapshot(&self, error: &DbErr) -> bool {
        let answer = answer_in(error).zip(self.dialect);
        answer.is_some_and(|(answer, dialect)| dialect.is_stale_snapshot(answer))
    }

    /// Whether a failed COMMIT is known not to have happened.
    pub(crate) fn refused_commit(&self, error: &DbErr) -> bool {
        let answer = answer_in(error).zip(self.dialect);
        answer.is_some_and(|(answer, dialect)| dialect.proves_rollback(answer))
    }

    /// The server's words, if it refused a statement because of row-level security.
    pub(super) fn hidden_rows<'e>(&self, error: &'e DbErr) -> Option<&'e str> {
        let (answer, dialect) = answer_in(error).zip(self.dialect)?;
        dialect.is_row_security(answer).then(|| answer.message())
    }
}

fn answer_in(error: &DbErr) -> Option<&dyn DatabaseError> {
    match error {
        DbErr::Exec(RuntimeErr::SqlxError(cause)) | DbErr::Query(RuntimeErr::SqlxError(cause)) => {
            cause.as_database_error()
        }
        _ => None,
    }
}

/// `reset` goes in one message with the COMMIT, so that the session's time-outs last as long as
/// its locks do.
pub(crate) async fn commit(db: DatabaseTransaction, reset: Option<&str>) -> Result<(), DbErr> {
    if let Some(reset) = reset {
        db.execute_unprepared(&format!("COMMIT; {reset}")).await?;
    }
    db.commit().await
}

pub(crate) async fn rollback(db: DatabaseTransaction, reset: Option<&str>) -> Result<(), DbErr> {
    if let Some(reset) = reset {
        db.execute_unprepared(&format!("ROLLBACK; {reset}")).await?;
    }
    db.rollback().await
}

pub(crate) async fn savepoint(db: &DatabaseTransaction, number: u64) -> Result<(), DbErr> {
    db.execute_unprepared(&format!("SAVEPOINT outbox_{number}"))
        .await
        .map(drop)
}

pub(crate) async fn release(db: &DatabaseTransaction, number: u64) -> Result<(), DbErr> {
    db.execute_unprepared(&format!("RELEASE SAVEPOINT outbox_{number}"))
        .await
        .map(drop)
}

pub(crate) async fn roll_back_to(db: &DatabaseTransaction, number: u64) -> Result<(), DbErr> {
    let sql = format!("ROLLBACK TO SAVEPOINT outbox_{number}; RELEASE SAVEPOINT outbox_{number}");
    db.execute_unprepared(&sql).await.map(drop)
}

#[cfg(any(feature = "mysql", feature = "sqlite"))]
pub(super) fn already_ended() -> DbErr {
    DbErr::Custom("the transaction had been rolled back before it was adopted".into())
}
