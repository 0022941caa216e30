//! From a typed event to the text that is stored, refusing what could not be delivered or read.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use heck::ToSnakeCase;

use super::nulls::{self, Cause, FalseNull};
use super::{AggregateId, DomainEvent, EventInfo};
use crate::text::NAME_LIMIT;
use crate::{Error, Limited};

/// The most bytes in a payload, unless the writer names another limit.
pub(crate) const PAYLOAD_LIMIT: usize = 512 * 1024;

/// What the commit does with an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Publish,
    /// It also joins the history of its event-sourced aggregate.
    Append,
    Schedule {
        name: String,
        due: Due,
    },
    /// Only the event's aggregate matters.
    Cancel {
        name: String,
    },
}

/// When a scheduled event goes, by the database's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Due {
    After(Duration),
    /// Microseconds since 1970.
    At(i64),
}

/// An event as JSON.
#[derive(Clone, Debug)]
pub struct Encoded {
    pub(crate) info: EventInfo,
    /// The id that the event itself names, if it has a key.
    pub(crate) key: Option<AggregateId>,
    pub(crate) payload: String,
    pub(crate) action: Action,
}

impl Encoded {
    pub(crate) fn one<E: DomainEvent>(event: &E) -> Result<Self, Error> {
        let info = EventInfo::of::<E>();
        check_names(&info)?;
        let payload = to_json(event).map_err(|reason| Error::Unserializable {
            event_type: E::EVENT_TYPE,
            reason: crate::text::reason(&reason),
        })?;
        let key = event.key().transpose()?;
        Ok(Self {
            info,
            key,
            payload,
            action: Action::Publish,
        })
    }

    /// The id of an event that is recorded without its aggregate.
    pub(crate) fn own_key(&self) -> Result<AggregateId, Error> {
        let event = || format!("event {}", self.info.event_type());
        (self.key.clone()).ok_or_else(|| Error::invalid(event(), "its `key` gave none"))
    }

    pub(crate) fn check_size(&self, id: &AggregateId, payload_limit: usize) -> Result<(), Error> {
        let name = self.info.event_type();
        within(name, Limited::Payload, self.payload.len(), payload_limit)?;
        within(name, Limited::AggregateId, id.as_str().len(), NAME_LIMIT)
    }
}

pub(crate) fn within(
    event: &'static str,
    part: Limited,
    size: usize,
    limit: usize,
) -> Result<(), Error> {
    if size > limit {
        return Err(Error::TooLarge {
            event_type: event,
            part,
            size,
            limit,
        });
    }
    Ok(())
}

/// `jsonb` refuses the escape of a NUL.
pub(crate) fn without_nul(json: &str) -> String {
    let between_backslashes = json
        .split(r"\\")
        .map(|part| part.replace(r"\u0000", r"\ufffd"));
    Vec::from_iter(between_backslashes).join(r"\\")
}

/// Refuses what a consumer would fail on, or would read as another value.
fn to_json<E: DomainEvent>(event: &E) -> Result<String, String> {
    // Keeping track of the path costs time, so it is done only to explain a failure.
    let payload = serde_json::to_string(event).map_err(|error| {
        let mut nowhere = serde_json::Serializer::new(io::sink());
        let located = serde_path_to_error::serialize(event, &mut nowhere).err();
        located.map_or_else(|| error.to_string(), |error| error.to_string())
    })?;

    let false_nulls = if payload.contains("null") {
        nulls::find(event)
    } else {
        Vec::new()
    };
    for null in &false_nulls {
        if let Cause::NotFinite(number) = null.cause {
            return Err(format!(
                "{} is {number}, which JSON cannot hold",
                field(null)
            ));
        }
    }

    let read_back = serde_json::from_str::<E>(&payload).map_err(|error| {
        let mut json = serde_json::Deserializer::from_str(&payload);
        let located = serde_path_to_error::deserialize::<_, E>(&mut json).err();
        let error = located.map_or_else(|| error.to_string(), |error| error.to_string());
        format!("its JSON would not read back: {error}")
    })?;

    if !false_nulls.is_empty() {
        // A field with a `deserialize_with` may well tell `null` from absent.
        let kept = nulls::find(&read_back);
        if kept.len() < false_nulls.len() {
            let kept: BTreeSet<_> = kept.iter().map(FalseNull::path).collect();
            if let Some(lost) = false_nulls.iter().find(|null| !kept.contains(&null.path())) {
                let field = field(lost);
                return Err(format!(
                    "{field} is a `Some` that is written as null, and would read back as `None`"
                ));
            }
        }
    }
    Ok(payload)
}

fn field(null: &FalseNull) -> String {
    match null.path().as_str() {
        "" => "its value".to_owned(),
        path => format!("the field `{path}`"),
    }
}

/// The derive checks these at compile time, but the trait can be implemented by hand.
pub(crate) fn check_names(info: &EventInfo) -> Result<(), Error> {
    let event = info.event_type();
    let topic = info.topic();
    for (part, name) in [
        (Limited::AggregateType, info.aggregate_type()),
        (Limited::EventType, event),
        (Limited::Topic, &topic),
    ] {
        within(event, part, name.len(), NAME_LIMIT)?;
        if name.contains('\0') || !name.contains(char::is_alphanumeric) {
            let what = format!("the {part} of event {event:?}");
            return Err(Error::invalid(
                what,
                "it needs a letter or digit, and no NUL",
            ));
        }
    }
    if let Some(topic) = info.topic_override() {
        let prefix = format!("{}.", info.aggregate_type().to_snake_case());
        if !topic.starts_with(&prefix) {
            let reason = format!("it must start with {prefix:?}, which consumers bind");
            return Err(Error::invalid(
                format!("the topic of event {event}"),
                reason,
            ));
        }
    }
    if !(1..=i32::MAX.unsigned_abs()).contains(&info.version()) {
        let reason = format!("it must be from 1 to {}", i32::MAX);
        return Err(Error::invalid(
            format!("the version of event {event}"),
            reason,
        ));
    }
    Ok(())
}
