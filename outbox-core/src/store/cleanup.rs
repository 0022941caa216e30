//! Archiving and deleting old rows, one batch at a time.
//!
//! Each batch is found through an index of times, and then removed by its primary keys. Cleaners
//! take turns under one lock, so they cannot deadlock, and a row is counted once.

use std::collections::BTreeMap;
use std::time::Duration;

use sea_orm::DbBackend;

use super::inbox::EVERY_HANDLER;
use super::locking::KeyHash;
use super::retention::record_deletion;
use super::sql::list;
use super::{Micros, Row, RowId, Sql, Store};
use crate::Error;

pub(super) const COLUMNS: &str = "id, event_id, aggregate_type, aggregate_id, event_type, payload, created_at, published_at, \
    topic, event_version, aggregate_version, correlation_id, causation_id, traceparent, tracestate, headers, exact_payload";

/// One kind of removal.
#[derive(Clone, Copy, Debug)]
pub enum Chore<'a> {
    Archive,
    DeletePublished,
    DeleteArchived,
    DeleteInbox { group: &'a str },
}

/// What one batch did.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub found: usize,
    /// Fewer if another cleaner was first.
    pub removed: u64,
}

/// The rows that only a named policy may remove.
#[derive(Clone, Debug, Default)]
pub struct Spared {
    adopted_through: Option<RowId>,
    /// The user's own columns of `outbox_events`, which the archive lacks.
    columns: Vec<String>,
}

impl Spared {
    /// Conditions, each after an AND, that the other rows of this table meet.
    fn leave_out(&self, sql: &Sql, table: &str) -> String {
        let quote = match sql.backend() {
            DbBackend::MySql => "`",
            _ => "\"",
        };
        let empty = |name: &String| {
            let name = name.replace(quote, &quote.repeat(2));
            format!(" AND {quote}{name}{quote} IS NULL")
        };
        let columns = self.columns.iter().filter(|_| table == "outbox_events");
        let later = (self.adopted_through).map(|last| format!(" AND id > {}", last.0));
        columns.map(empty).chain(later).collect()
    }
}

impl Store {
    pub async fn spared(&self, adopted_through: Option<RowId>) -> Result<Spared, Error> {
        let read = |row: &mut Row| Ok((row.text()?, row.text()?));
        let columns = self.query(|sql| sql.columns().into(), read).await?;
        let is_own = |(name, kind): &(String, String)| {
            !kind.ends_with("generated") && !COLUMNS.split(", ").any(|ours| ours == name)
        };
        Ok(Spared {
            adopted_through,
            columns: Vec::from_iter(columns.into_iter().filter(is_own).map(|(name, _)| name)),
        })
    }

    /// Removes up to `limit` of the oldest rows that have reached this age.
    pub async fn clean(
        &self,
        chore: Chore<'_>,
        age: Duration,
        spared: &Spared,
        limit: usize,
    ) -> Result<Batch, Error> {
        let cutoff = self.dialect()?.now_plus(&format!("-{}", age.as_micros()));
        let table = match chore {
            Chore::Archive | Chore::DeletePublished => "outbox_events",
            Chore::DeleteArchived => "outbox_events_archive",
            Chore::DeleteInbox { group } => return self.clean_inbox(group, &cutoff, limit).await,
        };
        let find = |sql: &Sql| {
            let (prefer, others) = (sql.prefer_indexes(), spared.leave_out(sql, table));
            // The index of times would lead through all of the adopted history.
            let order = spared.adopted_through.map_or("published_at", |_| "id");
            format!(
                "{prefer}SELECT id FROM {table} WHERE published_at <= {cutoff}{others} ORDER BY {order} LIMIT {limit}"
            )
        };
        let ids = self.query(find, Row::int).await?;
        let remove = |sql: &Sql| {
            let rows = format!(
                "id IN ({}) AND {}",
                list(&ids),
                is_old(sql, "published_at", &cutoff)
            );
            let (prefer, by_id) = (sql.prefer_indexes(), sql.use_primary_key());
            let delete = format!("{} WHERE {rows}", sql.delete_by_primary_key(table));
            if !matches!(chore, Chore::Archive) {
                let record = record_deletion(sql, table, &rows);
                return vec![format!("{prefer}{record}"), delete];
            }
            let archived = "EXISTS (SELECT 1 FROM outbox_events_archive a \
                WHERE a.id = outbox_events.id AND a.event_id = outbox_events.event_id LIMIT 1 OFFSET 0)";
            let copy = format!(
                "{prefer}INSERT INTO outbox_events_archive ({COLUMNS}) \
                 SELECT {COLUMNS} FROM outbox_events {by_id} WHERE {rows} AND NOT {archived}"
            );
            vec![copy, format!("{delete} AND {archived}")]
        };
        self.remove(ids.len(), remove).await
    }

