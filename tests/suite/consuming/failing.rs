//! Handlers that fail, on every database: parking, retries, dead messages and their repair.

use std::time::Duration;

use lapin::BasicProperties;
use outbox_runtime::ParkedState::{Dead, Retrying, Waiting};
use outbox_tests::{Backlog, EXCHANGE, Engine, engine_tests, eventually, tier_tests};
use sea_orm::{ConnectionTrait, TransactionTrait};

use super::handlers::Act;
use super::{Bench, Sent, changed};

engine_tests!(
    a_failed_event_holds_its_key_for_every_handler_and_no_other_key,
    a_message_is_dead_after_its_attempts_and_a_discard_frees_its_key,
    a_group_can_let_a_key_go_on_past_a_dead_message,
    any_kind_of_failure_is_parked_with_a_readable_reason_and_no_effect,
);
engine_tests!([Postgres, Mysql]: a_lock_wait_uses_no_attempt);
tier_tests!(brokers [Postgres, Mysql]: a_slow_key_parks_its_overflow_and_leaves_the_prefetch_to_others);
tier_tests!(brokers [Postgres, Mysql, Sqlite]: a_message_that_is_no_event_is_parked_whole);

async fn a_failed_event_holds_its_key_for_every_handler_and_no_other_key(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench.script.set("a1", Act::Fail("not yet".into()));
    let _consumer = bench
        .builder()
        .max_attempts(u32::MAX)
        .start()
        .await
        .unwrap();
    bench.send_all(&["a1"]).await;
    bench
        .send(&Sent {
            event_type: "Closed",
            ..changed("a2")
        })
        .await;
    bench.send_all(&["b1", "b2"]).await;

    bench.expect("b", &["b1", "b2"]).await;
    bench.wait_for_parked(&[Retrying, Waiting]).await;
    bench.script.wait_for_calls("a1", 3).await;
    assert_eq!(bench.script.calls("a2"), []);

    bench.script.clear("a1");
    bench.expect("a", &["a1", "a2"]).await;
    bench.wait_for_parked(&[]).await;
    assert_eq!(bench.db.count("outbox_events").await, 4);
}

async fn a_message_is_dead_after_its_attempts_and_a_discard_frees_its_key(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench.script.set("a1", Act::Fail("never".into()));
    let _consumer = bench.builder().max_attempts(3).start().await.unwrap();
    let first = changed("a1");
    bench.send(&first).await;
    bench.send_all(&["a2"]).await;
    let dead = bench.wait_for_parked(&[Dead, Waiting]).await.remove(0);
    assert_eq!((dead.attempts, bench.script.calls("a1").len()), (3, 3));
    assert_eq!(dead.handler.as_deref(), Some("move_stock"));

    assert!(
        bench
            .admin()
            .discard_parked(dead.id, "it's a test order")
            .await
            .unwrap()
    );
    bench.script.clear("a1");
    bench.send(&first).await;
    bench.send_all(&["a3"]).await;
    bench.expect("a", &["a2", "a3"]).await;
    let reason: String = bench.db.scalar("SELECT reason FROM outbox_discards").await;
    assert_eq!(reason, "it's a test order");
    assert!(!bench.admin().retry_parked(dead.id).await.unwrap());
}

async fn a_group_can_let_a_key_go_on_past_a_dead_message(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench.script.set("a1", Act::FailForGood);
    let _consumer = bench
        .builder()
        .continue_past_dead(true)
        .start()
        .await
        .unwrap();
    bench.send_all(&["a1", "a2"]).await;
    bench.expect("a", &["a2"]).await;

    let dead = bench.wait_for_parked(&[Dead]).await.remove(0);
    assert!(!dead.holds_key);
    bench.script.clear("a1");
    bench.admin().retry_parked(dead.id).await.unwrap();
    bench.expect("a", &["a2", "a1"]).await;
}

