//! Retention: each policy, the background passes, and cleaners that race.

use std::time::Duration;

use outbox_runtime::{Admin, Broker, Keep, Relay, Retention};
use outbox_tests::{Backlog, Engine, TestDb, engine_tests, eventually_equals, tier_tests};

use super::{add_published, backdate, days_ago, migrated, on};
use crate::consuming::Bench;

engine_tests!(
    each_policy_keeps_what_it_says,
    a_relay_cleans_by_default,
    a_consumer_cleans_its_inbox
);
tier_tests!(brokers [Postgres, Mysql, Sqlite]: a_relay_can_delete_on_publish, three_cleaners_share_the_work_beside_a_writer);

const PENDING: &str = "outbox_events WHERE published_at IS NULL";

async fn counts(db: &TestDb) -> [i64; 3] {
    let published = "outbox_events WHERE published_at IS NOT NULL";
    [
        db.count(PENDING).await,
        db.count(published).await,
        db.count("outbox_events_archive").await,
    ]
}

/// 3 pending events that are ancient, and 10, 100 and 1,000 that were published 1, 8 and 91 days ago.
async fn add_history(db: &TestDb) {
    Backlog::new(1, 3).insert(db).await;
    backdate(db, 400).await;
    for (digits, days) in [(1, 1), (2, 8), (3, 91)] {
        add_published(db, digits, days).await;
    }
}

async fn each_policy_keeps_what_it_says(engine: Engine) {
    let usual = Retention::new();
    for (retention, left) in [
        (usual, [3, 10, 100]),
        (usual.no_archive(), [3, 10, 0]),
        (usual.delete_on_publish(), [3, 0, 0]),
        (usual.keep_archived(Keep::FOREVER), [3, 10, 1100]),
        (usual.keep_published(Keep::FOREVER), [3, 1110, 0]),
        (usual.keep_published(Duration::from_secs(3600)), [3, 0, 110]),
    ] {
        let (db, outbox) = migrated(engine, "orders").await;
        add_history(&db).await;
        let admin = Admin::new(&outbox);
        let cleaned = admin.clean_events(retention).await.unwrap();
        assert_eq!(counts(&db).await, left, "{retention:?}");
        assert_eq!(
            [cleaned.archived as i64, cleaned.deleted as i64],
            [left[2], 1110 - left[1] - left[2]]
        );

        admin
            .clean_events(
                usual
                    .keep_published(Keep::FOREVER)
                    .keep_archived(Duration::ZERO),
            )
            .await
            .unwrap();
        assert_eq!(counts(&db).await, [3, left[1], 0]);
    }
}

async fn a_relay_cleans_by_default(engine: Engine) {
    let (db, outbox) = migrated(engine, "orders").await;
    add_history(&db).await;
    let broker = Broker::connect("local:").await.unwrap();
    let _relay = Relay::builder(&outbox, &broker).start().await.unwrap();
    eventually_equals("the rows", [3, 10, 100], async || counts(&db).await).await;
}

async fn a_relay_can_delete_on_publish(engine: Engine) {
    let (db, outbox) = migrated(engine, "orders").await;
    let rabbit = outbox_tests::TestRabbit::new().await;
    let broker = Broker::connect(rabbit.url()).await.unwrap();
    broker.declare_group("stock", ["Order"]).await.unwrap();
    let _relay = Relay::builder(&outbox, &broker)
        .retention(Retention::new().delete_on_publish())
        .start()
        .await
        .unwrap();
    Backlog::new(10, 20).insert(&db).await;
    eventually_equals("the rows", [0, 0, 0], async || counts(&db).await).await;
    let depth = async || broker.queue("stock").await.unwrap().unwrap().depth;
    eventually_equals("the queue's depth", 200, depth).await;
}

async fn a_consumer_cleans_its_inbox(engine: Engine) {
    let bench = Bench::local(engine).await;
    for (names, days) in [(["a1"], 15), (["b1"], 13)] {
        let consumer = bench.consumer().await;
        bench.send_all(&names).await;
        bench.expect(&names[0][..1], &names).await;
        consumer.shutdown().await.unwrap();
        let (then, lately) = (days_ago(engine, days), days_ago(engine, 1));
        bench
            .db
            .execute(&format!(
                "UPDATE processed_events SET processed_at = {then} WHERE processed_at > {lately}"
            ))
            .await;
    }
    let _consumer = bench.consumer().await;
    eventually_equals("the inbox", 1, async || {
        bench.db.count("processed_events").await
    })
    .await;
    assert_eq!(bench.admin().clean_inbox(Keep::days(14)).await.unwrap(), 0);
    assert_eq!(bench.admin().clean_inbox(Keep::days(12)).await.unwrap(), 1);
}

/// A million rows on PostgreSQL, and a tenth of that elsewhere.
async fn three_cleaners_share_the_work_beside_a_writer(engine: Engine) {
    let (db, _) = migrated(engine, "orders").await;
    let digits = if engine == Engine::Postgres { 5 } else { 4 };
    Backlog::new(1, 1).insert(&db).await;
    add_published(&db, digits, 8).await;
    let old = 10i64.pow(digits);

    let clean = async || {
        on(&db, "cleanup --json").await.json()["archived"]
            .as_i64()
            .unwrap()
    };
    let mut cleaning = std::pin::pin!(futures_util::future::join3(clean(), clean(), clean()));
    let mut written = 1;
    let (a, b, c) = loop {
        Backlog::new(1, 1).insert(&db).await;
        written += 1;
        if let Ok(shares) = tokio::time::timeout(Duration::from_millis(20), &mut cleaning).await {
            break shares;
        }
    };
    assert_eq!(a + b + c, old, "each row was moved once");
    assert_eq!(counts(&db).await, [written, 0, old]);
    if engine == Engine::Postgres {
        let largest = "SELECT max(n) FROM (SELECT count(*) n FROM outbox_events_archive GROUP BY xmin::text) batches";
        assert!(db.scalar::<i64>(largest).await <= 10_000);
    }
}
