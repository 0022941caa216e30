//! For your own tests: commands with no database, and handlers on one in memory or on yours.
//!
//! Everything here panics on a failure, as an assertion does, and lists what it found.

mod commands;
mod outbox;

pub use commands::{Given, Outcome, created, given, given_events};
pub use outbox::TestOutbox;
use serde_json::Value;

use crate::db::Micros;
use crate::event::context::Context;
use crate::event::{Action, Due, Encoded};
use crate::{DomainEvent, Events, Metadata};

/// Metadata with a new event id, for calling a handler directly.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, outbox_core::DomainEvent)]
/// struct OrderPaid { cents: i64 }
///
/// let meta = outbox_core::testing::metadata(7, &OrderPaid { cents: 900 });
/// assert_eq!((meta.aggregate_type(), meta.aggregate_id()), ("Order", "7"));
/// ```
pub fn metadata<E: DomainEvent>(aggregate_id: impl ToString, _event: &E) -> Metadata {
    Metadata {
        event_id: uuid::Uuid::now_v7(),
        source: "test".into(),
        aggregate_type: E::AGGREGATE_TYPE.into(),
        aggregate_id: aggregate_id.to_string(),
        event_type: E::EVENT_TYPE.into(),
        event_version: E::VERSION,
        aggregate_version: None,
        time: chrono::Utc::now(),
        context: Context::default(),
        attempt: 1,
    }
}

/// An event as assertions compare it, so that it needs neither `PartialEq` nor `Debug`.
#[derive(PartialEq)]
struct Seen {
    name: String,
    payload: Value,
}

impl Seen {
    fn new(aggregate: &str, event: &str, version: u32, payload: &[u8]) -> Self {
        let text = || String::from_utf8_lossy(payload).into();
        Self {
            name: format!("{event} (version {version}, of {aggregate})"),
            payload: serde_json::from_slice(payload).unwrap_or_else(|_| text()),
        }
    }

    #[track_caller]
    fn all(events: &impl Events) -> Vec<Self> {
        let encoded = or_panic(Encoded::all(events));
        let see = |Encoded {
                       info,
                       payload,
                       action,
                       ..
                   }| {
            let (aggregate, event) = (info.aggregate_type(), info.event_type());
            let seen = Self::new(aggregate, event, info.version(), payload.as_bytes());
            let name = match action {
                Action::Publish | Action::Append => seen.name,
                Action::Schedule {
                    name,
                    due: Due::After(delay),
                } => format!("{name:?}, after {delay:?}: {}", seen.name),
                Action::Schedule {
                    name,
                    due: Due::At(time),
                } => format!("{name:?}, at {}: {}", Micros(time).time(), seen.name),
                Action::Cancel { name } => format!("cancelling {name:?} (of {aggregate})"),
            };
            Self { name, ..seen }
        };
        encoded.into_iter().map(see).collect()
    }
}

fn listed(events: &[Seen]) -> String {
    let lines = events
        .iter()
        .map(|event| format!("\n    {} {}", event.name, event.payload));
    match lines.collect::<String>() {
        none if none.is_empty() => " no events".into(),
        lines => lines,
    }
}

#[track_caller]
fn assert_same(found: &[Seen], expected: &impl Events) {
    let expected = Seen::all(expected);
    assert!(
        found == expected,
        "the events differ\n  expected:{}\n  found:{}",
        listed(&expected),
        listed(found)
    );
}

#[track_caller]
fn or_panic<T>(result: Result<T, impl std::error::Error>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{}", crate::text::with_causes(&error)),
    }
}
