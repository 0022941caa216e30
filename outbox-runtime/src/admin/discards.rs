//! Listing what operators have discarded.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::Admin;
use crate::Error;
use crate::db::{Row, Schema, all, one_of, sql};
use crate::history::{cut_page, page_size};
use crate::inbox::EVERY_HANDLER;

/// The number of a discard in its database. Later discards have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct DiscardId(i64);

impl fmt::Display for DiscardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for DiscardId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse().map(Self)
    }
}

/// A held event or a parked message that an operator gave up on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DiscardedEvent {
    /// Its place among the discards.
    pub id: DiscardId,
    /// The group that had parked it. Missing for a held event, which some groups may have applied.
    pub group: Option<String>,
    /// The event's id.
    pub event_id: Uuid,
    /// The aggregate's name.
    pub aggregate_type: String,
    /// The aggregate's id.
    pub aggregate_id: String,
    /// The event's name.
    pub event_type: String,
    /// Why it was stuck.
    pub last_error: Option<String>,
    /// The operator's reason.
    pub reason: String,
    /// When it was discarded.
    pub discarded_at: DateTime<Utc>,
    /// The group's handlers that had applied it by then. Version 0.1 did not record them.
    pub applied_by: Vec<String>,
}

/// Which discards to list. A new filter matches all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DiscardFilter {
    group: Option<String>,
    aggregate_type: Option<String>,
    aggregate_id: Option<String>,
    /// Never empty.
    event_ids: Option<Vec<Uuid>>,
    after: Option<DiscardId>,
    limit: Option<u32>,
}

impl DiscardFilter {
    /// All of them, the latest first.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only messages that this group had parked.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Only events of this aggregate, such as `Order`.
    pub fn aggregate_type(mut self, name: impl Into<String>) -> Self {
        self.aggregate_type = Some(name.into());
        self
    }

    /// Only events with this aggregate id.
    pub fn aggregate_id(mut self, id: impl Into<String>) -> Self {
        self.aggregate_id = Some(id.into());
        self
    }

    /// Only this event.
    pub fn event_id(self, id: Uuid) -> Self {
        self.event_ids(vec![id])
    }

    /// Only these events, of which there must be some.
    pub(crate) fn event_ids(mut self, ids: Vec<Uuid>) -> Self {
        self.event_ids = Some(ids);
        self
    }

    /// Only those that follow a page, and so are older. See [`DiscardPage::next`].
    pub fn after(mut self, id: DiscardId) -> Self {
        self.after = Some(id);
        self
    }

    /// The size of the page, from 1 to 1,000. The default is 100.
    pub fn limit(mut self, discards: u32) -> Self {
        self.limit = Some(discards);
        self
    }
}

/// One page of discards.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DiscardPage {
    /// The latest first.
    pub discards: Vec<DiscardedEvent>,
    /// What to pass to [`DiscardFilter::after`] for the next page, if there is one.
    pub next: Option<DiscardId>,
}

impl Admin {
    /// One page of what was discarded, with when and why.
    ///
    /// ```no_run
    /// # async fn show(admin: outbox_runtime::Admin) -> Result<(), outbox_runtime::Error> {
    /// for gone in admin.discards(&outbox_runtime::DiscardFilter::new().group("billing")).await?.discards {
    ///     println!("{} {}: {}", gone.discarded_at, gone.event_id, gone.reason);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn discards(&self, filter: &DiscardFilter) -> Result<DiscardPage, Error> {
        let size = page_size(filter.limit)?;
        Schema::of(self.db()).format().await?;
        let matches = all([
            (filter.group.as_ref()).map(|name| sql!("consumer_group = {name}")),
            (filter.aggregate_type.as_ref()).map(|name| sql!("aggregate_type = {name}")),
            (filter.aggregate_id.as_ref()).map(|id| sql!("aggregate_id = {id}")),
            (filter.event_ids.clone()).map(|ids| sql!("event_id {one_of(ids)}")),
            filter.after.map(|id| sql!("id < {id.0}")),
        ]);
        // Where an index leads to a few rows, the database must not walk all of them in their order.
        let order = match filter.aggregate_id.is_some() || filter.event_ids.is_some() {
            true => sql!("id + 0"),
            false => sql!("id"),
        };
        let select = sql!(
            "SELECT id, consumer_group, @text(event_id), aggregate_type, aggregate_id, event_type, last_error, reason, @micros(discarded_at)
             FROM outbox_discards WHERE {matches} ORDER BY {order} DESC LIMIT {(size + 1)}"
        );
        let read = |row: &mut Row| {
            Ok(DiscardedEvent {
                id: DiscardId(row.int()?),
                group: row.opt_text()?,
                event_id: row.uuid()?,
                aggregate_type: row.text()?,
                aggregate_id: row.text()?,
                event_type: row.text()?,
                last_error: row.opt_text()?,
                reason: row.text()?,
                discarded_at: row.time()?,
                applied_by: Vec::new(),
            })
        };
        let mut discards = self.db().query(select, read).await?;
        let next = cut_page(&mut discards, size).map(|last| last.id);
        self.name_handlers(&mut discards).await?;
        Ok(DiscardPage { discards, next })
    }

    async fn name_handlers(&self, discards: &mut [DiscardedEvent]) -> Result<(), Error> {
        if discards.is_empty() {
            return Ok(());
        }
        let ids = one_of(discards.iter().map(|discard| discard.event_id));
        let select = sql!(
            "SELECT @text(event_id), consumer_group, handler FROM outbox_group_discards
             WHERE event_id {ids} AND handler <> {EVERY_HANDLER} ORDER BY handler"
        );
        let read = |row: &mut Row| Ok((row.uuid()?, row.opt_text()?, row.text()?));
        for (event_id, group, handler) in self.db().query(select, read).await? {
            let is_it = |it: &&mut DiscardedEvent| it.event_id == event_id && it.group == group;
            if let Some(discard) = discards.iter_mut().find(is_it) {
                discard.applied_by.push(handler);
            }
        }
        Ok(())
    }
}
