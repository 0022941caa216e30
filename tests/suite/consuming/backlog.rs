//! Many parked messages at once.

use outbox_runtime::ParkedFilter;
use outbox_runtime::ParkedState::{Dead, Waiting};
use outbox_tests::{Backlog, Engine, engine_tests, eventually, eventually_equals};

use super::handlers::Act;
use super::{Bench, GROUP, batches};

engine_tests!(
    all_dead_messages_are_retried_at_once_and_their_keys_drain_in_order,
    a_failure_among_parked_messages_holds_the_rest_of_its_key,
    parked_messages_are_applied_in_batches,
);

/// Each key's first event is dead, and the others wait behind it. No consumer runs.
async fn parked(engine: Engine, keys: usize, per_key: usize) -> Bench {
    let bench = Bench::local(engine).await;
    let firsts = Vec::from_iter((0..keys).map(|key| format!("k{key}1")));
    firsts
        .iter()
        .for_each(|name| bench.script.set(name, Act::FailForGood));
    let consumer = bench.consumer().await;
    Backlog::new(keys, per_key).insert(&bench.producer).await;
    let count = async || bench.db.count("outbox_parked_messages").await;
    eventually_equals("all is parked", (keys * per_key) as i64, count).await;
    bench.wait_until_published().await;
    consumer.shutdown().await.unwrap();
    firsts.iter().for_each(|name| bench.script.clear(name));
    bench
}

async fn retry_all(bench: &Bench) -> u64 {
    bench
        .admin()
        .retry_dead(&ParkedFilter::new().group(GROUP))
        .await
        .unwrap()
}

async fn all_dead_messages_are_retried_at_once_and_their_keys_drain_in_order(engine: Engine) {
    let bench = parked(engine, 260, 2).await;
    let of_another_group = ParkedFilter::new().group("other");
    assert_eq!(
        bench.admin().retry_dead(&of_another_group).await.unwrap(),
        0
    );
    let _instances = [bench.consumer().await, bench.consumer().await];
    assert_eq!(retry_all(&bench).await, 260);
    bench.expect_backlog(260, 2).await;
    bench.wait_for_parked(&[]).await;
}

async fn a_failure_among_parked_messages_holds_the_rest_of_its_key(engine: Engine) {
    let bench = parked(engine, 2, 70).await;
    bench.script.set("k168", Act::Fail("no shelf".into()));
    let _consumer = bench.builder().max_attempts(2).start().await.unwrap();
    retry_all(&bench).await;

    let left = bench.wait_for_parked(&[Dead, Waiting, Waiting]).await;
    assert_eq!((left[0].attempts, bench.script.calls("k168").len()), (2, 2));
    assert_eq!(bench.effects_of("k1").await.len(), 67);
    assert_eq!(
        bench
            .db
            .count("outbox_parked_messages WHERE attempt_id IS NOT NULL")
            .await,
        0
    );
    bench.script.clear("k168");
    retry_all(&bench).await;
    bench.expect_backlog(2, 70).await;
}

async fn parked_messages_are_applied_in_batches(engine: Engine) {
    let bench = parked(engine, 5, 12).await;
    retry_all(&bench).await;
    let (group, calls) = batches::group(&bench);
    let _consumer = group.start().await.unwrap();
    bench.expect_backlog(5, 12).await;
    eventually("none is parked", async || bench.parked().await.is_empty()).await;
    assert!(calls.largest() >= 12);
}
