//! Retrying and discarding parked messages, for an operator.

use outbox_core::Error;
use uuid::Uuid;

use super::ParkedMessages;
use super::listing::ParkedMessage;
use crate::db::{Raw, Sql, is_event, list, sql};
use crate::inbox::EVERY_HANDLER;
use crate::message::Key;

impl ParkedMessages<'_> {
    /// Ends the messages' back-off, and gives dead ones a new set of attempts. They keep their places.
    /// There must be some, and at most [`KEYS_AT_ONCE`](super::KEYS_AT_ONCE).
    pub async fn retry(self, messages: &[ParkedMessage]) -> Result<(), Error> {
        // A late handler's call may be under way, and only its claim keeps a second one away.
        let update = sql!(
            "UPDATE outbox_parked_messages @by_id SET set_aside = 0, handler = NULL,
                 retry_at = CASE WHEN attempt_id IS NULL THEN NULL ELSE retry_at END,
                 attempts = CASE state WHEN 'dead' THEN 0 ELSE attempts END,
                 state = CASE state WHEN 'dead' THEN 'retrying' ELSE state END
             WHERE id IN ({list(messages.iter().map(|message| message.id.0))})"
        );
        let keys = Vec::from_iter(messages.iter().map(ParkedMessage::key));
        let schedule = self.schedule_heads(&Vec::from_iter(&keys));
        self.change_all(&keys, [vec![update], schedule].concat())
            .await
    }

    /// Moves a message to the discards, and tells whether it is there and was not applied instead.
    /// While a handler runs for its key, this fails as contention.
    pub async fn discard(self, message: &ParkedMessage, reason: &str) -> Result<bool, Error> {
        let (key, id, discarded) = (
            &message.key(),
            message.id.0,
            self.find_discard(message.event_id),
        );
        let columns = Raw(
            "consumer_group, event_id, aggregate_type, aggregate_id, event_type, last_error, envelope, payload",
        );
        let script = sql!(
            "INSERT INTO outbox_discards ({columns}, reason) SELECT {columns}, {reason} FROM outbox_parked_messages WHERE id = {id};
             INSERT INTO processed_events (consumer_group, event_id, handler)
             SELECT consumer_group, event_id, {EVERY_HANDLER} FROM outbox_parked_messages WHERE id = {id} AND NOT EXISTS ({discarded});
             {self.copy_inbox_rows(message.event_id)};
             DELETE FROM outbox_parked_messages WHERE id = {id}"
        );
        self.change_between_handlers(key, vec![script, self.schedule_head(key, None)])
            .await?;
        self.0.exists(discarded).await
    }

    /// Discards an event that is not parked, for the handlers that have not had it.
    pub async fn discard_unparked(self, key: &Key, event_id: Uuid) -> Result<(), Error> {
        let insert = sql!(
            "INSERT INTO processed_events (consumer_group, event_id, handler)
             SELECT {self.1}, {event_id}, {EVERY_HANDLER} FROM (SELECT 1) AS one WHERE NOT EXISTS ({self.find_discard(event_id)})"
        );
        self.change(key, vec![insert, self.copy_inbox_rows(event_id)])
            .await
    }

    /// Deletes all of a removed group's messages.
    pub async fn delete_all(self) -> Result<(), Error> {
        let delete = sql!(
            "DELETE FROM outbox_parked_messages WHERE id IN
             (SELECT id FROM (SELECT id FROM outbox_parked_messages WHERE consumer_group = {self.1} LIMIT 2000) batch)"
        );
        while self.0.count(delete.clone()).await? > 0 {}
        Ok(())
    }

    fn find_discard(self, event_id: Uuid) -> Sql {
        sql!(
            "SELECT 1 FROM processed_events WHERE {is_event(self.1, event_id)} AND handler = {EVERY_HANDLER}"
        )
    }

    /// The inbox's row `*` keeps every other handler from a discarded event. The rows of those that had
    /// it are cleaned like any other, so `outbox_group_discards` keeps a copy, with the `*`.
    fn copy_inbox_rows(self, event_id: Uuid) -> Sql {
        sql!(
            "INSERT INTO outbox_group_discards (consumer_group, event_id, handler)
             SELECT consumer_group, event_id, handler FROM processed_events p
             WHERE {is_event(self.1, event_id)} AND EXISTS ({self.find_discard(event_id)})
             AND NOT EXISTS (SELECT 1 FROM outbox_group_discards d
                 WHERE p.event_id = d.event_id AND p.consumer_group = d.consumer_group AND p.handler = d.handler)"
        )
    }
}
