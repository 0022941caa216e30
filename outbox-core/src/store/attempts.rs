//! Trying parked messages: finding those that are due, and beginning and ending an attempt.

use std::time::Duration;

use sea_orm::DbErr;
use uuid::Uuid;

use super::locking::KeyHash;
use super::parked::{head_of, is_event, read_attempts, read_envelope, record, schedule_head};
use super::{Key, Row, RowId, Setback, Sql, Stage, Store};
use crate::Error;
use crate::envelope::Envelope;

/// A key's head that will be tried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Due {
    pub row: RowId,
    pub key: Key,
    pub event_type: String,
    pub attempts: u32,
    /// Nothing else may run in the process meanwhile.
    pub alone: bool,
    /// Zero if it is due now.
    pub wait: Duration,
}

/// A message whose attempt is recorded.
pub struct Claimed {
    pub event_id: Uuid,
    pub envelope: Envelope,
    pub payload: Vec<u8>,
    /// With this one.
    pub attempts: u32,
    pub suspect: bool,
    /// The handler that failed last.
    pub handler: Option<String>,
    pub age: Duration,
}

impl Store {
    /// The group's heads that are due within `horizon`, the earliest first.
    pub async fn due(
        &self,
        group: &str,
        horizon: Duration,
        limit: usize,
    ) -> Result<Vec<Due>, Error> {
        let find = |sql: &Sql| {
            format!(
                "{}{} {} WHERE consumer_group = {} AND retry_at <= {} ORDER BY retry_at LIMIT {limit}",
                sql.prefer_indexes(),
                select_due(sql),
                sql.use_index("outbox_parked_messages_due"),
                sql.text(group),
                sql.after(horizon),
            )
        };
        self.query(find, read_due).await
    }

    /// One key's head, unless it has none or that is dead.
    pub async fn next_due(&self, group: &str, key: &Key) -> Result<Option<Due>, Error> {
        let find = |sql: &Sql| {
            let head = head_of(sql, group, key);
            format!(
                "{} WHERE id = ({head}) AND retry_at IS NOT NULL",
                select_due(sql)
            )
        };
        Ok(self.query(find, read_due).await?.pop())
    }

    /// Records an attempt and gives the message, if it is still due and nobody is running its key.
    /// Should the attempt never end, it is due again after `lease`. The call can be repeated.
    pub async fn claim(
        &self,
        group: &str,
        due: &Due,
        attempt: Uuid,
        lease: Duration,
    ) -> Result<Option<Claimed>, Error> {
        let (key, id) = (&due.key, due.row.0);
        let probe = |sql: &Sql| sql.try_handler_lock(KeyHash::of(group, key));
        let free = !self.query(probe, |_| Ok(())).await?.is_empty();
        let write = |sql: &Sql| {
            let (find_head, head) = sql.remember(&head_of(sql, group, key));
            let (attempt, now) = (sql.uuid(attempt), sql.now());
            let mut change = format!("retry_at = {}", sql.after(lease));
            let mut row = format!("id = {id} AND retry_at <= {now}");
            if free {
                // An attempt that was cut short beside others is not held against the message.
                change += &format!(
                    ", attempt_id = {attempt}, attempts = attempts + CASE state WHEN 'running' THEN 0 ELSE 1 END, \
                     state = CASE WHEN state IN ('running', 'suspect') THEN 'suspect' ELSE 'running' END"
                );
                row += &format!(" AND (attempt_id IS NULL OR attempt_id <> {attempt})");
            }
            if free && !due.alone {
                row += " AND state NOT IN ('running', 'suspect')";
            }
            // An operator's retry can put an older message in front of a head.
            format!(
                "{}{find_head} UPDATE outbox_parked_messages SET retry_at = NULL WHERE id = {id} AND id <> {head}; \
                 UPDATE outbox_parked_messages SET {change} WHERE {row};",
                sql.prefer_indexes()
            )
        };
        self.change_parked(group, key, write).await?;
        let read = |sql: &Sql| {
            format!(
                "SELECT {}, envelope, payload, attempts, state, handler, {} - {} \
                 FROM outbox_parked_messages WHERE id = {id} AND attempt_id = {}",
                sql.as_text("event_id"),
                sql.micros(sql.now()),
                sql.micros("parked_at"),
                sql.uuid(attempt)
            )
        };
        let claimed = self.query(read, |row| {
            Ok(Claimed {
                event_id: row.uuid()?,
                envelope: read_envelope(row)?,
                payload: row.bytes()?,
                attempts: read_attempts(row)?,
                suspect: Stage::read(row)? == Stage::Suspect,
                handler: row.opt_text()?,
                age: Duration::from_micros(row.count()?),
            })
        });
        Ok(claimed.await?.pop())
    }

    /// Ends an attempt that did not apply the message, unless a later one has begun.
    pub async fn set_back(
        &self,
        group: &str,
        key: &Key,
        (event_id, attempt): (Uuid, Uuid),
        setback: &Setback,
    ) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let event = is_event(sql, group, event_id);
            let row = format!("{event} AND attempt_id = {}", sql.uuid(attempt));
            let wait = Some((event_id, setback.wait));
            record(sql, &row, setback) + &schedule_head(sql, group, key, wait)
        };
        self.change_parked(group, key, write).await
    }

    /// Removes a message that is done, with its copies but for those of the `absent` handlers.
    pub async fn unpark(
        &self,
        group: &str,
        key: &Key,
        event_id: Uuid,
        absent: &[String],
    ) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let event = is_event(sql, group, event_id);
            format!(
                "{}DELETE FROM outbox_kept_messages WHERE {event} AND handler NOT IN ({}); \
                 DELETE FROM outbox_parked_messages WHERE {event}; {}",
                sql.prefer_indexes(),
                sql.names(absent),
                schedule_head(sql, group, key, None)
            )
        };
        self.change_parked(group, key, write).await
    }

    /// Makes due the heads that wait for a newer program.
    pub async fn wake_too_new(&self, group: &str) -> Result<(), Error> {
        let wake = |sql: &Sql| {
            format!(
                "UPDATE outbox_parked_messages SET retry_at = {now} \
                 WHERE consumer_group = {} AND retry_at > {now} AND state = 'too_new'",
                sql.text(group),
                now = sql.now()
            )
        };
        self.execute(wake).await.map(drop)
    }
}

fn select_due(sql: &Sql) -> String {
    format!(
        "SELECT id, aggregate_type, aggregate_id, event_type, attempts, state, {} - {} FROM outbox_parked_messages",
        sql.micros("retry_at"),
        sql.micros(sql.now())
    )
}

fn read_due(row: &mut Row) -> Result<Due, DbErr> {
    Ok(Due {
        row: RowId(row.int()?),
        key: row.key()?,
        event_type: row.text()?,
        attempts: read_attempts(row)?,
        alone: matches!(Stage::read(row)?, Stage::Running | Stage::Suspect),
        wait: Duration::from_micros(row.count()?),
    })
}
