//! What a relay that is stuck, paused or dead leaves on its database.

use outbox_core::Outbox;
use outbox_runtime::{Broker, Relay};
use outbox_tests::{Engine, Process, eventually, eventually_equals, tier_tests};
use sea_orm::{ConnectionTrait, TransactionTrait};
use sqlx::postgres::PgListener;

use super::Bench;
use crate::writing::models::AccountNoted;

tier_tests!(brokers: wake_ups_can_be_turned_off);
tier_tests!(faults:
    the_server_ends_a_statement_that_the_relay_has_given_up,
    the_server_ends_a_paused_relays_listener,
    a_dead_relays_keys_flow_after_the_clock_has_stepped_back,
);

async fn sessions(bench: &Bench, condition: &str) -> Vec<i64> {
    let all = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()";
    bench.db.column(&format!("{all} AND {condition}")).await
}

/// Waits for such a session, and gives the condition that it still is one.
async fn first_session(bench: &Bench, condition: &str) -> String {
    let mut pid = None;
    eventually(condition, async || {
        pid = sessions(bench, condition).await.pop();
        pid.is_some()
    })
    .await;
    format!("pid = {}", pid.unwrap())
}

async fn the_server_ends_a_statement_that_the_relay_has_given_up() {
    let bench = Bench::new(Engine::Postgres).await;
    let _relay = bench.relay().await;
    bench.write(3, 1..=3).await;
    bench.wait_for_pending(0).await;
    let holder = bench.db.pool(1).await.begin().await.unwrap();
    holder
        .execute_unprepared("LOCK outbox_events")
        .await
        .unwrap();

    let waiting = "wait_event_type = 'Lock'";
    let it = first_session(&bench, waiting).await;
    let is_waiting = async || sessions(&bench, &format!("{it} AND {waiting}")).await.len();
    eventually_equals("that session's waits", 0, is_waiting).await;

    holder.rollback().await.unwrap();
    bench.write(3, 4..=6).await;
    bench.all_arrive(3, 6).await;
}

async fn the_server_ends_a_paused_relays_listener() {
    let bench = Bench::new(Engine::Postgres).await;
    let mut relay = Process::spawn(&mut bench.command());
    let listening = "query LIKE 'LISTEN%'";
    let it = first_session(&bench, listening).await;

    relay.pause();
    eventually("it is ended", async || {
        sessions(&bench, &it).await.is_empty()
    })
    .await;

    relay.resume();
    first_session(&bench, listening).await;
}

async fn a_dead_relays_keys_flow_after_the_clock_has_stepped_back() {
    let bench = Bench::new(Engine::Postgres).await;
    let mut dead = Process::spawn(&mut bench.command());
    bench.wait_for_shares(1).await;
    let _relay = bench.relay().await;
    bench.wait_for_shares(2).await;

    dead.kill();
    let step = "UPDATE outbox_relays SET expires_at = expires_at + '1 hour', started_at = started_at + '1 hour'";
    bench.db.execute(step).await;
    bench.write(100, 1..=2).await;

    bench.all_arrive(100, 2).await;
}

async fn wake_ups_can_be_turned_off() {
    let bench = Bench::new(Engine::Postgres).await;
    bench
        .rabbit
        .bind(super::QUEUE, outbox_tests::EXCHANGE, "#")
        .await;
    let quiet = Outbox::new(bench.db.connect().await).without_wake_ups();
    let broker = Broker::connect(bench.rabbit.url()).await.unwrap();
    let relay = Relay::builder(&quiet, &broker).poll_interval(std::time::Duration::from_secs(3600));
    let _relay = relay.start().await.unwrap();
    let mut listener = PgListener::connect(bench.db.url()).await.unwrap();
    listener.listen("outbox_events").await.unwrap();

    for _ in 0..3 {
        let mut uow = quiet.begin().await.unwrap();
        uow.emit(AccountNoted(1, "quietly".into())).unwrap();
        uow.commit().await.unwrap();
        bench.wait_for_pending(0).await;
    }

    bench.db.execute("NOTIFY outbox_events, 'the first'").await;
    assert_eq!(listener.recv().await.unwrap().payload(), "the first");
    assert_eq!(
        sessions(&bench, "query LIKE 'LISTEN%'").await.len(),
        1,
        "only this test's"
    );
}
