//! Copies of messages for handlers that no running instance has.
//!
//! A copy is made when its message is otherwise done, so it is older than whatever its key has
//! parked. It holds the key for its handler alone. When that returns, the copies are parked in front,
//! and each is deleted with its parked message.

use std::collections::BTreeMap;

use outbox_core::Error;

use super::parked::{NewParked, ParkedMessages};
use super::roster::HandlerRoute;
use crate::db::{Db, Row, RowId, is_event, is_key, sql};
use crate::inbox::EVERY_HANDLER;
use crate::message::{Key, Route};

/// How many copies one statement looks at or deletes.
const PAGE: usize = 1000;

/// A group's rows of `outbox_kept_messages`.
#[derive(Clone, Copy)]
pub struct KeptMessages<'a>(pub &'a Db, pub &'a str);

impl KeptMessages<'_> {
    /// Keeps a copy for each of the message's handlers that has neither one nor applied the event.
    pub async fn keep(
        self,
        key: &Key,
        route: &Route,
        message: &NewParked<'_>,
    ) -> Result<(), Error> {
        let (Self(db, group), event) = (self, is_event(self.1, message.event_id));
        for handler in &message.handlers {
            let insert = sql!(
                "INSERT INTO outbox_kept_messages ({NewParked::COLUMNS}, handler, route, kept_at)
                 SELECT {message.values(group, key)}, {handler}, {route}, @now FROM (SELECT 1) AS one
                 WHERE NOT EXISTS (SELECT 1 FROM outbox_kept_messages WHERE {event} AND handler = {handler})
                 AND NOT EXISTS (SELECT 1 FROM processed_events WHERE {event} AND handler IN ({handler}, {EVERY_HANDLER}))"
            );
            ParkedMessages(db, group).change(key, vec![insert]).await?;
        }
        Ok(())
    }

    /// The next copies for this handler: each one's row, and its key unless it is parked already.
    pub async fn after(
        self,
        entry: &HandlerRoute,
        after: RowId,
    ) -> Result<Vec<(RowId, Option<Key>)>, Error> {
        let select = sql!(
            "@prefer_indexes SELECT id, aggregate_type, aggregate_id,
                 (SELECT p.id FROM outbox_parked_messages p WHERE p.event_id = k.event_id AND p.consumer_group = k.consumer_group)
             FROM outbox_kept_messages k WHERE {HandlerRoute::any_of(self.1, &[entry])} AND k.id > {after}
             ORDER BY k.id LIMIT {PAGE}"
        );
        let read = |row: &mut Row| {
            let (id, key) = (RowId(row.int()?), row.key()?);
            Ok((id, row.opt_int()?.is_none().then_some(key)))
        };
        self.0.query(select, read).await
    }

    /// The handlers that have copies.
    pub async fn handlers(self) -> Result<Vec<HandlerRoute>, Error> {
        let select = sql!(
            "SELECT handler, route FROM outbox_handlers h WHERE consumer_group = {self.1} AND (SELECT id FROM outbox_kept_messages k
                 WHERE k.consumer_group = h.consumer_group AND k.handler = h.handler AND k.route = h.route LIMIT 1) IS NOT NULL"
        );
        self.0.query(select, HandlerRoute::read).await
    }

    pub async fn count(self) -> Result<BTreeMap<HandlerRoute, u64>, Error> {
        let select = sql!(
            "SELECT handler, route, COUNT(*) FROM outbox_kept_messages WHERE consumer_group = {self.1} GROUP BY handler, route"
        );
        let counts = self
            .0
            .query(select, |row| Ok((HandlerRoute::read(row)?, row.count()?)));
        Ok(counts.await?.into_iter().collect())
    }

    /// Parks a key's copies for these handlers in front of its other parked messages. Events that are
    /// parked for another handler's copies take their place among them.
    pub async fn restore(self, key: &Key, entries: &[&HandlerRoute]) -> Result<(), Error> {
        let (Self(db, group), columns) = (self, NewParked::COLUMNS);
        let insert = sql!(
            "INSERT INTO outbox_parked_messages ({columns}, state, parked_at)
             SELECT {columns}, 'waiting', kept_at FROM outbox_kept_messages k
             WHERE id IN (SELECT first_id FROM
                 (SELECT MIN(id) AS first_id FROM outbox_kept_messages WHERE {is_key(group, key)} GROUP BY event_id) firsts)
             AND (EXISTS (SELECT 1 FROM outbox_kept_messages WHERE event_id = k.event_id AND {HandlerRoute::any_of(group, entries)})
                 OR EXISTS (SELECT 1 FROM outbox_parked_messages WHERE event_id = k.event_id AND consumer_group = ''))
             ORDER BY id"
        );
        let parked = ParkedMessages(db, group);
        parked
            .change(key, vec![parked.in_front(key, RowId(0), &insert)])
            .await
    }

    /// Deletes the copies for a retired handler.
    pub async fn delete(self, entry: &HandlerRoute) -> Result<(), Error> {
        let handler = HandlerRoute::any_of(self.1, &[entry]);
        let delete = sql!(
            "DELETE FROM outbox_kept_messages
             WHERE id IN (SELECT id FROM (SELECT id FROM outbox_kept_messages WHERE {handler} LIMIT {PAGE}) batch)
             AND EXISTS (SELECT 1 FROM outbox_handlers WHERE {handler} AND retired_at IS NOT NULL)"
        );
        while self.0.count(delete.clone()).await? > 0 {}
        Ok(())
    }
}
