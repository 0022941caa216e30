//! Beginning transactions, and savepoints inside them.
//!
//! Savepoints are written out here, because the driver's own can unwind two levels when cancelled.

use std::task::Poll;

use futures_util::FutureExt;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, IsolationLevel,
    TransactionTrait,
};

use super::returning::CloseOnDrop;

/// If it is cancelled, its connection is closed: that may be silent, or inside a transaction that
/// the driver does not know of.
pub(super) async fn begin_on_server(
    db: &DatabaseConnection,
    isolation: Option<IsolationLevel>,
) -> Result<DatabaseTransaction, DbErr> {
    let mut beginning = CloseOnDrop(Some(db.begin_with_config(isolation, None)));
    let begun = std::future::poll_fn(|context| {
        (beginning.0.as_mut()).map_or(Poll::Pending, |work| work.poll_unpin(context))
    });
    let begun = begun.await;
    beginning.0 = None;
    begun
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
