//! Retrying and discarding held events, for an operator.

use outbox_core::Error;
use sea_orm::ConnectionTrait;

use super::HeldKeys;
use super::listing::HeldKey;
use crate::HoldCause;
use crate::db::{
    DEADLINE, EVENT_COLUMNS, Row, Schema, event_columns, list, read_event, sql, within,
};
use crate::message::Envelope;

impl HeldKeys<'_> {
    /// Makes the event due, and the one that is sent for its topic if that is unrouted.
    pub async fn retry(self, held: &HeldKey) -> Result<(), Error> {
        let mut rows = vec![held.id.into_row().0];
        if held.cause == HoldCause::Unrouted {
            let oldest = sql!(
                "SELECT event_row FROM outbox_held_keys WHERE cause = 'unrouted' AND topic = {held.topic} ORDER BY event_row LIMIT 1"
            );
            rows.extend(self.0.query(oldest, Row::int).await?);
        }
        let update =
            sql!("UPDATE outbox_held_keys SET retry_at = @now WHERE event_row IN ({list(rows)})");
        self.0.run(update).await
    }

    /// Moves the event to the discards, keeps its place in the history, and frees its key.
    /// Gives `false` if it is no longer pending.
    pub async fn discard(self, held: &HeldKey, reason: &str) -> Result<bool, Error> {
        let (db, row) = (self.0, held.id.into_row());
        let (source, event) = (
            Schema::of(db).service().await?,
            sql!("id = {row} AND event_id = {held.event_id}"),
        );
        let lock = sql!(
            "SELECT {event_columns()} FROM outbox_events e WHERE {event} AND published_at IS NULL @for_update"
        );
        within(DEADLINE, async {
            let transaction = db.begin_own().await?;
            let Some(mut found) = db.query_in(&transaction, &lock).await? else {
                return Ok(false);
            };
            let envelope = Envelope::from(&read_event(&mut found, &source)?.meta);
            let envelope = serde_json::to_string(&envelope).unwrap_or_default();
            let script = sql!(
                "INSERT INTO outbox_discards (event_id, aggregate_type, aggregate_id, event_type, last_error, reason, envelope, payload)
                 SELECT event_id, aggregate_type, aggregate_id, event_type, {held.last_error}, {reason}, {envelope},
                     @bytes(@payload(outbox_events)) FROM outbox_events WHERE {event};
                 INSERT INTO outbox_events_discarded ({EVENT_COLUMNS}, discarded_at, reason)
                 SELECT {EVENT_COLUMNS}, @now, {reason} FROM outbox_events WHERE {event}
                 AND NOT EXISTS (SELECT 1 FROM outbox_events_discarded WHERE {event});
                 DELETE FROM outbox_events WHERE {event};
                 DELETE FROM outbox_held_keys WHERE event_row = {row} AND event_id = {held.event_id}"
            );
            transaction.execute_unprepared(&db.render(&script)?).await?;
            transaction.commit().await?;
            Ok(true)
        })
        .await
    }
}
