//! What an audit reads in a producer's database. It writes nothing, and mostly needs only format 1.

use std::ops::RangeInclusive;
use std::time::Duration;

use outbox_core::Error;
use uuid::Uuid;

use crate::db::{
    Db, EventRef, Micros, Raw, Row, RowId, Sql, StoredEvent, among, event_columns, names, one_of,
    read_event, sql,
};
use crate::message::Key;

/// For statements whose cost grows with the history.
const LONG_DEADLINE: Duration = Duration::from_secs(600);

/// An event, less its payload and headers. Times are by the producer's clock.
#[derive(Clone, Debug)]
pub struct EventHead {
    pub at: EventRef,
    pub key: Key,
    pub event_type: String,
    pub created_at: Micros,
    pub published_at: Option<Micros>,
}

impl EventHead {
    pub fn read(row: &mut Row) -> Result<Self, sea_orm::DbErr> {
        Ok(Self {
            at: row.event_ref()?,
            key: row.key()?,
            event_type: row.text()?,
            created_at: row.opt_micros()?.unwrap_or_default(),
            published_at: row.opt_micros()?,
        })
    }
}

/// A producer's `outbox_events` and its archive.
#[derive(Clone, Copy)]
pub struct ProducerEvents<'a>(pub &'a Db);

impl ProducerEvents<'_> {
    /// The first and the last id of the events that were published at this time or later.
    pub async fn published_since(
        self,
        time: Micros,
    ) -> Result<Option<RangeInclusive<RowId>>, Error> {
        // The `+ 0` keeps the planner on the index of times.
        let select = in_both(|table| {
            sql!(
                "SELECT @int(MIN(id + 0)), @int(MAX(id + 0)) FROM {table} WHERE published_at >= {time.as_sql_time()}"
            )
        });
        let read = |row: &mut Row| Ok([row.opt_int()?, row.opt_int()?]);
        let ends = self.0.query_within(LONG_DEADLINE, select, read).await?;
        let ends = ends.iter().flatten().flatten().copied().map(RowId);
        Ok(ends
            .clone()
            .min()
            .zip(ends.max())
            .map(|(first, last)| first..=last))
    }

    /// When the oldest event was stored that a relay may be marking right now.
    pub async fn oldest_unheld(self) -> Result<Option<Micros>, Error> {
        let select = sql!(
            "@prefer_indexes SELECT MIN(created) FROM (
                 SELECT @micros(e.created_at) AS created FROM outbox_events e @index(outbox_events_pending)
                 WHERE e.published_at IS NULL AND (SELECT 1 FROM outbox_held_keys h
                     WHERE @same(h.aggregate_id, e.aggregate_id) AND @same(h.aggregate_type, e.aggregate_type)) IS NULL
                 ORDER BY @scan_order(e) LIMIT 1000
             ) oldest"
        );
        Ok(self
            .0
            .query_within(LONG_DEADLINE, select, Row::opt_micros)
            .await?
            .pop()
            .flatten())
    }

    /// About `limit` of the first events with these ids, in their order.
    pub async fn heads(
        self,
        ids: RangeInclusive<RowId>,
        limit: usize,
    ) -> Result<Vec<EventHead>, Error> {
        let select = in_both(|table| {
            sql!(
                "SELECT * FROM (SELECT @int(id) AS row_id, @text(event_id) AS event, aggregate_type, aggregate_id, event_type,
                     @micros(created_at) AS created, @micros(published_at) AS published
                 FROM {table} @by_id WHERE id BETWEEN {ids.start()} AND {ids.end()} ORDER BY id LIMIT {limit}) t"
            )
        });
        let mut heads = self
            .0
            .query_within(LONG_DEADLINE, select, EventHead::read)
            .await?;
        heads.sort_by_key(|head| (head.at.row, head.created_at));
        // Past the limit, one table's rows may be missing between the other's.
        if let Some(last) = heads.get(limit - 1).map(|head| head.at.row) {
            heads.retain(|head| head.at.row <= last);
        }
        Ok(heads)
    }

    /// Whether any event is of one of these aggregates, which are in snake case.
    pub async fn has_events_of(self, aggregates: &[&str]) -> Result<bool, Error> {
        let wanted = names(aggregates.iter().map(|name| name.replace('_', "")));
        let select = in_both(|table| {
            sql!(
                "SELECT * FROM (SELECT 1 AS found FROM {table}
                 WHERE LOWER(REPLACE(REPLACE(@letters(aggregate_type), '_', ''), '-', '')) IN ({wanted}) LIMIT 1) t"
            )
        });
        Ok(!self
            .0
            .query_within(LONG_DEADLINE, select, |_| Ok(()))
            .await?
            .is_empty())
    }

    /// Those of these events that an operator has erased. The producer must have format 2.
    pub async fn erased(self, events: &[EventHead]) -> Result<Vec<Uuid>, Error> {
        let ids = one_of(events.iter().map(|event| event.at.event_id));
        let select = sql!(
            "SELECT @text(event_id) FROM outbox_discards WHERE event_id {ids} AND consumer_group IS NULL"
        );
        self.0.query(select, Row::uuid).await
    }

    /// Those of these events that still exist, each with its payload, up to the one that uses up `bytes`.
    pub async fn load(
        self,
        events: &[EventRef],
        source: &str,
        bytes: usize,
    ) -> Result<Vec<(StoredEvent, Vec<u8>)>, Error> {
        let wanted = among("id", events);
        let select = in_both(|table| {
            sql!("SELECT @int(e.id), @payload_size(e) FROM {table} e @by_id WHERE {wanted}")
        });
        let mut sizes = self
            .0
            .query(select, |row| Ok((row.int()?, row.count()?)))
            .await?;
        sizes.sort_unstable();
        let mut used = 0;
        let last = sizes.iter().find(|(_, size)| {
            used += size;
            used >= bytes as u64
        });
        let wanted = sql!("{wanted} AND e.id <= {last.map_or(i64::MAX, |(row, _)| *row)}");
        let select = in_both(|table| {
            sql!("SELECT {event_columns()}, @payload(e) FROM {table} e @by_id WHERE {wanted}")
        });
        let read = |row: &mut Row| {
            Ok((
                read_event(row, source)?,
                row.opt_text_bytes()?.unwrap_or_default(),
            ))
        };
        self.0.query(select, read).await
    }
}

/// One statement reads both tables, so a row that cleanup moves is seen exactly once.
fn in_both(select: impl Fn(Raw) -> Sql) -> Sql {
    let [live, archived] = [Raw("outbox_events"), Raw("outbox_events_archive")].map(select);
    sql!("@prefer_indexes {live} UNION ALL {archived}")
}
