//! Beginning transactions, and savepoints inside them.
//!
//! Savepoints are written out here, because the driver's own can unwind two levels when cancelled.

use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, TransactionOptions,
    TransactionTrait,
};

/// For a driver whose `begin` is not safe to cancel, since it can leave a pooled connection inside a
/// transaction. On a task it runs to its end, and the result rolls back if it is dropped.
pub(super) async fn begin_on_task(
    db: &DatabaseConnection,
    options: TransactionOptions,
) -> Result<DatabaseTransaction, DbErr> {
    let db = db.clone();
    let begun = tokio::spawn(async move { db.begin_with_options(options).await }).await;
    begun.map_err(|error| DbErr::Custom(error.to_string()))?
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

pub(super) fn already_ended() -> DbErr {
    DbErr::Custom("the transaction had been rolled back before it was adopted".into())
}
