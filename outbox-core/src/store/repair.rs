//! Parked messages as an operator sees them: listing, retrying and discarding.

use chrono::{DateTime, Utc};
use sea_orm::DbErr;
use uuid::Uuid;

use super::discards::{find_discard, remember_handlers};
use super::inbox::EVERY_HANDLER;
use super::locking::KeyHash;
use super::parked::{read_attempts, read_envelope, schedule_head};
use super::sql::{all, list};
use super::{Key, Row, RowId, Sql, Stage, Store};
use crate::Error;
use crate::envelope::Envelope;

/// Which parked messages to list. What is missing or empty matches all.
#[derive(Clone, Debug, Default)]
pub struct ParkedQuery {
    pub row: Option<RowId>,
    pub after: Option<RowId>,
    pub group: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub event_id: Option<Uuid>,
    pub stages: &'static [Stage],
    pub tried: bool,
}

/// A parked message, less its envelope and payload.
#[derive(Clone, Debug)]
pub struct ParkedRow {
    pub row: RowId,
    pub group: String,
    pub event_id: Uuid,
    pub key: Key,
    pub event_type: String,
    pub stage: Stage,
    pub set_aside: bool,
    pub attempts: u32,
    pub handler: Option<String>,
    pub last_error: Option<String>,
    pub parked_at: DateTime<Utc>,
    pub retry_at: Option<DateTime<Utc>>,
}

impl Store {
    /// In the order in which they were parked.
    pub async fn parked(&self, query: &ParkedQuery, limit: u32) -> Result<Vec<ParkedRow>, Error> {
        let select = |sql: &Sql| {
            let stages = list(query.stages.iter().map(|stage| sql.text(stage.name())));
            let conditions = [
                Some(format!("id > {}", query.after.unwrap_or_default().0)),
                query.row.map(|row| format!("id = {}", row.0)),
                sql.is_text("consumer_group", &query.group),
                sql.is_text("aggregate_type", &query.aggregate_type),
                sql.is_text("aggregate_id", &query.aggregate_id),
                query
                    .event_id
                    .map(|id| format!("event_id = {}", sql.uuid(id))),
                (!stages.is_empty()).then(|| format!("state IN ({stages})")),
                query.tried.then(|| "state <> 'waiting'".into()),
            ];
            format!(
                "SELECT id, consumer_group, {}, aggregate_type, aggregate_id, event_type, state, set_aside, \
                 attempts, handler, last_error, {}, {} FROM outbox_parked_messages WHERE {} ORDER BY id LIMIT {limit}",
                sql.as_text("event_id"),
                sql.micros("parked_at"),
                sql.micros("retry_at"),
                all(conditions)
            )
        };
        self.query(select, read_parked).await
    }

    /// The envelope and the payload.
    pub async fn parked_content(&self, row: RowId) -> Result<Option<(Envelope, Vec<u8>)>, Error> {
        let select = |_: &Sql| {
            format!(
                "SELECT envelope, payload FROM outbox_parked_messages WHERE id = {}",
                row.0
            )
        };
        let read = |row: &mut Row| Ok((read_envelope(row)?, row.bytes()?));
        Ok(self.query(select, read).await?.pop())
    }

    /// Ends a message's back-off, and gives a dead one a new set of attempts. It keeps its place.
    pub async fn retry_parked(&self, message: &ParkedRow) -> Result<(), Error> {
        let (group, key) = (&message.group, &message.key);
        let write = |sql: &Sql| {
            format!(
                "UPDATE outbox_parked_messages SET retry_at = NULL, set_aside = 0, handler = NULL, \
                 attempts = CASE state WHEN 'dead' THEN 0 ELSE attempts END, \
                 state = CASE state WHEN 'dead' THEN 'retrying' ELSE state END WHERE id = {}; {}",
                message.row.0,
                schedule_head(sql, group, key, None)
            )
        };
        self.change_parked(group, key, write).await
    }

    /// Moves a message to the discards, and tells whether it is there and was not applied instead.
    /// While a handler runs for its key, this fails as contention.
    pub async fn discard_parked(&self, message: &ParkedRow, reason: &str) -> Result<bool, Error> {
        let (group, key, id) = (&message.group, &message.key, message.row.0);
        let discarded = |sql: &Sql| find_discard(sql, group, message.event_id);
        let write = |sql: &Sql| {
            let kept = "consumer_group, event_id, aggregate_type, aggregate_id, event_type, last_error, envelope, payload";
            let row = format!("FROM outbox_parked_messages WHERE id = {id}");
            format!(
                "{} INSERT INTO outbox_discards ({kept}, reason) SELECT {kept}, {} {row}; \
                 INSERT INTO processed_events (consumer_group, event_id, handler) \
                 SELECT consumer_group, event_id, '{EVERY_HANDLER}' {row} AND NOT EXISTS ({}); {} DELETE {row}; {}",
                sql.handler_lock(KeyHash::of(group, key)),
                sql.text(reason),
                discarded(sql),
                remember_handlers(sql, group, message.event_id),
                schedule_head(sql, group, key, None)
            )
        };
        self.change_parked(group, key, write).await?;
        Ok(!self.query(discarded, |_| Ok(())).await?.is_empty())
    }
}

fn read_parked(row: &mut Row) -> Result<ParkedRow, DbErr> {
    Ok(ParkedRow {
        row: RowId(row.int()?),
        group: row.text()?,
        event_id: row.uuid()?,
        key: row.key()?,
        event_type: row.text()?,
        stage: Stage::read(row)?,
        set_aside: row.int()? != 0,
        attempts: read_attempts(row)?,
        handler: row.opt_text()?,
        last_error: row.opt_text()?,
        parked_at: row.time()?,
        retry_at: row.opt_time()?,
    })
}
