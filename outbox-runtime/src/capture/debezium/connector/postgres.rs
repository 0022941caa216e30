//! The settings of the connector for PostgreSQL.

use serde_json::{Value, json};
use sqlx::postgres::PgSslMode;

use crate::capture::debezium::Ownership;
use crate::db::Db;

pub(super) fn source(db: &Db, owner: &Ownership) -> Value {
    let (slot, publication) = (&owner.name, owner.publication());
    let database = db.pool().get_postgres_connection_pool().connect_options();
    // Debezium would make a missing slot again, and go on past what it had not sent. It reads `;;` as `;`.
    let insist_on_slot = format!(
        "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{slot}') \
         THEN RAISE 'the slot of the outbox is lost: see outbox status';; END IF;; END $$"
    );
    json!({
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": database.get_host(),
        "database.port": database.get_port().to_string(),
        "database.dbname": database.get_database().unwrap_or(database.get_username()),
        "database.user": database.get_username(),
        "database.sslmode": match database.get_ssl_mode() {
            PgSslMode::Disable => "disable",
            PgSslMode::Allow | PgSslMode::Prefer => "prefer",
            PgSslMode::Require => "require",
            PgSslMode::VerifyCa => "verify-ca",
            PgSslMode::VerifyFull => "verify-full",
        },
        "database.initial.statements": insist_on_slot,
        "plugin.name": "pgoutput",
        "slot.name": slot,
        "publication.name": publication,
        "publication.autocreate.mode": "disabled",
        "table.include.list": ".+\\.outbox_events",
        // History is not sent again.
        "snapshot.mode": "no_data",
        // The slot moves only with Kafka's confirms, and one that has skipped ahead is an error.
        "lsn.flush.mode": "connector",
        "offset.mismatch.strategy": "trust_offset",
        // Without it, an idle outbox would keep the WAL of all other tables.
        "heartbeat.action.query": "SELECT pg_logical_emit_message(true, 'outbox', '')",
        "message.prefix.exclude.list": ".*",
    })
}
