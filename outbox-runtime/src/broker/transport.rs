//! The seam between the relay and the consumer on one side, and each broker on the other.
//!
//! Every call ends within a deadline, unless its doc says that it waits. After an `Err`, the
//! publisher or the deliveries are spent: drop them and ask for new ones.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use outbox_core::__private::Envelope;
use outbox_core::{Metadata, topic_for};
use tokio::time::Instant;

use super::{BrokerError, Queue};

/// The most deliveries that a consumer holds unacknowledged. It is a constant, because lowering it
/// between two hand-overs reorders a quorum queue.
pub(crate) const PREFETCH: u16 = 256;

#[async_trait]
pub(crate) trait Transport: Send + Sync {
    /// Where events go, the same for every node of a cluster. It holds no password.
    fn destination(&self) -> String;

    /// How an operator makes a place for an aggregate's events, without a group.
    fn routing_remedy(&self, _aggregate_type: &str) -> String {
        "declare its group (`outbox group declare`), bind a queue".into()
    }

    /// Connects once, and does nothing else.
    async fn check(&self) -> Result<(), BrokerError>;

    async fn publisher(&self) -> Result<Arc<dyn Publisher>, BrokerError>;

    /// Makes the group's queue, so that it gets events from now on.
    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError>;

    /// The state of the group's queue, if it has one.
    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError>;

    /// Reports the state of the group's queue at this interval, until that fails.
    async fn watch_queue(
        &self,
        group: &str,
        interval: Duration,
        report: &QueueReport<'_>,
    ) -> Result<Infallible, BrokerError> {
        loop {
            report(self.queue(group).await?);
            tokio::time::sleep(interval).await;
        }
    }

    /// Reports each later time at which everything that the broker then had for the group has since
    /// been acknowledged, until that fails. A broker that cannot tell from outside never reports.
    #[allow(dead_code)]
    async fn watch_progress(
        &self,
        _group: &Subscription,
        _report: &(dyn Fn(Instant) + Sync),
    ) -> Result<Infallible, BrokerError> {
        std::future::pending().await
    }

    /// Deletes the group's queue with whatever is in it.
    async fn remove(&self, group: &str) -> Result<(), BrokerError>;

    /// Declares the group and joins it. Only one member gets deliveries at a time.
    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError>;
}

pub(crate) type QueueReport<'a> = dyn Fn(Option<Queue>) + Sync + 'a;

/// A group and what it listens to.
#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub group: String,
    /// The first word of its topics: aggregate types in snake case.
    pub aggregates: BTreeSet<String>,
    /// The aggregate types as they are declared.
    pub types: BTreeSet<String>,
}

impl Subscription {
    pub fn new(group: &str) -> Self {
        Self {
            group: group.to_owned(),
            aggregates: BTreeSet::new(),
            types: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, aggregate_type: &str) {
        let word = topic_for(aggregate_type, "");
        self.aggregates
            .insert(word.trim_end_matches('.').to_owned());
        self.types.insert(aggregate_type.to_owned());
    }
}

#[async_trait]
pub(crate) trait Publisher: Send + Sync {
    /// The most messages in one call of `publish`, and the most calls at once.
    fn capacity(&self) -> Capacity;

    /// What tells this cluster from another with the same names, if the broker has such a thing.
    #[allow(dead_code)]
    async fn target(&self) -> Option<String> {
        None
    }

    /// Sends messages, no two of one key, and gives each one's verdict in their order. After an
    /// `Err`, any of them may or may not have arrived. It waits while the broker says that it is
    /// busy; `obstacle` then says why.
    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<Verdict>, BrokerError>;

    /// What keeps messages from going out right now, if anything. It does no I/O.
    fn obstacle(&self) -> Option<BrokerError>;

    async fn close(&self);
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    pub batch: usize,
    pub batches: usize,
}

#[derive(Debug)]
pub(crate) struct Message {
    pub topic: String,
    pub meta: Metadata,
    pub payload: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Every queue that takes the topic has it durably, and there is at least one.
    Confirmed,
    /// No queue takes the topic.
    Unrouted,
    /// The broker will not take this message, for this reason.
    Refused(String),
}

#[async_trait]
pub(crate) trait Deliveries: Send {
    /// Waits for the next delivery, and is safe to cancel. A link that has gone silent, or a queue
    /// that was deleted, is an `Err`.
    async fn next(&mut self) -> Result<Delivery, BrokerError>;

    /// Leaves the group. What was not acknowledged goes to the next member, in order.
    async fn close(self: Box<Self>);
}

pub(crate) struct Delivery {
    pub envelope: Envelope,
    pub payload: Vec<u8>,
    pub redeliveries: Redeliveries,
    pub ack: Box<dyn Ack>,
}

/// How often a message was delivered before and not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Redeliveries {
    #[cfg_attr(not(feature = "rabbitmq"), allow(dead_code))]
    Counted(u32),
    /// The broker forgets when a process dies, so the consumer must count that itself.
    Unknown,
}

#[async_trait]
pub(crate) trait Ack: Send + Sync {
    /// Says that the message is applied or parked. If that gets lost, it is delivered again.
    /// Dropping it instead leaves the message unacknowledged until the deliveries are closed.
    async fn ack(self: Box<Self>);
}
