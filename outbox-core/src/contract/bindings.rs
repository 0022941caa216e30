//! What an AsyncAPI document says of each broker.

use serde_json::{Value, json};

use crate::EventInfo;

#[derive(Clone, Debug)]
pub(super) enum Broker {
    RabbitMq,
    Kafka {
        /// What goes before the name of each topic and group.
        prefix: String,
    },
    Nats,
}

pub(super) struct Channel {
    /// What goes before its key, where a topic could have the same address.
    pub kind: &'static str,
    pub address: String,
    pub description: Option<String>,
    pub bindings: Option<Value>,
}

impl Broker {
    pub fn of(url: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        match &*scheme.to_ascii_lowercase() {
            "amqp" | "amqps" => Ok(Self::RabbitMq),
            "nats" | "tls" => Ok(Self::Nats),
            "kafka" | "kafkas" => {
                // A password may hold a `/`.
                let hosts = rest.rsplit('@').next().unwrap_or_default();
                let place = hosts.split('?').next().unwrap_or_default();
                let prefix = match place
                    .split_once('/')
                    .unwrap_or_default()
                    .1
                    .trim_end_matches(['/', '.'])
                {
                    "" => String::new(),
                    namespace => format!("{namespace}."),
                };
                Ok(Self::Kafka { prefix })
            }
            _ => {
                Err("it must start with amqp://, amqps://, kafka://, kafkas://, nats:// or tls://")
            }
        }
    }

    /// What goes before the name of each CloudEvents attribute.
    pub fn header_prefix(&self) -> &'static str {
        match self {
            Self::RabbitMq => "cloudEvents_",
            Self::Kafka { .. } => "ce_",
            Self::Nats => "ce-",
        }
    }

    /// Where the event is sent.
    pub fn topic(&self, exchange: &str, topic: &str, event: &EventInfo) -> Channel {
        let (address, description, bindings) = match self {
            Self::RabbitMq => {
                let exchange = json!({ "name": exchange, "type": "topic", "durable": true, "autoDelete": false });
                (
                    topic.into(),
                    None,
                    amqp(json!({ "is": "routingKey", "exchange": exchange })),
                )
            }
            Self::Kafka { prefix } => {
                let topic = format!("{prefix}{}.events", event.aggregate_type());
                let bindings = kafka(json!({ "topic": topic }));
                (topic, None, bindings)
            }
            Self::Nats => {
                let about = "A JetStream stream stores it, and each group reads that through durable consumers. \
                             The values of the `ce-` headers are percent-encoded.";
                (format!("{exchange}.{topic}"), Some(about.into()), None)
            }
        };
        Channel {
            kind: "",
            address,
            description,
            bindings,
        }
    }

    /// `None` where a group reads the topics themselves.
    pub fn queue(&self, exchange: &str, group: &str) -> Option<Channel> {
        let queue =
            json!({ "name": group, "durable": true, "exclusive": false, "autoDelete": false });
        matches!(self, Self::RabbitMq).then(|| Channel {
            kind: "queue-",
            address: group.into(),
            description: Some(format!(
                "The group's quorum queue. It is bound to every topic of these events' aggregates on the exchange {exchange}."
            )),
            bindings: amqp(json!({ "is": "queue", "queue": queue })),
        })
    }

    pub fn sending(&self) -> Option<Value> {
        match self {
            Self::RabbitMq => {
                amqp(json!({ "deliveryMode": 2, "mandatory": true, "timestamp": true }))
            }
            Self::Kafka { .. } | Self::Nats => None,
        }
    }

    pub fn receiving(&self, group: &str) -> Option<Value> {
        match self {
            Self::RabbitMq => amqp(json!({ "ack": true })),
            Self::Kafka { prefix } => kafka(
                json!({ "groupId": { "type": "string", "enum": [format!("{prefix}{group}")] } }),
            ),
            Self::Nats => None,
        }
    }

    pub fn message(&self, event: &EventInfo) -> Option<Value> {
        match self {
            Self::RabbitMq => amqp(json!({ "messageType": event.event_type() })),
            Self::Kafka { .. } => {
                kafka(json!({ "key": { "type": "string", "description": "The aggregate's id" } }))
            }
            Self::Nats => None,
        }
    }
}

fn amqp(mut binding: Value) -> Option<Value> {
    binding["bindingVersion"] = "0.3.0".into();
    Some(json!({ "amqp": binding }))
}

fn kafka(mut binding: Value) -> Option<Value> {
    binding["bindingVersion"] = "0.5.0".into();
    Some(json!({ "kafka": binding }))
}
