//! Handlers whose transactions begin late, and handlers with a concurrency of their own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use outbox_core::{
    Batch, HandlerError, Handlers, Metadata, Outbox, State, UnitOfWork, event_handler, handlers_in,
};
use outbox_runtime::ParkedState::{Dead, Retrying};
use outbox_runtime::{Consumer, ConsumerBuilder};
use outbox_tests::{Backlog, Engine, engine_tests, eventually, eventually_equals, tier_tests};
use tokio::sync::watch;

use super::handlers::{Act, Changed, Closed, Named, Script};
use super::{BACKOFF, Bench, GROUP, Sent, changed};

engine_tests!(
    late_calls_hold_no_connection_and_leave_other_handlers_their_slots,
    a_duplicate_makes_no_call_and_a_failure_keeps_the_order,
    a_retry_is_claimed_for_as_long_as_its_call_may_take,
);
engine_tests!([Postgres, Mysql]:
    a_handler_keeps_to_its_own_concurrency,
    slow_batches_leave_other_handlers_their_connections,
    retries_of_a_batch_handler_leave_other_handlers_their_slots,
);
tier_tests!(brokers [Postgres, Mysql]:
    a_backlog_for_a_slow_handler_does_not_keep_other_events_in_the_broker,
    a_call_that_is_parked_while_it_runs_is_not_made_again,
);
tier_tests!(brokers:
    of_two_instances_that_made_the_call_one_commits,
    a_call_is_not_made_again_when_its_shard_moves,
    the_prefetch_of_a_group_never_falls,
);
tier_tests!(databases: a_late_batch_is_claimed_for_its_wait_behind_other_batches_too);

const CONCURRENCY: usize = 30;

/// A service that answers only so many calls until it is opened.
#[derive(Clone)]
struct Gateway {
    calls: Arc<Mutex<Vec<String>>>,
    answers: watch::Sender<usize>,
}

impl Gateway {
    fn new(is_open: bool) -> Self {
        Self::answering(if is_open { usize::MAX } else { 0 })
    }

    fn answering(count: usize) -> Self {
        Self {
            calls: Arc::default(),
            answers: watch::Sender::new(count),
        }
    }

    async fn call(&self, event: &Changed, meta: &Metadata) -> String {
        let name = format!("{}{}", meta.aggregate_id(), event.n);
        let number = {
            let mut calls = self.calls.lock().unwrap();
            calls.push(name.clone());
            calls.len()
        };
        let mut answers = self.answers.subscribe();
        answers.wait_for(|count| number <= *count).await.unwrap();
        name
    }

    fn calls(&self) -> Vec<String> {
        self.calls.lock().unwrap().clone()
    }

    async fn wait_for_calls(&self, count: usize) {
        eventually_equals("the calls", count, async || self.calls().len()).await;
    }

    fn open(&self) {
        self.answers.send_replace(usize::MAX);
    }
}

mod deferred {
    use super::*;

    #[event_handler(transaction = "late", concurrency = 30)]
    async fn charge(
        event: Changed,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        State(script): State<Script>,
        State(gateway): State<Gateway>,
    ) -> Result<(), HandlerError> {
        script
            .play(gateway.call(&event, meta).await, uow, meta)
            .await
    }
}

mod batching {
    use super::*;

    #[event_handler(batch = 2, concurrency = 8)]
    async fn charge(
        events: Batch<Changed>,
        uow: &mut UnitOfWork,
        State(script): State<Script>,
        State(gateway): State<Gateway>,
    ) -> Result<(), HandlerError> {
        charge_all(events, uow, &script, &gateway).await
    }
}

mod batching_late {
    use super::*;

    #[event_handler(batch = 10, transaction = "late", concurrency = 1)]
    async fn charge(
        events: Batch<Changed>,
        uow: &mut UnitOfWork,
        State(script): State<Script>,
        State(gateway): State<Gateway>,
    ) -> Result<(), HandlerError> {
        charge_all(events, uow, &script, &gateway).await
    }
}

