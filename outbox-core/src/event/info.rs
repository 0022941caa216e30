//! What is known of an event type without a value of it.

use schemars::{Schema, SchemaGenerator};

use super::{DecodeError, DomainEvent, RawEvent, same_name, topic_for};

/// The names and the version of an event type.
#[derive(Clone, Copy, Debug)]
pub struct EventInfo {
    aggregate_type: &'static str,
    event_type: &'static str,
    version: u32,
    topic: Option<&'static str>,
    /// The trait's own method: a generic wrapper would be compiled once more for every event.
    json_schema: fn(&mut SchemaGenerator) -> Schema,
    upgrade: fn(&RawEvent<'_>) -> Option<DecodeError>,
    read: fn(&str) -> serde_json::Result<()>,
}

impl EventInfo {
    /// Describes `E`.
    pub const fn of<E: DomainEvent>() -> Self {
        Self {
            aggregate_type: E::AGGREGATE_TYPE,
            event_type: E::EVENT_TYPE,
            version: E::VERSION,
            topic: E::TOPIC,
            json_schema: E::json_schema,
            upgrade: |old| E::upgrade(old).err(),
            read: |payload| serde_json::from_str::<E>(payload).map(drop),
        }
    }

    /// The aggregate's name, such as `Order`.
    pub fn aggregate_type(&self) -> &'static str {
        self.aggregate_type
    }

    /// The event's name, such as `OrderCreated`.
    pub fn event_type(&self) -> &'static str {
        self.event_type
    }

    /// The version of its payload.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Its topic, such as `order.created`.
    pub fn topic(&self) -> String {
        self.topic.map_or_else(
            || topic_for(self.aggregate_type, self.event_type),
            Into::into,
        )
    }

    /// The topic, if it is not the one that the names give.
    pub(crate) fn topic_override(&self) -> Option<&'static str> {
        self.topic
    }

    /// Whether it has a way up from this older version. With one, an empty payload is only malformed.
    pub(crate) fn upgrades(&self, version: u32) -> bool {
        let old = RawEvent {
            version,
            ..self.raw(b"")
        };
        version < self.version
            && !matches!((self.upgrade)(&old), Some(DecodeError::NoUpgrade { .. }))
    }

    /// A payload of this type and version.
    pub(crate) fn raw<'a>(&self, payload: &'a [u8]) -> RawEvent<'a> {
        RawEvent {
            aggregate_type: self.aggregate_type,
            event_type: self.event_type,
            version: self.version,
            payload,
        }
    }

    /// Tries whether the type reads a payload.
    pub(crate) fn reader(&self) -> fn(&str) -> serde_json::Result<()> {
        self.read
    }

    pub(crate) fn json_schema(&self, generator: &mut SchemaGenerator) -> Schema {
        (self.json_schema)(generator)
    }
}

impl RawEvent<'_> {
    /// Whether this is some version of that event.
    pub(crate) fn is(&self, info: &EventInfo) -> bool {
        same_name(self.event_type, info.event_type())
            && same_name(self.aggregate_type, info.aggregate_type())
    }
}

/// What a handler can take: an event or a set.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}` as its event",
    note = "the first argument is an event or a set of events, by value: derive `DomainEvent` for it"
)]
pub trait Incoming: Sized + Send + 'static {
    /// The events that it stands for.
    fn accepts() -> Vec<EventInfo>;

    /// Reads the event, or gives `None` if it is not one of [`accepts`](Self::accepts).
    fn decode(raw: &RawEvent<'_>) -> Option<Result<Self, DecodeError>>;
}

#[diagnostic::do_not_recommend]
impl<E: DomainEvent> Incoming for E {
    fn accepts() -> Vec<EventInfo> {
        vec![EventInfo::of::<E>()]
    }

    fn decode(raw: &RawEvent<'_>) -> Option<Result<Self, DecodeError>> {
        raw.is(&EventInfo::of::<E>()).then(|| raw.read())
    }
}
