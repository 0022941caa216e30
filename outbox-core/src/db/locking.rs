//! The two locks that consumers and operators take on a group's key.
//!
//! The *handler lock* is held while a handler runs, and nobody waits long for it. The *parking
//! lock* is held while the key's parked messages change. That is always one message to the server,
//! so a paused client cannot keep it, and a slow handler does not delay it.

use async_trait::async_trait;
use sea_orm::{DatabaseConnection, DatabaseTransaction, DbErr};

use super::sql::Sql;
use crate::message::Key;

/// A group and a key, as a number that is the same in every process and release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockKey(pub(super) i64);

impl LockKey {
    /// Cleaners take turns under its parking lock.
    pub const CLEANUP: Self = Self(0);

    /// The same for relays that move scheduled events.
    pub const SCHEDULES: Self = Self(1);

    pub fn of(group: &str, key: &Key) -> Self {
        let parts = [group, &key.aggregate_type, &key.aggregate_id];
        Self(fnv(parts.iter().flat_map(|part| part.bytes().chain([0]))))
    }
}

/// FNV-1a, with its high half folded into the low bits that choose a slot. It is never negative.
pub fn fnv(bytes: impl Iterator<Item = u8>) -> i64 {
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    ((hash ^ (hash >> 32)) >> 1).cast_signed()
}

/// Each database's way to these locks. A `String` is whole statements.
#[async_trait]
pub(crate) trait Locking {
    /// A query that never waits, and gives a row if it got the handler lock.
    fn try_handler_lock(&self, key: LockKey) -> Sql;

    /// Takes those of these handler locks that are free, and says of each whether it has it.
    async fn try_handler_locks(
        &self,
        transaction: &DatabaseTransaction,
        keys: &[LockKey],
    ) -> Result<Vec<bool>, DbErr>;

    /// Takes the handler lock, or soon fails as contention.
    fn handler_lock(&self, key: LockKey) -> String;

    /// Runs statements as one transaction, under the parking locks and with fresh reads. Gives the
    /// number of rows that the last one matched. Everyone takes the locks in the same order.
    async fn run_under_parking_locks(
        &self,
        db: &DatabaseConnection,
        keys: &[LockKey],
        statements: Vec<Sql>,
    ) -> Result<u64, DbErr>;
}
