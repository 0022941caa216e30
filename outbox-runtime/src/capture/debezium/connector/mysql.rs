//! The settings of the connectors for MySQL and MariaDB.

use outbox_core::Error;
use serde_json::{Value, json};
use sqlx::mysql::MySqlSslMode;

use super::ATTRIBUTES;
use crate::capture::binlog::{Binlog, Settings};
use crate::capture::debezium::Ownership;
use crate::db::{Db, Name, Raw, Row, list, sql};

/// The name goes into lists, patterns and the names of settings, which have no common way to quote it.
pub(in crate::capture) fn check_database_name(name: &str) -> Result<(), Error> {
    match (name.chars()).all(|it| it.is_alphanumeric() || "_-".contains(it)) {
        true => Ok(()),
        false => Err(Error::change_capture(format!(
            "the connector's settings cannot name the database {name:?}: \
             poll, or use one whose name has only letters, digits, `_` and `-`"
        ))),
    }
}

pub(super) async fn source(db: &Db, owner: &Ownership) -> Result<Value, Error> {
    let settings = Binlog(db).settings().await?;
    settings.check()?;
    check_database_name(&settings.database)?;
    let (name, database) = (&owner.name, &settings.database);
    let server = db.pool().get_mysql_connection_pool().connect_options();
    // Debezium's patterns ignore case unless they say otherwise.
    let pattern = match settings.tells_case_apart {
        true => format!("(?-i){database}"),
        false => database.clone(),
    };
    let columns = ["id", "payload", "headers"].into_iter();
    let columns = Vec::from_iter(columns.chain(ATTRIBUTES.map(|(column, _)| column)));
    let pending = sql!(
        "SELECT {list(columns.iter().copied().map(Raw))} FROM {Name(database)}.outbox_events WHERE published_at IS NULL ORDER BY id"
    );
    // A connector that was left behind would send old events again. Plain SQL has no other way to
    // fail with a message, and this error is of the one class that stops a heartbeat's connector.
    let is_owner = sql!("SELECT 1 FROM {Name(database)}.outbox_debezium WHERE connector = {name}");
    let insist_on_owning = format!(
        "SET SESSION sql_mode = IF(EXISTS ({}), @@sql_mode, 'the outbox was taken back from this connector')",
        db.render(&is_owner)?
    );
    // The lock shows that it is reading. The time-out frees that of a worker which has vanished.
    let heartbeat = format!(
        "{insist_on_owning}, SESSION wait_timeout = 60, @reading = {}",
        db.render(&sql!("GET_LOCK({name}, 0)"))?
    );
    Ok(json!({
        "connector.class": match settings.is_mariadb() {
            true => "io.debezium.connector.mariadb.MariaDbConnector",
            false => "io.debezium.connector.mysql.MySqlConnector",
        },
        "database.hostname": server.get_host(),
        "database.port": server.get_port().to_string(),
        "database.user": server.get_username(),
        "database.ssl.mode": ssl_mode(db, &settings, server.get_ssl_mode()).await?,
        // Without TLS, MySQL takes the first login after its start only with its key, as ours does.
        "driver.allowPublicKeyRetrieval": "true",
        "database.server.id": server_id(name).to_string(),
        "database.initial.statements": insist_on_owning,
        "database.include.list": pattern,
        "table.include.list": format!("{pattern}\\.outbox_events"),
        "column.include.list": format!(".+\\.({})", columns.join("|")),
        "skipped.operations": "u,d,t",
        // It begins with the pending rows, and history is not sent again. Without the brief lock, a
        // commit could be before its place in the binlog and not yet in the table.
        "snapshot.mode": "initial",
        "snapshot.locking.mode": "minimal",
        "snapshot.select.statement.overrides": format!("{database}.outbox_events"),
        format!("snapshot.select.statement.overrides.{database}.outbox_events"): db.render(&pending)?,
        "time.precision.mode": "isostring",
        // These columns are binary, and this converter reads them as UTF-8.
        "converters": "names",
        "names.type": "io.debezium.connector.binlog.converters.JdbcSinkDataTypesConverter",
        "names.selector.string": ".+\\.(aggregate_type|aggregate_id|event_type)",
        "include.schema.changes": "false",
        "schema.history.internal.kafka.bootstrap.servers": "${env:OUTBOX_KAFKA_SERVERS}",
        "schema.history.internal.kafka.topic": format!("__debezium-history.{name}"),
        // A change to another table must not stop it.
        "schema.history.internal.store.only.captured.databases.ddl": "true",
        "schema.history.internal.store.only.captured.tables.ddl": "true",
        "schema.history.internal.skip.unparseable.ddl": "true",
        "heartbeat.action.query": heartbeat,
        // It paces the heartbeat of an idle server, and the return after the server's restart.
        "connect.keep.alive.interval.ms": "10000",
    }))
}

async fn ssl_mode(db: &Db, settings: &Settings, ours: MySqlSslMode) -> Result<&'static str, Error> {
    Ok(match (settings.is_mariadb(), ours) {
        (false, MySqlSslMode::Disabled) => "disabled",
        (false, MySqlSslMode::Preferred) => "preferred",
        (false, MySqlSslMode::Required) => "required",
        (false, MySqlSslMode::VerifyCa) => "verify_ca",
        (false, MySqlSslMode::VerifyIdentity) => "verify_identity",
        (true, MySqlSslMode::Disabled) => "disable",
        // MariaDB's connector has no such mode, so it does as our own connection has done.
        (true, MySqlSslMode::Preferred) => {
            let cipher = |row: &mut Row| row.text().and_then(|_name| row.text());
            let cipher = db.query_one(sql!("SHOW SESSION STATUS LIKE 'Ssl_cipher'"), cipher);
            match cipher.await?.unwrap_or_default().is_empty() {
                true => "disable",
                false => "trust",
            }
        }
        (true, MySqlSslMode::Required) => "trust",
        (true, MySqlSslMode::VerifyCa) => "verify-ca",
        (true, MySqlSslMode::VerifyIdentity) => "verify-full",
    })
}

/// The server drops a reader when another has its id. This is one of a billion, as the name is random.
fn server_id(name: &str) -> u32 {
    let mix = |hash: u32, byte| hash.wrapping_mul(31).wrapping_add(u32::from(byte));
    (1 << 30) + name.bytes().fold(0, mix) % (1 << 30)
}
