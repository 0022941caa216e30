//! What is particular to Debezium on MySQL and MariaDB.

use std::time::Duration;

use outbox_core::Outbox;
use outbox_runtime::{Admin, Broker, ConnectorState, Part, Relay};
use outbox_tests::{
    Backlog, Connect, Engine, PATIENCE, Server, TestDb, connect, eventually, eventually_equals,
    password_of, tier_tests,
};
use serde_json::Value;

use super::{Stage, VARIED};
use crate::operating::{outbox, run};
use crate::privileges::{self, Role};
use crate::relaying::{problem, recovery};

// It needs no Kafka, and in this tier CI runs it on both MariaDB and MySQL.
tier_tests!(databases: each_missing_thing_is_named_with_a_remedy);
tier_tests!(faults: its_messages_equal_ours_and_a_purged_binlog_is_named_and_loses_nothing);

/// The time zone must not show in an event's time.
pub const OPTIONS: &[&str] = &[
    "log-bin = binlog",
    "binlog-format = ROW",
    "binlog-ignore-db = ignored",
    "default-time-zone = +05:00",
];

const PAGE: &str = include_str!("../../../../docs/privileges.md");

/// Makes a user with what the manual grants to `name`, and gives its URL. The worker knows its password.
async fn user(db: &TestDb, name: &str, more: &[String]) -> String {
    let password = password_of(db.url());
    db.execute(&format!("CREATE USER {name} IDENTIFIED BY '{password}'"))
        .await;
    let is_its = |line: &&str| line.starts_with("GRANT") && line.ends_with(&format!(" TO {name};"));
    let more = more.iter().map(|it| format!("GRANT {it} TO {name}"));
    for grant in PAGE.lines().filter(is_its).map(str::to_owned).chain(more) {
        db.execute(&grant).await;
    }
    let mut url = url::Url::parse(db.url()).unwrap();
    url.set_username(name).unwrap();
    url.into()
}

async fn refusal(url: &str) -> String {
    let ran = run(outbox(url, "debezium start --wait 1s")).await;
    assert!(
        ran.code == 2 && !ran.err.contains(&password_of(url)),
        "{ran:?}"
    );
    ran.err
}

async fn assert_refused(url: &str, cause: &str, remedy: &str) {
    let said = refusal(url).await;
    assert!(said.contains(cause) && said.contains(remedy), "{said}");
}

async fn is_mariadb(db: &TestDb) -> bool {
    (db.scalar::<String>("SELECT @@version").await).contains("MariaDB")
}

async fn migrate(url: &str) -> Outbox {
    let outbox = Outbox::new(connect(url, 2).await);
    outbox.migrate().await.unwrap();
    outbox
}