async fn charge_all(
    events: Batch<Changed>,
    uow: &mut UnitOfWork,
    script: &Script,
    gateway: &Gateway,
) -> Result<(), HandlerError> {
    let names = join_all(events.iter().map(|(event, meta)| gateway.call(event, meta))).await;
    for (name, (_, meta)) in names.into_iter().zip(events) {
        script.play(name, uow, &meta).await?;
    }
    Ok(())
}

mod limited {
    use super::*;

    #[event_handler(concurrency = 2)]
    async fn charge(
        event: Changed,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        State(script): State<Script>,
        State(gateway): State<Gateway>,
    ) -> Result<(), HandlerError> {
        script
            .play(gateway.call(&event, meta).await, uow, meta)
            .await
    }
}

/// `charge` and `close`, on a pool of its own.
async fn group(
    bench: &Bench,
    gateway: &Gateway,
    (pool, charge): (u32, Handlers),
) -> ConsumerBuilder {
    let outbox = Outbox::new(bench.db.pool(pool).await);
    Consumer::builder(GROUP, &outbox, &bench.broker)
        .handlers(charge.with(Named::<Closed>::new("close", "")))
        .state(bench.script.clone())
        .state(gateway.clone())
        .retry_backoff(BACKOFF, BACKOFF * 4)
        .handler_timeout(Duration::from_secs(600))
}

async fn start(bench: &Bench, gateway: &Gateway) -> Consumer {
    let group = group(bench, gateway, (5, handlers_in!(self::deferred))).await;
    group.start().await.unwrap()
}

async fn close(bench: &Bench, name: &str) {
    bench
        .send(&Sent {
            event_type: "Closed",
            ..changed(name)
        })
        .await;
    bench.expect(&name[..1], &[name]).await;
}

async fn late_calls_hold_no_connection_and_leave_other_handlers_their_slots(engine: Engine) {
    let (bench, gateway) = (Bench::local(engine).await, Gateway::new(false));
    let _consumer = start(&bench, &gateway).await;
    Backlog::new(40, 2).insert(&bench.producer).await;
    gateway.wait_for_calls(CONCURRENCY).await;
    close(&bench, "z1").await;
    assert_eq!(gateway.calls().len(), CONCURRENCY);

    gateway.open();
    eventually("all is applied", async || {
        bench.db.count("effects").await == 81
    })
    .await;
    bench.expect_backlog(40, 2).await;
    assert_eq!(gateway.calls().len(), 80);
    assert_eq!(
        bench
            .db
            .count("outbox_events WHERE causation_id IS NOT NULL")
            .await,
        81
    );
}

async fn a_duplicate_makes_no_call_and_a_failure_keeps_the_order(engine: Engine) {
    let (bench, gateway) = (Bench::local(engine).await, Gateway::new(true));
    let _consumer = start(&bench, &gateway).await;
    bench.script.set("a2", Act::FailForGood);
    let twice = changed("a1");
    for event in [&twice, &twice, &changed("a2")] {
        bench.send(event).await;
    }
    let dead = bench.wait_for_parked(&[Dead]).await;
    bench.send_all(&["a3"]).await;
    bench.wait_until_published().await;
    assert_eq!(gateway.calls(), ["a1", "a2"]);
    assert_eq!(bench.effects_of("a").await, ["a1"]);

    bench.script.clear("a2");
    bench.admin().retry_parked(dead[0].id).await.unwrap();
    bench.expect("a", &["a1", "a2", "a3"]).await;
    assert_eq!(gateway.calls(), ["a1", "a2", "a2", "a3"]);
}

async fn a_retry_is_claimed_for_as_long_as_its_call_may_take(engine: Engine) {
    let (bench, gateway) = (Bench::local(engine).await, Gateway::answering(1));
    let _consumer = start(&bench, &gateway).await;
    bench.script.set("a1", Act::Fail("declined".into()));
    bench.send_all(&["a1"]).await;
    gateway.wait_for_calls(2).await;
    let is_claimed = async || {
        let far = chrono::Utc::now() + Duration::from_secs(480);
        bench
            .parked()
            .await
            .first()
            .is_some_and(|it| it.retry_at > Some(far))
    };
    assert!(is_claimed().await);

    // An operator's retry does not start a second call either.
    let parked = bench.wait_for_parked(&[Retrying]).await;
    bench.admin().retry_parked(parked[0].id).await.unwrap();
    assert!(is_claimed().await);
    bench.script.clear("a1");
    gateway.open();
    bench.expect("a", &["a1"]).await;
    assert_eq!(gateway.calls().len(), 2);
}

