//! Reading the outbox, its archive, its discarded events and the histories of event-sourced aggregates
//! as one sequence, in the order of ids.
//!
//! Each statement reads all four tables, so a row that is moved is seen exactly once. The last id
//! is fixed at the start. A key's writers take turns, so whatever precedes an id up to that one in
//! its key was committed by then, and no read can pass it by.

mod survey;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use chrono::{DateTime, Utc};
use outbox_core::Error;
pub use survey::EventKind;
use uuid::Uuid;

use super::query::HistoryQuery;
use super::{IN_A_LINE, PAYLOAD_LIMIT};
use crate::db::{
    Db, Format, Micros, Raw, Row, Schema, Sql, StoredEvent, all, event_columns, join, list, one_of,
    read_event, sql,
};
use crate::inbox::EVERY_HANDLER;

const LIVE: Raw = Raw("outbox_events");
const ARCHIVE: Raw = Raw("outbox_events_archive");
const DISCARDED: Raw = Raw("outbox_events_discarded");
const STREAMS: Raw = Raw("outbox_stream_events");

/// The most ids that one statement searches without an index.
const WINDOW: i64 = 200_000;

/// The bytes of payloads and headers after which a read takes no further row.
const READ_BYTES: u64 = 4 << 20;

/// Old rows are seldom in memory.
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct HistoryRow {
    pub event: StoredEvent,
    pub published_at: Option<DateTime<Utc>>,
    pub archived: bool,
    /// When and why it was discarded while it was held.
    pub discarded: Option<(DateTime<Utc>, String)>,
    pub discarded_in: GroupDiscards,
    pub payload_size: u64,
    /// Missing if it is too large to read.
    pub payload: Option<Vec<u8>>,
}

/// The groups that discarded an event, each with the handlers that had applied it.
pub type GroupDiscards = BTreeMap<String, Vec<String>>;

type Ids = RangeInclusive<i64>;

/// A walk through the events that match a query.
pub struct History {
    db: Db,
    query: HistoryQuery,
    format: Format,
    whole: Option<Ids>,
    unsearched: Option<Ids>,
    /// Matches that are yet to be read: each one's id and size.
    found: VecDeque<(i64, u64)>,
}

