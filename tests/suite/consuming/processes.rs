//! Consumers that are killed, paused and terminated. Each is this test binary, started again.

use std::env;
use std::process::Command;
use std::time::Duration;

use outbox_core::Outbox;
use outbox_runtime::ParkedState::{Dead, Waiting};
use outbox_runtime::{Broker, Consumer, Relay};
use outbox_tests::{Backlog, Process, Proxy, connect, eventually};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::handlers::{self, Act, Script};
use super::{BACKOFF, Bench, GROUP};

const PLAN: &str = "OUTBOX_TEST_CONSUMER";

/// With this broker, the process relays its own database.
const LOCAL: &str = "local:";

/// Like `tier_tests!`, but with a plan in its environment the test is the consumer.
macro_rules! process_tests {
    ($broker:ident $engines:tt: $($name:ident),+ $(,)?) => {
        mod $broker {
            $(async fn $name(engine: outbox_tests::Engine) {
                match std::env::var(super::PLAN) {
                    Ok(plan) => super::consume(serde_json::from_str(&plan).unwrap()).await,
                    Err(_) => super::$name(super::Bench::$broker(engine).await).await,
                }
            })+
            outbox_tests::tier_tests!(faults $engines: $($name),+);
        }
    };
}

process_tests!(kafka [Postgres]: a_message_that_kills_the_process_dies_alone);
process_tests!(local [Postgres]: a_message_that_kills_the_process_dies_alone);
process_tests!(rabbitmq [Postgres, Mysql]:
    a_parked_message_that_kills_the_process_dies_alone,
    consumers_that_run_only_briefly_get_past_earlier_crashes,
    a_kill_before_the_commit_or_before_the_acknowledgement_leaves_one_effect,
    a_terminated_handler_finishes_within_the_grace_and_rolls_back_beyond_it,
    order_holds_when_the_active_consumer_dies_and_then_its_successor,
    a_paused_holder_is_evicted_and_repeats_nothing_when_it_wakes,
    a_message_that_kills_the_process_dies_alone,
);

#[derive(Clone, Serialize, Deserialize)]
struct Plan {
    database: String,
    broker: String,
    acts: Vec<(String, Act)>,
    grace: Duration,
    timeout: Duration,
}

impl Plan {
    fn new(bench: &Bench) -> Self {
        Self {
            database: bench.db.url().into(),
            broker: match (&bench.rabbit, &bench.kafka) {
                (Some(rabbit), _) => rabbit.url().into(),
                (_, Some(kafka)) => format!("{}?session.timeout.ms=4000", kafka.url()),
                _ => LOCAL.into(),
            },
            acts: Vec::new(),
            grace: Duration::from_secs(3600),
            timeout: Duration::from_secs(3600),
        }
    }

    fn with(mut self, name: &str, act: Act) -> Self {
        self.acts.push((name.into(), act));
        self
    }

    fn spawn(&self) -> Process {
        let this_test = std::thread::current().name().unwrap().to_owned();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([&this_test, "--exact", "--include-ignored", "--nocapture"]);
        Process::spawn(command.env(PLAN, serde_json::to_string(self).unwrap()))
    }

    async fn spawn_until(&self, line: &str) -> Process {
        let mut process = self.spawn();
        process.wait_for_line(line).await;
        process
    }
}

/// SIGTERM shuts it down, and SIGINT ends its stalls.
async fn consume(plan: Plan) {
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let mut interrupt = signal(SignalKind::interrupt()).unwrap();
    let script = Script::default();
    plan.acts
        .iter()
        .for_each(|(name, act)| script.set(name, act.clone()));
    let outbox = Outbox::new(connect(&plan.database, 8).await);
    let broker = Broker::connect(&plan.broker).await.unwrap();
    let consumer = Consumer::builder(GROUP, &outbox, &broker)
        .handlers(handlers::usual())
        .state(script.clone())
        .retry_backoff(BACKOFF, BACKOFF)
        .max_attempts(2)
        .handler_timeout(plan.timeout)
        .shutdown_grace(plan.grace);
    let consumer = consumer.start().await.unwrap();
    let relay = Relay::builder(&outbox, &broker).allow_unrouted("stock.#");
    let _relay = match plan.broker == LOCAL {
        true => Some(relay.lease(Duration::from_secs(2)).start().await.unwrap()),
        false => None,
    };
    println!("has joined");
    tokio::spawn(async move {
        interrupt.recv().await;
        plan.acts.iter().for_each(|(name, _)| script.clear(name));
    });
    terminate.recv().await;
    let mut ending = std::pin::pin!(consumer.shutdown());
    let begun = futures_util::FutureExt::now_or_never(&mut ending);
    println!("is stopping");
    match begun {
        Some(ended) => ended.unwrap(),
        None => ending.await.unwrap(),
    }
}

async fn assert_rows(bench: &Bench, count: i64) {
    for table in ["effects", "processed_events", "outbox_events"] {
        assert_eq!(bench.db.count(table).await, count, "{table}");
    }
}

