//! What runs in the background of a transactional outbox: the relay, the consumer and the brokers.

mod admin;
mod backoff;
mod broker;
mod consumer;
mod error;
mod health;
mod relay;

pub use admin::{Admin, EventFilter, EventPage, EventRecord, Export, ExportProgress, GroupStatus};
pub use admin::{HeldFilter, HeldKey, HoldCause, LiveRelay, Position, Status};
pub use admin::{ParkedContent, ParkedFilter, ParkedId, ParkedMessage, ParkedState};
pub use broker::{Broker, BrokerBuilder, BrokerError, Queue};
pub use consumer::{Consumer, ConsumerBuilder};
pub use error::Error;
pub use health::{Health, Part, Problem};
pub use relay::{Relay, RelayBuilder};
