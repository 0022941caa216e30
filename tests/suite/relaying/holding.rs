//! Events that the broker refuses, and the keys that they hold.

use std::time::{Duration, Instant};

use lapin::types::{AMQPValue, FieldTable};
use outbox_tests::{
    Backlog, EXCHANGE, Engine, Logs, Process, assert_each_key_in_order, eventually, tier_tests,
};

use super::{Bench, QUEUE};

tier_tests!(brokers [Postgres, Mysql, Sqlite]:
    an_oversized_event_holds_only_its_own_key,
    a_held_keys_backlog_keeps_no_other_key_waiting,
    a_full_queue_delays_events_and_reorders_none,
);
tier_tests!(brokers [Postgres]:
    held_keys_go_on_once_a_full_queues_limit_is_removed,
    retries_back_off_and_leave_the_processor_idle,
);

/// The first event of the key `k0` of `Invoice`, over the test broker's limit of 1 MiB.
async fn write_oversized(bench: &Bench) {
    bench.rabbit.bind(QUEUE, EXCHANGE, "invoice.#").await;
    let oversized = Backlog {
        aggregate: "Invoice",
        padding: 1 << 20,
        ..Backlog::new(1, 1)
    };
    oversized.insert(&bench.db).await;
}

async fn write_behind_it(bench: &Bench, last: usize) {
    let behind = Backlog {
        aggregate: "Invoice",
        numbers: 2..=last,
        ..Backlog::new(1, 0)
    };
    behind.insert(&bench.db).await;
}

async fn wait_for_attempts(bench: &Bench, attempts: u32) {
    let held = format!("outbox_held_keys WHERE attempts >= {attempts}");
    let tried = async || bench.db.count(&held).await == 1;
    eventually(&format!("attempt {attempts} has failed"), tried).await;
}

async fn an_oversized_event_holds_only_its_own_key(engine: Engine) {
    let (bench, logs) = (Bench::new(engine).await, Logs::capture());
    // It shares a batch with the first events of the keys before it.
    bench.write(100, 1..=1).await;
    write_oversized(&bench).await;
    write_behind_it(&bench, 10).await;
    bench.write(100, 2..=10).await;

    let relay = bench.relay().await;
    bench.wait_for_pending(10).await;
    wait_for_attempts(&bench, 3).await;
    let mut arrivals = bench.rabbit.drain(QUEUE).await;
    assert!(assert_each_key_in_order(&arrivals, 100, 10) <= 100);
    let held = "SELECT last_error FROM outbox_held_keys WHERE cause = 'refused' \
                AND aggregate_type = 'Invoice' AND aggregate_id = 'k0'";
    let reason: String = bench.db.scalar(held).await;
    assert!(
        reason.contains("larger than") && reason.contains("1048576"),
        "{reason}"
    );
    assert_eq!(bench.db.count("outbox_held_keys").await, 1);
    assert_eq!(logs.containing("holds its key").len(), 1);
    assert!(relay.health().is_ok(), "{}", relay.health());

    let row: i64 = bench
        .db
        .scalar("SELECT event_row FROM outbox_held_keys")
        .await;
    let mend = format!("UPDATE outbox_events SET payload = '{{\"n\":1}}' WHERE id = {row}");
    bench.db.execute(&mend).await;
    arrivals.extend(bench.arrivals().await);
    assert_each_key_in_order(&arrivals, 101, 10);
    bench.wait_for_held_keys(0).await;
    logs.wait_for_line("its key goes on").await;
}

async fn a_held_keys_backlog_keeps_no_other_key_waiting(engine: Engine) {
    let bench = Bench::new(engine).await;
    write_oversized(&bench).await;
    // More than the window holds.
    write_behind_it(&bench, 10_000).await;
    bench.write(20, 1..=5).await;

    let first = bench.relay().await;
    bench.wait_for_pending(10_000).await;
    wait_for_attempts(&bench, 2).await;
    first.shutdown().await.unwrap();

    // The hold and its count outlast the relay.
    let attempts: i64 = bench
        .db
        .scalar("SELECT attempts FROM outbox_held_keys")
        .await;
    let _second = bench.relay().await;
    bench.write(20, 6..=10).await;
    bench.wait_for_pending(10_000).await;
    wait_for_attempts(&bench, attempts as u32 + 1).await;
    assert_each_key_in_order(&bench.rabbit.drain(QUEUE).await, 20, 10);
}

