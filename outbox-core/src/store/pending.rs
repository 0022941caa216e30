//! The relay's reads of pending rows, and its marks.
//!
//! Each row comes with the pending row before it in its key. That makes a read safe wherever it
//! starts and whatever it skips: the relay sends a row only if it has that earlier one too.

use std::collections::HashMap;
use std::time::Duration;

use sea_orm::DbErr;
use uuid::Uuid;

use super::retention::{DELETES_ON_PUBLISH, record_deletion};
use super::sql::list;
use super::{
    DEADLINE, EventRef, Key, Partition, Partitions, Row, RowId, Sql, Store, StoredEvent, schema,
    stored,
};
use crate::Error;

/// Payloads up to this size come with their rows. Larger ones are fetched once they are known to fit.
const INLINE_BYTES: usize = 4096;

/// A larger payload is never loaded. No broker takes one by default.
const LARGEST_PAYLOAD: usize = 128 << 20;

/// SQLite allows 500 terms in a UNION.
const UNION_TERMS: usize = 250;

/// A cheap look at the table.
#[derive(Clone, Debug)]
pub struct Glance {
    pub service: String,
    pub last_row: RowId,
    /// Only looked for on request, since it may lie behind many dead index entries.
    pub first_pending: Option<RowId>,
    pub any_held: bool,
}

/// Which pending rows to read, in the order of their ids. Held keys are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scan {
    pub after: RowId,
    pub partitions: Partitions,
    pub skip_rows: Vec<RowId>,
    pub skip_keys: Vec<Key>,
    pub limit: usize,
}

/// Asks for the next rows of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyScan {
    pub key: Key,
    pub after: RowId,
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub struct PendingEvent {
    pub event: StoredEvent,
    pub partition: Partition,
    /// The event to send before this one, unless it is the first pending one of its key.
    pub previous: Option<Uuid>,
    /// The bytes of its payload and headers.
    pub size: usize,
    /// Missing until [`Store::load_payloads`] for a large one, and after it for one that is gone.
    pub payload: Option<Vec<u8>>,
}

impl Store {
    /// It needs no planner settings: each part is the first entry of an index.
    pub async fn glance(&self, find_first: bool, deadline: Duration) -> Result<Glance, Error> {
        let write = |sql: &Sql| {
            let first = if find_first {
                let (index, order) = (sql.use_index("outbox_events_pending"), sql.scan_order("e"));
                format!(
                    "(SELECT e.id FROM outbox_events e {index} WHERE e.published_at IS NULL ORDER BY {order} LIMIT 1)"
                )
            } else {
                sql.as_int("NULL")
            };
            format!(
                "SELECT version, service, (SELECT MAX(id) FROM outbox_events), {first}, \
                 (SELECT MIN(event_row) FROM outbox_held_keys) FROM outbox_schema WHERE id = 1"
            )
        };
        let read = |row: &mut Row| {
            let version = row.int()?;
            let glance = Glance {
                service: row.text()?,
                last_row: RowId(row.opt_int()?.unwrap_or(0)),
                first_pending: row.opt_int()?.map(RowId),
                any_held: row.opt_int()?.is_some(),
            };
            Ok((version, glance))
        };
        let (version, glance) = self
            .query_within(deadline, write, read)
            .await?
            .pop()
            .unzip();
        schema::check(version)?;
        glance.ok_or(Error::SchemaMissing)
    }

    pub async fn scan(
        &self,
        scan: &Scan,
        source: &str,
        deadline: Duration,
    ) -> Result<Vec<PendingEvent>, Error> {
        let write = |sql: &Sql| {
            let order = sql.scan_order("e");
            let mut wanted = vec![
                format!("e.published_at IS NULL AND {order} > {}", scan.after.0),
                scan.partitions.hold(sql, "e"),
                not_among("e.id", &scan.skip_rows),
            ];
            let skipped = scan.skip_keys.iter();
            wanted.extend(skipped.map(|key| format!("NOT ({})", has_key(sql, "e", key))));
            format!(
                "{} {} WHERE {} AND (SELECT 1 FROM outbox_held_keys h WHERE {}) IS NULL ORDER BY {order} LIMIT {}",
                select(sql),
                sql.use_index("outbox_events_pending"),
                wanted.join(" AND "),
                same_key(sql, "h"),
                scan.limit,
            )
        };
        let rows = self.query_within(deadline, write, |row| read(row, source));
        self.link_previous(rows.await?).await
    }

