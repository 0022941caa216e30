//! The example, run as the README says.

use std::process::Command;

use outbox_core::Outbox;
use outbox_runtime::{Broker, Relay};
use outbox_tests::{
    Engine, Process, Server, ServerKind, TestKafka, TestRabbit, connect, eventually_equals,
    program, tier_tests,
};
use sea_orm::{ConnectionTrait, Statement};

use crate::monitoring::http::get;

tier_tests!(release:
    it_runs_with_no_server,
    it_runs_on_postgres_and_rabbitmq,
    it_runs_on_kafka,
    it_runs_on_nats,
    it_stays_open_with_its_dashboards
);

async fn output_of(shop: &mut Command) -> String {
    let mut process = Process::spawn(shop);
    assert!(process.wait().await.success());
    process.output()
}

async fn tour_and_rebuild(shop: &impl Fn() -> Command) {
    let tour = output_of(&mut shop()).await;
    for (event, count) in [
        ("OrderCreated", 3),
        ("OrderShipped", 2),
        ("OrderCancelled", 1),
    ] {
        assert_eq!(tour.matches(event).count(), count, "{event}");
    }
    // On a busy machine, sqlx warns of slow statements and connections.
    let slowness = |line: &str| line.contains("WARN sqlx::") && line.contains("slow");
    for line in tour.lines().filter(|line| !slowness(line)) {
        assert!(!line.contains("WARN") && !line.contains("ERROR"), "{line}");
    }

    let rebuild = output_of(shop().arg("rebuild")).await;
    let numbers = rebuild
        .lines()
        .last()
        .unwrap()
        .split([' ', '.'])
        .filter_map(|word| word.parse().ok());
    let numbers: Vec<u32> = numbers.collect();
    assert!(numbers[0] > 20 && numbers[0] == numbers[1] && rebuild.contains("Replayed"));
}

/// Gives each naive way's count of events applied twice.
async fn everything_works(shop: impl Fn() -> Command) -> Vec<u32> {
    tour_and_rebuild(&shop).await;
    let crash = output_of(shop().arg("crash")).await;
    let [first, second, outbox] =
        ["commit, then publish", "publish, then commit", "outbox"].map(|way| {
            let row = crash
                .lines()
                .find_map(|line| line.strip_prefix(way))
                .unwrap();
            Vec::from_iter(
                row.split_whitespace()
                    .map(|count| count.parse::<u32>().unwrap()),
            )
        });
    assert_eq!(first[..3], [35, 3, 0]);
    // A kill that is meant for the consumer can take the producer's open transaction with it.
    assert!(
        matches!(second[..3], [orders, 0, ghosts @ 3..=6] if orders + ghosts == 35),
        "{second:?}"
    );
    assert_eq!(outbox, [35, 0, 0, 0]);
    vec![first[3], second[3]]
}

async fn it_runs_with_no_server() {
    assert_eq!(everything_works(|| program("shop")).await, [0, 0]);
}

async fn it_runs_on_kafka() {
    tour_and_rebuild(&|| {
        let mut shop = program("shop");
        shop.env("BROKER_URL", TestKafka::shared().url());
        shop
    })
    .await;
}

async fn it_runs_on_nats() {
    let nats = Server::start(ServerKind::Nats).await;
    tour_and_rebuild(&|| {
        let mut shop = program("shop");
        shop.env("BROKER_URL", nats.url());
        shop
    })
    .await;
}

async fn it_runs_on_postgres_and_rabbitmq() {
    // The shop's databases have fixed names.
    let (postgres, rabbit) = (
        Server::start(Engine::Postgres).await,
        TestRabbit::new().await,
    );
    let shop = || {
        let mut shop = program("shop");
        shop.env("DATABASE_URL", postgres.url())
            .env("BROKER_URL", rabbit.url());
        shop
    };
    assert!(everything_works(shop).await.iter().all(|twice| *twice >= 3));

    // Version 1 of an order waits in the queues when the shop starts again.
    let database = |name| postgres.url().rsplit_once('/').unwrap().0.to_owned() + name;
    let orders = Outbox::new(connect(&database("/shop_orders"), 4).await);
    let old = r#"INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ('Order', 'old', 'OrderCreated',
        '{"order_id": "00000000-0000-0000-0000-000000000001", "customer": "Eve", "sku": "candle", "quantity": 4}')"#;
    orders.db().execute_unprepared(old).await.unwrap();
    let broker = Broker::connect(rabbit.url()).await.unwrap();
    let relay = Relay::builder(&orders, &broker).start().await.unwrap();
    let admin = outbox_runtime::Admin::new(&orders);
    eventually_equals("pending", 0, async || admin.status().await.unwrap().pending).await;
    relay.shutdown().await.unwrap();

    let _open = Process::spawn(shop().args(["open", "--listen", "127.0.0.1:0"]));
    let reports = connect(&database("/shop_reports"), 1).await;
    eventually_equals("the demand for candles", Some(4), async || {
        let units = Statement::from_string(
            reports.get_database_backend(),
            "SELECT units FROM demand WHERE sku = 'candle'",
        );
        let row = reports.query_one_raw(units).await.unwrap();
        row.map(|row| row.try_get_by_index::<i64>(0).unwrap())
    })
    .await;
}

async fn it_stays_open_with_its_dashboards() {
    let mut shop = Process::spawn(program("shop").args(["open", "--listen", "127.0.0.1:0"]));
    let url = shop.wait_for_line("/inventory").await;
    let page = get(url.trim()).await;
    assert!(
        page.body.contains("Outbox: inventory") && page.body.contains("32 of 32 partitions"),
        "{page:?}"
    );
    shop.wait_for_line("/reports").await;
    shop.interrupt();
    assert!(shop.wait().await.success());
}
