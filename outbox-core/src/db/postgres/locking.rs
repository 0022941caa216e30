//! A key's locks on PostgreSQL, which are advisory locks.

use std::collections::BTreeSet;

use async_trait::async_trait;
use outbox_macros::sql;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr};

use super::Postgres;
use super::syntax::array;
use crate::db::dialect::Dialect;
use crate::db::locking::{LockKey, Locking};
use crate::db::pool::DEADLINE;
use crate::db::sql::{Sql, join, list};

#[async_trait]
impl Locking for Postgres {
    fn try_handler_lock(&self, LockKey(key): LockKey) -> Sql {
        sql!("SELECT 1 WHERE pg_try_advisory_xact_lock({key})")
    }

    async fn try_handler_locks(
        &self,
        transaction: &DatabaseTransaction,
        keys: &[LockKey],
    ) -> Result<Vec<bool>, DbErr> {
        let numbers = array(keys.iter().map(|key| Some(key.0)));
        let select = sql!(
            "SELECT k FROM unnest({numbers}::int8[]) k WHERE NOT pg_try_advisory_xact_lock(k)"
        );
        let rows = transaction.query_all_raw(select.bound(self)).await?;
        let busy = rows.iter().map(|row| row.try_get_by_index(0));
        let busy: BTreeSet<i64> = busy.collect::<Result<_, _>>()?;
        Ok(keys.iter().map(|key| !busy.contains(&key.0)).collect())
    }

    fn handler_lock(&self, LockKey(key): LockKey) -> String {
        format!("SET LOCAL lock_timeout = 200; SELECT pg_advisory_xact_lock({key})")
    }

    async fn run_under_parking_locks(
        &self,
        db: &DatabaseConnection,
        keys: &[LockKey],
        statements: Vec<Sql>,
    ) -> Result<u64, DbErr> {
        // The statements of one message are one transaction. Handler locks are never negative.
        let locks = BTreeSet::from_iter(keys.iter().map(|key| -key.0 - 1));
        let locks = list(
            locks
                .iter()
                .map(|number| sql!("pg_advisory_xact_lock({number})")),
        );
        let script =
            sql!("SET LOCAL lock_timeout = 5000; SELECT {locks}; {join(\"; \", statements)}");
        Ok(self
            .run(db, DEADLINE, &script.literal(self))
            .await?
            .affected)
    }
}
