//! PostgreSQL.

use std::fmt::Write;
use std::time::Duration;

use async_trait::async_trait;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr};
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgDatabaseError, PgListener, PgPoolOptions, PgQueryResult};

use super::dialect::Heard;
use super::plan::Script;
use super::pool::{Abandoned, Answer, Connection, keep, run_on};
use super::{DEADLINE, Dialect, Trouble};

const CHANNEL: &str = "outbox_events";

/// How long a listener may hear nothing before it checks that its link is alive.
const LISTENER_CHECK: Duration = Duration::from_secs(30);

pub(super) struct Postgres;

#[async_trait]
impl Dialect for Postgres {
    fn backend(&self) -> DbBackend {
        DbBackend::Postgres
    }

    fn address(&self, db: &DatabaseConnection) -> String {
        let to = db.get_postgres_connection_pool().connect_options();
        format!(
            "postgres://{}:{}/{}",
            to.get_host(),
            to.get_port(),
            to.get_database().unwrap_or_default()
        )
    }

    fn pool_size(&self, db: &DatabaseConnection) -> u32 {
        db.get_postgres_connection_pool()
            .options()
            .get_max_connections()
    }

    async fn run(&self, db: &DatabaseConnection, sql: String) -> Result<Answer, sqlx::Error> {
        run_on(
            db.get_postgres_connection_pool(),
            // Rows that a policy would hide cause an error instead. The setting ends with the message.
            format!("SET LOCAL row_security = off; {sql}"),
            Abandoned::Close,
            PgQueryResult::rows_affected,
        )
        .await
    }

    async fn connection(
        &self,
        db: &DatabaseConnection,
    ) -> Result<Box<dyn Connection>, sqlx::Error> {
        let pool = db.get_postgres_connection_pool();
        keep(pool, Abandoned::Close, PgQueryResult::rows_affected).await
    }

    async fn check_transaction(&self, transaction: &DatabaseTransaction) -> Result<(), DbErr> {
        // COMMIT would answer an aborted transaction with a silent rollback.
        transaction.execute_unprepared("SELECT 1").await.map(drop)
    }

    fn trouble(&self, error: &dyn DatabaseError) -> Trouble {
        let code = error.code().unwrap_or_default();
        match (code.get(..2).unwrap_or_default(), &*code) {
            // Serialization failure, deadlock, lock time-out.
            (_, "40001" | "40P01" | "55P03") => Trouble::Contention,
            (_, "42P01") => Trouble::MissingTable,
            (_, "42501") => Trouble::Denied,
            (_, "42703") => Trouble::MissingColumn,
            // Connection, resources, system; a standby; an evicted session; a shutdown or start-up.
            ("08" | "53" | "58", _)
            | (_, "25006" | "25P03" | "25P04" | "57P01" | "57P02" | "57P03" | "57P05") => {
                Trouble::Outage
            }
            _ => Trouble::Other,
        }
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

    async fn listen(&self, db: &DatabaseConnection, heard: &Heard<'_>) -> Result<(), sqlx::Error> {
        // A listener keeps its connection, so it must not take one of the application's.
        let options = (*db.get_postgres_connection_pool().connect_options()).clone();
        let own = PgPoolOptions::new()
            .max_connections(1)
            .acquire_timeout(DEADLINE)
            .connect_lazy_with(options);
        let mut listener = PgListener::connect_with(&own).await?;
        listener.eager_reconnect(false);
        loop {
            let listening = tokio::time::timeout(DEADLINE, listener.listen(CHANNEL)).await;
            listening.map_err(|_| sqlx::Error::PoolTimedOut)??;
            // Whatever was committed while nobody listened.
            heard("");
            while let Ok(next) = tokio::time::timeout(LISTENER_CHECK, listener.try_recv()).await {
                match next? {
                    Some(notification) => heard(notification.payload()),
                    None => return Ok(()),
                }
            }
            let silent = tokio::time::timeout(DEADLINE, listener.unlisten_all()).await;
            silent.map_err(|_| sqlx::Error::PoolTimedOut)??;
        }
    }

    fn notify(&self, payload: &str) -> Option<String> {
        Some(format!("NOTIFY {CHANNEL}, {}", self.text_literal(payload)))
    }

    fn migrations(&self) -> &'static [Script] {
        &[
            Script {
                tables: include_str!("migrations/1.postgres.sql"),
                inbox: include_str!("migrations/1.postgres.inbox.sql"),
            },
            Script {
                tables: include_str!("migrations/2.postgres.sql"),
                inbox: "",
            },
        ]
    }

    fn rewrites_payloads(&self) -> &'static str {
        "SELECT COUNT(*) FROM pg_attribute WHERE attrelid = to_regclass('outbox_events') \
         AND attname = 'payload' AND atttypid = 'jsonb'::regtype"
    }

    fn default_service(&self) -> &'static str {
        "current_database()"
    }

    fn text_literal(&self, text: &str) -> String {
        // An E string means the same whatever `standard_conforming_strings` says.
        let mut literal = String::from("E'");
        for c in text.chars() {
            if matches!(c, '\'' | '\\') || c.is_ascii_control() {
                let _ = write!(literal, "\\x{:02x}", u32::from(c));
            } else {
                literal.push(c);
            }
        }
        literal + "'"
    }

    fn bytes_literal(&self, hex: &str) -> String {
        format!("decode('{hex}', 'hex')")
    }

    fn cast(&self, text: &str, postgres_type: &str) -> String {
        format!("{text}::{postgres_type}")
    }

    fn as_text(&self, column: &str) -> String {
        format!("{column}::text")
    }

    fn payload(&self, alias: &str) -> String {
        format!("COALESCE({alias}.exact_payload::text, {alias}.payload::text)")
    }

    fn one_of(&self, values: Vec<String>, _are_text: bool) -> String {
        // One literal is parsed several times faster than thousands.
        format!("= ANY ('{{{}}}')", values.join(","))
    }

    fn as_bytes(&self, column: &str) -> String {
        format!("convert_to({column}::text, 'UTF8')")
    }

    fn as_int(&self, number: &str) -> String {
        format!("({number})::int8")
    }

    fn size_of(&self, column: &str) -> String {
        format!("octet_length({column}::text)::int8")
    }

    fn now_plus(&self, micros: &str) -> String {
        format!("(statement_timestamp() + ({micros}) * interval '1 microsecond')")
    }

    fn now(&self) -> &'static str {
        "statement_timestamp()"
    }

    fn micros(&self, time: &str) -> String {
        format!("(date_part('epoch', {time}) * 1000000)::int8")
    }

    fn partition(&self, column: &str) -> String {
        format!("(hashtext({column}) & 31)")
    }

    fn prefer_indexes(&self) -> &'static str {
        // The number of pending rows swings between none and millions faster than ANALYZE follows.
        // The settings end with the message. A crash that loses a mark only causes a duplicate.
        "SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), \
         set_config('enable_sort', 'off', true), set_config('jit', 'off', true), \
         set_config('synchronous_commit', 'off', true); "
    }

    fn scan_order(&self, alias: &str) -> String {
        // No other index sorts by this, so the planner cannot walk the published rows as well.
        format!("({alias}.id - 0)")
    }

    fn key_order(&self, alias: &str) -> String {
        // No other index sorts by this, so the planner cannot walk all pending rows for one key's.
        format!("({alias}.id + 0)")
    }
}

fn details(error: &dyn DatabaseError) -> Option<&PgDatabaseError> {
    error.try_downcast_ref()
}
