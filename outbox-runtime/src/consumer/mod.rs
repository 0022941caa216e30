//! The consumer: applies a group's events once each, keys side by side and each key in order.
//!
//! `intake` takes deliveries from the broker, `lanes` decides what happens next, `driver` starts
//! that as jobs, and `jobs`, `retries` and `backlog` do it, through `calls` and `batches`. `capacity` shares out
//! the connections, `turns` has what jobs wait for, and `policy` says what becomes of a message that failed.
//! `membership` and `heartbeat` keep the group's record, from which `routes` tells who takes an event.
//! `sharing` and `resharding` look after the shards.

mod backlog;
mod batches;
mod builder;
mod calls;
mod capacity;
mod copies;
mod driver;
mod heartbeat;
mod instance;
mod intake;
mod jobs;
mod lanes;
mod membership;
mod message;
mod policy;
mod queue;
mod replay;
mod resharding;
mod retries;
mod routes;
mod sharing;
mod storing;
mod suspicion;
mod topics;
mod turns;
mod upkeep;

pub use builder::ConsumerBuilder;
use outbox_core::Outbox;
pub use replay::{Replay, ReplayProgress};
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use crate::status::Gauges;
use crate::task::HealthLog;
use crate::{Broker, Error, Health};

/// A running member of a group: it applies the group's events to this service's database.
///
/// Each handler's writes commit together with a row in the inbox, so they happen once. A message
/// that fails is parked in the database and retried from there, and later events of its key wait
/// behind it. Dropping the consumer begins a [`shutdown`](Self::shutdown) and does not wait for it.
///
/// ```no_run
/// # use outbox_core::{Handlers, Outbox};
/// use outbox_runtime::{Broker, Consumer};
///
/// # async fn run(outbox: Outbox, handlers: Handlers) -> Result<(), outbox_runtime::Error> {
/// let broker = Broker::connect("amqp://localhost").await?;
/// let consumer = Consumer::builder("inventory", &outbox, &broker)
///     .handlers(handlers)
///     .start()
///     .await?;
/// // ...
/// consumer.shutdown().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping a consumer stops it"]
pub struct Consumer {
    pub(crate) health: HealthLog,
    pub(crate) gauges: Gauges,
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl Consumer {
    /// Starts on a member of `group`, which is usually the service's name. Each group gets every
    /// event that it has a handler for. Of its members, one gets deliveries and the others stand by,
    /// unless they share its [shards](ConsumerBuilder::shards).
    pub fn builder(group: impl Into<String>, outbox: &Outbox, broker: &Broker) -> ConsumerBuilder {
        ConsumerBuilder::new(group.into(), outbox, broker)
    }

    /// The outages that it is waiting out.
    pub fn health(&self) -> Health {
        self.health.current()
    }

    /// Starts nothing more, lets running handlers finish within the
    /// [grace period](ConsumerBuilder::shutdown_grace), rolls back the rest, and leaves the group.
    pub async fn shutdown(self) -> Result<(), Error> {
        drop(self.stop);
        let ended = self.task.await;
        ended.map_err(Error::stopped)
    }
}
