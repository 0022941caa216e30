//! The events that an audit has found missing, and placing them among the parked messages.

use outbox_core::Error;

use super::producer::EventHead;
use super::progress::Audited;
use crate::db::{Db, RowId, Sql, is_event, is_key, join, list, sql};
use crate::group::{NewParked, ParkedMessages};
use crate::message::Key;

/// The rows of `outbox_missing_events` for one group and producer.
#[derive(Clone, Copy)]
pub struct MissingEvents<'a>(pub &'a Db, pub &'a Audited);

impl MissingEvents<'_> {
    pub async fn add(self, events: &[&EventHead]) -> Result<(), Error> {
        if events.is_empty() {
            return Ok(());
        }
        let Audited { group, producer } = self.1;
        let values = events.iter().map(|it| {
            sql!(
                "({group}, {producer}, {it.at.row}, {it.at.event_id}, {it.key.aggregate_type}, {it.key.aggregate_id},
                 {it.event_type}, {it.created_at}, {it.published_at.unwrap_or_default()})"
            )
        });
        let script = sql!(
            "{self.delete(events.iter().map(|event| event.at.row))};
             INSERT INTO outbox_missing_events (consumer_group, producer, event_row, event_id,
                 aggregate_type, aggregate_id, event_type, created_at, published_at) VALUES {list(values)}"
        );
        self.0.run(script).await
    }

    pub async fn remove(self, rows: Vec<RowId>) -> Result<(), Error> {
        match rows.is_empty() {
            true => Ok(()),
            false => self.0.run(self.delete(rows)).await,
        }
    }

    /// In the order of the producer's ids, and only those of one key if that is given.
    pub async fn after(
        self,
        key: Option<&Key>,
        after: RowId,
        limit: usize,
    ) -> Result<Vec<EventHead>, Error> {
        let of_key = key.map_or(sql!("WHERE 1 = 1"), |key| {
            sql!("@index(outbox_missing_events_key) WHERE {is_key(&self.1.group, key)}")
        });
        let select = sql!(
            "@prefer_indexes SELECT event_row, @text(event_id), aggregate_type, aggregate_id, event_type, created_at, published_at
             FROM outbox_missing_events {of_key} AND {self.1.condition()} AND event_row > {after} ORDER BY event_row LIMIT {limit}"
        );
        self.0.query(select, EventHead::read).await
    }

    /// Parks missing events behind the message `last_earlier`, and in front of the key's others.
    /// Each one's `handlers` get an inbox row, so that they do not run it.
    pub async fn park(
        self,
        key: &Key,
        last_earlier: RowId,
        events: &[(RowId, NewParked<'_>)],
    ) -> Result<(), Error> {
        let (group, mut inserts) = (&self.1.group, Vec::new());
        for (_, message) in events {
            let event = is_event(group, message.event_id);
            inserts.extend(message.handlers.iter().map(|handler| {
                sql!(
                    "INSERT INTO processed_events (consumer_group, event_id, handler)
                     SELECT {group}, {message.event_id}, {handler} FROM (SELECT 1) AS one
                     WHERE NOT EXISTS (SELECT 1 FROM processed_events WHERE {event} AND handler = {handler})"
                )
            }));
            inserts.push(sql!(
                "INSERT INTO outbox_parked_messages ({NewParked::COLUMNS}, state)
                 SELECT {message.values(group, key)}, 'waiting' FROM (SELECT 1) AS one
                 WHERE NOT EXISTS (SELECT 1 FROM outbox_parked_messages WHERE {event})"
            ));
        }
        let (parked, delete) = (
            ParkedMessages(self.0, group),
            self.delete(events.iter().map(|(row, _)| *row)),
        );
        let park = parked.in_front(key, last_earlier, &join("; ", inserts));
        parked
            .change_between_handlers(key, vec![delete, park])
            .await
    }

    fn delete(self, rows: impl IntoIterator<Item = RowId>) -> Sql {
        sql!(
            "DELETE FROM outbox_missing_events WHERE {self.1.condition()} AND event_row IN ({list(rows)})"
        )
    }
}
