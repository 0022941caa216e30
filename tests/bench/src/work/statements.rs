//! What a relay asks of PostgreSQL, counted in the server's log.

use std::time::Duration;

use outbox_tests::{Engine, Process, eventually_equals};
use tokio::time::sleep;

use super::draining::BACKLOG;
use crate::contender::Contender::Outbox;
use crate::figures::Figures;
use crate::stage::{Faults, Stage};
use crate::usage::cpu_seconds;

const IDLE: Duration = Duration::from_secs(30);

/// The messages and the statements so far. A message is logged on one line, and no literal of ours has a `;`.
fn logged() -> (f64, f64) {
    let servers = std::env::var("OUTBOX_TEST_SERVERS").expect("tests/run sets it");
    let log = std::fs::read_to_string(format!("{servers}/postgres/log")).expect("the server's log");
    let messages = log
        .lines()
        .filter(|line| line.contains("LOG:  statement:") || line.contains("LOG:  execute"));
    messages.fold((0.0, 0.0), |(messages, statements), line| {
        (messages + 1.0, statements + line.split("; ").count() as f64)
    })
}

/// It applies to new sessions only.
pub async fn log_statements(stage: &Stage, which: &str) {
    let name = stage.db.name();
    stage
        .db
        .execute(&format!(
            "ALTER DATABASE {name} SET log_statement = '{which}'"
        ))
        .await;
}

pub async fn round(figures: &mut Figures) {
    let stage = Stage::new(Engine::Postgres).await;
    stage.load(Outbox, BACKLOG).await;
    log_statements(&stage, "all").await;

    let (_, before) = logged();
    let relay = stage.start(&mut Outbox.command("relay"));
    stage.fill_rate(BACKLOG.events, Duration::MAX).await;
    let pending = async || {
        stage
            .db
            .count("outbox_events WHERE published_at IS NULL")
            .await
    };
    eventually_equals("all is marked", 0, pending).await;
    let per_thousand = (logged().1 - before) * 1000.0 / f64::from(BACKLOG.events);
    figures.add(
        "draining",
        per_thousand,
        "statements per 1,000 events",
        None,
    );

    assert_eq!(
        stage.consume(BACKLOG.events, |_| {}).await,
        Faults::default()
    );
    idle(&relay, figures).await;
}

pub async fn idle(relay: &Process, figures: &mut Figures) {
    sleep(Duration::from_secs(2)).await;
    let (before, cpu) = (logged(), cpu_seconds(relay.id()));
    sleep(IDLE).await;
    let (after, seconds) = (logged(), IDLE.as_secs_f64());
    figures.add(
        "idle, round trips",
        (after.0 - before.0) / seconds,
        "a second",
        None,
    );
    figures.add(
        "idle",
        (after.1 - before.1) / seconds,
        "statements a second",
        None,
    );
    figures.add(
        "idle, CPU",
        (cpu_seconds(relay.id()) - cpu) * 100.0 / seconds,
        "% of a core",
        None,
    );
}
