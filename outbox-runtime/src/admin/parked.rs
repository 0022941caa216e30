//! Listing, retrying and discarding the messages that consumers have parked.

use std::collections::BTreeMap;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use chrono::{DateTime, Utc};
use outbox_core::__private::store::{ParkedQuery, ParkedRow, RowId, Stage, Trouble};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Admin, cut_page, discard_reason, page_size};
use crate::Error;

/// The number of a parked message in its database. Later messages have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ParkedId(i64);

impl fmt::Display for ParkedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for ParkedId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse().map(Self)
    }
}

/// What a parked message is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ParkedState {
    /// Its turn: it has not been tried.
    Waiting,
    /// Its next attempt, or the end of the one that is running.
    Retrying,
    /// A deploy that knows its version, or has its handler.
    TooNew,
    /// An operator.
    Dead,
}

impl ParkedState {
    fn stages(self) -> &'static [Stage] {
        match self {
            Self::Waiting => &[Stage::Waiting],
            Self::Retrying => &[Stage::Retrying, Stage::Running, Stage::Suspect],
            Self::TooNew => &[Stage::TooNew],
            Self::Dead => &[Stage::Dead],
        }
    }

    fn of(stage: Stage) -> Self {
        let mut others = [Self::Waiting, Self::TooNew, Self::Dead].into_iter();
        let found = others.find(|state| state.stages().contains(&stage));
        found.unwrap_or(Self::Retrying)
    }
}

impl fmt::Display for ParkedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Retrying => "retrying",
            Self::TooNew => "too new",
            Self::Dead => "dead",
        })
    }
}

/// A message that a group has taken from the broker and not yet applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ParkedMessage {
    /// What to retry or discard it by.
    pub id: ParkedId,
    /// The group that parked it.
    pub group: String,
    /// The event's id. A message that came without one was given a new one.
    pub event_id: Uuid,
    /// The aggregate's name. Empty if the message did not say.
    pub aggregate_type: String,
    /// The aggregate's id. Empty if the message did not say.
    pub aggregate_id: String,
    /// The event's name. Empty if the message did not say.
    pub event_type: String,
    /// What it is waiting for.
    pub state: ParkedState,
    /// Whether later events of its key wait for it.
    pub holds_key: bool,
    /// The attempts that it has used.
    pub attempts: u32,
    /// The handler that failed last.
    pub handler: Option<String>,
    /// Why it was last not applied.
    pub last_error: Option<String>,
    /// When it was parked.
    pub parked_at: DateTime<Utc>,
    /// When it is due. Missing if it is dead, or behind another message.
    pub retry_at: Option<DateTime<Utc>>,
}

/// A parked message as it arrived.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ParkedContent {
    /// Its CloudEvents attributes, without the broker's prefix.
    pub attributes: BTreeMap<String, String>,
    /// Its other headers.
    pub headers: BTreeMap<String, String>,
    /// Its body, which need not be JSON or even text. Its JSON form is that of
    /// [`EventRecord::payload`](super::EventRecord::payload).
    #[serde(flatten, serialize_with = "super::record::exactly")]
    pub payload: Vec<u8>,
}

/// Which parked messages to list. A new filter matches all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ParkedFilter {
    query: ParkedQuery,
    limit: Option<u32>,
}

impl ParkedFilter {
    /// The first 100 of all parked messages.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only the message with this number.
    pub fn id(mut self, id: ParkedId) -> Self {
        self.query.row = Some(RowId(id.0));
        self
    }

    /// Only this group's.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.query.group = Some(group.into());
        self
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

    /// Only this event.
    pub fn event_id(mut self, id: Uuid) -> Self {
        self.query.event_id = Some(id);
        self
    }

    /// Only those in this state.
    pub fn state(mut self, state: ParkedState) -> Self {
        self.query.stages = state.stages();
        self
    }

    /// Leaves out those that only wait behind another, and so have no reason of their own.
    pub fn tried(mut self) -> Self {
        self.query.tried = true;
        self
    }

    /// Only messages that follow this one. See [`ParkedPage::next`].
    pub fn after(mut self, id: ParkedId) -> Self {
        self.query.after = Some(RowId(id.0));
        self
    }