    async fn clean_inbox(&self, group: &str, cutoff: &str, limit: usize) -> Result<Batch, Error> {
        let find = |sql: &Sql| {
            format!(
                "{}SELECT {}, handler, {} FROM processed_events {} WHERE {} AND processed_at <= {cutoff} \
                 AND {} ORDER BY processed_at LIMIT {limit}",
                sql.prefer_indexes(),
                sql.as_text("event_id"),
                sql.micros("processed_at"),
                sql.use_index("processed_events_time"),
                sql.is_group(group),
                is_spent(),
            )
        };
        let read = |row: &mut Row| Ok((row.uuid()?, row.text()?, row.micros()?));
        let found = self.query(find, read).await?;
        let mut marks = BTreeMap::new();
        for (_, handler, time) in &found {
            marks.insert(handler.as_str(), *time);
        }
        let remove = |sql: &Sql| {
            let mark =
                |(handler, time): (&&str, _)| format!("({}, {time})", sql.names([group, handler]));
            let marked = |(handler, time): (&&str, &Micros)| {
                let (handler, at) = (sql.text(*handler), sql.micros("processed_at"));
                format!("(handler = {handler} AND {at} <= {time})")
            };
            let ids = Vec::from_iter(found.iter().map(|(id, ..)| *id));
            vec![
                format!(
                    "INSERT INTO outbox_inbox_marks (consumer_group, handler, cleaned_through) VALUES {} {} {}",
                    list(marks.iter().map(mark)),
                    sql.on_conflict("consumer_group, handler"),
                    sql.raise("outbox_inbox_marks", "cleaned_through"),
                ),
                format!(
                    "{} AND ({}) AND {}",
                    delete_inbox_rows(sql, group, &ids),
                    Vec::from_iter(marks.iter().map(marked)).join(" OR "),
                    is_spent(),
                ),
            ]
        };
        self.remove(found.len(), remove).await
    }

    async fn remove(
        &self,
        found: usize,
        statements: impl FnOnce(&Sql) -> Vec<String>,
    ) -> Result<Batch, Error> {
        let removed = match found {
            0 => 0,
            _ => self.count_under_lock(KeyHash::CLEANUP, statements).await?,
        };
        Ok(Batch { found, removed })
    }

    /// The first group after this name that has inbox rows.
    pub async fn next_inbox_group(&self, after: &str) -> Result<Option<String>, Error> {
        let find = |sql: &Sql| {
            format!(
                "{}SELECT consumer_group FROM processed_events WHERE consumer_group > {} ORDER BY consumer_group LIMIT 1",
                sql.prefer_indexes(),
                sql.text(after)
            )
        };
        Ok(self.query(find, Row::text).await?.pop())
    }
}

/// The condition that an inbox row may go. An event that is parked or kept must not run its other
/// handlers again. The row `*` of a discard stays, so that no replay applies the event.
pub(super) fn is_spent() -> String {
    let not_in = |table| {
        format!(
            "NOT EXISTS (SELECT 1 FROM {table} p WHERE p.event_id = processed_events.event_id \
             AND p.consumer_group = processed_events.consumer_group LIMIT 1 OFFSET 0)"
        )
    };
    let [parked, kept] = ["outbox_parked_messages", "outbox_kept_messages"].map(not_in);
    format!("handler <> '{EVERY_HANDLER}' AND {parked} AND {kept}")
}

/// Written so that no index of times can serve it, which would walk every old row for each batch.
fn is_old(sql: &Sql, column: &str, cutoff: &str) -> String {
    format!("{} <= {}", sql.micros(column), sql.micros(cutoff))
}

/// More conditions can follow. The group is compared as bytes, so that only the primary key serves.
fn delete_inbox_rows(sql: &Sql, group: &str, event_ids: &[uuid::Uuid]) -> String {
    format!(
        "{}{} WHERE event_id IN ({}) AND {} = {}",
        sql.prefer_indexes(),
        sql.delete_by_primary_key("processed_events"),
        list(event_ids.iter().map(|id| sql.uuid(*id))),
        sql.as_bytes("consumer_group"),
        sql.bytes(group.as_bytes()),
    )
}
