//! Metadata as the headers of CloudEvents' binding for NATS and back, and the subjects of acknowledgements.

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use outbox_core::Metadata;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::names::{Durable, Names};
use super::window::Position;
use crate::group::{Shard, Shards};
use crate::message::{Envelope, is_reserved_header};

const PREFIX: &str = "ce-";

/// It begins the headers that command the server. NATS 2.9 finds those anywhere, even within a value.
const SERVERS: &str = "Nats-";

/// What the binding percent-encodes in an attribute, beside all that is not ASCII.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// Fails with the reason why NATS cannot carry one of them as it is.
pub(super) fn headers(meta: &Metadata) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Msg-Id", meta.event_id().to_string());
    headers.insert("content-type", "application/json");
    headers.insert("ce-datacontenttype", "application/json");
    for (name, value) in meta.attributes() {
        let mut value = utf8_percent_encode(&value, ENCODED).to_string();
        if value.contains(SERVERS) {
            value = value.replace(SERVERS, "%4Eats-");
        }
        headers.insert([PREFIX, name].concat(), value);
    }
    for (name, value) in meta.plain_headers() {
        let refuse = |why| format!("NATS cannot carry its header {name:?}: {why}");
        if is_prefixed(name, PREFIX) || is_prefixed(name, SERVERS) {
            return Err(refuse("CloudEvents or the server uses such names"));
        } else if name.contains(SERVERS) || value.contains(SERVERS) {
            return Err(refuse("the server would take `Nats-` in it for a command"));
        } else if value.trim() != value {
            return Err(refuse("its value begins or ends with white space"));
        }
        headers.insert(
            (name.parse::<HeaderName>()).map_err(|_| refuse("its name is not valid there"))?,
            (value.parse::<HeaderValue>()).map_err(|_| refuse("its value has a line break"))?,
        );
    }
    Ok(headers)
}

pub(super) fn envelope(headers: Option<&HeaderMap>) -> Envelope {
    let all = headers.into_iter().flat_map(HeaderMap::iter);
    sort(all.filter_map(|(name, values)| Some((name.as_ref(), values.last()?.as_str()))))
}

/// From the lines that the stream has stored. The first is the protocol's name.
pub(super) fn stored_envelope(block: &[u8]) -> Envelope {
    let block = String::from_utf8_lossy(block);
    let lines = block.split("\r\n").skip(1);
    sort(lines.filter_map(|line| {
        line.split_once(':')
            .map(|(name, value)| (name, value.trim()))
    }))
}

fn sort<'a>(headers: impl Iterator<Item = (&'a str, &'a str)>) -> Envelope {
    let mut envelope = Envelope::default();
    for (name, value) in headers {
        if is_prefixed(name, PREFIX) {
            let (name, value) = (&name[PREFIX.len()..], percent_decode_str(value));
            (envelope.attributes)
                .insert(name.to_ascii_lowercase(), value.decode_utf8_lossy().into());
        } else if !is_prefixed(name, SERVERS) && !is_reserved_header(name) {
            envelope.headers.insert(name.into(), value.into());
        }
    }
    envelope
}

fn is_prefixed(name: &str, prefix: &str) -> bool {
    (name.get(..prefix.len())).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

pub(super) fn shard(envelope: &Envelope, shards: Shards) -> Shard {
    shards.of(envelope
        .attributes
        .get("subject")
        .map_or("", String::as_str))
}

/// From `$JS.ACK.STREAM.CONSUMER.COUNT.SEQ.DELIVERY.TIME.PENDING`. A longer one has two more words after `ACK`.
pub(super) fn position(ack_subject: &str) -> Option<Position> {
    let words = Vec::from_iter(ack_subject.strip_prefix("$JS.ACK.")?.split('.'));
    let seq = if words.len() == 7 { 3 } else { 5 };
    Some(Position {
        stream: words.get(seq)?.parse().ok()?,
        delivery: words.get(seq + 1)?.parse().ok()?,
    })
}

/// A message that was read from the stream itself brings none.
pub(super) fn ack_subject(names: &Names, durable: &Durable, at: Position) -> String {
    let (stream, consumer) = (&names.stream, &durable.name);
    format!(
        "$JS.ACK.{stream}.{consumer}.1.{}.{}.0.0",
        at.stream, at.delivery
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_read_from_both_forms_of_the_subject() {
        let expected = Position {
            stream: 70,
            delivery: 8,
        };
        for subject in ["$JS.ACK.S.c.1.70.8.99.0", "$JS.ACK._.H.S.c.1.70.8.99.0.x"] {
            assert_eq!(position(subject), Some(expected));
        }
        assert_eq!(position("$JS.ACK.S.c"), None);
    }
}
