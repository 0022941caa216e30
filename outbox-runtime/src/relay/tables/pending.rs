//! The relay's reads of pending rows, and its marks.
//!
//! Each row comes with the pending row before it in its key. That makes a read safe wherever it
//! starts and whatever it skips: the relay sends a row only if it has that earlier one too.

use std::collections::HashMap;
use std::time::Duration;

use outbox_core::Error;
use sea_orm::DbErr;
use uuid::Uuid;

use super::conditions::{E, H, P, has_key, in_partitions, not_among, pending_of, same_key};
use crate::db::{
    Db, EventRef, Micros, Raw, Row, RowId, Sql, StoredEvent, all, among, check_version,
    event_columns, event_columns_cut_at, join, list, read_event, sql,
};
use crate::message::Key;
use crate::relay::plan::{KeyScan, Partition, Partitions, Peek};

/// Payloads up to this size come with their rows. Larger ones are fetched once they are known to fit.
const INLINE_BYTES: usize = 4096;

/// The same for headers, which are otherwise read again, for this many rows at a time.
const INLINE_HEADERS: usize = 1024;
const LARGE_ROWS: usize = 64;

/// How many of the newest pending rows a tail has.
const TAIL: usize = 2000;

const GARBLED: &str = "it holds bytes that are not UTF-8";

/// SQLite allows 500 terms in a UNION.
const UNION_TERMS: usize = 250;

/// Which pending rows to read, in the order of their ids. Held keys are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scan {
    pub after: RowId,
    pub partitions: Partitions,
    pub skip_rows: Vec<RowId>,
    pub skip_keys: Vec<Key>,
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
    payload_size: usize,
    /// Missing until [`PendingEvents::load_payloads`] for a large one, and after it for one that is gone.
    pub payload: Option<Vec<u8>>,
}

impl PendingEvent {
    /// A payload over the limit is never loaded.
    pub fn limit_payload(&mut self, limit: usize) {
        if self.payload_size > limit {
            let size = self.payload_size;
            self.refuse(format!(
                "its payload is {size} bytes, over the relay's limit of {limit}"
            ));
        }
    }

    fn refuse(&mut self, flaw: String) {
        self.event.flaw = Some(flaw);
        (self.size, self.payload) = (self.event.headers_size, Some(Vec::new()));
    }
}

/// The pending rows of `outbox_events`.
#[derive(Clone, Copy)]
pub struct PendingEvents<'a>(pub &'a Db);

