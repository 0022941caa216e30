//! What every broker must do for a group. Each test runs on `local:` and on RabbitMQ.

use outbox_runtime::ParkedState::{Dead, Waiting};
use outbox_tests::{Backlog, Engine};

use super::Bench;
use super::handlers::Act;

/// Makes the tests `name::local` and `name::rabbitmq` of each `async fn name(bench: Bench)`.
macro_rules! broker_tests {
    ($($name:ident),+ $(,)?) => {
        $(mod $name {
            use super::{Bench, Engine};

            outbox_tests::__test!([] local, async { super::$name(Bench::local(Engine::Sqlite).await).await });
            outbox_tests::__test!([server] rabbitmq, async { super::$name(Bench::rabbitmq(Engine::Postgres).await).await });
        })+
    };
}

broker_tests!(
    a_backlog_takes_effect_once_with_each_key_in_order,
    a_parked_message_is_acknowledged_and_retried_from_the_database,
);

async fn a_backlog_takes_effect_once_with_each_key_in_order(bench: Bench) {
    let consumer = bench.consumer().await;
    Backlog::new(30, 10).insert(&bench.producer).await;

    bench.expect_backlog(30, 10).await;
    bench.wait_until_published().await;
    assert!(consumer.health().is_ok() && bench.relay.health().is_ok());
    consumer.shutdown().await.unwrap();
    assert_eq!(bench.db.count("processed_events").await, 300);
    assert_eq!(bench.db.count("outbox_events").await, 300);
}

async fn a_parked_message_is_acknowledged_and_retried_from_the_database(bench: Bench) {
    bench.script.set("a1", Act::FailForGood);
    let consumer = bench.consumer().await;
    bench.send_all(&["a1", "a2"]).await;
    let parked = bench.wait_for_parked(&[Dead, Waiting]).await;
    consumer.shutdown().await.unwrap();
    bench.wait_until_published().await;
    assert_eq!(bench.script.calls("a1").len(), 1);

    bench.script.clear("a1");
    let _successor = bench.consumer().await;
    assert!(bench.admin().retry_parked(parked[0].id).await.unwrap());
    bench.script.wait_for_calls("a2", 1).await;
    bench.expect("a", &["a1", "a2"]).await;
}