    /// The ids that each scan finds.
    pub async fn scan_keys(&self, scans: &[KeyScan]) -> Result<Vec<Vec<RowId>>, Error> {
        let found = self.each_key(scans, |sql, scan| {
            let (id, limit) = (sql.key_order("p"), scan.limit);
            let from = pending_of(sql, &has_key(sql, "p", &scan.key));
            format!(
                "{from} AND {id} > {} ORDER BY {id} LIMIT {limit}",
                scan.after.0
            )
        });
        let ids = |events: Vec<EventRef>| events.iter().map(|event| event.row).collect();
        Ok(found.await?.into_iter().map(ids).collect())
    }

    /// Those of these rows that are still pending, held or not, in the order of their ids.
    pub async fn pending_rows(
        &self,
        rows: &[RowId],
        source: &str,
    ) -> Result<Vec<PendingEvent>, Error> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        // The CASE keeps the planner from walking an index of all pending rows.
        let write = |sql: &Sql| {
            format!(
                "{} WHERE e.id IN ({}) AND CASE WHEN e.published_at IS NULL THEN 1 ELSE 0 END = 1",
                select(sql),
                ids(rows.iter().copied()),
            )
        };
        let mut rows = self.query(write, |row| read(row, source)).await?;
        rows.sort_by_key(|row| row.event.at.row);
        self.link_previous(rows).await
    }

    /// Where the statement could only name each key's first pending row, finds the previous one.
    /// A later snapshot serves as well: it shows every earlier row that is still pending.
    async fn link_previous(&self, mut rows: Vec<PendingEvent>) -> Result<Vec<PendingEvent>, Error> {
        if self.dialect()?.seeks_in_subqueries() {
            return Ok(rows);
        }
        let mut latest = HashMap::new();
        let mut unlinked = Vec::new();
        for row in &mut rows {
            let (key, at) = (row.event.key.clone(), row.event.at);
            match latest.insert(key, at.event_id) {
                None if row.previous.is_some() => unlinked.push(row),
                in_this_read => row.previous = in_this_read,
            }
        }
        let asked: Vec<_> = unlinked.iter().map(|row| &row.event).collect();
        let found = self.each_key(&asked, |sql, event| {
            let from = pending_of(sql, &has_key(sql, "p", &event.key));
            format!(
                "{from} AND p.id < {} ORDER BY p.id DESC LIMIT 1",
                event.at.row.0
            )
        });
        let found = found.await?;
        for (row, previous) in unlinked.into_iter().zip(found) {
            row.previous = previous.first().map(|event| event.event_id);
        }
        Ok(rows)
    }

    /// Runs a small query of the table `p` for each item, many to a statement.
    async fn each_key<T: Sync>(
        &self,
        items: &[T],
        from: impl Fn(&Sql, &T) -> String + Sync,
    ) -> Result<Vec<Vec<EventRef>>, Error> {
        let mut found = vec![Vec::new(); items.len()];
        for (items, found) in items.chunks(UNION_TERMS).zip(found.chunks_mut(UNION_TERMS)) {
            let write = |sql: &Sql| {
                let terms = items.iter().enumerate().map(|(number, item)| {
                    let (number, event_id) =
                        (sql.as_int(&number.to_string()), sql.as_text("k.event_id"));
                    let from = from(sql, item);
                    format!(
                        "SELECT {number}, k.id, {event_id} FROM (SELECT p.id, p.event_id {from}) k"
                    )
                });
                sql.prefer_indexes().to_owned() + &terms.collect::<Vec<_>>().join(" UNION ALL ")
            };
            for (number, event) in self
                .query(write, |row| Ok((row.count()?, row.event_ref()?)))
                .await?
            {
                if let Some(found) = found.get_mut(number as usize) {
                    found.push(event);
                }
            }
        }
        Ok(found)
    }

    /// Fetches the payloads that were too large to come with their rows.
    pub async fn load_payloads(
        &self,
        rows: &mut [PendingEvent],
        deadline: Duration,
    ) -> Result<(), Error> {
        let missing = rows.iter_mut().filter(|row| row.payload.is_none());
        let mut missing: HashMap<_, _> = missing
            .map(|row| (row.event.at, &mut row.payload))
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        let write = |sql: &Sql| {
            format!(
                "{}SELECT id, {}, {} FROM outbox_events e WHERE id IN ({})",
                sql.prefer_indexes(),
                sql.as_text("event_id"),
                sql.payload("e"),
                ids(missing.keys().map(|event| event.row)),
            )
        };
        let read = |row: &mut Row| Ok((row.event_ref()?, row.opt_text_bytes()?));
        for (event, payload) in self.query_within(deadline, write, read).await? {
            if let Some(slot) = missing.remove(&event) {
                *slot = payload;
            }
        }
        Ok(())
    }

    /// In place of [`mark_published`](Self::mark_published), which it does if the stored policy
    /// has changed.
    pub async fn delete_published(&self, events: &[EventRef]) -> Result<(), Error> {
        if events.is_empty() {
            return Ok(());
        }
        let write = |sql: &Sql| {
            let rows = format!("{} AND {DELETES_ON_PUBLISH}", among(sql, "id", events));
            format!(
                "{}{}; {} WHERE {rows}",
                sql.prefer_indexes(),
                record_deletion(sql, "outbox_events", &rows),
                sql.delete_by_primary_key("outbox_events"),
            )
        };
        if self.execute(write).await? < events.len() as u64 {
            self.mark_published(events).await?;
        }
        Ok(())
    }

    pub async fn mark_published(&self, events: &[EventRef]) -> Result<(), Error> {
        if events.is_empty() {
            return Ok(());
        }
        let write = |sql: &Sql| {
            format!(
                "{}UPDATE outbox_events {} SET published_at = COALESCE(published_at, {}) WHERE {}",
                sql.prefer_indexes(),
                sql.use_primary_key(),
                sql.now(),
                among(sql, "id", events),
            )
        };
        self.run(DEADLINE, write).await.map(drop)
    }
}

