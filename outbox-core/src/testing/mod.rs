//! For your own tests: commands with no database, and handlers on one in memory.
//!
//! Everything here panics on a failure, as an assertion does, and lists what it found.

mod commands;
#[cfg(feature = "sqlite")]
mod outbox;

pub use commands::{Given, Outcome, created, given};
#[cfg(feature = "sqlite")]
pub use outbox::TestOutbox;
use serde_json::Value;

use crate::event::Encoded;
use crate::message::context::Context;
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
        let see = |Encoded { info, payload, .. }| {
            Self::new(
                info.aggregate_type(),
                info.event_type(),
                info.version(),
                payload.as_bytes(),
            )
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
