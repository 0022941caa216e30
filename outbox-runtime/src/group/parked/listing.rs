//! Parked messages as an operator sees them.

use std::collections::BTreeMap;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{State, read_envelope};
use crate::Error;
use crate::db::{Db, Raw, Row, Sql, all, list, one_of, sql};
use crate::history::{cut_page, page_size};
use crate::message::{Envelope, Key};

/// The conditions of two partial indexes. The second half of each always holds, and hides its index from consumers' statements.
const IS_TRIED: Raw = Raw("state <> 'waiting' AND attempts >= 0");
pub(crate) const IS_DEAD: Raw = Raw("state = 'dead' AND attempts >= 0");

/// The number of a parked message in its database. Later messages have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ParkedId(pub(super) i64);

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
    fn stored(self) -> &'static [State] {
        match self {
            Self::Waiting => &[State::Waiting],
            Self::Retrying => &[
                State::Retrying,
                State::Slow,
                State::Postponed,
                State::Running,
                State::Suspect,
            ],
            Self::TooNew => &[State::TooNew],
            Self::Dead => &[State::Dead],
        }
    }

    fn of(state: State) -> Self {
        let mut others = [Self::Waiting, Self::TooNew, Self::Dead].into_iter();
        let found = others.find(|it| it.stored().contains(&state));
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
    /// [`EventRecord::payload`](crate::EventRecord::payload).
    #[serde(flatten, serialize_with = "crate::history::exactly")]
    pub payload: Vec<u8>,
}

/// Which parked messages to list. A new filter matches all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ParkedFilter {
    id: Option<ParkedId>,
    after: Option<ParkedId>,
    group: Option<String>,
    aggregate_type: Option<String>,
    aggregate_id: Option<String>,
    /// Never empty.
    event_ids: Option<Vec<Uuid>>,
    handler: Option<String>,
    error: Option<String>,
    state: Option<ParkedState>,
    tried: bool,
    limit: Option<u32>,
}

impl ParkedFilter {
    /// The first 100 of all parked messages.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only the message with this number.
    pub fn id(mut self, id: ParkedId) -> Self {
        self.id = Some(id);
        self
    }

    /// Only this group's.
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

    /// Only those for which this handler failed last. An empty name matches those that name none.
    pub fn handler(mut self, name: impl Into<String>) -> Self {
        self.handler = Some(name.into());
        self
    }

    /// Only those whose last error is exactly this text.
    pub fn error(mut self, text: impl Into<String>) -> Self {
        self.error = Some(text.into());
        self
    }

    /// Only those in this state.
    pub fn state(mut self, state: ParkedState) -> Self {
        self.state = Some(state);
        self
    }

    /// Leaves out those that only wait behind another, and so have no reason of their own.
    pub fn tried(mut self) -> Self {
        self.tried = true;
        self
    }

    /// Only messages that follow this one. See [`ParkedPage::next`].
    pub fn after(mut self, id: ParkedId) -> Self {
        self.after = Some(id);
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

impl ParkedMessage {
    pub(super) fn key(&self) -> Key {
        Key {
            aggregate_type: self.aggregate_type.clone(),
            aggregate_id: self.aggregate_id.clone(),
        }
    }
}

impl ParkedPage {
    pub(crate) async fn read(db: &Db, filter: &ParkedFilter) -> Result<Self, Error> {
        let limit = page_size(filter.limit)?;
        let matches = all([
            filter.after.map(|id| sql!("id > {id.0}")),
            filter.id.map(|id| sql!("id = {id.0}")),
            (filter.group.as_ref()).map(|name| sql!("@same(consumer_group, {name})")),
            (filter.aggregate_type.as_ref()).map(|name| sql!("@same(aggregate_type, {name})")),
            (filter.aggregate_id.as_ref()).map(|id| sql!("@same(aggregate_id, {id})")),
            (filter.event_ids.clone()).map(|ids| sql!("event_id {one_of(ids)}")),
            (filter.handler.as_ref()).map(|name| sql!("COALESCE(handler, '') = {name}")),
            (filter.error.as_ref()).map(|text| sql!("@same(COALESCE(last_error, ''), {text})")),
            filter.state.map(|state| match state {
                ParkedState::Dead => sql!("{IS_DEAD}"),
                _ => sql!("state IN ({list(state.stored().iter().map(|it| it.name()))})"),
            }),
            (filter.tried
                || matches!(
                    filter.state,
                    Some(ParkedState::Retrying | ParkedState::TooNew)
                ))
            .then(|| sql!("{IS_TRIED}")),
        ]);
        // With stale statistics, each page would sort all that follow it, or walk all to find a few.
        let (plan, order) = match filter.event_ids.is_none() && filter.aggregate_id.is_none() {
            true => (sql!("@prefer_indexes"), sql!("id")),
            false => (Sql::default(), sql!("id + 0")),
        };
        let select = sql!(
            "{plan} SELECT id, consumer_group, @text(event_id), aggregate_type, aggregate_id, event_type, state, set_aside,
                 attempts, handler, last_error, @micros(parked_at), @micros(retry_at)
             FROM outbox_parked_messages WHERE {matches} ORDER BY {order} LIMIT {(limit + 1)}"
        );
        let read = |row: &mut Row| {
            Ok(ParkedMessage {
                id: ParkedId(row.int()?),
                group: row.text()?,
                event_id: row.uuid()?,
                aggregate_type: row.text()?,
                aggregate_id: row.text()?,
                event_type: row.text()?,
                state: ParkedState::of(State::read(row)?),
                holds_key: !row.flag()?,
                attempts: row.attempts()?,
                handler: row.opt_text()?,
                last_error: row.opt_text()?,
                parked_at: row.time()?,
                retry_at: row.opt_time()?,
            })
        };
        let mut messages = db.query(select, read).await?;
        let next = cut_page(&mut messages, limit).map(|last| last.id);
        Ok(Self { messages, next })
    }
}

impl ParkedContent {
    pub(crate) async fn read(db: &Db, id: ParkedId) -> Result<Option<Self>, Error> {
        let select = sql!("SELECT envelope, payload FROM outbox_parked_messages WHERE id = {id.0}");
        let read = |row: &mut Row| {
            let Envelope {
                attributes,
                headers,
            } = read_envelope(row)?;
            Ok(Self {
                attributes,
                headers,
                payload: row.bytes()?,
            })
        };
        Ok(db.query_one(select, read).await?)
    }
}
