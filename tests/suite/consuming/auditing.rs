//! The audit: finding what a broker lost, delivering it, and refusing what it cannot judge.

use outbox_core::{Handlers, Outbox};
use outbox_runtime::ParkedState::{Dead, Waiting};
use outbox_runtime::{Admin, Audit, Consumer, Keep};
use outbox_tests::{
    Backlog, Engine, Logs, Process, TestDb, engine_tests, eventually, eventually_equals,
    local_tests, tier_tests,
};
use serde_json::Value;

use super::deploys::{closed, new, old};
use super::handlers::{Act, Changed, Named};
use super::{Bench, GROUP, Sent, changed};
use crate::formats::load;
use crate::operating::{Ran, days_ago, migrated, on, outbox};

engine_tests!(
    missing_events_are_listed_and_delivered_in_their_places,
    a_late_handler_is_fed_from_history_and_the_older_one_runs_nothing_again
);
tier_tests!(brokers:
    a_purge_is_found_once_the_group_has_caught_up,
    idle_instances_vouch_together,
    what_the_active_instance_has_in_hand_is_not_missing,
    a_repeated_audit_reads_only_what_is_new
);
local_tests!(
    what_the_inbox_cannot_vouch_for_is_never_missing,
    an_upgraded_inbox_vouches_no_further_than_its_oldest_row,
    a_rename_leaves_nothing_missing,
    what_cleanup_deleted_first_is_not_called_complete,
    handlers_that_were_taken_for_one_are_owed_each_others_events_once_they_meet,
    what_cannot_be_audited_is_an_error,
    a_consumer_audits_itself_and_a_named_producer,
    it_keeps_checking_and_serves_the_metric
);

/// Stores an event as published, as if the broker had confirmed it and lost it.
pub async fn lose(producer: &TestDb, event: &Sent) {
    let now = match producer.engine() {
        Engine::Postgres => "clock_timestamp()",
        Engine::Mysql => "UTC_TIMESTAMP(6)",
        Engine::Sqlite => "strftime('%Y-%m-%d %H:%M:%f', 'now')",
    };
    store(producer, event, now).await;
}

async fn store(producer: &TestDb, event: &Sent, time: &str) {
    let Sent {
        id,
        key,
        event_type,
        payload,
        ..
    } = event;
    let insert = format!(
        "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload, created_at, published_at) \
         VALUES ('{id}', 'Order', '{key}', '{event_type}', '{payload}', {time}, {time})"
    );
    producer.execute(&insert).await;
}

impl Bench {
    async fn audit(&self, flags: &str) -> Ran {
        let producer = self.producer.url();
        on(
            &self.db,
            &format!("audit {GROUP} --producer-url {producer} {flags}"),
        )
        .await
    }

    /// The exit code, and what is checked, missing and unchecked.
    async fn counts(&self, flags: &str) -> (i32, [u64; 3]) {
        let ran = self.audit(&format!("--json {flags}")).await;
        let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
        assert_eq!(
            report["events"].as_array().unwrap().len(),
            report["missing"]
        );
        let counts = ["checked", "missing", "unchecked"].map(|name| report[name].as_u64().unwrap());
        (ran.code, counts)
    }

    pub async fn library_audit(&self) -> Audit {
        let producer = Outbox::new(self.producer.connect().await);
        self.admin().audit(GROUP).producer(&producer)
    }
}

async fn missing_events_are_listed_and_delivered_in_their_places(engine: Engine) {
    let bench = Bench::local(engine).await;
    let _consumer = bench.consumer().await;
    bench.script.set("b1", Act::FailForGood);
    // The key `a` goes on past its loss, `b` is stuck around its two, and `c` has nothing else.
    let lost = ["a2", "b2", "b4", "c1", "c2"];
    let events = ["a1", "a2", "a3", "b1", "b2", "b3", "b4", "b5", "c1", "c2"]
        .map(|name| (name, changed(name)));
    for (name, event) in &events {
        match lost.contains(name) {
            true => lose(&bench.producer, event).await,
            false => bench.send(event).await,
        }
    }
    bench.expect("a", &["a1", "a3"]).await;
    let dead = bench.wait_for_parked(&[Dead, Waiting, Waiting]).await[0].event_id;
    bench.wait_until_published().await;

    assert_eq!(bench.counts("").await, (1, [10, 5, 0]));
    let listed = bench.audit("").await.out;
    for (name, event) in &events {
        assert_eq!(
            listed.contains(&event.id.to_string()),
            lost.contains(name),
            "{listed}"
        );
    }
    assert!(!listed.contains("complete"));
    assert_eq!(bench.group().await.missing, Some(5));

    assert_eq!(bench.counts("--deliver").await, (1, [10, 1, 0]));
    bench.expect("c", &["c1", "c2"]).await;
    bench
        .wait_for_parked(&[Dead, Waiting, Waiting, Waiting, Waiting])
        .await;
    bench.script.clear("b1");
    on(&bench.db, &format!("retry {dead}")).await.ok();
    bench.expect("b", &["b1", "b2", "b3", "b4", "b5"]).await;

    assert_eq!(
        bench.counts("--deliver --out-of-order").await,
        (0, [10, 0, 0])
    );
    bench.expect("a", &["a1", "a3", "a2"]).await;
    assert!(bench.audit("").await.ok().contains("complete"));
    assert_eq!(bench.group().await.missing, Some(0));
}

