//! What one key's trouble costs the others.

use std::time::{Duration, Instant};

use outbox_tests::{
    Engine, Process, Server, ServerKind, TestDb, TestRabbit, eventually, eventually_equals,
};
use sea_orm::{ConnectionTrait, TransactionTrait};
use tokio::time::sleep;

use super::RATE;
use crate::contender::Contender::Outbox;
use crate::event::Shape;
use crate::figures::Figures;
use crate::roles::{HANGING, insert_backlog};
use crate::stage::{Stage, rate};
use crate::usage::{cpu_seconds, peak_megabytes};

const INSERT: &str =
    "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload)";

const IDLE: Duration = Duration::from_secs(20);

pub async fn consuming(figures: &mut Figures) {
    hanging_keys(figures).await;
    burst(figures).await;
    large_and_slow(figures).await;
}

async fn consume_slowly(stage: &Stage, millis: u32) -> Process {
    stage.load(Outbox, Shape::new(0, 1)).await;
    stage.db.execute("CREATE TABLE waits (micros bigint)").await;
    stage.start(Outbox.command("consume-slowly").arg(millis.to_string()))
}

async fn hanging_keys(figures: &mut Figures) {
    let stage = Stage::new(Engine::Postgres).await;
    let _consumer = consume_slowly(&stage, 0).await;
    let _relay = stage.start(&mut Outbox.command("relay"));
    let hanging = format!(
        "{INSERT} SELECT 'Order', key, 'OrderChanged', json_build_object('key', key, 'n', 1, 'at', 0, 'pad', '') \
         FROM generate_series({HANGING}, {HANGING} + 19) key"
    );
    stage.db.execute(&hanging).await;
    let parked = async || stage.db.count("outbox_parked_messages").await;
    eventually_equals("each has had its first try", 20, parked).await;

    let healthy = Shape::new(2000, 100);
    stage
        .run(Outbox.command("write").args(healthy.arguments()))
        .await;
    eventually_equals("the applied", 2000, async || stage.db.count("waits").await).await;
    let micros: i64 = stage.db.scalar("SELECT MAX(micros) FROM waits").await;
    figures.add(
        "the longest wait beside 20 hanging keys",
        micros as f64 / 1e3,
        "ms",
        None,
    );
}

async fn burst(figures: &mut Figures) {
    let (stage, shape) = (Stage::new(Engine::Postgres).await, Shape::new(1500, 1));
    stage
        .run(Outbox.command("ceiling").args(shape.arguments()))
        .await;
    let _consumer = consume_slowly(&stage, 4).await;
    let applied = async || stage.db.count("waits").await as u32;
    let rate = rate(shape.events, Duration::MAX, applied).await;
    figures.add("1,500 on one key with a 4 ms handler", rate, RATE, None);
    let parked = "SELECT nextval(pg_get_serial_sequence('outbox_parked_messages', 'id')) - 1";
    let parked: i64 = stage.db.scalar(parked).await;
    figures.add("of those, parked", parked as f64, "events", None);
}

async fn large_and_slow(figures: &mut Figures) {
    let server = Server::start(ServerKind::Rabbitmq).await;
    let raise = "application:set_env(rabbit, max_message_size, 8000000).";
    server.rabbitmqctl(&["eval", raise]).await;
    let stage = Stage::on(
        TestDb::new(Engine::Postgres).await,
        TestRabbit::on(&server).await,
    )
    .await;
    let shape = Shape {
        bytes: 3 << 20,
        ..Shape::new(300, 60)
    };
    stage
        .run(Outbox.command("one-by-one").args(shape.arguments()))
        .await;
    let consumer = consume_slowly(&stage, 2000).await;
    eventually("a fifth is applied", async || {
        stage.db.count("waits").await >= 60
    })
    .await;
    let megabytes = peak_megabytes(consumer.id());
    figures.add(
        "a consumer's peak memory on 300 of 3 MiB",
        megabytes,
        "MB",
        None,
    );
}

pub async fn held_keys(figures: &mut Figures) {
    for (name, keys) in [("none held", 0), ("1,000,000 held", 1_000_000)] {
        let stage = Stage::new(Engine::Postgres).await;
        stage.load(Outbox, Shape::new(0, 1)).await;
        let hold = format!(
            "{INSERT} SELECT 'Invoice', key, 'InvoiceChanged', '{{}}' FROM generate_series(1, {keys}) key; \
             INSERT INTO outbox_held_keys SELECT aggregate_type, aggregate_id, id, event_id, 'invoice.changed', \
             'unrouted', 1, 'no queue takes it', now(), now() FROM outbox_events"
        );
        for sql in [&hold, "VACUUM ANALYZE", "CHECKPOINT"] {
            stage.db.execute(sql).await;
        }
        let _relay = stage.start(&mut Outbox.command("relay"));
        let (db, one) = (stage.db.connect().await, Shape::new(1, 1));
        let arrived = async |count| {
            eventually_equals("the queue's depth", count, async || stage.depth().await).await;
        };
        insert_backlog(&db, "Order", one).await.expect("an event");
        arrived(1).await;

        let late = db.begin().await.expect("a transaction");
        let event = format!("{INSERT} VALUES ('Order', 'late', 'OrderChanged', '{{}}')");
        late.execute_unprepared(&event).await.expect("an event");
        insert_backlog(&db, "Order", one)
            .await
            .expect("a later one");
        sleep(Duration::from_secs(4)).await;
        late.commit().await.expect("a commit");
        let committed = Instant::now();
        arrived(3).await;
        figures.add(
            format!("{name}, a late commit's wait"),
            committed.elapsed().as_secs_f64(),
            "s",
            None,
        );

        let sessions = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
        let sessions = stage.db.column::<i64>(sessions).await;
        let used = || -> f64 { sessions.iter().map(|&pid| cpu_seconds(pid as u32)).sum() };
        let before = used();
        sleep(IDLE).await;
        let share = (used() - before) * 100.0 / IDLE.as_secs_f64();
        figures.add(
            format!("{name}, the idle database"),
            share,
            "% of a core",
            None,
        );
    }
}
