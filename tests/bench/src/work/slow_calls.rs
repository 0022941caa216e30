//! Handlers that take 200 ms: with a late transaction, and on several instances.

use std::time::{Duration, Instant};

use outbox_tests::{Engine, Process, eventually, eventually_equals};

use super::RATE;
use super::consuming::{EFFECTS, check_effects, effect_rate};
use crate::contender::Contender::Outbox;
use crate::event::{OrderChanged, Shape};
use crate::figures::{Figures, percentile};
use crate::roles::insert_backlog;
use crate::stage::{GROUP, Stage, rate};

const WAITS: &str = "CREATE TABLE waits (micros bigint)";

/// A relay, and a consumer that has its queues.
async fn running(role: &[&str], instances: usize, consumers: u64) -> (Stage, Vec<Process>) {
    let stage = Stage::new(Engine::Postgres).await;
    stage.load(Outbox, Shape::new(0, 1)).await;
    stage.db.execute(&format!("{EFFECTS}; {WAITS}")).await;
    stage
        .broker()
        .await
        .remove_group(GROUP)
        .await
        .expect("an unused queue");
    let start = |_| stage.start(Outbox.command(role[0]).args(&role[1..]));
    let mut processes = Vec::from_iter((0..instances).map(start));
    wait_for_consumers(&stage, consumers).await;
    processes.insert(0, stage.start(&mut Outbox.command("relay")));
    eventually("the relay has begun", async || {
        stage
            .db
            .count("outbox_leases WHERE relay_id IS NOT NULL")
            .await
            > 0
    })
    .await;
    (stage, processes)
}

async fn consumers(stage: &Stage) -> u64 {
    let queue = stage.broker().await.queue(GROUP).await;
    queue
        .expect("the broker")
        .map_or(0, |queue| queue.consumers)
}

async fn wait_for_consumers(stage: &Stage, count: u64) {
    eventually_equals("the consumers", count, async || consumers(stage).await).await;
}

/// Commits 25 quick events a second for 8 s, and adds how long they waited.
async fn quick_events(stage: &Stage, beside: &str, figures: &mut Figures) {
    let outbox = outbox_core::Outbox::new(stage.db.connect().await);
    let mut ticks = tokio::time::interval(Duration::from_millis(40));
    for key in 0..200 {
        ticks.tick().await;
        let mut uow = outbox.begin().await.expect("the database");
        uow.emit(OrderChanged::new(key, 1, 300))
            .expect("a small event");
        uow.commit().await.expect("the commit");
    }
    eventually_equals("the quick events", 200, async || {
        stage.db.count("waits").await
    })
    .await;
    let waits = stage
        .db
        .column::<i64>("SELECT micros FROM waits ORDER BY 1")
        .await;
    let millis = Vec::from_iter(waits.iter().map(|micros| *micros as f64 / 1e3));
    for (part, share) in [("p50", 0.5), ("p99", 0.99)] {
        figures.add(
            format!("another handler beside {beside}, {part}"),
            percentile(&millis, share),
            "ms",
            None,
        );
    }
}

pub async fn late(figures: &mut Figures) {
    let shape = Shape::new(10_000, 2000);
    let (stage, processes) = running(&["consume-late"], 1, 1).await;
    insert_backlog(&stage.db.connect().await, "Invoice", shape)
        .await
        .expect("the backlog");
    let (rate, ()) = tokio::join!(
        effect_rate(&stage, shape.events * 9 / 10, Duration::MAX),
        quick_events(&stage, "a backlog", figures)
    );
    check_effects(&stage, shape.events).await;
    figures.add("the late handler, on a backlog of 10,000", rate, RATE, None);
    drop((processes, stage));

    let (stage, _processes) = running(&["consume-late"], 1, 1).await;
    let flow = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(20));
        for first in (0..8000).step_by(18) {
            ticks.tick().await;
            let insert = format!(
                "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload)
                 SELECT 'Invoice', key, 'InvoiceChanged', json_build_object('key', key, 'n', 1, 'at', 0, 'pad', repeat('x', 250))
                 FROM generate_series({first}, {first} + 17) key"
            );
            stage.db.execute(&insert).await;
        }
    };
    let (rate, (), ()) = tokio::join!(
        effect_rate(&stage, 7500, Duration::MAX),
        flow,
        quick_events(&stage, "a flow", figures)
    );
    figures.add(
        "the late handler, on a flow of 900 a second",
        rate,
        RATE,
        None,
    );
}

pub async fn shards(figures: &mut Figures) {
    for (name, instances, shards) in [
        ("one instance", 1, 1),
        ("three instances and eight shards", 3, 8),
    ] {
        let (stage, mut processes) = running(
            &["consume-slowly", "200", &shards.to_string()],
            instances,
            shards,
        )
        .await;
        if instances > 1 {
            let owners = "(SELECT 1 FROM outbox_shards GROUP BY instance HAVING COUNT(instance) IN (2, 3)) o";
            eventually_equals("the shares", 3, async || stage.db.count(owners).await).await;
            wait_for_consumers(&stage, shards).await;
        }
        insert_backlog(&stage.db.connect().await, "Order", Shape::new(5000, 1000))
            .await
            .expect("the backlog");
        let rate = rate(5000, Duration::from_secs(6), async || {
            stage.db.count("waits").await as u32
        })
        .await;
        figures.add(name, rate, RATE, Some("one instance"));
        if instances > 1 {
            drop(processes.pop());
            let killed = Instant::now();
            eventually("its consumers are gone", async || {
                consumers(&stage).await < shards
            })
            .await;
            wait_for_consumers(&stage, shards).await;
            figures.add(
                "until a killed instance's shards are read again",
                killed.elapsed().as_secs_f64(),
                "s",
                None,
            );
        }
    }
}
