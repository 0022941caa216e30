//! Finding keys' heads, and making them due.

use std::time::Duration;

use uuid::Uuid;

use super::ParkedMessages;
use crate::db::{Sql, first_parked, is_key, list, sql};
use crate::message::Key;

/// A query for the id of a key's head.
pub(super) fn parked_head(group: &str, key: &Key) -> Sql {
    first_parked(&is_key(group, key))
}

impl ParkedMessages<'_> {
    /// Makes a head with no `retry_at` due: now, or after a wait if it is the given event.
    pub(super) fn schedule_head(self, key: &Key, wait: Option<(Uuid, Duration)>) -> Sql {
        let head = parked_head(self.1, key);
        let time = wait.map_or(sql!("@now"), |(event_id, wait)| {
            sql!("CASE event_id WHEN {event_id} THEN @now_plus({wait}) ELSE @now END")
        });
        sql!(
            "@remember({head}) UPDATE outbox_parked_messages SET retry_at = {time}
             WHERE id = @remembered({head}) AND retry_at IS NULL AND state <> 'dead'"
        )
    }

    /// The same for several keys, which are all due now.
    pub(super) fn schedule_heads(self, keys: &[&Key]) -> Vec<Sql> {
        match self.heads_at_once(keys) {
            Some(heads) => vec![sql!(
                "UPDATE outbox_parked_messages SET retry_at = @now WHERE id IN ({heads}) AND retry_at IS NULL AND state <> 'dead'"
            )],
            None => keys
                .iter()
                .map(|key| self.schedule_head(key, None))
                .collect(),
        }
    }

    /// A query for the ids of these keys' heads, if the database finds them quickly that way.
    pub(super) fn heads_at_once(self, keys: &[&Key]) -> Option<Sql> {
        self.0.seeks_in_subqueries().then(|| {
            let rows = keys.iter().map(|key| sql!("({key.aggregate_type}, {key.aggregate_id})"));
            let is_it = sql!("aggregate_id = k.column2 AND aggregate_type = k.column1 AND consumer_group = {self.1}");
            sql!("SELECT ({first_parked(&is_it)}) FROM (VALUES {list(rows)}) AS k")
        })
    }
}