/// Ends with the table `e`, so that an index hint can follow.
fn select(sql: &Sql) -> String {
    let (size, id) = (sql.size_of(&sql.payload("e")), sql.key_order("p"));
    let direction = if sql.seeks_in_subqueries() {
        "DESC"
    } else {
        "ASC"
    };
    // Going up, the walk would not stop at this row, so the first row is compared afterwards.
    let (event_id, below) = if sql.seeks_in_subqueries() {
        (sql.as_text("p.event_id"), format!("AND {id} < e.id"))
    } else {
        (
            "CASE WHEN p.id < e.id THEN p.event_id END".into(),
            String::new(),
        )
    };
    format!(
        "{}SELECT {}, {}, (SELECT {event_id} {} {below} ORDER BY {id} {direction} LIMIT 1), \
         {size}, CASE WHEN {size} <= {INLINE_BYTES} THEN {} END FROM outbox_events e",
        sql.prefer_indexes(),
        stored::columns(sql),
        sql.as_int(&sql.partition("e.aggregate_id")),
        pending_of(sql, &same_key(sql, "p")),
        sql.payload("e"),
    )
}

fn read(row: &mut Row, source: &str) -> Result<PendingEvent, DbErr> {
    let mut event = stored::read(row, source)?;
    let (partition, previous) = (Partition::of(row.int()?), row.opt_uuid()?);
    let mut size = usize::try_from(row.count()?).unwrap_or(usize::MAX);
    let mut payload = row.opt_text_bytes()?;
    if size > LARGEST_PAYLOAD {
        event.flaw = Some(format!(
            "its payload is {size} bytes, over the relay's limit of {LARGEST_PAYLOAD}"
        ));
    }
    if event.flaw.is_some() {
        (size, payload) = (0, Some(Vec::new()));
    }
    Ok(PendingEvent {
        size: size + event.meta.context.size(),
        event,
        partition,
        previous,
        payload,
    })
}

pub(super) fn pending_of(sql: &Sql, key: &str) -> String {
    let index = sql.use_index("outbox_events_pending_key");
    format!("FROM outbox_events p {index} WHERE p.published_at IS NULL AND {key}")
}

pub(super) fn same_key(sql: &Sql, alias: &str) -> String {
    key_is(sql, alias, "e.aggregate_id", "e.aggregate_type")
}

pub(super) fn has_key(sql: &Sql, alias: &str, key: &Key) -> String {
    let id = sql.text(key.aggregate_id.as_str());
    key_is(sql, alias, &id, &sql.text(key.aggregate_type.as_str()))
}

fn key_is(sql: &Sql, alias: &str, id: &str, aggregate_type: &str) -> String {
    format!(
        "{} AND {}",
        sql.same_text(&format!("{alias}.aggregate_id"), id),
        sql.same_text(&format!("{alias}.aggregate_type"), aggregate_type),
    )
}

fn ids(rows: impl Iterator<Item = RowId>) -> String {
    list(rows.map(|row| row.0))
}

/// The `+ 0` keeps the planner from making an index range of each gap.
pub(super) fn not_among(column: &str, rows: &[RowId]) -> String {
    if rows.is_empty() {
        return "1 = 1".into();
    }
    format!("{column} + 0 NOT IN ({})", ids(rows.iter().copied()))
}

/// The condition that a row is one of these events, of which there must be some.
pub(super) fn among(sql: &Sql, row_column: &str, events: &[EventRef]) -> String {
    let each = |part: fn(&EventRef) -> String| events.iter().map(part).collect();
    format!(
        "{row_column} {} AND event_id {}",
        sql.one_of(each(|event| event.row.0.to_string()), false),
        sql.one_of(each(|event| event.event_id.to_string()), true),
    )
}
