//! Messages that hang, are large or cannot be stored, beside keys that have no trouble.

use std::time::Duration;

use outbox_runtime::ParkedState::{Dead, Retrying};
use outbox_tests::{Backlog, Engine, Logs, engine_tests, eventually, tier_tests};

use super::handlers::Act;
use super::{BACKOFF, Bench, Sent, changed};

engine_tests!([Postgres, Mysql]: retries_that_hang_leave_slots_to_other_keys);
engine_tests!(
    a_conflict_that_comes_each_time_uses_attempts,
    a_message_of_9_mib_is_parked_whole,
    a_payload_that_is_nested_too_deep_costs_only_its_key,
    healthy_replicas_are_not_taken_for_crashes,
);
tier_tests!(databases: a_limit_that_one_handler_always_exceeds_uses_attempts);
tier_tests!(brokers:
    a_message_that_cannot_be_stored_keeps_no_slot,
    clean_restarts_with_a_backlog_are_not_taken_for_crashes,
    more_bytes_than_the_prefetch_holds_arrive_whole_and_in_order,
);

const HOUR: Duration = Duration::from_secs(3600);

async fn retries_that_hang_leave_slots_to_other_keys(engine: Engine) {
    let bench = Bench::local(engine).await;
    let hanging = ["a1", "b1", "c1", "d1", "e1", "f1"];
    for name in hanging {
        bench.script.set(name, Act::Stall);
    }
    let calls = || -> usize {
        hanging
            .map(|name| bench.script.calls(name).len())
            .iter()
            .sum()
    };
    let group = || bench.builder().concurrency(4).max_attempts(u32::MAX);
    let hasty = group().handler_timeout(Duration::from_secs(2));
    let hasty = hasty.start().await.unwrap();
    bench.send_all(&hanging).await;
    bench.wait_for_parked(&[Retrying; 6]).await;
    hasty.shutdown().await.unwrap();
    let first_tries = calls();

    // Its retries never end, so each slot that one takes is gone for good.
    let _patient = group().handler_timeout(HOUR).start().await.unwrap();
    eventually("retries hang", async || calls() >= first_tries + 2).await;
    bench.send_all(&["z1", "z2"]).await;

    bench.expect("z", &["z1", "z2"]).await;
    assert_eq!(calls(), first_tries + 2, "half of the slots");
}

async fn dies_of(bench: Bench, act: Act, reason: &str) {
    bench.script.set("a1", act);
    let _consumer = bench.builder().max_attempts(3).start().await.unwrap();
    bench.send_all(&["a1"]).await;

    let dead = bench.wait_for_parked(&[Dead]).await.remove(0);
    assert_eq!(dead.attempts, 3);
    assert!(
        dead.last_error.as_ref().unwrap().contains(reason),
        "{dead:?}"
    );
}

async fn a_conflict_that_comes_each_time_uses_attempts(engine: Engine) {
    let bench = Bench::local(engine).await;
    let account = "CREATE TABLE accounts (id BIGINT PRIMARY KEY, owner TEXT, balance BIGINT, version INT); \
                   INSERT INTO accounts VALUES (1, 'ada', 0, 1)";
    bench.db.execute(account).await;
    dies_of(bench, Act::Conflict, "is no longer at version").await;
}

async fn a_limit_that_one_handler_always_exceeds_uses_attempts() {
    let sort = "SET LOCAL temp_file_limit = 1; SET LOCAL work_mem = 64; \
                SELECT n FROM generate_series(1, 100000) n ORDER BY -n";
    let bench = Bench::local(Engine::Postgres).await;
    dies_of(bench, Act::Run(sort.into()), "temp_file_limit").await;
}

