//! Events as Rust types: their names, keys, and the way to JSON and back. No database is involved.

#[cfg(feature = "sql")]
#[cfg_attr(
    not(feature = "orm"),
    allow(dead_code, reason = "plain SQL uses a part")
)]
pub(crate) mod context;
mod decode;
pub(crate) mod derived;
#[cfg_attr(
    not(feature = "orm"),
    allow(dead_code, reason = "only a unit of work reads what was recorded")
)]
mod encode;
mod id;
mod info;
mod many;
mod nulls;
#[cfg(feature = "orm")]
pub(crate) mod schedule;
pub(crate) mod topic;

pub use decode::{DecodeError, RawEvent};
pub(crate) use encode::check_names;
#[cfg(feature = "orm")]
pub(crate) use encode::{Action, Due};
#[cfg(feature = "sql")]
pub(crate) use encode::{Encoded, PAYLOAD_LIMIT, within, without_nul};
pub use id::AggregateId;
pub use info::{EventInfo, Incoming};
pub use many::{Events, Owner, Recorder};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use topic::same_name;
pub use topic::topic_for;

use crate::Error;

/// Something that happened to an aggregate. Usually derived.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event",
    note = "add `#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]` to it"
)]
pub trait DomainEvent: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    /// The name of the aggregate that it happens to, such as `Order`.
    const AGGREGATE_TYPE: &'static str;
    /// Its own name, such as `OrderCreated`.
    const EVENT_TYPE: &'static str;
    /// The version of its payload, from 1.
    const VERSION: u32 = 1;
    /// A topic in place of the one from [`topic_for`]. It must keep the aggregate's prefix.
    const TOPIC: Option<&'static str> = None;

    /// The id of its aggregate, if the event holds it.
    fn key(&self) -> Option<Result<AggregateId, Error>> {
        None
    }

    /// Reads a payload of a version before [`VERSION`](Self::VERSION).
    fn upgrade(old: &RawEvent<'_>) -> Result<Self, DecodeError> {
        Err(DecodeError::no_upgrade::<Self>(old))
    }
}

/// An event whose [`key`](DomainEvent::key) is always there, so that it needs no aggregate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no key, so it cannot be emitted without its aggregate",
    note = "put `#[event(key)]` on the field that holds the aggregate's id, or return the event from a `#[command]`"
)]
pub trait KeyedEvent: DomainEvent {}