/// The producer's tables are the group's own here, so that each engine is read as a producer too.
async fn a_late_handler_is_fed_from_history_and_the_older_one_runs_nothing_again(engine: Engine) {
    let bench = Bench::local(engine).await;
    let first = bench.deploy(old()).await;
    let history = [changed("a1"), closed("a2"), changed("a3")];
    for event in &history {
        bench.send(event).await;
        store(&bench.db, event, &days_ago(engine, 20)).await;
    }
    bench.expect("a", &["a1", "a3"]).await;
    first.shutdown().await.unwrap();
    assert_eq!(bench.admin().clean_inbox(Keep::days(0)).await.unwrap(), 2);
    on(&bench.db, "cleanup").await.ok();
    assert_eq!(bench.db.count("outbox_events_archive").await, 3);
    let since = "audit stock --since 30d --deliver";
    on(&bench.db, since)
        .await
        .fails_with("vouches only for events after");

    let late = new().with(Named::<Changed>::new("tally", "+"));
    let _late = bench.deploy(late).await;
    assert_eq!(on(&bench.db, "audit stock --since 30d").await.code, 1);
    assert_eq!(
        on(&bench.db, "audit stock --json").await.json()["missing"],
        0
    );
    on(&bench.db, since).await.ok();

    bench.expect("a", &["a1", "a3", "+a1", "a2", "+a3"]).await;
    bench.wait_for_parked(&[]).await;
    assert_eq!(
        on(&bench.db, &format!("{since} --json")).await.json()["delivered"],
        0
    );
}

async fn purge(bench: &Bench) {
    bench.consumer().await.shutdown().await.unwrap();
    Backlog::new(4, 5).insert(&bench.producer).await;
    bench.wait_until_published().await;
    bench
        .rabbit()
        .api("DELETE", "queues/{vhost}/stock/contents", None)
        .await;
    eventually_equals("the queue", 0, async || bench.rabbit().depth(GROUP).await).await;
}

async fn a_purge_is_found_once_the_group_has_caught_up() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    purge(&bench).await;
    assert_eq!(bench.counts("").await, (0, [0, 0, 20]));
    assert!(!bench.audit("").await.ok().contains("complete"));

    // What a consumer has in hand is on its way, and so is all that was queued with it.
    bench.script.set("z1", Act::Stall);
    bench.send_all(&["z1"]).await;
    bench.wait_until_published().await;
    let _consumer = bench.consumer().await;
    bench.script.wait_for_calls("z1", 1).await;
    assert_eq!(bench.counts("").await, (0, [0, 0, 21]));
    bench.script.clear("z1");

    eventually_equals("the audit", (1, [21, 20, 0]), async || {
        bench.counts("").await
    })
    .await;
    bench.audit("--deliver").await.ok();
    eventually_equals("the effects", 21, async || bench.db.count("effects").await).await;
    bench.expect_backlog(4, 5).await;
}

async fn idle_instances_vouch_together() {
    let bench = Bench::rabbitmq(Engine::Mysql).await;
    purge(&bench).await;

    let _instances = futures_util::join!(bench.consumer(), bench.consumer());

    eventually_equals("the audit", (1, [20, 20, 0]), async || {
        bench.counts("").await
    })
    .await;
    lose(&bench.producer, &changed("z1")).await;
    eventually_equals("the audit", (1, [21, 21, 0]), async || {
        bench.counts("").await
    })
    .await;
}

