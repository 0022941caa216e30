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
use outbox_core::__private::store::{Roster, Store};
use outbox_core::{Metadata, topic_for};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::debezium::DebeziumBroker;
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

    /// Whether a group misses what is published before it is declared.
    fn needs_queue_in_advance(&self) -> bool {
        false
    }

    /// Connects once, and does nothing else.
    async fn check(&self) -> Result<(), BrokerError>;

    /// Whether it lives in this process, and so leaves the storing to the databases.
    fn is_local(&self) -> bool {
        false
    }

    /// For the events of this database.
    async fn publisher(&self, source: &Store) -> Result<Arc<dyn Publisher>, BrokerError>;

    /// Makes the group's queue, so that it gets events from now on.
    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError>;

    /// Stops keeping the events of the group's retired aggregates, where the broker can.
    async fn unbind(&self, _group: &Subscription) -> Result<(), BrokerError> {
        Ok(())
    }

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

    /// Tells of losses in the group's topics, and of what can cause them. It waits out outages.
    /// `group` gives the subscription as it is now.
    async fn watch_topics(
        &self,
        _group: &(dyn Fn() -> Subscription + Sync),
        _news: &mpsc::Sender<TopicNews>,
    ) -> Infallible {
        std::future::pending().await
    }

    /// `None` unless Debezium can send to this broker.
    fn for_debezium(&self) -> Option<&dyn DebeziumBroker> {
        None
    }

    /// Deletes the group's queue with whatever is in it.
    async fn remove(&self, group: &str) -> Result<(), BrokerError>;

    /// Declares the group and joins it. Only one member gets deliveries at a time.
    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError>;
}

pub(crate) type QueueReport<'a> = dyn Fn(Option<Queue>) + Sync + 'a;

/// What is wrong with a group's topics, in words for an operator.
#[derive(Debug)]
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) enum TopicNews {
    /// The broker has deleted messages that the group had not read. This is logged already.
    Gap(String),
    /// The broker does not know the group, and has deleted messages. A new group has lost nothing.
    StartsLate(String),
    /// Keys have moved between partitions. This is logged already.
    Repartitioned { topic: String, reason: String },
    /// Each topic whose present settings can lose events, with the reason.
    Hazards(BTreeSet<(String, String)>),
}

/// A group and what it listens to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Subscription {
    pub group: String,
    /// The first word of its topics: aggregate types in snake case.
    pub aggregates: BTreeSet<String>,
    /// The aggregate types as they are declared.
    pub types: BTreeSet<String>,
    /// The first words that only retired handlers needed.
    pub retired: BTreeSet<String>,
}

impl Subscription {
    pub fn new(group: &str) -> Self {
        Self {
            group: group.to_owned(),
            aggregates: BTreeSet::new(),
            types: BTreeSet::new(),
            retired: BTreeSet::new(),
        }
    }

    /// All that a group's record says that it listens to, for absent handlers too.
    pub fn recorded(group: &str, roster: &Roster) -> Self {
        let mut subscription = Self::new(group);
        (roster.current()).for_each(|row| subscription.add(&row.aggregate_type));
        let all = roster.handlers.iter().map(|row| row.take.route.aggregate());
        let retired = all.filter(|word| !subscription.aggregates.contains(*word));
        subscription.retired = retired.map(str::to_owned).collect();
        subscription
    }

    pub fn add(&mut self, aggregate_type: &str) {
        let word = topic_for(aggregate_type, "");
        self.aggregates
            .insert(word.trim_end_matches('.').to_owned());
        self.retired.remove(word.trim_end_matches('.'));
        self.types.insert(aggregate_type.to_owned());
    }
}

#[async_trait]
pub(crate) trait Publisher: Send + Sync {
    /// The most messages in one call of `publish`, and the most calls at once.
    fn capacity(&self) -> Capacity;

    /// What tells this cluster from another with the same names, if the broker has such a thing.
    async fn target(&self) -> Option<String>;

    /// Whether another relay's target is this broker, if that can be told.
    async fn reaches(&self, target: &str) -> Option<bool> {
        Some(self.target().await? == target)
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

    /// Takes on a changed subscription. If it cannot, the member must leave and join again.
    fn follow(&mut self, _group: &Subscription) -> bool {
        false
    }

    /// How far the group has come, as far as this member can tell.
    fn progress(&self) -> watch::Receiver<Progress>;

    /// Leaves the group. What was not acknowledged goes to the next member, in order.
    async fn close(self: Box<Self>);
}

/// What is known of the messages that the broker has had for a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(not(feature = "rabbitmq"), allow(dead_code))]
pub(crate) enum Progress {
    #[default]
    Unknown,
    /// All that it had at this time have since been acknowledged.
    CaughtUp(Instant),
    /// It confirms nothing that is not acknowledged.
    Always,
    /// This member had no delivery between these two times, and may be standing by. If nothing
    /// waited in the queue at the second, that had so many members.
    Idle {
        since: Instant,
        at: Instant,
        members_of_empty_queue: Option<u64>,
    },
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
