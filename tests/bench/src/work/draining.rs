//! Backlogs, from the table to a quorum queue or a stream.

use std::time::{Duration, Instant};

use outbox_tests::{Engine, Process, eventually_equals};
use sea_orm::{ConnectionTrait, IsolationLevel, TransactionTrait};

use super::RATE;
use crate::contender::Contender;
use crate::event::Shape;
use crate::figures::Figures;
use crate::roles::insert_backlog;
use crate::stage::{Faults, Stage};
use crate::usage::peak_megabytes;

pub const BACKLOG: Shape = Shape::new(50_000, 10_000);

/// A slow rival is measured on what it sends in this time.
const RIVALS_TIME: Duration = Duration::from_secs(8);

pub struct Drained {
    pub rate: f64,
    /// With the start, and the search for the first event.
    seconds: f64,
    megabytes: f64,
    faults: Faults,
}

pub async fn drain(stage: &Stage, contender: Contender, shape: Shape) -> Drained {
    let relay = stage.start(&mut contender.command("relay"));
    watch(stage, contender, shape, vec![relay]).await
}

async fn watch(stage: &Stage, contender: Contender, shape: Shape, relays: Vec<Process>) -> Drained {
    let (ours, began) = (contender == Contender::Outbox, Instant::now());
    let limit = if ours { Duration::MAX } else { RIVALS_TIME };
    let rate = stage.fill_rate(shape.events, limit).await;
    let seconds = began.elapsed().as_secs_f64();
    if ours {
        let pending = "outbox_events WHERE published_at IS NULL AND aggregate_type = 'Order'";
        eventually_equals("all is marked", 0, async || stage.db.count(pending).await).await;
    }
    let megabytes = peak_megabytes(relays[0].id());
    drop(relays);
    let arrived = stage.depth().await;
    let faults = stage.consume(arrived, |_| {}).await;
    assert!(
        !ours || (arrived, faults) == (shape.events, Faults::default()),
        "{arrived} arrived: {faults:?}"
    );
    Drained {
        rate,
        seconds,
        megabytes,
        faults,
    }
}

async fn fresh(engine: Engine, contender: Contender, shape: Shape) -> Drained {
    let stage = Stage::new(engine).await;
    stage.load(contender, shape).await;
    drain(&stage, contender, shape).await
}

/// The backlog commits once the relays have their shares.
async fn shared(relays: i64) -> f64 {
    let (stage, ours) = (Stage::new(Engine::Postgres).await, Contender::Outbox);
    stage.load(ours, Shape::new(0, 1)).await;
    let running = Vec::from_iter((0..relays).map(|_| stage.start(&mut ours.command("relay"))));
    let owners = "(SELECT 1 FROM outbox_leases WHERE relay_id IS NOT NULL GROUP BY relay_id HAVING COUNT(*) >= 10) o";
    eventually_equals("the owners", relays, async || stage.db.count(owners).await).await;
    let load = async {
        let transaction = stage.db.connect().await.begin().await?;
        insert_backlog(&transaction, "Order", BACKLOG).await?;
        transaction
            .execute_unprepared("CHECKPOINT; NOTIFY outbox_events, 'bench'")
            .await?;
        anyhow::Ok(transaction.commit().await?)
    };
    load.await.expect("the backlog");
    watch(&stage, ours, BACKLOG, running).await.rate
}

/// `role` publishes with no database.
async fn alone(role: &str, shape: Shape) -> f64 {
    alone_on(Stage::new(Engine::Postgres).await, role, shape).await
}

async fn alone_on(stage: Stage, role: &str, shape: Shape) -> f64 {
    let mut client = stage.start(Contender::Outbox.command(role).args(shape.arguments()));
    let rate = stage.fill_rate(shape.events, Duration::MAX).await;
    assert!(client.wait().await.success());
    assert_eq!(stage.consume(shape.events, |_| {}).await, Faults::default());
    rate
}

