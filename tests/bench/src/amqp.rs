//! Publishing with lapin alone, for the ceiling, the textbook poller and the peers.

use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, PublisherConfirm};
use uuid::Uuid;

pub async fn confirming(connection: &Connection) -> lapin::Result<Channel> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    Ok(channel)
}

/// The CloudEvents attributes that the relay sets.
pub fn attributes(id: &str, key: String) -> [(&'static str, String); 7] {
    let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
    [
        ("id", id.into()),
        ("source", "a_database_with_a_name".into()),
        ("specversion", "1.0".into()),
        ("type", "OrderChanged".into()),
        ("subject", key),
        ("time", now),
        ("aggregatetype", "Order".into()),
    ]
}

/// With the properties and headers that the relay sets.
pub async fn send(
    channel: &Channel,
    key: String,
    payload: String,
) -> lapin::Result<PublisherConfirm> {
    let (id, now) = (Uuid::now_v7().to_string(), chrono::Utc::now());
    let mut headers = FieldTable::default();
    for (name, value) in attributes(&id, key) {
        let name = ["cloudEvents_", name].concat();
        headers.insert(name.into(), AMQPValue::LongString(value.into()));
    }
    // The relay computes it from the key. No queue here reads it.
    headers.insert("outbox-partition".into(), AMQPValue::LongString("0".into()));
    let properties = BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id(id.into())
        .with_type("OrderChanged".into())
        .with_content_type("application/json".into())
        .with_timestamp(now.timestamp().unsigned_abs())
        .with_headers(headers);
    let mandatory = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    channel
        .basic_publish(
            "outbox.events".into(),
            "order.changed".into(),
            mandatory,
            payload.as_bytes(),
            properties,
        )
        .await
}