async fn a_handler_keeps_to_its_own_concurrency(engine: Engine) {
    let (bench, gateway) = (Bench::local(engine).await, Gateway::new(false));
    let group = group(&bench, &gateway, (6, handlers_in!(self::limited))).await;
    let _consumer = group.concurrency(1).start().await.unwrap();
    Backlog::new(6, 1).insert(&bench.producer).await;
    gateway.wait_for_calls(2).await;
    close(&bench, "z1").await;
    assert_eq!(gateway.calls().len(), 2);
    gateway.open();
    eventually("all is applied", async || {
        bench.db.count("effects").await == 7
    })
    .await;
}

async fn a_backlog_for_a_slow_handler_does_not_keep_other_events_in_the_broker(engine: Engine) {
    let (bench, gateway) = (Bench::rabbitmq(engine).await, Gateway::new(false));
    Backlog::new(300, 2).insert(&bench.producer).await;
    bench.wait_until_published().await;
    let _consumer = start(&bench, &gateway).await;
    close(&bench, "z1").await;
    gateway.wait_for_calls(CONCURRENCY).await;

    gateway.open();
    eventually("all is applied", async || {
        bench.db.count("effects").await == 601
    })
    .await;
    bench.expect_backlog(300, 2).await;
    assert_eq!(gateway.calls().len(), 600);
}

async fn a_call_that_is_parked_while_it_runs_is_not_made_again(engine: Engine) {
    let (bench, gateway) = (Bench::rabbitmq(engine).await, Gateway::new(false));
    let _instances = [start(&bench, &gateway).await, start(&bench, &gateway).await];
    Backlog::new(1, 450).insert(&bench.producer).await;
    bench.wait_until_published().await;
    close(&bench, "z1").await;
    let first = bench.parked().await.remove(0);
    assert!(first.retry_at > Some(chrono::Utc::now() + Duration::from_secs(300)));

    gateway.open();
    eventually("all is applied", async || {
        bench.db.count("effects").await == 451
    })
    .await;
    bench.expect_backlog(1, 450).await;
    assert_eq!(gateway.calls().len(), 450);
}

async fn slow_batches_leave_other_handlers_their_connections(engine: Engine) {
    let (bench, gateway) = (Bench::local(engine).await, Gateway::new(false));
    let group = group(&bench, &gateway, (5, handlers_in!(self::batching))).await;
    let _consumer = group.start().await.unwrap();
    Backlog::new(30, 1).insert(&bench.producer).await;
    eventually("two batches run", async || gateway.calls().len() >= 2).await;
    close(&bench, "z1").await;
    gateway.open();
    eventually("all is applied", async || {
        bench.db.count("effects").await == 31
    })
    .await;
}

/// Ten keys, each with a message that has failed in `charge` and is due. No consumer runs.
async fn with_failures(engine: Engine) -> Bench {
    let (bench, gateway) = (Bench::local(engine).await, Gateway::new(true));
    let names = Vec::from_iter((0..10).map(|key| format!("k{key}1")));
    names
        .iter()
        .for_each(|name| bench.script.set(name, Act::Fail("declined".into())));
    let group = group(&bench, &gateway, (5, handlers_in!(self::batching_late))).await;
    let consumer = group.max_attempts(u32::MAX).start().await.unwrap();
    Backlog::new(10, 1).insert(&bench.producer).await;
    bench.wait_for_parked(&[Retrying; 10]).await;
    consumer.shutdown().await.unwrap();
    names.iter().for_each(|name| bench.script.clear(name));
    bench
}

