//! Parked messages as they are stored, and parking them.
//!
//! A key's *head* is its oldest message that is not set aside. Only a head has a `retry_at`, so
//! finding what is due never reads the messages that wait behind one. Every change ends by
//! giving the head its `retry_at`, under the key's parking lock.

mod attempts;
mod backlog;
mod dead;
mod heads;
mod listing;
mod repair;

use std::time::Duration;

pub use attempts::{Claimed, Due, Pace};
pub use backlog::{Finished, Run, Wanted};
pub use dead::{DeadGroup, DeadGroups};
use heads::parked_head;
pub(crate) use listing::IS_DEAD;
pub use listing::{ParkedContent, ParkedFilter, ParkedId, ParkedMessage, ParkedPage, ParkedState};
use outbox_core::Error;
use sea_orm::DbErr;
use uuid::Uuid;

use crate::db::{Db, LockKey, Micros, Raw, Row, RowId, Sql, is_event, is_key, join, sql};
use crate::inbox::EVERY_HANDLER;
use crate::message::{Envelope, Key};

/// The payload bytes after which a statement takes no further message.
const BYTES_PER_STATEMENT: usize = 512 * 1024;

/// The most keys in one change. Each takes a lock.
pub const KEYS_AT_ONCE: usize = 256;

/// The longest wait that a handler can ask for.
pub const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(24 * 3600);

/// The `state` of a parked message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It has not been tried.
    Waiting,
    /// It waits for another attempt.
    Retrying,
    /// The same after an attempt that took long to fail. Such retries get only a part of the slots.
    Slow,
    /// Its handler asked for a wait.
    Postponed,
    /// An attempt has begun. If it is found due like this, that attempt never ended.
    Running,
    /// It may be what kills the process, so its attempts run alone.
    Suspect,
    /// It waits for a program that can handle it.
    TooNew,
    Dead,
}

impl State {
    fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Retrying => "retrying",
            Self::Slow => "slow",
            Self::Postponed => "postponed",
            Self::Running => "running",
            Self::Suspect => "suspect",
            Self::TooNew => "too_new",
            Self::Dead => "dead",
        }
    }

    fn read(row: &mut Row) -> Result<Self, DbErr> {
        use State::{Dead, Postponed, Retrying, Running, Slow, Suspect, TooNew, Waiting};
        let name = row.text()?;
        let all = [Waiting, Slow, Postponed, Running, Suspect, TooNew, Dead];
        let known = all.into_iter().find(|state| state.name() == name);
        // The statements treat a state that they do not know in the same way.
        Ok(known.unwrap_or(Retrying))
    }
}

/// Why a message was not applied, and what happens to it next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disposition {
    pub state: State,
    /// A dead message that lets its key go on.
    pub set_aside: bool,
    pub attempts: u32,
    pub handler: Option<String>,
    pub reason: String,
    pub wait: Duration,
}

/// A delivery to be parked.
pub struct NewParked<'a> {
    pub event_id: Uuid,
    pub event_type: &'a str,
    pub envelope: &'a Envelope,
    pub payload: &'a [u8],
    /// It is not parked if all of these have applied it.
    pub handlers: Vec<&'a str>,
    /// Missing if it only waits for its turn.
    pub disposition: Option<&'a Disposition>,
}

impl NewParked<'_> {
    pub(crate) const COLUMNS: Raw = Raw(
        "consumer_group, event_id, aggregate_type, aggregate_id, event_type, envelope, payload",
    );

    pub(crate) fn values(&self, group: &str, key: &Key) -> Sql {
        let envelope = serde_json::to_string(self.envelope).unwrap_or_default();
        sql!(
            "{group}, {self.event_id}, {key.aggregate_type}, {key.aggregate_id}, {self.event_type}, {envelope}, {self.payload}"
        )
    }
}

/// A group's rows of `outbox_parked_messages`.
#[derive(Clone, Copy)]
pub struct ParkedMessages<'a>(pub &'a Db, pub &'a str);

/// A key's parked message.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub row: RowId,
    pub event_id: Uuid,
    pub parked_at: Micros,
}

