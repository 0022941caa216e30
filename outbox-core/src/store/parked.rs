//! Parked messages as they are stored, and parking them.
//!
//! A key's *head* is its oldest message that is not set aside. Only a head has a `retry_at`, so
//! finding what is due never reads the messages that wait behind one. Every change ends by
//! giving the head its `retry_at`, under the key's parking lock.

use std::time::Duration;

use sea_orm::DbErr;
use uuid::Uuid;

use super::inbox::EVERY_HANDLER;
use super::locking::KeyHash;
use super::sql::list;
use super::{Key, Row, RowId, Sql, Store};
use crate::Error;
use crate::envelope::Envelope;

/// The payload bytes after which a statement takes no further message.
const BYTES_PER_STATEMENT: usize = 512 * 1024;

/// The `state` of a parked message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has not been tried.
    Waiting,
    /// It waits for another attempt.
    Retrying,
    /// An attempt has begun. If it is found due like this, that attempt never ended.
    Running,
    /// It may be what kills the process, so its attempts run alone.
    Suspect,
    /// It waits for a program that can handle it.
    TooNew,
    Dead,
}

impl Stage {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Retrying => "retrying",
            Self::Running => "running",
            Self::Suspect => "suspect",
            Self::TooNew => "too_new",
            Self::Dead => "dead",
        }
    }

    pub(super) fn read(row: &mut Row) -> Result<Self, DbErr> {
        use Stage::{Dead, Retrying, Running, Suspect, TooNew, Waiting};
        let name = row.text()?;
        let all = [Waiting, Running, Suspect, TooNew, Dead];
        let known = all.into_iter().find(|stage| stage.name() == name);
        // The statements treat a state that they do not know in the same way.
        Ok(known.unwrap_or(Retrying))
    }
}

/// Why a message was not applied, and what happens to it next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setback {
    pub stage: Stage,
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
    pub setback: Option<&'a Setback>,
}

impl NewParked<'_> {
    pub(super) const COLUMNS: &'static str =
        "consumer_group, event_id, aggregate_type, aggregate_id, event_type, envelope, payload";

    pub(super) fn values(&self, sql: &Sql, group: &str, key: &Key) -> String {
        let envelope = serde_json::to_string(self.envelope).unwrap_or_default();
        list([
            sql.text(group),
            sql.uuid(self.event_id),
            sql.text(key.aggregate_type.as_str()),
            sql.text(key.aggregate_id.as_str()),
            sql.text(self.event_type),
            sql.text(envelope.as_str()),
            sql.bytes(self.payload),
        ])
    }
}

impl Store {
    /// Parks deliveries of one key in their order, less those that are parked or applied already.
    pub async fn park(
        &self,
        group: &str,
        key: &Key,
        messages: &[NewParked<'_>],
    ) -> Result<(), Error> {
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
            let write = |sql: &Sql| {
                let mut script = String::new();
                for message in chunk {
                    script += &insert(sql, group, key, message);
                    if let Some(setback) = message.setback {
                        // A slow key's running message is parked before anyone knows how it ends.
                        let row = is_event(sql, group, message.event_id) + " AND state = 'waiting'";
                        script += &record(sql, &row, setback);
                    }
                }
                let first = chunk.first();
                let wait = first.and_then(|first| Some((first.event_id, first.setback?.wait)));
                script + &schedule_head(sql, group, key, wait)
            };
            self.change_parked(group, key, write).await?;
        }
        Ok(())
    }

    /// Runs statements, each ending in a semicolon, as one transaction under the parking lock.
    pub(super) async fn change_parked(
        &self,
        group: &str,
        key: &Key,
        write: impl FnOnce(&Sql) -> String,
    ) -> Result<(), Error> {
        let script = |sql: &Sql| vec![write(sql).trim_end_matches(';').to_owned()];
        self.count_under_lock(KeyHash::of(group, key), script)
            .await
            .map(drop)
    }
}

/// A condition for the inbox or the parked messages.
pub(super) fn is_event(sql: &Sql, group: &str, event_id: Uuid) -> String {
    format!(
        "event_id = {} AND consumer_group = {}",
        sql.uuid(event_id),
        sql.text(group)
    )
}

