//! A relay's row in `outbox_relays`, and which relay beside Debezium does the work.
//!
//! The oldest one that can reach Kafka does. Two at once only repeat each other's work.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;
use uuid::Uuid;

use crate::relay::database::Database;
use crate::relay::tables::{LeaseTable, RelayId, RelayRoute, RelayRow};

pub(super) struct Presence {
    id: RelayId,
    database: Database,
    route: RelayRoute,
    lease: Duration,
    ready: AtomicBool,
    on_duty: AtomicBool,
}

impl Presence {
    pub fn new(database: Database, route: RelayRoute, lease: Duration) -> Self {
        Self {
            id: RelayId(Uuid::now_v7()),
            database,
            route,
            lease,
            ready: AtomicBool::new(true),
            on_duty: AtomicBool::new(false),
        }
    }

    pub fn is_on_duty(&self) -> bool {
        self.on_duty.load(Relaxed)
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Relaxed);
    }

    pub async fn keep(&self) -> Infallible {
        loop {
            let (on_duty, _) = self.database.persist("leasing", |_| self.renew()).await;
            self.on_duty.store(on_duty, Relaxed);
            sleep(self.lease / 3).await;
        }
    }

    pub async fn leave(&self) {
        // Otherwise its row expires.
        let _ = LeaseTable(&self.database.db).remove(&[self.id]).await;
    }

    /// Returns whether this relay is on duty.
    async fn renew(&self) -> Result<bool, outbox_core::Error> {
        let table = LeaseTable(&self.database.db);
        let leases = table.read().await?;
        let dead = leases.relays.iter().filter(|relay| !relay.live);
        let gone = dead.map(|relay| relay.id);
        let gone = Vec::from_iter(gone.chain((!leases.debezium_owns).then_some(self.id)));
        if !gone.is_empty() {
            table.remove(&gone).await?;
        }
        if !leases.debezium_owns {
            return Ok(false);
        }
        let ready = self.ready.load(Relaxed);
        (table.announce(self.id, &self.route, ready, self.lease)).await?;
        let is_senior = |relay: &RelayRow| {
            relay.live && relay.ready && relay.route == self.route && relay.id < self.id
        };
        Ok(!leases.relays.iter().any(is_senior))
    }
}
