//! SQLite.

use async_trait::async_trait;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr};
use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteQueryResult;

use super::plan::Script;
use super::pool::{Abandoned, Answer, Connection, keep, run_on};
use super::{Dialect, Trouble, transaction};

pub(super) struct Sqlite;

#[async_trait]
impl Dialect for Sqlite {
    fn backend(&self) -> DbBackend {
        DbBackend::Sqlite
    }

    fn address(&self, db: &DatabaseConnection) -> String {
        format!(
            "sqlite://{}",
            db.get_sqlite_connection_pool()
                .connect_options()
                .get_filename()
                .display()
        )
    }

    fn pool_size(&self, db: &DatabaseConnection) -> u32 {
        db.get_sqlite_connection_pool()
            .options()
            .get_max_connections()
    }

    async fn run(&self, db: &DatabaseConnection, sql: String) -> Result<Answer, sqlx::Error> {
        run_on(
            db.get_sqlite_connection_pool(),
            sql,
            Abandoned::Keep,
            SqliteQueryResult::rows_affected,
        )
        .await
    }

    async fn connection(
        &self,
        db: &DatabaseConnection,
    ) -> Result<Box<dyn Connection>, sqlx::Error> {
        let pool = db.get_sqlite_connection_pool();
        keep(pool, Abandoned::Keep, SqliteQueryResult::rows_affected).await
    }

    async fn check_transaction(&self, db: &DatabaseTransaction) -> Result<(), DbErr> {
        // BEGIN works only outside a transaction.
        match db.execute_unprepared("BEGIN").await {
            Ok(_) => Err(transaction::already_ended()),
            Err(_) => Ok(()),
        }
    }

    fn trouble(&self, error: &dyn DatabaseError) -> Trouble {
        let extended = error.code().and_then(|code| code.parse::<u32>().ok());
        match extended.map(|code| code & 0xff) {
            // Busy, locked.
            Some(5 | 6) => Trouble::Contention,
            // Out of memory, an I/O error, a full disk.
            Some(7 | 10 | 13) => Trouble::Outage,
            _ if error.message().starts_with("no such table") => Trouble::MissingTable,
            _ if error.message().starts_with("no such column") => Trouble::MissingColumn,
            _ if error.message().starts_with("duplicate column") => Trouble::DuplicateColumn,
            _ => Trouble::Other,
        }
    }

    fn proves_rollback(&self, error: &dyn DatabaseError) -> bool {
        // Nothing stands between us and SQLite.
        self.trouble(error) != Trouble::Outage
    }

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

    fn rewrites_payloads(&self) -> &'static str {
        // Any other affinity makes a number of a payload that is one.
        "SELECT COUNT(*) FROM pragma_table_info('outbox_events') WHERE name LIKE 'payload' AND type NOT LIKE '%TEXT%'"
    }

    fn default_service(&self) -> &'static str {
        // The file's name, without its folder and from its first dot on. `rtrim` strips the
        // characters that are not separators, which leaves the folder.
        "(SELECT COALESCE(NULLIF(substr(name, 1, instr(name || '.', '.') - 1), ''), 'main') FROM \
         (SELECT substr(file, length(rtrim(file, replace(replace(file, '/', ''), '\\', ''))) + 1) AS name \
         FROM pragma_database_list WHERE seq = 0))"
    }

    fn text_literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    fn payload(&self, alias: &str) -> String {
        format!("CAST(COALESCE({alias}.exact_payload, {alias}.payload) AS TEXT)")
    }

    fn as_bytes(&self, column: &str) -> String {
        format!("CAST({column} AS BLOB)")
    }

    fn for_update(&self) -> &'static str {
        ""
    }

    fn as_int(&self, number: &str) -> String {
        format!("CAST({number} AS INTEGER)")
    }

    fn size_of(&self, column: &str) -> String {
        format!("length(CAST({column} AS BLOB))")
    }

    fn now_plus(&self, micros: &str) -> String {
        format!(
            "strftime('%Y-%m-%d %H:%M:%f', 'now', printf('%+.3f seconds', ({micros}) / 1000000.0))"
        )
    }

    fn now(&self) -> &'static str {
        "strftime('%Y-%m-%d %H:%M:%f', 'now')"
    }

    fn micros(&self, time: &str) -> String {
        format!("(CAST(round((julianday({time}) - 2440587.5) * 86400000) AS INTEGER) * 1000)")
    }

    fn partition(&self, column: &str) -> String {
        // SQLite has no hash function. The end of an id is where it varies most.
        format!(
            "((COALESCE(unicode(substr({column}, -1)), 0) + 11 * COALESCE(unicode(substr({column}, -2)), 0)) & 31)"
        )
    }

    fn use_index(&self, index: &str) -> String {
        format!("INDEXED BY {index}")
    }
}
