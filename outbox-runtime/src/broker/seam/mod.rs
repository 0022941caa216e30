//! What a broker implements: [`Publish`] for relays, [`Subscribe`] for consumers, and [`Administer`].
//!
//! Every call ends within a deadline, unless its doc says that it waits. After an `Err`, the
//! publisher or the deliveries are spent: drop them and ask for new ones.

mod administer;
mod debezium;
mod publish;
mod subscribe;

pub(crate) use administer::Administer;
pub use administer::Queue;
#[cfg(any(feature = "kafka", feature = "rabbitmq", feature = "nats"))]
pub(crate) use administer::QueueReport;
pub(crate) use debezium::{DebeziumBroker, SeenEvent, TopicReader};
pub(crate) use publish::{Capacity, Message, Publish, PublishResult, Publisher};
#[cfg(feature = "rabbitmq")]
pub(crate) use subscribe::AskPrefetch;
pub(crate) use subscribe::{
    Ack, Deliveries, Delivery, MOST_PREFETCH, PREFETCH, PREFETCH_BYTES, Progress, Redeliveries,
    Subscribe, Subscription, TopicProblem,
};

/// All three.
pub(crate) trait Transport: Publish + Subscribe + Administer + Send + Sync {}

impl<T: Publish + Subscribe + Administer + Send + Sync> Transport for T {}
