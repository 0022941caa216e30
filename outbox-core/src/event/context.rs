//! The request that events belong to: correlation, causation, trace context and extra headers.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::Error;
use crate::text::NAME_LIMIT;

/// The most bytes in an event's context. It keeps the headers within one AMQP frame.
pub(crate) const HEADERS_LIMIT: usize = 16 * 1024;

/// The W3C trace context, as CloudEvents attributes and as plain headers.
pub(crate) const TRACE: [&str; 2] = ["traceparent", "tracestate"];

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
        let ids = [
            &self.correlation_id,
            &self.causation_id,
            &self.traceparent,
            &self.tracestate,
        ];
        let ids = ids.into_iter().flatten().map(String::len);
        let headers = self.headers.iter();
        ids.chain(headers.map(|(name, value)| name.len() + value.len()))
            .sum()
    }

    /// What an event gets that has a cause of its own: the cause's ids, and these headers.
    pub fn after<'a>(&'a self, cause: Option<&'a Self>) -> Cow<'a, Self> {
        match cause {
            None => Cow::Borrowed(self),
            Some(cause) if self.headers.is_empty() => Cow::Borrowed(cause),
            Some(cause) => Cow::Owned(Self {
                headers: self.headers.clone(),
                ..cause.clone()
            }),
        }
    }

    pub fn set_correlation_id(&mut self, id: String) -> Result<(), Error> {
        self.correlation_id = Some(checked_value("the correlation id", id)?);
        Ok(())
    }

    pub fn set_trace(&mut self, parent: &str, state: Option<&str>) -> Result<(), Error> {
        let checked = |text: &str| checked_value("the trace context", text.into());
        (self.traceparent, self.tracestate) =
            (Some(checked(parent)?), state.map(checked).transpose()?);
        Ok(())
    }

    pub fn set_header(&mut self, name: String, value: String) -> Result<(), Error> {
        check_header_name(&name)?;
        let value = checked_value(&format!("header {name}"), value)?;
        self.headers.insert(name, value);
        Ok(())
    }

    /// The headers as they are stored.
    pub fn headers_json(&self) -> Option<String> {
        let headers = Some(&self.headers).filter(|headers| !headers.is_empty());
        headers.and_then(|headers| serde_json::to_string(headers).ok())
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
fn checked_value(what: &str, value: String) -> Result<String, Error> {
    if value.contains('\0') {
        return Err(Error::invalid(what, "it holds a NUL character"));
    }
    Ok(value)
}
