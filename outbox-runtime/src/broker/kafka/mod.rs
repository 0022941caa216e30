//! Kafka, through rdkafka.
//!
//! A group's "queue" is its committed offsets. Most of rdkafka's calls block, and so does dropping
//! a client, so they all run on threads that may.

mod address;
mod client;
mod cluster;
mod deliveries;
mod groups;
mod offsets;
mod progress;
mod publisher;
#[cfg(test)]
mod tests;
mod tracking;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use outbox_core::__private::store::Store;

use super::transport::{Deliveries, Publisher, QueueReport, Subscription, Transport};
use super::{BrokerError, Queue};
use crate::Error;
use address::Address;
use groups::Group;

pub(super) struct Kafka(Arc<Address>);

impl Kafka {
    pub fn new(url: &str) -> Result<Self, Error> {
        Ok(Self(Arc::new(Address::parse(url)?)))
    }
}

#[async_trait]
impl Transport for Kafka {
    fn destination(&self) -> String {
        format!("Kafka topics {:?}", self.0.topic("*"))
    }

    fn routing_remedy(&self, aggregate_type: &str) -> String {
        format!(
            "declare its group (`outbox group declare`), create the topic {:?}",
            self.0.topic(aggregate_type)
        )
    }

    async fn check(&self) -> Result<(), BrokerError> {
        publisher::Producing::connect(&self.0).await.map(drop)
    }

    async fn publisher(&self, _source: &Store) -> Result<Arc<dyn Publisher>, BrokerError> {
        Ok(Arc::new(publisher::Producing::connect(&self.0).await?))
    }

    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError> {
        let outside = Group::connect(&self.0, &group.group).await?;
        outside.declare(group).await
    }

    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError> {
        Group::connect(&self.0, group).await?.inspect().await
    }

    async fn watch_queue(
        &self,
        group: &str,
        interval: Duration,
        report: &QueueReport<'_>,
    ) -> Result<Infallible, BrokerError> {
        let group = Group::connect(&self.0, group).await?;
        loop {
            report(group.inspect().await?);
            tokio::time::sleep(interval).await;
        }
    }

    async fn remove(&self, group: &str) -> Result<(), BrokerError> {
        Group::connect(&self.0, group).await?.remove().await
    }

    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError> {
        self.declare(group).await?;
        let member = deliveries::Member::join(&self.0, group).await?;
        Ok(Box::new(tracking::Tracking::new(member, &self.0, group)))
    }
}
