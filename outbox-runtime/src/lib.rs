//! What runs in the background of a transactional outbox: the relay, the consumer and the brokers.

mod admin;
mod backoff;
mod broker;
mod cleanup;
mod consumer;
#[cfg(feature = "dashboard")]
mod dashboard;
mod monitor;
mod replay;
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
pub use cleanup::{Cleaned, Keep, Retention};
#[cfg(feature = "dashboard")]
pub use dashboard::Access;
pub use monitor::Monitor;
pub use replay::{Replay, ReplayProgress};
