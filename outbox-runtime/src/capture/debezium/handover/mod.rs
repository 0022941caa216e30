//! Passing the table to Debezium and back.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

use std::time::Duration;

use outbox_core::Error;
use sea_orm::DbBackend;
use tokio::time::{Instant, sleep, timeout_at};

use super::ownership::Debezium;
use crate::db::{Row, Sql, sql};

const LOOK: Duration = Duration::from_millis(100);

impl Debezium<'_> {
    /// If it fails or is dropped, the relays keep the table and no slot is left.
    pub async fn hand_over(self, wait: Duration) -> Result<(), Error> {
        match self.0.backend() {
            #[cfg(feature = "postgres")]
            Some(DbBackend::Postgres) => self.hand_over_with_slot(wait).await,
            #[cfg(feature = "mysql")]
            Some(DbBackend::MySql) => self.hand_over_with_binlog(wait).await,
            _ => Err(super::connector::unsupported()),
        }
    }

    /// What is unmarked stays pending, for the relays. Safe to repeat.
    pub async fn take_back(self) -> Result<(), Error> {
        let is_free = match self.0.backend() {
            #[cfg(feature = "postgres")]
            Some(DbBackend::Postgres) => self.try_drop_slots().await?,
            #[cfg(feature = "mysql")]
            Some(DbBackend::MySql) => self.has_left_binlog().await?,
            _ => return Ok(()),
        };
        if !is_free {
            return Err(Error::change_capture(
                "the connector still reads the database's log: delete it from Kafka Connect first",
            ));
        }
        self.0.run(sql!("DELETE FROM outbox_debezium")).await
    }

    /// Debezium sends the columns as the table has them, and an adopted one may differ. The query
    /// gives a clause of `ALTER TABLE` for each that does.
    async fn check_columns(self, changes: &'static str) -> Result<(), Error> {
        let changes = self.0.query(Sql::raw(changes), Row::text).await?;
        if changes.is_empty() {
            return Ok(());
        }
        Err(Error::change_capture(format!(
            "Debezium would not send this adopted table's events as written: run `ALTER TABLE outbox_events {}`, \
             which stops its writers until it has rewritten the table, and then restart them",
            changes.join(", ")
        )))
    }

    /// Waits until the relays have published what is in the table now. `deadline` ends the `wait`.
    async fn await_pending_events(self, deadline: Instant, wait: Duration) -> Result<(), Error> {
        let published = async {
            let last = sql!("SELECT @int(COALESCE(MAX(id), 0)) FROM outbox_events");
            let last = self.0.query_one(last, Row::int).await?;
            let pending = sql!(
                "SELECT 1 FROM (SELECT e.id FROM outbox_events e @index(outbox_events_pending)
                     WHERE e.published_at IS NULL ORDER BY @scan_order(e) LIMIT 1) oldest
                 WHERE id <= {last}"
            );
            while self.0.exists(pending.clone()).await? {
                sleep(LOOK).await;
            }
            Ok(())
        };
        timeout_at(deadline, published).await.map_err(|_| {
            Error::change_capture(format!(
                "events from before the hand-over were still pending after {wait:?}, and Debezium cannot take them on: \
                 keep a relay running, and see `outbox held`"
            ))
        })?
    }
}
