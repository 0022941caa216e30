//! A key's locks on PostgreSQL, which are advisory locks.

use std::time::Duration;

use async_trait::async_trait;
use outbox_macros::sql;
use sea_orm::{DatabaseConnection, DbErr};

use super::Postgres;
use crate::db::dialect::Dialect;
use crate::db::locking::{InboxRequest, LockKey, Locking};
use crate::db::pool::DEADLINE;
use crate::db::sql::{Sql, join, names};

#[async_trait]
impl Locking for Postgres {
    fn try_handler_lock(&self, LockKey(key): LockKey) -> Sql {
        sql!("SELECT 1 WHERE pg_try_advisory_xact_lock({key})")
    }

    fn handler_lock(&self, LockKey(key): LockKey) -> String {
        format!("SET LOCAL lock_timeout = 200; SELECT pg_advisory_xact_lock({key})")
    }

    async fn run_under_parking_lock(
        &self,
        db: &DatabaseConnection,
        LockKey(key): LockKey,
        statements: Vec<Sql>,
    ) -> Result<u64, DbErr> {
        // The statements of one message are one transaction. Handler locks are never negative.
        let script = sql!(
            "SET LOCAL lock_timeout = 5000; SELECT pg_advisory_xact_lock({(-key - 1)}); {join(\"; \", statements)}"
        );
        Ok(self
            .run(db, DEADLINE, &script.literal(self))
            .await?
            .affected)
    }

    fn enter_inbox(&self, request: &InboxRequest<'_>) -> Option<Sql> {
        let InboxRequest {
            group,
            key,
            timeouts,
            ..
        } = request;
        // Zero would turn a time-out off, and the settings are 32-bit.
        let millis = |time: Duration| time.as_millis().clamp(1, i32::MAX as u128).to_string();
        let arguments = sql!(
            "{group}, {request.handler}, {request.event_id}, {key.aggregate_type}, {key.aggregate_id}, {request.parked},
             {LockKey::of(group, key).0}, {millis(timeouts.lock_wait)}, {millis(timeouts.eviction)}"
        );
        let enter = match request.rules {
            None => sql!("outbox_enter_inbox({arguments})"),
            Some(rules) => sql!(
                "outbox_enter_inbox_2({arguments}, ARRAY[{names(&rules.alternatives)}], ARRAY[{names(&rules.lacking)}])"
            ),
        };
        Some(sql!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT 1 WHERE {enter}"
        ))
    }
}
