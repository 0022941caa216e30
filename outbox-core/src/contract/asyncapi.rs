//! An AsyncAPI 3 document of what one service sends and handles.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use schemars::Schema;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Value, json};

use super::bindings::{Broker, Channel};
use super::folder::SchemaId;
use super::keywords::{self, ALWAYS_WRITTEN, EVENT, WHEN_READ};
use super::{Catalog, ContractError};
use crate::text::check_name;
use crate::{Error, EventInfo};

/// Describes a service in AsyncAPI 3.0, on RabbitMQ unless [another broker](Self::broker) is named.
///
/// ```
/// use outbox_core::{DomainEvent, contract::AsyncApi, events_in};
///
/// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, DomainEvent)]
/// struct StockReserved { sku: String }
///
/// # fn main() -> Result<(), outbox_core::contract::ContractError> {
/// let json = AsyncApi::new("inventory", "1.4.0").sends(events_in!(crate)).to_json()?;
/// assert!(json.contains("stock.reserved"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct AsyncApi {
    title: String,
    version: String,
    exchange: String,
    /// Or why its URL is refused.
    broker: Result<Broker, &'static str>,
    sent: Option<Catalog>,
    groups: BTreeMap<String, Catalog>,
}

impl AsyncApi {
    /// A service that neither sends nor handles anything yet.
    pub fn new(title: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            version: version.into(),
            exchange: crate::event::topic::DEFAULT_EXCHANGE.to_owned(),
            broker: Ok(Broker::RabbitMq),
            sent: None,
            groups: BTreeMap::new(),
        }
    }

    /// The broker, as the URL that the service connects to. Only its scheme and Kafka's namespace are
    /// used, so `kafka://` and `nats://` will do, and no host or password gets into the document.
    pub fn broker(mut self, url: &str) -> Self {
        self.broker = Broker::of(url);
        self
    }

    /// RabbitMQ's exchange, or how each subject begins on NATS, if that is not `outbox.events`.
    pub fn exchange(mut self, name: impl Into<String>) -> Self {
        self.exchange = name.into();
        self
    }

    /// Adds events that the service sends.
    pub fn sends(mut self, events: Catalog) -> Self {
        self.sent = Some(self.sent.unwrap_or_default().and(events));
        self
    }

    /// Adds what a group handles: its `Handlers`, or a [`Catalog`] of the events that they take.
    pub fn handles(mut self, group: impl Into<String>, events: impl Into<Catalog>) -> Self {
        let handled = self.groups.entry(group.into()).or_default();
        *handled = std::mem::take(handled).and(events.into());
        self
    }

    /// The document, with the same bytes on every run.
    pub fn to_json(&self) -> Result<String, ContractError> {
        check_name("the exchange", &self.exchange)?;
        let broker =
            (self.broker.as_ref()).map_err(|reason| Error::invalid("the broker URL", *reason))?;
        if self.sent.is_none() && self.groups.is_empty() {
            let reason = "call `.sends(..)` or `.handles(..)`";
            return Err(Error::invalid("an AsyncAPI document with no events", reason).into());
        }
        let mut document = json!({
            "asyncapi": "3.0.0",
            "info": { "title": self.title, "version": self.version },
            "defaultContentType": "application/json",
        });
        if let Some(sent) = &self.sent {
            for (id, event) in sent.checked()? {
                self.add_sent(&mut document, broker, &id, &event);
            }
        }
        for (group, handled) in &self.groups {
            check_name("the group name", group)?;
            for (id, event) in handled.checked()? {
                self.add_handled(&mut document, (broker, group), &id, &event);
            }
        }
        document.sort_all_objects();
        Ok(format!("{document:#}\n"))
    }

    /// Writes the document to a file.
    pub fn write_to(&self, file: impl AsRef<Path>) -> Result<(), ContractError> {
        let file = file.as_ref();
        fs::write(file, self.to_json()?).map_err(ContractError::io("write", file))
    }

    fn add_sent(&self, document: &mut Value, broker: &Broker, id: &SchemaId, event: &EventInfo) {
        let message = add_message(document, (broker, None), id, event);
        let topic = broker.topic(&self.exchange, &id.topic, event);
        let channel = add_channel(document, topic, &message);
        bind(
            add_operation(document, ("send", None), &channel, &message),
            broker.sending(),
        );
    }

    fn add_handled(
        &self,
        document: &mut Value,
        (broker, group): (&Broker, &str),
        id: &SchemaId,
        event: &EventInfo,
    ) {
        let message = add_message(document, (broker, Some(group)), id, event);
        let topic = broker.topic(&self.exchange, &id.topic, event);
        let topic = add_channel(document, topic, &message);
        let (channel, reader) = match broker.queue(&self.exchange, group) {
            Some(queue) => (add_channel(document, queue, &message), None),
            None => (topic, Some(group)),
        };
        let operation = add_operation(document, ("receive", reader), &channel, &message);
        bind(operation, broker.receiving(group));
    }
}

