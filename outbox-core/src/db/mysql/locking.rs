//! A key's locks on MySQL. Its named locks belong to the session, so keys share the rows of
//! `outbox_key_locks`.

use std::collections::BTreeSet;

use async_trait::async_trait;
use outbox_macros::sql;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr};

use super::Mysql;
use crate::db::dialect::Dialect;
use crate::db::entering::{Entering, Timeouts};
use crate::db::locking::{LockKey, Locking};
use crate::db::pool::DEADLINE;
use crate::db::sql::{Sql, join, list};

/// A message has its bytes as hex, and must fit `max_allowed_packet`. So larger values go ahead in
/// pieces of this size.
const PIECE: usize = 512 << 10;

#[async_trait]
impl Locking for Mysql {
    fn try_handler_lock(&self, LockKey(key): LockKey) -> Sql {
        lock_slots([key % 4096]).then_raw(" SKIP LOCKED")
    }

    async fn try_handler_locks(
        &self,
        transaction: &DatabaseTransaction,
        keys: &[LockKey],
    ) -> Result<Vec<bool>, DbErr> {
        let slots = || keys.iter().map(|key| key.0 % 4096);
        // Each length of the list is another prepared statement.
        let padded = slots().cycle().take(keys.len().next_power_of_two());
        let select = lock_slots(padded).then_raw(" SKIP LOCKED");
        let rows = transaction.query_all_raw(select.bound(self)).await?;
        let locked = rows.iter().map(|row| row.try_get_by_index(0));
        let locked: BTreeSet<i64> = locked.collect::<Result<_, _>>()?;
        Ok(slots().map(|slot| locked.contains(&slot)).collect())
    }

    fn handler_lock(&self, LockKey(key): LockKey) -> String {
        lock_slots([key % 4096]).then_raw(" NOWAIT").literal(self)
    }

    async fn run_under_parking_locks(
        &self,
        db: &DatabaseConnection,
        keys: &[LockKey],
        statements: Vec<Sql>,
    ) -> Result<u64, DbErr> {
        let slots = BTreeSet::from_iter(keys.iter().map(|key| 4096 + key.0 % 256));
        let (lock, statements) = (lock_slots(slots), join("; ", statements));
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
}

impl Entering for Mysql {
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

fn lock_slots(slots: impl IntoIterator<Item = i64>) -> Sql {
    sql!(
        "SELECT @int(slot) FROM outbox_key_locks @by_id WHERE slot IN ({list(slots)}) ORDER BY slot FOR UPDATE"
    )
}
