//! The configuration of Debezium's connector.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

#[cfg(feature = "mysql")]
pub(super) use mysql::check_database_name;
use outbox_core::Error;
use sea_orm::DbBackend;
use serde_json::{Value, json};

use super::ownership::Ownership;
use crate::broker::kafka_names::{self, PACKED_HEADERS, PREFIX};
use crate::db::Db;

/// Each column that travels as a CloudEvents attribute, and its name there.
const ATTRIBUTES: [(&str, &str); 11] = [
    ("event_id", "id"),
    ("event_type", "type"),
    ("aggregate_id", "subject"),
    ("created_at", "time"),
    ("aggregate_type", "aggregatetype"),
    ("event_version", "eventversion"),
    ("aggregate_version", "aggregateversion"),
    ("correlation_id", "correlationid"),
    ("causation_id", "causationid"),
    ("traceparent", "traceparent"),
    ("tracestate", "tracestate"),
];

/// The JSON for Kafka Connect. `prefix` goes before each topic's name.
pub(crate) async fn settings(
    db: &Db,
    owner: &Ownership,
    service: &str,
    prefix: &str,
    replicas: i32,
) -> Result<String, Error> {
    let source = match db.backend() {
        #[cfg(feature = "postgres")]
        Some(DbBackend::Postgres) => postgres::source(db, owner),
        #[cfg(feature = "mysql")]
        Some(DbBackend::MySql) => mysql::source(db, owner).await?,
        _ => return Err(unsupported()),
    };
    let common = json!({
        "database.password": "${env:OUTBOX_DATABASE_PASSWORD}",
        "errors.tolerance": "none",
        "extended.headers.enabled": "false",
        "heartbeat.interval.ms": "1000",
        "topic.prefix": owner.name,
        "topic.creation.default.partitions": "-1",
        "topic.creation.default.replication.factor": replicas.to_string(),
        "poll.interval.ms": "10",
        "max.batch.size": "8192",
        "max.queue.size": "32768",
        "max.queue.size.in.bytes": "67108864",
        "producer.override.batch.size": "131072",
        "producer.override.acks": "all",
        "producer.override.enable.idempotence": "true",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
        "header.converter": "org.apache.kafka.connect.storage.StringConverter",
    });
    let mut config = transforms(prefix, service);
    for part in [source, common] {
        config.extend(part.as_object().cloned().unwrap_or_default());
    }
    for (name, value) in kafka_names::topic_settings(replicas) {
        config.insert(format!("topic.creation.default.{name}"), value.into());
    }
    Ok(format!(
        "{:#}",
        json!({"name": owner.name, "config": config})
    ))
}

pub(super) fn unsupported() -> Error {
    Error::change_capture("Debezium reads only PostgreSQL, MySQL and MariaDB; poll instead")
}

/// The Outbox Event Router, and then the headers that no column holds.
fn transforms(prefix: &str, service: &str) -> serde_json::Map<String, Value> {
    let attributes = ATTRIBUTES.map(|(column, name)| format!("{column}:header:{PREFIX}{name}"));
    let placement = format!(
        "event_type:header:eventType,traceparent:header:traceparent,tracestate:header:tracestate,headers:header:{PACKED_HEADERS},{}",
        attributes.join(",")
    );
    let topic = kafka_names::topic(prefix, "${routedByValue}");
    let (source, version) = (format!("{PREFIX}source"), format!("{PREFIX}specversion"));
    let constants = format!("{source},{version},content-type");
    let kafka = |name| format!("org.apache.kafka.connect.transforms.{name}$Value");
    let constant = |name: &str, value| json!({"type": kafka("InsertField"), "static.field": name, "static.value": value});
    let router = json!({
        "type": "io.debezium.transforms.outbox.EventRouter",
        "table.field.event.id": "event_id",
        "table.field.event.key": "aggregate_id",
        "table.field.event.payload": "payload",
        "table.fields.additional.placement": placement,
        "route.by.field": "aggregate_type",
        "route.topic.replacement": topic,
    });
    let copy = json!({"type": kafka("HeaderFrom"), "operation": "copy", "fields": constants, "headers": constants});
    // InsertHeader would read "1.0" as a number and send "1", so constants pass through the value.
    let steps = [
        ("outbox", router),
        (
            "wrap",
            json!({"type": kafka("HoistField"), "field": "body"}),
        ),
        ("source", constant(&source, service)),
        ("version", constant(&version, "1.0")),
        ("json", constant("content-type", "application/json")),
        ("headers", copy),
        (
            "unwrap",
            json!({"type": kafka("ExtractField"), "field": "body"}),
        ),
    ];
    let names = Vec::from_iter(steps.iter().map(|(step, _)| *step)).join(",");
    let mut config = serde_json::Map::from_iter([("transforms".into(), names.into())]);
    for (step, settings) in steps {
        for (name, value) in settings.as_object().into_iter().flatten() {
            config.insert(format!("transforms.{step}.{name}"), value.clone());
        }
    }
    config
}
