//! Why a key is held, and until when.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// Why the relay holds a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HoldCause {
    /// The broker would not take the event, or it cannot be sent as it is.
    Refused,
    /// No queue takes its topic.
    Unrouted,
    /// Debezium passed it over and sent a later event of its key. It waits for an operator, whose
    /// retry sends it out of order.
    Overtaken,
}

impl fmt::Display for HoldCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Refused => "refused",
            Self::Unrouted => "unrouted",
            Self::Overtaken => "overtaken",
        })
    }
}

/// What is stored with a held key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub topic: String,
    pub cause: HoldCause,
    pub attempts: u32,
    pub reason: String,
    pub retry_in: Duration,
}

impl std::hash::Hash for Hold {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.topic, self.attempts, &self.reason).hash(state);
    }
}
