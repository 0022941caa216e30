//! What is wrong right now.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Serialize, Serializer};

/// The outages that a relay or a consumer is waiting out. Held keys and parked messages are not
/// among them: those are stored, and `status` counts them. Its JSON form is that of `/healthz`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub(crate) problems: Vec<Problem>,
}

impl Health {
    /// Whether nothing is wrong.
    pub fn is_ok(&self) -> bool {
        self.problems.is_empty()
    }

    /// Whether its background tasks run. An outage does not change that, since no restart mends one.
    pub fn is_live(&self) -> bool {
        self.problems
            .iter()
            .all(|problem| problem.part != Part::Task)
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.problems.extend(other.problems);
        self
    }

    /// What is wrong, at most once for each part of each relay or consumer.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl Serialize for Health {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({"ok": self.is_ok(), "problems": self.problems}).serialize(serializer)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self
            .problems
            .iter()
            .map(|p| format!("{}: {}", p.part, p.reason));
        match lines.collect::<Vec<_>>().join("; ").as_str() {
            "" => f.write_str("ok"),
            problems => f.write_str(problems),
        }
    }
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// Where.
    pub part: Part,
    /// The latest error.
    pub reason: String,
    /// When it began.
    pub since: DateTime<Utc>,
}

/// Something that a relay or a consumer depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// The database.
    Database,
    /// The broker.
    Broker,
    /// The other relays of the database.
    Relays,
    /// PostgreSQL's log, in the CDC mode. The relay polls until it has the log back.
    Log,
    /// Debezium's connector, in the Debezium mode.
    Connector,
    /// A group's Kafka topics or NATS stream, which have lost messages or are set up so that they can.
    Topics,
    /// A replay that the group waits for.
    Replay,
    /// Its own background task, which has ended.
    Task,
    /// A group's queue, from which the broker has taken messages away.
    Queue,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Database => "database",
            Self::Broker => "broker",
            Self::Queue => "queue",
            Self::Relays => "other relays",
            Self::Log => "log",
            Self::Connector => "connector",
            Self::Topics => "topics",
            Self::Replay => "replay",
            Self::Task => "task",
        })
    }
}
