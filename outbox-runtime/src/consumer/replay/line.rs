//! Reading the lines of an export.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::{DateTime, Utc};
use outbox_core::Metadata;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader};
use uuid::Uuid;

use crate::Error;
use crate::history::LINE_LIMIT;
use crate::history::mark::Mark;
use crate::message::Envelope;

/// A batch ends at either.
const BATCH_LINES: usize = 1000;
const BATCH_BYTES: u64 = 4 << 20;

pub(super) struct Event {
    /// From 1.
    pub line: u64,
    /// In its producer's outbox.
    pub id: i64,
    /// Missing in an export of version 0.1.
    pub mark: Option<Mark>,
    /// By the producer, while it was held.
    pub discarded: bool,
    /// Set by hand, since a line cannot be removed.
    pub skip: bool,
    pub meta: Metadata,
    pub payload: Vec<u8>,
    /// Why the export does not have it whole.
    pub flaw: Option<String>,
}

/// What a replay needs of an [`EventRecord`](crate::EventRecord).
#[derive(Deserialize)]
struct Line<'a> {
    #[serde(default)]
    id: i64,
    export: Option<Mark>,
    discarded: Option<IgnoredAny>,
    #[serde(default)]
    skip: bool,
    event_id: Uuid,
    source: String,
    aggregate_type: String,
    aggregate_id: String,
    event_type: String,
    event_version: u32,
    aggregate_version: Option<i64>,
    created_at: DateTime<Utc>,
    correlation_id: Option<String>,
    causation_id: Option<String>,
    traceparent: Option<String>,
    tracestate: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
    payload_text: Option<String>,
    payload_bytes: Option<Vec<u8>>,
    payload_omitted: Option<u64>,
    flaw: Option<String>,
}

fn even_null<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(json).map(Some)
}

pub(super) struct Lines<'a> {
    path: &'a Path,
    input: BufReader<File>,
    lines: u64,
    pub bytes: u64,
    /// On a second reading, where the first one ended.
    end: Option<u64>,
}

impl<'a> Lines<'a> {
    pub async fn open(path: &'a Path) -> Result<Self, Error> {
        let file = open_seekable(path).await.map_err(Error::io(path))?;
        Ok(Self {
            path,
            input: BufReader::with_capacity(1 << 16, file),
            lines: 0,
            bytes: 0,
            end: None,
        })
    }

    /// Goes back to the start, to read as far as before and no further.
    pub async fn again(mut self) -> Result<Self, Error> {
        self.input.rewind().await.map_err(Error::io(self.path))?;
        Ok(Self {
            lines: 0,
            bytes: 0,
            end: Some(self.bytes),
            ..self
        })
    }

    /// The next events, and none only at the end.
    pub async fn batch(&mut self) -> Result<Vec<Event>, Error> {
        let (mut batch, mut text, full) = (Vec::new(), Vec::new(), self.bytes + BATCH_BYTES);
        while batch.is_empty() || (batch.len() < BATCH_LINES && self.bytes < full) {
            text.clear();
            let left = self.end.map(|end| end - self.bytes);
            let most = left.unwrap_or(u64::MAX).min(LINE_LIMIT + 1);
            let mut limited = (&mut self.input).take(most);
            match limited
                .read_until(b'\n', &mut text)
                .await
                .map_err(Error::io(self.path))?
            {
                0 if left > Some(0) => {
                    return Err(Error::replay("the file was cut short during the replay"));
                }
                0 => break,
                size => (self.lines, self.bytes) = (self.lines + 1, self.bytes + size as u64),
            }
            let line = self.lines;
            batch.extend(parse(line, &text).map_err(|reason| Error::replay_at(line, &reason))?);
        }
        Ok(batch)
    }
}

/// A replay reads its input twice, so what comes through a pipe is saved first.
async fn open_seekable(path: &Path) -> std::io::Result<File> {
    let mut file = File::open(path).await?;
    if file.metadata().await?.is_file() {
        return Ok(file);
    }
    let mut copy = File::from_std(tempfile::tempfile()?);
    tokio::io::copy(&mut file, &mut copy).await?;
    copy.flush().await?;
    copy.rewind().await?;
    Ok(copy)
}

fn parse(number: u64, text: &[u8]) -> Result<Option<Event>, String> {
    if text.len() as u64 > LINE_LIMIT {
        return Err("it is longer than the limit of 64 MiB".into());
    }
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err("the file is UTF-16: save it as UTF-8".into());
    }
    let text = text
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(text)
        .trim_ascii();
    if text.is_empty() {
        return Ok(None);
    }
    let line: Line = serde_json::from_slice(text)
        .map_err(|error| format!("it is not a whole line of `outbox export`: {error}"))?;
    let attributes = [
        ("id", Some(line.event_id.to_string())),
        ("source", Some(line.source)),
        ("aggregatetype", Some(line.aggregate_type)),
        ("subject", Some(line.aggregate_id)),
        ("type", Some(line.event_type)),
        ("eventversion", Some(line.event_version.to_string())),
        (
            "aggregateversion",
            line.aggregate_version.map(|version| version.to_string()),
        ),
        ("time", Some(line.created_at.to_rfc3339())),
        ("correlationid", line.correlation_id),
        ("causationid", line.causation_id),
        ("traceparent", line.traceparent),
        ("tracestate", line.tracestate),
    ];
    let given = attributes
        .into_iter()
        .filter_map(|(name, value)| Some((name.into(), value?)));
    let envelope = Envelope {
        attributes: given.collect(),
        headers: line.headers,
    };
    let text = line
        .payload
        .map(|json| json.get().to_owned())
        .or(line.payload_text);
    let too_large = |size| format!("its payload of {size} bytes was too large to export");
    let flaw = line.payload_omitted.map(too_large).or(line.flaw);
    Ok(Some(Event {
        line: number,
        id: line.id,
        mark: line.export,
        discarded: line.discarded.is_some(),
        // It could not be sent, and was then given up.
        skip: line.skip || flaw.is_some() && line.discarded.is_some(),
        flaw,
        meta: envelope.read().map_err(|error| error.to_string())?,
        payload: text
            .map(String::into_bytes)
            .or(line.payload_bytes)
            .ok_or("it has no payload")?,
    }))
}
