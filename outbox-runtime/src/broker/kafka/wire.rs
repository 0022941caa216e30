//! Metadata as a record's key and CloudEvents headers, and back.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::IntoOpaque;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use uuid::Uuid;

use crate::broker::kafka_names::{PACKED_HEADERS, PREFIX};
use crate::broker::seam::Message;
use crate::message::{Envelope, is_reserved_header};

/// The record's time is that of sending. With the event's, retention could take a backlog at once.
pub(super) fn record<'a, T: IntoOpaque>(
    topic: &'a str,
    message: &'a Message,
    opaque: T,
) -> BaseRecord<'a, str, [u8], T> {
    let add = |headers: OwnedHeaders, (key, value): (&str, &str)| {
        headers.insert(Header {
            key,
            value: Some(value),
        })
    };
    let (meta, id) = (&message.meta, message.meta.event_id().to_string());
    let plain = [
        ("id", &*id),
        ("eventType", meta.event_type()),
        ("content-type", "application/json"),
    ];
    let headers = plain
        .into_iter()
        .chain(meta.plain_headers())
        .fold(OwnedHeaders::new_with_capacity(16), add);
    let headers = meta.attributes().fold(headers, |headers, (name, value)| {
        add(headers, (&[PREFIX, name].concat(), &value))
    });
    BaseRecord::with_opaque_to(topic, opaque)
        .key(meta.aggregate_id())
        .payload(&*message.payload)
        .headers(headers)
}

fn each<H: Headers>(headers: Option<&H>) -> impl Iterator<Item = Header<'_, &[u8]>> {
    // rdkafka panics on a name that is not UTF-8.
    let read = move |at| {
        catch_unwind(AssertUnwindSafe(|| headers?.try_get(at)))
            .ok()
            .flatten()
    };
    (0..headers.map_or(0, Headers::count)).filter_map(read)
}

/// The id that a consumer would go by.
pub(super) fn event_id(headers: Option<&impl Headers>) -> Option<Uuid> {
    let id = each(headers).find(|header| header.key.strip_prefix(PREFIX) == Some("id"))?;
    Uuid::try_parse_ascii(id.value?).ok()
}

pub(super) fn envelope(headers: Option<&impl Headers>) -> Envelope {
    let mut envelope = Envelope::default();
    for header in each(headers) {
        // Debezium sends a header with no value for each NULL.
        let Some(value) = header
            .value
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        else {
            continue;
        };
        if header.key == PACKED_HEADERS {
            let packed: BTreeMap<String, String> = serde_json::from_str(&value).unwrap_or_default();
            envelope.headers.extend(packed);
        } else if let Some(attribute) = header.key.strip_prefix(PREFIX) {
            envelope.attributes.insert(attribute.into(), value);
        } else {
            envelope.headers.insert(header.key.into(), value);
        }
    }
    envelope.headers.retain(|name, _| !is_reserved_header(name));
    envelope
}
