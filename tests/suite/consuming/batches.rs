//! Handlers that take a batch.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::testing::TestOutbox;
use outbox_core::{Batch, HandlerError, Handlers, State, UnitOfWork, event_handler, handlers_in};
use outbox_runtime::ConsumerBuilder;
use outbox_runtime::ParkedState::{Dead, Retrying, Waiting};
use outbox_tests::{Backlog, Engine, engine_tests, eventually, local_tests, tier_tests};

use super::handlers::{self, Act, Changed, Closed, Named, Script};
use super::{Bench, Sent, changed};

tier_tests!(brokers [Postgres, Mysql, Sqlite]:
    a_batch_takes_what_waits_and_applies_each_event_once_and_in_order,
    a_batch_keeps_the_order_against_other_handlers,
    only_the_guilty_event_of_a_batch_uses_attempts,
);
tier_tests!(brokers:
    a_batch_is_bounded_in_bytes,
    a_batch_that_hangs_holds_only_the_guilty_key_in_the_end,
    keys_with_quotes_and_braces_keep_their_own_parked_messages,
    kafka_fills_batches_too,
);
engine_tests!(follow_ups_of_a_batch_name_their_own_causes);
local_tests!(the_test_kit_gives_a_batch_what_was_committed_together);

const SIZE: usize = 40;

/// The names of the events in each call.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<Vec<String>>>>);

impl Calls {
    fn all(&self) -> Vec<Vec<String>> {
        self.0.lock().unwrap().clone()
    }

    pub fn largest(&self) -> usize {
        self.all().iter().map(Vec::len).max().unwrap_or(0)
    }
}

#[event_handler(batch = 40)]
async fn move_stock(
    events: Batch<Changed>,
    uow: &mut UnitOfWork,
    State(script): State<Script>,
    State(calls): State<Calls>,
) -> Result<(), HandlerError> {
    let names = events
        .iter()
        .map(|(event, meta)| format!("{}{}", meta.aggregate_id(), event.n));
    let names = Vec::from_iter(names);
    calls.0.lock().unwrap().push(names.clone());
    for (name, (_, meta)) in names.into_iter().zip(events) {
        uow.caused_by(&meta);
        script.play(name, uow, &meta).await?;
    }
    Ok(())
}

pub fn group(bench: &Bench) -> (ConsumerBuilder, Calls) {
    let calls = Calls::default();
    (
        bench
            .member()
            .handlers(handlers_in!(self))
            .state(calls.clone()),
        calls,
    )
}

async fn a_batch_takes_what_waits_and_applies_each_event_once_and_in_order(engine: Engine) {
    let bench = Bench::rabbitmq(engine).await;
    let twice = changed("a1");
    for event in [&twice, &twice, &changed("a2"), &twice] {
        bench.send(event).await;
    }
    Backlog::new(20, 15).insert(&bench.producer).await;
    bench.wait_until_published().await;
    let (group, calls) = group(&bench);
    let _consumer = group.start().await.unwrap();

    bench.expect_backlog(20, 15).await;
    bench.expect("a", &["a1", "a2"]).await;
    assert!(
        (SIZE / 2..=SIZE).contains(&calls.largest()),
        "{:?}",
        calls.all()
    );
    let has_two_of_a_key = |call: &Vec<String>| {
        call.windows(2)
            .any(|two| two[0][..two[0].len() - 1] == two[1][..two[1].len() - 1])
    };
    assert!(calls.all().iter().any(has_two_of_a_key));

    bench.send_all(&["b1"]).await;
    bench.expect("b", &["b1"]).await;
    assert_eq!(calls.all().pop().unwrap(), ["b1"]);
    assert_eq!(bench.db.count("processed_events").await, 303);
}

async fn a_batch_keeps_the_order_against_other_handlers(engine: Engine) {
    let bench = Bench::rabbitmq(engine).await;
    for name in ["a1", "a2", "a3", "a4", "a5", "a6"] {
        let event_type = if name == "a4" { "Closed" } else { "Changed" };
        bench
            .send(&Sent {
                event_type,
                ..changed(name)
            })
            .await;
    }
    bench.wait_until_published().await;
    let closing = Handlers::new().with(Named::<Closed>::new("close", ""));
    let group = group(&bench).0.handlers(closing);
    let first = group.clone().start().await.unwrap();
    bench
        .expect("a", &["a1", "a2", "a3", "a4", "a5", "a6"])
        .await;
    first.shutdown().await.unwrap();

    bench.send_all(&["b1", "b2", "b3"]).await;
    bench.wait_until_published().await;
    let after = Handlers::new().with(Named::<Changed>::new("tally", "tally "));
    let _second = group
        .handlers(handlers::auditing())
        .handlers(after)
        .start()
        .await
        .unwrap();
    let each = [1, 2, 3].map(|n| [format!("audit{n}"), format!("b{n}"), format!("tally b{n}")]);
    bench
        .expect(
            "b",
            &Vec::from_iter(each.iter().flatten().map(String::as_str)),
        )
        .await;
}

