//! What a row becomes on the wire, and when.

use std::time::Duration;

use chrono::{DateTime, Utc};
use outbox_core::{DomainEvent, Migrations, Outbox};
use outbox_tests::{Engine, tier_tests, with_host};
use schemars::JsonSchema;
use sea_orm::{ConnectionTrait, TransactionTrait};
use serde::{Deserialize, Serialize};

use super::{Bench, QUEUE};

tier_tests!(brokers [Postgres, Mysql, Sqlite]:
    four_columns_arrive_byte_for_byte_and_a_rollback_never,
    a_commit_wakes_the_relay_and_its_metadata_arrives,
    a_row_that_cannot_be_sent_holds_only_its_key_until_it_is_mended,
);
tier_tests!(brokers [Postgres]: a_commit_wakes_a_relay_that_shares_only_the_database);

const INSERT: &str =
    "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES";
const NEVER: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 2, topic = "order.was_noted")]
struct OrderNoted {
    #[event(key)]
    id: i64,
}

async fn four_columns_arrive_byte_for_byte_and_a_rollback_never(engine: Engine) {
    let bench = Bench::new(engine).await;
    Migrations::new()
        .service("shop")
        .run(&bench.outbox)
        .await
        .unwrap();
    let _relay = bench.relay().await;
    let transaction = bench.outbox.db().begin().await.unwrap();
    let ghost = format!("{INSERT} ('Order', 'é 1 ', 'OrderCreated', '0')");
    transaction.execute_unprepared(&ghost).await.unwrap();
    transaction.rollback().await.unwrap();

    let payload = " {\"z\": 1e3,\n\t\"a\": \"🦀\", \"a\": 1.10} ";
    bench
        .db
        .execute(&format!(
            "{INSERT} ('Order', 'é 1 ', 'OrderCreated', '{payload}')"
        ))
        .await;

    let arrivals = bench.arrivals().await;
    let [message] = &arrivals[..] else {
        panic!("{arrivals:?}")
    };
    assert_eq!(message.text(), payload);
    assert_eq!(message.routing_key, "order.created");
    assert_eq!(
        bench
            .db
            .count(&format!(
                "outbox_events WHERE event_id = '{}'",
                message.id()
            ))
            .await,
        1
    );

    let time: DateTime<Utc> = message.header("cloudEvents_time").unwrap().parse().unwrap();
    assert!((Utc::now() - time).num_minutes().abs() < 10, "{time}");
    let properties = &message.properties;
    assert_eq!(*properties.delivery_mode(), Some(2));
    assert_eq!(*properties.kind(), Some("OrderCreated".into()));
    assert_eq!(*properties.content_type(), Some("application/json".into()));
    assert_eq!(*properties.timestamp(), Some(time.timestamp() as u64));
    let expected = [
        ("id", message.id()),
        ("source", "shop"),
        ("specversion", "1.0"),
        ("type", "OrderCreated"),
        ("subject", "é 1 "),
        ("aggregatetype", "Order"),
    ];
    for (name, value) in expected {
        assert_eq!(
            message.header(&format!("cloudEvents_{name}")).unwrap(),
            value
        );
    }
    assert_eq!(message.header("outbox-partition").unwrap(), "3");
    assert_eq!(
        properties.headers().as_ref().unwrap().inner().len(),
        expected.len() + 2
    );
}

/// The first event may go with the relay's first sweep. Only a wake-up can send the second.
async fn note_twice(bench: &Bench, outbox: &Outbox) -> outbox_tests::Received {
    let _relay = bench
        .builder()
        .await
        .poll_interval(NEVER)
        .start()
        .await
        .unwrap();
    for id in [1, 2] {
        let mut uow = outbox.begin().await.unwrap();
        uow.set_correlation_id("request-7").unwrap();
        uow.set_header("tenant", "acme").unwrap();
        uow.emit(OrderNoted { id }).unwrap();
        uow.commit().await.unwrap();
        bench.wait_for_pending(0).await;
    }
    bench.rabbit.take(QUEUE, 2).await.remove(1)
}

async fn a_commit_wakes_the_relay_and_its_metadata_arrives(engine: Engine) {
    let bench = Bench::new(engine).await;
    let message = note_twice(&bench, &bench.outbox).await;
    assert_eq!(
        (message.routing_key.as_str(), message.text()),
        ("order.was_noted", r#"{"id":2}"#)
    );
    assert_eq!(message.header("cloudEvents_eventversion").unwrap(), "2");
    assert_eq!(
        message.header("cloudEvents_correlationid").unwrap(),
        "request-7"
    );
    assert_eq!(message.header("tenant").unwrap(), "acme");
}

async fn a_commit_wakes_a_relay_that_shares_only_the_database(engine: Engine) {
    let bench = Bench::new(engine).await;
    // Under another name, the writer's process does not know that the relay is its own.
    let elsewhere = outbox_tests::connect(&with_host(bench.db.url(), "localhost"), 2).await;
    let message = note_twice(&bench, &Outbox::new(elsewhere)).await;
    assert_eq!(message.text(), r#"{"id":2}"#);
}

async fn a_row_that_cannot_be_sent_holds_only_its_key_until_it_is_mended(engine: Engine) {
    let bench = Bench::new(engine).await;
    let long_topic = format!("'order.{}'", "x".repeat(300));
    let long_id = format!("'{}'", "x".repeat(20_000));
    let flaws = [
        ("headers", "'[1]'", "NULL", "a JSON object of strings"),
        ("headers", "'{\"CC\":\"x\"}'", "NULL", "the header name"),
        ("topic", &long_topic, "NULL", "at most 255"),
        (
            "correlation_id",
            &long_id,
            "NULL",
            "over the limit of 16384",
        ),
        ("event_version", "-1", "1", "event_version is -1"),
    ];
    for (key, (column, value, ..)) in flaws.iter().enumerate() {
        let columns = format!("(aggregate_type, aggregate_id, event_type, payload, {column})");
        let row = format!("('Order', 'k{key}', 'Changed', '{{\"n\":1}}', {value})");
        bench
            .db
            .execute(&format!("INSERT INTO outbox_events {columns} VALUES {row}"))
            .await;
        bench
            .db
            .execute(&format!(
                "{INSERT} ('Order', 'k{key}', 'Changed', '{{\"n\":2}}')"
            ))
            .await;
    }
    bench
        .db
        .execute(&format!("{INSERT} ('Order', 'sound', 'Changed', '0')"))
        .await;

    let _relay = bench.relay().await;
    bench.wait_for_held_keys(5).await;
    bench.wait_for_pending(10).await;
    assert_eq!(bench.rabbit.drain(QUEUE).await.len(), 1);
    for (key, (column, _, mended, reason)) in flaws.iter().enumerate() {
        let of_key = format!("WHERE aggregate_id = 'k{key}'");
        let stored: String = bench
            .db
            .scalar(&format!("SELECT last_error FROM outbox_held_keys {of_key}"))
            .await;
        assert!(stored.contains(reason), "{stored}");
        bench
            .db
            .execute(&format!(
                "UPDATE outbox_events SET {column} = {mended} {of_key}"
            ))
            .await;
    }
    assert_eq!(
        outbox_tests::assert_each_key_in_order(&bench.arrivals().await, 5, 2),
        0
    );
    bench.wait_for_held_keys(0).await;
}
