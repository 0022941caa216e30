//! Passing the table to Debezium and back.
//!
//! Debezium sends what is committed after its slot was made. So the slot becomes permanent, and
//! Debezium the owner, only once the relays have published everything from before.

use std::time::Duration;

use outbox_core::Error;
use sqlx::AssertSqlSafe;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::ownership::Debezium;
use crate::capture::replication::{
    NO_PRIVILEGE, Publication, Replication, SET_UP_LOCK, has_code, is_postgres, replication_remedy,
};
use crate::db::{DEADLINE, Raw, Row, Sql, db_err, sql, within};

const IN_USE: &str = "55006";
const LOOK: Duration = Duration::from_millis(100);

impl Debezium<'_> {
    /// If it fails or is dropped, no slot is left.
    pub async fn hand_over(self, wait: Duration) -> Result<(), Error> {
        self.check_columns().await?;
        let name = Replication(self.0)
            .publish_inserts(Publication::Debezium)
            .await?;
        let pool = self.0.pool().get_postgres_connection_pool();
        let options = pool.connect_options();
        // It comes from the pool, whose hooks may set the search path.
        let connecting = async { Ok(pool.acquire().await.map_err(db_err)?.detach()) };
        let mut session = within(DEADLINE, connecting).await?;
        let mut run = async |sql: String| -> Result<(), Error> {
            // Safe: the text holds nothing but our own names.
            let ran = sqlx::raw_sql(AssertSqlSafe(sql))
                .execute(&mut session)
                .await;
            Ok(ran.map(drop).map_err(db_err)?)
        };
        let (id, deadline) = (Uuid::new_v4().simple(), Instant::now() + wait);
        let (trial, slot) = (format!("outbox_trial_{id}"), format!("{name}_{id}"));

        let made = async {
            run(format!(
                "SET client_connection_check_interval = 1000; SELECT pg_create_logical_replication_slot('{trial}', 'pgoutput', true)"
            ))
            .await?;
            self.await_open_transactions().await
        };
        match timeout_at(deadline, made).await {
            Ok(Err(error)) if has_code(&error, NO_PRIVILEGE) => {
                return Err(Error::change_capture(replication_remedy(
                    options.get_username(),
                )));
            }
            Ok(made) => made?,
            Err(_) => {
                return Err(Error::change_capture(format!(
                    "a transaction was still open after {wait:?}: find it in pg_stat_activity"
                )));
            }
        }
        timeout_at(deadline, self.await_pending_events()).await.map_err(|_| {
            Error::change_capture(format!(
                "events from before its slot were still pending after {wait:?}, and Debezium would never send them: \
                 keep a relay running, and see `outbox held`"
            ))
        })??;
        // A slot cannot follow a write, and no rollback drops it. So the first INSERT only tries the privilege.
        let own = format!(
            "SELECT pg_advisory_xact_lock({SET_UP_LOCK}); INSERT INTO outbox_debezium (slot, published) SELECT '', 0 WHERE false; \
             SELECT pg_copy_logical_replication_slot('{trial}', '{slot}', false) WHERE NOT EXISTS (SELECT FROM outbox_debezium); \
             INSERT INTO outbox_debezium (slot, published) VALUES ('{slot}', {}) ON CONFLICT DO NOTHING",
            Publication::Debezium.membership()
        );
        within(DEADLINE, run(own)).await
    }

    /// Debezium sends `payload` and `created_at` as the table has them, and an adopted one may differ.
    async fn check_columns(self) -> Result<(), Error> {
        if !is_postgres(self.0) {
            return Ok(());
        }
        let changes = "SELECT CASE attname WHEN 'payload' \
                THEN 'ALTER payload TYPE json USING COALESCE(exact_payload, payload::json)' \
                ELSE 'ALTER created_at TYPE timestamptz USING created_at AT TIME ZONE ''UTC''' END \
            FROM pg_attribute WHERE attrelid = 'outbox_events'::regclass \
            AND (attname, atttypid) IN (('payload', 'jsonb'::regtype), ('created_at', 'timestamp'::regtype))";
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

    /// A commit from before the slot may not be visible yet.
    async fn await_open_transactions(self) -> Result<(), Error> {
        let id = |of| {
            self.0
                .query_one(sql!("SELECT {Raw(of)}::text::int8"), Row::int)
        };
        let newest = id("pg_current_xact_id()").await?;
        while id("pg_snapshot_xmin(pg_current_snapshot())").await? <= newest {
            sleep(LOOK).await;
        }
        Ok(())
    }

    async fn await_pending_events(self) -> Result<(), Error> {
        let last = sql!("SELECT COALESCE(MAX(id), 0) FROM outbox_events");
        let last = self.0.query_one(last, Row::int).await?;
        let pending = sql!(
            "SELECT 1 FROM (SELECT e.id FROM outbox_events e WHERE e.published_at IS NULL ORDER BY @scan_order(e) LIMIT 1) oldest
             WHERE id <= {last}"
        );
        while self.0.exists(pending.clone()).await? {
            sleep(LOOK).await;
        }
        Ok(())
    }

    /// What is unmarked stays pending, for the relays. Safe to repeat.
    pub async fn take_back(self) -> Result<(), Error> {
        if !is_postgres(self.0) {
            return Ok(());
        }
        let slots = Publication::slots(Some(Publication::Debezium));
        let drop_slots = format!("SELECT pg_drop_replication_slot(slot_name) {slots}");
        match self.0.run(Sql::raw(drop_slots)).await {
            Err(error) if has_code(&error, IN_USE) => {
                return Err(Error::change_capture(
                    "the connector still reads its slot: delete it from Kafka Connect first",
                ));
            }
            dropped => dropped?,
        };
        self.0.run(sql!("DELETE FROM outbox_debezium")).await
    }
}
