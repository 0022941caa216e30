//! NATS JetStream, through async-nats.
//!
//! The stream keeps every message until we [trim](trimming) it, and a durable consumer is only a group's
//! place in it. So whatever a [reader] misses, it can still read.

mod address;
mod durables;
mod link;
mod member;
mod names;
mod publisher;
mod reader;
mod seat;
mod stream;
mod trimming;
mod window;
mod wire;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use address::Address;
use async_trait::async_trait;
use link::Link;
use member::{Member, UPKEEP};
use names::Names;
use stream::Stream;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::broker::seam::{
    Administer, Deliveries, Publish, Publisher, Queue, QueueReport, Subscribe, Subscription,
    TopicProblem,
};
use crate::db::Db;
use crate::group::Shards;
use crate::{BrokerError, Error};

pub(super) struct Nats {
    address: Address,
    names: Names,
}

impl Nats {
    pub fn new(url: &str, prefix: &str) -> Result<Self, Error> {
        Ok(Self {
            address: Address::parse(url)?,
            names: Names::new(prefix)?,
        })
    }

    /// The title shows in the server's list of connections.
    async fn link(&self, title: &str) -> Result<Link, BrokerError> {
        Link::open(&self.address, &self.names, title).await
    }

    async fn declare_on(&self, link: &Link, group: &Subscription) -> Result<(), BrokerError> {
        durables::rewind(link).await?;
        (durables::declare(link, group, self.address.replicas).await?).check_limits()
    }

    async fn watch_limits(
        &self,
        problems: &mpsc::Sender<TopicProblem>,
    ) -> Result<Infallible, BrokerError> {
        let link = self.link("outbox check of limits").await?;
        loop {
            let hazard = Stream::find(&link).await?.and_then(|it| it.hazard());
            let hazards = hazard.map(|hazard| (self.names.stream.clone(), hazard));
            let _ = (problems.send(TopicProblem::Hazards(BTreeSet::from_iter(hazards)))).await;
            sleep(UPKEEP).await;
        }
    }
}

async fn remove_retired(link: &Link, group: &Subscription) -> Result<(), BrokerError> {
    let is_retired = |durable: &names::Durable| group.retired.contains(&durable.aggregate);
    durables::remove(link, &group.group, is_retired).await
}

#[async_trait]
impl Publish for Nats {
    fn destination(&self) -> String {
        format!("NATS stream {:?}", self.names.stream)
    }

    fn routing_remedy(&self, _aggregate_type: &str) -> String {
        "declare its group (`outbox group declare`)".into()
    }

    async fn publisher(&self, _source: &Db) -> Result<Arc<dyn Publisher>, BrokerError> {
        let link = self.link("outbox relay").await?;
        durables::check_places(&link).await?;
        Ok(Arc::new(publisher::NatsPublisher::new(link).await?))
    }
}

#[async_trait]
impl Subscribe for Nats {
    fn has_shards(&self) -> bool {
        true
    }

    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError> {
        let link = self.link(&format!("outbox group {}", group.group)).await?;
        self.declare_on(&link, group).await?;
        remove_retired(&link, group).await?;
        Ok(Box::new(Member::join(link, group, self.address.replicas)?))
    }

    async fn watch_topics(
        &self,
        _group: &(dyn Fn() -> Subscription + Sync),
        problems: &mpsc::Sender<TopicProblem>,
    ) -> Infallible {
        loop {
            // The member reports an outage.
            let _ = self.watch_limits(problems).await;
            sleep(UPKEEP).await;
        }
    }
}

#[async_trait]
impl Administer for Nats {
    fn needs_queue_in_advance(&self) -> bool {
        true
    }

    async fn check(&self) -> Result<(), BrokerError> {
        Stream::find(&self.link("outbox").await?).await.map(drop)
    }

    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError> {
        self.declare_on(&self.link("outbox").await?, group).await
    }

    async fn unbind(&self, group: &Subscription) -> Result<(), BrokerError> {
        remove_retired(&self.link("outbox").await?, group).await
    }

    async fn shards(&self, group: &str) -> Result<Option<Shards>, BrokerError> {
        let durables = durables::find(&self.link("outbox").await?, group).await?;
        Ok(durables.iter().map(|durable| durable.shards).min())
    }

    async fn remove_shards(&self, group: &Subscription, former: Shards) -> Result<(), BrokerError> {
        let link = self.link("outbox").await?;
        durables::remove(&link, &group.group, |durable| durable.shards == former).await
    }

    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError> {
        durables::inspect(&self.link("outbox").await?, group).await
    }

    async fn watch_queue(
        &self,
        (group, _): (&str, Shards),
        interval: Duration,
        report: &QueueReport<'_>,
    ) -> Result<Infallible, BrokerError> {
        let link = self
            .link(&format!("outbox metrics of group {group}"))
            .await?;
        loop {
            report(durables::inspect(&link, group).await?);
            sleep(interval).await;
        }
    }

    async fn remove(&self, group: &str) -> Result<(), BrokerError> {
        durables::remove(&self.link("outbox").await?, group, |_| true).await
    }
}
