//! What an audit reads and keeps in a group's database.

use std::collections::HashMap;
use std::time::Duration;

use uuid::Uuid;

use super::cleanup::is_spent;
use super::{Key, Micros, Row, Sql, Store};
use crate::Error;

/// A group, and one producer of its events.
#[derive(Clone, Debug)]
pub struct Audited {
    pub group: String,
    /// The id of the producer's database, or its service's name while it has none.
    pub producer: String,
}

impl Audited {
    pub(super) fn condition(&self, sql: &Sql) -> String {
        let producer = sql.text(self.producer.as_str());
        format!("{} AND producer = {producer}", sql.is_group(&self.group))
    }
}

/// How far the audits have come.
#[derive(Clone, Copy, Debug, Default)]
pub struct AuditRow {
    /// By the producer's clock. The two counts are of what was published until then.
    pub checked_through: Micros,
    pub checked: u64,
    pub unvouched: u64,
    pub audited_at: Micros,
}

/// Where an event is in a group's tables.
#[derive(Clone, Debug, Default)]
pub struct Whereabouts {
    pub parked: bool,
    /// Each handler that has applied it, and when. `*` stands for a discard.
    pub applied: Vec<(String, Micros)>,
    /// Each handler that has a copy, and since when.
    pub kept: Vec<(String, Micros)>,
}

/// How far back the inbox has every row.
#[derive(Clone, Debug, Default)]
pub struct InboxMarks {
    /// For each handler that has lost a row, the time of the last.
    pub cleaned_through: HashMap<String, Micros>,
    /// The time of the group's oldest row that any cleanup could have taken.
    pub oldest_row: Option<Micros>,
}

impl Store {
    /// Takes the group's turn to be audited, which runs out unless it is taken again in time.
    /// While it is `delivering`, keys with missing events are held.
    pub async fn take_audit_turn(
        &self,
        group: &str,
        audit: Uuid,
        lasts: Duration,
        delivering: bool,
    ) -> Result<bool, Error> {
        let write = |sql: &Sql| {
            format!(
                "UPDATE outbox_groups SET audit_id = {id}, audit_expires_at = {now} + {}, delivering = {} \
                 WHERE {} AND (audit_id = {id} OR audit_expires_at <= {now})",
                Micros::of(lasts),
                u8::from(delivering),
                sql.is_group(group),
                id = sql.uuid(audit),
                now = sql.clock(),
            )
        };
        Ok(self.execute(write).await? > 0)
    }

    pub async fn audit_row(&self, audited: &Audited) -> Result<Option<AuditRow>, Error> {
        let select = |sql: &Sql| {
            format!(
                "SELECT checked_through, checked, unvouched, audited_at FROM outbox_audits WHERE {}",
                audited.condition(sql)
            )
        };
        let read = |row: &mut Row| {
            Ok(AuditRow {
                checked_through: row.micros()?,
                checked: row.count()?,
                unvouched: row.count()?,
                audited_at: row.micros()?,
            })
        };
        Ok(self.query(select, read).await?.pop())
    }

    /// Also counts the missing events, for the status.
    pub async fn store_audit(
        &self,
        audited: &Audited,
        service: &str,
        row: &AuditRow,
    ) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let changed = [
                "service",
                "checked_through",
                "checked",
                "unvouched",
                "audited_at",
                "missing",
            ];
            format!(
                "INSERT INTO outbox_audits (consumer_group, producer, {}) VALUES ({}, {}, {}, {}, {}, \
                 (SELECT COUNT(*) FROM outbox_missing_events WHERE {})) {} {}",
                changed.join(", "),
                sql.names([&audited.group, &audited.producer, service]),
                row.checked_through,
                row.checked,
                row.unvouched,
                row.audited_at,
                audited.condition(sql),
                sql.on_conflict("consumer_group, producer"),
                changed
                    .map(|column| format!("{column} = {}", sql.inserted(column)))
                    .join(", "),
            )
        };
        self.execute(write).await.map(drop)
    }

    /// From one snapshot, so an event that moves from one table to another is seen in some.
    pub async fn whereabouts(
        &self,
        group: &str,
        events: &[Uuid],
    ) -> Result<HashMap<Uuid, Whereabouts>, Error> {
        let mut found = HashMap::<_, Whereabouts>::new();
        if events.is_empty() {
            return Ok(found);
        }
        let select = |sql: &Sql| {
            let ids = sql.one_of(events.iter().map(Uuid::to_string).collect(), true);
            // The group is compared as bytes, so that only the indexes of event ids serve.
            let (column, name) = (sql.as_bytes("consumer_group"), sql.bytes(group.as_bytes()));
            let from = |(place, table, time): (&str, &str, &str)| {
                format!(
                    "SELECT {}, {}, handler, {} FROM {table} WHERE event_id {ids} AND {column} = {name}",
                    sql.as_text("event_id"),
                    sql.as_int(place),
                    sql.micros(time),
                )
            };
            let places = [
                ("0", "processed_events", "processed_at"),
                ("1", "outbox_kept_messages", "kept_at"),
                ("2", "outbox_parked_messages", "parked_at"),
            ];
            sql.prefer_indexes().to_owned() + &places.map(from).join(" UNION ALL ")
        };
        let read = |row: &mut Row| {
            let event = found.entry(row.uuid()?).or_default();
            match (row.int()?, (row.text()?, row.micros()?)) {
                (0, entry) => event.applied.push(entry),
                (1, entry) => event.kept.push(entry),
                _ => event.parked = true,
            }
            Ok(())
        };
        self.query(select, read).await?;
        Ok(found)
    }

    pub async fn inbox_marks(&self, group: &str) -> Result<InboxMarks, Error> {
        let marks = |sql: &Sql| {
            let group = sql.is_group(group);
            format!("SELECT handler, cleaned_through FROM outbox_inbox_marks WHERE {group}")
        };
        let marks = self.query(marks, |row| Ok((row.text()?, row.micros()?)));
        let oldest = |sql: &Sql| {
            format!(
                "{}SELECT {} FROM processed_events {} WHERE {} AND processed_at IS NOT NULL AND {} \
                 ORDER BY processed_at LIMIT 1",
                sql.prefer_indexes(),
                sql.micros("processed_at"),
                sql.use_index("processed_events_time"),
                sql.is_group(group),
                is_spent(),
            )
        };
        Ok(InboxMarks {
            cleaned_through: marks.await?.into_iter().collect(),
            oldest_row: self.query(oldest, Row::micros).await?.pop(),
        })
    }
}

/// The condition that an audit is about to place a missing event of this key.
pub(super) fn is_being_delivered(sql: &Sql, group: &str, key: &Key) -> String {
    format!(
        "(EXISTS (SELECT 1 FROM outbox_missing_events {} WHERE {}) \
         AND EXISTS (SELECT 1 FROM outbox_groups WHERE {} AND delivering = 1 AND audit_expires_at > {}))",
        sql.use_index("outbox_missing_events_key"),
        sql.is_key(group, key),
        sql.is_group(group),
        sql.clock(),
    )
}
