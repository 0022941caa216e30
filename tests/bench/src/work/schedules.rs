//! Scheduled events, from their time to a reader of the queue. The relay is another process.

use std::time::Duration;

use chrono::DateTime;
use outbox_core::Outbox;
use outbox_tests::Engine;
use tokio::time::interval;

use super::statements::{idle, log_statements};
use crate::contender::Contender;
use crate::event::{OrderChanged, Shape, now};
use crate::figures::{Figures, percentile};
use crate::stage::{Faults, Stage};

const WAITING: u32 = 1_000_000;
const BURST: u32 = 100_000;

/// The events of a steady flow, at 100 a second. Their keys are below all others.
const FLOW: u32 = 1500;

const SECOND: u64 = 1_000_000;

pub async fn round(figures: &mut Figures) {
    let stage = Stage::new(Engine::Postgres).await;
    stage.load(Contender::Outbox, Shape::new(0, 1)).await;
    let outbox = Outbox::new(stage.db.connect().await);
    let next_month = now() + 30 * 86400 * SECOND;
    schedule(
        &outbox,
        (0..WAITING).map(|n| event(FLOW + BURST + n, next_month + u64::from(n) * SECOND)),
    )
    .await;
    stage.db.execute("VACUUM ANALYZE").await;
    stage.db.execute("CHECKPOINT").await;

    log_statements(&stage, "all").await;
    let relay = stage.start(&mut Contender::Outbox.command("relay"));
    idle(&relay, figures).await;
    drop(relay);
    log_statements(&stage, "none").await;
    stage
        .db
        .execute("UPDATE outbox_relays SET expires_at = now()")
        .await;
    let _relay = stage.start(&mut Contender::Outbox.command("relay"));
    tokio::time::sleep(Duration::from_secs(2)).await;

    // From at once to 5 s ahead, so both a wake-up and a poll must bring the news.
    let flow = steadily(async |key| {
        schedule(
            &outbox,
            [event(key, now() + u64::from(key % 51) * SECOND / 10)],
        )
        .await
    });
    let (late, ()) = tokio::join!(lateness(&stage, FLOW), flow);
    for (name, share) in [
        ("lateness, p50", 0.5),
        ("lateness, p99", 0.99),
        ("lateness, longest", 1.0),
    ] {
        figures.add(name, percentile(&late.0, share), "ms", None);
    }

    let due = now() + 20 * SECOND;
    schedule(&outbox, (0..BURST).map(|n| event(FLOW + n, due))).await;
    tokio::time::sleep(Duration::from_micros(
        due.checked_sub(now() + SECOND)
            .expect("they are stored in time"),
    ))
    .await;
    let flow = steadily(async |key| {
        let mut uow = outbox.begin().await.expect("a transaction");
        uow.emit(event(key, now())).expect("an event");
        uow.commit().await.expect("a commit");
    });
    let ((others, burst), ()) = tokio::join!(lateness(&stage, FLOW + BURST), flow);
    figures.add(
        "the last of a burst",
        percentile(&burst, 1.0) / 1e3,
        "s",
        None,
    );
    figures.add(
        "other events beside it, longest",
        percentile(&others, 1.0),
        "ms",
        None,
    );
}

fn event(key: u32, at: u64) -> OrderChanged {
    OrderChanged {
        at,
        ..OrderChanged::new(key, 1, 300)
    }
}

async fn schedule(outbox: &Outbox, events: impl IntoIterator<Item = OrderChanged>) {
    let mut events = events.into_iter().peekable();
    while events.peek().is_some() {
        let mut uow = outbox.begin().await.expect("a transaction");
        for event in events.by_ref().take(20_000) {
            let due = DateTime::from_timestamp_micros(event.at.cast_signed()).expect("a time");
            uow.schedule("bench", event, due).await.expect("a schedule");
        }
        uow.commit().await.expect("a commit");
    }
}

async fn steadily(write: impl AsyncFn(u32)) {
    let mut ticks = interval(Duration::from_millis(10));
    for key in 0..FLOW {
        ticks.tick().await;
        write(key).await;
    }
}

/// The sorted milliseconds of the flow's events, and of the others.
async fn lateness(stage: &Stage, events: u32) -> (Vec<f64>, Vec<f64>) {
    let (mut flow, mut others) = (Vec::new(), Vec::new());
    let time = |event: &OrderChanged| {
        let late = now().checked_sub(event.at).expect("none is early");
        if event.key < FLOW {
            &mut flow
        } else {
            &mut others
        }
        .push(late as f64 / 1e3);
    };
    assert_eq!(stage.consume(events, time).await, Faults::default());
    flow.sort_by(f64::total_cmp);
    others.sort_by(f64::total_cmp);
    (flow, others)
}
