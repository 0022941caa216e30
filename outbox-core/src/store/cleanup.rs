//! Archiving and deleting old rows, one batch at a time.
//!
//! Each batch is found through an index of times, and then removed by its primary keys. Cleaners
//! take turns under one lock, so they cannot deadlock, and a row is counted once.

use std::time::Duration;

use super::inbox::EVERY_HANDLER;
use super::locking::KeyHash;
use super::sql::list;
use super::{Row, Sql, Store};
use crate::Error;

const COLUMNS: &str = "id, event_id, aggregate_type, aggregate_id, event_type, payload, created_at, published_at, \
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

impl Store {
    /// Removes up to `limit` of the oldest rows that have reached this age.
    pub async fn clean(
        &self,
        chore: Chore<'_>,
        age: Duration,
        limit: usize,
    ) -> Result<Batch, Error> {
        let cutoff = self.dialect()?.now_plus(&format!("-{}", age.as_micros()));
        let table = match chore {
            Chore::Archive | Chore::DeletePublished => "outbox_events",
            Chore::DeleteArchived => "outbox_events_archive",
            Chore::DeleteInbox { group } => return self.clean_inbox(group, &cutoff, limit).await,
        };
        let find = |sql: &Sql| {
            let prefer = sql.prefer_indexes();
            format!(
                "{prefer}SELECT id FROM {table} WHERE published_at <= {cutoff} ORDER BY published_at LIMIT {limit}"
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
                return vec![format!("{prefer}{delete}")];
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
        // A parked event's other handlers must not run again when it is retried. The row `*` of a
        // discard stays, so that no replay applies the event.
        let is_spent = format!(
            "handler <> '{EVERY_HANDLER}' AND NOT EXISTS (SELECT 1 FROM outbox_parked_messages p \
             WHERE p.event_id = processed_events.event_id AND p.consumer_group = processed_events.consumer_group LIMIT 1 OFFSET 0)"
        );
        let find = |sql: &Sql| {
            format!(
                "{}SELECT {} FROM processed_events {} WHERE consumer_group = {} AND processed_at <= {cutoff} \
                 AND {is_spent} ORDER BY processed_at LIMIT {limit}",
                sql.prefer_indexes(),
                sql.as_text("event_id"),
                sql.use_index("processed_events_time"),
                sql.text(group),
            )
        };
        let ids = self.query(find, Row::uuid).await?;
        let remove = |sql: &Sql| {
            let old = is_old(sql, "processed_at", cutoff);
            vec![format!(
                "{} AND {old} AND {is_spent}",
                delete_inbox_rows(sql, group, &ids)
            )]
        };
        self.remove(ids.len(), remove).await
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