impl PendingEvents<'_> {
    /// It needs no planner settings: each part is the first entry of an index.
    pub async fn peek(self, find_first: bool, deadline: Duration) -> Result<Peek, Error> {
        let first = match find_first {
            true => sql!(
                "(SELECT e.id FROM outbox_events e @index(outbox_events_pending)
                  WHERE e.published_at IS NULL ORDER BY @scan_order(e) LIMIT 1)"
            ),
            false => sql!("@int(NULL)"),
        };
        let select = sql!(
            "SELECT version, service, (SELECT MAX(id) FROM outbox_events), {first}, (SELECT MIN(event_row) FROM outbox_held_keys),
                 (SELECT COUNT(*) FROM outbox_events_discarded), (SELECT MIN(due_at) FROM outbox_scheduled_events) - @micros(@now)
             FROM outbox_schema WHERE id = 1"
        );
        let read = |row: &mut Row| {
            let version = row.int()?;
            let peek = Peek {
                service: row.text()?,
                last_row: RowId(row.opt_int()?.unwrap_or(0)),
                first_pending: row.opt_int()?.map(RowId),
                any_held: row.opt_int()?.is_some(),
                discards: row.count()?,
                next_due: row.opt_micros()?.map(Micros::duration),
            };
            Ok((version, peek))
        };
        check_version(self.0.query_within(deadline, select, read).await?.pop())
    }

    pub async fn last_row(self) -> Result<RowId, Error> {
        let last = self
            .0
            .query_one(sql!("SELECT MAX(id) FROM outbox_events"), Row::opt_int);
        Ok(RowId(last.await?.flatten().unwrap_or(0)))
    }

    /// Whether a row in this stretch is pending, and its key not held.
    pub async fn any_to_send(self, after: RowId, last: RowId) -> Result<bool, Error> {
        let select = sql!(
            "@prefer_indexes SELECT e.id FROM outbox_events e @index(outbox_events_pending)
             WHERE e.published_at IS NULL AND @scan_order(e) > {after} AND @scan_order(e) <= {last}
             AND (SELECT 1 FROM outbox_held_keys h WHERE {same_key(H)}) IS NULL ORDER BY @scan_order(e) LIMIT 1"
        );
        self.0.exists(select).await
    }

    /// The first of the newest pending rows.
    pub async fn tail(self, deadline: Duration) -> Result<Option<RowId>, Error> {
        let select = sql!(
            "@prefer_indexes SELECT @int(MIN(t.id)) FROM (SELECT e.id FROM outbox_events e @index(outbox_events_pending)
             WHERE e.published_at IS NULL ORDER BY @scan_order(e) DESC LIMIT {TAIL}) t"
        );
        let mut found = self.0.query_within(deadline, select, Row::opt_int).await?;
        Ok(found.pop().flatten().map(RowId))
    }

    pub async fn scan(
        self,
        scan: &Scan,
        source: &str,
        deadline: Duration,
    ) -> Result<Vec<PendingEvent>, Error> {
        let not_skipped = all(scan
            .skip_keys
            .iter()
            .map(|key| Some(sql!("NOT ({has_key(E, key)})"))));
        let not_in_hand = not_among(Raw("e.id"), &scan.skip_rows);
        let select = sql!(
            "{self.select()} @index(outbox_events_pending) WHERE e.published_at IS NULL AND @scan_order(e) > {scan.after}
             AND {in_partitions(E, scan.partitions)} AND {not_in_hand} AND {not_skipped}
             AND (SELECT 1 FROM outbox_held_keys h WHERE {same_key(H)}) IS NULL ORDER BY @scan_order(e) LIMIT {scan.limit}"
        );
        let rows = self
            .0
            .query_within(deadline, select, |row| read(row, source));
        self.complete(rows.await?, source).await
    }

    /// The ids that each scan finds.
    pub async fn scan_keys(self, scans: &[KeyScan]) -> Result<Vec<Vec<RowId>>, Error> {
        let found = self.each_key(scans, |scan| {
            sql!("{pending_of(has_key(P, &scan.key))} AND @key_order(p) > {scan.after} ORDER BY @key_order(p) LIMIT {scan.limit}")
        });
        let ids = |events: Vec<EventRef>| events.iter().map(|event| event.row).collect();
        Ok(found.await?.into_iter().map(ids).collect())
    }

    /// Those of these rows that are still pending, held or not, in the order of their ids.
    pub async fn rows(self, rows: &[RowId], source: &str) -> Result<Vec<PendingEvent>, Error> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        // The CASE keeps the planner from walking an index of all pending rows.
        let select = sql!(
            "{self.select()} WHERE e.id IN ({list(rows)}) AND CASE WHEN e.published_at IS NULL THEN 1 ELSE 0 END = 1"
        );
        let mut rows = self.0.query(select, |row| read(row, source)).await?;
        rows.sort_by_key(|row| row.event.at.row);
        self.complete(rows, source).await
    }

    /// Adds what the first statement has left out.
    async fn complete(
        self,
        mut rows: Vec<PendingEvent>,
        source: &str,
    ) -> Result<Vec<PendingEvent>, Error> {
        let is_cut = |row: &&mut PendingEvent| row.event.headers_size > INLINE_HEADERS;
        for cut in Vec::from_iter(rows.iter_mut().filter(is_cut)).chunks_mut(LARGE_ROWS) {
            let ids = list(cut.iter().map(|row| row.event.at.row));
            let select = sql!("{self.select_with(event_columns())} WHERE e.id IN ({ids})");
            let whole = self.0.query(select, |row| read(row, source)).await?;
            let mut whole =
                HashMap::<_, _>::from_iter(whole.into_iter().map(|it| (it.event.at, it)));
            for row in cut {
                let previous = row.previous;
                match whole.remove(&row.event.at) {
                    Some(whole) => **row = PendingEvent { previous, ..whole },
                    None => (row.event.flaw, row.payload) = (None, None),
                }
            }
        }
        self.link_previous(rows).await
    }

    /// The first events of keys that are not held, in the order of their ids.
    pub async fn oldest(self, limit: usize, deadline: Duration) -> Result<Vec<EventRef>, Error> {
        let select = sql!(
            "@prefer_indexes SELECT e.id, @text(e.event_id) FROM outbox_events e @index(outbox_events_pending)
             WHERE e.published_at IS NULL AND (SELECT 1 FROM outbox_held_keys h WHERE {same_key(H)}) IS NULL
             ORDER BY @scan_order(e) LIMIT {limit}"
        );
        self.0.query_within(deadline, select, Row::event_ref).await
    }

    /// Fetches the payloads that were too large to come with their rows.
    pub async fn load_payloads(
        self,
        rows: &mut [PendingEvent],
        deadline: Duration,
    ) -> Result<(), Error> {
        let missing = rows.iter_mut().filter(|row| row.payload.is_none());
        let mut missing: HashMap<_, _> = missing.map(|row| (row.event.at, row)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let ids = list(missing.keys().map(|event| event.row));
        let select = sql!(
            "@prefer_indexes SELECT id, @text(event_id), @payload(e) FROM outbox_events e WHERE id IN ({ids})"
        );
        let read = |row: &mut Row| Ok((row.event_ref()?, row.opt_text_bytes()?, row.is_garbled()));
        for (event, payload, is_garbled) in self.0.query_within(deadline, select, read).await? {
            match missing.remove(&event) {
                Some(row) if is_garbled => row.refuse(GARBLED.into()),
                Some(row) => row.payload = payload,
                None => {}
            }
        }
        Ok(())
    }

    /// There must be some events.
    pub async fn mark_published(self, events: &[EventRef]) -> Result<(), Error> {
        let events = among("id", events);
        self.0.run(sql!("@prefer_indexes UPDATE outbox_events @by_id SET published_at = COALESCE(published_at, @now) WHERE {events}")).await
    }

    /// Where the statement could only name each key's first pending row, finds the previous one.
    /// A later snapshot serves as well: it shows every earlier row that is still pending.
    async fn link_previous(self, mut rows: Vec<PendingEvent>) -> Result<Vec<PendingEvent>, Error> {
        if self.0.seeks_in_subqueries() {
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
        let found = self.each_key(&asked, |event| {
            sql!("{pending_of(has_key(P, &event.key))} AND p.id < {event.at.row} ORDER BY p.id DESC LIMIT 1")
        });
        let found = found.await?;
        for (row, previous) in unlinked.into_iter().zip(found) {
            row.previous = previous.first().map(|event| event.event_id);
        }
        Ok(rows)
    }

    /// Runs a small query of the table `p` for each item, many to a statement.
    pub(super) async fn each_key<T: Sync>(
        self,
        items: &[T],
        from: impl Fn(&T) -> Sql + Sync,
    ) -> Result<Vec<Vec<EventRef>>, Error> {
        let mut found = vec![Vec::new(); items.len()];
        for (items, found) in items.chunks(UNION_TERMS).zip(found.chunks_mut(UNION_TERMS)) {
            let term = |(number, item): (usize, _)| {
                sql!(
                    "SELECT @int({number}), k.id, @text(k.event_id) FROM (SELECT p.id, p.event_id {from(item)}) k"
                )
            };
            let terms = join(" UNION ALL ", items.iter().enumerate().map(term));
            let read = |row: &mut Row| Ok((row.count()?, row.event_ref()?));
            for (number, event) in self.0.query(sql!("@prefer_indexes {terms}"), read).await? {
                if let Some(found) = found.get_mut(number as usize) {
                    found.push(event);
                }
            }
        }
        Ok(found)
    }

    fn select(self) -> Sql {
        self.select_with(event_columns_cut_at(INLINE_HEADERS + 1, INLINE_HEADERS + 1))
    }

    /// Ends with the table `e`, so that an index hint can follow.
    fn select_with(self, columns: Sql) -> Sql {
        let of_key = pending_of(same_key(P));
        let previous = match self.0.seeks_in_subqueries() {
            true => sql!(
                "SELECT @text(p.event_id) {of_key} AND @key_order(p) < e.id ORDER BY @key_order(p) DESC LIMIT 1"
            ),
            // The forced index gives the key's first row, which is compared afterwards: a condition on
            // the id would not stop the walk. With ORDER BY, MySQL 8 would sort the key's whole backlog.
            false => sql!("SELECT CASE WHEN p.id <> e.id THEN p.event_id END {of_key} LIMIT 1"),
        };
        sql!(
            "@prefer_indexes SELECT {columns}, @int(@partition(e.aggregate_id)), ({previous}), @payload_size(e),
                 CASE WHEN @payload_size(e) <= {INLINE_BYTES} THEN @payload(e) END
             FROM outbox_events e"
        )
    }
}

fn read(row: &mut Row, source: &str) -> Result<PendingEvent, DbErr> {
    let event = read_event(row, source)?;
    let (partition, previous) = (Partition::of(row.int()?), row.opt_uuid()?);
    let payload_size = usize::try_from(row.count()?).unwrap_or(usize::MAX);
    let mut pending = PendingEvent {
        size: payload_size.saturating_add(event.headers_size),
        payload_size,
        event,
        partition,
        previous,
        payload: row.opt_text_bytes()?,
    };
    if let Some(flaw) = row
        .is_garbled()
        .then(|| GARBLED.into())
        .or(pending.event.flaw.take())
    {
        pending.refuse(flaw);
    }
    Ok(pending)
}
