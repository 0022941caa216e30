//! What no public call shows by itself, on a real server. The module has the name of its tier.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tokio::time::{Instant, timeout};

use super::Kafka;
use crate::broker::seam::{Progress, Publisher, Subscribe, Subscription};

const TIMEOUT: Duration = Duration::from_secs(120);

#[tokio::test]
#[ignore = "tests/run brokers"]
async fn a_group_is_caught_up_once_it_has_acknowledged_a_transaction_in_an_optional_topic() {
    let server = std::env::var("OUTBOX_TEST_KAFKA_URL").unwrap();
    let namespace = uuid::Uuid::now_v7().simple().to_string();
    let kafka = Kafka::new(&format!("{server}/{namespace}")).unwrap();
    let publisher = super::publisher::KafkaPublisher::connect(&kafka.address).await;
    let target = publisher.unwrap().target().await;
    assert_eq!(target.as_deref(), Some("outbox-tests-cluster0A"));

    let (topic, mut config) = (format!("{namespace}.order.events"), ClientConfig::new());
    config.set("bootstrap.servers", server.trim_start_matches("kafka://"));
    let admin: AdminClient<_> = config.create().unwrap();
    let new = NewTopic::new(&topic, 2, TopicReplication::Fixed(1));
    let created = admin.create_topics([&new], &AdminOptions::new()).await;
    created.unwrap().remove(0).unwrap();
    let producer: BaseProducer = config.set("transactional.id", &namespace).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    let record = BaseRecord::to(&topic).key("a").payload("1");
    producer.send(record).unwrap();
    producer.commit_transaction(TIMEOUT).unwrap();

    let mut group = Subscription::new("stock");
    group.add("Order");
    let mut deliveries = kafka.subscribe(&group).await.unwrap();
    let delivery = timeout(TIMEOUT, deliveries.next()).await.unwrap().unwrap();
    let mut progress = deliveries.progress();
    let early = timeout(super::tracking::LOOK * 3 / 2, progress.changed()).await;
    assert!(early.is_err(), "it was caught up with a message in hand");
    let acknowledged = Instant::now();
    delivery.ack.ack().await;
    let caught_up =
        progress.wait_for(|it| matches!(it, Progress::CaughtUp(at) if *at > acknowledged));
    timeout(TIMEOUT, caught_up).await.unwrap().unwrap();
    deliveries.close().await;
}
