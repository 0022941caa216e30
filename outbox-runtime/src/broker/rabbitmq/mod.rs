//! RabbitMQ, through lapin.
//!
//! Each publisher and each consumer has a connection of its own, because a resource alarm blocks
//! everything on a connection that publishes, acknowledgements too. lapin's own recovery is off: it
//! republishes nothing, so callers reconnect and start again from the database or the queue.

mod acks;
mod address;
mod arguments;
mod deliveries;
mod frames;
mod gate;
mod link;
mod marker;
mod progress;
mod publisher;
mod reader;
mod shards;
mod socket;
mod topology;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use address::Address;
use async_trait::async_trait;
use lapin::Channel;
use lapin::types::ShortString;
use link::Link;
use shards::Layout;
use topology::Topology;

use super::{BrokerError, Queue};
use crate::Error;
use crate::broker::seam::{
    Administer, Deliveries, Publish, Publisher, QueueReport, Subscribe, Subscription,
};
use crate::db::Db;
use crate::group::Shards;

pub(super) struct RabbitMq {
    address: Address,
    exchange: ShortString,
}

impl RabbitMq {
    pub fn new(url: &str, exchange: &str) -> Result<Self, Error> {
        Ok(Self {
            address: Address::parse(url)?,
            exchange: short("the exchange name", exchange)?,
        })
    }

    /// Does one piece of work on a connection of its own.
    async fn visit<T>(
        &self,
        work: impl AsyncFnOnce(&Link, &Channel) -> Result<T, BrokerError>,
    ) -> Result<T, BrokerError> {
        let link = Link::open(&self.address, "outbox").await?;
        let channel = link.channel().await?;
        let result = work(&link, &channel).await;
        link.close().await;
        result
    }
}

#[async_trait]
impl Publish for RabbitMq {
    fn destination(&self) -> String {
        let (exchange, vhost) = (self.exchange.as_str(), self.address.vhost());
        format!("RabbitMQ exchange {exchange:?} in virtual host {vhost:?}")
    }

    async fn publisher(&self, _source: &Db) -> Result<Arc<dyn Publisher>, BrokerError> {
        let link = Link::open(&self.address, "outbox relay").await?;
        topology::require_exchange(&link, &self.exchange).await?;
        let marker = marker::leave(&link).await?;
        Ok(Arc::new(publisher::RabbitPublisher::new(
            link,
            &self.exchange,
            marker,
        )))
    }
}

#[async_trait]
impl Subscribe for RabbitMq {
    fn has_shards(&self) -> bool {
        true
    }

    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError> {
        let topology = Topology::new(&self.exchange, group)?;
        let link =
            Link::open_gated(&self.address, &format!("outbox group {}", group.group)).await?;
        Ok(Box::new(
            deliveries::Member::join(link, topology, group).await?,
        ))
    }
}

#[async_trait]
impl Administer for RabbitMq {
    fn needs_queue_in_advance(&self) -> bool {
        true
    }

    async fn check(&self) -> Result<(), BrokerError> {
        Link::open(&self.address, "outbox").await?.close().await;
        Ok(())
    }

    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError> {
        let topology = Topology::new(&self.exchange, group)?;
        self.visit(async |link, channel| topology.declare(link, channel).await)
            .await
    }

    async fn unbind(&self, group: &Subscription) -> Result<(), BrokerError> {
        let topology = Topology::new(&self.exchange, group)?;
        self.visit(async |link, channel| topology.unbind(link, channel).await)
            .await
    }

    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError> {
        self.visit(
            async |link, channel| match topology::find(link, group, 1).await?.pop() {
                Some(layout) => topology::inspect(link, channel, (group, &layout)).await,
                None => Ok(None),
            },
        )
        .await
    }

    async fn shards(&self, group: &str) -> Result<Option<Shards>, BrokerError> {
        let found = self.visit(async |link, _| {
            match Layout::new(group, Shards::ONE)?
                .may_be_sharded(link)
                .await?
            {
                true => topology::find(link, group, 1).await,
                false => Ok(Vec::new()),
            }
        });
        Ok(found.await?.pop().map(|layout| layout.shards))
    }

    async fn remove_shards(&self, group: &Subscription, former: Shards) -> Result<(), BrokerError> {
        let (layout, is_last) = (
            Layout::new(&group.group, former)?,
            group.shards == Shards::ONE,
        );
        self.visit(async |link, channel| layout.delete(link, channel, is_last).await)
            .await
    }

    /// On one connection, because RabbitMQ logs each.
    async fn watch_queue(
        &self,
        (group, shards): (&str, Shards),
        interval: Duration,
        report: &QueueReport<'_>,
    ) -> Result<Infallible, BrokerError> {
        let link = Link::open(&self.address, &format!("outbox metrics of group {group}")).await?;
        let (channel, layout) = (link.channel().await?, Layout::new(group, shards)?);
        loop {
            report(topology::inspect(&link, &channel, (group, &layout)).await?);
            tokio::time::sleep(interval).await;
        }
    }

    async fn remove(&self, group: &str) -> Result<(), BrokerError> {
        self.visit(async |link, channel| topology::remove(link, channel, group).await)
            .await
    }
}

/// `ShortString::from` panics on long text.
fn short(what: &str, text: &str) -> Result<ShortString, BrokerError> {
    ShortString::try_new(text)
        .ok()
        .filter(|_| !text.contains('\0'))
        .ok_or_else(|| {
            let size = text.len();
            BrokerError::refusal(format!(
                "{what} is {size} bytes, and RabbitMQ takes at most 255, with no NUL"
            ))
        })
}
