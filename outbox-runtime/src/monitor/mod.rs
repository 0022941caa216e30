//! Monitoring: metrics, spans, and the health of a process.

pub(crate) mod gauges;
pub(crate) mod metrics;
pub(crate) mod spans;

use outbox_core::Outbox;

use crate::troubles::Troubles;
use crate::{Consumer, Health, Part, Relay};
use gauges::Gauges;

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
    own: Troubles,
    others: Vec<Troubles>,
}

impl Monitor {
    /// Watches this outbox's database.
    pub fn new(outbox: &Outbox) -> Self {
        Self {
            gauges: Gauges::new(outbox),
            own: Troubles::new("the monitor"),
            others: Vec::new(),
        }
    }

    /// Includes a relay of this database.
    pub fn relay(self, relay: &Relay) -> Self {
        self.with(&relay.troubles, &relay.gauges)
    }

    /// Includes a consumer on this database.
    pub fn consumer(self, consumer: &Consumer) -> Self {
        self.with(&consumer.troubles, &consumer.gauges)
    }

    fn with(mut self, troubles: &Troubles, gauges: &Gauges) -> Self {
        self.others.push(troubles.clone());
        // Its readings give the charts a past.
        if gauges.admin.store().address() == self.gauges.admin.store().address() {
            self.gauges = gauges.clone();
        }
        self
    }

    /// The outages that any of them is waiting out.
    pub fn health(&self) -> Health {
        let others = self.others.iter().map(Troubles::health);
        others.fold(self.own.health(), Health::and)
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