/// Gives the channel's key.
fn add_channel(document: &mut Value, described: Channel, message: &str) -> String {
    let name = format!("{}{}", described.kind, key(&described.address));
    let channel = &mut document["channels"][&name];
    // Braces in an address would be parameters.
    channel["address"] = json!(Some(described.address).filter(|it| !it.contains(['{', '}'])));
    channel["messages"][message] = reference(format!("components/messages/{message}"));
    if let Some(description) = described.description {
        channel["description"] = description.into();
    }
    bind(channel, described.bindings);
    name
}

fn bind(part: &mut Value, bindings: Option<Value>) {
    if let Some(bindings) = bindings {
        part["bindings"] = bindings;
    }
}

/// `group` is given where several groups read one channel.
fn add_operation<'a>(
    document: &'a mut Value,
    (action, group): (&str, Option<&str>),
    channel: &str,
    message: &str,
) -> &'a mut Value {
    let reader = group.map_or(String::new(), |group| format!("-for-{}", key(group)));
    let operation = &mut document["operations"][format!("{action}-{channel}{reader}")];
    if operation.is_null() {
        let channel = reference(format!("channels/{channel}"));
        *operation = json!({ "action": action, "channel": channel, "messages": [] });
        if let Some(group) = group {
            operation["summary"] = format!("The group {group} reads it.").into();
        }
    }
    if let Value::Array(messages) = &mut operation["messages"] {
        messages.push(reference(format!("channels/{channel}/messages/{message}")));
    }
    operation
}

/// Gives the message's key. A group that reads an event with a type of its own gets its own message.
fn add_message(
    document: &mut Value,
    (broker, group): (&Broker, Option<&str>),
    id: &SchemaId,
    event: &EventInfo,
) -> String {
    let mut name = format!("{}.v{}", key(&id.topic), id.version);
    let mut schemas = payload_schemas(&name, event);
    let present = |(name, schema): (&String, &Value)| {
        (document["components"]["schemas"].get(name)).is_none_or(|other| other == schema)
    };
    if let Some(group) = group
        && !schemas.iter().all(present)
    {
        name = format!("{name}-for-{}", key(group));
        schemas = payload_schemas(&name, event);
    }
    let mut message = json!({
        "name": event.event_type(),
        "title": format!("{} version {}", event.event_type(), id.version),
        "payload": reference(format!("components/schemas/{name}")),
        "headers": headers(event, broker.header_prefix()),
        "correlationId": { "location": format!("$message.header#/{}correlationid", broker.header_prefix()) },
    });
    bind(&mut message, broker.message(event));
    if let Some(description) = schemas
        .get(&name)
        .and_then(|payload| payload.get("description"))
    {
        message["description"] = description.clone();
    }
    document["components"]["messages"][&name] = message;
    for (name, schema) in schemas {
        document["components"]["schemas"][name] = schema;
    }
    name
}

