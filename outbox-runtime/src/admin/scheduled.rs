//! Listing the events that wait for their time.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::{Serialize, Serializer};
use uuid::Uuid;

use super::Admin;
use crate::Error;
use crate::db::{Micros, Row, Schema, all, sql};
use crate::history::{cut_page, exactly, page_size};

/// A listing leaves out payloads above this size.
const PAYLOAD_SHOWN: usize = 16 << 10;

/// An event that waits for its time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScheduledEvent {
    /// The id that it will go with.
    pub event_id: Uuid,
    /// The aggregate's name.
    pub aggregate_type: String,
    /// The aggregate's id.
    pub aggregate_id: String,
    /// The name that it was scheduled under.
    pub name: String,
    /// The event's name.
    pub event_type: String,
    /// When it goes.
    pub due_at: DateTime<Utc>,
    /// When it was scheduled.
    pub scheduled_at: DateTime<Utc>,
    /// The request that it belongs to.
    pub correlation_id: Option<String>,
    /// Its extra headers.
    pub headers: BTreeMap<String, String>,
    /// Its JSON.
    #[serde(flatten, serialize_with = "exactly")]
    pub payload: Vec<u8>,
    /// The size of a payload above 16 KiB, in which case `payload` is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_omitted: Option<u64>,
}

/// Where a page of scheduled events ends. It can be shown and parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduledPosition(Micros, Uuid);

impl fmt::Display for ScheduledPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0.0, self.1)
    }
}

impl FromStr for ScheduledPosition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = text.trim().split_once('.');
        let read =
            parts.and_then(|(time, id)| Some(Self(Micros(time.parse().ok()?), id.parse().ok()?)));
        read.ok_or_else(|| {
            Error::setting(
                "the position",
                "it is not one that a page of scheduled events gave",
            )
        })
    }
}

impl Serialize for ScheduledPosition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Which scheduled events to list. A new filter matches all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ScheduledFilter {
    aggregate_type: Option<String>,
    aggregate_id: Option<String>,
    name: Option<String>,
    event_id: Option<Uuid>,
    after: Option<ScheduledPosition>,
    limit: Option<u32>,
}

impl ScheduledFilter {
    /// All of them, the earliest first.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of this aggregate, such as `Invoice`.
    pub fn aggregate_type(mut self, name: impl Into<String>) -> Self {
        self.aggregate_type = Some(name.into());
        self
    }

    /// Only those with this aggregate id.
    pub fn aggregate_id(mut self, id: impl Into<String>) -> Self {
        self.aggregate_id = Some(id.into());
        self
    }

    /// Only those that were scheduled under this name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Only the one that will go with this id.
    pub fn event_id(mut self, id: Uuid) -> Self {
        self.event_id = Some(id);
        self
    }

    /// Only those that follow a page. See [`ScheduledPage::next`].
    pub fn after(mut self, position: ScheduledPosition) -> Self {
        self.after = Some(position);
        self
    }

    /// The size of the page, from 1 to 1,000. The default is 100.
    pub fn limit(mut self, events: u32) -> Self {
        self.limit = Some(events);
        self
    }
}

/// One page of scheduled events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScheduledPage {
    /// The earliest first.
    pub events: Vec<ScheduledEvent>,
    /// What to pass to [`ScheduledFilter::after`] for the next page, if there is one.
    pub next: Option<ScheduledPosition>,
}

impl Admin {
    /// One page of the events that wait for their time.
    ///
    /// ```no_run
    /// # async fn show(admin: outbox_runtime::Admin) -> Result<(), outbox_runtime::Error> {
    /// for event in admin.scheduled(&outbox_runtime::ScheduledFilter::new().name("dunning")).await?.events {
    ///     println!("{} {}", event.due_at, event.aggregate_id);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn scheduled(&self, filter: &ScheduledFilter) -> Result<ScheduledPage, Error> {
        let size = page_size(filter.limit)?;
        Schema::of(self.db()).format().await?;
        let matches = all([
            (filter.aggregate_type.as_ref()).map(|name| sql!("aggregate_type = {name}")),
            (filter.aggregate_id.as_ref()).map(|id| sql!("aggregate_id = {id}")),
            (filter.name.as_ref()).map(|name| sql!("name = {name}")),
            filter.event_id.map(|id| sql!("event_id = {id}")),
            (filter.after).map(|ScheduledPosition(time, id)| {
                sql!("due_at >= {time} AND (due_at > {time} OR event_id > {id})")
            }),
        ]);
        let select = sql!(
            "SELECT @text(event_id), aggregate_type, aggregate_id, name, event_type, due_at, scheduled_at, correlation_id,
                 @text(headers), @payload_size(e), CASE WHEN @payload_size(e) <= {PAYLOAD_SHOWN} THEN @payload(e) END
             FROM outbox_scheduled_events e WHERE {matches} ORDER BY e.due_at, e.event_id LIMIT {(size + 1)}"
        );
        let read = |row: &mut Row| {
            Ok(ScheduledEvent {
                event_id: row.uuid()?,
                aggregate_type: row.text()?,
                aggregate_id: row.text()?,
                name: row.text()?,
                event_type: row.text()?,
                due_at: row.time()?,
                scheduled_at: row.time()?,
                correlation_id: row.opt_text()?,
                headers: serde_json::from_str(&row.text()?).unwrap_or_default(),
                payload_omitted: Some(row.count()?).filter(|size| *size > PAYLOAD_SHOWN as u64),
                payload: row.opt_text_bytes()?.unwrap_or_default(),
            })
        };
        let mut events = self.db().query(select, read).await?;
        let next = cut_page(&mut events, size)
            .map(|last| ScheduledPosition(Micros::at(last.due_at), last.event_id));
        Ok(ScheduledPage { events, next })
    }
}
