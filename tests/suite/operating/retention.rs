//! The retention that a database stores, and who follows or changes it.

use outbox_core::Outbox;
use outbox_runtime::{Broker, Keep, Relay, Retention};
use outbox_tests::{Engine, Process, TestDb, engine_tests, eventually_equals, program};
use serde_json::json;

use super::{add_published, days_ago, migrated, on};
use crate::consuming::Bench;
use crate::formats::load;

engine_tests!(
    a_bare_relay_or_cleanup_follows_the_stored_policy,
    a_relays_flag_leaves_the_other_stored_time_alone,
    a_bare_cleanup_follows_each_groups_inbox_time,
    adopted_history_stays_until_a_policy_is_named,
    a_bare_cleanup_deletes_nothing_in_a_migrated_database
);

async fn relay(outbox: &Outbox, retention: Option<Retention>) {
    let broker = Broker::connect("local:").await.unwrap();
    let relay = Relay::builder(outbox, &broker);
    let relay = retention.into_iter().fold(relay, |r, it| r.retention(it));
    relay.start().await.unwrap().shutdown().await.unwrap();
}

async fn rows(db: &TestDb) -> [i64; 2] {
    [
        db.count("outbox_events").await,
        db.count("outbox_events_archive").await,
    ]
}

async fn a_bare_relay_or_cleanup_follows_the_stored_policy(engine: Engine) {
    let (db, outbox) = migrated(engine, "orders").await;
    let forever = Retention::new().keep_published(Keep::FOREVER);
    relay(&outbox, Some(forever.keep_archived(Keep::FOREVER))).await;
    add_published(&db, 2, 100).await;
    add_published(&db, 1, 400).await;

    relay(&outbox, None).await;
    on(&db, "cleanup").await.ok();
    assert_eq!(rows(&db).await, [110, 0]);

    on(&db, "cleanup --keep-published 200d").await.ok();
    assert_eq!(rows(&db).await, [100, 10]);
    let stored = json!({"published": "forever", "archived": "forever", "archive": true});
    assert_eq!(on(&db, "status --json").await.json()["retention"], stored);
    assert!(on(&db, "status").await.ok().contains("forever"));
}

async fn a_relays_flag_leaves_the_other_stored_time_alone(engine: Engine) {
    let (db, outbox) = migrated(engine, "orders").await;
    let forever = Retention::new().keep_published(Keep::FOREVER);
    relay(&outbox, Some(forever.keep_archived(Keep::FOREVER))).await;
    add_published(&db, 2, 200).await;

    // Cleanup needs no broker.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = format!(
        "amqp://{}?connection_timeout=100",
        silent.local_addr().unwrap()
    );
    let mut relay = program("outbox");
    relay.args(["relay", "--keep-published", "30d"]);
    let _relay = Process::spawn(
        relay
            .env("DATABASE_URL", db.url())
            .env("BROKER_URL", broker),
    );

    eventually_equals("the rows", [0, 100], async || rows(&db).await).await;
}

async fn a_bare_cleanup_follows_each_groups_inbox_time(engine: Engine) {
    let bench = Bench::local(engine).await;
    let consumer = bench.builder().keep_inbox(Keep::days(90));
    let consumer = consumer.start().await.unwrap();
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    consumer.shutdown().await.unwrap();
    let age = async |days| {
        let then = days_ago(engine, days);
        let update = format!("UPDATE processed_events SET processed_at = {then}");
        bench.db.execute(&update).await;
    };

    age(30).await;
    bench.consumer().await.shutdown().await.unwrap();
    on(&bench.db, "cleanup").await.ok();
    assert_eq!(bench.db.count("processed_events").await, 1);

    age(91).await;
    on(&bench.db, "cleanup").await.ok();
    assert_eq!(bench.db.count("processed_events").await, 0);
}

async fn adopted_history_stays_until_a_policy_is_named(engine: Engine) {
    let db = TestDb::new(engine).await;
    db.execute(crate::adopting::textbook(engine)).await;
    db.execute(
        "ALTER TABLE outbox_events DROP tries; ALTER TABLE outbox_events ADD tenant VARCHAR(20)",
    )
    .await;
    add_published(&db, 2, 300).await;
    let outbox = Outbox::new(db.connect().await);
    outbox.migrate().await.unwrap();
    add_published(&db, 1, 8).await;
    let lately = days_ago(engine, 9);
    db.execute(&format!("UPDATE outbox_events SET tenant = 'north' WHERE aggregate_id IN ('2', '4') AND created_at > {lately}"))
        .await;

    relay(&outbox, None).await;
    on(&db, "cleanup").await.ok();
    assert_eq!(rows(&db).await, [102, 8]);

    relay(&outbox, Some(Retention::new())).await;
    on(&db, "cleanup").await.ok();
    assert_eq!(rows(&db).await, [0, 10]);
}

async fn a_bare_cleanup_deletes_nothing_in_a_migrated_database(engine: Engine) {
    let (db, outbox) = load(1, engine, &["tables", "rows"]).await;
    let nothing = json!({"archived": 0, "deleted": 0, "inbox": 0});
    assert_eq!(on(&db, "cleanup --json").await.json(), nothing);

    relay(&outbox, None).await;
    on(&db, "cleanup").await.ok();
    assert_eq!(db.count("outbox_events_archive").await, 0);
}
