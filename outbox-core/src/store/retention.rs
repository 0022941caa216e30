//! The stored retention policy, and the record of what cleanup has deleted.

use std::time::Duration;

use super::{Micros, Row, Sql, Store};
use crate::Error;

/// What becomes of published events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredRetention {
    pub published: Duration,
    pub archived: Duration,
    pub archive: bool,
    /// Someone chose it, so it holds for adopted rows too.
    pub named: bool,
}

/// The last deletion of one type of event.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub aggregate_type: String,
    pub event_type: String,
    pub last_published_at: Micros,
}

/// The condition that the stored policy is to delete on publish.
pub(super) const DELETES_ON_PUBLISH: &str =
    "EXISTS (SELECT 1 FROM outbox_retention WHERE keep_published = 0 AND archive = 0)";

impl Store {
    pub async fn retention(&self) -> Result<Option<StoredRetention>, Error> {
        let select = "SELECT keep_published, keep_archived, archive, named FROM outbox_retention";
        let read = |row: &mut Row| {
            Ok(StoredRetention {
                published: row.micros()?.duration(),
                archived: row.micros()?.duration(),
                archive: row.int()? != 0,
                named: row.int()? != 0,
            })
        };
        Ok(self.query(|_| select.into(), read).await?.pop())
    }

    /// A policy that is not named never replaces one that is stored.
    pub async fn store_retention(&self, policy: StoredRetention) -> Result<(), Error> {
        let (published, archived) = (Micros::of(policy.published), Micros::of(policy.archived));
        let (archive, named) = (u8::from(policy.archive), u8::from(policy.named));
        let change = match policy.named {
            true => format!(
                "keep_published = {published}, keep_archived = {archived}, archive = {archive}, named = 1"
            ),
            false => "id = 1".into(),
        };
        let write = |sql: &Sql| {
            format!(
                "INSERT INTO outbox_retention (id, keep_published, keep_archived, archive, named) \
                 VALUES (1, {published}, {archived}, {archive}, {named}) {} {change}",
                sql.on_conflict("id")
            )
        };
        self.execute(write).await.map(drop)
    }

    pub async fn deletions(&self) -> Result<Vec<Deletion>, Error> {
        let select = "SELECT aggregate_type, event_type, last_published_at FROM outbox_deletions";
        let read = |row: &mut Row| {
            Ok(Deletion {
                aggregate_type: row.text()?,
                event_type: row.text()?,
                last_published_at: row.micros()?,
            })
        };
        self.query(|_| select.into(), read).await
    }
}

/// Goes before the DELETE of these rows of the outbox or the archive.
pub(super) fn record_deletion(sql: &Sql, table: &str, rows: &str) -> String {
    let raise = |column| sql.raise("outbox_deletions", column);
    format!(
        "INSERT INTO outbox_deletions (aggregate_type, event_type, last_row, last_published_at) \
         SELECT * FROM (SELECT aggregate_type AS a, event_type AS t, MAX(id) AS r, MAX(COALESCE({}, {})) AS p \
         FROM {table} {} WHERE {rows} GROUP BY aggregate_type, event_type) d WHERE 1 = 1 ORDER BY a, t {} {}, {}",
        sql.micros("published_at"),
        sql.clock(),
        sql.use_primary_key(),
        sql.on_conflict("aggregate_type, event_type"),
        raise("last_row"),
        raise("last_published_at"),
    )
}