async fn a_kill_before_the_commit_or_before_the_acknowledgement_leaves_one_effect(bench: Bench) {
    bench.send_all(&["a1"]).await;
    let plan = Plan::new(&bench).with("a1", Act::Stall);
    plan.spawn_until("stalling in a1").await.kill();
    assert_rows(&bench, 0).await;

    let link = Proxy::to(&plan.broker).await;
    let plan = Plan {
        broker: link.url().into(),
        ..plan
    };
    let mut second = plan.spawn_until("stalling in a1").await;
    link.strand();
    second.interrupt();
    bench.expect("a", &["a1"]).await;
    second.kill();
    link.cut();
    let redelivery = async || bench.broker.queue(GROUP).await.unwrap().unwrap().depth == 1;
    eventually("the message is back in its queue", redelivery).await;

    let _third = bench.consumer().await;
    bench.send_all(&["a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    assert_rows(&bench, 2).await;
}

async fn a_terminated_handler_finishes_within_the_grace_and_rolls_back_beyond_it(bench: Bench) {
    bench.send_all(&["a1"]).await;
    let plan = Plan::new(&bench).with("a1", Act::Stall);
    let hasty = Plan {
        grace: BACKOFF,
        ..plan.clone()
    };
    let mut first = hasty.spawn_until("stalling in a1").await;
    first.terminate();
    assert!(first.wait().await.success());
    assert_rows(&bench, 0).await;

    let mut second = plan.spawn_until("stalling in a1").await;
    second.terminate();
    second.wait_for_line("is stopping").await;
    second.interrupt();
    assert!(second.wait().await.success());
    assert_rows(&bench, 1).await;
    assert_eq!(bench.broker.queue(GROUP).await.unwrap().unwrap().depth, 0);
}

async fn order_holds_when_the_active_consumer_dies_and_then_its_successor(bench: Bench) {
    Backlog::new(10, 40).insert(&bench.producer).await;
    let plan = Plan::new(&bench);
    let mut first = plan
        .clone()
        .with("k35", Act::Stall)
        .spawn_until("stalling")
        .await;
    let mut second = plan
        .with("k320", Act::Stall)
        .spawn_until("has joined")
        .await;
    first.kill();
    second.wait_for_line("stalling").await;
    let _third = bench.consumer().await;
    second.kill();
    bench.expect_backlog(10, 40).await;
}

async fn a_paused_holder_is_evicted_and_repeats_nothing_when_it_wakes(bench: Bench) {
    bench.send_all(&["a1", "a2", "a3"]).await;
    bench.wait_until_published().await;
    let plan = Plan::new(&bench).with("a1", Act::Stall);
    let link = Proxy::to(&plan.broker).await;
    let plan = Plan {
        broker: link.url().into(),
        timeout: Duration::from_secs(3),
        ..plan
    };
    let mut paused = plan.spawn_until("stalling in a1").await;
    paused.pause();
    // The broker gives the same messages to the next member, while this one has their key locked.
    link.cut();
    let _successor = bench.consumer().await;
    bench.expect("a", &["a1", "a2", "a3"]).await;

    paused.interrupt();
    paused.resume();
    bench.send_all(&["a4"]).await;
    bench.expect("a", &["a1", "a2", "a3", "a4"]).await;
    paused.terminate();
    assert!(paused.wait().await.success());
    bench.wait_for_parked(&[]).await;
    assert_rows(&bench, 4).await;
}

async fn consumers_that_run_only_briefly_get_past_earlier_crashes(bench: Bench) {
    const LIFE: Duration = Duration::from_secs(1);
    bench.send_all(&["a1"]).await;
    let plan = Plan::new(&bench).with("a1", Act::Stall);
    for _ in 0..2 {
        plan.spawn_until("stalling in a1").await.kill();
    }
    eventually("one of them applies the message", async || {
        let consumer = bench.consumer().await;
        tokio::time::sleep(LIFE).await;
        consumer.shutdown().await.unwrap();
        bench.db.count("effects").await == 1
    })
    .await;
}

async fn a_parked_message_that_kills_the_process_dies_alone(bench: Bench) {
    bench.script.set("k01", Act::FailForGood);
    let consumer = bench.consumer().await;
    Backlog::new(1, 3).insert(&bench.producer).await;
    let dead = bench.wait_for_parked(&[Dead, Waiting, Waiting]).await;
    consumer.shutdown().await.unwrap();
    bench.admin().retry_parked(dead[0].id).await.unwrap();

    let plan = Plan::new(&bench).with("k02", Act::KillTheProcess);
    let mut process = plan.spawn();
    eventually("the message is dead", async || {
        if !process.is_running() {
            process = plan.spawn();
        }
        bench
            .parked()
            .await
            .iter()
            .any(|message| message.state == Dead)
    })
    .await;
    let parked = bench.wait_for_parked(&[Dead, Waiting]).await;
    assert!(
        parked[0]
            .last_error
            .as_ref()
            .unwrap()
            .contains("the process ended")
    );
    assert_eq!(bench.effects_of("k0").await, ["k01"]);
}

async fn a_message_that_kills_the_process_dies_alone(bench: Bench) {
    let plan = Plan::new(&bench).with("k01", Act::KillTheProcess);
    let producer = match plan.broker == LOCAL {
        true => &bench.db,
        false => &bench.producer,
    };
    Backlog::new(3, 2).insert(producer).await;
    bench.wait_until_published().await;
    let (mut process, mut deaths) = (plan.spawn(), 0);
    eventually("the message is dead", async || {
        if !process.is_running() {
            (process, deaths) = (plan.spawn(), deaths + 1);
        }
        bench
            .parked()
            .await
            .iter()
            .any(|message| message.state == Dead)
    })
    .await;

    bench.expect("k1", &["k11", "k12"]).await;
    bench.expect("k2", &["k21", "k22"]).await;
    eventually("only its key is parked", async || {
        bench.parked().await.len() == 2
    })
    .await;
    let dead = bench.parked().await.remove(0);
    assert_eq!((dead.state, &*dead.aggregate_id), (Dead, "k0"));
    assert!(dead.last_error.unwrap().contains("the process ended"));
    assert_eq!(deaths, 4, "two to be suspected, and two attempts");
}
