//! The error of starting, stopping and operating relays and consumers.

use crate::BrokerError;

/// Why a relay or a consumer could not start or stop, or an operator's call failed.
///
/// An outage while one is running is no error: it waits, and its [`Health`](crate::Health) says why.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database, its schema, or the handlers.
    #[error(transparent)]
    Outbox(#[from] outbox_core::Error),

    /// The broker.
    #[error(transparent)]
    Broker(#[from] BrokerError),

    /// A setting cannot be used.
    #[error("{setting} is not valid: {reason}")]
    #[non_exhaustive]
    Setting {
        /// Which setting.
        setting: &'static str,
        /// Why it is refused.
        reason: String,
    },

    /// Live relays on this database send elsewhere, and sharing its events would split them.
    #[error(
        "a live relay on this database has {theirs}, and this one has {ours}: stop it first, or use the same settings"
    )]
    #[non_exhaustive]
    OtherRelay {
        /// The mode and destination of the live relay.
        theirs: String,
        /// The mode and destination of this one.
        ours: String,
    },

    /// Only a relay in the Debezium mode may run on this database.
    #[error(
        "Debezium owns this table: run the relay with `--mode debezium`, or take the table back with `outbox debezium stop`"
    )]
    DebeziumOwns,

    /// The Debezium mode needs a table that Debezium owns.
    #[error(
        "Debezium does not own this table: on PostgreSQL, hand it over with `outbox debezium start`"
    )]
    NotHandedOver,

    /// A parked message cannot be discarded while a handler runs for its key.
    #[error("a handler is running for this message's key: try again when it has ended")]
    KeyBusy,

    /// A replay cannot start or go on.
    #[error("the replay stopped: {0}")]
    Replay(String),

    /// A group cannot start, because later events would overtake those that a replay has yet to apply.
    #[error(
        "the replay of handler {handler:?} is unfinished: resume it before group {group:?} starts"
    )]
    #[non_exhaustive]
    UnfinishedReplay {
        /// The group.
        group: String,
        /// The handler that is being replayed.
        handler: String,
    },

    /// An export could not be written, or a replay's input read.
    #[error("cannot read or write the stream of events: {0}")]
    Io(std::io::Error),

    /// The background task ended by a panic, or with its runtime.
    #[error("the background task ended early: {0}")]
    Stopped(String),
}

impl Error {
    pub(crate) fn replay_at(line: u64, reason: &str) -> Self {
        Self::Replay(format!(
            "line {line}: {}",
            outbox_core::text::reason(reason)
        ))
    }

    pub(crate) fn setting(setting: &'static str, reason: impl Into<String>) -> Self {
        Self::Setting {
            setting,
            reason: reason.into(),
        }
    }
}
