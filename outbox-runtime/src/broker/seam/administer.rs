//! Making, inspecting and removing a group's queue.

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;

use super::subscribe::Subscription;
use crate::BrokerError;
use crate::group::Shards;

#[async_trait]
pub(crate) trait Administer {
    /// Connects once, and does nothing else.
    async fn check(&self) -> Result<(), BrokerError>;

    /// Whether a group misses what is published before it is declared.
    fn needs_queue_in_advance(&self) -> bool {
        false
    }

    /// Makes the group's queue, so that it gets events from now on.
    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError>;

    /// Stops keeping the events of the group's retired aggregates, where the broker can.
    async fn unbind(&self, _group: &Subscription) -> Result<(), BrokerError> {
        Ok(())
    }

    /// The number of shards that the group has queues for, if it has several, or is changing to or from one.
    async fn shards(&self, _group: &str) -> Result<Option<Shards>, BrokerError> {
        Ok(None)
    }

    /// Deletes the queues for a number of shards that the group no longer reads.
    async fn remove_shards(
        &self,
        _group: &Subscription,
        _former: Shards,
    ) -> Result<(), BrokerError> {
        Ok(())
    }

    /// The state of the group's queue, if it has one.
    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError>;

    /// Reports the state of the group's queue at this interval, until that fails.
    async fn watch_queue(
        &self,
        (group, _shards): (&str, Shards),
        interval: Duration,
        report: &QueueReport<'_>,
    ) -> Result<Infallible, BrokerError> {
        loop {
            report(self.queue(group).await?);
            tokio::time::sleep(interval).await;
        }
    }

    /// Deletes the group's queue with whatever is in it.
    async fn remove(&self, group: &str) -> Result<(), BrokerError>;
}

pub(crate) type QueueReport<'a> = dyn Fn(Option<Queue>) + Sync + 'a;

/// A group's queue, as the broker reports it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Queue {
    /// The messages that wait for delivery. Those that a consumer has prefetched do not count on RabbitMQ.
    pub depth: u64,
    /// The consumers that are subscribed. On RabbitMQ and NATS, one that stands by is not.
    pub consumers: u64,
    /// The messages that RabbitMQ has moved to `GROUP.dead-letters`, which no consumer reads.
    pub dead_letters: u64,
}
