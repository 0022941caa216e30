//! Reading the outbox, its archive and its discarded events as one sequence, in the order of ids.
//!
//! Each statement reads all three tables, so a row that is moved is seen exactly once. The last id
//! is fixed at the start. A key's writers take turns, so whatever precedes an id up to that one in
//! its key was committed by then, and no read can pass it by.

mod survey;

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::sql::{all, list};
use super::{Format, GroupDiscards, Row, RowId, Sql, Store, StoredEvent, stored};
use crate::Error;
pub use survey::EventKind;

const LIVE: &str = "outbox_events";
const ARCHIVE: &str = "outbox_events_archive";
const DISCARDED: &str = "outbox_events_discarded";

/// The most ids that one statement searches.
const WINDOW: i64 = 200_000;

/// The bytes of payloads and headers after which a read takes no further row.
const READ_BYTES: u64 = 4 << 20;

/// Old rows are seldom in memory.
const DEADLINE: Duration = Duration::from_secs(60);

/// Which events to read. What is missing or empty matches all.
#[derive(Clone, Debug, Default)]
pub struct HistoryQuery {
    pub after: Option<RowId>,
    pub newest_first: bool,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub event_types: Vec<String>,
    pub event_id: Option<Uuid>,
    pub correlation_id: Option<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub pending: bool,
}

#[derive(Clone, Debug)]
pub struct HistoryRow {
    pub event: StoredEvent,
    pub published_at: Option<DateTime<Utc>>,
    pub archived: bool,
    /// When and why it was discarded while it was held.
    pub discarded: Option<(DateTime<Utc>, String)>,
    pub discarded_in: GroupDiscards,
    pub payload: Vec<u8>,
}

type Ids = RangeInclusive<i64>;

/// A walk through the events that match a query.
pub struct History {
    store: Store,
    query: HistoryQuery,
    format: Format,
    whole: Option<Ids>,
    unsearched: Option<Ids>,
    /// Matches that are yet to be read: each one's id and size.
    found: VecDeque<(i64, u64)>,
}

impl History {
    pub async fn open(store: &Store, query: HistoryQuery) -> Result<Self, Error> {
        let mut history = Self {
            store: store.clone(),
            format: store.format().await?,
            query,
            whole: None,
            unsearched: None,
            found: VecDeque::new(),
        };
        let ids = i64::MIN + 1..=i64::MAX;
        let ids = match history.query.after {
            Some(after) => history.past(&ids, after.0),
            None => Some(ids),
        };
        history.whole = history.narrow(ids).await?;
        history.unsearched = history.whole.clone();
        Ok(history)
    }

    /// Whether a match follows the last read.
    pub fn has_more(&self) -> bool {
        !self.found.is_empty()
    }

    /// The share of the ids that has been searched.
    pub fn fraction(&self) -> f64 {
        let size = |ids: &Option<Ids>| {
            let ids = ids.as_ref();
            ids.map_or(0.0, |ids| ids.end().abs_diff(*ids.start()) as f64 + 1.0)
        };
        1.0 - (size(&self.unsearched) + self.found.len() as f64) / size(&self.whole).max(1.0)
    }

    /// The next rows, and none only at the end. An id that recurred after a failover counts once
    /// towards the limit.
    pub async fn read(&mut self, limit: usize) -> Result<Vec<HistoryRow>, Error> {
        loop {
            while self.found.len() <= limit && self.unsearched.is_some() {
                self.search(limit + 1).await?;
            }
            let mut bytes = 0;
            let fitting = self.found.iter().take(limit).take_while(|(_, size)| {
                bytes += size;
                bytes - size < READ_BYTES
            });
            let ids: Vec<_> = fitting.map(|(id, _)| *id).collect();
            if ids.is_empty() {
                return Ok(Vec::new());
            }
            let rows = self.load(&ids).await?;
            self.found.drain(..ids.len());
            // Otherwise cleanup has deleted them all since they were found.
            if !rows.is_empty() {
                return Ok(rows);
            }
        }
    }

    async fn search(&mut self, limit: usize) -> Result<(), Error> {
        let Some(ids) = self.unsearched.clone() else {
            return Ok(());
        };
        let (low, high) = (*ids.start(), *ids.end());
        let (low, high, direction) = match self.query.newest_first {
            true => (high.saturating_sub(WINDOW).max(low), high, "DESC"),
            false => (low, low.saturating_add(WINDOW).min(high), "ASC"),
        };
        let select = |sql: &Sql| {
            let payload = sql.payload("e");
            let size = |column| format!("COALESCE({}, 0)", sql.size_of(column));
            let size = [payload.as_str(), "e.headers", "e.tracestate"]
                .map(size)
                .join(" + ");
            self.in_each_table(sql, |table| {
                format!(
                    "SELECT * FROM (SELECT {} AS row_id, {size} AS bytes FROM {table} e \
                     WHERE e.id BETWEEN {low} AND {high} AND {} ORDER BY e.id {direction} LIMIT {limit}) t",
                    sql.as_int("e.id"),
                    self.matches(sql)
                )
            })
        };
        let read = |row: &mut Row| Ok((row.int()?, row.count()?));
        let mut found = self.store.query_within(DEADLINE, select, read).await?;
        found.sort_unstable();
        if self.query.newest_first {
            found.reverse();
        }
        // Past the limit, one table's matches may be missing between the others'.
        found.truncate(limit);
        self.unsearched = match found.get(limit - 1) {
            Some((last, _)) => self.past(&ids, *last),
            None => {
                let edge = if self.query.newest_first { low } else { high };
                self.narrow(self.past(&ids, edge)).await?
            }
        };
        found.dedup_by_key(|(id, _)| *id);
        self.found.extend(found);
        Ok(())
    }

