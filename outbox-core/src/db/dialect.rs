//! The operations that each database does in its own way.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use outbox_macros::sql;
use sea_orm::{DatabaseConnection, DatabaseTransaction, DbErr, IsolationLevel, RuntimeErr};
use sqlx::error::DatabaseError;
use uuid::Uuid;

use super::catalog::Adopting;
use super::entering::Entering;
use super::locking::Locking;
use super::migrating::Migrating;
use super::moving::Moving;
use super::pool::{Answer, Pool};
use super::sql::Sql;
use super::transaction::begin_on_server;
use super::values::{RowId, one_of};
use crate::error::TransactionId;

/// What a database error means for whoever met it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The server is down, unreachable, full or read-only. Waiting mends it.
    Outage,
    /// A deadlock, lock wait or conflict. Trying again mends it.
    Contention,
    /// A table does not exist.
    MissingTable,
    /// A column does not exist.
    MissingColumn,
    /// A column exists already.
    DuplicateColumn,
    /// The role lacks a privilege.
    Denied,
    /// A unique key is taken.
    Duplicate,
    /// The statement, the data or the credentials are wrong.
    Other,
}

impl ErrorClass {
    /// Whether the same work can succeed later.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Outage | Self::Contention)
    }
}

/// Whose trouble an outage or contention is, if it keeps coming back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The work that met it can be the cause, as with a conflict or a limit on one statement.
    Own,
    /// Any work would have met it, as with another transaction's lock or a full disk.
    Shared,
}

/// What the server said, if the error came from there.
pub(super) fn answer_in(error: &DbErr) -> Option<&dyn DatabaseError> {
    match error {
        DbErr::Exec(RuntimeErr::SqlxError(cause)) | DbErr::Query(RuntimeErr::SqlxError(cause)) => {
            cause.as_database_error()
        }
        _ => None,
    }
}

pub(crate) type OnNotify<'a> = dyn Fn(&str) + Sync + 'a;

#[async_trait]
pub(crate) trait Dialect: Adopting + Entering + Locking + Migrating + Moving {
    /// Tells databases apart, without the password.
    fn address(&self, db: &DatabaseConnection) -> String;

    fn pool<'a>(&self, db: &'a DatabaseConnection) -> Box<dyn Pool + 'a>;

    /// Statements that go before each message on the pool. The client gives up after `deadline`.
    fn preamble(&self, _deadline: Duration) -> String {
        String::new()
    }

    fn has_one_writer(&self) -> bool {
        false
    }

    /// Whether a subquery can start its walk of an index at a value of the outer row.
    fn seeks_in_subqueries(&self) -> bool {
        true
    }

    /// The first words of statements before which the server commits by itself.
    fn implicit_commits(&self) -> &'static [&'static str] {
        &[]
    }

    /// Runs unprepared statements on the pool, and gives the answer to the last.
    async fn run(
        &self,
        db: &DatabaseConnection,
        deadline: Duration,
        sql: &str,
    ) -> Result<Answer, DbErr> {
        self.pool(db).run(self.preamble(deadline) + sql).await
    }

    /// It is safe to cancel.
    async fn begin(
        &self,
        db: &DatabaseConnection,
        isolation: Option<IsolationLevel>,
    ) -> Result<DatabaseTransaction, DbErr> {
        begin_on_server(db, isolation).await
    }

    /// Whether a statement of ours with an age in this range may be running, on a server that would
    /// go on with it after its client has gone.
    async fn may_be_working(&self, _db: &DatabaseConnection, _ages: Range<Duration>) -> bool {
        false
    }

    /// Fails if the server has ended or aborted the transaction.
    async fn check_transaction(&self, transaction: &DatabaseTransaction) -> Result<(), DbErr>;

    /// Runs an INSERT of events. Gives the first one's row, and the transaction's id if the server
    /// can later tell how that ended.
    async fn insert_events(
        &self,
        transaction: &DatabaseTransaction,
        insert: Sql,
    ) -> Result<(RowId, Option<TransactionId>), DbErr>;

    /// A condition that finds events which this transaction has just inserted, from that row on, for a copy.
    async fn just_inserted(
        &self,
        _transaction: &DatabaseTransaction,
        first: RowId,
        events: &[Uuid],
    ) -> Result<Sql, DbErr> {
        Ok(sql!(
            "id >= {first} AND event_id {one_of(events.iter().copied())}"
        ))
    }

    /// Waits for the end of the transaction that inserted this event. Says whether it committed, if
    /// the server can vouch for that.
    async fn await_transaction(
        &self,
        db: &DatabaseConnection,
        row: RowId,
        transaction: Option<TransactionId>,
    ) -> Result<Option<bool>, DbErr>;

    fn classify(&self, error: &dyn DatabaseError) -> ErrorClass;

    fn scope(&self, error: &dyn DatabaseError) -> Scope;

    /// Whether a write was refused because the connection leads to a server that only reads.
    fn is_read_only(&self, _error: &dyn DatabaseError) -> bool {
        false
    }

    /// Whether this answer to COMMIT shows that nothing was committed. A pooler whose own link broke
    /// answers with an error too, so only those that the server gives for a rollback count.
    fn proves_rollback(&self, error: &dyn DatabaseError) -> bool;

    /// Whether a statement was refused because row-level security applies to it.
    fn is_row_security(&self, _error: &dyn DatabaseError) -> bool {
        false
    }

    /// Whether a write failed because its row changed after the transaction's snapshot.
    fn is_stale_snapshot(&self, _error: &dyn DatabaseError) -> bool {
        false
    }

    /// The statement that reaches listeners, if the database has one.
    fn notify(&self, _payload: &str) -> Option<Sql> {
        None
    }

    /// Passes on the payload of each notification, until the connection breaks.
    async fn listen(&self, _db: &DatabaseConnection, _: &OnNotify<'_>) -> Result<(), sqlx::Error> {
        std::future::pending().await
    }
}
