//! A replication connection with a temporary slot, made from the settings of the outbox's pool.

use std::time::Duration;

use futures_util::FutureExt;
use outbox_core::__private::store::{DEADLINE, replication_remedy, within};
use outbox_core::__private::text;
use outbox_core::Outbox;
use percent_encoding::percent_decode_str;
use pgwire_replication::{
    Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent, SslMode, TlsConfig,
};
use sea_orm::{DbErr, RuntimeErr};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use uuid::Uuid;

use super::hindered;
use crate::Error;

pub(super) struct Connection {
    client: ReplicationClient,
    slot: String,
    role: String,
}

impl Connection {
    pub async fn open(outbox: &Outbox, publication: &str) -> Result<Self, Error> {
        let config = config(
            &outbox.db().get_postgres_connection_pool().connect_options(),
            publication,
        )?;
        let (slot, role) = (config.slot.clone(), config.user.clone());
        let client = ReplicationClient::connect_gated(config).await;
        let client = client.map_err(|error| explain(error, &role))?;
        let mut connection = Self { client, slot, role };
        let answer = within(DEADLINE, connection.client.identify_system().map(Ok)).await?;
        answer.map_err(|error| explain(error, &connection.role))?;
        Ok(connection)
    }

    /// Every commit after this is heard of.
    pub async fn start(&mut self) -> Result<(), Error> {
        let create = format!(
            "CREATE_REPLICATION_SLOT {} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'nothing')",
            self.slot
        );
        let started = async {
            self.client.simple_query(&create).await?;
            self.client.start().await?;
            self.client.wait_started().await
        };
        started.await.map_err(|error| explain(error, &self.role))
    }

    pub async fn next(&mut self) -> Result<ReplicationEvent, Error> {
        let next = self
            .client
            .recv()
            .await
            .map_err(|error| explain(error, &self.role))?;
        next.ok_or_else(|| hindered("the server ended the stream"))
    }

    pub fn acknowledge(&self, position: Lsn) {
        self.client.update_applied_lsn(position);
    }
}

impl Drop for Connection {
    /// A polite end could wait on a silent link.
    fn drop(&mut self) {
        self.client.abort();
    }
}

fn config(pool: &PgConnectOptions, publication: &str) -> Result<ReplicationConfig, Error> {
    // Only the URL shows the password and the files. sqlx panics on a name that does not fit into one.
    let url = pool.clone().username("user").host("host").to_url_lossy();
    let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
    let file = |name: &str| match url.query_pairs().find(|(found, _)| found == name) {
        Some((_, value)) => match value.strip_prefix("file: ") {
            Some(path) => Ok(Some(path.into())),
            None => Err(hindered(&format!("its connection needs {name} as a file"))),
        },
        None => Ok(None),
    };
    let host = pool
        .get_socket()
        .map_or(pool.get_host().into(), |folder| folder.to_string_lossy());
    let mut config = ReplicationConfig::new(
        host.trim_matches(['[', ']']),
        pool.get_username(),
        password,
        pool.get_database().unwrap_or(pool.get_username()),
        format!("{publication}_{}", Uuid::new_v4().simple()),
        publication,
    );
    config.port = pool.get_port();
    config.tls = TlsConfig {
        mode: match pool.get_ssl_mode() {
            _ if host.starts_with('/') => SslMode::Disable,
            PgSslMode::Disable | PgSslMode::Allow => SslMode::Disable,
            PgSslMode::Prefer => SslMode::Prefer,
            PgSslMode::Require => SslMode::Require,
            PgSslMode::VerifyCa => SslMode::VerifyCa,
            PgSslMode::VerifyFull => SslMode::VerifyFull,
        },
        ca_pem_path: file("sslrootcert")?,
        client_cert_pem_path: file("sslcert")?,
        client_key_pem_path: file("sslkey")?,
        sni_hostname: None,
    };
    config.application_name = Some("outbox relay".into());
    // The server ends the session of a paused relay, and frees its WAL, whatever its own default.
    config.options = Some("-c wal_sender_timeout=30s".into());
    config.status_interval = Duration::from_secs(1);
    config.buffer_events = super::BATCH;
    Ok(config)
}

/// The library gives a server's error only as text.
fn explain(error: PgWireError, role: &str) -> Error {
    let said = text::reason(&error.to_string());
    let has_code = |code: &str| said.contains(&format!("(SQLSTATE {code}"));
    if has_code("42501") {
        hindered(&replication_remedy(role))
    } else if has_code("53400") {
        hindered("no replication slot is free: raise max_replication_slots and restart PostgreSQL")
    } else if has_code("53300") && said.contains("max_wal_senders") {
        hindered("no WAL sender is free: raise max_wal_senders and restart PostgreSQL")
    } else if error.is_io() || ["08", "53", "57P"].into_iter().any(has_code) {
        let outage = sqlx::Error::Io(std::io::Error::other(said));
        outbox_core::Error::Database(DbErr::Conn(RuntimeErr::SqlxError(outage.into()))).into()
    } else {
        hindered(&said)
    }
}
