//! Backlogs of every shape, with no fault.

use outbox_tests::{Backlog, EXCHANGE, Engine, Logs, assert_each_key_in_order, tier_tests};

use super::{Bench, QUEUE};

tier_tests!(brokers [Postgres, Mysql, Sqlite]:
    many_keys_arrive_in_order_and_once,
    busy_keys_arrive_in_order_and_once,
    a_busy_keys_backlog_keeps_no_other_key_waiting,
    large_payloads_arrive_whole_and_in_order,
    an_unrouted_tenth_stays_pending_and_arrives_once_a_queue_is_bound,
);
tier_tests!(brokers [Postgres]: allowed_topics_are_published_with_no_queue);

async fn drain(engine: Engine, backlog: Backlog) -> Vec<outbox_tests::Received> {
    let bench = Bench::new(engine).await;
    backlog.insert(&bench.db).await;
    let relay = bench.relay().await;
    let arrivals = bench.arrivals().await;
    relay.shutdown().await.unwrap();
    assert_eq!(
        assert_each_key_in_order(&arrivals, backlog.keys, *backlog.numbers.end()),
        0
    );
    assert_eq!(bench.db.count("outbox_relays").await, 0);
    arrivals
}

async fn many_keys_arrive_in_order_and_once(engine: Engine) {
    drain(engine, Backlog::new(1000, 10)).await;
}

async fn busy_keys_arrive_in_order_and_once(engine: Engine) {
    drain(
        engine,
        Backlog {
            burst: 100,
            ..Backlog::new(70, 100)
        },
    )
    .await;
}

async fn large_payloads_arrive_whole_and_in_order(engine: Engine) {
    let arrivals = drain(
        engine,
        Backlog {
            padding: 500_000,
            ..Backlog::new(4, 9)
        },
    )
    .await;
    assert!(arrivals.iter().all(|message| message.body.len() == 500_007));
}

async fn a_busy_keys_backlog_keeps_no_other_key_waiting(engine: Engine) {
    let bench = Bench::new(engine).await;
    // More than the window holds.
    Backlog::new(1, 20_000).insert(&bench.db).await;
    Backlog {
        aggregate: "Invoice",
        ..Backlog::new(100, 2)
    }
    .insert(&bench.db)
    .await;
    bench.rabbit.bind(QUEUE, EXCHANGE, "invoice.#").await;

    let relay = bench.relay().await;
    let invoices = "outbox_events WHERE aggregate_type = 'Invoice' AND published_at IS NULL";
    outbox_tests::eventually_equals("the invoices", 0, async || bench.db.count(invoices).await)
        .await;
    relay.shutdown().await.unwrap();

    let pending = bench.pending().await as usize;
    assert!(
        pending > 15_000,
        "the invoices waited until {pending} were left"
    );
    let mut orders = bench.rabbit.drain(QUEUE).await;
    orders.retain(|message| message.routing_key == "order.changed");
    assert_eq!(assert_each_key_in_order(&orders, 1, 20_000 - pending), 0);
}

async fn an_unrouted_tenth_stays_pending_and_arrives_once_a_queue_is_bound(engine: Engine) {
    let (bench, logs) = (Bench::new(engine).await, Logs::capture());
    // Mixed closely, so that returns and confirms share their batches.
    let mut rows = Vec::new();
    for n in 1..=5 {
        for key in 0..2000 {
            let aggregate = if key % 10 == 3 { "Invoice" } else { "Order" };
            rows.push(format!(
                "('{aggregate}', 'k{key}', 'Changed', '{{\"n\":{n}}}')"
            ));
        }
    }
    let insert =
        "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES";
    bench
        .db
        .execute(&format!("{insert} {}", rows.join(", ")))
        .await;

    let relay = bench.relay().await;
    bench.wait_for_pending(1000).await;
    bench.wait_for_held_keys(200).await;
    let invoices = "outbox_events WHERE aggregate_type = 'Invoice' AND published_at IS NULL";
    assert_eq!(bench.db.count(invoices).await, 1000);
    assert_eq!(
        assert_each_key_in_order(&bench.rabbit.drain(QUEUE).await, 1800, 5),
        0
    );

    let probed = "outbox_held_keys WHERE attempts > 3 AND last_error = 'no queue takes its topic'";
    outbox_tests::eventually_equals("one key probes", 1, async || bench.db.count(probed).await)
        .await;
    assert_eq!(
        bench.db.count("outbox_held_keys WHERE attempts > 1").await,
        1
    );
    let warnings = logs.containing("no queue takes topic \"invoice.changed\"");
    assert!(
        warnings.len() == 1 && warnings[0].contains("allow_unrouted"),
        "{warnings:?}"
    );
    assert!(relay.health().is_ok());

    bench.rabbit.bind(QUEUE, EXCHANGE, "invoice.#").await;
    assert_eq!(assert_each_key_in_order(&bench.arrivals().await, 200, 5), 0);
    bench.wait_for_held_keys(0).await;
}

async fn allowed_topics_are_published_with_no_queue(engine: Engine) {
    let bench = Bench::new(engine).await;
    for aggregate in ["Audit", "Invoice"] {
        Backlog {
            aggregate,
            ..Backlog::new(3, 2)
        }
        .insert(&bench.db)
        .await;
    }
    let _relay = bench
        .builder()
        .await
        .allow_unrouted("audit.*")
        .start()
        .await
        .unwrap();

    bench.wait_for_pending(6).await;
    bench.wait_for_held_keys(3).await;
    let pending = "SELECT DISTINCT aggregate_type FROM outbox_events WHERE published_at IS NULL";
    assert_eq!(bench.db.column::<String>(pending).await, ["Invoice"]);
}