impl History {
    pub async fn open(db: &Db, query: HistoryQuery) -> Result<Self, Error> {
        let mut history = Self {
            db: db.clone(),
            format: Schema::of(db).format().await?,
            query,
            whole: None,
            unsearched: None,
            found: VecDeque::new(),
        };
        let ids = i64::MIN + 1..=i64::MAX;
        let ids = match history.query.after {
            Some(after) => history.past(&ids, after),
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
        let window = if self.query.is_indexed() {
            i64::MAX
        } else {
            WINDOW
        };
        let (low, high, direction) = match self.query.newest_first {
            true => (high.saturating_sub(window).max(low), high, Raw("DESC")),
            false => (low, low.saturating_add(window).min(high), Raw("ASC")),
        };
        let select = self.in_each_table(|table| {
            let parts = self.parts(table).into_iter().map(|(part, id)| {
                sql!(
                    "SELECT * FROM (SELECT @int(e.id) AS row_id,
                         COALESCE(@payload_size(e), 0) + COALESCE(@size(e.headers), 0) + COALESCE(@size(e.tracestate), 0) AS bytes
                     FROM {table} e WHERE {id} BETWEEN {low} AND {high} AND {part} AND {self.matches()}
                     ORDER BY {id} {direction} LIMIT {limit}) t"
                )
            });
            join(" UNION ALL ", parts)
        });
        let read = |row: &mut Row| Ok((row.int()?, row.count()?));
        let mut found = self.db.query_within(DEADLINE, select, read).await?;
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

    /// The parts of a table that have indexes of their own, each with the spelling of `id` to sort it by.
    /// No index has `id + 0` first, so the database cannot walk all rows in search of a few.
    fn parts(&self, table: Raw) -> Vec<(Sql, Sql)> {
        let (query, whole) = (&self.query, sql!("1 = 1"));
        let is_key = query.aggregate_id.is_some() && query.aggregate_type.is_some();
        let id = match table {
            _ if !query.is_indexed() => return vec![(whole, sql!("e.id"))],
            LIVE if is_key => sql!("@key_order(e)"),
            ARCHIVE | DISCARDED if is_key => sql!("e.id"),
            _ => sql!("(e.id + 0)"),
        };
        match table == LIVE && (query.aggregate_id.is_some() || query.event_id.is_some()) {
            true => vec![
                (sql!("e.published_at IS NULL"), id.clone()),
                (sql!("e.published_at IS NOT NULL"), id),
            ],
            false => vec![(whole, id)],
        }
    }

    async fn load(&self, ids: &[i64]) -> Result<Vec<HistoryRow>, Error> {
        let select = self.in_each_table(|table| {
            let discard = match table {
                DISCARDED => sql!("@micros(e.discarded_at), e.reason"),
                _ => sql!("@int(NULL), NULL"),
            };
            // Only cleanup leaves an event in its history alone, so it was published. When is not kept.
            let published_at = Raw(if table == STREAMS { "e.created_at" } else { "e.published_at" });
            sql!(
                "SELECT {event_columns()}, @micros({published_at}), @int({(table == ARCHIVE || table == STREAMS)}), {discard}, @payload_size(e),
                     CASE WHEN @payload_size(e) <= CASE WHEN {published_at} IS NULL THEN {PAYLOAD_LIMIT} ELSE {IN_A_LINE} END THEN @payload(e) END
                 FROM {table} e @by_id WHERE e.id IN ({list(ids)}) AND {only_here(table)} AND {self.matches()}"
            )
        });
        let read = |row: &mut Row| {
            Ok(HistoryRow {
                event: read_event(row, &self.format.service)?,
                published_at: row.opt_time()?,
                archived: row.flag()?,
                discarded: row.opt_time()?.zip(row.opt_text()?),
                discarded_in: GroupDiscards::new(),
                payload_size: row.count()?,
                payload: row.opt_text_bytes()?,
            })
        };
        let mut rows = self.db.query_within(DEADLINE, select, read).await?;
        let mut discards = self.group_discards(&rows).await?;
        for row in &mut rows {
            row.discarded_in = discards.remove(&row.event.at.event_id).unwrap_or_default();
        }
        rows.sort_by_key(|row| (row.event.at.row, row.event.meta.time()));
        if self.query.newest_first {
            rows.reverse();
        }
        Ok(rows)
    }

    async fn group_discards(
        &self,
        rows: &[HistoryRow],
    ) -> Result<HashMap<Uuid, GroupDiscards>, Error> {
        let mut found = HashMap::<_, GroupDiscards>::new();
        if rows.is_empty() {
            return Ok(found);
        }
        let ids = one_of(rows.iter().map(|row| row.event.at.event_id));
        let select = sql!(
            "SELECT @text(event_id), consumer_group, handler FROM outbox_group_discards WHERE event_id {ids} ORDER BY handler"
        );
        let read = |row: &mut Row| Ok((row.uuid()?, row.text()?, row.text()?));
        for (event, group, handler) in self.db.query(select, read).await? {
            let handlers = found.entry(event).or_default().entry(group).or_default();
            handlers.extend((handler != EVERY_HANDLER).then_some(handler));
        }
        Ok(found)
    }

    /// From the first to the last of these ids that exists.
    async fn narrow(&self, ids: Option<Ids>) -> Result<Option<Ids>, Error> {
        let Some((low, high)) = ids.map(Ids::into_inner) else {
            return Ok(None);
        };
        let select = self.in_each_table(|table| {
            let ids = sql!("SELECT id FROM {table} WHERE id BETWEEN {low} AND {high}");
            sql!("SELECT @int(({ids} ORDER BY id ASC LIMIT 1)), @int(({ids} ORDER BY id DESC LIMIT 1))")
        });
        let read = |row: &mut Row| Ok([row.opt_int()?, row.opt_int()?]);
        let ends = self.db.query_within(DEADLINE, select, read).await?;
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

    fn in_each_table(&self, select: impl Fn(Raw) -> Sql) -> Sql {
        let tables = [LIVE, ARCHIVE, DISCARDED, STREAMS]
            .into_iter()
            .take(if self.query.pending { 1 } else { 4 });
        let selects = join(" UNION ALL ", tables.map(select));
        sql!("@prefer_indexes {selects}")
    }

    fn matches(&self) -> Sql {
        let query = &self.query;
        all([
            (query.aggregate_type.as_ref()).map(|name| sql!("@same(e.aggregate_type, {name})")),
            (query.aggregate_id.as_ref()).map(|id| sql!("@same(e.aggregate_id, {id})")),
            (!query.event_types.is_empty())
                .then(|| sql!("e.event_type IN ({list(&query.event_types)})")),
            query.event_id.map(|id| sql!("e.event_id = {id}")),
            (query.correlation_id.as_ref()).map(|id| has_id(Raw("e.correlation_id"), id)),
            (query.causation_id.as_ref()).map(|id| has_id(Raw("e.causation_id"), id)),
            query
                .since
                .map(|time| sql!("@micros(e.created_at) >= {Micros::at(time)}")),
            query
                .until
                .map(|time| sql!("@micros(e.created_at) < {Micros::at(time)}")),
            query.pending.then(|| sql!("e.published_at IS NULL")),
        ])
    }
}

/// The index finds it, and the bytes decide, because MySQL would ignore case.
fn has_id(column: Raw, id: &str) -> Sql {
    sql!("@resembles({column}, {id}) AND @bytes({column}) = {id.as_bytes()}")
}

/// The condition that the row `e` of this table is not a copy of one in another.
fn only_here(table: Raw) -> Sql {
    let others = [LIVE, ARCHIVE, DISCARDED]
        .into_iter()
        .filter(|_| table == STREAMS);
    all(others.map(|other| {
        Some(sql!(
            "(SELECT 1 FROM {other} o WHERE o.id = e.id AND o.event_id = e.event_id) IS NULL"
        ))
    }))
}
