//! Looking up events, in the outbox and its archive.

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::query::HistoryQuery;
use super::record::{EventRecord, Position};
use super::walk::History;
use crate::Error;
use crate::db::Db;

/// Which events to list or export. A new filter matches all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EventFilter {
    pub(super) query: HistoryQuery,
    pub(super) limit: Option<u32>,
}

impl EventFilter {
    /// All events, oldest first.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only events of this aggregate, such as `Order`.
    pub fn aggregate_type(mut self, name: impl Into<String>) -> Self {
        self.query.aggregate_type = Some(name.into());
        self
    }

    /// Only events with this aggregate id.
    pub fn aggregate_id(mut self, id: impl Into<String>) -> Self {
        self.query.aggregate_id = Some(id.into());
        self
    }

    /// Only events of this type, such as `OrderPaid`. Call it once for each type that is wanted.
    pub fn event_type(mut self, name: impl Into<String>) -> Self {
        self.query.event_types.insert(name.into());
        self
    }

    /// Only this event.
    pub fn event_id(mut self, id: Uuid) -> Self {
        self.query.event_id = Some(id);
        self
    }

    /// Only events with this correlation id.
    pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
        self.query.correlation_id = Some(id.into());
        self
    }

    /// Only the events that handlers of this one recorded.
    #[cfg(feature = "dashboard")]
    pub(crate) fn caused_by(mut self, id: Uuid) -> Self {
        self.query.causation_id = Some(id.to_string());
        self
    }

    /// Only events stored at this time or later.
    pub fn since(mut self, time: DateTime<Utc>) -> Self {
        self.query.since = Some(time);
        self
    }

    /// Only events stored before this time.
    pub fn until(mut self, time: DateTime<Utc>) -> Self {
        self.query.until = Some(time);
        self
    }

    /// Only pending events.
    pub fn pending(mut self) -> Self {
        self.query.pending = true;
        self
    }

    /// Lists the latest event first. An export refuses this.
    pub fn newest_first(mut self) -> Self {
        self.query.newest_first = true;
        self
    }

    /// Only events that follow this one in the chosen order. See [`EventPage::next`].
    pub fn after(mut self, id: Position) -> Self {
        self.query.after = Some(id.into_row().0);
        self
    }

    /// The size of the page, from 1 to 1,000. The default is 100. An export refuses this.
    pub fn limit(mut self, events: u32) -> Self {
        self.limit = Some(events);
        self
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        match self.query.since.zip(self.query.until) {
            Some((since, until)) if since >= until => {
                let reason = format!("it starts at {since} and ends at {until}");
                Err(Error::setting("the span of time", reason))
            }
            _ => Ok(()),
        }
    }
}

/// One page of events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EventPage {
    /// Fewer than were asked for at the end, and where payloads pass 4 MiB together.
    pub events: Vec<EventRecord>,
    /// What to pass to [`EventFilter::after`] for the next page, if there is one.
    pub next: Option<Position>,
}

impl EventPage {
    pub(crate) async fn read(db: &Db, filter: &EventFilter) -> Result<Self, Error> {
        filter.check()?;
        let limit = page_size(filter.limit)? as usize;
        let mut history = History::open(db, filter.query.clone()).await?;
        let rows = history.read(limit).await?;
        let events: Vec<_> = rows.into_iter().map(EventRecord::of).collect();
        let last = events.last().map(|event| event.id);
        Ok(Self {
            events,
            next: last.filter(|_| history.has_more()),
        })
    }
}

pub(crate) fn page_size(wanted: Option<u32>) -> Result<u32, Error> {
    match wanted.unwrap_or(100) {
        size @ 1..=1000 => Ok(size),
        size => Err(Error::setting(
            "the size of a page",
            format!("{size} is not between 1 and 1000"),
        )),
    }
}

/// Cuts what was read to the size of its page, and gives the page's last item if more follow.
pub(crate) fn cut_page<T>(items: &mut Vec<T>, size: u32) -> Option<&T> {
    let more = items.len() > size as usize;
    items.truncate(size as usize);
    items.last().filter(|_| more)
}
