//! The hand-over on MySQL and MariaDB.
//!
//! No slot keeps a place in the binlog. At its first start the connector sends the rows that are
//! pending, and reads on from that moment, so nothing falls between it and the relays. The wait
//! for older events keeps a held one from it, which would stop it or go out of order.

use std::time::Duration;

use outbox_core::Error;
use tokio::time::Instant;
use uuid::Uuid;

use crate::capture::binlog::Binlog;
use crate::capture::debezium::{Debezium, connector};
use crate::db::sql;

/// A `JSON` column rewrites its text, and the connector tells the case of names apart.
const COLUMN_CHANGES: &str = "SELECT CASE data_type \
        WHEN 'json' THEN CONCAT('CHANGE ', column_name, ' ', LOWER(column_name), ' LONGTEXT CHARACTER SET utf8mb4', \
            IF(is_nullable = 'NO', ' NOT NULL', '')) \
        ELSE CONCAT('RENAME COLUMN ', column_name, ' TO ', LOWER(column_name)) END \
    FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'outbox_events' \
    AND LOWER(column_name) IN ('event_id', 'aggregate_type', 'aggregate_id', 'event_type', 'payload', 'created_at', \
        'event_version', 'aggregate_version', 'correlation_id', 'causation_id', 'traceparent', 'tracestate', 'headers') \
    AND (data_type = 'json' AND LOWER(column_name) = 'payload' \
        OR CAST(column_name AS BINARY) <> CAST(LOWER(column_name) AS BINARY))";

impl Debezium<'_> {
    pub(super) async fn hand_over_with_binlog(self, wait: Duration) -> Result<(), Error> {
        self.check_columns(COLUMN_CHANGES).await?;
        let settings = Binlog(self.0).settings().await?;
        connector::check_database_name(&settings.database)?;
        Binlog(self.0).check_can_read(&settings).await?;
        self.await_pending_events(Instant::now() + wait, wait)
            .await?;
        let name = format!("outbox_debezium_{}", Uuid::new_v4().simple());
        let own = sql!("INSERT IGNORE INTO outbox_debezium (id, connector) VALUES (1, {name})");
        self.0.run(own).await
    }

    pub(super) async fn has_left_binlog(self) -> Result<bool, Error> {
        match self.ownership().await? {
            Some(owner) => Ok(!Binlog(self.0).is_read_by(&owner.name).await?),
            None => Ok(true),
        }
    }
}
