//! Messages and queues that other programs have made.

use lapin::BasicProperties;
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable};
use outbox_runtime::Broker;
use outbox_tests::{EXCHANGE, Engine, Proxy, TestRabbit, tier_tests};

use super::{Bench, GROUP};

tier_tests!(brokers:
    names_that_are_not_utf_8_stop_nothing,
    an_id_that_is_no_uuid_is_passed_over_or_applied_once,
    a_plain_traceparent_is_read_and_written,
    a_queue_with_other_arguments_is_refused_with_the_difference,
);

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// An event of the key `a`.
fn cloud_event(id: &str, event_type: &str, plain: &[(&str, &str)]) -> BasicProperties {
    let attributes = [
        ("specversion", "1.0"),
        ("source", "elsewhere"),
        ("id", id),
        ("type", event_type),
        ("aggregatetype", "Order"),
        ("subject", "a"),
        ("time", "2026-01-01T00:00:00Z"),
    ];
    let attributes = attributes.map(|(name, value)| (format!("cloudEvents_{name}"), value));
    let plain = plain.iter().map(|(name, value)| (name.to_string(), *value));
    let mut headers = FieldTable::default();
    for (name, value) in attributes.into_iter().chain(plain) {
        headers.insert(name.into(), AMQPValue::LongString(value.into()));
    }
    BasicProperties::default().with_headers(headers)
}

async fn publish(bench: &Bench, properties: BasicProperties, n: u32) {
    let (rabbit, body) = (bench.rabbit(), format!(r#"{{"n":{n}}}"#));
    rabbit
        .publish(EXCHANGE, "order.changed", properties, body)
        .await;
}

async fn names_that_are_not_utf_8_stop_nothing() {
    let bench = Bench::rabbitmq(Engine::Sqlite).await;
    let link = Proxy::to(bench.rabbit().url()).await;
    let other = lapin::Connection::connect(link.url(), Default::default()).await;
    let other = other.unwrap();
    let channel = other.create_channel().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    let id = uuid::Uuid::new_v4().to_string();
    let properties = cloud_event(&id, "Changed", &[("SPOILT", "x")]).with_app_id("SPOILT".into());
    link.spoil("SPOILT");
    let (exchange, options) = (EXCHANGE.into(), BasicPublishOptions::default());
    let sent = channel.basic_publish(
        exchange,
        "order.changed".into(),
        options,
        br#"{"n":1}"#,
        properties,
    );
    assert!(sent.await.unwrap().await.unwrap().is_ack());
    assert_eq!(link.matches(), 1);

    let _consumer = bench.consumer().await;
    bench.send_all(&["a2"]).await;

    bench.expect("a", &["a1", "a2"]).await;
}

async fn an_id_that_is_no_uuid_is_passed_over_or_applied_once() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let _consumer = bench.consumer().await;

    publish(&bench, cloud_event("order-16", "Painted", &[]), 0).await;
    for (id, n) in [("order-17", 1), ("order-17", 1), ("order-18", 2)] {
        publish(&bench, cloud_event(id, "Changed", &[]), n).await;
    }

    bench.expect("a", &["a1", "a2"]).await;
    assert_eq!(bench.parked().await, []);
}

async fn a_plain_traceparent_is_read_and_written() {
    let bench = Bench::rabbitmq(Engine::Sqlite).await;
    let _consumer = bench.consumer().await;
    let id = uuid::Uuid::new_v4().to_string();
    let plain = [("traceparent", TRACE), ("tracestate", "a=b")];
    publish(&bench, cloud_event(&id, "Changed", &plain), 1).await;
    bench.expect("a", &["a1"]).await;
    let meta = &bench.script.calls("a1")[0];
    assert_eq!(
        (meta.traceparent(), meta.tracestate()),
        (Some(TRACE), Some("a=b"))
    );

    bench.rabbit().subscribe("other", EXCHANGE, "#").await;
    let insert = format!(
        "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, traceparent) \
         VALUES ('Order', 'a', 'Changed', '{{\"n\":2}}', '{TRACE}')"
    );
    bench.producer.execute(&insert).await;
    let message = bench.rabbit().take("other", 1).await.remove(0);
    for name in ["traceparent", "cloudEvents_traceparent"] {
        assert_eq!(message.header(name).as_deref(), Some(TRACE), "{name}");
    }
    bench.expect("a", &["a1", "a2"]).await;
    assert_eq!(bench.script.calls("a2")[0].headers().count(), 0);
}

async fn a_queue_with_other_arguments_is_refused_with_the_difference() {
    let rabbit = TestRabbit::new().await;
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString("quorum".into()),
    );
    rabbit.declare_queue_with(GROUP, arguments).await;
    let broker = Broker::connect(rabbit.url()).await.unwrap();

    let refusal = broker.declare_group(GROUP, ["Order"]).await.unwrap_err();

    for part in ["x-single-active-consumer is unset", "outbox group remove"] {
        assert!(refusal.to_string().contains(part), "{refusal}");
    }
    broker.remove_group(GROUP).await.unwrap();
    broker.declare_group(GROUP, ["Order"]).await.unwrap();
}