/// The payload's schema and those of its named types, in the draft 7 that AsyncAPI's schemas extend.
fn payload_schemas(name: &str, event: &EventInfo) -> BTreeMap<String, Value> {
    let key_of = |definition: &str| format!("{name}-{}", key(definition));
    let mut root = super::schema::of(event);
    let definitions = root.as_object_mut().and_then(|root| root.remove("$defs"));
    let definitions = definitions.iter().filter_map(Value::as_object).flatten();
    let mut schemas: BTreeMap<_, _> = definitions
        .map(|(name, schema)| (key_of(name), schema.clone()))
        .collect();
    schemas.insert(name.to_owned(), root);

    let mut to_draft_7 = RecursiveTransform(|schema: &mut Schema| {
        // Leaving out `unevaluatedProperties`, which draft 7 lacks, only lets more through.
        for keyword in [
            "$schema",
            "unevaluatedProperties",
            ALWAYS_WRITTEN,
            EVENT,
            WHEN_READ,
        ] {
            schema.remove(keyword);
        }
        if let Some(positions) = schema.remove("prefixItems") {
            schema.insert("items".into(), positions);
        }
        let target = schema
            .get("$ref")
            .and_then(Value::as_str)
            .and_then(keywords::definition_name);
        if let Some(target) = target {
            // Draft 7 ignores whatever stands beside a `$ref`.
            let to = reference(format!("components/schemas/{}", key_of(&target)));
            schema.remove("$ref");
            let keywords = schema.ensure_object();
            if keywords.is_empty() {
                keywords.insert("$ref".into(), to["$ref"].clone());
            } else if let Value::Array(all) = keywords.entry("allOf").or_insert(json!([])) {
                all.push(to);
            }
        }
    });
    for schema in schemas.values_mut().flat_map(<&mut Schema>::try_from) {
        to_draft_7.transform(schema);
    }
    schemas
}

fn headers(event: &EventInfo, prefix: &str) -> Value {
    let text = |about: &str| json!({ "type": "string", "description": about });
    let formatted = |format: &str, about: &str| json!({ "type": "string", "format": format, "description": about });
    let exactly = |value: &str| json!({ "type": "string", "const": value });
    let is_first = event.version() == 1;
    let mut headers = json!({ "type": "object" });
    let mut required = Vec::new();
    for (name, is_required, schema) in [
        (
            "id",
            true,
            formatted("uuid", "The event's identity, the same on every delivery"),
        ),
        ("source", true, text("The service that sent it")),
        ("specversion", true, exactly("1.0")),
        ("type", true, exactly(event.event_type())),
        ("subject", true, text("The aggregate's id")),
        ("time", true, formatted("date-time", "When it was stored")),
        ("aggregatetype", true, exactly(event.aggregate_type())),
        (
            "eventversion",
            !is_first,
            exactly(&event.version().to_string()),
        ),
        (
            "aggregateversion",
            false,
            text("The aggregate's version after the change"),
        ),
        (
            "correlationid",
            false,
            text("The request that it belongs to"),
        ),
        (
            "causationid",
            false,
            text("The event whose handler recorded it"),
        ),
        ("traceparent", false, text("W3C trace context")),
        ("tracestate", false, text("W3C trace context")),
    ] {
        let name = format!("{prefix}{name}");
        headers["properties"][&name] = schema;
        required.extend(is_required.then_some(name));
    }
    headers["required"] = required.into();
    headers
}

fn reference(pointer: String) -> Value {
    json!({ "$ref": format!("#/{pointer}") })
}

/// A name in the few characters that AsyncAPI allows a key. Different names stay different.
fn key(name: &str) -> String {
    name.bytes().fold(String::new(), |mut key, byte| {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_') {
            key.push(byte.into());
        } else {
            let _ = write!(key, "-{byte:02X}");
        }
        key
    })
}
