//! One run's database and its quorum queue, topic or stream, and the watch on that.

use std::collections::HashMap;
use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, BasicQosOptions};
use outbox_runtime::Broker;
use outbox_tests::{Engine, PATIENCE, Process, TestDb, TestKafka, TestRabbit, soon};

use crate::contender::Contender;
use crate::event::{OrderChanged, Shape};
use crate::figures::Figures;
use crate::kafka::Topic;
use crate::nats::Stream;

pub const GROUP: &str = "bench";

pub struct Stage {
    pub db: TestDb,
    sink: Sink,
}

enum Sink {
    Queue(Box<TestRabbit>),
    Topic(Box<Topic>),
    Stream(Box<Stream>),
}

impl Stage {
    pub async fn new(engine: Engine) -> Self {
        Self::on(TestDb::new(engine).await, TestRabbit::new().await).await
    }

    pub async fn on(db: TestDb, rabbit: TestRabbit) -> Self {
        let broker = Broker::connect(rabbit.url()).await.expect("the broker");
        broker
            .declare_group(GROUP, ["Order"])
            .await
            .expect("the queue");
        Self {
            db,
            sink: Sink::Queue(rabbit.into()),
        }
    }

    pub async fn kafka() -> Self {
        Self {
            db: TestDb::new(Engine::Postgres).await,
            sink: Sink::Topic(Topic::new().await.into()),
        }
    }

    pub async fn nats() -> Self {
        let stage = Self {
            db: TestDb::new(Engine::Postgres).await,
            sink: Sink::Stream(Stream::new().await.into()),
        };
        let broker = stage.broker().await;
        broker
            .declare_group(GROUP, ["Order"])
            .await
            .expect("the stream");
        stage
    }

    pub fn topics(&self) -> &TestKafka {
        match &self.sink {
            Sink::Topic(topic) => &topic.kafka,
            _ => panic!("this stage has no Kafka"),
        }
    }

    pub async fn depth(&self) -> u32 {
        match &self.sink {
            Sink::Queue(rabbit) => rabbit.depth(GROUP).await as u32,
            Sink::Topic(topic) => topic.depth(),
            Sink::Stream(stream) => stream.nats.stored().await as u32,
        }
    }

    fn url(&self) -> &str {
        match &self.sink {
            Sink::Queue(rabbit) => rabbit.url(),
            Sink::Topic(topic) => topic.kafka.url(),
            Sink::Stream(stream) => stream.server.url(),
        }
    }

    pub async fn broker(&self) -> Broker {
        Broker::connect(self.url()).await.expect("the broker")
    }

    pub fn start(&self, command: &mut Command) -> Process {
        Process::spawn(
            command
                .env("DATABASE_URL", self.db.url())
                .env("BROKER_URL", self.url()),
        )
    }

    pub async fn run(&self, command: &mut Command) {
        let mut process = self.start(command);
        assert!(process.wait().await.success(), "{}", process.output());
    }

    pub async fn load(&self, contender: Contender, shape: Shape) {
        self.run(contender.command("load").args(shape.arguments()))
            .await;
        if self.db.engine() == Engine::Postgres {
            // Or the load's writes would be paid for during the run.
            self.db.execute("CHECKPOINT").await;
        }
    }

    /// The rate at which the queue fills, until it has `events` or the time is up.
    pub async fn fill_rate(&self, events: u32, limit: Duration) -> f64 {
        rate(events, limit, async || self.depth().await).await
    }

    /// Consumes this many events, and counts those that skip one of their key's, and repeats.
    pub async fn consume(&self, events: u32, mut each: impl FnMut(&OrderChanged)) -> Faults {
        let mut order = Order::default();
        let mut see = |payload: &[u8]| {
            let event = serde_json::from_slice(payload).expect("our payload");
            each(&event);
            order.see(event.key, event.n);
        };
        match &self.sink {
            Sink::Queue(rabbit) => take(rabbit, events, &mut see).await,
            Sink::Topic(topic) => topic.read(events, &mut see),
            Sink::Stream(stream) => stream.read(events, &mut see).await,
        }
        order.faults
    }
}

async fn take(rabbit: &TestRabbit, events: u32, mut each: impl FnMut(&[u8])) {
    let connection = rabbit.connect().await;
    let channel = connection.create_channel().await.expect("a channel");
    channel
        .basic_qos(1000, BasicQosOptions::default())
        .await
        .expect("a prefetch");
    let consuming = channel.basic_consume(
        GROUP.into(),
        "".into(),
        Default::default(),
        Default::default(),
    );
    let mut deliveries = consuming.await.expect("a consumer");
    for count in 1..=events {
        let delivery = soon("the next event", deliveries.next()).await;
        let delivery = delivery.expect("the queue exists").expect("a delivery");
        each(&delivery.data);
        if count % 250 == 0 || count == events {
            delivery
                .ack(BasicAckOptions { multiple: true })
                .await
                .expect("an acknowledgement");
        }
    }
}

/// How fast `count` rises, from when it first does, so that starting up is left out.
pub async fn rate(goal: u32, limit: Duration, mut count: impl AsyncFnMut() -> u32) -> f64 {
    let began = Instant::now();
    let mut first: Option<(u32, Instant)> = None;
    loop {
        let (now, at) = (count().await, Instant::now());
        match first {
            Some((then, since)) if now >= goal || at - since > limit => {
                return f64::from(now - then) / (at - since).as_secs_f64();
            }
            None if now > 0 => first = Some((now, at)),
            None => assert!(at - began < PATIENCE, "nothing arrives"),
            Some(_) => {}
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// With the expected number of events seen, none of these means that none was lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    pub early: u32,
    pub late_or_repeated: u32,
}

impl Faults {
    pub fn report(self, name: &str, figures: &mut Figures) {
        figures.add(format!("{name}, early"), self.early.into(), "events", None);
        figures.add(
            format!("{name}, late or repeated"),
            self.late_or_repeated.into(),
            "events",
            None,
        );
    }
}

#[derive(Default)]
pub struct Order {
    last: HashMap<u32, u32>,
    pub faults: Faults,
}

impl Order {
    pub fn see(&mut self, key: u32, n: u32) {
        let last = self.last.entry(key).or_default();
        self.faults.early += u32::from(n > *last + 1);
        self.faults.late_or_repeated += u32::from(n <= *last);
        *last = n.max(*last);
    }
}