async fn any_kind_of_failure_is_parked_with_a_readable_reason_and_no_effect(engine: Engine) {
    let bench = Bench::local(engine).await;
    let cases = [
        (
            "a1",
            Act::Fail("a\0b '\\ \x1b[2J".into()),
            r"a\u{0}b '\ \u{1b}[2J",
        ),
        ("b1", Act::Fail("é".repeat(500_000)), "more bytes"),
        ("c1", Act::Panic, "panicked: out of shelves"),
        ("d1", Act::Run("DELETE FROM nowhere".into()), "nowhere"),
        (
            "e1",
            Act::RunAndIgnoreErrors("DELETE FROM nowhere".into()),
            "nowhere",
        ),
        ("f1", Act::Stall, "did not finish within 3s"),
    ];
    let impatient = bench
        .builder()
        .max_attempts(1)
        .handler_timeout(Duration::from_secs(3));
    let _consumer = impatient.start().await.unwrap();
    for (count, (name, act, expected)) in cases.into_iter().enumerate() {
        bench.script.set(name, act);
        bench.send_all(&[name]).await;
        let mut parked = bench.wait_for_parked(&vec![Dead; count + 1]).await;
        let reason = parked.remove(count).last_error.unwrap();
        assert!(
            reason.contains(expected) && reason.len() < 3000,
            "{name}: {reason}"
        );
    }
    for table in ["effects", "processed_events", "outbox_events"] {
        assert_eq!(bench.db.count(table).await, 0, "{table}");
    }
}

async fn a_lock_wait_uses_no_attempt(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench
        .db
        .execute("CREATE TABLE shelves (id INT PRIMARY KEY, count INT)")
        .await;
    bench.db.execute("INSERT INTO shelves VALUES (1, 0)").await;
    let update = "UPDATE shelves SET count = count + 1";
    let rival = bench.db.pool(1).await.begin().await.unwrap();
    rival.execute_unprepared(update).await.unwrap();

    bench.script.set("a1", Act::Run(update.into()));
    let strict = bench
        .builder()
        .max_attempts(1)
        .handler_timeout(Duration::from_secs(3));
    let _consumer = strict.start().await.unwrap();
    bench.send_all(&["a1"]).await;
    bench.wait_for_parked(&[Retrying]).await;
    rival.rollback().await.unwrap();
    bench.expect("a", &["a1"]).await;
}

async fn a_slow_key_parks_its_overflow_and_leaves_the_prefetch_to_others(engine: Engine) {
    let bench = Bench::rabbitmq(engine).await;
    bench.script.set("k01", Act::Stall);
    Backlog::new(1, 300).insert(&bench.producer).await;
    bench.wait_until_published().await;
    bench.send_all(&["b1"]).await;
    let patient = bench.builder().handler_timeout(Duration::from_secs(3600));
    let _consumer = patient.start().await.unwrap();

    bench.expect("b", &["b1"]).await;
    bench.script.clear("k01");
    eventually("all take effect", async || {
        bench.db.count("effects").await == 301
    })
    .await;
    bench.expect_backlog(1, 300).await;
    bench.wait_for_parked(&[]).await;
}

async fn a_message_that_is_no_event_is_parked_whole(engine: Engine) {
    let bench = Bench::rabbitmq(engine).await;
    let _consumer = bench.consumer().await;
    let (rabbit, body) = (bench.rabbit.as_ref().unwrap(), b"\xff\0 not JSON");
    rabbit
        .publish(EXCHANGE, "order.changed", BasicProperties::default(), body)
        .await;
    bench.send_all(&["a1"]).await;

    bench.expect("a", &["a1"]).await;
    let dead = bench.wait_for_parked(&[Dead]).await.remove(0);
    assert!(dead.last_error.unwrap().contains("`id`"));
    let content = bench.admin().parked_content(dead.id).await.unwrap();
    assert_eq!(content.unwrap().payload, body);
}
