//! A key's locks on MySQL. Its named locks belong to the session, so keys share the rows of
//! `outbox_key_locks`.

use async_trait::async_trait;
use sea_orm::{DatabaseConnection, DbErr};

use super::Mysql;
use crate::db::dialect::Dialect;
use crate::db::locking::{LockKey, Locking, Timeouts};

#[async_trait]
impl Locking for Mysql {
    fn try_handler_lock(&self, LockKey(key): LockKey) -> String {
        format!("{} SKIP LOCKED", lock_slot(key % 4096))
    }

    fn handler_lock(&self, LockKey(key): LockKey) -> String {
        format!("{} NOWAIT", lock_slot(key % 4096))
    }

    async fn run_under_parking_lock(
        &self,
        db: &DatabaseConnection,
        LockKey(key): LockKey,
        statements: Vec<String>,
    ) -> Result<u64, DbErr> {
        let (lock, statements) = (lock_slot(4096 + key % 256), statements.join("; "));
        let script = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION; {lock}; {statements}; COMMIT"
        );
        Ok(self.run(db, script).await?.affected_before)
    }

    fn limit_session(&self, timeouts: Timeouts) -> Option<String> {
        // Values that are saved already are the application's, left by a transaction that was dropped.
        Some(format!(
            "SET @outbox_idle = COALESCE(@outbox_idle, @@session.wait_timeout), \
             @outbox_wait = COALESCE(@outbox_wait, @@session.innodb_lock_wait_timeout), \
             SESSION wait_timeout = {}, SESSION innodb_lock_wait_timeout = {}",
            timeouts.eviction.as_secs() + 1,
            timeouts.lock_wait.as_secs().max(1),
        ))
    }

    fn restore_session(&self) -> Option<&'static str> {
        Some(
            "SET SESSION wait_timeout = CAST(@outbox_idle AS UNSIGNED), \
             SESSION innodb_lock_wait_timeout = CAST(@outbox_wait AS UNSIGNED), \
             @outbox_idle = NULL, @outbox_wait = NULL",
        )
    }
}

fn lock_slot(slot: i64) -> String {
    format!("SELECT slot FROM outbox_key_locks WHERE slot = {slot} FOR UPDATE")
}
