//! The relay: pending rows to the broker, each key in order, marked only after a confirm.
//!
//! [`plan`] decides, with no I/O, and [`tables`] has the SQL. [`driver`] carries the plan out, while
//! [`link`] keeps the broker connected and [`leases`] shares the work with other relays.

mod builder;
mod database;
mod debezium;
mod driver;
mod leases;
mod link;
mod peers;
mod plan;
mod reading;
mod scheduler;
mod starting;
pub(crate) mod tables;
mod targets;

pub use builder::RelayBuilder;
use outbox_core::Outbox;
pub use plan::HoldCause;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use crate::status::Gauges;
use crate::task::HealthLog;
use crate::{Broker, Error, Health};

/// How events get from the table to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Poll,
    #[cfg_attr(not(feature = "cdc"), allow(dead_code))]
    Cdc,
    Debezium,
}

impl Mode {
    /// As `outbox_relays` has it.
    fn name(self) -> &'static str {
        match self {
            Self::Poll => "poll",
            Self::Cdc => "cdc",
            Self::Debezium => "debezium",
        }
    }
}

/// A running relay. Any number can share a database, in one process or in many.
///
/// It waits out every outage by itself. Dropping it stops it, as [`shutdown`](Self::shutdown)
/// does, but without waiting.
///
/// ```no_run
/// # use outbox_runtime::{Broker, Relay};
/// # async fn serve(outbox: outbox_core::Outbox) -> Result<(), outbox_runtime::Error> {
/// let broker = Broker::connect("amqp://localhost").await?;
/// let relay = Relay::builder(&outbox, &broker).allow_unrouted("audit.*").start().await?;
/// // ... until the service stops ...
/// relay.shutdown().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a relay stops when it is dropped"]
pub struct Relay {
    pub(crate) health: HealthLog,
    pub(crate) gauges: Gauges,
    task: JoinHandle<()>,
    stop: DropGuard,
}

impl Relay {
    /// Starts on a relay from this database to this broker.
    pub fn builder(outbox: &Outbox, broker: &Broker) -> RelayBuilder {
        RelayBuilder::new(outbox, broker, Mode::Poll)
    }

    /// Starts on a relay that reads Debezium's topics on this Kafka, and marks each event that it
    /// sees there. It also cleans up and watches the connector.
    ///
    /// If the running connector sends none of the oldest pending events for the length of the
    /// [lease](RelayBuilder::lease), the relay sends them. One that a later event of its key has
    /// overtaken is held for an operator instead. Of the other settings, only the retention and the
    /// back-off matter.
    ///
    /// The table must be Debezium's: see `Admin::hand_to_debezium`.
    pub fn beside_debezium(outbox: &Outbox, broker: &Broker) -> RelayBuilder {
        RelayBuilder::new(outbox, broker, Mode::Debezium)
    }

    /// The outages that it is waiting out.
    pub fn health(&self) -> Health {
        self.health.current()
    }

    /// Stops sending, marks what the broker confirms within the grace period, and hands its keys to
    /// the other relays. Whatever is unmarked stays pending. It ends during an outage too.
    pub async fn shutdown(self) -> Result<(), Error> {
        drop(self.stop);
        self.task.await.map_err(Error::stopped)
    }
}
