//! MySQL 8 and MariaDB.

mod adoption;
mod indexes;
mod locking;
mod moving;
mod syntax;

use async_trait::async_trait;
use outbox_macros::sql;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr};
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlDatabaseError, MySqlQueryResult};
use uuid::Uuid;

use super::dialect::{Dialect, ErrorClass, Scope};
use super::migrating::{Migrating, Script};
use super::pool::{Abandoned, DEADLINE, Pool, SqlxPool};
use super::sql::{Sql, list};
use super::transaction;
use super::values::RowId;
use crate::error::TransactionId;

pub(super) struct Mysql;

#[async_trait]
impl Dialect for Mysql {
    fn address(&self, db: &DatabaseConnection) -> String {
        let to = db.get_mysql_connection_pool().connect_options();
        let name = to.get_database().unwrap_or_default();
        format!("mysql://{}:{}/{name}", to.get_host(), to.get_port())
    }

    fn seeks_in_subqueries(&self) -> bool {
        false
    }

    fn implicit_commits(&self) -> &'static [&'static str] {
        &[
            "ALTER", "BEGIN", "CREATE", "DROP", "FLUSH", "GRANT", "LOCK", "OPTIMIZE", "RENAME",
            "REPAIR", "REVOKE", "START", "TRUNCATE",
        ]
    }

    fn pool<'a>(&self, db: &'a DatabaseConnection) -> Box<dyn Pool + 'a> {
        Box::new(SqlxPool {
            pool: db.get_mysql_connection_pool(),
            abandoned: Abandoned::Close,
            affected: MySqlQueryResult::rows_affected,
        })
    }

    async fn check_transaction(&self, db: &DatabaseTransaction) -> Result<(), DbErr> {
        // After a deadlock each statement commits by itself, and a savepoint ends with its statement.
        transaction::savepoint(db, 0).await?;
        transaction::release(db, 0)
            .await
            .map_err(|_| transaction::already_ended())
    }

    async fn insert_events(
        &self,
        transaction: &DatabaseTransaction,
        insert: Sql,
    ) -> Result<(RowId, Option<TransactionId>), DbErr> {
        // For several rows, MySQL reports the id of the first.
        let inserted = transaction.execute_raw(insert.bound(self)).await?;
        Ok((RowId(inserted.last_insert_id().cast_signed()), None))
    }

    async fn just_inserted(
        &self,
        transaction: &DatabaseTransaction,
        first: RowId,
        events: &[Uuid],
    ) -> Result<Sql, DbErr> {
        // A copy locks what it reads. With a range, that is where other writers insert.
        let select = sql!(
            "SELECT @int(id) FROM outbox_events @by_id WHERE id >= {first} AND event_id IN ({list(events)})"
        );
        let rows = transaction.query_all_raw(select.bound(self)).await?;
        let ids = rows.iter().map(|row| row.try_get_by_index::<i64>(0));
        let ids = list(ids.collect::<Result<Vec<_>, _>>()?);
        Ok(sql!("id IN ({ids})"))
    }

    async fn await_transaction(
        &self,
        db: &DatabaseConnection,
        RowId(row): RowId,
        _: Option<TransactionId>,
    ) -> Result<Option<bool>, DbErr> {
        let lock = format!("SELECT 1 FROM outbox_events WHERE id = {row} LOCK IN SHARE MODE");
        self.run(db, DEADLINE, &lock).await.map(|_| None)
    }

    fn classify(&self, error: &dyn DatabaseError) -> ErrorClass {
        match number(error) {
            // A changed record, lock wait, deadlock, NOWAIT.
            Some(1020 | 1205 | 1213 | 3572) => ErrorClass::Contention,
            Some(1146) => ErrorClass::MissingTable,
            Some(1044 | 1142 | 1143) => ErrorClass::Denied,
            Some(1054) => ErrorClass::MissingColumn,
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
                | 1226
                | 1290
                | 1317
                | 1792
                | 1836
                | 1927
                | 4031,
            ) => ErrorClass::Outage,
            _ => ErrorClass::Other,
        }
    }

    fn scope(&self, error: &dyn DatabaseError) -> Scope {
        match number(error) {
            // A full disk; no connection free; not ready; a lock wait.
            Some(1021 | 1114 | 1180 | 1040 | 1203 | 1226 | 1047 | 1053 | 1205 | 3572) => {
                Scope::Shared
            }
            _ if self.is_read_only(error) => Scope::Shared,
            _ => Scope::Own,
        }
    }

    fn is_read_only(&self, error: &dyn DatabaseError) -> bool {
        match number(error) {
            // It names the option of the server that forbids the statement.
            Some(1290) => error.message().contains("read-only"),
            other => matches!(other, Some(1792 | 1836)),
        }
    }

    fn proves_rollback(&self, error: &dyn DatabaseError) -> bool {
        // A changed record, a deadlock or Galera's conflict, Group Replication's conflict.
        matches!(number(error), Some(1020 | 1213 | 3101))
    }

    fn is_stale_snapshot(&self, error: &dyn DatabaseError) -> bool {
        number(error) == Some(1020)
    }
}

fn number(error: &dyn DatabaseError) -> Option<u16> {
    error.try_downcast_ref().map(MySqlDatabaseError::number)
}

impl Migrating for Mysql {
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

    fn for_printing(&self, script: String, _schema: Option<super::SchemaName<'_>>) -> String {
        script + &indexes::script()
    }

    fn find_lacking_indexes(&self) -> Option<String> {
        Some(indexes::find_lacking())
    }

    fn default_service(&self) -> &'static str {
        "DATABASE()"
    }

    fn rewrites_payloads(&self) -> &'static str {
        "SELECT COUNT(*) FROM information_schema.columns WHERE table_schema = DATABASE() \
         AND table_name = 'outbox_events' AND column_name = 'payload' AND data_type = 'json'"
    }

    fn find_grants(&self) -> Option<&'static str> {
        Some(
            "SELECT privilege_type, table_name, grantee FROM information_schema.table_privileges \
             WHERE table_schema = DATABASE()",
        )
    }
}
