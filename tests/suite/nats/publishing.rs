//! What goes on the wire, and what the stream refuses or could drop.

use outbox_core::Outbox;
use outbox_runtime::{Broker, HoldCause, Part, Relay};
use outbox_tests::{Server, ServerKind, TestNats, eventually, eventually_equals, tier_tests};
use serde_json::{Value, json};

use super::{assert_says, bench, held};
use crate::consuming::{Bench, GROUP};

tier_tests!(brokers:
    attributes_are_encoded_and_come_back_as_they_were,
    an_event_that_nats_cannot_carry_holds_only_its_key,
    an_event_with_no_stream_is_held_though_a_client_listens,
    a_subject_that_another_stream_owns_is_named,
    each_limit_that_drops_unread_messages_is_refused,
    a_limit_that_is_set_later_stops_the_relay_and_shows_in_health,
    a_full_stream_refuses_events_until_the_group_has_read_it,
    a_relay_that_reaches_another_server_is_refused,
);
tier_tests!(release: an_ordinary_client_with_a_cloudevents_sdk_reads_an_event);

const HOUR_IN_NANOSECONDS: u64 = 3_600_000_000_000;

async fn insert(bench: &Bench, (aggregate, key): (&str, &str), event_type: &str, headers: Value) {
    let insert = format!(
        r#"INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, correlation_id, headers)
           VALUES ('{aggregate}', '{key}', '{event_type}', '{{ "n":1}}', 'request 7', '{headers}')"#
    );
    bench.producer.execute(&insert).await;
}

async fn attributes_are_encoded_and_come_back_as_they_were() {
    let (bench, nats) = bench().await;
    let key = " é\"%\r\nNats-Msg-Id:x";
    insert(
        &bench,
        ("Order", key),
        "Changed",
        json!({ "tenant": "nörd 100%" }),
    )
    .await;
    bench.wait_until_published().await;

    let message = nats.message(1).await;
    let header = |name| message.headers.get(name).unwrap().as_str();
    assert_eq!(&*message.subject, "outbox.events.order.changed");
    assert_eq!(&*message.payload, br#"{ "n":1}"#);
    assert_eq!(header("ce-subject"), "%20%C3%A9%22%25%0D%0A%4Eats-Msg-Id:x");
    assert_eq!(header("Nats-Msg-Id"), header("ce-id"));

    let _consumer = bench.consumer().await;
    let name = format!("{key}1");
    bench.script.wait_for_calls(&name, 1).await;
    let meta = &bench.script.calls(&name)[0];
    assert_eq!(
        (meta.aggregate_id(), meta.correlation_id()),
        (key, Some("request 7"))
    );
    assert_eq!(Vec::from_iter(meta.headers()), [("tenant", "nörd 100%")]);
}

async fn an_ordinary_client_with_a_cloudevents_sdk_reads_an_event() {
    let (bench, _) = bench().await;
    insert(&bench, ("Order", "é 1"), "Changed", json!({})).await;
    bench.wait_until_published().await;

    let url = url::Url::parse(bench.nats.as_ref().unwrap().url()).unwrap();
    let reading = tokio::process::Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/suite/nats/read-cloudevent"
    ))
    .args([
        &format!("127.0.0.1:{}", url.port().unwrap()),
        url.username(),
        url.password().unwrap(),
    ])
    .output();
    let output = reading.await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let event: Value = serde_json::from_slice(&output.stdout).unwrap();
    let id = bench
        .producer
        .column::<String>("SELECT event_id FROM outbox_events")
        .await;
    let fields =
        ["id", "type", "source", "subject", "correlationid", "data"].map(|name| &event[name]);
    assert_eq!(
        json!(fields),
        json!([id[0], "Changed", "orders", "é 1", "request 7", { "n": 1 }])
    );
}

