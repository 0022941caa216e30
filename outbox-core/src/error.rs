//! The one error type of recording, committing and reading the outbox.

use std::fmt;

/// Any error, boxed.
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What can go wrong while events are recorded, committed or looked up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The event has no JSON form, or one that would not read back, such as a NaN.
    #[error("event {event} cannot be stored: {reason}")]
    #[non_exhaustive]
    Unserializable {
        /// The event type.
        event: &'static str,
        /// What is wrong with the value.
        reason: String,
    },

    /// A part of an event is over its limit.
    #[error("the {part} of event {event} is {size} bytes, over the limit of {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The event type.
        event: &'static str,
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
}

impl Error {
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
