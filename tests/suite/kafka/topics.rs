//! How topics are made, and what is said when they lose messages or can.

use outbox_runtime::{Broker, Consumer};
use outbox_tests::{
    Backlog, Engine, Logs, Server, TestKafka, eventually, eventually_equals, tier_tests,
};

use super::Source;
use crate::consuming::{Bench, handlers};
use crate::monitoring::metrics::RECORDER;
use crate::operating::{days_ago, migrated, outbox, run};

tier_tests!(faults:
    messages_that_retention_deleted_unread_are_reported,
    a_group_that_lost_its_offsets_and_messages_is_told_from_a_new_one,
    compaction_is_reported_while_it_lasts,
    added_partitions_are_reported_by_a_running_and_by_a_starting_group,
    on_stock_kafka_only_a_group_creates_a_topic_and_gives_it_three_replicas,
);

/// A member of a group whose name no other test has, so that its metrics are its own.
async fn member(bench: &Bench, group: &str) -> Consumer {
    std::sync::LazyLock::force(&RECORDER);
    let builder = Consumer::builder(group, &bench.outbox, &bench.broker);
    let builder = builder.state(bench.script.clone());
    builder.handlers(handlers::usual()).start().await.unwrap()
}

async fn expect_report(consumer: &Consumer, text: &str) {
    let says = async || consumer.health().to_string().contains(text);
    eventually(&format!("health says {text:?}"), says).await;
    let line = Logs::capture().wait_for_line(text).await;
    assert!(line.contains("ERROR"), "{line}");
}

async fn expect_gauge(name: &str, group: &str, value: u32) {
    let line = format!("{name}{{group=\"{group}\"}} {value}\n");
    eventually(&line, async || RECORDER.render().contains(&line)).await;
}

async fn wait_until_read(bench: &Bench, group: &str) {
    let lag = async || bench.broker.queue(group).await.unwrap().unwrap().depth;
    eventually_equals("the lag", 0, lag).await;
}

async fn messages_that_retention_deleted_unread_are_reported() {
    let bench = Bench::kafka_with(Engine::Sqlite, 1).await;
    let kafka = bench.kafka.as_ref().unwrap();
    let consumer = member(&bench, "late").await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    consumer.shutdown().await.unwrap();
    bench.send_all(&["a2", "a3"]).await;
    bench.wait_until_published().await;
    kafka.expire("Order").await;

    let consumer = member(&bench, "late").await;
    expect_report(&consumer, "deleted up to 2 messages").await;
    expect_gauge("outbox_topic_gaps", "late", 1).await;
    consumer.shutdown().await.unwrap();

    // It is said once, and what was read before it went is no loss.
    let consumer = member(&bench, "late").await;
    for name in ["b1", "c1"] {
        bench.send_all(&[name]).await;
        bench.expect(&name[..1], &[name]).await;
        wait_until_read(&bench, "late").await;
        kafka.expire("Order").await;
    }
    kafka.configure("Order", "cleanup.policy", "compact").await;
    expect_report(&consumer, "is compacted").await;
    assert_eq!(Logs::capture().containing("deleted up to").len(), 1);
    expect_gauge("outbox_topic_gaps", "late", 0).await;
}

async fn a_group_that_lost_its_offsets_and_messages_is_told_from_a_new_one() {
    let bench = Bench::kafka_with(Engine::Sqlite, 1).await;
    let consumer = member(&bench, "forgotten").await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    consumer.shutdown().await.unwrap();

    // As after 8 days under Kafka's defaults, which keep offsets and messages for 7.
    let then = days_ago(Engine::Sqlite, 8);
    let age = format!("UPDATE processed_events SET processed_at = {then}");
    bench.db.execute(&age).await;
    bench.send_all(&["a2"]).await;
    bench.wait_until_published().await;
    bench.kafka.as_ref().unwrap().expire("Order").await;
    bench.broker.remove_group("forgotten").await.unwrap();

    let new = member(&bench, "newcomer").await;
    let old = member(&bench, "forgotten").await;
    expect_report(&old, "has forgotten").await;
    expect_gauge("outbox_topic_gaps", "forgotten", 1).await;
    assert!(new.health().is_ok(), "{}", new.health());
}