async fn each_missing_thing_is_named_with_a_remedy() {
    let servers = [&["skip-log-bin"], OPTIONS].map(Server::mysql_with);
    let servers = futures_util::future::join_all(servers).await;
    let off = TestDb::on(&servers[0]).await;
    migrate(off.url()).await;
    assert_refused(off.url(), "the binlog is off", "`log_bin`").await;

    let db = TestDb::on(&servers[1]).await;
    for (name, cause, remedy) in [
        ("ignored", "leaves this database out", "binlog-ignore-db"),
        ("a,b", "cannot name the database", "only letters"),
    ] {
        db.execute(&format!("CREATE DATABASE `{name}`")).await;
        let url = db.url().replace(db.name(), name);
        migrate(&url).await;
        assert_refused(&url, cause, remedy).await;
    }

    // MariaDB's JSON is text, so there only the name is in the way.
    let hand_made = crate::adopting::textbook(Engine::Mysql);
    db.execute(&hand_made.replace("payload", "Payload")).await;
    let owned = migrate(db.url()).await;
    let said = refusal(db.url()).await;
    assert!(said.contains("adopted table"), "{said}");
    db.execute(said.split('`').nth(1).unwrap()).await;

    let url = user(&db, "plain", &["ALL ON *".into()]).await;
    let said = refusal(&url).await;
    let grant = "GRANT RELOAD, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO `plain`@`%`";
    assert!(said.contains(grant), "{said}");
    db.execute(grant).await;

    Backlog::new(1, 1).insert(&db).await;
    assert_refused(&url, "still pending", "keep a relay running").await;
    assert_eq!(db.count("outbox_debezium").await, 0);
    db.execute("DELETE FROM outbox_events").await;
    let mut settings = vec![
        ("binlog_format", "MIXED", "ROW"),
        ("binlog_row_image", "MINIMAL", "FULL"),
    ];
    if is_mariadb(&db).await {
        settings.push(("log_bin_compress", "ON", "OFF"));
    }
    for (name, bad, good) in settings {
        db.execute(&format!("SET GLOBAL {name} = {bad}")).await;
        assert_refused(&url, &format!("{name} is"), &format!("`{name} = {good}`")).await;
        db.execute(&format!("SET GLOBAL {name} = {good}")).await;
    }

    let ran = run(outbox(&url, "debezium start")).await;
    assert!(
        ran.code == 0 && !ran.out.contains(&password_of(&url)),
        "{ran:?}"
    );
    let status = run(outbox(&url, "status")).await.out;
    assert!(
        status.contains("not reading") && !status.contains("WAL"),
        "{status}"
    );
    let local = Broker::connect("local:").await.unwrap();
    let poller = Relay::builder(&owned, &local).start().await;
    assert!(matches!(poller, Err(outbox_runtime::Error::DebeziumOwns)));

    db.execute("REVOKE REPLICATION CLIENT ON *.* FROM plain")
        .await;
    let blind = Outbox::new(connect(&url, 2).await);
    let said = Relay::beside_debezium(&blind, &local).start().await;
    let said = said.unwrap_err().to_string();
    assert!(said.contains("GRANT REPLICATION CLIENT ON"), "{said}");

    // A setting that changes later.
    db.execute("SET GLOBAL binlog_format = STATEMENT").await;
    let slots = Admin::new(&owned).status().await.unwrap().slots.unwrap();
    assert_eq!(slots.connector, Some(ConnectorState::BinlogMisconfigured));
    assert_refused(&url, "binlog_format is STATEMENT", "`binlog_format = ROW`").await;
}

async fn wait_for_failure(connect: &Connect, connector: &str, cause: &str) {
    eventually(&format!("the connector fails with {cause:?}"), async || {
        let status = connect
            .call("GET", &format!("{connector}/status"), "")
            .await;
        let trace = status["tasks"][0]["trace"].as_str();
        trace.is_some_and(|trace| trace.contains(cause))
    })
    .await;
}