/// A query for the id of a key's head. Only the key's index has this order, so no planner can
/// walk other keys' rows for it.
pub(super) fn head_of(sql: &Sql, group: &str, key: &Key) -> String {
    format!(
        "SELECT CASE set_aside WHEN 0 THEN id END AS head FROM outbox_parked_messages {} \
         WHERE {} ORDER BY set_aside, id LIMIT 1",
        sql.use_index("outbox_parked_messages_key"),
        sql.is_key(group, key),
    )
}

/// Makes a head with no `retry_at` due: now, or after a wait if it is the given event.
pub(super) fn schedule_head(
    sql: &Sql,
    group: &str,
    key: &Key,
    wait: Option<(Uuid, Duration)>,
) -> String {
    let (find_head, head) = sql.remember(&head_of(sql, group, key));
    let time = wait.map_or_else(
        || sql.now().to_owned(),
        |(event_id, wait)| {
            let (event_id, later) = (sql.uuid(event_id), sql.after(wait));
            format!(
                "CASE event_id WHEN {event_id} THEN {later} ELSE {} END",
                sql.now()
            )
        },
    );
    format!(
        "{find_head} UPDATE outbox_parked_messages SET retry_at = {time} \
         WHERE id = {head} AND retry_at IS NULL AND state <> 'dead';"
    )
}

/// Runs INSERTs so that their rows go in front of the key's messages after `last_earlier`. Order is
/// by id, so those step aside, into a group with an empty name, and then come back with new ids.
pub(super) fn ahead_of(
    sql: &Sql,
    group: &str,
    key: &Key,
    last_earlier: RowId,
    inserts: &str,
) -> String {
    let kept = "event_id, aggregate_type, aggregate_id, event_type, envelope, payload, \
        state, set_aside, attempts, attempt_id, handler, last_error, parked_at";
    let (name, aside) = (sql.text(group), sql.is_key("", key));
    format!(
        "UPDATE outbox_parked_messages SET consumer_group = '' WHERE {} AND id + 0 > {}; {inserts} \
         INSERT INTO outbox_parked_messages (consumer_group, {kept}) SELECT {name}, {kept} \
         FROM outbox_parked_messages a WHERE {aside} AND NOT EXISTS (SELECT 1 FROM outbox_parked_messages p \
         WHERE p.event_id = a.event_id AND p.consumer_group = {name}) ORDER BY a.id + 0; \
         DELETE FROM outbox_parked_messages WHERE {aside}; {}",
        sql.is_key(group, key),
        last_earlier.0,
        schedule_head(sql, group, key, None)
    )
}

fn insert(sql: &Sql, group: &str, key: &Key, message: &NewParked<'_>) -> String {
    let event = is_event(sql, group, message.event_id);
    let (columns, values) = (NewParked::COLUMNS, message.values(sql, group, key));
    let lacks = |handler: &&str| {
        let handler = sql.text(*handler);
        format!("NOT EXISTS (SELECT 1 FROM processed_events WHERE {event} AND handler = {handler})")
    };
    let mut wanted = lacks(&EVERY_HANDLER);
    if !message.handlers.is_empty() {
        let lacking: Vec<_> = message.handlers.iter().map(lacks).collect();
        wanted += &format!(" AND ({})", lacking.join(" OR "));
    }
    format!(
        "INSERT INTO outbox_parked_messages ({columns}, state) \
         SELECT {values}, 'waiting' FROM (SELECT 1) AS one \
         WHERE NOT EXISTS (SELECT 1 FROM outbox_parked_messages WHERE {event}) AND {wanted};"
    )
}

pub(super) fn record(sql: &Sql, row: &str, setback: &Setback) -> String {
    format!(
        "UPDATE outbox_parked_messages SET state = '{}', set_aside = {}, attempts = {}, handler = {}, \
         last_error = {}, attempt_id = NULL, retry_at = NULL WHERE {row};",
        setback.stage.name(),
        u8::from(setback.set_aside),
        setback.attempts,
        sql.text(setback.handler.as_deref()),
        sql.text(setback.reason.as_str()),
    )
}

pub(super) fn read_attempts(row: &mut Row) -> Result<u32, DbErr> {
    Ok(row.count()?.try_into().unwrap_or(u32::MAX))
}

/// One that was spoilt by hand reads as empty, which makes its message dead and not the consumer.
pub(super) fn read_envelope(row: &mut Row) -> Result<Envelope, DbErr> {
    Ok(serde_json::from_str(&row.text()?).unwrap_or_default())
}
