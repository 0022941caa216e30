//! What an audit reads in a producer's database. It writes nothing, and needs only format 1.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::pending::among;
use super::{EventRef, Key, Micros, Row, RowId, Sql, Store, StoredEvent, stored};
use crate::Error;

const TABLES: [&str; 2] = ["outbox_events", "outbox_events_archive"];

/// For statements whose cost grows with the history.
const PATIENCE: Duration = Duration::from_secs(600);

/// An event, less its payload and headers. Times are by the producer's clock.
#[derive(Clone, Debug)]
pub struct EventHead {
    pub at: EventRef,
    pub key: Key,
    pub event_type: String,
    pub created_at: Micros,
    pub published_at: Option<Micros>,
}

impl Store {
    /// The first and the last id of the events that were published at this time or later.
    pub async fn published_since(
        &self,
        time: Micros,
    ) -> Result<Option<RangeInclusive<RowId>>, Error> {
        // The `+ 0` keeps the planner on the index of times.
        let select = |sql: &Sql| {
            let [first, last] = ["MIN(id + 0)", "MAX(id + 0)"].map(|end| sql.as_int(end));
            let time = sql.time(time);
            in_both(sql, |table| {
                format!("SELECT {first}, {last} FROM {table} WHERE published_at >= {time}")
            })
        };
        let read = |row: &mut Row| Ok([row.opt_int()?, row.opt_int()?]);
        let ends = self.query_within(PATIENCE, select, read).await?;
        let ends = ends.iter().flatten().flatten().copied().map(RowId);
        let ends = ends.clone().min().zip(ends.max());
        Ok(ends.map(|(first, last)| first..=last))
    }

    /// When the oldest event was stored that a relay may be marking right now.
    pub async fn oldest_unheld(&self) -> Result<Option<Micros>, Error> {
        let select = |sql: &Sql| {
            format!(
                "{}SELECT MIN(created) FROM (SELECT {} AS created FROM outbox_events e {} WHERE e.published_at IS NULL \
                 AND (SELECT 1 FROM outbox_held_keys h WHERE {} AND {}) IS NULL ORDER BY {} LIMIT 1000) oldest",
                sql.prefer_indexes(),
                sql.micros("e.created_at"),
                sql.use_index("outbox_events_pending"),
                sql.same_text("h.aggregate_id", "e.aggregate_id"),
                sql.same_text("h.aggregate_type", "e.aggregate_type"),
                sql.scan_order("e"),
            )
        };
        let oldest = self.query_within(PATIENCE, select, Row::opt_micros);
        Ok(oldest.await?.pop().flatten())
    }

    /// About `limit` of the first events with these ids, in their order.
    pub async fn heads(
        &self,
        ids: RangeInclusive<RowId>,
        limit: usize,
    ) -> Result<Vec<EventHead>, Error> {
        let select = |sql: &Sql| {
            in_both(sql, |table| {
                format!(
                    "SELECT * FROM (SELECT {} AS row_id, {} AS event, aggregate_type, aggregate_id, event_type, \
                     {} AS created, {} AS published FROM {table} {} WHERE id BETWEEN {} AND {} ORDER BY id LIMIT {limit}) t",
                    sql.as_int("id"),
                    sql.as_text("event_id"),
                    sql.micros("created_at"),
                    sql.micros("published_at"),
                    sql.use_primary_key(),
                    ids.start().0,
                    ids.end().0,
                )
            })
        };
        let mut heads = self.query_within(PATIENCE, select, read_head).await?;
        heads.sort_by_key(|head| (head.at.row, head.created_at));
        // Past the limit, one table's rows may be missing between the other's.
        if let Some(last) = heads.get(limit - 1).map(|head| head.at.row) {
            heads.retain(|head| head.at.row <= last);
        }
        Ok(heads)
    }

    /// Whether any event is of one of these aggregates, which are in snake case.
    pub async fn has_events_of(&self, aggregates: &[&str]) -> Result<bool, Error> {
        let select = |sql: &Sql| {
            let names = sql.names(aggregates.iter().map(|name| name.replace('_', "")));
            let name = match sql.backend() {
                sea_orm::DbBackend::MySql => "CONVERT(aggregate_type USING utf8mb4)",
                _ => "aggregate_type",
            };
            in_both(sql, |table| {
                format!(
                    "SELECT * FROM (SELECT 1 AS found FROM {table} \
                     WHERE LOWER(REPLACE(REPLACE({name}, '_', ''), '-', '')) IN ({names}) LIMIT 1) t"
                )
            })
        };
        let found = self.query_within(PATIENCE, select, |_| Ok(()));
        Ok(!found.await?.is_empty())
    }

    /// Those of these events that still exist, in their order, each with its payload.
    pub async fn load_events(
        &self,
        events: &[EventRef],
        source: &str,
    ) -> Result<Vec<(StoredEvent, Vec<u8>)>, Error> {
        let select = |sql: &Sql| {
            in_both(sql, |table| {
                format!(
                    "SELECT {}, {} FROM {table} e {} WHERE {}",
                    stored::columns(sql),
                    sql.payload("e"),
                    sql.use_primary_key(),
                    among(sql, "id", events)
                )
            })
        };
        let read = |row: &mut Row| {
            let event = stored::read(row, source)?;
            Ok((event, row.opt_text_bytes()?.unwrap_or_default()))
        };
        let mut found = self.query(select, read).await?;
        found.sort_by_key(|(event, _)| event.at.row);
        Ok(found)
    }
}

/// One statement reads both tables, so a row that cleanup moves is seen exactly once.
fn in_both(sql: &Sql, select: impl Fn(&str) -> String) -> String {
    sql.prefer_indexes().to_owned() + &TABLES.map(select).join(" UNION ALL ")
}

pub(super) fn read_head(row: &mut Row) -> Result<EventHead, sea_orm::DbErr> {
    Ok(EventHead {
        at: row.event_ref()?,
        key: row.key()?,
        event_type: row.text()?,
        created_at: row.opt_micros()?.unwrap_or_default(),
        published_at: row.opt_micros()?,
    })
}
