//! Passing the table to Debezium and back.

use std::time::Duration;

use super::Admin;
use crate::Error;
use crate::backoff::check_duration;

impl Admin {
    /// Makes Debezium the table's owner, after which other relays stop sending. It makes the
    /// connector's publication and slot, and waits up to `patience` until the running relays have
    /// published every event from before the slot. If Debezium owns the table, it does nothing.
    pub async fn hand_to_debezium(&self, patience: Duration) -> Result<(), Error> {
        check_duration("the wait", patience)?;
        let store = self.outbox.store();
        if store.debezium().await?.is_none() {
            store.hand_to_debezium(patience).await?;
        }
        Ok(())
    }

    /// Drops the connector's slot and gives the table back to the relays, which send again what
    /// was not yet marked. It is refused while the connector reads the slot.
    pub async fn take_back_from_debezium(&self) -> Result<(), Error> {
        let store = self.outbox.store();
        if store.is_postgres() {
            store.take_back_from_debezium().await?;
        }
        Ok(())
    }
}
