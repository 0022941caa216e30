//! What every broker must do. Each case runs on every [`Harness`], so a new broker adds one of those
//! and no case.

mod harnesses;

use harnesses::{Harness, on_every_broker};
use outbox_runtime::ParkedState::{Dead, TooNew, Waiting};
use outbox_runtime::{Admin, HoldCause};
use outbox_tests::{Backlog, eventually, eventually_equals};

use super::handlers::{self, Act};
use super::{Bench, GROUP, Sent, auditing, changed};

on_every_broker!(
    an_event_that_no_group_takes_stays_pending_and_holds_only_its_key,
    an_event_that_is_too_large_holds_only_its_key,
    a_group_is_removed_only_once_it_has_stopped,
    an_idle_group_catches_up_so_that_a_loss_is_found,
    a_backlog_takes_effect_once_with_each_key_in_order,
    a_parked_message_is_acknowledged_and_retried_from_the_database,
    two_handlers_take_effect_once_each_on_an_event_delivered_twice,
    an_event_with_no_handler_is_acknowledged,
    a_follow_up_event_carries_correlation_and_causation,
    a_successor_goes_on_in_order_after_a_shutdown,
    an_old_version_is_upgraded_and_only_the_malformed_message_is_parked,
    a_version_that_is_too_new_flows_after_the_deploy_that_knows_it,
);

async fn a_backlog_takes_effect_once_with_each_key_in_order<H: Harness>() {
    let bench = H::bench().await;
    let consumer = bench.consumer().await;
    Backlog::new(30, 10).insert(&bench.producer).await;

    bench.expect_backlog(30, 10).await;
    bench.wait_until_published().await;
    assert!(consumer.health().is_ok() && bench.relay.health().is_ok());
    consumer.shutdown().await.unwrap();
    assert_eq!(bench.db.count("processed_events").await, 300);
    assert_eq!(bench.db.count("outbox_events").await, 300);
}

async fn a_parked_message_is_acknowledged_and_retried_from_the_database<H: Harness>() {
    let bench = H::bench().await;
    bench.script.set("a1", Act::FailForGood);
    let consumer = bench.consumer().await;
    bench.send_all(&["a1", "a2"]).await;
    let parked = bench.wait_for_parked(&[Dead, Waiting]).await;
    consumer.shutdown().await.unwrap();
    bench.wait_until_published().await;
    assert_eq!(bench.script.calls("a1").len(), 1);

    bench.script.clear("a1");
    let _successor = bench.consumer().await;
    assert!(bench.admin().retry_parked(parked[0].id).await.unwrap());
    bench.script.wait_for_calls("a2", 1).await;
    bench.expect("a", &["a1", "a2"]).await;
}

async fn two_handlers_take_effect_once_each_on_an_event_delivered_twice<H: Harness>() {
    let bench = H::bench().await;
    let both = bench.builder().handlers(handlers::auditing());
    let _consumer = both.start().await.unwrap();
    let first = changed("a1");
    for event in [&first, &first, &changed("a2")] {
        bench.send(event).await;
    }
    bench.expect("a", &["audit1", "a1", "audit2", "a2"]).await;
    assert_eq!(bench.db.count("processed_events").await, 4);
}

async fn an_event_with_no_handler_is_acknowledged<H: Harness>() {
    let bench = H::bench().await;
    let consumer = bench.consumer().await;
    bench
        .send(&Sent {
            event_type: "Painted",
            ..changed("a1")
        })
        .await;
    bench.send_all(&["a2"]).await;
    bench.expect("a", &["a2"]).await;
    bench.wait_until_published().await;
    consumer.shutdown().await.unwrap();
    assert_eq!(bench.broker.queue(GROUP).await.unwrap().unwrap().depth, 0);
    assert_eq!(bench.parked().await, []);
}

async fn a_follow_up_event_carries_correlation_and_causation<H: Harness>() {
    let bench = H::bench().await;
    let _consumer = bench.consumer().await;
    let insert = r#"INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, correlation_id, headers)
        VALUES ('Order', 'a', 'Changed', '{"n":1}', 'request-7', '{"tenant":"north"}')"#;
    bench.producer.execute(insert).await;
    bench.expect("a", &["a1"]).await;

    let meta = &bench.script.calls("a1")[0];
    assert_eq!(
        (meta.source(), meta.header("tenant")),
        ("orders", Some("north"))
    );
    let follow_up = format!(
        "outbox_events WHERE correlation_id = 'request-7' AND causation_id = '{}'",
        meta.event_id()
    );
    assert_eq!(bench.db.count(&follow_up).await, 1);
}

async fn a_successor_goes_on_in_order_after_a_shutdown<H: Harness>() {
    let bench = H::bench().await;
    let mut active = bench.consumer().await;
    Backlog::new(10, 30).insert(&bench.producer).await;
    for effects in [20, 100, 180] {
        let successor = bench.consumer().await;
        eventually("effects grow", async || {
            bench.db.count("effects").await >= effects
        })
        .await;
        std::mem::replace(&mut active, successor)
            .shutdown()
            .await
            .unwrap();
    }
    bench.expect_backlog(10, 30).await;
}

