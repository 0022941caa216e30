//! The relay, from rows to an ordinary AMQP client.

mod clusters;
mod crashes;
mod draining;
mod holding;
mod hosts;
mod limits;
mod outages;
pub(crate) mod plans;
mod pooler;
mod sessions;
mod sharing;
mod wire;

use std::ops::RangeInclusive;
use std::process::Command;

use outbox_core::Outbox;
use outbox_runtime::{Broker, Part, Relay, RelayBuilder};
use outbox_tests::{
    Backlog, EXCHANGE, Engine, Logs, Received, TestDb, TestRabbit, assert_each_key_in_order,
    eventually, eventually_equals, program,
};

/// The queue that [`Bench::new`] binds to every topic of `Order`.
pub(crate) const QUEUE: &str = "orders";

/// A migrated database and a virtual host.
pub(crate) struct Bench {
    pub db: TestDb,
    pub rabbit: TestRabbit,
    pub outbox: Outbox,
}

impl Bench {
    pub async fn new(engine: Engine) -> Self {
        Self::on(TestDb::new(engine).await, TestRabbit::new().await).await
    }

    pub async fn on(db: TestDb, rabbit: TestRabbit) -> Self {
        let outbox = Outbox::new(db.connect().await);
        outbox.migrate().await.unwrap();
        rabbit.subscribe(QUEUE, EXCHANGE, "order.#").await;
        Self { db, rabbit, outbox }
    }

    pub async fn builder(&self) -> RelayBuilder {
        self.builder_to(self.rabbit.url()).await
    }

    async fn builder_to(&self, broker_url: &str) -> RelayBuilder {
        Relay::builder(&self.outbox, &Broker::connect(broker_url).await.unwrap())
    }

    /// `outbox relay`, with both URLs in its environment.
    pub fn command(&self) -> Command {
        let mut command = program("outbox");
        command
            .arg("relay")
            .env("DATABASE_URL", self.db.url())
            .env("BROKER_URL", self.rabbit.url());
        command
    }

    /// Commits the events with these numbers for each key.
    pub async fn write(&self, keys: usize, numbers: RangeInclusive<usize>) {
        let backlog = Backlog {
            numbers,
            ..Backlog::new(keys, 0)
        };
        backlog.insert(&self.db).await;
    }

    pub async fn wait_for_published(&self, at_least: usize) {
        let published = "outbox_events WHERE published_at IS NOT NULL";
        let enough = async || self.db.count(published).await >= at_least as i64;
        eventually(&format!("{at_least} events are published"), enough).await;
    }

    /// Waits until this many relays have all of the partitions, in even shares.
    pub async fn wait_for_shares(&self, relays: usize) {
        let shares = "SELECT COUNT(*) FROM outbox_leases JOIN outbox_relays ON id = relay_id \
                      GROUP BY relay_id ORDER BY 1";
        let even: Vec<_> = (0..relays).map(|n| ((32 + n) / relays) as i64).collect();
        eventually_equals("the shares", even, async || {
            self.db.column::<i64>(shares).await
        })
        .await;
    }

    async fn relay(&self) -> Relay {
        self.builder().await.start().await.unwrap()
    }

    pub async fn pending(&self) -> i64 {
        self.db
            .count("outbox_events WHERE published_at IS NULL")
            .await
    }

    pub async fn wait_for_pending(&self, count: i64) {
        eventually_equals("the pending events", count, async || self.pending().await).await;
    }

    pub async fn wait_for_held_keys(&self, count: i64) {
        let held = async || self.db.count("outbox_held_keys").await;
        eventually_equals("the held keys", count, held).await;
    }

    /// What the queue has once nothing is pending.
    async fn arrivals(&self) -> Vec<Received> {
        self.wait_for_pending(0).await;
        self.rabbit.drain(QUEUE).await
    }

    /// Asserts that each key's events arrive in order, and gives the number of duplicates.
    pub async fn all_arrive(&self, keys: usize, per_key: usize) -> usize {
        assert_each_key_in_order(&self.arrivals().await, keys, per_key)
    }
}

/// Waits until the relay's health names this part, and gives the reason.
pub async fn problem(relay: &Relay, part: Part) -> String {
    let mut reason = None;
    eventually(&format!("health names the {part}"), async || {
        let health = relay.health();
        let problem = health.problems().iter().find(|found| found.part == part);
        reason = problem.map(|problem| problem.reason.clone());
        reason.is_some()
    })
    .await;
    reason.unwrap()
}

pub async fn recovery(relay: &Relay) {
    eventually_equals("the health", "ok", async || relay.health().to_string()).await;
}

/// How many lines say that trouble with this part began, and how many that it ended.
fn logged(part: Part) -> (usize, usize) {
    let count = |text: String| Logs::capture().containing(&text).len();
    (
        count(format!("the relay is waiting for the {part}")),
        count(format!("the relay has the {part} back")),
    )
}
