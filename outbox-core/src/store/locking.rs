//! The two locks that consumers and operators take on a group's key, on each database.
//!
//! The *handler lock* is held while a handler runs, and nobody waits long for it. The *parking
//! lock* is held while the key's parked messages change. That is always one message to the server,
//! so a paused client cannot keep it, and a slow handler does not delay it.

use std::time::Duration;

use super::{Key, Sql, Turn};

/// A group and a key, as a number that is the same in every process and release.
#[derive(Clone, Copy)]
pub(super) struct KeyHash(i64);

impl KeyHash {
    /// Cleaners take turns under its parking lock.
    pub const CLEANUP: Self = Self(0);

    pub fn of(group: &str, key: &Key) -> Self {
        let parts = [group, &key.aggregate_type, &key.aggregate_id];
        let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
        Self(fnv(bytes))
    }
}

/// FNV-1a, with its high half folded into the low bits that choose a slot. It is never negative.
pub(super) fn fnv(bytes: impl Iterator<Item = u8>) -> i64 {
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    ((hash ^ (hash >> 32)) >> 1).cast_signed()
}

/// What the server enforces on a handler's transaction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// How long a statement may wait for a lock.
    pub lock_wait: Duration,
    /// How long the client may be silent before it loses its transaction.
    pub eviction: Duration,
}

/// Methods that return a `String` return whole statements, unless they say otherwise.
pub(super) trait Locking {
    /// A query that never waits, and gives a row if it got the handler lock.
    fn try_handler_lock(&self, key: KeyHash) -> String;

    /// Takes the handler lock, or soon fails as contention.
    fn handler_lock(&self, key: KeyHash) -> String;

    /// Makes one transaction of statements, under the parking lock and with fresh reads.
    fn under_parking_lock(&self, key: KeyHash, statements: &str) -> String;

    /// For an UPDATE that looks in its own table: a statement to run first, and an expression for
    /// the query's one value.
    fn remember(&self, query: &str) -> (String, String) {
        (String::new(), format!("({query})"))
    }

    /// Does all of [`Store::enter`](super::Store::enter) in one message, if the database can.
    /// It affects one row if the handler may run.
    fn enter_at_once(&self, _sql: &Sql, _turn: &Turn<'_>, _patience: Patience) -> Option<String> {
        None
    }

    /// Sets time-outs, if the database has them only for a whole session.
    fn limit_session(&self, _patience: Patience) -> Option<String> {
        None
    }

    /// Undoes [`limit_session`](Self::limit_session).
    fn restore_session(&self) -> Option<&'static str> {
        None
    }
}

#[cfg(feature = "postgres")]
impl Locking for super::postgres::Postgres {
    fn try_handler_lock(&self, key: KeyHash) -> String {
        format!("SELECT 1 WHERE pg_try_advisory_xact_lock({})", key.0)
    }

    fn handler_lock(&self, key: KeyHash) -> String {
        format!(
            "SET LOCAL lock_timeout = 200; SELECT pg_advisory_xact_lock({});",
            key.0
        )
    }

    fn under_parking_lock(&self, key: KeyHash, statements: &str) -> String {
        // The statements of one message are one transaction. Handler locks are never negative.
        format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 5000; \
             SELECT pg_advisory_xact_lock({}); {statements}",
            -key.0 - 1
        )
    }

    fn enter_at_once(&self, sql: &Sql, turn: &Turn<'_>, patience: Patience) -> Option<String> {
        // Zero would turn a time-out off, and the settings are 32-bit.
        let millis = |time: Duration| time.as_millis().clamp(1, i32::MAX as u128);
        let (function, more) = turn.standing.map_or_else(
            || ("outbox_enter_inbox", String::new()),
            |standing| {
                let lacking = sql.names(standing.lacking.iter().map(|route| route.as_str()));
                let alternatives = sql.names(&standing.alternatives);
                let arrays = format!(", ARRAY[{alternatives}], ARRAY[{lacking}]");
                ("outbox_enter_inbox_2", arrays)
            },
        );
        Some(format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
             SELECT 1 WHERE {function}({}, {}, {}, {}, {}, {}, {}, '{}', '{}'{more})",
            sql.text(turn.group),
            sql.text(turn.handler),
            sql.uuid(turn.event_id),
            sql.text(turn.key.aggregate_type.as_str()),
            sql.text(turn.key.aggregate_id.as_str()),
            sql.int(turn.parked.map(|row| row.0)),
            KeyHash::of(turn.group, turn.key).0,
            millis(patience.lock_wait),
            millis(patience.eviction),
        ))
    }
}

/// MySQL's named locks belong to the session, so keys share the rows of `outbox_key_locks`.
#[cfg(feature = "mysql")]
impl Locking for super::mysql::Mysql {
    fn try_handler_lock(&self, key: KeyHash) -> String {
        format!("{} SKIP LOCKED", lock_slot(key.0 % 4096))
    }

    fn handler_lock(&self, key: KeyHash) -> String {
        format!("{} NOWAIT;", lock_slot(key.0 % 4096))
    }

    fn under_parking_lock(&self, key: KeyHash, statements: &str) -> String {
        format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION; {}; {statements} COMMIT",
            lock_slot(4096 + key.0 % 256)
        )
    }

    fn remember(&self, query: &str) -> (String, String) {
        (
            format!("SET @outbox_value = ({query});"),
            "CAST(@outbox_value AS SIGNED)".into(),
        )
    }

    fn limit_session(&self, patience: Patience) -> Option<String> {
        // Values that are saved already are the application's, left by a transaction that was dropped.
        Some(format!(
            "SET @outbox_idle = COALESCE(@outbox_idle, @@session.wait_timeout), \
             @outbox_wait = COALESCE(@outbox_wait, @@session.innodb_lock_wait_timeout), \
             SESSION wait_timeout = {}, SESSION innodb_lock_wait_timeout = {}",
            patience.eviction.as_secs() + 1,
            patience.lock_wait.as_secs().max(1),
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

#[cfg(feature = "mysql")]
fn lock_slot(slot: i64) -> String {
    format!("SELECT slot FROM outbox_key_locks WHERE slot = {slot} FOR UPDATE")
}

/// An IMMEDIATE transaction is the only writer, which stands for both locks.
#[cfg(feature = "sqlite")]
impl Locking for super::sqlite::Sqlite {
    fn try_handler_lock(&self, KeyHash(_any): KeyHash) -> String {
        "SELECT 1".into()
    }

    fn handler_lock(&self, _key: KeyHash) -> String {
        String::new()
    }

    fn under_parking_lock(&self, _key: KeyHash, statements: &str) -> String {
        statements.into()
    }
}
