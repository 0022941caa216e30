//! The one error type of recording, committing and reading the outbox.

#[cfg(feature = "orm")]
mod commit;

use std::fmt;

#[cfg(feature = "orm")]
pub use commit::UnknownCommit;
#[cfg(feature = "orm")]
pub(crate) use commit::{CommitTrace, TransactionId};

/// Any error, boxed.
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What can go wrong while events are recorded, committed or looked up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The event has no JSON form, or one that would not read back, such as a NaN.
    #[error("event {event_type} cannot be stored: {reason}")]
    #[non_exhaustive]
    Unserializable {
        /// The event type.
        event_type: &'static str,
        /// What is wrong with the value.
        reason: String,
    },

    /// A part of an event is over its limit.
    #[error("the {part} of event {event_type} is {size} bytes, over the limit of {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The event type.
        event_type: &'static str,
        /// Which part is too large.
        part: Limited,
        /// Its size in bytes.
        size: usize,
        /// The most that is allowed, in bytes.
        limit: usize,
    },

    /// A name, id, header or setting cannot be used.
    #[error("{what} is not valid: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// The thing that was given.
        what: String,
        /// Why it is refused.
        reason: String,
    },

    /// Someone else changed or deleted the aggregate since it was loaded. Load it and try again.
    #[error("{aggregate_type} {aggregate_id:?} {}: load it and try again",
        if *version == 0 { "exists already, or has changed".into() } else { format!("is no longer at version {version}") })]
    #[non_exhaustive]
    Conflict {
        /// The aggregate's name.
        aggregate_type: &'static str,
        /// Its id.
        aggregate_id: String,
        /// The version that was loaded.
        version: i64,
    },

    /// There is no aggregate with this id.
    #[error("{aggregate_type} {aggregate_id:?} does not exist")]
    #[non_exhaustive]
    NotFound {
        /// The aggregate's name.
        aggregate_type: &'static str,
        /// The id that was asked for.
        aggregate_id: String,
    },

    /// A command ran, but its aggregate was not saved. Nothing was committed.
    #[error(
        "{aggregate_type} {aggregate_id:?} recorded {event_type} but was not saved: call `save` or `abandon` before `commit`"
    )]
    #[non_exhaustive]
    Unsaved {
        /// The aggregate's name.
        aggregate_type: &'static str,
        /// Its id.
        aggregate_id: String,
        /// The first event that was not saved.
        event_type: &'static str,
    },

    /// A row could not be made into its aggregate.
    #[error("a stored {aggregate_type} is not valid: {source}")]
    #[non_exhaustive]
    BadRow {
        /// The aggregate's name.
        aggregate_type: &'static str,
        /// Why the conversion failed.
        source: BoxError,
    },

    /// An event-sourced aggregate's history has a gap, or an event that cannot be read.
    #[error(
        "{aggregate_type} {aggregate_id:?} cannot be loaded: its event of version {version} {reason}"
    )]
    #[non_exhaustive]
    BadHistory {
        /// The aggregate's name.
        aggregate_type: &'static str,
        /// Its id.
        aggregate_id: String,
        /// The event's place in the history, from 1.
        version: i64,
        /// What is wrong with it.
        reason: String,
    },

    /// A hand-made `outbox_events` or archive differs too much from ours. Nothing was changed.
    #[error("the hand-made outbox cannot be adopted, and was left untouched: {}. A table of any shape can move in by a mapping instead: see `outbox move-in` in docs/adoption.md", differences.join("; "))]
    #[non_exhaustive]
    CannotAdopt {
        /// What is in the way, each in words.
        differences: Vec<String>,
    },

    /// A hand-made `processed_events` has the inbox's name. It is never changed.
    #[error(
        "the table processed_events is hand-made, so it is left alone and no consumer can run on this database: \
         to run one, rename that table and run `outbox migrate`"
    )]
    HandMadeInbox,

    /// The database has no outbox tables.
    #[error(
        "the database has no outbox tables: run `outbox migrate`, or call `Outbox::migrate`. If they are in another schema, add that to the search path or pass `--schema`"
    )]
    SchemaMissing,

    /// The outbox tables are of another version than this program's.
    #[error("the outbox tables are at version {found} and this program needs version {needed}: {}",
        if found > needed { "upgrade the program" } else { "run `outbox migrate`" })]
    #[non_exhaustive]
    SchemaVersion {
        /// The version in the database.
        found: i64,
        /// The version that this program works with.
        needed: i64,
    },

    /// The database did not answer in time.
    #[error("the database did not answer within {waited:?}")]
    #[non_exhaustive]
    Timeout {
        /// How long it was given.
        waited: std::time::Duration,
    },

    /// The database refused a statement or could not be reached.
    #[cfg(feature = "orm")]
    #[error(transparent)]
    Database(#[from] sea_orm::DbErr),

    /// An earlier statement failed, so the unit of work cannot go on. Nothing was committed.
    #[cfg(feature = "orm")]
    #[error(
        "the unit of work cannot go on after an earlier failure (put a statement that may fail in a savepoint): {source}"
    )]
    #[non_exhaustive]
    Poisoned {
        /// The earlier failure.
        source: sea_orm::DbErr,
    },

    /// The connection broke during `COMMIT`, so either everything was committed or nothing.
    /// [`Outbox::settle`](crate::Outbox::settle) finds out which.
    #[cfg(feature = "orm")]
    #[error(transparent)]
    CommitUnknown(UnknownCommit),

    /// [`Outbox::settle`](crate::Outbox::settle) cannot tell whether the commit took place.
    /// Waiting does not help.
    #[cfg(feature = "orm")]
    #[error(
        "the commit cannot be settled, so read your own rows instead: its events are not stored, but {reason}"
    )]
    #[non_exhaustive]
    CannotSettle {
        /// Why their absence proves nothing.
        reason: &'static str,
    },

    /// The tables are set up in a way that would hide, lose or reorder events.
    #[error("the outbox tables are not safe to use: {reason}")]
    #[non_exhaustive]
    UnsafeTables {
        /// What is wrong, and the cure.
        reason: String,
    },

    /// The database's log cannot be used, by a relay in CDC mode or by Debezium.
    #[error("change data capture is not possible: {reason}")]
    #[non_exhaustive]
    ChangeCapture {
        /// What is in the way, and what to do.
        reason: String,
    },
}

impl Error {
    #[doc(hidden)]
    pub fn change_capture(reason: impl Into<String>) -> Self {
        Self::ChangeCapture {
            reason: reason.into(),
        }
    }

    #[cfg(feature = "orm")]
    pub(crate) fn row_security(detail: &str) -> Self {
        Self::UnsafeTables {
            reason: format!(
                "row-level security could hide rows from this role ({detail}): \
                 turn it off for the outbox's tables, or give the role BYPASSRLS"
            ),
        }
    }

    pub(crate) fn invalid(what: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Invalid {
            what: what.into(),
            reason: reason.into(),
        }
    }
}

/// A part of an event that has a size limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limited {
    /// The JSON payload.
    Payload,
    /// The aggregate's name.
    AggregateType,
    /// The text form of the aggregate's id.
    AggregateId,
    /// The event's name.
    EventType,
    /// The topic.
    Topic,
    /// The correlation id, trace context and extra headers, together.
    Headers,
}

impl fmt::Display for Limited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Payload => "payload",
            Self::AggregateType => "aggregate type",
            Self::AggregateId => "aggregate id",
            Self::EventType => "event type",
            Self::Topic => "topic",
            Self::Headers => "header block",
        })
    }
}
