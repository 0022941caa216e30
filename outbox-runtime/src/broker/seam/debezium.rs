//! What working with Debezium needs of a broker. Only Kafka has it.

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use crate::BrokerError;

#[async_trait]
#[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(dead_code))]
pub(crate) trait DebeziumBroker: Send + Sync {
    /// What goes before the name of each topic.
    fn prefix(&self) -> &str;

    /// How many replicas a new topic should get.
    async fn replicas(&self) -> Result<i32, BrokerError>;

    async fn topic_reader(&self) -> Result<Box<dyn TopicReader>, BrokerError>;
}

/// Reads back which events are on the broker. After an `Err` it is spent.
#[async_trait]
pub(crate) trait TopicReader: Send {
    /// Begins a pass up to the present ends of these aggregate types' topics. A partition that is
    /// new to it is read from the given time, and any other from where the last pass stopped.
    async fn begin(&mut self, types: &[(String, DateTime<Utc>)]) -> Result<(), BrokerError>;

    /// The next events, each key's in their order, or `None` at the end of the pass.
    async fn next(&mut self) -> Result<Option<Vec<SeenEvent>>, BrokerError>;
}

/// An event that is on the broker.
#[derive(Clone, Debug)]
pub(crate) struct SeenEvent {
    pub event_id: uuid::Uuid,
    pub aggregate_id: String,
}