async fn retries_of_a_batch_handler_leave_other_handlers_their_slots(engine: Engine) {
    let (bench, gateway) = (with_failures(engine).await, Gateway::new(false));
    let group = group(&bench, &gateway, (5, handlers_in!(self::batching_late))).await;
    let _consumer = group.max_attempts(u32::MAX).start().await.unwrap();
    gateway.wait_for_calls(1).await;
    close(&bench, "z1").await;
    gateway.open();
    eventually("all is applied", async || {
        bench.db.count("effects").await == 11
    })
    .await;
}

async fn a_late_batch_is_claimed_for_its_wait_behind_other_batches_too() {
    let (bench, gateway) = (with_failures(Engine::Postgres).await, Gateway::new(false));
    let group = group(&bench, &gateway, (5, handlers_in!(self::batching_late))).await;
    let _consumer = group.max_attempts(u32::MAX).start().await.unwrap();
    gateway.wait_for_calls(1).await;
    let ends = bench.parked().await.into_iter().map(|it| it.retry_at).max();
    assert!(ends.flatten() > Some(chrono::Utc::now() + Duration::from_secs(3 * 600)));
}

async fn a_call_is_not_made_again_when_its_shard_moves() {
    let (bench, gateway) = (Bench::rabbitmq(Engine::Postgres).await, Gateway::new(false));
    bench.broker.remove_group(GROUP).await.unwrap();
    let instance = async || {
        let group = group(&bench, &gateway, (5, handlers_in!(self::deferred))).await;
        group.shards(2).start().await.unwrap()
    };
    let _first = instance().await;
    Backlog::new(12, 2).insert(&bench.producer).await;
    gateway.wait_for_calls(12).await;
    let _second = instance().await;
    let owners = "(SELECT DISTINCT instance FROM outbox_shards WHERE instance IS NOT NULL) o";
    eventually_equals("the instances with shards", 2, async || {
        bench.db.count(owners).await
    })
    .await;
    for name in ["a1", "d1"] {
        close(&bench, name).await;
    }

    gateway.open();
    eventually("all is applied", async || {
        bench.db.count("effects").await == 26
    })
    .await;
    bench.expect_backlog(12, 2).await;
    assert_eq!(gateway.calls().len(), 24);
}

async fn of_two_instances_that_made_the_call_one_commits() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let (slow, quick) = (Gateway::new(false), Gateway::new(true));
    let link = outbox_tests::Proxy::to(bench.rabbit.as_ref().unwrap().url()).await;
    let through_link = outbox_runtime::Broker::connect(link.url()).await.unwrap();
    let first = bench
        .member_on(&through_link)
        .handlers(handlers_in!(self::deferred));
    let first = first
        .state(slow.clone())
        .handler_timeout(Duration::from_secs(600));
    let first = first.start().await.unwrap();
    bench.send_all(&["a1", "a2"]).await;
    slow.wait_for_calls(1).await;
    link.refuse();
    link.cut();
    let _second = start(&bench, &quick).await;
    bench.expect("a", &["a1", "a2"]).await;

    slow.open();
    first.shutdown().await.unwrap();
    assert_eq!(bench.effects_of("a").await, ["a1", "a2"]);
    assert_eq!(bench.db.count("outbox_events").await, 2);
    assert_eq!(bench.parked().await, []);
}

/// A lower one after a hand-over would reorder what the queue gives out again.
async fn the_prefetch_of_a_group_never_falls() {
    let (bench, gateway) = (Bench::rabbitmq(Engine::Postgres).await, Gateway::new(true));
    let plain = || {
        bench
            .member()
            .handlers(Handlers::new().with(Named::<Changed>::new("charge", "")))
    };
    let (active, standby) = (
        plain().start().await.unwrap(),
        plain().start().await.unwrap(),
    );
    start(&bench, &gateway).await.shutdown().await.unwrap();
    active.shutdown().await.unwrap();

    let rabbit = bench.rabbit.as_ref().unwrap();
    eventually_equals("the standby's prefetch", [406], async || {
        let consumers = rabbit.api("GET", "consumers/{vhost}", None).await;
        let each = consumers.as_array().into_iter().flatten();
        Vec::from_iter(each.filter_map(|it| it["prefetch_count"].as_u64()))
    })
    .await;
    drop(standby);
}
