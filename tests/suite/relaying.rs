//! The relay, from rows to an ordinary AMQP client.

mod draining;
mod wire;

use outbox_core::Outbox;
use outbox_runtime::{Broker, Relay, RelayBuilder};
use outbox_tests::{EXCHANGE, Engine, Received, TestDb, TestRabbit, eventually_equals};

/// The queue that [`Bench::new`] binds to every topic of `Order`.
const QUEUE: &str = "orders";

/// A migrated database and a virtual host.
struct Bench {
    db: TestDb,
    rabbit: TestRabbit,
    outbox: Outbox,
}

impl Bench {
    async fn new(engine: Engine) -> Self {
        Self::on(TestDb::new(engine).await, TestRabbit::new().await).await
    }

    async fn on(db: TestDb, rabbit: TestRabbit) -> Self {
        let outbox = Outbox::new(db.connect().await);
        outbox.migrate().await.unwrap();
        rabbit.subscribe(QUEUE, EXCHANGE, "order.#").await;
        Self { db, rabbit, outbox }
    }

    async fn builder(&self) -> RelayBuilder {
        let broker = Broker::connect(self.rabbit.url()).await.unwrap();
        Relay::builder(&self.outbox, &broker)
    }

    async fn relay(&self) -> Relay {
        self.builder().await.start().await.unwrap()
    }

    async fn pending(&self) -> i64 {
        self.db
            .count("outbox_events WHERE published_at IS NULL")
            .await
    }

    async fn wait_for_pending(&self, count: i64) {
        eventually_equals("the pending events", count, async || self.pending().await).await;
    }

    async fn wait_for_held_keys(&self, count: i64) {
        let held = async || self.db.count("outbox_held_keys").await;
        eventually_equals("the held keys", count, held).await;
    }

    /// What the queue has once nothing is pending.
    async fn arrivals(&self) -> Vec<Received> {
        self.wait_for_pending(0).await;
        self.rabbit.drain(QUEUE).await
    }
}
