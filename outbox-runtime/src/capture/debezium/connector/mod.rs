//! The configuration of Debezium's connector.

use serde_json::{Value, json};
use sqlx::postgres::PgSslMode;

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
pub(crate) fn settings(
    db: &Db,
    owner: &Ownership,
    service: &str,
    prefix: &str,
    replicas: i32,
) -> String {
    let (slot, publication) = (&owner.slot, owner.publication());
    let database = db.pool().get_postgres_connection_pool().connect_options();
    // Debezium would make a missing slot again, and go on past what it had not sent. It reads `;;` as `;`.
    let insist_on_slot = format!(
        "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{slot}') \
         THEN RAISE 'the slot of the outbox is lost: see outbox status';; END IF;; END $$"
    );
    let source = json!({
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": database.get_host(),
        "database.port": database.get_port().to_string(),
        "database.dbname": database.get_database().unwrap_or(database.get_username()),
        "database.user": database.get_username(),
        "database.password": "${env:OUTBOX_DATABASE_PASSWORD}",
        "database.sslmode": match database.get_ssl_mode() {
            PgSslMode::Disable => "disable",
            PgSslMode::Allow | PgSslMode::Prefer => "prefer",
            PgSslMode::Require => "require",
            PgSslMode::VerifyCa => "verify-ca",
            PgSslMode::VerifyFull => "verify-full",
        },
        "database.initial.statements": insist_on_slot,
        "plugin.name": "pgoutput",
        "slot.name": slot,
        "publication.name": publication,
        "publication.autocreate.mode": "disabled",
        "table.include.list": ".+\\.outbox_events",
        // History is not sent again.
        "snapshot.mode": "no_data",
        // The slot moves only with Kafka's confirms, and one that has skipped ahead is an error.
        "lsn.flush.mode": "connector",
        "offset.mismatch.strategy": "trust_offset",
        "errors.tolerance": "none",
        "extended.headers.enabled": "false",
        // Without these, an idle outbox would keep the WAL of all other tables.
        "heartbeat.interval.ms": "1000",
        "heartbeat.action.query": "SELECT pg_logical_emit_message(true, 'outbox', '')",
        "message.prefix.exclude.list": ".*",
        "topic.prefix": slot,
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
    config.extend(source.as_object().cloned().unwrap_or_default());
    for (name, value) in kafka_names::topic_settings(replicas) {
        config.insert(format!("topic.creation.default.{name}"), value.into());
    }
    format!("{:#}", json!({"name": slot, "config": config}))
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
