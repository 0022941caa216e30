//! A message's headers from outside, and the checks that make metadata of them.

use std::collections::BTreeMap;
use std::str::FromStr;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::event::context::{Context, TRACE};
use crate::text::NAME_LIMIT;
use crate::{Error, Metadata};

/// A message's headers as they arrived from any broker, not yet checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    /// CloudEvents attributes, without the broker's prefix.
    pub attributes: BTreeMap<String, String>,
    /// The other headers, less the broker's own.
    pub headers: BTreeMap<String, String>,
}

impl Envelope {
    /// Checks the attributes and gives them their types.
    pub fn read(&self) -> Result<Metadata, Error> {
        let text = |name: &str| self.attributes.get(name).map(|text| text.replace('\0', ""));
        let mut headers = self.headers.clone();
        // Other languages' tracing knows only the plain headers. Ours are copies of the attributes.
        let is_plain = !self.attributes.contains_key(TRACE[0]);
        let [traceparent, tracestate] = TRACE.map(|name| {
            let plain = headers
                .get(name)
                .filter(|_| is_plain)
                .map(|text| text.replace('\0', ""));
            if headers.get(name) == self.attributes.get(name) {
                headers.remove(name);
            }
            plain.or_else(|| text(name))
        });
        Ok(Metadata {
            attempt: 1,
            event_id: self
                .event_id()
                .ok_or_else(|| refuse("id", "it is missing"))?,
            source: text("source").unwrap_or_default(),
            aggregate_type: self.name("aggregatetype")?,
            aggregate_id: self.name("subject")?,
            event_type: self.name("type")?,
            event_version: self.parse("eventversion")?.unwrap_or(1),
            aggregate_version: self.parse("aggregateversion")?,
            // CloudEvents makes the time optional.
            time: self.parse("time")?.unwrap_or_else(Utc::now),
            context: Context {
                correlation_id: text("correlationid"),
                causation_id: text("causationid"),
                traceparent,
                tracestate,
                headers,
            },
        })
    }

    /// CloudEvents allows any text as an id, unique within its source. Such a pair gives a UUID.
    pub fn event_id(&self) -> Option<Uuid> {
        let id = self.attributes.get("id").filter(|id| !id.is_empty())?;
        Some(id.parse().unwrap_or_else(|_| {
            let source = self.attributes.get("source").map_or("", String::as_str);
            let namespace = Uuid::new_v5(&Uuid::NAMESPACE_URL, source.as_bytes());
            Uuid::new_v5(&namespace, id.as_bytes())
        }))
    }

    /// An attribute that is stored as a name or a key.
    pub fn name(&self, attribute: &str) -> Result<String, Error> {
        match self.attributes.get(attribute) {
            None => Err(refuse(attribute, "it is missing")),
            Some(text) if text.len() > NAME_LIMIT => {
                let reason = format!("it is {} bytes, over the limit of {NAME_LIMIT}", text.len());
                Err(refuse(attribute, reason))
            }
            Some(text) if text.contains('\0') => Err(refuse(attribute, "it holds a NUL character")),
            Some(text) => Ok(text.clone()),
        }
    }

    fn parse<T: FromStr<Err: ToString>>(&self, attribute: &str) -> Result<Option<T>, Error> {
        let parsed = self.attributes.get(attribute).map(|text| text.parse::<T>());
        parsed
            .transpose()
            .map_err(|error| refuse(attribute, error.to_string()))
    }
}

impl From<&Metadata> for Envelope {
    fn from(meta: &Metadata) -> Self {
        Self {
            attributes: meta
                .attributes()
                .map(|(name, value)| (name.into(), value))
                .collect(),
            headers: meta.context.headers.clone(),
        }
    }
}

fn refuse(attribute: &str, reason: impl Into<String>) -> Error {
    Error::invalid(
        format!("the message's CloudEvents attribute `{attribute}`"),
        reason,
    )
}
