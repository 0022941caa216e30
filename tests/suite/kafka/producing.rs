//! From rows to an ordinary Kafka client.

use std::collections::BTreeMap;

use outbox_runtime::{Admin, HeldFilter, Part};
use outbox_tests::{Backlog, Server, ServerKind, TestKafka, eventually, tier_tests};

use super::{Source, assert_in_order};
use crate::relaying::{problem, recovery};

tier_tests!(faults:
    kcat_reads_the_payload_the_key_and_every_header,
    a_key_lands_on_the_partition_that_java_picks,
    an_event_that_is_too_large_holds_its_key_and_no_neighbour,
    events_for_a_missing_topic_wait_until_it_is_created,
    a_backlog_outlasts_a_killed_broker_in_order,
);

const INSERT: &str =
    "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES";

async fn kcat_reads_the_payload_the_key_and_every_header() {
    let kafka = TestKafka::shared();
    kafka.create("Order", 1).await;
    let source = Source::to(kafka.url()).await;
    let (id, payload) = (
        "0191e0c0-0000-7000-8000-000000000001",
        r#"{"z": 1e3,  "a": "é\u0000"}"#,
    );
    let insert = format!(
        r#"INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload, event_version, aggregate_version, correlation_id, headers)
        VALUES ('{id}', 'Order', 'größe 1', 'OrderPaid', '{payload}', 2, 7, 'request-7', '{{"tenant":"north"}}')"#
    );
    source.db.execute(&insert).await;
    source.wait_for_pending(0).await;

    let [mut record] = kafka.read("Order").await.try_into().unwrap();
    assert_eq!((&*record.key, &*record.payload), ("größe 1", payload));
    let time = record
        .headers
        .iter()
        .position(|(name, _)| name == "ce_time");
    chrono::DateTime::parse_from_rfc3339(&record.headers.remove(time.unwrap()).1).unwrap();
    let expected = [
        ("ce_aggregatetype", "Order"),
        ("ce_aggregateversion", "7"),
        ("ce_correlationid", "request-7"),
        ("ce_eventversion", "2"),
        ("ce_id", id),
        ("ce_source", "orders"),
        ("ce_specversion", "1.0"),
        ("ce_subject", "größe 1"),
        ("ce_type", "OrderPaid"),
        ("content-type", "application/json"),
        ("eventType", "OrderPaid"),
        ("id", id),
        ("tenant", "north"),
    ];
    assert_eq!(
        record.headers,
        expected.map(|(name, value)| (name.into(), value.into()))
    );
}

async fn a_key_lands_on_the_partition_that_java_picks() {
    let kafka = TestKafka::shared();
    let mut keys = Vec::from_iter((0..50).map(|n| "7".repeat(n % 9) + &n.to_string()));
    keys.push(String::new());
    for aggregate in ["Order", "Java"] {
        kafka.create(aggregate, 7).await;
    }
    let source = Source::to(kafka.url()).await;
    let rows = Vec::from_iter(
        keys.iter()
            .map(|key| format!("('Order', '{key}', 'Changed', '1')")),
    );
    source
        .db
        .execute(&format!("{INSERT} {}", rows.join(", ")))
        .await;
    kafka.produce_in_java("Java", &keys).await;
    source.wait_for_pending(0).await;

    let places = async |aggregate| {
        let records = kafka.read(aggregate).await.into_iter();
        BTreeMap::from_iter(records.map(|record| (record.key, record.partition)))
    };
    let ours = places("Order").await;
    assert_eq!(ours.len(), keys.len());
    assert_eq!(ours, places("Java").await);
}

async fn an_event_that_is_too_large_holds_its_key_and_no_neighbour() {
    let kafka = TestKafka::shared();
    // One partition, so that the large event shares its batch.
    kafka.create("Order", 1).await;
    kafka.limit("Order", 20_000).await;
    let source = Source::to(kafka.url()).await;
    let large = format!(
        r#"('Order', 'large', 'Changed', '{{"n":1}}{}')"#,
        " ".repeat(30_000)
    );
    let later =
        r#"('Order', 'large', 'Changed', '{"n":2}'), ('Order', 'large', 'Changed', '{"n":3}')"#;
    let others = Backlog::new(200, 3).statements().remove(0);
    source
        .db
        .execute(&format!("{others}, {large}, {later}"))
        .await;

    source.wait_for_pending(3).await;
    let admin = Admin::new(&source.outbox);
    let retried = async || source.db.count("outbox_held_keys WHERE attempts > 1").await > 0;
    eventually("it is tried again", retried).await;
    let held = admin.held(&HeldFilter::new()).await.unwrap().keys;
    assert!(
        matches!(&held[..], [key] if key.aggregate_id == "large" && key.last_error.contains("too large")),
        "{held:?}"
    );
    assert_eq!(assert_in_order(&kafka, "Order", 200, 3).await, 0);
    let released = outbox_tests::Logs::capture().containing("its key goes on");
    assert!(released.is_empty(), "a neighbour was held: {released:?}");

    kafka.limit("Order", 1_000_000).await;
    source.wait_for_pending(0).await;
    assert_eq!(assert_in_order(&kafka, "Order", 201, 3).await, 0);
}

async fn events_for_a_missing_topic_wait_until_it_is_created() {
    let kafka = TestKafka::shared();
    kafka.create("Order", 4).await;
    let source = Source::to(kafka.url()).await;
    source
        .db
        .execute(&format!("{INSERT} ('No Such', 'x', 'Changed', '1')"))
        .await;
    for aggregate in ["Invoice", "Order"] {
        Backlog {
            aggregate,
            ..Backlog::new(20, 5)
        }
        .insert(&source.db)
        .await;
    }
    let held = async || source.db.count("outbox_held_keys").await == 21;
    eventually("their keys are held", held).await;
    source.wait_for_pending(101).await;
    assert!(source.relay.health().is_ok());
    let illegal = "outbox_held_keys WHERE last_error LIKE '%cannot have the topic%No Such.events%'";
    assert_eq!(source.db.count(illegal).await, 1);

    let remedy = format!("create the topic {:?}", kafka.topic("Invoice"));
    assert_eq!(outbox_tests::Logs::capture().containing(&remedy).len(), 1);

    kafka.create("Invoice", 4).await;
    source.wait_for_pending(1).await;
    assert_eq!(assert_in_order(&kafka, "Invoice", 20, 5).await, 0);
}

async fn a_backlog_outlasts_a_killed_broker_in_order() {
    let server = Server::start(ServerKind::Kafka).await;
    let kafka = TestKafka::on(&server);
    kafka.create("Order", 4).await;
    let source = Source::to(kafka.url()).await;
    Backlog::new(10, 500).insert(&source.db).await;
    let begun = async || {
        source
            .db
            .count("outbox_events WHERE published_at IS NOT NULL")
            .await
            > 0
    };
    eventually("some are published", begun).await;

    server.kill().await;
    Backlog {
        numbers: 501..=510,
        ..Backlog::new(10, 0)
    }
    .insert(&source.db)
    .await;
    assert!(
        problem(&source.relay, Part::Broker)
            .await
            .contains(kafka.server())
    );
    assert_eq!(source.db.count("outbox_held_keys").await, 0);
    server.restart().await;
    source.wait_for_pending(0).await;
    recovery(&source.relay).await;
    assert_in_order(&kafka, "Order", 10, 510).await;
}