impl ParkedMessages<'_> {
    /// Parks deliveries of one key in their order, less those that are parked or applied already.
    pub async fn park(self, key: &Key, messages: &[NewParked<'_>]) -> Result<(), Error> {
        let mut bytes = 0;
        let chunks = messages.split_inclusive(|message| {
            bytes += message.payload.len();
            let full = bytes >= BYTES_PER_STATEMENT;
            if full {
                bytes = 0;
            }
            full
        });
        for chunk in chunks.collect::<Vec<_>>() {
            let mut script = Vec::new();
            for message in chunk {
                script.push(self.insert(key, message));
                // A slow key's running message is parked before anyone knows how it ends.
                let if_untried = |it| self.update(message.event_id, &sql!("state = 'waiting'"), it);
                script.extend(message.disposition.map(if_untried));
            }
            let wait = chunk
                .first()
                .and_then(|first| Some((first.event_id, first.disposition?.wait)));
            script.push(self.schedule_head(key, wait));
            self.change(key, script).await?;
        }
        Ok(())
    }

    /// Whether a parked message holds the key.
    pub async fn holds(self, key: &Key) -> Result<bool, Error> {
        let head = self.0.query_one(parked_head(self.1, key), Row::opt_int);
        Ok(head.await?.flatten().is_some())
    }

    pub async fn any(self) -> Result<bool, Error> {
        let select =
            sql!("SELECT 1 FROM outbox_parked_messages WHERE consumer_group = {self.1} LIMIT 1");
        self.0.exists(select).await
    }

    /// A key's messages after this one, in their order.
    pub async fn places(self, key: &Key, after: RowId) -> Result<Vec<Place>, Error> {
        let select = sql!(
            "SELECT id, @text(event_id), @micros(parked_at) FROM outbox_parked_messages
             WHERE {is_key(self.1, key)} AND id + 0 > {after} ORDER BY id + 0"
        );
        let read = |row: &mut Row| {
            Ok(Place {
                row: RowId(row.int()?),
                event_id: row.uuid()?,
                parked_at: row.micros()?,
            })
        };
        self.0.query(select, read).await
    }

    /// Runs statements as one transaction under the key's parking lock.
    pub async fn change(self, key: &Key, statements: Vec<Sql>) -> Result<(), Error> {
        self.change_all([key], statements).await
    }

    /// The same for up to [`KEYS_AT_ONCE`] keys.
    async fn change_all(
        self,
        keys: impl IntoIterator<Item = &Key>,
        statements: Vec<Sql>,
    ) -> Result<(), Error> {
        let locks = Vec::from_iter(keys.into_iter().map(|key| LockKey::of(self.1, key)));
        self.0.run_locked(&locks, statements).await.map(drop)
    }

    /// The same under the handler lock too, so it fails as contention while a handler runs for the key.
    pub async fn change_between_handlers(
        self,
        key: &Key,
        mut statements: Vec<Sql>,
    ) -> Result<(), Error> {
        statements.insert(0, self.0.handler_lock(LockKey::of(self.1, key))?);
        self.change(key, statements).await
    }

    /// Runs INSERTs so that their rows go in front of the key's messages after `last_earlier`. Order is
    /// by id, so those step aside, into a group with an empty name, and then come back with new ids.
    pub fn in_front(self, key: &Key, last_earlier: RowId, inserts: &Sql) -> Sql {
        let group = self.1;
        let columns = Raw(
            "event_id, aggregate_type, aggregate_id, event_type, envelope, payload, \
                           state, set_aside, attempts, attempt_id, handler, last_error, parked_at",
        );
        let is_aside = is_key("", key);
        sql!(
            "UPDATE outbox_parked_messages SET consumer_group = '' WHERE {is_key(group, key)} AND id + 0 > {last_earlier};
             {inserts};
             INSERT INTO outbox_parked_messages (consumer_group, {columns})
             SELECT {group}, {columns} FROM outbox_parked_messages a WHERE {is_aside}
             AND NOT EXISTS (SELECT 1 FROM outbox_parked_messages p WHERE p.event_id = a.event_id AND p.consumer_group = {group})
             ORDER BY a.id + 0;
             DELETE FROM outbox_parked_messages WHERE {is_aside};
             {self.schedule_head(key, None)}"
        )
    }

    fn insert(self, key: &Key, message: &NewParked<'_>) -> Sql {
        let event = is_event(self.1, message.event_id);
        let lacks = |handler: &&str| {
            sql!(
                "NOT EXISTS (SELECT 1 FROM processed_events WHERE {event} AND handler = {handler})"
            )
        };
        let is_wanted = match message.handlers.is_empty() {
            true => sql!("1 = 1"),
            false => join(" OR ", message.handlers.iter().map(lacks)),
        };
        sql!(
            "INSERT INTO outbox_parked_messages ({NewParked::COLUMNS}, state)
             SELECT {message.values(self.1, key)}, 'waiting' FROM (SELECT 1) AS one
             WHERE NOT EXISTS (SELECT 1 FROM outbox_parked_messages WHERE {event})
             AND {lacks(&EVERY_HANDLER)} AND ({is_wanted})"
        )
    }

    fn update(self, event_id: Uuid, condition: &Sql, to: &Disposition) -> Sql {
        sql!(
            "UPDATE outbox_parked_messages SET state = {to.state.name()}, set_aside = {to.set_aside}, attempts = {to.attempts},
                 handler = {to.handler}, last_error = {to.reason}, attempt_id = NULL, retry_at = NULL
             WHERE {is_event(self.1, event_id)} AND {condition}"
        )
    }
}

/// One that was spoilt by hand reads as empty, which makes its message dead and not the consumer.
fn read_envelope(row: &mut Row) -> Result<Envelope, DbErr> {
    Ok(serde_json::from_str(&row.text()?).unwrap_or_default())
}
