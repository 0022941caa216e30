//! Copies of messages for handlers that no running instance has.
//!
//! A copy is made when its message is otherwise done, so it is older than whatever its key has
//! parked. It holds the key for its handler alone. When that returns, the copies are parked in front,
//! and each is deleted with its parked message.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::groups::among;
use super::parked::{NewParked, ahead_of, head_of, is_event};
use super::{Key, Row, RowId, Sql, Store, Take};
use crate::Error;
use crate::handler::routes::Route;

/// How many copies one statement looks at or deletes.
const PAGE: usize = 1000;

impl Store {
    /// Whether a parked message holds the key.
    pub async fn is_held(&self, group: &str, key: &Key) -> Result<bool, Error> {
        let head = self.query(|sql| head_of(sql, group, key), Row::opt_int);
        Ok(head.await?.pop().flatten().is_some())
    }

    /// Keeps a copy for each of the message's handlers that has neither one nor applied the event.
    pub async fn keep(
        &self,
        group: &str,
        key: &Key,
        route: &Route,
        message: &NewParked<'_>,
    ) -> Result<(), Error> {
        for handler in &message.handlers {
            let write = |sql: &Sql| {
                let (event, handler) = (is_event(sql, group, message.event_id), sql.text(*handler));
                format!(
                    "INSERT INTO outbox_kept_messages ({}, handler, route, kept_at) \
                     SELECT {}, {handler}, {}, {} FROM (SELECT 1) AS one \
                     WHERE NOT EXISTS (SELECT 1 FROM outbox_kept_messages WHERE {event} AND handler = {handler}) \
                     AND NOT EXISTS (SELECT 1 FROM processed_events WHERE {event} AND handler IN ({handler}, '*'));",
                    NewParked::COLUMNS,
                    message.values(sql, group, key),
                    sql.text(route.as_str()),
                    sql.now(),
                )
            };
            self.change_parked(group, key, write).await?;
        }
        Ok(())
    }

    /// The next copies for this handler: each one's row, and its key unless it is parked already.
    pub async fn kept_after(
        &self,
        group: &str,
        take: &Take,
        after: RowId,
    ) -> Result<Vec<(RowId, Option<Key>)>, Error> {
        let select = |sql: &Sql| {
            format!(
                "{}SELECT id, aggregate_type, aggregate_id, ({PARKED_COPY}) FROM outbox_kept_messages k \
                 WHERE {} AND k.id > {} ORDER BY k.id LIMIT {PAGE}",
                sql.prefer_indexes(),
                among(sql, group, &[take]),
                after.0
            )
        };
        let read = |row: &mut Row| {
            let (id, key) = (RowId(row.int()?), row.key()?);
            Ok((id, row.opt_int()?.is_none().then_some(key)))
        };
        self.query(select, read).await
    }

    /// The handlers that have copies.
    pub async fn handlers_with_copies(&self, group: &str) -> Result<Vec<Take>, Error> {
        let select = |sql: &Sql| {
            format!(
                "SELECT handler, route FROM outbox_handlers h WHERE {} AND (SELECT id FROM outbox_kept_messages k \
                 WHERE k.consumer_group = h.consumer_group AND k.handler = h.handler AND k.route = h.route LIMIT 1) IS NOT NULL",
                sql.is_group(group)
            )
        };
        self.query(select, super::roster::read_take).await
    }

    pub async fn count_copies(&self, group: &str) -> Result<BTreeMap<Take, u64>, Error> {
        let count = |sql: &Sql| {
            let group = sql.is_group(group);
            format!(
                "SELECT handler, route, COUNT(*) FROM outbox_kept_messages WHERE {group} GROUP BY handler, route"
            )
        };
        let read = |row: &mut Row| Ok((super::roster::read_take(row)?, row.count()?));
        Ok(self.query(count, read).await?.into_iter().collect())
    }

    /// Parks a key's copies for these handlers in front of its other parked messages. Events that are
    /// parked for another handler's copies take their place among them.
    pub async fn restore(&self, group: &str, key: &Key, takes: &[&Take]) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let (of_key, columns) = (sql.is_key(group, key), NewParked::COLUMNS);
            let insert = format!(
                "INSERT INTO outbox_parked_messages ({columns}, state, parked_at) \
                 SELECT {columns}, 'waiting', kept_at FROM outbox_kept_messages k \
                 WHERE id IN (SELECT first_id FROM (SELECT MIN(id) AS first_id FROM outbox_kept_messages \
                     WHERE {of_key} GROUP BY event_id) firsts) \
                 AND (EXISTS (SELECT 1 FROM outbox_kept_messages WHERE event_id = k.event_id AND {}) \
                     OR EXISTS (SELECT 1 FROM outbox_parked_messages WHERE event_id = k.event_id AND consumer_group = '')) \
                 ORDER BY id;",
                among(sql, group, takes)
            );
            ahead_of(sql, group, key, RowId(0), &insert)
        };
        self.change_parked(group, key, write).await
    }

    /// Deletes some of the copies for a retired handler, and says whether there were any.
    pub async fn drop_copies(&self, group: &str, take: &Take) -> Result<bool, Error> {
        let delete = |sql: &Sql| {
            let of_take = among(sql, group, &[take]);
            format!(
                "DELETE FROM outbox_kept_messages WHERE id IN (SELECT id FROM \
                 (SELECT id FROM outbox_kept_messages WHERE {of_take} LIMIT {PAGE}) batch) \
                 AND EXISTS (SELECT 1 FROM outbox_handlers WHERE {of_take} AND retired_at IS NOT NULL)"
            )
        };
        Ok(self.execute(delete).await? > 0)
    }

    /// The handlers that have applied the event, and `*` if it was discarded.
    pub async fn inbox_entries(&self, group: &str, event_id: Uuid) -> Result<Vec<String>, Error> {
        let select = |sql: &Sql| {
            let event = is_event(sql, group, event_id);
            format!("SELECT handler FROM processed_events WHERE {event}")
        };
        self.query(select, Row::text).await
    }
}

/// A query for the parked message of the copy `k`.
const PARKED_COPY: &str = "SELECT p.id FROM outbox_parked_messages p \
    WHERE p.event_id = k.event_id AND p.consumer_group = k.consumer_group";

/// The condition that a copy for this handler goes first.
pub(super) fn copy_waits(
    sql: &Sql,
    group: &str,
    key: &Key,
    handler: &str,
    lacking: &[Route],
) -> String {
    format!(
        "EXISTS (SELECT 1 FROM outbox_kept_messages k {} WHERE {} AND handler = {} \
         AND route NOT IN ({}) AND ({PARKED_COPY}) IS NULL)",
        sql.use_index("outbox_kept_messages_key"),
        sql.is_key(group, key),
        sql.text(handler),
        sql.names(lacking.iter().map(Route::as_str)),
    )
}
