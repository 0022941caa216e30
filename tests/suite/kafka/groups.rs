//! Offsets and rebalances.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use outbox_runtime::ParkedState;
use outbox_tests::{Backlog, Engine, eventually, eventually_equals, tier_tests};

use crate::consuming::handlers::Act;
use crate::consuming::{Bench, GROUP};

tier_tests!(brokers:
    no_offset_passes_a_message_whose_handler_is_running,
    members_come_and_go_while_a_handler_is_in_flight,
    a_group_is_declared_counted_and_removed,
    a_message_with_unreadable_headers_is_parked_and_the_next_is_handled,
    another_spelling_of_the_aggregate_is_handled_once_its_topic_exists,
);

async fn wait_for_queue(bench: &Bench, depth: u64, consumers: u64) {
    eventually_equals(
        "the group's lag and members",
        (depth, consumers),
        async || {
            let queue = bench.broker.queue(GROUP).await.unwrap().unwrap();
            (queue.depth, queue.consumers)
        },
    )
    .await;
}

async fn no_offset_passes_a_message_whose_handler_is_running() {
    let bench = Bench::kafka_with(Engine::Postgres, 1).await;
    bench.script.set("a1", Act::Stall);
    let grace = std::time::Duration::from_millis(100);
    let consumer = bench.builder().shutdown_grace(grace).start().await.unwrap();
    for name in ["b1", "a1", "c1", "c2"] {
        bench.send_all(&[name]).await;
        bench.wait_until_published().await;
    }
    bench.expect("c", &["c1", "c2"]).await;
    consumer.shutdown().await.unwrap();
    wait_for_queue(&bench, 3, 0).await;

    bench.script.clear("a1");
    let _successor = bench.consumer().await;
    bench.expect("a", &["a1"]).await;
    wait_for_queue(&bench, 0, 1).await;
    assert_eq!(bench.db.count("effects").await, 4);
}

async fn members_come_and_go_while_a_handler_is_in_flight() {
    let bench = Bench::kafka_with(Engine::Postgres, 8).await;
    let stalled = ["k02", "k12", "k22", "k32"];
    stalled
        .iter()
        .for_each(|name| bench.script.set(name, Act::Stall));
    let _first = bench.builder().concurrency(6).start().await.unwrap();
    Backlog::new(10, 9).insert(&bench.producer).await;
    for name in stalled {
        bench.script.wait_for_calls(name, 1).await;
    }

    // Whoever gets a stalled key's partition finds the key locked, and parks its events.
    let (second, _third) = (bench.consumer().await, bench.consumer().await);
    let parked = async || bench.db.count("outbox_parked_messages").await > 0;
    eventually("a new member has a stalled key", parked).await;
    second.shutdown().await.unwrap();
    stalled.iter().for_each(|name| bench.script.clear(name));

    bench.expect_backlog(10, 9).await;
    wait_for_queue(&bench, 0, 2).await;
    bench.wait_for_parked(&[]).await;
    assert_eq!(bench.db.count("effects").await, 90);
}

async fn a_group_is_declared_counted_and_removed() {
    let bench = Bench::kafka(Engine::Sqlite).await;
    Backlog::new(5, 4).insert(&bench.producer).await;
    wait_for_queue(&bench, 20, 0).await;
    assert_eq!(bench.broker.queue("nobody").await.unwrap(), None);

    let consumer = bench.consumer().await;
    wait_for_queue(&bench, 0, 1).await;
    let refusal = bench.broker.remove_group(GROUP).await.unwrap_err();
    assert!(
        refusal.to_string().contains("still has a consumer"),
        "{refusal}"
    );
    consumer.shutdown().await.unwrap();
    assert!(bench.broker.remove_group(GROUP).await.unwrap().is_some());
    assert_eq!(bench.broker.queue(GROUP).await.unwrap(), None);
}

async fn a_message_with_unreadable_headers_is_parked_and_the_next_is_handled() {
    let bench = Bench::kafka_with(Engine::Sqlite, 1).await;
    let mut kcat = bench.kafka.as_ref().unwrap().kcat("Order");
    kcat.args(["-P", "-H"])
        .arg(OsStr::from_bytes(b"\xff=1"))
        .arg(env!("CARGO_MANIFEST_PATH"));
    assert_eq!(crate::operating::run(kcat).await.code, 0);
    bench.send_all(&["a1"]).await;

    let _consumer = bench.consumer().await;
    bench.expect("a", &["a1"]).await;
    let parked = bench.wait_for_parked(&[ParkedState::Dead]).await;
    assert!(
        parked[0].last_error.as_ref().unwrap().contains("`id`"),
        "{parked:?}"
    );
}

async fn another_spelling_of_the_aggregate_is_handled_once_its_topic_exists() {
    let bench = Bench::kafka(Engine::Sqlite).await;
    let consumer = bench.consumer().await;
    wait_for_queue(&bench, 0, 1).await;
    bench.kafka.as_ref().unwrap().create("order", 2).await;
    Backlog {
        aggregate: "order",
        ..Backlog::new(3, 3)
    }
    .insert(&bench.producer)
    .await;
    bench.expect_backlog(3, 3).await;

    bench.kafka.as_ref().unwrap().create("ORDER", 1).await;
    Backlog {
        aggregate: "ORDER",
        numbers: 4..=4,
        ..Backlog::new(3, 0)
    }
    .insert(&bench.producer)
    .await;
    bench.expect_backlog(3, 4).await;
    assert!(consumer.health().is_ok());
}
