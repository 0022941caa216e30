//! Held keys as an operator sees them.

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::HeldKeys;
use crate::db::{Row, RowId, all, list, sql};
use crate::history::{cut_page, page_size};
use crate::{Error, HoldCause, Position};

/// A key whose later events wait, and the pending event that they wait for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeldKey {
    /// The event's place in the outbox.
    pub id: Position,
    /// What to retry or discard the event by.
    pub event_id: Uuid,
    /// The aggregate's name.
    pub aggregate_type: String,
    /// The aggregate's id.
    pub aggregate_id: String,
    /// The event's name.
    pub event_type: String,
    /// The event's topic.
    pub topic: String,
    /// The kind of failure.
    pub cause: HoldCause,
    /// How often it was sent. One event of an unrouted topic is sent for all of them.
    pub attempts: u32,
    /// Why it was last not taken.
    pub last_error: String,
    /// Since when the key is held.
    pub held_at: DateTime<Utc>,
    /// When its next attempt is due.
    pub retry_at: DateTime<Utc>,
}

/// Which held keys to list. A new filter matches all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HeldFilter {
    after: Option<RowId>,
    aggregate_type: Option<String>,
    /// Never empty.
    aggregate_ids: Option<Vec<String>>,
    event_id: Option<Uuid>,
    limit: Option<u32>,
}

impl HeldFilter {
    /// The first 100 of all held keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only keys of this aggregate, such as `Order`.
    pub fn aggregate_type(mut self, name: impl Into<String>) -> Self {
        self.aggregate_type = Some(name.into());
        self
    }

    /// Only keys with this aggregate id.
    pub fn aggregate_id(self, id: impl Into<String>) -> Self {
        self.aggregate_ids(vec![id.into()])
    }

    /// Only keys with these aggregate ids, of which there must be some.
    pub(crate) fn aggregate_ids(mut self, ids: Vec<String>) -> Self {
        self.aggregate_ids = Some(ids);
        self
    }

    /// Only the key that this event holds.
    pub fn event_id(mut self, id: Uuid) -> Self {
        self.event_id = Some(id);
        self
    }

    /// Only keys that follow this one. See [`HeldPage::next`].
    pub fn after(mut self, id: Position) -> Self {
        self.after = Some(id.into_row());
        self
    }

    /// The size of the page, from 1 to 1,000. The default is 100.
    pub fn limit(mut self, keys: u32) -> Self {
        self.limit = Some(keys);
        self
    }
}

/// One page of held keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeldPage {
    /// The one with the oldest event first.
    pub keys: Vec<HeldKey>,
    /// What to pass to [`HeldFilter::after`] for the next page, if there is one.
    pub next: Option<Position>,
}

impl HeldKeys<'_> {
    pub async fn page(self, filter: &HeldFilter) -> Result<HeldPage, Error> {
        let limit = page_size(filter.limit)?;
        let matches = all([
            filter.after.map(|row| sql!("h.event_row > {row}")),
            (filter.aggregate_type.as_ref()).map(|name| sql!("@same(h.aggregate_type, {name})")),
            (filter.aggregate_ids.as_ref()).map(|ids| sql!("h.aggregate_id IN ({list(ids)})")),
            filter.event_id.map(|id| sql!("h.event_id = {id}")),
        ]);
        let select = sql!(
            "SELECT h.event_row, @text(h.event_id), h.aggregate_type, h.aggregate_id,
                 (SELECT e.event_type FROM outbox_events e WHERE e.id = h.event_row),
                 h.topic, h.cause, h.attempts, h.last_error, @micros(h.held_at), @micros(h.retry_at)
             FROM outbox_held_keys h WHERE {matches} ORDER BY h.event_row LIMIT {(limit + 1)}"
        );
        let read = |row: &mut Row| {
            let at = row.event_ref()?;
            Ok(HeldKey {
                id: Position::of(at.row),
                event_id: at.event_id,
                aggregate_type: row.text()?,
                aggregate_id: row.text()?,
                event_type: row.text()?,
                topic: row.text()?,
                cause: match &*row.text()? {
                    "unrouted" => HoldCause::Unrouted,
                    "overtaken" => HoldCause::Overtaken,
                    _ => HoldCause::Refused,
                },
                attempts: row.attempts()?,
                last_error: row.text()?,
                held_at: row.time()?,
                retry_at: row.time()?,
            })
        };
        let mut keys = self.0.query(select, read).await?;
        let next = cut_page(&mut keys, limit).map(|last| last.id);
        Ok(HeldPage { keys, next })
    }
}
