//! The events that an audit has found missing, and placing them among the parked messages.

use uuid::Uuid;

use super::locking::KeyHash;
use super::parked::{NewParked, ahead_of, is_event};
use super::published::read_head;
use super::sql::list;
use super::{Audited, EventHead, Key, Micros, Row, RowId, Sql, Store};
use crate::Error;

/// A key's parked message.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub row: RowId,
    pub event_id: Uuid,
    pub parked_at: Micros,
}

impl Store {
    pub async fn note_missing(
        &self,
        audited: &Audited,
        events: &[&EventHead],
    ) -> Result<(), Error> {
        let rows = Vec::from_iter(events.iter().map(|event| event.at.row));
        if rows.is_empty() {
            return Ok(());
        }
        let write = |sql: &Sql| {
            let values = |event: &&EventHead| {
                let Key {
                    aggregate_type,
                    aggregate_id,
                } = &event.key;
                format!(
                    "({}, {}, {}, {}, {}, {})",
                    sql.names([&audited.group, &audited.producer]),
                    event.at.row.0,
                    sql.uuid(event.at.event_id),
                    sql.names([aggregate_type, aggregate_id, &event.event_type]),
                    event.created_at,
                    event.published_at.unwrap_or_default(),
                )
            };
            format!(
                "{}; INSERT INTO outbox_missing_events (consumer_group, producer, event_row, event_id, \
                 aggregate_type, aggregate_id, event_type, created_at, published_at) VALUES {}",
                forget(sql, audited, &rows),
                list(events.iter().map(values))
            )
        };
        self.execute(write).await.map(drop)
    }

    pub async fn forget_missing(&self, audited: &Audited, rows: &[RowId]) -> Result<(), Error> {
        if !rows.is_empty() {
            self.execute(|sql| forget(sql, audited, rows)).await?;
        }
        Ok(())
    }

    /// In the order of the producer's ids, and only those of one key if that is given.
    pub async fn missing_after(
        &self,
        audited: &Audited,
        key: Option<&Key>,
        after: RowId,
        limit: usize,
    ) -> Result<Vec<EventHead>, Error> {
        let select = |sql: &Sql| {
            let (index, of_key) = key.map_or_else(Default::default, |key| {
                let index = sql.use_index("outbox_missing_events_key");
                (index, format!("AND {}", sql.is_key(&audited.group, key)))
            });
            format!(
                "{}SELECT event_row, {}, aggregate_type, aggregate_id, event_type, created_at, published_at \
                 FROM outbox_missing_events {index} WHERE {} {of_key} AND event_row > {} ORDER BY event_row LIMIT {limit}",
                sql.prefer_indexes(),
                sql.as_text("event_id"),
                audited.condition(sql),
                after.0
            )
        };
        self.query(select, read_head).await
    }

    /// A key's parked messages after this one, in their order.
    pub async fn places(&self, group: &str, key: &Key, after: RowId) -> Result<Vec<Place>, Error> {
        let select = |sql: &Sql| {
            format!(
                "SELECT id, {}, {} FROM outbox_parked_messages WHERE {} AND id + 0 > {} ORDER BY id + 0",
                sql.as_text("event_id"),
                sql.micros("parked_at"),
                sql.is_key(group, key),
                after.0
            )
        };
        let read = |row: &mut Row| {
            Ok(Place {
                row: RowId(row.int()?),
                event_id: row.uuid()?,
                parked_at: row.micros()?,
            })
        };
        self.query(select, read).await
    }

    /// Fails as contention while a handler runs for the key.
    pub async fn outlast_handler(&self, group: &str, key: &Key) -> Result<(), Error> {
        let lock = |sql: &Sql| sql.handler_lock(KeyHash::of(group, key)) + " SELECT 1;";
        self.change_parked(group, key, lock).await
    }

    /// Parks missing events behind the message `last_earlier`, and in front of the key's others.
    /// Each one's `handlers` get an inbox row, so that they do not run it.
    pub async fn place_missing(
        &self,
        audited: &Audited,
        key: &Key,
        last_earlier: RowId,
        events: &[(RowId, NewParked<'_>)],
    ) -> Result<(), Error> {
        let group = audited.group.as_str();
        let write = |sql: &Sql| {
            let mut inserts = String::new();
            for (_, message) in events {
                let event = is_event(sql, group, message.event_id);
                for handler in message.handlers.iter().map(|name| sql.text(*name)) {
                    inserts += &format!(
                        "INSERT INTO processed_events (consumer_group, event_id, handler) SELECT {}, {}, {handler} \
                         FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT 1 FROM processed_events WHERE {event} AND handler = {handler});",
                        sql.text(group),
                        sql.uuid(message.event_id),
                    );
                }
                inserts += &format!(
                    "INSERT INTO outbox_parked_messages ({}, state) SELECT {}, 'waiting' FROM (SELECT 1) AS one \
                     WHERE NOT EXISTS (SELECT 1 FROM outbox_parked_messages WHERE {event});",
                    NewParked::COLUMNS,
                    message.values(sql, group, key)
                );
            }
            let rows = Vec::from_iter(events.iter().map(|(row, _)| *row));
            format!(
                "{} {}; {}",
                sql.handler_lock(KeyHash::of(group, key)),
                forget(sql, audited, &rows),
                ahead_of(sql, group, key, last_earlier, &inserts)
            )
        };
        self.change_parked(group, key, write).await
    }
}

fn forget(sql: &Sql, audited: &Audited, rows: &[RowId]) -> String {
    format!(
        "DELETE FROM outbox_missing_events WHERE {} AND event_row IN ({})",
        audited.condition(sql),
        list(rows.iter().map(|row| row.0))
    )
}