async fn against(
    name: &str,
    role: &str,
    contenders: Vec<Contender>,
    shape: Shape,
    figures: &mut Figures,
) {
    figures.add(name, alone(role, shape).await, RATE, None);
    for contender in contenders {
        let drained = fresh(Engine::Postgres, contender, shape).await;
        let base = if contender == Contender::Outbox {
            name
        } else {
            "outbox"
        };
        figures.add(contender, drained.rate, RATE, Some(base));
        if contender != Contender::Outbox {
            drained.faults.report(&contender.to_string(), figures);
        }
    }
}

pub async fn side_by_side(peers: bool, figures: &mut Figures) {
    let mut contenders = Contender::with_peers(peers);
    contenders.push(Contender::Textbook);
    against("lapin alone", "ceiling", contenders, BACKLOG, figures).await;
}

pub async fn to_nats(figures: &mut Figures) {
    let (ceiling, shape) = ("async-nats alone", Shape::new(200_000, 10_000));
    let rate = alone_on(Stage::nats().await, "nats-ceiling", shape).await;
    figures.add(ceiling, rate, RATE, None);

    let stage = Stage::nats().await;
    stage.load(Contender::Outbox, shape).await;
    let drained = drain(&stage, Contender::Outbox, shape).await;
    figures.add("outbox", drained.rate, RATE, Some(ceiling));
}

pub async fn hot_key(peers: bool, figures: &mut Figures) {
    let (contenders, shape) = (Contender::with_peers(peers), Shape::new(5000, 1));
    against(
        "lapin, awaiting each",
        "one-by-one",
        contenders,
        shape,
        figures,
    )
    .await;
}

pub async fn obstructed(figures: &mut Figures) {
    let shape = Shape::new(50_000, 200);
    let clean = fresh(Engine::Postgres, Contender::Outbox, shape).await;
    figures.add("clean", clean.rate, RATE, None);

    let stage = Stage::new(Engine::Postgres).await;
    let db = stage.db.connect().await;
    stage
        .load(Contender::Outbox, Shape::new(300_000, 200))
        .await;
    let old = db
        .begin_with_config(Some(IsolationLevel::RepeatableRead), None)
        .await;
    let old = old.expect("a transaction");
    old.execute_unprepared("SELECT 1 FROM outbox_schema")
        .await
        .expect("a snapshot");
    stage
        .db
        .execute("UPDATE outbox_events SET published_at = now()")
        .await;
    // No queue takes invoices.
    insert_backlog(&db, "Invoice", Shape::new(100_000, 1))
        .await
        .expect("the held key");
    stage.load(Contender::Outbox, shape).await;
    let drained = drain(&stage, Contender::Outbox, shape).await;
    figures.add("obstructed", drained.rate, RATE, Some("clean"));
    figures.add("clean, from the start", clean.seconds, "s", None);
    figures.add(
        "obstructed, from the start",
        drained.seconds,
        "s",
        Some("clean, from the start"),
    );
    old.rollback().await.expect("the snapshot ends");
}

pub async fn million(figures: &mut Figures) {
    for (name, events) in [("100,000", 100_000), ("1,000,000", 1_000_000)] {
        let drained = fresh(
            Engine::Postgres,
            Contender::Outbox,
            Shape::new(events, 10_000),
        )
        .await;
        figures.add(name, drained.rate, RATE, Some("100,000"));
        figures.add(
            format!("{name}, the relay's peak memory"),
            drained.megabytes,
            "MB",
            None,
        );
        let rate = alone("ceiling", Shape::new(events, 10_000)).await;
        figures.add(
            format!("lapin alone, {name}"),
            rate,
            RATE,
            Some("lapin alone, 100,000"),
        );
    }
}

pub async fn setups(figures: &mut Figures) {
    for (name, relays) in [("one relay", 1), ("three relays", 3)] {
        figures.add(name, shared(relays).await, RATE, Some("one relay"));
    }
    for (name, engine) in [
        ("PostgreSQL", Engine::Postgres),
        ("MySQL", Engine::Mysql),
        ("SQLite", Engine::Sqlite),
    ] {
        let drained = fresh(engine, Contender::Outbox, BACKLOG).await;
        figures.add(name, drained.rate, RATE, Some("PostgreSQL"));
    }
}
