//! What a relay needs of a broker.

use std::sync::Arc;

use async_trait::async_trait;
use outbox_core::Metadata;

use crate::BrokerError;
use crate::broker::seam::DebeziumBroker;
use crate::db::Db;

#[async_trait]
pub(crate) trait Publish {
    /// Where events go, the same for every node of a cluster. It holds no password.
    fn destination(&self) -> String;

    /// How an operator makes a place for an aggregate's events, without a group.
    fn routing_remedy(&self, _aggregate_type: &str) -> String {
        "declare its group (`outbox group declare`), bind a queue".into()
    }

    /// For the events of this database.
    async fn publisher(&self, source: &Db) -> Result<Arc<dyn Publisher>, BrokerError>;

    /// `None` unless Debezium can send to this broker.
    fn for_debezium(&self) -> Option<&dyn DebeziumBroker> {
        None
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

    /// Sends messages, no two of one key, and gives each one's result in their order. After an
    /// `Err`, any of them may or may not have arrived. It waits while the broker says that it is
    /// busy; `obstacle` then says why.
    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<PublishResult>, BrokerError>;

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

#[cfg(any(feature = "rabbitmq", feature = "nats"))]
impl Message {
    /// What a large batch adds to a deadline, on the slowest link that should still meet it.
    pub fn time_to_send(batch: &[Arc<Self>]) -> std::time::Duration {
        const BYTES_PER_SECOND: usize = 256 * 1024;
        let bytes: usize = batch.iter().map(|message| message.payload.len()).sum();
        std::time::Duration::from_secs((bytes / BYTES_PER_SECOND) as u64)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PublishResult {
    /// Every queue that takes the topic has it durably, and there is at least one.
    Confirmed,
    /// No queue takes the topic.
    Unrouted,
    /// The broker will not take this message, for this reason.
    Refused(String),
    /// One queue refused it, and others may have taken it. So each attempt can give those a copy.
    #[cfg_attr(not(feature = "rabbitmq"), allow(dead_code))]
    PartlyRefused(String),
}
