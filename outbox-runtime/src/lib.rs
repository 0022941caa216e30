//! What runs in the background of a transactional outbox: the relay, the consumer and the brokers.

mod backoff;
mod broker;
mod error;
mod health;

pub use broker::{Broker, BrokerBuilder, BrokerError, Queue};
pub use error::Error;
pub use health::{Health, Part, Problem};
