//! The two locks that consumers and operators take on a group's key.
//!
//! The *handler lock* is held while a handler runs, and nobody waits long for it. The *parking
//! lock* is held while the key's parked messages change. That is always one message to the server,
//! so a paused client cannot keep it, and a slow handler does not delay it.

use std::time::Duration;

use async_trait::async_trait;
use sea_orm::{DatabaseConnection, DbErr};
use uuid::Uuid;

use super::sql::Sql;
use super::values::RowId;
use crate::message::{Key, Route};

/// A group and a key, as a number that is the same in every process and release.
#[derive(Clone, Copy, Debug)]
pub struct LockKey(pub(super) i64);

impl LockKey {
    /// Cleaners take turns under its parking lock.
    pub const CLEANUP: Self = Self(0);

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

/// What the server enforces on a handler's transaction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// How long a statement may wait for a lock.
    pub lock_wait: Duration,
    /// How long the client may be silent before it loses its transaction.
    pub eviction: Duration,
}

/// A request to let one handler apply one event.
pub(crate) struct InboxRequest<'a> {
    pub group: &'a str,
    pub handler: &'a str,
    pub event_id: Uuid,
    pub key: &'a Key,
    /// The message's row, if it comes from the parked messages and not from the broker.
    pub parked: Option<RowId>,
    /// Missing in a replay, which runs the handler whatever else is waiting for it.
    pub rules: Option<&'a HandlerRules>,
    pub timeouts: Timeouts,
}

/// What the group's record says about one handler and one type of event.
#[derive(Clone, Debug, Default)]
pub struct HandlerRules {
    /// An event that one of these has applied is done.
    pub alternatives: Vec<String>,
    /// What the handler takes only in other programs. Copies of those do not hold a key here.
    pub lacking: Vec<Route>,
}

/// Each database's way to these locks. A `String` is whole statements.
#[async_trait]
pub(crate) trait Locking {
    /// A query that never waits, and gives a row if it got the handler lock.
    fn try_handler_lock(&self, key: LockKey) -> Sql;

    /// Takes the handler lock, or soon fails as contention.
    fn handler_lock(&self, key: LockKey) -> String;

    /// Runs statements as one transaction, under the parking lock and with fresh reads. Gives the
    /// number of rows that the last one matched.
    async fn run_under_parking_lock(
        &self,
        db: &DatabaseConnection,
        key: LockKey,
        statements: Vec<Sql>,
    ) -> Result<u64, DbErr>;

    /// Sets the time-outs, takes the handler lock and inserts the inbox row in one message, if the
    /// database can. It affects one row if the handler may run.
    fn enter_inbox(&self, _request: &InboxRequest<'_>) -> Option<Sql> {
        None
    }

    /// Sets time-outs, if the database has them only for a whole session.
    fn limit_session(&self, _timeouts: Timeouts) -> Option<String> {
        None
    }

    /// Undoes [`limit_session`](Self::limit_session).
    fn restore_session(&self) -> Option<&'static str> {
        None
    }
}