    async fn load(&self, ids: &[i64]) -> Result<Vec<HistoryRow>, Error> {
        let select = |sql: &Sql| {
            self.in_each_table(sql, |table| {
                let discard = match table {
                    DISCARDED => format!("{}, e.reason", sql.micros("e.discarded_at")),
                    _ => format!("{}, NULL", sql.as_int("NULL")),
                };
                format!(
                    "SELECT {}, {}, {}, {discard}, {} FROM {table} e {} WHERE e.id IN ({}) AND {}",
                    stored::columns(sql),
                    sql.micros("e.published_at"),
                    sql.as_int(if table == ARCHIVE { "1" } else { "0" }),
                    sql.payload("e"),
                    sql.use_primary_key(),
                    list(ids),
                    self.matches(sql),
                )
            })
        };
        let read = |row: &mut Row| {
            Ok(HistoryRow {
                event: stored::read(row, &self.format.service)?,
                published_at: row.opt_time()?,
                archived: row.int()? != 0,
                discarded: row.opt_time()?.zip(row.opt_text()?),
                discarded_in: GroupDiscards::new(),
                payload: row.opt_text_bytes()?.unwrap_or_default(),
            })
        };
        let mut rows = self.store.query_within(DEADLINE, select, read).await?;
        let events = rows.iter().map(|row| row.event.at.event_id).collect();
        let mut discards = self.store.group_discards(events).await?;
        for row in &mut rows {
            row.discarded_in = discards.remove(&row.event.at.event_id).unwrap_or_default();
        }
        rows.sort_by_key(|row| (row.event.at.row, row.event.meta.time));
        if self.query.newest_first {
            rows.reverse();
        }
        Ok(rows)
    }

    /// From the first to the last of these ids that exists.
    async fn narrow(&self, ids: Option<Ids>) -> Result<Option<Ids>, Error> {
        let Some((low, high)) = ids.map(Ids::into_inner) else {
            return Ok(None);
        };
        let select = |sql: &Sql| {
            self.in_each_table(sql, |table| {
                let ids = format!("SELECT id FROM {table} WHERE id BETWEEN {low} AND {high}");
                let end = |way| sql.as_int(&format!("({ids} ORDER BY id {way} LIMIT 1)"));
                format!("SELECT {}, {}", end("ASC"), end("DESC"))
            })
        };
        let read = |row: &mut Row| Ok([row.opt_int()?, row.opt_int()?]);
        let ends = self.store.query_within(DEADLINE, select, read).await?;
        let ends = ends.iter().flatten().flatten().copied();
        let ends = ends.clone().min().zip(ends.max());
        Ok(ends.map(|(low, high)| low..=high))
    }

    /// Those of the ids that follow one in the order of the walk.
    fn past(&self, ids: &Ids, id: i64) -> Option<Ids> {
        let rest = match self.query.newest_first {
            true => *ids.start()..=id.checked_sub(1)?,
            false => id.checked_add(1)?..=*ids.end(),
        };
        (!rest.is_empty()).then_some(rest)
    }

    fn in_each_table(&self, sql: &Sql, select: impl Fn(&str) -> String) -> String {
        let live = sql.prefer_indexes().to_owned() + &select(LIVE);
        match self.query.pending {
            true => live,
            false => [live, select(ARCHIVE), select(DISCARDED)].join(" UNION ALL "),
        }
    }

    fn matches(&self, sql: &Sql) -> String {
        let query = &self.query;
        let types = list(query.event_types.iter().map(|name| sql.text(name.as_str())));
        let created = |relation: &str, time: DateTime<Utc>| {
            let created = sql.micros("e.created_at");
            format!("{created} {relation} {}", time.timestamp_micros())
        };
        // As bytes, because MySQL would ignore case, or refuse to mix collations.
        let correlated = |id: &String| {
            let column = sql.as_bytes("e.correlation_id");
            format!("{column} = {}", sql.bytes(id.as_bytes()))
        };
        all([
            sql.is_text("e.aggregate_type", &query.aggregate_type),
            sql.is_text("e.aggregate_id", &query.aggregate_id),
            (!types.is_empty()).then(|| format!("e.event_type IN ({types})")),
            (query.event_id).map(|id| format!("e.event_id = {}", sql.uuid(id))),
            query.correlation_id.as_ref().map(correlated),
            query.since.map(|time| created(">=", time)),
            query.until.map(|time| created("<", time)),
            query.pending.then(|| "e.published_at IS NULL".into()),
        ])
    }
}
