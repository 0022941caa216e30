//! Held keys as an operator sees them: listing, retrying and discarding.

use chrono::{DateTime, Utc};
use sea_orm::{ConnectionTrait, DbErr, IsolationLevel};
use uuid::Uuid;

use super::cleanup::COLUMNS;
use super::parked::read_attempts;
use super::pending::among;
use super::sql::{all, list};
use super::{DEADLINE, EventRef, HoldCause, Key, Row, RowId, Sql, Store, stored, within};
use crate::Error;
use crate::envelope::Envelope;

/// Which held keys to list. What is missing matches all.
#[derive(Clone, Debug, Default)]
pub struct HeldQuery {
    pub after: Option<RowId>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub event_id: Option<Uuid>,
}

#[derive(Clone, Debug)]
pub struct HeldRow {
    pub at: EventRef,
    pub key: Key,
    pub event_type: String,
    pub topic: String,
    pub cause: HoldCause,
    pub attempts: u32,
    pub last_error: String,
    pub held_at: DateTime<Utc>,
    pub retry_at: DateTime<Utc>,
}

impl Store {
    /// In the order of their events' ids.
    pub async fn held(&self, query: &HeldQuery, limit: u32) -> Result<Vec<HeldRow>, Error> {
        let select = |sql: &Sql| {
            let conditions = [
                query.after.map(|row| format!("h.event_row > {}", row.0)),
                sql.is_text("h.aggregate_type", &query.aggregate_type),
                sql.is_text("h.aggregate_id", &query.aggregate_id),
                (query.event_id).map(|id| format!("h.event_id = {}", sql.uuid(id))),
            ];
            format!(
                "SELECT h.event_row, {}, h.aggregate_type, h.aggregate_id, \
                 (SELECT e.event_type FROM outbox_events e WHERE e.id = h.event_row), \
                 h.topic, h.cause, h.attempts, h.last_error, {}, {} \
                 FROM outbox_held_keys h WHERE {} ORDER BY h.event_row LIMIT {limit}",
                sql.as_text("h.event_id"),
                sql.micros("h.held_at"),
                sql.micros("h.retry_at"),
                all(conditions),
            )
        };
        self.query(select, read).await
    }

    /// Makes the event due, and the one that is sent for its topic if that is unrouted.
    pub async fn retry_held(&self, held: &HeldRow) -> Result<(), Error> {
        let mut rows = vec![held.at.row.0];
        if held.cause == HoldCause::Unrouted {
            let probe = |sql: &Sql| {
                format!(
                    "SELECT event_row FROM outbox_held_keys WHERE cause = 'unrouted' AND topic = {} \
                     ORDER BY event_row LIMIT 1",
                    sql.text(held.topic.as_str())
                )
            };
            rows.extend(self.query(probe, Row::int).await?);
        }
        let update = |sql: &Sql| {
            let (now, rows) = (sql.now(), list(rows));
            format!("UPDATE outbox_held_keys SET retry_at = {now} WHERE event_row IN ({rows})")
        };
        self.execute(update).await.map(drop)
    }

    /// Moves the event to the discards, keeps its place in the history, and frees its key.
    /// Gives `false` if it is no longer pending.
    pub async fn discard_held(&self, held: &HeldRow, reason: &str) -> Result<bool, Error> {
        let (source, dialect) = (self.service().await?, self.dialect()?);
        let event = among(&Sql::literal(dialect), "id", &[held.at]);
        let lock = Sql::bound(dialect).statement(format!(
            "SELECT {} FROM outbox_events e WHERE {event} AND published_at IS NULL {}",
            stored::columns(&Sql::literal(dialect)),
            dialect.for_update(),
        ));
        let text = |text: &str| Sql::literal(dialect).text(text);
        within(DEADLINE, async {
            let transaction = self.begin(Some(IsolationLevel::ReadCommitted)).await?;
            let Some(row) = transaction.query_one_raw(lock).await? else {
                return Ok(false);
            };
            let meta = stored::read(&mut Row::new(row, dialect.backend()), &source)?.meta;
            let envelope = serde_json::to_string(&Envelope::from(&meta)).unwrap_or_default();
            let kept = "event_id, aggregate_type, aggregate_id, event_type";
            let script = format!(
                "INSERT INTO outbox_discards ({kept}, last_error, reason, envelope, payload) \
                 SELECT {kept}, {}, {}, {}, {} FROM outbox_events WHERE {event}; \
                 INSERT INTO outbox_events_discarded ({COLUMNS}, discarded_at, reason) \
                 SELECT {COLUMNS}, {}, {} FROM outbox_events WHERE {event} \
                 AND NOT EXISTS (SELECT 1 FROM outbox_events_discarded WHERE {event}); \
                 DELETE FROM outbox_events WHERE {event}; DELETE FROM outbox_held_keys WHERE {}",
                text(&held.last_error),
                text(reason),
                text(&envelope),
                dialect.as_bytes(&dialect.payload("outbox_events")),
                dialect.now(),
                text(reason),
                among(&Sql::literal(dialect), "event_row", &[held.at]),
            );
            transaction.execute_unprepared(&script).await?;
            transaction.commit().await?;
            Ok(true)
        })
        .await
    }
}

fn read(row: &mut Row) -> Result<HeldRow, DbErr> {
    Ok(HeldRow {
        at: row.event_ref()?,
        key: row.key()?,
        event_type: row.text()?,
        topic: row.text()?,
        cause: match &*row.text()? {
            "unrouted" => HoldCause::Unrouted,
            "overtaken" => HoldCause::Overtaken,
            _ => HoldCause::Refused,
        },
        attempts: read_attempts(row)?,
        last_error: row.text()?,
        held_at: row.time()?,
        retry_at: row.time()?,
    })
}
