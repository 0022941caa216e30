//! Relays that are pointed at different brokers with the same names.

use outbox_runtime::{Broker, Error, Relay};
use outbox_tests::{Engine, Server, ServerKind, TestRabbit, tier_tests};

use crate::operating::migrated;

tier_tests!(faults: a_relay_on_another_rabbitmq_is_refused);

async fn a_relay_on_another_rabbitmq_is_refused() {
    let (_db, outbox) = migrated(Engine::Postgres, "orders").await;
    let (shared, other) = (
        TestRabbit::new().await,
        Server::start(ServerKind::Rabbitmq).await,
    );
    let vhost = shared.url().rsplit('/').next().unwrap();
    let elsewhere = TestRabbit::on(&other).await;
    elsewhere.api("PUT", &format!("vhosts/{vhost}"), None).await;
    let (host, _) = elsewhere.url().rsplit_once('/').unwrap();
    let start = async |url: &str| {
        let broker = Broker::connect(url).await.unwrap();
        Relay::builder(&outbox, &broker).start().await
    };
    let first = start(shared.url()).await.unwrap();
    let by_another_name = shared.url().replace("127.0.0.1", "localhost");
    let second = start(&by_another_name).await.unwrap();

    let refused = start(&format!("{host}/{vhost}")).await;

    assert!(
        matches!(refused, Err(Error::OtherRelay { .. })),
        "{refused:?}"
    );
    first.shutdown().await.unwrap();
    second.shutdown().await.unwrap();
    let _moved = start(&format!("{host}/{vhost}")).await.unwrap();
}
