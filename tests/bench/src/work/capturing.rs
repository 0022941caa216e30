//! Kafka, and the three ways for an event to get there: polling, the log, and Debezium.

use std::time::Duration;

use outbox_core::Outbox as Tables;
use outbox_runtime::Admin;
use outbox_tests::{Connect, Engine, eventually_equals};

use super::RATE;
use super::draining::drain;
use super::latency::{WRITES, delays};
use crate::contender::Contender::Outbox;
use crate::event::Shape;
use crate::figures::Figures;
use crate::stage::{Faults, Stage};
use crate::usage::peak_megabytes;

/// Kafka is fast enough for a smaller one to be mostly start-up.
const BACKLOG: Shape = Shape::new(200_000, 10_000);

async fn empty_stage() -> Stage {
    let stage = Stage::kafka().await;
    stage.load(Outbox, Shape::new(0, 1)).await;
    stage
}

/// The connector that `outbox debezium start` prints, and its path. No relay marks beside it.
async fn debezium(stage: &Stage) -> (Connect, String) {
    let (admin, kafka) = (
        Admin::new(&Tables::new(stage.db.connect().await)),
        stage.topics(),
    );
    admin
        .hand_to_debezium(Duration::from_secs(60))
        .await
        .expect("the hand-over");
    let connector = admin
        .debezium_connector(kafka.namespace())
        .await
        .expect("its settings");
    let connect = Connect::start(kafka, &stage.db).await;
    let path = connect.add(&connector).await;
    wait_for_readers(stage, 1).await;
    (connect, path)
}

async fn wait_for_readers(stage: &Stage, readers: i64) {
    let streaming = "pg_replication_slots JOIN pg_stat_replication ON pid = active_pid \
                     WHERE database = current_database() AND state <> 'startup'";
    eventually_equals("the slot's readers", readers, async || {
        stage.db.count(streaming).await
    })
    .await;
}

/// A database with a slot cannot be dropped.
async fn dismiss(stage: &Stage, connect: Connect) {
    drop(connect);
    wait_for_readers(stage, 0).await;
    let admin = Admin::new(&Tables::new(stage.db.connect().await));
    admin.take_back_from_debezium().await.expect("no slot");
}

pub async fn drain_to_kafka(figures: &mut Figures) {
    const CEILING: &str = "rdkafka alone";
    let mut rate = 0.0;
    // The first run warms the broker's JVM.
    for _ in 0..2 {
        let stage = Stage::kafka().await;
        let mut producer = stage.start(Outbox.command("kafka-ceiling").args(BACKLOG.arguments()));
        rate = stage.fill_rate(BACKLOG.events, Duration::MAX).await;
        assert!(producer.wait().await.success());
        assert_eq!(
            stage.consume(BACKLOG.events, |_| {}).await,
            Faults::default()
        );
    }
    figures.add(CEILING, rate, RATE, None);

    let stage = Stage::kafka().await;
    stage.load(Outbox, BACKLOG).await;
    figures.add(
        "outbox",
        drain(&stage, Outbox, BACKLOG).await.rate,
        RATE,
        Some(CEILING),
    );

    // So does the first backlog Connect's.
    let stage = empty_stage().await;
    let (connect, connector) = debezium(&stage).await;
    stage.load(Outbox, BACKLOG).await;
    stage.fill_rate(BACKLOG.events, Duration::MAX).await;
    assert_eq!(
        stage.consume(BACKLOG.events, |_| {}).await,
        Faults::default()
    );
    connect.call("PUT", &format!("{connector}/stop"), "").await;
    wait_for_readers(&stage, 0).await;
    stage.load(Outbox, BACKLOG).await;
    let before = stage.depth().await;
    connect
        .call("PUT", &format!("{connector}/resume"), "")
        .await;
    let sent = async || stage.depth().await - before;
    let rate = crate::stage::rate(BACKLOG.events, Duration::MAX, sent).await;
    assert_eq!(
        stage.consume(BACKLOG.events, |_| {}).await,
        Faults::default()
    );
    figures.add("Debezium", rate, RATE, Some("outbox"));
    dismiss(&stage, connect).await;
}

pub async fn latency(figures: &mut Figures) {
    const BASE: &str = "CDC";
    for (name, mode, writer) in [
        (BASE, "cdc", "write-sql"),
        ("CDC to RabbitMQ", "cdc", "write-sql"),
        ("polling", "poll", "write-sql"),
        ("polling, told by a unit of work", "poll", "write"),
    ] {
        let stage = match name.ends_with("RabbitMQ") {
            true => Stage::new(Engine::Postgres).await,
            false => Stage::kafka().await,
        };
        stage.load(Outbox, Shape::new(0, 1)).await;
        let relay = stage.start(Outbox.command("relay").args(["--mode", mode]));
        let _writer = stage.start(Outbox.command(writer).args(WRITES.arguments()));
        assert_eq!(delays(&stage, name, BASE, figures).await, Faults::default());
        figures.add(
            format!("{name}, memory"),
            peak_megabytes(relay.id()),
            "MB",
            Some("CDC, memory"),
        );
    }

    let stage = empty_stage().await;
    let (connect, _) = debezium(&stage).await;
    let _writer = stage.start(Outbox.command("write-sql").args(WRITES.arguments()));
    assert_eq!(
        delays(&stage, "Debezium", BASE, figures).await,
        Faults::default()
    );
    figures.add(
        "Debezium, memory",
        peak_megabytes(connect.server.process_id()),
        "MB",
        Some("CDC, memory"),
    );
    dismiss(&stage, connect).await;
}
