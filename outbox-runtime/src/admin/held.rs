//! Listing, retrying and discarding the events that the broker did not take.

use std::fmt;

use chrono::{DateTime, Utc};
use outbox_core::__private::store::{self, HeldQuery, HeldRow};
use serde::Serialize;
use uuid::Uuid;

use super::{Admin, Position, cut_page, discard_reason, page_size};
use crate::Error;

/// Why the relay holds a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HoldCause {
    /// The broker would not take the event, or it cannot be sent as it is.
    Refused,
    /// No queue takes its topic.
    Unrouted,
    /// Debezium passed it over and sent a later event of its key. It waits for an operator, whose
    /// retry sends it out of order.
    Overtaken,
}

impl fmt::Display for HoldCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Refused => "refused",
            Self::Unrouted => "unrouted",
            Self::Overtaken => "overtaken",
        })
    }
}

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
    /// The kind of trouble.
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
    query: HeldQuery,
    limit: Option<u32>,
}

impl HeldFilter {
    /// The first 100 of all held keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only keys of this aggregate, such as `Order`.
    pub fn aggregate_type(mut self, name: impl Into<String>) -> Self {
        self.query.aggregate_type = Some(name.into());
        self
    }

    /// Only keys with this aggregate id.
    pub fn aggregate_id(mut self, id: impl Into<String>) -> Self {
        self.query.aggregate_id = Some(id.into());
        self
    }

    /// Only the key that this event holds.
    pub fn event_id(mut self, id: Uuid) -> Self {
        self.query.event_id = Some(id);
        self
    }

    /// Only keys that follow this one. See [`HeldPage::next`].
    pub fn after(mut self, id: Position) -> Self {
        self.query.after = Some(id.into_row());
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

impl Admin {
    /// One page of the keys that relays hold, oldest event first. For those that consumers hold,
    /// see [`parked`](Self::parked).
    pub async fn held(&self, filter: &HeldFilter) -> Result<HeldPage, Error> {
        let limit = page_size(filter.limit)?;
        let rows = self.outbox.store().held(&filter.query, limit + 1).await?;
        let mut keys = Vec::from_iter(rows.into_iter().map(describe));
        let next = cut_page(&mut keys, limit).map(|last| last.id);
        Ok(HeldPage { keys, next })
    }

    /// Ends a held event's back-off. Gives `false` if it holds no key.
    pub async fn retry_held(&self, event_id: Uuid) -> Result<bool, Error> {
        let Some(row) = self.held_row(event_id).await? else {
            return Ok(false);
        };
        self.outbox.store().retry_held(&row).await?;
        self.outbox.wake_relays();
        Ok(true)
    }

    /// Gives up on a held event for good, and lets its key go on. The event moves to
    /// `outbox_discards` with the reason. Gives `false` if it holds no key.
    ///
    /// It is never sent again, but some groups may have it already: one full queue holds an event
    /// that the other queues took. It therefore stays in [`events`](Self::events) and in exports,
    /// marked as [discarded](super::EventRecord::discarded).
    pub async fn discard_held(&self, event_id: Uuid, reason: &str) -> Result<bool, Error> {
        let reason = discard_reason(reason)?;
        let Some(row) = self.held_row(event_id).await? else {
            return Ok(false);
        };
        let discarded = self.outbox.store().discard_held(&row, &reason).await?;
        self.outbox.wake_relays();
        Ok(discarded)
    }

    async fn held_row(&self, event_id: Uuid) -> Result<Option<HeldRow>, Error> {
        let filter = HeldFilter::new().event_id(event_id);
        Ok(self.outbox.store().held(&filter.query, 1).await?.pop())
    }
}

fn describe(row: HeldRow) -> HeldKey {
    HeldKey {
        id: Position::of(row.at.row),
        event_id: row.at.event_id,
        aggregate_type: row.key.aggregate_type,
        aggregate_id: row.key.aggregate_id,
        event_type: row.event_type,
        topic: row.topic,
        cause: match row.cause {
            store::HoldCause::Refused => HoldCause::Refused,
            store::HoldCause::Unrouted => HoldCause::Unrouted,
            store::HoldCause::Overtaken => HoldCause::Overtaken,
        },
        attempts: row.attempts,
        last_error: row.last_error,
        held_at: row.held_at,
        retry_at: row.retry_at,
    }
}