async fn only_the_guilty_event_of_a_batch_uses_attempts(engine: Engine) {
    let bench = Bench::rabbitmq(engine).await;
    bench.script.set("k73", Act::Fail("no shelf".into()));
    Backlog::new(10, 5).insert(&bench.producer).await;
    bench
        .send(&Sent {
            payload: r#"{"n":"one"}"#.into(),
            ..changed("x1")
        })
        .await;
    bench.wait_until_published().await;
    let (group, calls) = group(&bench);
    let _consumer = group.max_attempts(2).start().await.unwrap();

    let dead = "outbox_parked_messages WHERE state = 'dead'";
    let is_settled =
        async || (bench.db.count(dead).await, bench.db.count("effects").await) == (2, 47);
    eventually("all else is applied", is_settled).await;
    eventually("the rest of its key is parked", async || {
        bench.parked().await.len() == 4
    })
    .await;
    let mut parked = bench.parked().await;
    parked.sort_by_key(|it| (it.aggregate_id.clone(), it.id));
    let seen = Vec::from_iter(
        parked
            .iter()
            .map(|it| (&*it.aggregate_id, it.state, it.attempts)),
    );
    assert_eq!(
        seen,
        [
            ("k7", Dead, 2),
            ("k7", Waiting, 0),
            ("k7", Waiting, 0),
            ("x", Dead, 0)
        ]
    );
    assert_eq!(
        calls.all().iter().filter(|call| **call == ["k73"]).count(),
        2
    );

    bench.script.clear("k73");
    bench.admin().retry_parked(parked[0].id).await.unwrap();
    bench.expect_backlog(10, 5).await;
}

async fn a_batch_is_bounded_in_bytes() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let backlog = Backlog {
        padding: 900_000,
        ..Backlog::new(4, 5)
    };
    backlog.insert(&bench.producer).await;
    bench.wait_until_published().await;
    bench.script.set("k01", Act::Stall);
    let (group, calls) = group(&bench);
    let _consumer = group.start().await.unwrap();
    bench.script.wait_for_calls("k01", 1).await;
    eventually("all is delivered", async || {
        bench
            .broker
            .queue(super::GROUP)
            .await
            .unwrap()
            .unwrap()
            .depth
            == 0
    })
    .await;
    bench.script.clear("k01");

    bench.expect_backlog(4, 5).await;
    assert!((2..=4).contains(&calls.largest()), "{:?}", calls.all());
}

async fn a_batch_that_hangs_holds_only_the_guilty_key_in_the_end() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    bench.script.set("k51", Act::Stall);
    Backlog::new(30, 1).insert(&bench.producer).await;
    bench.wait_until_published().await;
    let (group, calls) = group(&bench);
    let group = group
        .handler_timeout(Duration::from_secs(3))
        .max_attempts(u32::MAX);
    let _consumer = group.start().await.unwrap();

    let parked = bench.wait_for_parked(&[Retrying]).await;
    assert_eq!(parked[0].aggregate_id, "k5");
    eventually("the others are applied", async || {
        bench.db.count("effects").await == 29
    })
    .await;
    let spoils = |call: &&Vec<String>| call.len() > 1 && call.contains(&"k51".into());
    assert!(calls.all().iter().filter(spoils).count() <= 1);
}

async fn keys_with_quotes_and_braces_keep_their_own_parked_messages() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let keys = ["NULL", r#"a"b"#, r"a\", "{a,b}", " ", "长"];
    let send = async |n| {
        for key in keys {
            bench
                .send(&Sent {
                    key: key.into(),
                    ..changed(n)
                })
                .await;
        }
        bench.wait_until_published().await;
    };
    for key in keys {
        bench.script.set(&format!("{key}1"), Act::FailForGood);
    }
    let group = group(&bench).0;
    let first = group.clone().start().await.unwrap();
    send("_1").await;
    bench.wait_for_parked(&[Dead; 6]).await;
    first.shutdown().await.unwrap();

    send("_2").await;
    let _second = group.start().await.unwrap();
    bench
        .wait_for_parked(&[[Dead; 6], [Waiting; 6]].concat())
        .await;
    assert_eq!(bench.db.count("effects").await, 0);
}

async fn kafka_fills_batches_too() {
    let bench = Bench::kafka(Engine::Postgres).await;
    Backlog::new(30, 10).insert(&bench.producer).await;
    bench.wait_until_published().await;
    let (group, calls) = group(&bench);
    let _consumer = group.shards(4).start().await.unwrap();
    bench.expect_backlog(30, 10).await;
    assert!(calls.largest() > 1);
    assert_eq!(bench.admin().status().await.unwrap().groups[0].shards, 1);
}

async fn follow_ups_of_a_batch_name_their_own_causes(engine: Engine) {
    let bench = Bench::local(engine).await;
    let (group, calls) = group(&bench);
    Backlog::new(30, 1).insert(&bench.producer).await;
    let _consumer = group.start().await.unwrap();
    bench.expect_backlog(30, 1).await;

    assert!(calls.largest() > 1);
    for event in bench
        .admin()
        .events(&Default::default())
        .await
        .unwrap()
        .events
    {
        let cause = bench.script.calls(&event.aggregate_id)[0]
            .event_id()
            .to_string();
        assert_eq!(
            (event.causation_id, event.correlation_id),
            (Some(cause.clone()), Some(cause))
        );
    }
    assert_eq!(bench.db.count("outbox_events").await, 30);
}

async fn the_test_kit_gives_a_batch_what_was_committed_together() {
    use sea_orm::ConnectionTrait;

    let (kit, calls) = (TestOutbox::new().await, Calls::default());
    let mut kit = kit
        .handlers(handlers_in!(self))
        .state(Script::default())
        .state(calls.clone());
    let script = format!(
        "CREATE TABLE effects (order_id TEXT, name TEXT); {}",
        Backlog::new(2, 2).statements()[0]
    );
    kit.outbox().db().execute_unprepared(&script).await.unwrap();
    kit.run().await;
    assert_eq!(calls.all(), [["k01", "k02", "k11", "k12"]]);
}
