//! The way into the inbox on PostgreSQL, through the functions of its migrations.

use std::time::Duration;

use outbox_macros::sql;
use uuid::Uuid;

use super::Postgres;
use super::syntax::array;
use crate::db::entering::{Entering, InboxEvent, InboxRequest, Timeouts};
use crate::db::locking::LockKey;
use crate::db::sql::{Sql, names};

impl Entering for Postgres {
    fn enter_at_once(&self, request: &InboxRequest<'_>, event: &InboxEvent) -> Option<Sql> {
        let (group, timeouts, key) = (request.group, request.timeouts, &event.key);
        let row = event.parked.map(|at| at.row);
        let arguments = sql!(
            "{group}, {request.handler}, {event.event_id}, {key.aggregate_type}, {key.aggregate_id}, {row},
             {LockKey::of(group, key).0}, {millis(timeouts.lock_wait)}, {millis(timeouts.eviction)}"
        );
        let enter = match request.rules {
            None => sql!("outbox_enter_inbox({arguments})"),
            Some(rules) => sql!(
                "outbox_enter_inbox_2({arguments}, ARRAY[{names(&rules.alternatives)}], ARRAY[{names(&rules.lacking)}], {event.after()})"
            ),
        };
        Some(sql!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT 1 WHERE {enter}"
        ))
    }

    fn limit_session(&self, timeouts: Timeouts) -> Option<String> {
        let (lock_wait, eviction) = (millis(timeouts.lock_wait), millis(timeouts.eviction));
        Some(format!(
            "SET LOCAL lock_timeout = {lock_wait}; SET LOCAL statement_timeout = {eviction}; \
             SET LOCAL idle_in_transaction_session_timeout = {eviction}"
        ))
    }

    fn find_obstacles(&self, request: &InboxRequest<'_>) -> Vec<Sql> {
        let (events, rules) = (request.events, request.rules);
        let firsts = || {
            let runs = events.chunk_by(|one, next| one.key == next.key);
            runs.flat_map(|run| (0..run.len()).map(|n| (n == 0).then_some(&run[0])))
        };
        let ids = array(events.iter().map(|event| Some(event.event_id)));
        let types = array(firsts().map(|first| Some(&first?.key.aggregate_type)));
        let keys = array(firsts().map(|first| Some(&first?.key.aggregate_id)));
        let afters = array(firsts().map(|first| Some(first?.after().0)));
        let alternatives = rules.iter().flat_map(|rules| &rules.alternatives);
        let lacking = rules.iter().flat_map(|rules| &rules.lacking);
        vec![sql!(
            "SELECT * FROM outbox_find_obstacles({request.group}, {request.handler}, {ids}::uuid[], {types}::text[],
                 {keys}::text[], {afters}::int8[], ARRAY[{names(alternatives)}], ARRAY[{names(lacking)}], {rules.is_some()} = 1)"
        )]
    }

    fn insert_inbox_rows(&self, request: &InboxRequest<'_>, events: &[Uuid]) -> Sql {
        sql!(
            "INSERT INTO processed_events (consumer_group, handler, event_id)
             SELECT {request.group}, {request.handler}, unnest({array(events.iter().map(Some))}::uuid[])"
        )
    }
}

/// Zero would turn a time-out off, and the settings are 32-bit.
fn millis(time: Duration) -> String {
    time.as_millis().clamp(1, i32::MAX as u128).to_string()
}
