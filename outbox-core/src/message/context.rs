//! The request that events belong to: correlation, causation, trace context and extra headers.

use std::collections::BTreeMap;

use crate::Error;
use crate::text::NAME_LIMIT;

/// The most bytes in an event's context. It keeps the headers within one AMQP frame.
pub(crate) const HEADERS_LIMIT: usize = 16 * 1024;

/// The W3C trace context, as CloudEvents attributes and as plain headers.
pub(super) const TRACE: [&str; 2] = ["traceparent", "tracestate"];

/// Header names that carry our metadata, or that a broker acts on or rewrites. In lower case.
const RESERVED_PREFIXES: [&str; 7] = [
    "cloudevents_",
    "cloudevents:",
    "ce_",
    "x-delivery-",
    "x-death",
    "x-first-death-",
    "x-last-death-",
];
const RESERVED_NAMES: [&str; 8] = [
    "outbox-partition",
    "content-type",
    "cc",
    "bcc",
    "id",
    "eventtype",
    "x-acquired-count",
    "x-stream-offset",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Context {
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
    pub headers: BTreeMap<String, String>,
}

impl Context {
    /// The bytes that count towards [`HEADERS_LIMIT`].
    pub fn size(&self) -> usize {
        self.size_after(None)
    }

    /// The same with the ids of a cause in place of its own.
    pub fn size_after(&self, cause: Option<&Self>) -> usize {
        let ids = cause.unwrap_or(self);
        let ids = [
            &ids.correlation_id,
            &ids.causation_id,
            &ids.traceparent,
            &ids.tracestate,
        ];
        let ids = ids.into_iter().flatten().map(String::len);
        ids.chain(
            self.headers
                .iter()
                .map(|(name, value)| name.len() + value.len()),
        )
        .sum()
    }
}

/// Whether a header is ours or the broker's, and so not a user's.
pub fn is_reserved_header(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    RESERVED_NAMES.contains(&name.as_str())
        || RESERVED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

pub(crate) fn check_header_name(name: &str) -> Result<(), Error> {
    let reason = if name.is_empty() || name.len() > NAME_LIMIT {
        "it must be 1 to 255 bytes long"
    } else if !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        "it must be visible ASCII, with no spaces"
    } else if is_reserved_header(name) {
        "the outbox or the broker uses it"
    } else {
        return Ok(());
    };
    let shown = &name[..name.floor_char_boundary(60)];
    Err(Error::invalid(format!("the header name {shown:?}"), reason))
}

/// PostgreSQL cannot store a NUL in text.
pub(crate) fn checked_value(what: &str, value: String) -> Result<String, Error> {
    if value.contains('\0') {
        return Err(Error::invalid(what, "it holds a NUL character"));
    }
    Ok(value)
}
