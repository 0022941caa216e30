//! MySQL 8 and MariaDB.

use async_trait::async_trait;
use sea_orm::{DatabaseConnection, DatabaseTransaction, DbBackend, DbErr};
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlDatabaseError, MySqlQueryResult};

use super::plan::Script;
use super::pool::{Abandoned, Answer, Connection, keep, run_on};
use super::{Dialect, Trouble, transaction};

pub(super) struct Mysql;

#[async_trait]
impl Dialect for Mysql {
    fn backend(&self) -> DbBackend {
        DbBackend::MySql
    }

    fn address(&self, db: &DatabaseConnection) -> String {
        let to = db.get_mysql_connection_pool().connect_options();
        format!(
            "mysql://{}:{}/{}",
            to.get_host(),
            to.get_port(),
            to.get_database().unwrap_or_default()
        )
    }

    fn pool_size(&self, db: &DatabaseConnection) -> u32 {
        db.get_mysql_connection_pool()
            .options()
            .get_max_connections()
    }

    async fn run(&self, db: &DatabaseConnection, sql: String) -> Result<Answer, sqlx::Error> {
        run_on(
            db.get_mysql_connection_pool(),
            sql,
            Abandoned::Close,
            MySqlQueryResult::rows_affected,
        )
        .await
    }

    async fn connection(
        &self,
        db: &DatabaseConnection,
    ) -> Result<Box<dyn Connection>, sqlx::Error> {
        let pool = db.get_mysql_connection_pool();
        keep(pool, Abandoned::Close, MySqlQueryResult::rows_affected).await
    }

    async fn check_transaction(&self, db: &DatabaseTransaction) -> Result<(), DbErr> {
        // After a deadlock each statement commits by itself, and a savepoint ends with its statement.
        transaction::savepoint(db, 0).await?;
        transaction::release(db, 0)
            .await
            .map_err(|_| transaction::already_ended())
    }

    fn trouble(&self, error: &dyn DatabaseError) -> Trouble {
        match error
            .try_downcast_ref::<MySqlDatabaseError>()
            .map(MySqlDatabaseError::number)
        {
            // A changed record, lock wait, deadlock, NOWAIT.
            Some(1020 | 1205 | 1213 | 3572) => Trouble::Contention,
            Some(1146) => Trouble::MissingTable,
            Some(1044 | 1142 | 1143) => Trouble::Denied,
            Some(1054) => Trouble::MissingColumn,
            // Out of disk, memory or connections; shutting down; a broken link; read-only; killed or evicted.
            Some(
                1021
                | 1037
                | 1038
                | 1040
                | 1041
                | 1047
                | 1053
                | 1114
                | 1152
                | 1158..=1161
                | 1180
                | 1203
                | 1290
                | 1317
                | 1836
                | 1927
                | 4031,
            ) => Trouble::Outage,
            _ => Trouble::Other,
        }
    }

    fn proves_rollback(&self, error: &dyn DatabaseError) -> bool {
        // A changed record, a deadlock or Galera's conflict, Group Replication's conflict.
        let error = error.try_downcast_ref::<MySqlDatabaseError>();
        error.is_some_and(|error| matches!(error.number(), 1020 | 1213 | 3101))
    }

    fn is_stale_snapshot(&self, error: &dyn DatabaseError) -> bool {
        let error = error.try_downcast_ref::<MySqlDatabaseError>();
        error.is_some_and(|error| error.number() == 1020)
    }

    fn migrations(&self) -> &'static [Script] {
        &[
            Script {
                tables: include_str!("migrations/1.mysql.sql"),
                inbox: include_str!("migrations/1.mysql.inbox.sql"),
            },
            Script {
                tables: include_str!("migrations/2.mysql.sql"),
                inbox: "",
            },
        ]
    }

    fn rewrites_payloads(&self) -> &'static str {
        "SELECT COUNT(*) FROM information_schema.columns WHERE table_schema = DATABASE() \
         AND table_name = 'outbox_events' AND column_name = 'payload' AND data_type = 'json'"
    }

    fn default_service(&self) -> &'static str {
        "DATABASE()"
    }

    fn text_literal(&self, text: &str) -> String {
        // What a backslash means depends on `sql_mode`, so anything but plain text goes as hex.
        if text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        {
            return format!("'{text}'");
        }
        format!("_utf8mb4 X'{}'", hex::encode(text))
    }

    fn payload(&self, alias: &str) -> String {
        format!("COALESCE({alias}.exact_payload, {alias}.payload)")
    }

    fn same_text(&self, column: &str, other: &str) -> String {
        // An adopted table's collation may ignore case and trailing spaces. Its index needs the first half.
        format!("{column} = {other} AND CAST({column} AS BINARY) = CAST({other} AS BINARY)")
    }

    fn as_bytes(&self, column: &str) -> String {
        format!("CAST({column} AS BINARY)")
    }

    fn as_int(&self, number: &str) -> String {
        format!("CAST({number} AS SIGNED)")
    }

    fn size_of(&self, column: &str) -> String {
        self.as_int(&format!("LENGTH({column})"))
    }

    fn now_plus(&self, micros: &str) -> String {
        format!("(UTC_TIMESTAMP(6) + INTERVAL ({micros}) MICROSECOND)")
    }

    fn now(&self) -> &'static str {
        "UTC_TIMESTAMP(6)"
    }

    fn micros(&self, time: &str) -> String {
        format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {time})")
    }

    fn partition(&self, column: &str) -> String {
        format!("(CRC32({column}) & 31)")
    }

    fn on_conflict(&self, _key: &str) -> String {
        "ON DUPLICATE KEY UPDATE".into()
    }

    fn inserted(&self, column: &str) -> String {
        format!("VALUES({column})")
    }

    fn use_primary_key(&self) -> &'static str {
        "FORCE INDEX (PRIMARY)"
    }

    fn delete_by_primary_key(&self, table: &str) -> String {
        // Only this form takes a hint. A scan would wait for rows that writers have yet to commit.
        format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY)")
    }

    fn seeks_in_subqueries(&self) -> bool {
        false
    }

    fn use_index(&self, index: &str) -> String {
        format!("FORCE INDEX ({index})")
    }
}