/// The second instance sees no message waiting, since the first has them all in hand.
async fn what_the_active_instance_has_in_hand_is_not_missing() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let patient = || {
        bench
            .builder()
            .handler_timeout(std::time::Duration::from_secs(3600))
    };
    let _instances = (
        patient().start().await.unwrap(),
        patient().start().await.unwrap(),
    );
    bench.script.set("a1", Act::Stall);
    bench.send_all(&["a1", "a2"]).await;
    bench.script.wait_for_calls("a1", 1).await;
    // Three heartbeats of each are enough for a false claim to have caught up.
    for _ in 0..3 {
        let latest: i64 = bench
            .db
            .scalar("SELECT MAX(seen_at) FROM outbox_consumers")
            .await;
        let beaten = format!("outbox_consumers WHERE seen_at > {latest}");
        eventually_equals("the heartbeats", 2, async || bench.db.count(&beaten).await).await;
    }
    bench.wait_until_published().await;

    assert_eq!(bench.counts("").await, (0, [0, 0, 2]));
}

async fn a_repeated_audit_reads_only_what_is_new() {
    let bench = Bench::local(Engine::Sqlite).await;
    let (db, producer) = migrated(Engine::Postgres, "orders").await;
    let _consumer = bench.consumer().await;
    let add = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, published_at) \
        SELECT 'Order', n, 'Changed', '{}', clock_timestamp() FROM generate_series(1, 4500) n";
    db.execute(add).await;
    let audit = bench.admin().audit(GROUP).producer(&producer);
    let run = async || audit.run(|_| {}).await.unwrap();
    eventually_equals("the missing events", 4500, async || run().await.missing).await;

    // A second reading of these rows would fail.
    db.execute("ALTER TABLE outbox_events ALTER event_id TYPE text; UPDATE outbox_events SET event_id = 'spoilt'").await;
    lose(&db, &changed("a1")).await;

    eventually_equals("the missing events", 4501, async || run().await.missing).await;
    assert_eq!(run().await.checked, 4501);
}