async fn an_event_that_nats_cannot_carry_holds_only_its_key() {
    let (bench, nats) = bench().await;
    nats.configure(json!({ "max_msg_size": 2000 })).await;
    let cases = [
        ("Changed", json!({ "note": "two\r\nlines" }), "line break"),
        ("Changed", json!({ "note": " padded" }), "white space"),
        ("Changed", json!({ "a:b": "c" }), "name is not valid"),
        (
            "Changed",
            json!({ "nats-rollup": "all" }),
            "the server uses such names",
        ),
        (
            "Changed",
            json!({ "ce-id": "7" }),
            "CloudEvents or the server",
        ),
        (
            "Changed",
            json!({ "note": "Nats-Msg-Id: 7" }),
            "for a command",
        ),
        (
            "Changed",
            json!({ "note": "x".repeat(3000) }),
            "the NATS stream refused it",
        ),
        ("!", json!({}), "an empty word"),
    ];
    for (number, (event_type, headers, _)) in cases.iter().enumerate() {
        insert(
            &bench,
            ("Order", &format!("k{number}")),
            event_type,
            headers.clone(),
        )
        .await;
    }
    let _consumer = bench.consumer().await;
    bench.send_all(&["a1", "a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    for (key, (.., cause)) in held(&bench, cases.len()).await.iter().zip(cases) {
        assert_says(format!("{key:?}"), cause);
        assert_eq!(key.cause, HoldCause::Refused);
    }
    assert!(bench.relay.health().is_ok());
}

async fn an_event_with_no_stream_is_held_though_a_client_listens() {
    let (bench, nats) = bench().await;
    let _listener = nats.client.subscribe("outbox.>").await.unwrap();
    bench.broker.remove_group(GROUP).await.unwrap();
    bench.send_all(&["a1", "a2"]).await;
    assert_eq!(held(&bench, 1).await[0].cause, HoldCause::Unrouted);

    nats.api("STREAM.DELETE.{}", Value::Null).await;
    bench.send_all(&["b1"]).await;
    assert_eq!(held(&bench, 2).await[1].cause, HoldCause::Unrouted);
    let _consumer = bench.consumer().await;
    bench.expect("a", &["a1", "a2"]).await;
    bench.expect("b", &["b1"]).await;
}

async fn a_subject_that_another_stream_owns_is_named() {
    let (bench, nats) = bench().await;
    let rival = json!({ "name": "BILLS", "subjects": ["outbox.events.invoice.>"] });
    nats.api("STREAM.CREATE.BILLS", rival).await;
    let refusal = bench.broker.declare_group("billing", ["Invoice"]).await;
    assert_says(
        refusal.unwrap_err(),
        r#"the NATS stream "BILLS" owns the subject"#,
    );

    insert(&bench, ("Invoice", "a"), "Opened", json!({})).await;
    assert_says(format!("{:?}", held(&bench, 1).await), "owns the subject");
    let rival = nats.api("STREAM.INFO.BILLS", Value::Null).await;
    assert_eq!(rival["state"]["messages"], 0);

    let apart = Broker::builder(bench.nats.as_ref().unwrap().url()).exchange("my-shop.v2");
    let apart = apart.connect().await.unwrap();
    apart.declare_group("billing", ["Invoice"]).await.unwrap();
    let stream = nats.api("STREAM.INFO.MY-SHOP_V2", Value::Null).await;
    assert_eq!(
        stream["config"]["subjects"],
        json!(["my-shop.v2.invoice.*"])
    );
}

async fn each_limit_that_drops_unread_messages_is_refused() {
    let server = Server::start(ServerKind::Nats).await;
    let (nats, broker) = (
        TestNats::on(&server).await,
        Broker::connect(server.url()).await.unwrap(),
    );
    nats.api("INFO", Value::Null).await;
    let miscounts = !nats.client.is_server_compatible(2, 10, 29);
    for (mut config, cause) in [
        (
            json!({ "max_bytes": 100_000, "discard": "new" }),
            miscounts.then_some("use max_msgs in its place"),
        ),
        (json!({ "storage": "memory" }), Some("kept in memory")),
        (json!({ "retention": "interest" }), Some("retention is not")),
        (
            json!({ "max_age": HOUR_IN_NANOSECONDS, "discard": "new" }),
            Some("max_age: set that to 0"),
        ),
        (json!({ "max_msgs": 10 }), Some("discard policy to `new`")),
        (
            json!({ "max_bytes": 100_000 }),
            Some("discard policy to `new`"),
        ),
        (
            json!({ "max_msgs_per_subject": 5, "discard": "new" }),
            Some("max_msgs_per_subject"),
        ),
        (
            json!({ "max_msgs": 1000, "discard": "new", "subjects": ["outbox.events.>"] }),
            None,
        ),
    ] {
        config["name"] = TestNats::STREAM.into();
        nats.api("STREAM.CREATE.{}", config).await;
        let declared = broker.declare_group(GROUP, ["Order"]).await;
        match cause {
            Some(cause) => assert_says(declared.unwrap_err(), cause),
            None => declared.unwrap(),
        }
        nats.api("STREAM.DELETE.{}", Value::Null).await;
    }
}

async fn a_limit_that_is_set_later_stops_the_relay_and_shows_in_health() {
    let (bench, nats) = bench().await;
    let consumer = bench.consumer().await;
    nats.configure(json!({ "max_age": HOUR_IN_NANOSECONDS }))
        .await;
    eventually("the group's health names it", async || {
        let health = consumer.health();
        (health.problems().iter())
            .any(|it| it.part == Part::Topics && it.reason.contains("max_age"))
    })
    .await;
    // The relay looks at the stream before it sends, once a second.
    let mut names = Vec::new();
    eventually("the relay's health names it", async || {
        names.push(format!("a{}", names.len() + 1));
        bench.send_all(&[names.last().unwrap()]).await;
        format!("{:?}", bench.relay.health()).contains("max_age")
    })
    .await;
    assert!(
        bench
            .producer
            .count("outbox_events WHERE published_at IS NULL")
            .await
            > 0
    );

    nats.configure(json!({ "max_age": 0 })).await;
    bench
        .expect("a", &Vec::from_iter(names.iter().map(String::as_str)))
        .await;
    eventually("the group is well", async || consumer.health().is_ok()).await;
}

async fn a_full_stream_refuses_events_until_the_group_has_read_it() {
    let (bench, nats) = bench().await;
    nats.configure(json!({ "max_msgs": 2 })).await;
    bench.send_all(&["a1", "a2", "a3"]).await;
    assert_says(format!("{:?}", held(&bench, 1).await), "maximum messages");

    let _consumer = bench.consumer().await;
    bench.expect("a", &["a1", "a2", "a3"]).await;
    eventually_equals("the stream is trimmed", 1, async || nats.stored().await).await;
}

async fn a_relay_that_reaches_another_server_is_refused() {
    let (bench, _) = bench().await;
    let other = Server::start(ServerKind::Nats).await;
    let elsewhere = Broker::connect(other.url()).await.unwrap();
    elsewhere.declare_group(GROUP, ["Order"]).await.unwrap();
    eventually_equals("the first has said where it sends", 1, async || {
        bench.producer.count("outbox_relay_targets").await
    })
    .await;

    let source = Outbox::new(bench.producer.connect().await);
    let cause = "another broker under the same names";
    match Relay::builder(&source, &elsewhere).start().await {
        Err(refusal) => assert_says(refusal, cause),
        Ok(second) => {
            eventually(cause, async || {
                format!("{:?}", second.health()).contains(cause)
            })
            .await
        }
    }
}
