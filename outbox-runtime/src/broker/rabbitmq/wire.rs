//! Metadata as AMQP properties and CloudEvents headers, and back.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use outbox_core::Metadata;

use super::shards::{PARTITION_HEADER, partition};
use super::short;
use crate::broker::BrokerError;
use crate::message::{Envelope, is_reserved_header};

const PREFIX: &str = "cloudEvents_";
/// The CloudEvents binding for AMQP allows this one too.
const OTHER_PREFIX: &str = "cloudEvents:";
const PERSISTENT: u8 = 2;

pub(super) fn properties(meta: &Metadata) -> Result<BasicProperties, BrokerError> {
    let mut headers = FieldTable::default();
    for (name, value) in meta.attributes() {
        let name = short("a header's name", &[PREFIX, name].concat())?;
        headers.insert(name, AMQPValue::LongString(value.into()));
    }
    for (name, value) in meta.plain_headers() {
        let name = short("a header's name", name)?;
        headers.insert(name, AMQPValue::LongString(value.into()));
    }
    let number = partition(meta.aggregate_id()).to_string();
    headers.insert(
        PARTITION_HEADER.into(),
        AMQPValue::LongString(number.into()),
    );
    Ok(BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_message_id(meta.event_id().to_string().into())
        .with_type(short("the event type", meta.event_type())?)
        .with_content_type("application/json".into())
        .with_timestamp(meta.time().timestamp().try_into().unwrap_or(0))
        .with_headers(headers))
}

pub(super) fn envelope(properties: &BasicProperties) -> Envelope {
    let mut envelope = Envelope::default();
    for (name, value) in headers(properties) {
        match name
            .strip_prefix(PREFIX)
            .or(name.strip_prefix(OTHER_PREFIX))
        {
            Some(attribute) => envelope.attributes.insert(attribute.into(), value),
            None if is_reserved_header(name) => None,
            None => envelope.headers.insert(name.into(), value),
        };
    }
    envelope
}

/// How often a quorum queue has handed the message out before.
pub(super) fn earlier_deliveries(properties: &BasicProperties) -> Option<u32> {
    let (_, count) = headers(properties).find(|(name, _)| *name == "x-delivery-count")?;
    count.parse().ok()
}

/// Its partition, if that is the one of its key, in the form that the group's exchange routes by.
pub(super) fn checked_partition(properties: &BasicProperties, envelope: &Envelope) -> Option<u8> {
    let named = properties
        .headers()
        .as_ref()?
        .inner()
        .get(PARTITION_HEADER)?;
    let number = partition(envelope.attributes.get("subject")?);
    (named.as_long_string()?.as_bytes() == number.to_string().as_bytes()).then_some(number)
}

fn headers(properties: &BasicProperties) -> impl Iterator<Item = (&str, String)> {
    let headers = properties.headers().iter().flat_map(FieldTable::inner);
    headers.filter_map(|(name, value)| Some((name.as_str(), as_text(value)?)))
}

/// Other publishers send numbers and times as such. Tables and arrays have no text form.
fn as_text(value: &AMQPValue) -> Option<String> {
    Some(match value {
        AMQPValue::LongString(text) => String::from_utf8_lossy(text.as_bytes()).into_owned(),
        AMQPValue::ByteArray(bytes) => String::from_utf8_lossy(bytes.as_slice()).into_owned(),
        AMQPValue::ShortString(text) => text.to_string(),
        AMQPValue::Boolean(flag) => flag.to_string(),
        AMQPValue::ShortShortInt(number) => number.to_string(),
        AMQPValue::ShortShortUInt(number) => number.to_string(),
        AMQPValue::ShortInt(number) => number.to_string(),
        AMQPValue::ShortUInt(number) => number.to_string(),
        AMQPValue::LongInt(number) => number.to_string(),
        AMQPValue::LongUInt(number) => number.to_string(),
        AMQPValue::LongLongInt(number) => number.to_string(),
        AMQPValue::Timestamp(seconds) => {
            chrono::DateTime::from_timestamp((*seconds).try_into().ok()?, 0)?.to_rfc3339()
        }
        _ => return None,
    })
}
