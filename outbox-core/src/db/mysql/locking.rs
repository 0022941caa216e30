//! A key's locks on MySQL. Its named locks belong to the session, so keys share the rows of
//! `outbox_key_locks`.

use async_trait::async_trait;
use outbox_macros::sql;
use sea_orm::{DatabaseConnection, DbErr};

use super::Mysql;
use crate::db::dialect::Dialect;
use crate::db::locking::{LockKey, Locking, Timeouts};
use crate::db::pool::DEADLINE;
use crate::db::sql::{Sql, join};

/// A message has its bytes as hex, and must fit `max_allowed_packet`. So larger values go ahead in
/// pieces of this size.
const PIECE: usize = 512 << 10;

#[async_trait]
impl Locking for Mysql {
    fn try_handler_lock(&self, LockKey(key): LockKey) -> Sql {
        lock_slot(key % 4096).then_raw(" SKIP LOCKED")
    }

    fn handler_lock(&self, LockKey(key): LockKey) -> String {
        lock_slot(key % 4096).then_raw(" NOWAIT").literal(self)
    }

    async fn run_under_parking_lock(
        &self,
        db: &DatabaseConnection,
        LockKey(key): LockKey,
        statements: Vec<Sql>,
    ) -> Result<u64, DbErr> {
        let (lock, statements) = (lock_slot(4096 + key % 256), join("; ", statements));
        let mut script = sql!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION; {lock}; {statements}; COMMIT"
        );
        let mut large = Vec::new();
        script.replace_bytes(|bytes| {
            (bytes.len() > PIECE).then(|| {
                large.push(bytes.clone());
                format!("@outbox_bytes_{}", large.len())
            })
        });
        let script = script.literal(self);
        if large.is_empty() {
            return Ok(self.run(db, DEADLINE, &script).await?.affected_before);
        }
        let mut connection = self.pool(db).connection().await?;
        for (bytes, number) in large.iter().zip(1..) {
            let name = format!("@outbox_bytes_{number}");
            connection.run(format!("SET {name} = X''")).await?;
            for piece in bytes.chunks(PIECE).map(hex::encode) {
                connection
                    .run(format!("SET {name} = CONCAT({name}, X'{piece}')"))
                    .await?;
            }
            let whole = connection.run(format!("SELECT 1 FROM DUAL WHERE {name} IS NOT NULL"));
            if whole.await?.rows.is_empty() {
                let size = bytes.len();
                return Err(DbErr::Custom(format!(
                    "{size} bytes are more than the server's max_allowed_packet"
                )));
            }
        }
        Ok(connection.run(script).await?.affected_before)
    }

    fn limit_session(&self, timeouts: Timeouts) -> Option<String> {
        Some(format!(
            "SET @outbox_idle = @@session.wait_timeout, @outbox_wait = @@session.innodb_lock_wait_timeout, \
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

fn lock_slot(slot: i64) -> Sql {
    sql!("SELECT slot FROM outbox_key_locks WHERE slot = {slot} FOR UPDATE")
}
