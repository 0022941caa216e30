//! `local:` in several processes on one database. Each has a pool, a broker and a relay of its own.

use std::time::Duration;

use outbox_core::{Handlers, Outbox};
use outbox_runtime::{Admin, Broker, Consumer, Relay};
use outbox_tests::{Backlog, Engine, TestDb, engine_tests, eventually_equals, local_tests};

use super::handlers::{Changed, Named, Script, create_effects};
use crate::operating::{migrated, on};

engine_tests!(each_group_gets_every_event_even_while_its_process_is_down);
local_tests!(a_relay_with_other_groups_on_other_databases_is_refused);

struct Service {
    consumer: Consumer,
    relay: Relay,
}

impl Service {
    /// The group's effects are named as `billing:k1`.
    async fn start(
        group: &'static str,
        events: &TestDb,
        inbox: &TestDb,
    ) -> Result<Self, outbox_runtime::Error> {
        let broker = Broker::connect("local:").await?;
        let [events, inbox] = [events.connect().await, inbox.connect().await].map(Outbox::new);
        let handlers = Handlers::new().with(Named::<Changed>::new("count", group));
        let consumer = Consumer::builder(group, &inbox, &broker).handlers(handlers);
        let consumer = consumer.state(Script::default()).start().await?;
        let relay = Relay::builder(&events, &broker)
            .allow_unrouted("stock.#")
            .poll_interval(Duration::from_millis(20));
        Ok(Self {
            consumer,
            relay: relay.start().await?,
        })
    }

    async fn stop(self) {
        self.relay.shutdown().await.unwrap();
        self.consumer.shutdown().await.unwrap();
    }
}

const KEYS: usize = 12;

async fn expect(db: &TestDb, group: &str, per_key: usize) {
    let effects = format!("effects WHERE name LIKE '{group}%'");
    let count = async || db.count(&effects).await as usize;
    eventually_equals(group, KEYS * per_key, count).await;
    for key in 0..KEYS {
        let names = format!("SELECT name FROM {effects} AND order_id = 'k{key}' ORDER BY seq");
        let in_order = Vec::from_iter((1..=per_key).map(|n| format!("{group}k{key}{n}")));
        assert_eq!(db.column::<String>(&names).await, in_order);
    }
}

async fn each_group_gets_every_event_even_while_its_process_is_down(engine: Engine) {
    let (db, outbox) = migrated(engine, "shop").await;
    create_effects(&db).await;
    let _billing = Service::start("billing", &db, &db).await.unwrap();
    let shipping = Service::start("shipping", &db, &db).await.unwrap();
    let shared = async || {
        let relays = Admin::new(&outbox).relays().await.unwrap();
        Vec::from_iter(relays.iter().map(|relay| relay.partitions))
    };
    eventually_equals("the relays' shares", [16, 16], shared).await;
    let write = async |numbers| {
        let backlog = Backlog::new(KEYS, 0);
        Backlog { numbers, ..backlog }.insert(&db).await;
    };

    write(1..=3).await;
    expect(&db, "billing", 3).await;
    expect(&db, "shipping", 3).await;
    shipping.stop().await;
    write(4..=6).await;
    expect(&db, "billing", 6).await;
    let shipping = Service::start("shipping", &db, &db).await.unwrap();
    write(7..=8).await;

    expect(&db, "billing", 8).await;
    expect(&db, "shipping", 8).await;

    on(&db, "group remove shipping --yes")
        .await
        .fails_with("still has a consumer");
    shipping.stop().await;
    write(9..=9).await;
    expect(&db, "billing", 9).await;
    let pending = async || db.count("outbox_events WHERE published_at IS NULL").await;
    eventually_equals("the pending events", 0, pending).await;
    assert_eq!(
        db.count("outbox_parked_messages WHERE consumer_group = 'shipping'")
            .await,
        KEYS as i64
    );
    on(&db, "group remove shipping --yes").await.ok();
    write(10..=10).await;
    expect(&db, "billing", 10).await;
    eventually_equals("the parked messages", 0, async || {
        db.count("outbox_parked_messages").await
    })
    .await;
}

async fn a_relay_with_other_groups_on_other_databases_is_refused() {
    let (orders, _) = migrated(Engine::Sqlite, "orders").await;
    let (others, _) = migrated(Engine::Sqlite, "others").await;
    let _first = Service::start("billing", &orders, &others).await.unwrap();
    let _replica = Service::start("billing", &orders, &others).await.unwrap();

    let refused = Service::start("shipping", &orders, &others).await;

    let error = refused.err().expect("a refusal").to_string();
    assert!(
        error.contains("billing") && error.contains("shipping"),
        "{error}"
    );
}
