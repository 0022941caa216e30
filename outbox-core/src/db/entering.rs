//! What a handler's transaction asks before it may run, and each database's way to ask it.

use std::time::Duration;

use outbox_macros::sql;
use uuid::Uuid;

use super::sql::{Sql, list, names};
use super::values::{RowId, is_key};
use crate::message::{Key, Route};

/// In the inbox, the name that stands for every handler. A discard leaves it.
pub const EVERY_HANDLER: &str = "*";

/// What the server enforces on a handler's transaction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// How long a statement may wait for a lock.
    pub lock_wait: Duration,
    /// How long the client may be silent before it loses its transaction.
    pub eviction: Duration,
}

/// A request to let one handler apply some events.
pub(crate) struct InboxRequest<'a> {
    pub group: &'a str,
    pub handler: &'a str,
    /// Those of one key are side by side, and in their order.
    pub events: &'a [InboxEvent],
    /// Missing in a replay, which runs the handler whatever else is waiting for it.
    pub rules: Option<&'a HandlerRules>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Debug)]
pub(crate) struct InboxEvent {
    pub event_id: Uuid,
    pub key: Key,
    /// Missing if it comes from the broker.
    pub parked: Option<ParkedAt>,
}

impl InboxEvent {
    /// Its key's parked messages up to this row do not hold it.
    pub fn after(&self) -> RowId {
        self.parked.map(|at| at.after).unwrap_or_default()
    }
}

/// A message's place among the parked ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParkedAt {
    pub row: RowId,
    /// Its key's messages up to this row are applied, and only wait to be deleted.
    pub after: RowId,
}

/// What the group's record says about one handler and one type of event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HandlerRules {
    /// An event that one of these has applied is done.
    pub alternatives: Vec<String>,
    /// What the handler takes only in other programs. Copies of those do not hold a key here.
    pub lacking: Vec<Route>,
}

/// Each database's way into the inbox. A `String` is whole statements.
pub(crate) trait Entering {
    /// Sets the time-outs, takes the handler lock and inserts the inbox row in one message, if the
    /// database can. It affects one row if the handler may run.
    fn enter_at_once(&self, _request: &InboxRequest<'_>, _event: &InboxEvent) -> Option<Sql> {
        None
    }

    /// Sets the time-outs.
    fn limit_session(&self, _timeouts: Timeouts) -> Option<String> {
        None
    }

    /// Undoes [`limit_session`](Self::limit_session), if that outlasts the transaction.
    fn restore_session(&self) -> Option<&'static str> {
        None
    }

    /// Queries that give a row for each event: whether it is done, its key's head, its own parked row,
    /// and whether its key waits for something else. Only a key's first event needs the second and last.
    fn find_obstacles(&self, request: &InboxRequest<'_>) -> Vec<Sql> {
        let each = request.events.iter();
        each.map(|event| obstacles(request, event)).collect()
    }

    fn insert_inbox_rows(&self, request: &InboxRequest<'_>, events: &[Uuid]) -> Sql {
        let rows = events
            .iter()
            .map(|id| sql!("({request.group}, {request.handler}, {id})"));
        sql!("INSERT INTO processed_events (consumer_group, handler, event_id) VALUES {list(rows)}")
    }
}

fn obstacles(request: &InboxRequest<'_>, event: &InboxEvent) -> Sql {
    let (group, handler, InboxEvent { event_id, key, .. }) =
        (request.group, request.handler, event);
    let alternatives = request.rules.iter().flat_map(|rules| &rules.alternatives);
    let handlers = names(
        alternatives
            .map(String::as_str)
            .chain([handler, EVERY_HANDLER]),
    );
    // A copy for this handler is not yet parked, or an audit is about to place a missing event.
    let waits = request.rules.map_or(sql!("1 = 0"), |rules| {
        sql!(
            "EXISTS (SELECT 1 FROM outbox_kept_messages k @index(outbox_kept_messages_key)
                 WHERE {is_key(group, key)} AND handler = {handler} AND route NOT IN ({names(&rules.lacking)})
                 AND (SELECT p.id FROM outbox_parked_messages p
                     WHERE p.event_id = k.event_id AND p.consumer_group = k.consumer_group) IS NULL)
             OR (EXISTS (SELECT 1 FROM outbox_missing_events @index(outbox_missing_events_key) WHERE {is_key(group, key)})
                 AND EXISTS (SELECT 1 FROM outbox_groups
                     WHERE consumer_group = {group} AND delivering = 1 AND audit_expires_at > @micros(@now)))"
        )
    });
    let head = first_parked(&sql!("{is_key(group, key)} AND id + 0 > {event.after()}"));
    sql!(
        "SELECT (SELECT COUNT(*) FROM processed_events
                 WHERE event_id = {event_id} AND consumer_group = {group} AND handler IN ({handlers})),
             ({head}),
             (SELECT id FROM outbox_parked_messages WHERE event_id = {event_id} AND consumer_group = {group}),
             @int(CASE WHEN {waits} THEN 1 ELSE 0 END)"
    )
}

/// A query for the id of the oldest parked message that is not set aside, among those of the one key
/// that the condition names. Only the key's index has this order, so no planner can walk other keys' rows for it.
pub fn first_parked(of_key: &Sql) -> Sql {
    sql!(
        "SELECT CASE set_aside WHEN 0 THEN id END AS head FROM outbox_parked_messages @index(outbox_parked_messages_key)
         WHERE {of_key} ORDER BY set_aside, id LIMIT 1"
    )
}
