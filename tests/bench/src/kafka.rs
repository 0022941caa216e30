//! rdkafka alone: producing for the ceiling, and watching a topic.

use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use anyhow::{Context, ensure};
use outbox_tests::{PATIENCE, TestKafka};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::event::Shape;

pub const PARTITIONS: i32 = 4;

/// As many as the relay's window holds.
const IN_FLIGHT: usize = 8192;

struct Confirms(Sender<bool>);

impl ClientContext for Confirms {}

impl ProducerContext for Confirms {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let _ = self.0.send(result.is_ok());
    }
}

/// With the guarantees and the headers of the relay, and librdkafka's own batching.
pub fn produce(url: &str, shape: Shape) -> anyhow::Result<()> {
    let (server, namespace) = url
        .trim_start_matches("kafka://")
        .split_once('/')
        .context("a namespace")?;
    let (topic, (confirming, confirms)) = (format!("{namespace}.Order.events"), channel());
    let producer: ThreadedProducer<_> = ClientConfig::new()
        .set("bootstrap.servers", server)
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random")
        .create_with_context(Confirms(confirming))?;
    for (sent, event) in shape.events().enumerate() {
        ensure!(sent < IN_FLIGHT || confirms.recv()?, "refused");
        let (key, payload, id) = (
            event.key.to_string(),
            event.json(),
            uuid::Uuid::now_v7().to_string(),
        );
        let attributes = crate::amqp::attributes(&id, key.clone())
            .map(|(name, value)| (format!("ce_{name}"), value));
        let plain = [
            ("id", &*id),
            ("eventType", "OrderChanged"),
            ("content-type", "application/json"),
        ];
        let all = attributes
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .chain(plain);
        let headers = all.fold(OwnedHeaders::new(), |headers, (key, value)| {
            headers.insert(Header {
                key,
                value: Some(value),
            })
        });
        let record = BaseRecord::to(&topic)
            .key(&key)
            .payload(&payload)
            .headers(headers);
        producer.send(record).map_err(|(error, _)| error)?;
    }
    let rest = IN_FLIGHT.min(shape.events as usize);
    ensure!(
        confirms.iter().take(rest).all(|confirmed| confirmed),
        "refused"
    );
    Ok(())
}

/// The topic of `Order`. Its calls block.
pub struct Topic {
    pub kafka: TestKafka,
    consumer: BaseConsumer,
}

impl Topic {
    pub async fn new() -> Self {
        let kafka = TestKafka::shared();
        kafka.create("Order", PARTITIONS).await;
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", kafka.server())
            .set("group.id", kafka.namespace());
        config
            .set("enable.auto.commit", "false")
            .set("fetch.queue.backoff.ms", "10");
        Self {
            consumer: config.create().expect("a consumer"),
            kafka,
        }
    }

    fn partitions(&self, at: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.kafka.topic("Order"), 0, PARTITIONS - 1);
        list.set_all_offsets(at).expect("an end");
        list
    }

    pub fn depth(&self) -> u32 {
        let ends = self
            .consumer
            .offsets_for_times(self.partitions(Offset::End), PATIENCE);
        let ends = ends.expect("the offsets").to_topic_map();
        ends.values()
            .filter_map(|end| end.to_raw())
            .sum::<i64>()
            .max(0) as u32
    }

    /// It goes on where the last call ended.
    pub fn read(&self, events: u32, mut each: impl FnMut(&[u8])) {
        if self
            .consumer
            .assignment()
            .is_ok_and(|assigned| assigned.count() == 0)
        {
            self.consumer
                .assign(&self.partitions(Offset::Beginning))
                .expect("the partitions");
        }
        for _ in 0..events {
            let message = self
                .consumer
                .poll(Duration::from_secs(60))
                .expect("the next event");
            each(message.expect("a message").payload().unwrap_or_default());
        }
    }
}
