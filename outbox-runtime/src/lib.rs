//! What runs in the background of a transactional outbox: the relay, the consumer and the brokers.

mod backoff;
mod broker;
mod error;
mod health;
mod relay;

pub use broker::{Broker, BrokerBuilder, BrokerError, Queue};
pub use error::Error;
pub use health::{Health, Part, Problem};
pub use relay::{Relay, RelayBuilder};
