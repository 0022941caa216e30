//! Everything that each role does, on a database that its owner has prepared.

use std::time::Duration;

use outbox_core::{Error, Outbox};
use outbox_runtime::ParkedState::Dead;
use outbox_runtime::{Admin, Broker, EventFilter, Keep, Relay, Retention};
use outbox_tests::{Backlog, Proxy, TestDb, connect, eventually, eventually_equals};

use crate::consuming::Bench;
use crate::consuming::deploys::{closed, new, old};
use crate::consuming::handlers::{Act, StockMoved};
use crate::operating::{add_published, days_ago};

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Writer,
    Relay,
    Consumer,
    Viewer,
    Operator,
}

impl Role {
    pub const ALL: [Self; 5] = [
        Self::Writer,
        Self::Relay,
        Self::Consumer,
        Self::Viewer,
        Self::Operator,
    ];

    pub async fn work(self, bench: Bench, url: &str) {
        let outbox = Outbox::new(connect(url, 4).await);
        // As a service does at its start.
        outbox.migrate().await.unwrap();
        match self {
            Self::Writer => write(url).await,
            Self::Relay => relay(&bench.db, &outbox).await,
            Self::Consumer => consume(bench, outbox).await,
            Self::Viewer => view(&Admin::new(&outbox)).await,
            Self::Operator => operate(&bench, &Admin::new(&outbox)).await,
        }
    }
}

async fn wait_for(db: &TestDb, rows: &str, count: i64) {
    eventually_equals(rows, count, async || db.count(rows).await).await;
}

async fn write(url: &str) {
    let proxy = Proxy::to(url).await;
    let outbox = Outbox::new(connect(proxy.url(), 1).await);
    let mut uow = outbox.begin().await.unwrap();
    uow.emit(StockMoved { name: "a".into() }).unwrap();
    uow.schedule(
        "later",
        StockMoved { name: "a".into() },
        Duration::from_secs(60),
    )
    .await
    .unwrap();
    assert!(!uow.unschedule::<StockMoved>("a", "other").await.unwrap());
    crate::writing::sourcing::open_and_post(&mut uow).await;
    proxy.cut_after("COMMIT");
    match uow.commit().await {
        Err(Error::CommitUnknown(commit)) => assert!(outbox.settle(&commit).await.unwrap()),
        other => panic!("{other:?}"),
    }
}

/// Ten events to archive, and ten to delete from the archive.
async fn add_old_events(db: &TestDb) {
    add_published(db, 1, 100).await;
    db.execute("INSERT INTO outbox_events_archive SELECT * FROM outbox_events WHERE published_at IS NOT NULL")
        .await;
    add_published(db, 1, 10).await;
}

/// Relays to a broker that has no group, until these many keys are held.
async fn hold(db: &TestDb, outbox: &Outbox, keys: i64) {
    let broker = Broker::connect("local:").await.unwrap();
    let relay = Relay::builder(outbox, &broker).start().await.unwrap();
    wait_for(db, "outbox_held_keys", keys).await;
    relay.shutdown().await.unwrap();
}

async fn relay(db: &TestDb, outbox: &Outbox) {
    add_old_events(db).await;
    Backlog::new(1, 2).insert(db).await;
    hold(db, outbox, 1).await;
    assert_eq!(
        db.count("outbox_relays").await,
        0,
        "it was denied its leave"
    );

    let broker = Broker::connect("local:").await.unwrap();
    let relay = Relay::builder(outbox, &broker).allow_unrouted("#");
    let relay = relay.start().await.unwrap();
    wait_for(db, "outbox_events WHERE published_at IS NULL", 0).await;
    wait_for(db, "outbox_held_keys", 0).await;
    wait_for(db, "outbox_events", 2).await;
    wait_for(db, "outbox_events_archive", 10).await;
    let mut uow = Outbox::new(db.connect().await).begin().await.unwrap();
    uow.schedule("now", StockMoved { name: "a".into() }, Duration::ZERO)
        .await
        .unwrap();
    uow.commit().await.unwrap();
    wait_for(db, "outbox_scheduled_events", 0).await;
    // As it does for its gauges.
    Admin::new(outbox).status().await.unwrap();
    relay.shutdown().await.unwrap();
}

