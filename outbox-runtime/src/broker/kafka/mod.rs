//! Kafka, through rdkafka.
//!
//! A group's "queue" is its committed offsets. Most of rdkafka's calls block, and so does dropping
//! a client, so they all run on threads that may.

mod address;
#[cfg(test)]
#[path = "tests.rs"]
mod brokers;
mod client;
mod cluster;
mod creation;
mod deliveries;
mod findings;
mod groups;
mod inspection;
mod leaderless;
mod offsets;
mod progress;
mod publisher;
mod spellings;
mod topic_reader;
mod tracking;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use address::Address;
use async_trait::async_trait;
use client::{DEADLINE, Watch};
use findings::Findings;
use groups::Group;
use inspection::Inspector;
use publisher::KafkaPublisher;
use tokio::sync::mpsc;
use topic_reader::Reader;

use super::kafka_names::MOST_REPLICAS;
use super::{BrokerError, Queue};
use crate::Error;
use crate::broker::seam::{
    Administer, DebeziumBroker, Deliveries, Publish, Publisher, QueueReport, Subscribe,
    Subscription, TopicProblem, TopicReader,
};
use crate::db::Db;

/// How often a group's topics are looked at.
const INSPECTION: Duration = Duration::from_secs(5);

pub(super) struct Kafka {
    address: Arc<Address>,
    findings: Findings,
}

impl Kafka {
    pub fn new(url: &str) -> Result<Self, Error> {
        Ok(Self {
            address: Arc::new(Address::parse(url)?),
            findings: Findings::default(),
        })
    }
}

#[async_trait]
impl Publish for Kafka {
    fn destination(&self) -> String {
        format!("Kafka topics {:?}", self.address.topic("*"))
    }

    fn routing_remedy(&self, aggregate_type: &str) -> String {
        format!(
            "declare its group (`outbox group declare`), create the topic {:?}",
            self.address.topic(aggregate_type)
        )
    }

    async fn publisher(&self, _source: &Db) -> Result<Arc<dyn Publisher>, BrokerError> {
        Ok(Arc::new(KafkaPublisher::connect(&self.address).await?))
    }

    fn for_debezium(&self) -> Option<&dyn DebeziumBroker> {
        Some(self)
    }
}

#[async_trait]
impl Subscribe for Kafka {
    async fn watch_topics(
        &self,
        group: &(dyn Fn() -> Subscription + Sync),
        problem: &mpsc::Sender<TopicProblem>,
    ) -> Infallible {
        let mut inspector = Inspector::new(&self.address, &self.findings);
        loop {
            let group = group();
            // Whoever takes the deliveries reports an outage.
            let hazards = inspector.look(&group).await.ok().map(TopicProblem::Hazards);
            for found in self.findings.take(&group.group).into_iter().chain(hazards) {
                let _ = problem.send(found).await;
            }
            tokio::time::sleep(INSPECTION).await;
        }
    }

    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError> {
        self.declare(group).await?;
        let member = deliveries::Member::join(&self.address, &self.findings, group).await?;
        Ok(Box::new(member))
    }
}

#[async_trait]
impl Administer for Kafka {
    async fn check(&self) -> Result<(), BrokerError> {
        KafkaPublisher::connect(&self.address).await.map(drop)
    }

    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError> {
        let outside = Group::connect(&self.address, &group.group).await?;
        for problem in outside.declare(group).await? {
            self.findings.add(&group.group, problem);
        }
        Ok(())
    }

    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError> {
        Group::connect(&self.address, group).await?.inspect().await
    }

    async fn watch_queue(
        &self,
        (group, _): (&str, crate::group::Shards),
        interval: Duration,
        report: &QueueReport<'_>,
    ) -> Result<Infallible, BrokerError> {
        let group = Group::connect(&self.address, group).await?;
        loop {
            report(group.inspect().await?);
            tokio::time::sleep(interval).await;
        }
    }

    async fn remove(&self, group: &str) -> Result<(), BrokerError> {
        Group::connect(&self.address, group).await?.remove().await
    }
}

#[async_trait]
impl DebeziumBroker for Kafka {
    fn prefix(&self) -> &str {
        self.address.prefix()
    }

    async fn replicas(&self) -> Result<i32, BrokerError> {
        let watch = Watch::new(&self.address);
        let admin = watch.admin().await?;
        let brokers = admin.call(|admin| {
            let cluster = admin.inner().fetch_metadata(None, DEADLINE)?;
            Ok(i32::try_from(cluster.brokers().len()).unwrap_or(i32::MAX))
        });
        let brokers = brokers
            .await
            .map_err(|error| watch.explain("count the brokers", &error))?;
        Ok(brokers.clamp(1, MOST_REPLICAS))
    }

    async fn topic_reader(&self) -> Result<Box<dyn TopicReader>, BrokerError> {
        Ok(Box::new(Reader::connect(&self.address).await?))
    }
}
