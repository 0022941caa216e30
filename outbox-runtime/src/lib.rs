//! What runs in the background of a transactional outbox: the relay, the consumer and the brokers.

mod admin;
mod audit;
mod backoff;
mod broker;
mod cleanup;
mod consumer;
#[cfg(feature = "dashboard")]
mod dashboard;
mod error;
mod health;
mod monitor;
mod relay;
mod replay;
mod troubles;

pub use admin::{Admin, EventFilter, EventPage, EventRecord, Export, ExportProgress, GroupStatus};
pub use admin::{ConnectorState, Discard, RecordedHandler, Slots};
pub use admin::{HeldFilter, HeldKey, HeldPage, HoldCause, LiveRelay, Position, Status};
pub use admin::{ParkedContent, ParkedFilter, ParkedId, ParkedMessage, ParkedPage, ParkedState};
pub use audit::{Audit, AuditReport, MissingEvent};
pub use broker::{Broker, BrokerBuilder, BrokerError, Queue};
pub use cleanup::{Cleaned, Keep, Retention};
pub use consumer::{Consumer, ConsumerBuilder};
#[cfg(feature = "dashboard")]
pub use dashboard::Access;
pub use error::Error;
pub use health::{Health, Part, Problem};
pub use monitor::Monitor;
pub use relay::{Relay, RelayBuilder};
pub use replay::{Replay, ReplayProgress};
