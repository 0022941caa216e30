//! The health of a process, and the gauges of its database.

use outbox_core::Outbox;

use crate::status::Gauges;
use crate::task::HealthLog;
use crate::{Consumer, Health, Part, Relay};

/// One service's database, with the relays and consumers that this process runs on it.
///
/// With the feature `dashboard`, it gives axum routers for `/healthz` and the dashboard.
///
/// ```no_run
/// # use outbox_runtime::{Consumer, Monitor, Relay};
/// # fn check(outbox: outbox_core::Outbox, relay: Relay, consumer: Consumer) {
/// let monitor = Monitor::new(&outbox).relay(&relay).consumer(&consumer);
/// println!("{}", monitor.health());
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Monitor {
    pub(crate) gauges: Gauges,
    #[cfg(feature = "dashboard")]
    pub(crate) admin: crate::Admin,
    own: HealthLog,
    others: Vec<HealthLog>,
}

impl Monitor {
    /// Watches this outbox's database.
    pub fn new(outbox: &Outbox) -> Self {
        Self {
            gauges: Gauges::new(outbox.database()),
            #[cfg(feature = "dashboard")]
            admin: crate::Admin::new(outbox),
            own: HealthLog::new("the monitor"),
            others: Vec::new(),
        }
    }

    /// Includes a relay of this database.
    pub fn relay(self, relay: &Relay) -> Self {
        self.with(&relay.health, &relay.gauges)
    }

    /// Includes a consumer on this database.
    pub fn consumer(self, consumer: &Consumer) -> Self {
        self.with(&consumer.health, &consumer.gauges)
    }

    fn with(mut self, health: &HealthLog, gauges: &Gauges) -> Self {
        self.others.push(health.clone());
        // Its readings give the charts a past.
        if gauges.db.address() == self.gauges.db.address() {
            self.gauges = gauges.clone();
        }
        self
    }

    /// The outages that any of them is waiting out.
    pub fn health(&self) -> Health {
        let others = self.others.iter().map(HealthLog::current);
        others.fold(self.own.current(), Health::and)
    }

    /// Keeps the database's gauges current, and never ends. Relays and consumers do that
    /// themselves, so it is for a process that runs neither.
    pub async fn watch(&self) -> std::convert::Infallible {
        self.gauges
            .keep(None, |reading| {
                self.own.note(Part::Database, "reading", reading)
            })
            .await
    }
}