async fn consume(mut bench: Bench, outbox: Outbox) {
    bench.outbox = outbox;
    let long_ago = days_ago(bench.db.engine(), 100);
    let spent = format!(
        "INSERT INTO processed_events (consumer_group, handler, event_id, processed_at) \
         VALUES ('stock', 'gone', '{}', {long_ago})",
        uuid::Uuid::nil()
    );
    bench.db.execute(&spent).await;
    bench.script.set("a1", Act::Fail("not yet".into()));
    let consumer = bench.consumer().await;
    bench.send_all(&["a1", "a2"]).await;
    bench.script.wait_for_calls("a1", 2).await;
    bench.script.clear("a1");
    bench.expect("a", &["a1", "a2"]).await;
    wait_for(&bench.db, "outbox_parked_messages", 0).await;
    wait_for(&bench.db, "processed_events", 2).await;
    bench.admin().status().await.unwrap();
    consumer.shutdown().await.unwrap();

    let file = tempfile::NamedTempFile::new().unwrap();
    let source = Admin::new(&Outbox::new(bench.producer.connect().await));
    let export = source.export(&EventFilter::new()).await.unwrap();
    export.write_to(&file, drop).await.unwrap();
    let replay = bench
        .builder()
        .replay("move_stock")
        .publish_follow_ups(false);
    assert_eq!(replay.run(&file, drop).await.unwrap().applied, 2);
}

async fn view(admin: &Admin) {
    admin.status().await.unwrap();
    admin.relays().await.unwrap();
    admin.scheduled(&Default::default()).await.unwrap();
    admin.held(&Default::default()).await.unwrap();
    admin.parked(&Default::default()).await.unwrap();
    admin.dead_groups().await.unwrap();
    admin.discards(&Default::default()).await.unwrap();
    admin.events(&EventFilter::new()).await.unwrap();
}

async fn operate(bench: &Bench, admin: &Admin) {
    view(admin).await;
    bench.script.set("b1", Act::FailForGood);
    let consumer = bench.consumer().await;
    bench.send_all(&["a1", "b1"]).await;
    bench.expect("a", &["a1"]).await;
    let dead = bench.wait_for_parked(&[Dead]).await[0].id;
    consumer.shutdown().await.unwrap();
    hold(&bench.db, &bench.outbox, 1).await;
    add_old_events(&bench.db).await;

    assert!(admin.retry_parked(dead).await.unwrap());
    assert!(admin.discard_parked(dead, "no").await.unwrap());
    let held = admin.held(&Default::default()).await.unwrap().keys[0].event_id;
    assert!(admin.retry_held(held).await.unwrap());
    assert!(admin.discard_held(held, "no").await.unwrap());
    assert_eq!(
        admin.clean_events(Retention::new()).await.unwrap().archived,
        10
    );
    let at_once = Keep::from(Duration::ZERO);
    eventually("the inbox is cleaned", async || {
        admin.clean_inbox(at_once).await.unwrap() == 1
    })
    .await;
}

/// A rollback, an audit with a delivery and a retirement, with this role as the consumer or the operator.
pub async fn deploy_and_audit(mut bench: Bench, url: &str, role: Role) {
    let outbox = Outbox::new(connect(url, 4).await);
    let admin = Admin::new(&outbox);
    if matches!(role, Role::Consumer) {
        bench.outbox = outbox;
    }
    for (name, returns) in [("a1", true), ("b1", false)] {
        bench.deploy(new()).await.shutdown().await.unwrap();
        let rolled_back = bench.deploy(old()).await;
        bench.send(&closed(name)).await;
        wait_for(&bench.db, "outbox_kept_messages", 1).await;
        rolled_back.shutdown().await.unwrap();
        if returns {
            let forward = bench.deploy(new()).await;
            wait_for(&bench.db, "outbox_kept_messages", 0).await;
            wait_for(&bench.db, "outbox_parked_messages", 0).await;
            forward.shutdown().await.unwrap();
        }
    }
    admin.retire_handler("stock", "close", None).await.unwrap();
    assert_eq!(bench.db.count("outbox_kept_messages").await, 0);

    let consumer = bench.deploy(old()).await;
    crate::consuming::auditing::lose(&bench.db, &crate::consuming::changed("c1")).await;
    let deliver = async || {
        admin
            .audit("stock")
            .deliver()
            .run(|_| {})
            .await
            .unwrap()
            .delivered
    };
    eventually_equals("the delivered events", 1, deliver).await;
    bench.expect("c", &["c1"]).await;
    consumer.shutdown().await.unwrap();
    admin.remove_group("stock").await.unwrap();
}
