//! SQLite.

mod adoption;
mod moving;
mod syntax;

use async_trait::async_trait;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, IsolationLevel,
    SqliteTransactionMode, TransactionOptions, TransactionTrait,
};
use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteQueryResult;

use super::dialect::{Dialect, ErrorClass, Scope};
use super::entering::Entering;
use super::locking::{LockKey, Locking};
use super::migrating::{Migrating, Script};
use super::pool::{Abandoned, Pool, SqlxPool};
use super::sql::Sql;
use super::transaction;
use super::values::RowId;
use crate::error::TransactionId;

pub(super) struct Sqlite;

#[async_trait]
impl Dialect for Sqlite {
    fn address(&self, db: &DatabaseConnection) -> String {
        let to = db.get_sqlite_connection_pool().connect_options();
        format!("sqlite://{}", to.get_filename().display())
    }

    fn has_one_writer(&self) -> bool {
        true
    }

    fn pool<'a>(&self, db: &'a DatabaseConnection) -> Box<dyn Pool + 'a> {
        Box::new(SqlxPool {
            pool: db.get_sqlite_connection_pool(),
            abandoned: Abandoned::Keep,
            affected: SqliteQueryResult::rows_affected,
        })
    }

    async fn begin(
        &self,
        db: &DatabaseConnection,
        _: Option<IsolationLevel>,
    ) -> Result<DatabaseTransaction, DbErr> {
        let options = TransactionOptions {
            // A transaction that starts as a reader fails at once if it must wait to write.
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..Default::default()
        };
        // Cancelled, it could leave a pooled connection inside a transaction. On a task it runs to
        // its end, and the result rolls back if it is dropped.
        let db = db.clone();
        let begun = tokio::spawn(async move { db.begin_with_options(options).await }).await;
        begun.map_err(|error| DbErr::Custom(error.to_string()))?
    }

    async fn check_transaction(&self, db: &DatabaseTransaction) -> Result<(), DbErr> {
        // BEGIN works only outside a transaction.
        match db.execute_unprepared("BEGIN").await {
            Ok(_) => Err(transaction::already_ended()),
            Err(_) => Ok(()),
        }
    }

    async fn insert_events(
        &self,
        transaction: &DatabaseTransaction,
        insert: Sql,
    ) -> Result<(RowId, Option<TransactionId>), DbErr> {
        let insert = insert.then_raw(" RETURNING id").bound(self);
        let rows = transaction.query_all_raw(insert).await?;
        let first = rows
            .iter()
            .filter_map(|row| row.try_get_by_index(0).ok())
            .min();
        Ok((RowId(first.ok_or(DbErr::RecordNotInserted)?), None))
    }

    async fn await_transaction(
        &self,
        db: &DatabaseConnection,
        _: RowId,
        _: Option<TransactionId>,
    ) -> Result<Option<bool>, DbErr> {
        self.begin(db, None).await?.rollback().await.map(|()| None)
    }

    fn classify(&self, error: &dyn DatabaseError) -> ErrorClass {
        let extended = error.code().and_then(|code| code.parse::<u32>().ok());
        match extended.map(|code| code & 0xff) {
            // Busy, locked.
            Some(5 | 6) => ErrorClass::Contention,
            // Out of memory, an I/O error, a full disk.
            Some(7 | 10 | 13) => ErrorClass::Outage,
            _ if error.message().starts_with("no such table") => ErrorClass::MissingTable,
            _ if error.message().starts_with("no such column") => ErrorClass::MissingColumn,
            _ if error.message().starts_with("duplicate column") => ErrorClass::DuplicateColumn,
            _ => ErrorClass::Other,
        }
    }

    fn scope(&self, _: &dyn DatabaseError) -> Scope {
        Scope::Shared
    }

    fn proves_rollback(&self, error: &dyn DatabaseError) -> bool {
        // Nothing stands between us and SQLite.
        self.classify(error) != ErrorClass::Outage
    }
}

/// An IMMEDIATE transaction is the only writer, which stands for both locks.
impl Entering for Sqlite {}

#[async_trait]
impl Locking for Sqlite {
    fn try_handler_lock(&self, _: LockKey) -> Sql {
        Sql::raw("SELECT 1")
    }

    async fn try_handler_locks(
        &self,
        _: &DatabaseTransaction,
        keys: &[LockKey],
    ) -> Result<Vec<bool>, DbErr> {
        Ok(vec![true; keys.len()])
    }

    fn handler_lock(&self, _: LockKey) -> String {
        "SELECT 1".into()
    }

    async fn run_under_parking_locks(
        &self,
        db: &DatabaseConnection,
        _: &[LockKey],
        statements: Vec<Sql>,
    ) -> Result<u64, DbErr> {
        // Connections outlive an error, so the driver must know of the transaction.
        let (transaction, mut count) = (self.begin(db, None).await?, 0);
        for statement in statements {
            count = transaction
                .execute_unprepared(&statement.literal(self))
                .await?
                .rows_affected();
        }
        transaction.commit().await.map(|()| count)
    }
}

impl Migrating for Sqlite {
    fn migrations(&self) -> &'static [Script] {
        &[
            Script {
                tables: include_str!("migrations/1.sqlite.sql"),
                inbox: include_str!("migrations/1.sqlite.inbox.sql"),
            },
            Script {
                tables: include_str!("migrations/2.sqlite.sql"),
                inbox: "",
            },
        ]
    }

    fn default_service(&self) -> &'static str {
        // The file's name, without its folder and from its first dot on. `rtrim` strips the
        // characters that are not separators, which leaves the folder.
        "(SELECT COALESCE(NULLIF(substr(name, 1, instr(name || '.', '.') - 1), ''), 'main') FROM \
         (SELECT substr(file, length(rtrim(file, replace(replace(file, '/', ''), '\\', ''))) + 1) AS name \
         FROM pragma_database_list WHERE seq = 0))"
    }

    fn rewrites_payloads(&self) -> &'static str {
        // Any other affinity makes a number of a payload that is one.
        "SELECT COUNT(*) FROM pragma_table_info('outbox_events') WHERE name LIKE 'payload' AND type NOT LIKE '%TEXT%'"
    }
}
