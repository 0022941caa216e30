//! From a full queue to one row for each event.

use std::time::Duration;

use outbox_tests::Engine;

use super::RATE;
use crate::contender::Contender::Outbox;
use crate::event::Shape;
use crate::figures::Figures;
use crate::stage::{Faults, Order, Stage, rate};
use crate::usage::peak_megabytes;

/// Gives the rate and the peak memory.
async fn apply(stage: &Stage, role: &str, events: u32) -> (f64, f64) {
    stage
        .db
        .execute("CREATE TABLE effects (id bigserial PRIMARY KEY, key bigint, n bigint)")
        .await;
    let consumer = stage.start(&mut Outbox.command(role));
    let applied = async || {
        stage
            .db
            .scalar::<i64>("SELECT COALESCE(MAX(id), 0) FROM effects")
            .await as u32
    };
    let rate = rate(events, Duration::MAX, applied).await;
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
    assert!(
        role != "consume" || order.faults == Faults::default(),
        "{:?}",
        order.faults
    );
    (rate, peak_megabytes(consumer.id()))
}

pub async fn side_by_side(figures: &mut Figures) {
    let shape = Shape::new(20_000, 1000);
    for (name, role) in [
        ("by hand, in no order", "bare-consume"),
        ("outbox", "consume"),
    ] {
        let stage = Stage::new(Engine::Postgres).await;
        stage
            .run(Outbox.command("ceiling").args(shape.arguments()))
            .await;
        stage.load(Outbox, Shape::new(0, 1)).await;
        let (rate, _) = apply(&stage, role, shape.events).await;
        figures.add(name, rate, RATE, Some("by hand, in no order"));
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