async fn its_messages_equal_ours_and_a_purged_binlog_is_named_and_loses_nothing() {
    let stage = Stage::new(Engine::Mysql).await;
    let (db, varied) = (&stage.db, VARIED.replace('\\', r"\\"));
    let connect = Connect::start(stage.kafka(), db).await;
    let consumer = stage.group.consumer().await;
    let published = || eventually_equals("the pending events", 0, async || stage.pending().await);

    // The connector, the relay and a viewer have no more than the manual gives them.
    user(db, "debezium", &[]).await;
    let of = |role| privileges::privileges(role, Engine::Mysql);
    let relay = user(db, "beside_debezium", &of(Role::Relay)).await;
    let relay = Outbox::new(outbox_tests::connect(&relay, 4).await);
    let viewer = user(db, "viewer", &of(Role::Viewer)).await;
    let mut configuration: Value = serde_json::from_str(&stage.hand_over().await).unwrap();
    configuration["config"]["database.user"] = "debezium".into();
    let marker = Relay::beside_debezium(&relay, &stage.group.broker);
    let marker = marker.lease(PATIENCE).start().await.unwrap();

    // The first come from the table, and the second from the binlog.
    db.execute(&varied).await;
    let connector = connect.add(&configuration.to_string()).await;
    published().await;
    recovery(&marker).await;
    db.execute("CREATE TABLE other (id INT); INSERT INTO other VALUES (1)")
        .await;
    db.execute(&varied.replace("'a'", "'b'")).await;
    stage.group.expect("b", &["b1", "b2"]).await;
    published().await;
    consumer.shutdown().await.unwrap();
    let theirs = stage.kafka().read("Order").await;
    assert_eq!(theirs.len(), 6);

    // It comes back by itself after a crash of the server.
    stage.server.restart().await;
    let numbered = |n| Backlog {
        numbers: n..=n,
        ..Backlog::new(1, 0)
    };
    numbered(1).insert(db).await;
    published().await;
    recovery(&marker).await;

    connect.call("PUT", &format!("{connector}/stop"), "").await;
    assert!(
        problem(&marker, Part::Connector)
            .await
            .contains("not reading")
    );
    numbered(2).insert(db).await;
    db.execute("FLUSH BINARY LOGS").await;
    // The server keeps a file until its commits are on disk, and while it takes a reader for alive.
    eventually("the relay names the purge", async || {
        db.execute("FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY")
            .await;
        let health = marker.health().to_string();
        health.contains("purged past the connector") && health.contains("outbox debezium stop")
    })
    .await;
    let status = run(outbox(&viewer, "status")).await.out;
    assert!(status.contains("purged past the connector"), "{status}");
    assert_refused(db.url(), "purged past the connector", "debezium stop").await;

    // It does not go on past the gap.
    numbered(3).insert(db).await;
    connect
        .call("PUT", &format!("{connector}/resume"), "")
        .await;
    let cause = match is_mariadb(db).await {
        true => "have been purged",
        false => "no longer available on the server",
    };
    wait_for_failure(&connect, &connector, cause).await;
    assert_eq!(stage.pending().await, 2);
    marker.shutdown().await.unwrap();

    // Nor does one that was left behind start again.
    stage.take_back().await;
    connect
        .call("POST", &format!("{connector}/tasks/0/restart"), "")
        .await;
    wait_for_failure(&connect, &connector, "taken back from this connector").await;
    let poller = stage.poller().await.unwrap();
    published().await;
    poller.shutdown().await.unwrap();
    let sent = stage.kafka().read("Order").await;
    let sent = sent.iter().filter(|record| record.key == "k0");
    let mut sent = Vec::from_iter(sent.map(|record| &*record.payload));
    sent.dedup();
    assert_eq!(sent, [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#]);
    stage.assert_the_relay_sends_the_same(theirs).await;

    an_adopted_table_keeps_its_times(&stage, &connect).await;
}

/// It has `VARCHAR` names, a `TIMESTAMP`, an unsigned id, invisible columns and one of its own.
async fn an_adopted_table_keeps_its_times(stage: &Stage, connect: &Connect) {
    let db = TestDb::on(&stage.server).await;
    let hand_made = crate::adopting::textbook(Engine::Mysql);
    db.execute(&hand_made.replace("JSON", "TEXT")).await;
    let admin = Admin::new(&migrate(db.url()).await);
    admin
        .hand_to_debezium(Duration::from_secs(60))
        .await
        .unwrap();
    let insert = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, created_at) \
                  VALUES ('Old', 'é', 'Changed', '{}', '2024-05-06 07:08:09')";
    stage.kafka().create("Old", 1).await;

    db.execute(insert).await;
    let configuration = admin.debezium_connector_for(&stage.group.broker).await;
    connect.add(&configuration.unwrap()).await;
    let sent = async || stage.kafka().read("Old").await.len();
    eventually_equals("the events from the table", 1, sent).await;
    db.execute(insert).await;
    eventually_equals("those from the binlog too", 2, sent).await;

    for record in stage.kafka().read("Old").await {
        let time = record.headers.iter().find(|(name, _)| *name == "ce_time");
        let time = chrono::DateTime::parse_from_rfc3339(&time.unwrap().1).unwrap();
        assert_eq!((&*record.key, time.timestamp()), ("é", 1_714_979_289));
    }
}
