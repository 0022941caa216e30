//! RabbitMQ's policies and time-outs, which can drop or reorder what it has confirmed.

use lapin::types::{AMQPValue, FieldTable};
use outbox_runtime::Broker;
use outbox_tests::{
    Backlog, EXCHANGE, Engine, TestDb, TestRabbit, eventually, eventually_equals, tier_tests,
};
use serde_json::{Value, json};

use super::{Bench, GROUP};
use crate::operating::on;

tier_tests!(brokers:
    a_full_queue_refuses_and_loses_nothing,
    a_queue_of_the_first_release_keeps_its_arguments_and_messages,
    dead_letters_are_reported_and_the_audit_mends_them,
    a_consumer_opts_out_of_the_acknowledgement_time_out
);

impl Bench {
    pub fn rabbit(&self) -> &TestRabbit {
        self.rabbit.as_ref().unwrap()
    }

    async fn set_policy(&self, pattern: &str, definition: Value) {
        let policy = json!({"pattern": pattern, "apply-to": "queues", "definition": definition});
        let path = "policies/{vhost}/limit";
        self.rabbit().api("PUT", path, Some(policy)).await;
    }
}

async fn a_full_queue_refuses_and_loses_nothing() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    bench.set_policy("^stock", json!({"max-length": 20})).await;
    Backlog::new(5, 20).insert(&bench.producer).await;
    let pending = "outbox_events WHERE published_at IS NULL";
    eventually("the relay can send no more", async || {
        bench.producer.count("outbox_held_keys").await > 0
            || bench.producer.count(pending).await == 0
    })
    .await;
    bench
        .set_policy("^stock", json!({"max-length": 1000}))
        .await;

    let _consumer = bench.consumer().await;

    bench.expect_backlog(5, 20).await;
}

async fn a_queue_of_the_first_release_keeps_its_arguments_and_messages() {
    let rabbit = TestRabbit::new().await;
    let text = |text: &str| AMQPValue::LongString(text.into());
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), text("quorum"));
    let dead_letters = "stock.dead-letters";
    rabbit
        .declare_queue_with(dead_letters, arguments.clone())
        .await;
    arguments.insert("x-single-active-consumer".into(), true.into());
    arguments.insert("x-delivery-limit".into(), 1_000_000.into());
    arguments.insert("x-dead-letter-exchange".into(), text(""));
    arguments.insert("x-dead-letter-routing-key".into(), text(dead_letters));
    rabbit.declare_queue_with(GROUP, arguments).await;
    rabbit.declare_exchange(EXCHANGE).await;
    rabbit.bind(GROUP, EXCHANGE, "order.#").await;
    let bench = Bench::at(TestDb::new(Engine::Sqlite).await, rabbit.url()).await;
    bench.send_all(&["a1", "a2"]).await;
    bench.wait_until_published().await;

    let broker = Broker::connect(rabbit.url()).await.unwrap();
    let _consumer = bench.builder_on(&broker).start().await.unwrap();

    bench.expect("a", &["a1", "a2"]).await;
}

async fn dead_letters_are_reported_and_the_audit_mends_them() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    bench.consumer().await.shutdown().await.unwrap();
    bench.set_policy("^stock$", json!({"message-ttl": 1})).await;
    bench.send_all(&["a1", "a2"]).await;
    let dead = async || bench.rabbit().depth("stock.dead-letters").await;
    eventually_equals("the dead letters", 2, dead).await;
    let path = "policies/{vhost}/limit";
    bench.rabbit().api("DELETE", path, None).await;

    let consumer = bench.consumer().await;

    eventually("health names the dead letters", async || {
        (consumer.health().to_string()).contains("2 messages in stock.dead-letters")
    })
    .await;
    eventually_equals("the status", json!(2), async || {
        on(&bench.db, "status --json").await.json()["groups"][0]["dead_letters"].clone()
    })
    .await;
    let deliver = format!(
        "audit stock --deliver --producer-url {}",
        bench.producer.url()
    );
    on(&bench.db, &deliver).await.ok();
    bench.expect("a", &["a1", "a2"]).await;
    let purge = "queues/{vhost}/stock.dead-letters/contents";
    bench.rabbit().api("DELETE", purge, None).await;
    eventually("health is back", async || consumer.health().is_ok()).await;
}

/// From 4.3 on, RabbitMQ returns only the message that timed out, and its successors overtake it.
async fn a_consumer_opts_out_of_the_acknowledgement_time_out() {
    let bench = Bench::rabbitmq(Engine::Sqlite).await;
    let _consumer = bench.consumer().await;
    let mut consumers = Value::Null;
    eventually("RabbitMQ lists the consumer", async || {
        consumers = bench.rabbit().api("GET", "consumers/{vhost}", None).await;
        consumers[0].is_object()
    })
    .await;

    let millis = consumers[0]["arguments"]["x-consumer-timeout"].as_u64();
    assert!(millis > Some(40 * 24 * 3600 * 1000), "{consumers}");
}