async fn a_message_of_9_mib_is_parked_whole(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench.script.set("a1", Act::FailForGood);
    let _consumer = bench.consumer().await;
    let large = Sent {
        payload: format!(r#"{{"n":1,"padding":"{}"}}"#, "xyz".repeat(3 << 20)),
        ..changed("a1")
    };
    bench.send(&large).await;

    let dead = bench.wait_for_parked(&[Dead]).await.remove(0);
    let content = bench.admin().parked_content(dead.id).await.unwrap();
    assert!(content.unwrap().payload == large.payload.as_bytes());
    bench.script.clear("a1");
    bench.admin().retry_parked(dead.id).await.unwrap();
    bench.expect("a", &["a1"]).await;
}

async fn a_payload_that_is_nested_too_deep_costs_only_its_key(engine: Engine) {
    let bench = Bench::local(engine).await;
    let _consumer = bench.consumer().await;
    let [open, close] = ["[", "]"].map(|bracket| bracket.repeat(100_000));
    let deep = Sent {
        payload: format!(r#"{{"unknown":{open}{close},"n":{open}{close}}}"#),
        ..changed("a1")
    };
    bench.send(&deep).await;
    bench.send_all(&["b1"]).await;

    bench.expect("b", &["b1"]).await;
    assert_eq!(bench.wait_for_parked(&[Dead]).await[0].aggregate_id, "a");
}

async fn a_message_that_cannot_be_stored_keeps_no_slot() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let refuse =
        "ALTER TABLE outbox_parked_messages ADD CONSTRAINT no_room CHECK (aggregate_id <> 'a')";
    bench.db.execute(refuse).await;
    bench.script.set("a1", Act::Fail("not yet".into()));
    let group = bench.builder().concurrency(1).max_attempts(u32::MAX);
    let consumer = group.start().await.unwrap();
    bench.send_all(&["a1", "a2"]).await;
    eventually("health names the message", async || {
        (consumer.health().to_string()).contains("a message of Order a cannot be stored")
    })
    .await;

    bench.send_all(&["b1"]).await;
    bench.expect("b", &["b1"]).await;
    assert_eq!(bench.script.calls("a2"), []);

    bench.script.clear("a1");
    let allow = "ALTER TABLE outbox_parked_messages DROP CONSTRAINT no_room";
    bench.db.execute(allow).await;
    bench.expect("a", &["a1", "a2"]).await;
    eventually("it is healthy", async || consumer.health().is_ok()).await;
}

fn assert_nothing_was_suspected() {
    assert_eq!(Logs::capture().containing("a message is parked"), [""; 0]);
}

async fn clean_restarts_with_a_backlog_are_not_taken_for_crashes() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    bench.script.set("k01", Act::Stall);
    Backlog::new(5, 20).insert(&bench.producer).await;
    bench.wait_until_published().await;
    let group = || bench.builder().concurrency(1).handler_timeout(HOUR);
    for run in 1..=4 {
        let consumer = group().shutdown_grace(BACKOFF).start().await.unwrap();
        bench.script.wait_for_calls("k01", run).await;
        consumer.shutdown().await.unwrap();
    }

    bench.script.clear("k01");
    let _consumer = group().start().await.unwrap();
    bench.expect_backlog(5, 20).await;
    assert_nothing_was_suspected();
}

async fn healthy_replicas_are_not_taken_for_crashes(engine: Engine) {
    let bench = Bench::local(engine).await;
    let mut replicas = Vec::new();
    for _ in 0..4 {
        replicas.push(bench.consumer().await);
    }
    // The one that is left has started beside three others.
    for replica in replicas.drain(..3) {
        replica.shutdown().await.unwrap();
    }
    Backlog::new(5, 4).insert(&bench.producer).await;

    bench.expect_backlog(5, 4).await;
    assert_nothing_was_suspected();
}

async fn more_bytes_than_the_prefetch_holds_arrive_whole_and_in_order() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let backlog = Backlog {
        padding: 1_000_000,
        ..Backlog::new(2, 40)
    };
    backlog.insert(&bench.producer).await;
    bench.wait_until_published().await;
    bench.script.set("k01", Act::Stall);
    let group = bench.builder().concurrency(1).handler_timeout(HOUR);
    let consumer = group.start().await.unwrap();
    let queue = async || bench.broker.queue(super::GROUP).await.unwrap().unwrap();
    eventually("the broker has sent them", async || {
        queue().await.depth < 10
    })
    .await;
    bench.script.wait_for_calls("k01", 1).await;

    bench.script.clear("k01");
    bench.expect_backlog(2, 40).await;
    assert!(consumer.health().is_ok(), "{}", consumer.health());
}
