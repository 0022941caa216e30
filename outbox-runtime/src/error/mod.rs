//! The error of starting, stopping and operating relays and consumers.

mod broker;

use std::io;
use std::path::{Path, PathBuf};

pub use broker::BrokerError;

use crate::text;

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
        "Debezium does not own this table: on PostgreSQL or MySQL, hand it over with `outbox debezium start`"
    )]
    NotHandedOver,

    /// A group's record does not allow what was asked.
    #[error("group {group:?} {reason}")]
    #[non_exhaustive]
    Group {
        /// The group.
        group: String,
        /// What is in the way.
        reason: String,
    },

    /// An audit cannot start or go on.
    #[error("the audit stopped: {reason}")]
    #[non_exhaustive]
    Audit {
        /// Why.
        reason: String,
    },

    /// A parked message cannot be discarded while a handler runs for its key.
    #[error("a handler is running for this message's key: try again when it has ended")]
    KeyBusy,

    /// A replay cannot start or go on.
    #[error("the replay stopped: {}{reason}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
    #[non_exhaustive]
    Replay {
        /// The line of the export that it stopped at, from 1.
        line: Option<u64>,
        /// Why.
        reason: String,
    },

    /// A replay's file lacks events that its handlers take. Nothing was applied.
    #[error(
        "the export is not the whole history: {reason}. To replay it as it is, choose `.accept_partial_history(true)`"
    )]
    #[non_exhaustive]
    PartialHistory {
        /// What it lacks.
        reason: String,
    },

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

    /// An export's file could not be written or read.
    #[error("cannot use the file {path:?}: {source}")]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },

    /// The background task ended by a panic, or with its runtime.
    #[error("the background task ended early: {reason}")]
    #[non_exhaustive]
    Stopped {
        /// Which of the two, and the panic's message.
        reason: String,
    },
}

impl Error {
    pub(crate) fn group(group: &str, reason: impl Into<String>) -> Self {
        Self::Group {
            group: group.into(),
            reason: reason.into(),
        }
    }

    pub(crate) fn audit(reason: impl Into<String>) -> Self {
        Self::Audit {
            reason: reason.into(),
        }
    }

    pub(crate) fn replay(reason: impl Into<String>) -> Self {
        Self::Replay {
            line: None,
            reason: reason.into(),
        }
    }

    pub(crate) fn replay_at(line: u64, reason: &str) -> Self {
        Self::Replay {
            line: Some(line),
            reason: text::reason(reason),
        }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |source| Self::Io {
            path: path.into(),
            source,
        }
    }

    pub(crate) fn stopped(error: tokio::task::JoinError) -> Self {
        Self::Stopped {
            reason: error.to_string(),
        }
    }

    pub(crate) fn setting(setting: &'static str, reason: impl Into<String>) -> Self {
        Self::Setting {
            setting,
            reason: reason.into(),
        }
    }
}

/// Refuses a name that could not be stored or sent.
pub(crate) fn check_name(setting: &'static str, name: &str) -> Result<(), Error> {
    text::name_problem(name).map_or(Ok(()), |problem| Err(Error::setting(setting, problem)))
}
