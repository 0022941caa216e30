//! URLs, settings, TLS and SASL.

use outbox_runtime::{Broker, Part};
use outbox_tests::{
    Backlog, Certificates, ClientCertificate, Engine, Logs, Server, ServerKind, TestDb, TestKafka,
    eventually, password_of, tier_tests, with_password,
};

use super::{Source, assert_in_order};
use crate::consuming::Bench;

tier_tests!(brokers: a_bad_url_is_refused_with_its_cause_and_without_its_password);
tier_tests!(faults:
    settings_reach_the_client_and_one_server_of_the_list_is_enough,
    tls_logins_and_rights_are_checked
);

async fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    for (rest, cause) in [
        ("?acks=1", "acks must stay all, or events could be lost"),
        ("?topic.request.required.acks=0", "must stay all"),
        ("?enable.idempotence=false", "could change places"),
        ("?partitioner=random", "must stay murmur2_random"),
        ("?auto.offset.reset=latest", "must stay earliest"),
        ("?enable.auto.offset.store=true", "events could be lost"),
        ("?allow.auto.create.topics=true", "must stay false"),
        ("?group.id=other", "it is the consumer's group"),
        ("?transactional.id=a", "cannot be set"),
        ("?sasl.pasword=secret", "no setting sasl.pasword"),
        (
            "?security.protocol=ssl;sasl.password=secret",
            "the value of security.protocol",
        ),
        ("?sasl.password:secret==", "NAME=VALUE"),
        ("?sasl.password=very&secret=1", "NAME=VALUE"),
        ("?test.mock.num.brokers=1", "events could be lost"),
        ("?group.protocol=consumer", "must stay classic"),
        (",kafka://127.0.0.1:2", "HOST:PORT"),
        ("?batch.size=big", "batch.size"),
        ("?ssl.ca.location=ca.pem", "must start with kafkas://"),
        ("?sasl.password=very&secret", "NAME=VALUE"),
        ("?client.id=a%00b", "NUL"),
        ("/my shop", "the namespace"),
        (",", "HOST:PORT"),
        (",host:port", "HOST:PORT"),
        ("/secret@host", "percent-encode"),
    ] {
        let url = format!("kafka://me:secret@127.0.0.1:1{rest}");
        let refusal = Broker::connect(&url).await.unwrap_err().to_string();
        assert!(
            refusal.contains(cause) && !refusal.contains("secret"),
            "{rest}: {refusal}"
        );
    }
}

async fn settings_reach_the_client_and_one_server_of_the_list_is_enough() {
    let kafka = TestKafka::shared();
    kafka.create("Order", 1).await;
    kafka.limit("Order", 5000).await;
    let down = outbox_tests::Proxy::to(kafka.url()).await;
    down.refuse();
    let down = url::Url::parse(down.url()).unwrap();
    let (servers, namespace) = (
        [down.authority(), kafka.server()].join(","),
        kafka.namespace(),
    );
    let source = Source::to(&format!(
        " KAFKA://{servers}/{namespace}/?compression.type=zstd&acks=-1\n"
    ))
    .await;

    // They fit only if they are compressed.
    Backlog {
        padding: 50_000,
        ..Backlog::new(2, 2)
    }
    .insert(&source.db)
    .await;
    source.wait_for_pending(0).await;
    assert_eq!(assert_in_order(&kafka, "Order", 2, 2).await, 0);
}

async fn tls_logins_and_rights_are_checked() {
    let (ours, others) = (
        Certificates::generate().await,
        Certificates::generate().await,
    );
    let server = Server::start_tls(ServerKind::Kafka, &ours, ClientCertificate::Required).await;
    let (cert, key) = (ours.client_cert(), ours.client_key());
    let me = format!(
        "ssl.certificate.location={}&ssl.key.location={}",
        cert.display(),
        key.display()
    );
    let url = |login: &str, authority: &Certificates| {
        format!("{login}?ssl.ca.location={}&{me}", authority.ca().display())
    };
    let good = url(server.url(), &ours);

    for (url, cause) in [
        (url(server.url(), &others), "certificate verify failed"),
        (
            good.replace("localhost", "127.0.0.1"),
            "certificate verify failed",
        ),
        (
            url(&with_password(server.url(), "wrong-secret"), &ours),
            "Authentication failed",
        ),
        (good.replace("ca.pem", "missing.pem"), "ssl.ca.location"),
    ] {
        // A server that is slow to answer passes for an outage, which is no error.
        let mut refusal = None;
        eventually("the server refuses", async || {
            refusal = Broker::connect(&url).await.err();
            refusal.is_some()
        })
        .await;
        let refusal = refusal.unwrap().to_string();
        assert!(
            refusal.contains(cause) && !refusal.contains("wrong-secret"),
            "{refusal}"
        );
    }

    let bench = Bench::at(
        TestDb::new(Engine::Sqlite).await,
        &format!("{good}&sasl.mechanism=PLAIN"),
    )
    .await;
    bench.send_all(&["a1", "a2"]).await;
    let guest = Broker::connect(&good.replace("//outbox:", "//guest:"))
        .await
        .unwrap();
    let refusal = bench
        .builder_on(&guest)
        .start()
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("authorization failed"), "{refusal}");

    // The least that a consumer needs.
    let read =
        "--add --allow-principal User:guest --operation Read --topic Order.events --group stock";
    server
        .kafka_tool("AclCommand", &Vec::from_iter(read.split(' ')))
        .await;
    let mut consumer = None;
    eventually("the right is known", async || {
        consumer = bench.builder_on(&guest).start().await.ok();
        consumer.is_some()
    })
    .await;
    bench.expect("a", &["a1", "a2"]).await;
    Logs::capture()
        .wait_for_line("allow it DescribeConfigs")
        .await;

    // A relay beside Debezium sees an event with no right on a group of its own.
    let postgres = Server::start(Engine::Postgres).await;
    let db = TestDb::on(&postgres).await;
    let outbox = outbox_core::Outbox::new(db.connect().await);
    outbox.migrate().await.unwrap();
    let admin = outbox_runtime::Admin::new(&outbox);
    admin
        .hand_to_debezium(outbox_tests::PATIENCE)
        .await
        .unwrap();
    let id: String = (bench
        .producer
        .scalar("SELECT MIN(event_id) FROM outbox_events"))
    .await;
    let insert = format!(
        "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload) \
         VALUES ('{id}', 'Order', 'a', 'Changed', '1')"
    );
    db.execute(&insert).await;
    let marker = outbox_runtime::Relay::beside_debezium(&outbox, &guest);
    let _marker = marker.start().await.unwrap();
    let marked = async || {
        db.count("outbox_events WHERE published_at IS NOT NULL")
            .await
            == 1
    };
    eventually("it is marked", marked).await;

    assert!(
        consumer
            .unwrap()
            .health()
            .problems()
            .iter()
            .all(|problem| problem.part != Part::Broker)
    );
    assert_eq!(
        Logs::capture().containing("is waiting for the broker"),
        [""; 0]
    );
    assert_eq!(
        Logs::capture().containing(&password_of(server.url())),
        [""; 0]
    );
}