async fn compaction_is_reported_while_it_lasts() {
    let bench = Bench::kafka(Engine::Sqlite).await;
    let kafka = bench.kafka.as_ref().unwrap();
    (kafka.configure("Order", "cleanup.policy", "compact,delete")).await;
    let consumer = member(&bench, "compacted").await;
    expect_report(&consumer, "is compacted").await;
    expect_gauge("outbox_unsafe_topics", "compacted", 1).await;

    kafka.configure("Order", "cleanup.policy", "delete").await;
    expect_gauge("outbox_unsafe_topics", "compacted", 0).await;
    eventually("it is healthy", async || consumer.health().is_ok()).await;
}

async fn added_partitions_are_reported_by_a_running_and_by_a_starting_group() {
    let bench = Bench::kafka_with(Engine::Sqlite, 2).await;
    let kafka = bench.kafka.as_ref().unwrap();
    let consumer = member(&bench, "grown").await;
    consumer.shutdown().await.unwrap();
    kafka.grow("Order", 3).await;
    eventually("it has grown", async || {
        let mut list = kafka.kcat("Order");
        list.arg("-L");
        run(list).await.out.contains("3 partitions")
    })
    .await;

    let consumer = member(&bench, "grown").await;
    expect_report(&consumer, "from 2 to 3 partitions").await;
    kafka.grow("Order", 5).await;
    expect_report(&consumer, "to 5 partitions").await;
    expect_gauge("outbox_unsafe_topics", "grown", 1).await;
}

async fn on_stock_kafka_only_a_group_creates_a_topic_and_gives_it_three_replicas() {
    let server = Server::stock_kafka().await;
    let kafka = TestKafka::on(&server);
    let source = Source::to(kafka.url()).await;
    Backlog::new(1, 2).insert(&source.db).await;
    let tried = "outbox_events WHERE published_at IS NOT NULL OR id IN (SELECT event_row FROM outbox_held_keys)";
    eventually("it is tried", async || source.db.count(tried).await > 0).await;
    assert_eq!(kafka.replicas("Order"), None, "the relay made a topic");
    source.wait_for_pending(2).await;

    let broker = Broker::connect(kafka.url()).await.unwrap();
    broker.declare_group("stock", ["Order"]).await.unwrap();
    source.wait_for_pending(0).await;
    eventually_equals("the replicas", Some(3), async || kafka.replicas("Order")).await;
    let in_sync = kafka.setting("Order", "min.insync.replicas").await;
    assert_eq!(in_sync.as_deref(), Some("2"));

    // One that was made otherwise is reported.
    let (db, tables) = migrated(Engine::Sqlite, "stock").await;
    handlers::create_effects(&db).await;
    kafka.create("order", 1).await;
    let builder = Consumer::builder("stock", &tables, &broker).handlers(handlers::usual());
    let builder = builder.state(handlers::Script::default());
    expect_report(&builder.start().await.unwrap(), "has one replica").await;
    assert_eq!(kafka.replicas("Order"), Some(3));

    // A private server, since a new slot waits for every open transaction.
    let postgres = Server::start(Engine::Postgres).await;
    let db = outbox_tests::TestDb::on(&postgres).await;
    assert_eq!(run(outbox(db.url(), "migrate")).await.code, 0);
    let words = format!("debezium start --broker-url {}", kafka.url());
    let printed = run(outbox(db.url(), &words)).await;
    let printed: serde_json::Value = serde_json::from_str(&printed.out).unwrap();
    let config = &printed["config"];
    assert_eq!(config["topic.creation.default.replication.factor"], "3");
    assert_eq!(config["topic.creation.default.min.insync.replicas"], "2");
    let topic = kafka.topic("${routedByValue}");
    assert_eq!(config["transforms.outbox.route.topic.replacement"], topic);
}