async fn an_old_version_is_upgraded_and_only_the_malformed_message_is_parked<H: Harness>() {
    let bench = H::bench().await;
    let with = |name, version, payload: &str| Sent {
        version,
        payload: payload.into(),
        ..changed(name)
    };
    bench.send(&changed("a1")).await;
    bench.send(&with("b1", 1, r#"{"n":"one"}"#)).await;
    bench.send(&with("a2", 2, r#"{"number":2}"#)).await;
    let _consumer = bench
        .member()
        .handlers(handlers::upgraded())
        .start()
        .await
        .unwrap();

    bench.expect("a", &["a1", "a2"]).await;
    let parked = &bench.wait_for_parked(&[Dead]).await[0];
    let reason = parked.last_error.as_deref().unwrap();
    assert!(
        parked.aggregate_id == "b" && reason.contains("invalid type"),
        "{parked:?}"
    );
}

async fn a_version_that_is_too_new_flows_after_the_deploy_that_knows_it<H: Harness>() {
    let bench = H::bench().await;
    let hour = std::time::Duration::from_secs(3600);
    let old = bench
        .builder()
        .retry_backoff(hour, hour)
        .start()
        .await
        .unwrap();
    bench
        .send(&Sent {
            version: 2,
            payload: r#"{"number":1}"#.into(),
            ..changed("a1")
        })
        .await;
    bench.send_all(&["a2"]).await;
    assert_eq!(
        bench.wait_for_parked(&[TooNew, Waiting]).await[0].attempts,
        0
    );
    old.shutdown().await.unwrap();

    let _new = bench
        .member()
        .handlers(handlers::upgraded())
        .start()
        .await
        .unwrap();
    bench.expect("a", &["a1", "a2"]).await;
}

/// Waits until the producer holds one key, and gives the cause and the event's type.
async fn held(bench: &Bench) -> (HoldCause, String) {
    let admin = Admin::new(&outbox_core::Outbox::new(bench.producer.connect().await));
    let keys = async || admin.held(&Default::default()).await.unwrap().keys;
    eventually_equals("the held keys", 1, async || keys().await.len()).await;
    let key = keys().await.remove(0);
    (key.cause, key.event_type)
}

async fn an_event_that_no_group_takes_stays_pending_and_holds_only_its_key<H: Harness>() {
    let bench = H::bench().await;
    let _consumer = bench.consumer().await;
    let invoices = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) \
                    VALUES ('Invoice', 'a', 'Opened', '{}'), ('Invoice', 'a', 'Paid', '{}')";
    bench.producer.execute(invoices).await;
    bench.send_all(&["a1"]).await;

    bench.expect("a", &["a1"]).await;
    assert_eq!(held(&bench).await, (HoldCause::Unrouted, "Opened".into()));
    let pending = "outbox_events WHERE aggregate_type = 'Invoice' AND published_at IS NULL";
    assert_eq!(bench.producer.count(pending).await, 2);
}

async fn an_event_that_is_too_large_holds_only_its_key<H: Harness>() {
    let bench = H::bench().await;
    let _consumer = bench.consumer().await;
    let payload = format!(r#"{{"n":1,"padding":"{}"}}"#, "x".repeat(2 << 20));
    bench
        .send(&Sent {
            payload,
            ..changed("a1")
        })
        .await;
    bench.send_all(&["a2", "b1"]).await;

    bench.expect("b", &["b1"]).await;
    if H::REFUSES_2_MIB {
        assert_eq!(held(&bench).await.0, HoldCause::Refused);
        assert_eq!(bench.effects_of("a").await, [""; 0]);
    } else {
        bench.expect("a", &["a1", "a2"]).await;
    }
}

async fn a_group_is_removed_only_once_it_has_stopped<H: Harness>() {
    let bench = H::bench().await;
    let consumer = bench.consumer().await;
    let members = async || {
        bench
            .broker
            .queue(GROUP)
            .await
            .unwrap()
            .map(|it| it.consumers)
    };
    eventually_equals("the members", Some(1), &members).await;
    let refusal = bench.broker.remove_group(GROUP).await.unwrap_err();
    assert!(refusal.to_string().contains("still has a consumer"));

    consumer.shutdown().await.unwrap();
    eventually_equals("the members", Some(0), &members).await;
    bench.broker.remove_group(GROUP).await.unwrap();
    eventually_equals("the members", None, &members).await;
}

async fn an_idle_group_catches_up_so_that_a_loss_is_found<H: Harness>() {
    let bench = H::bench().await;
    let _instances = (bench.consumer().await, bench.consumer().await);
    bench.send_all(&["a1", "a2"]).await;
    let audit = bench.library_audit().await;

    auditing::lose(&bench.producer, &changed("b1")).await;
    eventually_equals("the audit", (3, 1), async || {
        let report = audit.run(|_| {}).await.unwrap();
        (report.checked, report.missing)
    })
    .await;
    audit.clone().deliver().run(|_| {}).await.unwrap();
    bench.expect("b", &["b1"]).await;
    assert!(audit.run(|_| {}).await.unwrap().is_complete());
}
