//! What runs in the background of a transactional outbox: the relay, the consumer and the brokers.

mod admin;
mod audit;
mod broker;
mod capture;
mod cleanup;
mod consumer;
#[cfg(feature = "dashboard")]
mod dashboard;
mod error;
mod group;
mod history;
mod monitor;
mod relay;
mod status;
mod task;
mod telemetry;
#[cfg(all(test, feature = "sqlite"))]
mod tests;

// The only place that names core's hidden items.
pub use admin::{
    Admin, Erasure, LiveRelay, RecordedHandler, ScheduledEvent, ScheduledFilter, ScheduledPage,
    ScheduledPosition,
};
pub use admin::{DiscardFilter, DiscardId, DiscardPage, DiscardedEvent};
pub use audit::{Audit, AuditReport, MissingEvent};
pub use broker::{Broker, BrokerBuilder, Queue};
pub use capture::{ConnectorState, Slots};
pub use cleanup::{Cleaned, Keep, Retention};
pub use consumer::{Consumer, ConsumerBuilder, Replay, ReplayProgress};
#[cfg(feature = "dashboard")]
pub use dashboard::Access;
pub use error::{BrokerError, Error};
pub use group::parked::{
    DeadGroup, DeadGroups, ParkedContent, ParkedFilter, ParkedId, ParkedMessage, ParkedPage,
    ParkedState,
};
pub use history::{Discard, EventFilter, EventPage, EventRecord, Export, ExportProgress, Position};
pub use monitor::Monitor;
#[doc(hidden)]
pub use outbox_core::__private::runtime::{db, inbox, message, text};
pub use relay::tables::held_keys::{HeldFilter, HeldKey, HeldPage};
pub use relay::{HoldCause, Relay, RelayBuilder};
pub use status::{GroupStatus, Status};
pub use task::{Health, Part, Problem};