async fn a_full_queue_delays_events_and_reorders_none(engine: Engine) {
    let bench = Bench::new(engine).await;
    let mut limits = FieldTable::default();
    limits.insert("x-max-length".into(), 25.into());
    let overflow = AMQPValue::LongString("reject-publish".into());
    limits.insert("x-overflow".into(), overflow);
    bench.rabbit.delete_queue(QUEUE).await;
    bench.rabbit.declare_queue_with(QUEUE, limits).await;
    bench.rabbit.bind(QUEUE, EXCHANGE, "order.#").await;
    bench.write(10, 1..=20).await;

    let waits = (Duration::from_millis(10), Duration::from_millis(50));
    let builder = bench.builder().await.backoff(waits.0, waits.1);
    let _relay = builder.start().await.unwrap();
    bench.wait_for_held_keys(10).await;
    let full = "outbox_held_keys WHERE last_error LIKE '%a queue is full%'";
    assert!(bench.db.count(full).await > 0);

    // Each gap lets one message in after others were refused.
    let mut arrivals = Vec::new();
    for _ in 0..25 {
        arrivals.extend(bench.rabbit.take(QUEUE, 8).await);
    }
    assert_eq!(assert_each_key_in_order(&arrivals, 10, 20), 0);
    bench.wait_for_pending(0).await;
    bench.wait_for_held_keys(0).await;
}

async fn held_keys_go_on_once_a_full_queues_limit_is_removed(engine: Engine) {
    let bench = Bench::new(engine).await;
    let mut quorum = FieldTable::default();
    quorum.insert(
        "x-queue-type".into(),
        AMQPValue::LongString("quorum".into()),
    );
    bench.rabbit.delete_queue(QUEUE).await;
    bench.rabbit.declare_queue_with(QUEUE, quorum).await;
    bench.rabbit.bind(QUEUE, EXCHANGE, "order.#").await;
    let definition = serde_json::json!({"max-length": 5, "overflow": "reject-publish"});
    let policy = serde_json::json!({"pattern": "", "definition": definition});
    let path = "policies/{vhost}/full";
    bench.rabbit.api("PUT", path, Some(policy)).await;
    let _relay = bench.relay().await;
    // A policy takes effect a moment after it is set.
    let mut written = 0;
    eventually("the queue refuses", async || {
        written += 1;
        bench.write(10, written..=written).await;
        bench.db.count("outbox_held_keys").await == 10
    })
    .await;

    bench.rabbit.api("DELETE", path, None).await;
    bench.wait_for_pending(0).await;
    assert_each_key_in_order(&bench.rabbit.drain(QUEUE).await, 10, written);
}

/// The user and system time of a process, which Linux counts in hundredths of a second.
fn processor_time(process: &Process) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let ticks = stat.split(' ').skip(13).take(2);
    Duration::from_millis(ticks.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
}

async fn retries_back_off_and_leave_the_processor_idle(engine: Engine) {
    let bench = Bench::new(engine).await;
    write_oversized(&bench).await;
    let relay = Process::spawn(&mut bench.command());
    wait_for_attempts(&bench, 4).await;
    let (began, used) = (Instant::now(), processor_time(&relay));

    wait_for_attempts(&bench, 6).await;
    let (used, passed) = (processor_time(&relay) - used, began.elapsed());
    assert!(used < passed / 4, "it used {used:?} in {passed:?}");
    // The six waits double from 100 ms.
    let spread = "outbox_held_keys WHERE retry_at - held_at >= interval '6.3 s' AND attempts < 20";
    assert_eq!(bench.db.count(spread).await, 1);
}
