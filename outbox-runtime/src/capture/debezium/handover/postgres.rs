//! The hand-over on PostgreSQL.
//!
//! Debezium sends what is committed after its slot was made. So the slot becomes permanent, and
//! Debezium the owner, only once the relays have published everything from before.

use std::time::Duration;

use outbox_core::Error;
use sqlx::AssertSqlSafe;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::LOOK;
use crate::capture::debezium::Debezium;
use crate::capture::replication::{
    NO_PRIVILEGE, Publication, Replication, SET_UP_LOCK, has_code, replication_remedy,
};
use crate::db::{DEADLINE, Raw, Row, Sql, db_err, sql, within};

const IN_USE: &str = "55006";

const COLUMN_CHANGES: &str = "SELECT CASE attname WHEN 'payload' \
        THEN 'ALTER payload TYPE json USING COALESCE(exact_payload, payload::json)' \
        ELSE 'ALTER created_at TYPE timestamptz USING created_at AT TIME ZONE ''UTC''' END \
    FROM pg_attribute WHERE attrelid = 'outbox_events'::regclass \
    AND (attname, atttypid) IN (('payload', 'jsonb'::regtype), ('created_at', 'timestamp'::regtype))";

impl Debezium<'_> {
    pub(super) async fn hand_over_with_slot(self, wait: Duration) -> Result<(), Error> {
        self.check_columns(COLUMN_CHANGES).await?;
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
        self.await_pending_events(deadline, wait).await?;
        // A slot cannot follow a write, and no rollback drops it. So the first INSERT only tries the privilege.
        let own = format!(
            "SELECT pg_advisory_xact_lock({SET_UP_LOCK}); INSERT INTO outbox_debezium (slot, published) SELECT '', 0 WHERE false; \
             SELECT pg_copy_logical_replication_slot('{trial}', '{slot}', false) WHERE NOT EXISTS (SELECT FROM outbox_debezium); \
             INSERT INTO outbox_debezium (slot, published) VALUES ('{slot}', {}) ON CONFLICT DO NOTHING",
            Publication::Debezium.membership()
        );
        within(DEADLINE, run(own)).await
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

    /// Returns false if the connector still reads its slot.
    pub(super) async fn try_drop_slots(self) -> Result<bool, Error> {
        let slots = Publication::slots(Some(Publication::Debezium));
        let drop_slots = format!("SELECT pg_drop_replication_slot(slot_name) {slots}");
        match self.0.run(Sql::raw(drop_slots)).await {
            Err(error) if has_code(&error, IN_USE) => Ok(false),
            dropped => dropped.map(|()| true),
        }
    }
}
