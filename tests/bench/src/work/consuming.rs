//! From a full queue to one row for each event.

use std::time::{Duration, Instant};

use outbox_tests::Engine;

use super::RATE;
use crate::contender::Contender::Outbox;
use crate::event::Shape;
use crate::figures::Figures;
use crate::stage::{Faults, GROUP, Order, Stage, rate};
use crate::usage::peak_megabytes;

pub const EFFECTS: &str = "CREATE TABLE effects (id bigserial PRIMARY KEY, key bigint, n bigint)";

/// How fast effects come, until there are enough or the time is up.
pub async fn effect_rate(stage: &Stage, events: u32, limit: Duration) -> f64 {
    let select = "SELECT COALESCE(MAX(id), 0) FROM effects";
    rate(events, limit, async || {
        stage.db.scalar::<i64>(select).await as u32
    })
    .await
}

/// Gives the rate and the peak memory.
async fn apply(stage: &Stage, role: &str, events: u32) -> (f64, f64) {
    stage.db.execute(EFFECTS).await;
    let consumer = stage.start(&mut Outbox.command(role));
    let rate = effect_rate(stage, events, Duration::MAX).await;
    if role != "bare-consume" {
        check_effects(stage, events).await;
    }
    (rate, peak_megabytes(consumer.id()))
}

pub async fn check_effects(stage: &Stage, events: u32) {
    let all = async || stage.db.count("effects").await;
    outbox_tests::eventually_equals("all is committed", i64::from(events), all).await;

    let mut order = Order::default();
    for both in stage
        .db
        .column::<i64>("SELECT key << 32 | n FROM effects ORDER BY id")
        .await
    {
        order.see((both >> 32) as u32, both as u32);
    }
    assert_eq!(order.faults, Faults::default());
}

async fn from_a_full_queue(role: &str, shape: Shape) -> f64 {
    let stage = Stage::new(Engine::Postgres).await;
    stage
        .run(Outbox.command("ceiling").args(shape.arguments()))
        .await;
    stage.load(Outbox, Shape::new(0, 1)).await;
    apply(&stage, role, shape.events).await.0
}

pub async fn side_by_side(figures: &mut Figures) {
    let (few, many) = (Shape::new(15_000, 1000), Shape::new(50_000, 10_000));
    let [single, batched] = ["by hand, in no order", "by hand, in batches"];
    for (name, role, shape, base) in [
        (single, "bare-consume", few, single),
        ("outbox", "consume", few, single),
        (batched, "bare-batches", many, batched),
        ("outbox, in batches", "consume-batches", many, batched),
    ] {
        let rate = from_a_full_queue(role, shape).await;
        figures.add(name, rate, RATE, Some(base));
        if role == "consume-batches" {
            figures.add("the same", rate, RATE, Some("outbox"));
        }
    }
}

pub async fn end_to_end(figures: &mut Figures) {
    let (shape, base) = (
        Shape::new(50_000, 10_000),
        "lapin alone, publishing and consuming",
    );
    let stage = Stage::new(Engine::Postgres).await;
    let (_publisher, mut first) = (
        stage.start(Outbox.command("ceiling").args(shape.arguments())),
        None,
    );
    stage
        .consume(shape.events, |_| _ = first.get_or_insert_with(Instant::now))
        .await;
    let took = first.expect("an event").elapsed();
    figures.add(
        base,
        f64::from(shape.events) / took.as_secs_f64(),
        RATE,
        None,
    );

    let stage = Stage::new(Engine::Postgres).await;
    stage.load(Outbox, shape).await;
    let _relay = stage.start(&mut Outbox.command("relay"));
    let (rate, _) = apply(&stage, "consume-batches", shape.events).await;
    figures.add("a relay and a batch handler", rate, RATE, Some(base));
}

/// The rates are those of the first 6 s.
pub async fn parked(figures: &mut Figures) {
    let direct = from_a_full_queue("consume", Shape::new(15_000, 1000)).await;
    figures.add("from the queue", direct, RATE, None);
    for keys in [100_000, 1000] {
        let stage = Stage::new(Engine::Postgres).await;
        stage.load(Outbox, Shape::new(0, 1)).await;
        let park = format!(
            "{EFFECTS}; INSERT INTO outbox_parked_messages
                 (consumer_group, event_id, aggregate_type, aggregate_id, event_type, state, attempts, envelope, payload)
             SELECT '{GROUP}', id, 'Order', key, 'OrderChanged', CASE n WHEN 1 THEN 'dead' ELSE 'waiting' END, (n = 1)::int,
                 json_build_object('headers', '{{}}'::json, 'attributes', json_build_object(
                     'id', id, 'source', 'bench', 'type', 'OrderChanged', 'aggregatetype', 'Order', 'subject', key::text)),
                 convert_to(json_build_object('key', key, 'n', n, 'at', 0, 'pad', repeat('x', 250))::text, 'UTF8')
             FROM (SELECT gen_random_uuid() AS id, i % {keys} AS key, i / {keys} + 1 AS n FROM generate_series(0, 99999) i) AS events"
        );
        stage.db.execute(&park).await;
        stage.db.execute("CHECKPOINT").await;
        let (mut retry, began) = (Outbox.command("retry"), Instant::now());
        stage.run(retry.arg("--all-dead")).await;
        figures.add(
            format!("`retry --all-dead` on {keys} keys"),
            began.elapsed().as_secs_f64(),
            "s",
            None,
        );
        let _consumer = stage.start(&mut Outbox.command("consume"));
        let rate = effect_rate(&stage, 100_000, Duration::from_secs(6)).await;
        figures.add(
            format!("parked on {keys} keys"),
            rate,
            RATE,
            Some("from the queue"),
        );
    }
}

pub async fn large_payloads(figures: &mut Figures) {
    let (stage, shape) = (
        Stage::new(Engine::Postgres).await,
        Shape {
            bytes: 512 << 10,
            ..Shape::new(1000, 200)
        },
    );
    stage.load(Outbox, shape).await;
    let relay = stage.start(&mut Outbox.command("relay"));
    figures.add(
        "relay",
        stage.fill_rate(shape.events, Duration::MAX).await,
        RATE,
        None,
    );
    figures.add(
        "the relay's peak memory",
        peak_megabytes(relay.id()),
        "MB",
        None,
    );
    let (rate, megabytes) = apply(&stage, "consume", shape.events).await;
    figures.add("consumer", rate, RATE, None);
    figures.add("the consumer's peak memory", megabytes, "MB", None);
}
