//! From a typed event to the text that is stored, refusing what could not be delivered or read.

use std::collections::BTreeSet;
use std::io;

use heck::ToSnakeCase;

use super::nulls::{self, Cause, FalseNull};
use super::{AggregateId, DomainEvent, EventInfo};
use crate::text::NAME_LIMIT;
use crate::{Error, Limited};

/// An event as JSON.
#[derive(Clone, Debug)]
pub(crate) struct Encoded {
    pub info: EventInfo,
    /// The id that the event itself names, if it has a key.
    pub key: Option<AggregateId>,
    pub payload: String,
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
        Ok(Self { info, key, payload })
    }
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
        if name.len() > NAME_LIMIT {
            return Err(Error::TooLarge {
                event_type: event,
                part,
                size: name.len(),
                limit: NAME_LIMIT,
            });
        }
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
