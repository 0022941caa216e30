//! What a consumer needs of a broker.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use outbox_core::topic_for;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::BrokerError;
use crate::group::{Resharding, Roster, Shard, Shards};
use crate::message::Envelope;

/// The deliveries that a consumer holds unacknowledged for each shard, unless its handlers need more.
/// A group's number never falls, because lowering it between two hand-overs reorders a quorum queue.
pub(crate) const PREFETCH: u16 = 256;
pub(crate) const MOST_PREFETCH: u16 = 4096;

/// The bytes of payloads after which it takes no further one.
pub(crate) const PREFETCH_BYTES: usize = 64 << 20;

#[async_trait]
pub(crate) trait Subscribe {
    /// Declares the group and joins it. Only one member gets a key's deliveries at a time.
    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError>;

    /// Whether it lives in this process, and so leaves the storing to the databases.
    fn is_local(&self) -> bool {
        false
    }

    /// Whether a group's instances share its work only through shards of our own.
    fn has_shards(&self) -> bool {
        false
    }

    /// Tells of losses in the group's topics, and of what can cause them. It waits out outages.
    /// `group` gives the subscription as it is now.
    async fn watch_topics(
        &self,
        _group: &(dyn Fn() -> Subscription + Sync),
        _problems: &mpsc::Sender<TopicProblem>,
    ) -> Infallible {
        std::future::pending().await
    }
}

/// What is wrong with a group's topics, in words for an operator.
#[derive(Debug)]
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) enum TopicProblem {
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
    pub prefetch: u16,
    pub shards: Shards,
    /// Queues for this number get every event too.
    pub next_shards: Option<Shards>,
    /// The shards that a member reads, or stands by for.
    pub reads: BTreeSet<Shard>,
}

impl Subscription {
    pub fn new(group: &str) -> Self {
        Self {
            group: group.to_owned(),
            aggregates: BTreeSet::new(),
            types: BTreeSet::new(),
            retired: BTreeSet::new(),
            prefetch: PREFETCH,
            shards: Shards::ONE,
            next_shards: None,
            reads: Shards::ONE.iter().collect(),
        }
    }

    /// All that a group's record says that it listens to, for absent handlers too.
    pub fn recorded(group: &str, roster: &Roster) -> Self {
        let mut subscription = Self::new(group);
        (roster.current()).for_each(|row| subscription.add(&row.aggregate_type));
        let all = roster
            .handlers
            .iter()
            .map(|row| row.entry.route.aggregate());
        let retired = all.filter(|word| !subscription.aggregates.contains(*word));
        subscription.retired = retired.map(str::to_owned).collect();
        subscription.prefetch = roster.group.prefetch.clamp(PREFETCH, MOST_PREFETCH);
        subscription.shards = roster.group.shards.unwrap_or_default();
        if let Resharding::Filling(next, _) = roster.group.resharding {
            subscription.next_shards = Some(next);
        }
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

    /// The same for each shard that it reads, if the group has several.
    fn shard_progress(&self) -> Vec<(Shard, watch::Receiver<Progress>)> {
        Vec::new()
    }

    /// Gives a member that stands by a way to learn the group's prefetch when it takes over.
    fn ask_before_taking_over(&mut self, _ask: AskPrefetch) {}

    /// Leaves the group. What was not acknowledged goes to the next member, in order.
    async fn close(self: Box<Self>);
}

/// Reads the group's prefetch afresh. It gives `None` if the database is out of reach.
pub(crate) type AskPrefetch = Arc<dyn Fn() -> BoxFuture<'static, Option<u16>> + Send + Sync>;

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
    /// This member had no delivery between these two times. With `is_caught_up`, nothing waited at
    /// the second, and any member that holds messages is one that is not idle.
    Idle {
        since: Instant,
        at: Instant,
        is_caught_up: bool,
    },
}

pub(crate) struct Delivery {
    pub envelope: Envelope,
    pub payload: Vec<u8>,
    pub redeliveries: Redeliveries,
    pub shard: Shard,
    /// The group has several shards, and nothing sent it to that of its key.
    pub is_stray: bool,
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