async fn what_the_inbox_cannot_vouch_for_is_never_missing() {
    let bench = Bench::local(Engine::Sqlite).await;
    let _consumer = bench.consumer().await;
    bench.send_all(&["a1", "a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    bench.wait_until_published().await;
    assert_eq!(bench.admin().clean_inbox(Keep::days(0)).await.unwrap(), 2);

    assert_eq!(
        bench.counts("--deliver --out-of-order").await,
        (0, [0, 0, 2])
    );

    assert!(bench.audit("").await.ok().contains("older than the inbox"));
    bench.audit("--since 1h").await.fails_with("vouches only");
    assert_eq!(bench.db.count("outbox_parked_messages").await, 0);
}

async fn an_upgraded_inbox_vouches_no_further_than_its_oldest_row() {
    let (db, outbox) = load(1, Engine::Sqlite, &["tables", "rows"]).await;
    let broker = outbox_runtime::Broker::connect("local:").await.unwrap();
    for group in [GROUP, "late"] {
        let group = Consumer::builder(group, &outbox, &broker).handlers(old());
        group.declare().await.unwrap();
    }

    on(&db, "audit stock --since 2020-01-01")
        .await
        .fails_with("vouches only");
    assert_eq!(on(&db, "audit late --since 2020-01-01").await.code, 1);
}

async fn a_rename_leaves_nothing_missing() {
    let bench = Bench::local(Engine::Sqlite).await;
    let before = bench.deploy(old()).await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    let renamed = Handlers::new().with(Named::<Changed>::new("restock", ""));
    let _after = bench
        .member()
        .handlers(renamed)
        .retire("move_stock")
        .start()
        .await
        .unwrap();
    bench.send_all(&["a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    before.shutdown().await.unwrap();
    bench.send_all(&["a3"]).await;
    bench.expect("a", &["a1", "a2", "a3"]).await;
    let handlers = async || bench.admin().handlers(GROUP).await.unwrap().len();
    eventually_equals("the handlers", 1, handlers).await;
    bench.wait_until_published().await;

    assert_eq!(bench.counts("--since 1h").await, (0, [3, 0, 0]));
}

async fn what_cleanup_deleted_first_is_not_called_complete() {
    let bench = Bench::local(Engine::Sqlite).await;
    let _consumer = bench.consumer().await;
    lose(&bench.producer, &changed("a1")).await;
    on(&bench.producer, "cleanup --delete-on-publish")
        .await
        .ok();
    bench.send_all(&["b1"]).await;
    bench.wait_until_published().await;

    let report = bench.library_audit().await.run(|_| {}).await.unwrap();

    assert_eq!((report.checked, report.missing), (1, 0));
    assert!(report.deleted_through.is_some() && !report.is_complete());
    let again = bench.library_audit().await.run(|_| {}).await.unwrap();
    assert_eq!(again.deleted_through, report.deleted_through);
}

async fn handlers_that_were_taken_for_one_are_owed_each_others_events_once_they_meet() {
    let bench = Bench::local(Engine::Sqlite).await;
    let with = |name| old().with(Named::<Changed>::new(name, name));
    bench.deploy(with("b")).await.shutdown().await.unwrap();
    let second = bench.deploy(with("c")).await;
    Logs::capture().wait_for_line("b and c for one").await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["ca1", "a1"]).await;
    bench.wait_until_published().await;
    assert_eq!(bench.counts("").await, (0, [1, 0, 0]));
    second.shutdown().await.unwrap();

    let _both = bench
        .deploy(with("b").with(Named::<Changed>::new("c", "c")))
        .await;

    assert_eq!(bench.counts("").await, (1, [1, 1, 0]));
    bench.audit("--deliver").await.ok();
    bench.expect("a", &["ca1", "a1", "ba1"]).await;
}

async fn what_cannot_be_audited_is_an_error() {
    let bench = Bench::local(Engine::Sqlite).await;
    bench.audit("").await.fails_with("is not recorded");
    let _consumer = bench.consumer().await;
    on(&bench.db, "audit stok")
        .await
        .fails_with(r#"has the groups ["stock"]"#);
    bench.audit("").await.fails_with("has no event of");
    on(&bench.db, "audit stock")
        .await
        .fails_with("--producer-url");
    bench
        .audit("--since 2099-01-01")
        .await
        .fails_with("in the future");
    on(&bench.db, "audit stock --producer-url=")
        .await
        .fails_with("is empty");
    let empty = TestDb::new(Engine::Sqlite).await;
    empty.execute("CREATE TABLE other (id INTEGER)").await;
    let words = format!("audit stock --producer-url {}", empty.url());
    on(&bench.db, &words)
        .await
        .fails_with("the producer's database");
    on(&empty, "audit stock")
        .await
        .fails_with("no outbox tables");
    let words = "audit stock --producer-url postgres://me:secret@";
    assert!(
        !on(&bench.db, words)
            .await
            .fails_with("the producer's database")
            .contains("secret")
    );
    bench.audit("--out-of-order").await.fails_with("--deliver");
}

async fn a_consumer_audits_itself_and_a_named_producer() {
    let bench = Bench::local(Engine::Sqlite).await;
    let producer = Outbox::new(bench.producer.connect().await);
    let _consumer = bench.builder().audit(&producer).start().await.unwrap();
    lose(&bench.db, &changed("a1")).await;
    lose(&bench.producer, &changed("b1")).await;
    lose(&bench.producer, &changed("b2")).await;

    let missing = async || Admin::new(&bench.outbox).status().await.unwrap().groups[0].missing;
    eventually_equals("the missing events", Some(3), missing).await;

    assert_eq!(bench.db.count("effects").await, 0, "it only reports");
}

async fn it_keeps_checking_and_serves_the_metric() {
    let bench = Bench::local(Engine::Sqlite).await;
    let _consumer = bench.consumer().await;
    bench.send_all(&["a1"]).await;
    let words = format!(
        "audit stock --every 200ms --listen 127.0.0.1:0 --producer-url {}",
        bench.producer.url()
    );
    let mut audit = Process::spawn(&mut outbox(bench.db.url(), &words));
    let line = audit.wait_for_line("listening on http://").await;
    let url = format!("{}/metrics", &line[line.find("http://").unwrap()..].trim());

    lose(&bench.producer, &changed("b1")).await;

    eventually("the metric counts it", async || {
        let mut curl = tokio::process::Command::new("curl");
        let served = curl
            .args(["--silent", "--noproxy", "*", &url])
            .output()
            .await
            .unwrap();
        let text = String::from_utf8(served.stdout).unwrap();
        text.lines()
            .any(|line| line.starts_with("outbox_missing_events{") && line.ends_with(" 1"))
    })
    .await;
    audit.terminate();
    assert!(audit.wait().await.success());
}
