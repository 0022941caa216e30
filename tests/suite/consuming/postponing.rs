//! `retry_after`, and the attempt's number.

use std::time::Duration;

use outbox_runtime::ParkedState::{Dead, Retrying, Waiting};
use outbox_tests::{Engine, engine_tests, eventually};

use super::Bench;
use super::handlers::Act;

engine_tests!(
    asking_for_a_wait_uses_no_attempt_and_holds_only_the_key,
    a_long_wait_outlasts_a_restart,
    a_message_that_only_asks_for_waits_dies_in_the_end,
);

/// The attempts that the handler has seen. Contention can run one twice.
fn attempts(bench: &Bench, name: &str) -> Vec<u32> {
    let mut attempts = Vec::from_iter(bench.script.calls(name).iter().map(|meta| meta.attempt()));
    attempts.dedup();
    attempts
}

async fn asking_for_a_wait_uses_no_attempt_and_holds_only_the_key(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench.script.set("a1", Act::RetryAfter(Duration::ZERO));
    bench.script.set("c1", Act::Fail("no".into()));
    let _consumer = bench.builder().max_attempts(3).start().await.unwrap();
    bench.send_all(&["a1", "a2", "b1", "c1"]).await;

    bench.script.wait_for_calls("a1", 6).await;
    bench.expect("b", &["b1"]).await;
    bench.script.clear("a1");

    bench.expect("a", &["a1", "a2"]).await;
    bench.wait_for_parked(&[Dead]).await;
    assert_eq!(attempts(&bench, "a1"), [1]);
    assert_eq!(
        (attempts(&bench, "a2"), attempts(&bench, "c1")),
        (vec![1], vec![1, 2, 3])
    );
}

async fn a_long_wait_outlasts_a_restart(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench.script.set("a1", Act::RetryAfter(Duration::MAX));
    let consumer = bench.consumer().await;
    bench.send_all(&["a1", "a2"]).await;
    let postponed = "outbox_parked_messages WHERE state = 'postponed'";
    eventually("it is postponed", async || {
        bench.db.count(postponed).await == 1
    })
    .await;
    let parked = bench.wait_for_parked(&[Retrying, Waiting]).await;
    assert_eq!(
        (parked[0].attempts, parked[0].last_error.as_deref()),
        (0, Some("429"))
    );
    consumer.shutdown().await.unwrap();

    // By the time that this has been retried, the other would have been too, were it due.
    bench.script.set("b1", Act::Fail("no".into()));
    let _consumer = bench.consumer().await;
    bench.send_all(&["b1"]).await;
    bench.script.wait_for_calls("b1", 4).await;
    assert_eq!(bench.script.calls("a1").len(), 1);

    bench.script.clear("a1");
    assert!(bench.admin().retry_parked(parked[0].id).await.unwrap());
    bench.expect("a", &["a1", "a2"]).await;
}

async fn a_message_that_only_asks_for_waits_dies_in_the_end(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench.script.set("a1", Act::RetryAfter(Duration::ZERO));
    let group = bench
        .builder()
        .max_attempts(2)
        .retry_after_limit(Duration::from_millis(250));
    let _consumer = group.start().await.unwrap();
    bench.send_all(&["a1"]).await;

    let dead = bench.wait_for_parked(&[Dead]).await;

    assert_eq!(
        (dead[0].attempts, dead[0].last_error.as_deref()),
        (2, Some("429"))
    );
    assert_eq!(attempts(&bench, "a1"), [1, 2]);
    assert!(bench.script.calls("a1").len() > 2);
}
