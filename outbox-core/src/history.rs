//! A row of `outbox_events` or its archive as metadata. Any program may have written it, so a
//! value that cannot be sent is reported beside the row and never fails the query.

use std::collections::BTreeMap;

use sea_orm::DbErr;

use crate::db::moving::FLAW;
use crate::db::{EventRef, Row, Sql, sql};
use crate::event::context::{Context, HEADERS_LIMIT, check_header_name};
use crate::message::Key;
use crate::{Metadata, topic_for};

/// Everything in a row but its payload.
#[derive(Clone, Debug)]
pub struct StoredEvent {
    pub at: EventRef,
    pub key: Key,
    pub topic: String,
    pub meta: Metadata,
    /// The bytes of its context and headers.
    pub headers_size: usize,
    /// Why it cannot be sent as it is.
    pub flaw: Option<String>,
}

/// The columns that [`read`] takes, from the table with the alias `e`.
pub fn columns() -> Sql {
    // One character more than fits, so that what is cut is over the limit. JSON's escapes take six.
    columns_cut_at(HEADERS_LIMIT + 1, HEADERS_LIMIT * 6 + 1)
}

/// The same with this many characters of each part of the context, and of the headers.
pub fn columns_cut_at(text: usize, json: usize) -> Sql {
    sql!(
        "@int(e.id), @text(e.event_id), e.aggregate_type, e.aggregate_id, e.event_type, @start(e.topic, 256),
         e.event_version, e.aggregate_version, @micros(e.created_at),
         @start(e.correlation_id, {text}), @start(e.causation_id, {text}),
         @start(e.traceparent, {text}), @start(e.tracestate, {text}), @start(e.headers, {json})"
    )
}

/// `source` is the service's name.
pub fn read(row: &mut Row, source: &str) -> Result<StoredEvent, DbErr> {
    let (at, key, event_type) = (row.event_ref()?, row.key()?, row.text()?);
    let topic = row.opt_text()?.filter(|topic| !topic.is_empty());
    let topic = topic.unwrap_or_else(|| topic_for(&key.aggregate_type, &event_type));
    let version = row.int()?;
    let (aggregate_version, time) = (row.opt_int()?, row.time()?);
    let mut context = Context {
        correlation_id: row.opt_text()?,
        causation_id: row.opt_text()?,
        traceparent: row.opt_text()?,
        tracestate: row.opt_text()?,
        headers: BTreeMap::new(),
    };
    let json = row.opt_text()?;
    let headers_size = context.size() + json.as_ref().map_or(0, String::len);
    let mut flaw = headers(json).map(|headers| context.headers = headers).err();
    if context.size() > HEADERS_LIMIT || headers_size > HEADERS_LIMIT * 6 {
        context = Context::default();
        flaw = Some(format!(
            "its headers are over the limit of {HEADERS_LIMIT} bytes"
        ));
    }
    let event_version = u32::try_from(version).ok().filter(|&version| version > 0);
    if event_version.is_none() {
        flaw = Some(format!(
            "its event_version is {version}, and must be from 1 to {}",
            u32::MAX
        ));
    }
    let meta = Metadata {
        event_id: at.event_id,
        source: source.to_owned(),
        aggregate_type: key.aggregate_type.clone(),
        aggregate_id: key.aggregate_id.clone(),
        event_type,
        event_version: event_version.unwrap_or(0),
        aggregate_version,
        time,
        context,
        attempt: 1,
    };
    Ok(StoredEvent {
        at,
        key,
        topic,
        meta,
        headers_size,
        flaw,
    })
}

fn headers(json: Option<String>) -> Result<BTreeMap<String, String>, String> {
    let Some(json) = json else {
        return Ok(BTreeMap::new());
    };
    // A move from a hand-made table stores a row that it could not map with the reason here.
    if json
        .strip_prefix('"')
        .is_some_and(|it| it.starts_with(FLAW))
    {
        return Err(serde_json::from_str(&json).unwrap_or(json));
    }
    let headers: Option<BTreeMap<String, String>> = serde_json::from_str(&json)
        .map_err(|error| format!("its headers must be a JSON object of strings: {error}"))?;
    let headers = headers.unwrap_or_default();
    for name in headers.keys() {
        check_header_name(name).map_err(|error| error.to_string())?;
    }
    Ok(headers)
}
