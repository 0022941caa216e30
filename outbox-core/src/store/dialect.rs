//! The seam between the portable statements and each database.

use std::time::Duration;

use async_trait::async_trait;
use sea_orm::{DatabaseConnection, DatabaseTransaction, DbBackend, DbErr};
use sqlx::error::DatabaseError;

use super::Trouble;
use super::adoption::Adopting;
use super::locking::Locking;
use super::plan::Script;
use super::pool::{Answer, Connection};
use crate::Error;

/// What differs between databases. Methods that return a `String` return a piece of SQL.
#[async_trait]
pub(super) trait Dialect: Adopting + Locking + Sync {
    fn backend(&self) -> DbBackend;

    /// Tells databases apart, without the password.
    fn address(&self, db: &DatabaseConnection) -> String;

    fn pool_size(&self, db: &DatabaseConnection) -> u32;

    /// Runs unprepared statements, and gives the answer to the last.
    async fn run(&self, db: &DatabaseConnection, sql: String) -> Result<Answer, sqlx::Error>;

    /// Takes a connection for work that rests on its session.
    async fn connection(&self, db: &DatabaseConnection)
    -> Result<Box<dyn Connection>, sqlx::Error>;

    /// Fails if the server has ended or aborted the transaction.
    async fn check_transaction(&self, transaction: &DatabaseTransaction) -> Result<(), DbErr>;

    fn trouble(&self, error: &dyn DatabaseError) -> Trouble;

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

    /// Calls `heard` with the payload of each notification, until the connection breaks.
    async fn listen(
        &self,
        _db: &DatabaseConnection,
        _heard: &Heard<'_>,
    ) -> Result<(), sqlx::Error> {
        std::future::pending().await
    }

    /// The statement that reaches listeners, if the database has one.
    fn notify(&self, _payload: &str) -> Option<String> {
        None
    }

    /// The script of each format, from 1.
    fn migrations(&self) -> &'static [Script];

    /// A query for a count that is 0 if the column `payload` keeps its text as written.
    fn rewrites_payloads(&self) -> &'static str;

    /// An event's payload as it was written, as text.
    fn payload(&self, alias: &str) -> String;

    /// The condition that a column has the same bytes as another text.
    fn same_text(&self, column: &str, other: &str) -> String {
        format!("{column} = {other}")
    }

    /// The service's name until one is set.
    fn default_service(&self) -> &'static str;

    /// A literal of any text without a NUL.
    fn text_literal(&self, text: &str) -> String;

    fn bytes_literal(&self, hex: &str) -> String {
        format!("X'{hex}'")
    }

    /// Converts text for a column that PostgreSQL types as `uuid` or `json`.
    fn cast(&self, text: &str, _postgres_type: &str) -> String {
        text.to_owned()
    }

    /// The reverse of [`cast`](Self::cast).
    fn as_text(&self, column: &str) -> String {
        column.to_owned()
    }

    /// The bytes of a text or JSON column.
    fn as_bytes(&self, column: &str) -> String;

    /// Follows an expression, which must be one of these numbers or UUIDs. There are some.
    fn one_of(&self, values: Vec<String>, are_text: bool) -> String {
        let quote = if are_text { "'" } else { "" };
        format!(
            "IN ({quote}{}{quote})",
            values.join(&format!("{quote}, {quote}"))
        )
    }

    /// Ends a query that locks its rows.
    fn for_update(&self) -> &'static str {
        "FOR UPDATE"
    }

    /// A number as a 64-bit integer.
    fn as_int(&self, number: &str) -> String;

    /// The size in bytes of a text or JSON column.
    fn size_of(&self, column: &str) -> String;

    /// The database's clock, moved by a number of microseconds.
    fn now_plus(&self, micros: &str) -> String;

    /// The database's clock.
    fn now(&self) -> &'static str;

    /// A time as microseconds since 1970.
    fn micros(&self, time: &str) -> String;

    /// A number from 0 to 31 that depends only on the text in the column.
    fn partition(&self, column: &str) -> String;

    /// Starts the clause that turns an INSERT of a taken key into an UPDATE; assignments follow.
    fn on_conflict(&self, key: &str) -> String {
        format!("ON CONFLICT ({key}) DO UPDATE SET")
    }

    /// In those assignments, the value that the INSERT had for a column.
    fn inserted(&self, column: &str) -> String {
        format!("excluded.{column}")
    }

    /// Goes before a statement that must use its indexes, whatever the statistics say.
    fn prefer_indexes(&self) -> &'static str {
        ""
    }

    /// Goes after a table's name, to make the statement read it through this index.
    fn use_index(&self, _index: &str) -> String {
        String::new()
    }

    /// The same for the primary key.
    fn use_primary_key(&self) -> &'static str {
        ""
    }

    /// Begins a DELETE that must find its rows by the primary key.
    fn delete_by_primary_key(&self, table: &str) -> String {
        format!("DELETE FROM {table}")
    }

    /// Whether a subquery can start its walk of an index at a value of the outer row.
    fn seeks_in_subqueries(&self) -> bool {
        true
    }

    /// The sort key of `outbox_events_pending` that stands for `id`.
    fn scan_order(&self, alias: &str) -> String {
        format!("{alias}.id")
    }

    /// The sort key of `outbox_events_pending_key` that stands for `id`.
    fn key_order(&self, alias: &str) -> String {
        format!("{alias}.id")
    }

    fn after(&self, delay: Duration) -> String {
        self.now_plus(&delay.as_micros().to_string())
    }
}

pub(super) type Heard<'a> = dyn Fn(&str) + Sync + 'a;

pub(super) fn of(backend: DbBackend) -> Option<&'static dyn Dialect> {
    match backend {
        #[cfg(feature = "postgres")]
        DbBackend::Postgres => Some(&super::postgres::Postgres),
        #[cfg(feature = "mysql")]
        DbBackend::MySql => Some(&super::mysql::Mysql),
        #[cfg(feature = "sqlite")]
        DbBackend::Sqlite => Some(&super::sqlite::Sqlite),
        _ => None,
    }
}

pub(super) fn unsupported() -> Error {
    Error::invalid(
        "this kind of database connection",
        "turn on the feature `postgres`, `mysql` or `sqlite` for it, and pass a real connection",
    )
}
