//! Which handlers had applied an event when their group gave up on it.
//!
//! The inbox's row `*` keeps every other handler from the event. The rows of those that had it are
//! cleaned like any other, so `outbox_group_discards` keeps a copy, with the `*`.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use super::inbox::EVERY_HANDLER;
use super::parked::is_event;
use super::sql::list;
use super::{Key, Row, Sql, Store};
use crate::Error;

/// The groups that discarded an event, each with the handlers that had applied it.
pub type GroupDiscards = BTreeMap<String, Vec<String>>;

/// What a group's inbox has of one event.
#[derive(Clone, Debug)]
pub struct InboxRecord {
    pub discarded: bool,
    /// In the order of their names.
    pub applied_by: Vec<String>,
}

impl Store {
    pub async fn inbox_record(&self, group: &str, event_id: Uuid) -> Result<InboxRecord, Error> {
        let select = |sql: &Sql| {
            let event = is_event(sql, group, event_id);
            format!("SELECT handler FROM processed_events WHERE {event} ORDER BY handler")
        };
        let mut applied_by = self.query(select, Row::text).await?;
        let discarded = applied_by.iter().any(|name| name == EVERY_HANDLER);
        applied_by.retain(|name| name != EVERY_HANDLER);
        Ok(InboxRecord {
            discarded,
            applied_by,
        })
    }

    /// Discards an event that is not parked, for the handlers that have not had it.
    pub async fn discard_in_group(&self, group: &str, key: &Key, id: Uuid) -> Result<(), Error> {
        let write = |sql: &Sql| {
            format!(
                "INSERT INTO processed_events (consumer_group, event_id, handler) \
                 SELECT {}, {}, '{EVERY_HANDLER}' FROM (SELECT 1) AS one WHERE NOT EXISTS ({}); {}",
                sql.text(group),
                sql.uuid(id),
                find_discard(sql, group, id),
                remember_handlers(sql, group, id),
            )
        };
        self.change_parked(group, key, write).await
    }

    pub(super) async fn group_discards(
        &self,
        events: Vec<Uuid>,
    ) -> Result<HashMap<Uuid, GroupDiscards>, Error> {
        let mut found = HashMap::<_, GroupDiscards>::new();
        if events.is_empty() {
            return Ok(found);
        }
        let select = |sql: &Sql| {
            format!(
                "SELECT {}, consumer_group, handler FROM outbox_group_discards WHERE event_id {} ORDER BY handler",
                sql.as_text("event_id"),
                sql.one_of(events.iter().map(Uuid::to_string).collect(), true),
            )
        };
        let read = |row: &mut Row| Ok((row.uuid()?, row.text()?, row.text()?));
        for (event, group, handler) in self.query(select, read).await? {
            let handlers = found.entry(event).or_default().entry(group).or_default();
            handlers.extend((handler != EVERY_HANDLER).then_some(handler));
        }
        Ok(found)
    }

    /// Puts back the cleaned inbox rows of discarded events, so that a replay applies those again.
    pub(super) async fn restore_discarded_inbox_rows(
        &self,
        group: &str,
        handlers: &[&str],
    ) -> Result<(), Error> {
        let restore = |sql: &Sql| {
            format!(
                "INSERT INTO processed_events ({COLUMNS}) SELECT {COLUMNS} FROM outbox_group_discards d \
                 WHERE consumer_group = {} AND handler IN ({}) \
                 AND NOT EXISTS (SELECT 1 FROM processed_events p WHERE {SAME_ROW})",
                sql.text(group),
                list(handlers.iter().map(|name| sql.text(*name))),
            )
        };
        self.execute(restore).await.map(drop)
    }
}

const COLUMNS: &str = "consumer_group, event_id, handler";
const SAME_ROW: &str =
    "p.event_id = d.event_id AND p.consumer_group = d.consumer_group AND p.handler = d.handler";

/// A query that gives a row if the group has discarded the event.
pub(super) fn find_discard(sql: &Sql, group: &str, event_id: Uuid) -> String {
    let event = is_event(sql, group, event_id);
    format!("SELECT 1 FROM processed_events WHERE {event} AND handler = '{EVERY_HANDLER}'")
}

/// The statement that copies the event's inbox rows, if it is discarded.
pub(super) fn remember_handlers(sql: &Sql, group: &str, event_id: Uuid) -> String {
    format!(
        "INSERT INTO outbox_group_discards ({COLUMNS}) SELECT {COLUMNS} FROM processed_events p \
         WHERE {} AND EXISTS ({}) AND NOT EXISTS (SELECT 1 FROM outbox_group_discards d WHERE {SAME_ROW});",
        is_event(sql, group, event_id),
        find_discard(sql, group, event_id),
    )
}