    /// The size of the page, from 1 to 1,000. The default is 100.
    pub fn limit(mut self, messages: u32) -> Self {
        self.limit = Some(messages);
        self
    }
}

/// One page of parked messages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ParkedPage {
    /// In the order in which they were parked.
    pub messages: Vec<ParkedMessage>,
    /// What to pass to [`ParkedFilter::after`] for the next page, if there is one.
    pub next: Option<ParkedId>,
}

impl Admin {
    /// One page of parked messages.
    pub async fn parked(&self, filter: &ParkedFilter) -> Result<ParkedPage, Error> {
        let limit = page_size(filter.limit)?;
        let rows = self.outbox.store().parked(&filter.query, limit + 1).await?;
        let mut messages = Vec::from_iter(rows.into_iter().map(describe));
        let next = cut_page(&mut messages, limit).map(|last| last.id);
        Ok(ParkedPage { messages, next })
    }

    /// The headers and the body of a message, or `None` if it is not parked.
    pub async fn parked_content(&self, id: ParkedId) -> Result<Option<ParkedContent>, Error> {
        let content = self.outbox.store().parked_content(RowId(id.0)).await?;
        Ok(content.map(|(envelope, payload)| ParkedContent {
            attributes: envelope.attributes,
            headers: envelope.headers,
            payload,
        }))
    }

    /// The handlers that have applied a parked message. Each commits by itself, so a discard leaves
    /// their effects in place.
    ///
    /// ```no_run
    /// # async fn ask(admin: outbox_runtime::Admin) -> Result<(), outbox_runtime::Error> {
    /// for message in admin.parked(&Default::default()).await?.messages {
    ///     println!("{}: {:?}", message.event_id, admin.applied_by(&message).await?);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn applied_by(&self, message: &ParkedMessage) -> Result<Vec<String>, Error> {
        let record = self.store().inbox_record(&message.group, message.event_id);
        Ok(record.await?.applied_by)
    }

    /// Ends a message's back-off, or gives a dead one a new set of attempts. It still runs after
    /// the older messages of its key. Gives `false` if it is not parked.
    pub async fn retry_parked(&self, id: ParkedId) -> Result<bool, Error> {
        let Some(row) = self.parked_row(id).await? else {
            return Ok(false);
        };
        self.outbox.store().retry_parked(&row).await?;
        Ok(true)
    }

    /// Gives up on a message for good, and lets its key go on. The message and the reason are kept
    /// in `outbox_discards`, and a duplicate is ignored. Gives `false` if it is not parked.
    ///
    /// What some handlers have [applied](Self::applied_by) stays, and a replay applies it again.
    ///
    /// While a handler is running for its key, this waits for some seconds and then fails.
    pub async fn discard_parked(&self, id: ParkedId, reason: &str) -> Result<bool, Error> {
        let reason = discard_reason(reason)?;
        let Some(row) = self.parked_row(id).await? else {
            return Ok(false);
        };
        let store = self.outbox.store();
        let is_busy = |error: &outbox_core::Error| store.trouble_in(error) == Trouble::Contention;
        let pauses = ConstantBuilder::new()
            .with_delay(Duration::from_millis(300))
            .with_max_times(if store.has_one_writer() { 0 } else { 10 });
        let discard = || store.discard_parked(&row, &reason);
        match discard.retry(pauses).when(is_busy).await {
            Err(error) if is_busy(&error) => Err(Error::KeyBusy),
            ended => Ok(ended?),
        }
    }

    async fn parked_row(&self, id: ParkedId) -> Result<Option<ParkedRow>, Error> {
        let filter = ParkedFilter::new().id(id);
        Ok(self.outbox.store().parked(&filter.query, 1).await?.pop())
    }
}

fn describe(row: ParkedRow) -> ParkedMessage {
    ParkedMessage {
        id: ParkedId(row.row.0),
        group: row.group,
        event_id: row.event_id,
        aggregate_type: row.key.aggregate_type,
        aggregate_id: row.key.aggregate_id,
        event_type: row.event_type,
        state: ParkedState::of(row.stage),
        holds_key: !row.set_aside,
        attempts: row.attempts,
        handler: row.handler,
        last_error: row.last_error,
        parked_at: row.parked_at,
        retry_at: row.retry_at,
    }
}
