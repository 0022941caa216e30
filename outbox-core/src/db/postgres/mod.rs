//! PostgreSQL.

mod adoption;
mod entering;
mod grants;
mod listening;
mod locking;
mod migrating;
mod moving;
mod syntax;

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use outbox_macros::sql;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr};
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgDatabaseError, PgQueryResult};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};

use super::dialect::{Dialect, ErrorClass, OnNotify, Scope};
use super::pool::{Abandoned, DEADLINE, Pool, SqlxPool};
use super::row::Row;
use super::sql::{Raw, Sql};
use super::values::RowId;
use crate::error::TransactionId;

/// The pause between two looks at a transaction that is in progress.
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Postgres;

#[async_trait]
impl Dialect for Postgres {
    fn address(&self, db: &DatabaseConnection) -> String {
        let to = db.get_postgres_connection_pool().connect_options();
        let name = to.get_database().unwrap_or_default();
        format!("postgres://{}:{}/{name}", to.get_host(), to.get_port())
    }

    fn pool<'a>(&self, db: &'a DatabaseConnection) -> Box<dyn Pool + 'a> {
        Box::new(SqlxPool {
            pool: db.get_postgres_connection_pool(),
            abandoned: Abandoned::Close,
            affected: PgQueryResult::rows_affected,
        })
    }

    fn preamble(&self, deadline: Duration) -> String {
        // The server does not notice that a client has given up. Rows that a policy would hide cause
        // an error instead. A database that checks no text gives its bytes, so that a bad one spoils
        // only its row. The settings end with the message.
        let millis = (deadline.as_millis() + 1000).min(i32::MAX as u128);
        format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
             SELECT set_config('statement_timeout', '{millis}', true), set_config('row_security', 'off', true), \
             CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN set_config('client_encoding', 'SQL_ASCII', true) END; "
        )
    }

    async fn may_be_working(&self, db: &DatabaseConnection, ages: Range<Duration>) -> bool {
        let select = sql!(
            "SELECT 1 FROM pg_stat_activity WHERE usename = session_user AND datname = current_database()
             AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'
             AND query_start BETWEEN @now_plus(-{ages.end} - 1000000) AND @now_plus(-{ages.start} + 1000000)"
        );
        // The pool may be full of such statements.
        let options = db.get_postgres_connection_pool().connect_options();
        let ask = async {
            let mut own = options.connect().await?;
            let found = sqlx::raw_sql(AssertSqlSafe(select.literal(self))).fetch_all(&mut own);
            let is_found = !found.await?.is_empty();
            own.close().await.map(|()| is_found)
        };
        let asked = tokio::time::timeout(DEADLINE / 2, ask).await;
        asked.is_ok_and(|found| found.unwrap_or_else(|error| error.as_database_error().is_some()))
    }

    async fn check_transaction(&self, transaction: &DatabaseTransaction) -> Result<(), DbErr> {
        // COMMIT would answer an aborted transaction with a silent rollback.
        transaction.execute_unprepared("SELECT 1").await.map(drop)
    }

    async fn insert_events(
        &self,
        transaction: &DatabaseTransaction,
        insert: Sql,
    ) -> Result<(RowId, Option<TransactionId>), DbErr> {
        let insert = insert.then_raw(" ").then(&sql!(
            "RETURNING id, txid_current(), tableoid::int8, @micros(pg_postmaster_start_time()), @micros(@now)"
        ));
        let rows = transaction.query_all_raw(insert.bound(self)).await?;
        let first = rows
            .into_iter()
            .min_by_key(|row| row.try_get_by_index::<i64>(0).ok());
        let mut row = Row::new(first.ok_or(DbErr::RecordNotInserted)?, DbBackend::Postgres);
        let id = RowId(row.int()?);
        let transaction = TransactionId {
            id: row.int()?,
            table: row.int()?,
            server_started: row.int()?,
            inserted_at: row.int()?,
        };
        Ok((id, Some(transaction)))
    }

    async fn await_transaction(
        &self,
        db: &DatabaseConnection,
        _row: RowId,
        transaction: Option<TransactionId>,
    ) -> Result<Option<bool>, DbErr> {
        let Some(TransactionId {
            id,
            table,
            server_started,
            inserted_at,
        }) = transaction
        else {
            return Ok(None);
        };
        // The second column is 1 unless a crash or a failover may have given the id to another
        // transaction. Recovery from a crash resets the statistics. On a standby, which may lag, it fails.
        let status = sql!(
            "SELECT CASE WHEN 'outbox_events'::regclass::oid::int8 <> {table} THEN NULL
                 WHEN {id} >= txid_current() THEN 'aborted' ELSE txid_status({id}) END,
             (@micros(pg_postmaster_start_time()) = {server_started}
                 AND @micros(pg_stat_get_bgwriter_stat_reset_time()) < {inserted_at})::int::int8"
        );
        while let Some(row) = self
            .run(db, DEADLINE, &status.literal(self))
            .await?
            .rows
            .pop()
        {
            let mut row = Row::new(row, DbBackend::Postgres);
            match (row.text()?.as_str(), row.flag()?) {
                ("in progress", _) => tokio::time::sleep(POLL).await,
                // An id is given out again only if its first transaction left nothing.
                ("aborted", _) => return Ok(Some(false)),
                ("committed", true) => return Ok(Some(true)),
                _ => break,
            }
        }
        Ok(None)
    }

    fn classify(&self, error: &dyn DatabaseError) -> ErrorClass {
        let code = error.code().unwrap_or_default();
        match (code.get(..2).unwrap_or_default(), &*code) {
            // Serialization failure, deadlock, lock time-out.
            (_, "40001" | "40P01" | "55P03") => ErrorClass::Contention,
            (_, "42P01") => ErrorClass::MissingTable,
            (_, "42501") => ErrorClass::Denied,
            (_, "42703") => ErrorClass::MissingColumn,
            // Connection, resources, system; a standby; an evicted session; a shutdown or start-up.
            ("08" | "53" | "58", _)
            | (_, "25006" | "25P03" | "25P04" | "57P01" | "57P02" | "57P03" | "57P05") => {
                ErrorClass::Outage
            }
            _ => ErrorClass::Other,
        }
    }

    fn scope(&self, error: &dyn DatabaseError) -> Scope {
        let code = error.code().unwrap_or_default();
        match (code.get(..2).unwrap_or_default(), &*code) {
            // The system; a standby; a full disk; no connection free; a lock time-out; a crash or start-up.
            ("58", _) | (_, "25006" | "53100" | "53300" | "55P03" | "57P02" | "57P03") => {
                Scope::Shared
            }
            _ => Scope::Own,
        }
    }

    fn is_read_only(&self, error: &dyn DatabaseError) -> bool {
        error.code().is_some_and(|code| code == "25006")
    }

    fn proves_rollback(&self, error: &dyn DatabaseError) -> bool {
        let code = error.code().unwrap_or_default();
        match (code.get(..2).unwrap_or_default(), &*code) {
            // Completion unknown; a connection, resources, an operator, the system, an internal error.
            (_, "40003") | ("08" | "53" | "57" | "58" | "XX", _) => false,
            // Data, a constraint, a rollback, a lock time-out, a RAISE.
            ("22" | "23" | "40" | "P0", _) | (_, "55P03") => true,
            // A deferred trigger can raise any code, and the error then says where.
            _ => details(error).is_some_and(|error| error.r#where().is_some()),
        }
    }

    fn is_row_security(&self, error: &dyn DatabaseError) -> bool {
        // The code is that of any lacking privilege, and the message may be translated.
        details(error).is_some_and(|error| error.routine() == Some("check_enable_rls"))
    }

    fn is_stale_snapshot(&self, error: &dyn DatabaseError) -> bool {
        error.code().is_some_and(|code| code == "40001")
    }

    fn notify(&self, payload: &str) -> Option<Sql> {
        Some(sql!("NOTIFY {Raw(listening::CHANNEL)}, {payload}"))
    }

    async fn listen(
        &self,
        db: &DatabaseConnection,
        notified: &OnNotify<'_>,
    ) -> Result<(), sqlx::Error> {
        listening::listen(db, notified).await
    }
}

fn details(error: &dyn DatabaseError) -> Option<&PgDatabaseError> {
    error.try_downcast_ref()
}
