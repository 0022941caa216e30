//! A service with its dashboard nested in a router, and rows for its pages to show.

use std::time::Duration;

use outbox_core::Outbox;
use outbox_runtime::{Access, Broker, Consumer, Monitor, Relay};
use outbox_tests::{Engine, TestDb};
use serde_json::json;
use uuid::Uuid;

use super::http::{Answer, curl, get, serve};
use crate::consuming::handlers::{self, Script};
use crate::operating::migrated;

pub const MARKUP: &str = "<img src=x onerror=alert(1)>";

pub struct Scene {
    pub db: TestDb,
    pub outbox: Outbox,
    pub script: Script,
    pub url: String,
}

pub fn id(number: u128) -> Uuid {
    Uuid::from_u128(number)
}

#[track_caller]
pub fn assert_shows(page: &str, wanted: &[&str]) {
    for words in wanted {
        assert!(page.contains(words), "wanted {words:?}: {page}");
    }
}

impl Scene {
    /// Its dashboard knows of no relay or consumer, as that of `outbox dashboard` does not.
    pub async fn new(engine: Engine) -> Self {
        let (db, outbox) = migrated(engine, "orders").await;
        handlers::create_effects(&db).await;
        let monitor = Monitor::new(&outbox);
        let app = |address| {
            axum::Router::new().nest("/ops/outbox", monitor.dashboard(Access::local(address)))
        };
        Self {
            url: serve(app).await + "/ops/outbox",
            script: Script::default(),
            db,
            outbox,
        }
    }

    /// The group `stock`, whose messages die at their first failure, and a relay.
    pub async fn start(&self) -> (Consumer, Relay) {
        let broker = Broker::connect("local:").await.unwrap();
        let group = Consumer::builder("stock", &self.outbox, &broker).handlers(handlers::usual());
        let consumer = group.max_attempts(1).state(self.script.clone()).start();
        let consumer = consumer.await.unwrap();
        let relay = Relay::builder(&self.outbox, &broker).allow_unrouted("stock.#");
        let relay = relay.poll_interval(Duration::from_millis(50)).start();
        (consumer, relay.await.unwrap())
    }

    pub async fn write(&self, number: u128, aggregate_type: &str, key: &str, payload: &str) {
        self.db.execute(&format!(
            "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload, headers) \
             VALUES ('{}', '{aggregate_type}', '{key}', 'Changed', '{payload}', '{{\"tenant\":\"{MARKUP}\"}}')",
            id(number)
        )).await;
    }

    /// Dead messages from another service, for the keys `d1` and so on. Each is caused by the one before.
    pub async fn add_dead(&self, numbers: impl Iterator<Item = u128>, handler: &str, error: &str) {
        let row = |n| {
            let envelope = json!({"headers": {"tenant": "north"}, "attributes": {
                "id": id(n), "source": "shop", "aggregatetype": "Order", "subject": format!("d{n}"), "type": "Changed",
                "time": "2025-01-01T00:00:00Z", "correlationid": "import-7", "causationid": id(n - 1),
            }});
            let payload = match self.db.engine() {
                Engine::Sqlite => "CAST('{\"n\":1}' AS BLOB)",
                _ => "'{\"n\":1}'",
            };
            format!(
                "('stock', '{}', 'Order', 'd{n}', 'Changed', 'dead', 10, '{handler}', '{error}', '{envelope}', {payload})",
                id(n)
            )
        };
        self.db.execute(&format!(
            "INSERT INTO outbox_parked_messages (consumer_group, event_id, aggregate_type, aggregate_id, event_type, \
             state, attempts, handler, last_error, envelope, payload) VALUES {}",
            Vec::from_iter(numbers.map(row)).join(", ")
        )).await;
    }

    pub async fn get(&self, query: &str) -> Answer {
        get(&format!("{}?{query}", self.url)).await
    }

    pub async fn post(&self, form: &str) -> Answer {
        curl(&self.url, &["--data-raw", form]).await
    }

    /// The page's HTML, which must not hold the markup of any event or error.
    pub async fn page(&self, query: &str) -> String {
        let answer = self.get(query).await;
        assert!(
            answer.status == 200 && !answer.body.contains("<img src=x"),
            "{query}: {answer:?}"
        );
        answer.body
    }
}
