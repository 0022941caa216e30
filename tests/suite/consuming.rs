//! The consumer, from a producer's rows to effects in the group's database.

pub(crate) mod auditing;
mod backlog;
mod batches;
mod conformance;
mod context;
pub(crate) mod deploys;
mod erasing;
mod failing;
mod foreign;
pub(crate) mod handlers;
mod isolation;
mod late;
mod monolith;
mod outages;
mod plans;
mod policies;
mod postponing;
mod processes;
mod sessions;
mod shards;
mod starting;

use std::time::Duration;

use handlers::Script;
use outbox_core::{Migrations, Outbox};
use outbox_runtime::{
    Admin, Broker, Consumer, ConsumerBuilder, ParkedFilter, ParkedMessage, ParkedState, Relay,
};
use outbox_tests::{
    Engine, Server, ServerKind, TestDb, TestKafka, TestRabbit, eventually, eventually_equals,
};
use uuid::Uuid;

pub const GROUP: &str = "stock";

/// Short enough for a test to sit through several attempts.
const BACKOFF: Duration = Duration::from_millis(20);

/// A producer with a running relay, a broker with the group's queue, and the group's database.
pub struct Bench {
    pub db: TestDb,
    pub outbox: Outbox,
    pub script: Script,
    pub broker: Broker,
    pub producer: TestDb,
    pub relay: Relay,
    rabbit: Option<TestRabbit>,
    pub kafka: Option<TestKafka>,
    pub nats: Option<Server>,
}

impl Bench {
    pub async fn local(engine: Engine) -> Self {
        Self::on(TestDb::new(engine).await, None).await
    }

    pub async fn rabbitmq(engine: Engine) -> Self {
        Self::on(TestDb::new(engine).await, Some(TestRabbit::new().await)).await
    }

    pub async fn kafka(engine: Engine) -> Self {
        Self::on_kafka(engine, TestKafka::shared()).await
    }

    pub async fn nats(engine: Engine) -> Self {
        let server = Server::start(ServerKind::Nats).await;
        let bench = Self::at(TestDb::new(engine).await, server.url()).await;
        Self {
            nats: Some(server),
            ..bench
        }
    }

    pub async fn kafka_with(engine: Engine, partitions: i32) -> Self {
        let kafka = TestKafka::shared();
        kafka.create("Order", partitions).await;
        Self::on_kafka(engine, kafka).await
    }

    async fn on_kafka(engine: Engine, kafka: TestKafka) -> Self {
        let bench = Self::at(TestDb::new(engine).await, kafka.url()).await;
        Self {
            kafka: Some(kafka),
            ..bench
        }
    }

    async fn on(db: TestDb, rabbit: Option<TestRabbit>) -> Self {
        let bench = Self::at(db, rabbit.as_ref().map_or("local:", TestRabbit::url)).await;
        Self { rabbit, ..bench }
    }

    pub async fn at(db: TestDb, url: &str) -> Self {
        let broker = Broker::connect(url).await.unwrap();
        broker.declare_group(GROUP, ["Order"]).await.unwrap();
        Self::undeclared(db, broker).await
    }

    pub async fn undeclared(db: TestDb, broker: Broker) -> Self {
        let outbox = Outbox::new(db.connect().await);
        outbox.migrate().await.unwrap();
        handlers::create_effects(&db).await;

        let producer = TestDb::new(Engine::Sqlite).await;
        let source = Outbox::new(producer.connect().await);
        Migrations::new()
            .service("orders")
            .run(&source)
            .await
            .unwrap();
        let relay = Relay::builder(&source, &broker).poll_interval(BACKOFF);
        Self {
            db,
            outbox,
            script: Script::default(),
            relay: relay.start().await.unwrap(),
            broker,
            producer,
            rabbit: None,
            kafka: None,
            nats: None,
        }
    }

    /// A member of the group with no handlers yet.
    fn member(&self) -> ConsumerBuilder {
        self.member_on(&self.broker)
    }

    fn member_on(&self, broker: &Broker) -> ConsumerBuilder {
        Consumer::builder(GROUP, &self.outbox, broker)
            .state(self.script.clone())
            .retry_backoff(BACKOFF, BACKOFF * 4)
    }

    pub fn builder(&self) -> ConsumerBuilder {
        self.builder_on(&self.broker)
    }

    pub fn builder_on(&self, broker: &Broker) -> ConsumerBuilder {
        self.member_on(broker).handlers(handlers::usual())
    }

    pub async fn consumer(&self) -> Consumer {
        self.builder().start().await.unwrap()
    }

    pub async fn send(&self, event: &Sent) {
        let Sent {
            id,
            key,
            event_type,
            version,
            payload,
        } = event;
        let insert = format!(
            "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, event_version, payload) \
             VALUES ('{id}', 'Order', '{key}', '{event_type}', {version}, '{payload}')"
        );
        self.producer.execute(&insert).await;
    }

    /// Sends a `Changed` for each name, such as `a1` for number 1 of the key `a`.
    pub async fn send_all(&self, names: &[&str]) {
        for name in names {
            self.send(&changed(name)).await;
        }
    }

    pub async fn wait_until_published(&self) {
        let pending = "outbox_events WHERE published_at IS NULL";
        eventually_equals("pending", 0, async || self.producer.count(pending).await).await;
    }

    /// The names of the events that took effect, in the order in which they did.
    async fn effects(&self, condition: &str) -> Vec<String> {
        let query = format!("SELECT name FROM effects WHERE {condition} ORDER BY seq");
        self.db.column(&query).await
    }

    pub async fn effects_of(&self, key: &str) -> Vec<String> {
        self.effects(&format!("order_id = '{key}'")).await
    }

    /// Waits for as many effects of the key as there are names, and compares them.
    pub async fn expect(&self, key: &str, names: &[&str]) {
        let description = format!("{names:?} take effect");
        let enough = async || self.effects_of(key).await.len() >= names.len();
        eventually(&description, enough).await;
        assert_eq!(self.effects_of(key).await, names);
    }

    /// Waits for the effects of a [`Backlog`](outbox_tests::Backlog): once each, and in order.
    pub async fn expect_backlog(&self, keys: usize, per_key: usize) {
        let enough = async || self.db.count("effects").await >= (keys * per_key) as i64;
        eventually("the backlog takes effect", enough).await;
        for key in (0..keys).map(|key| format!("k{key}")) {
            let names = (1..=per_key).map(|n| format!("{key}{n}"));
            assert_eq!(self.effects_of(&key).await, Vec::from_iter(names));
        }
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&self.outbox)
    }

    async fn parked(&self) -> Vec<ParkedMessage> {
        let all = ParkedFilter::new().limit(1000);
        self.admin().parked(&all).await.unwrap().messages
    }

    /// Waits until the parked messages are in these states, oldest first.
    pub async fn wait_for_parked(&self, states: &[ParkedState]) -> Vec<ParkedMessage> {
        let mut parked = Vec::new();
        eventually_equals("the parked messages", states, async || {
            parked = self.parked().await;
            Vec::from_iter(parked.iter().map(|message| message.state))
        })
        .await;
        parked
    }
}

/// An event of an `Order`. Sending it twice makes a duplicate.
#[derive(Clone)]
pub struct Sent {
    id: Uuid,
    key: String,
    event_type: &'static str,
    version: u32,
    payload: String,
}

pub fn changed(name: &str) -> Sent {
    let (key, n) = name.split_at(1);
    Sent {
        id: Uuid::new_v4(),
        key: key.into(),
        event_type: "Changed",
        version: 1,
        payload: format!(r#"{{"n":{n}}}"#),
    }
}
