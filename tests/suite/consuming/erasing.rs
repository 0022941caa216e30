//! Erasing a key, in a producer's database and in a group's.

use std::process::Stdio;
use std::time::Duration;

use outbox_core::Outbox;
use outbox_runtime::ParkedState::{Dead, Waiting};
use outbox_runtime::{Admin, Erasure, Retention};
use outbox_tests::{Engine, TestDb, engine_tests, eventually_equals, local_tests};

use super::auditing::lose;
use super::deploys::{closed, new, old};
use super::handlers::Act;
use super::{Bench, changed};
use crate::operating::{days_ago, migrated, on, outbox};
use crate::writing::sourcing::{Ledger, open_and_schedule};

engine_tests!(
    a_producer_loses_one_keys_content_from_every_table,
    a_group_loses_one_keys_messages_and_the_key_goes_on,
);
local_tests!(
    the_audit_does_not_miss_what_either_side_has_erased,
    a_held_key_is_free_once_it_is_erased
);

const ERASE: &str = "erase --aggregate-type Ledger --aggregate-id 2";

/// How many rows with content each of these tables has for an id.
async fn rows<const N: usize>(db: &TestDb, id: &str, tables: [&str; N]) -> [i64; N] {
    let mut counts = [0; N];
    for (count, table) in counts.iter_mut().zip(tables) {
        let content = match table {
            "discards" => {
                "AND (length(payload) > 0 OR length(envelope) > 30 OR last_error IS NOT NULL)"
            }
            _ => "",
        };
        *count = db
            .count(&format!(
                "outbox_{table} WHERE aggregate_id = '{id}' {content}"
            ))
            .await;
    }
    counts
}

async fn a_producer_loses_one_keys_content_from_every_table(engine: Engine) {
    let (db, producer) = migrated(engine, "bank").await;
    let admin = Admin::new(&producer);
    for id in [2, 20] {
        open_and_schedule(&producer, id, Duration::from_secs(3600)).await;
    }
    // Of each ledger's four events, one is archived, one published, one discarded and one held.
    for (version, days) in [(1, 10), (2, 0)] {
        let time = days_ago(engine, days);
        db.execute(&format!(
            "UPDATE outbox_events SET published_at = {time} WHERE aggregate_version = {version}"
        ))
        .await;
    }
    assert_eq!(
        admin.clean_events(Retention::new()).await.unwrap().archived,
        2
    );
    for version in [3, 4] {
        db.execute(&format!(
            "INSERT INTO outbox_held_keys (aggregate_type, aggregate_id, event_row, event_id, topic, cause, attempts, last_error, held_at, retry_at)
             SELECT aggregate_type, aggregate_id, id, event_id, 'ledger.posted', 'refused', 1, 'it quotes a payload', created_at, created_at
             FROM outbox_events WHERE aggregate_version = {version}"
        ))
        .await;
        for held in admin
            .held(&Default::default())
            .await
            .unwrap()
            .keys
            .iter()
            .filter(|_| version == 3)
        {
            assert!(
                admin
                    .discard_held(held.event_id, "too large")
                    .await
                    .unwrap()
            );
        }
    }
    let tables = [
        "events",
        "events_archive",
        "events_discarded",
        "discards",
        "held_keys",
        "scheduled_events",
        "streams",
        "stream_events",
    ];
    let whole = [2, 1, 1, 1, 1, 1, 1, 4];
    assert_eq!(rows(&db, "2", tables).await, whole);

    let mut piped = tokio::process::Command::new("echo")
        .arg("y")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let answer: Stdio = piped.stdout.take().unwrap().try_into().unwrap();
    let refused = tokio::process::Command::from(outbox(db.url(), ERASE))
        .stdin(answer)
        .output()
        .await
        .unwrap();
    let said = String::from_utf8(refused.stdout).unwrap();
    let said = Vec::from_iter(said.split_whitespace()).join(" ");
    assert_eq!(refused.status.code(), Some(2));
    for part in [
        "published events 2",
        "events of its history 4",
        "pending events 1 not delivered yet",
        "scheduled events 1 not delivered yet",
        "brokers, exports, backups or other databases",
    ] {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(
        admin.erase("ledger", "2").await.unwrap(),
        Erasure::default()
    );
    assert_eq!(rows(&db, "2", tables).await, whole);

    on(&db, &format!("{ERASE} --yes")).await.ok();
    assert_eq!(rows(&db, "2", tables).await, [0; 8]);
    assert_eq!(rows(&db, "20", tables).await, whole);
    assert!(
        on(&db, &format!("{ERASE} --yes"))
            .await
            .ok()
            .contains("has no payload")
    );
    assert_eq!(on(&db, "discards").await.ok().matches("erased").count(), 3);

    let gone = producer
        .begin()
        .await
        .unwrap()
        .load::<Ledger>(2)
        .await
        .map(drop);
    assert!(
        matches!(gone, Err(outbox_core::Error::NotFound { .. })),
        "{gone:?}"
    );
    open_and_schedule(&producer, 2, Duration::from_secs(3600)).await;
}

async fn a_group_loses_one_keys_messages_and_the_key_goes_on(engine: Engine) {
    let bench = Bench::local(engine).await;
    let with_another_handler = bench.member().handlers(new()).start().await.unwrap();
    with_another_handler.shutdown().await.unwrap();
    let _without_it = bench.member().handlers(old()).start().await.unwrap();
    bench.script.set("a1", Act::FailForGood);
    bench.script.set("b1", Act::FailForGood);
    let (first, kept) = (changed("a1"), closed("a0"));
    for event in [&kept, &first, &changed("a2"), &changed("b1")] {
        bench.send(event).await;
    }
    let tables = ["parked_messages", "kept_messages", "discards"];
    eventually_equals("what is stored", [2, 1, 0], async || {
        rows(&bench.db, "a", tables).await
    })
    .await;
    bench.script.wait_for_calls("b1", 1).await;

    let erased = bench.admin().erase("Order", "a").await.unwrap();
    assert_eq!(
        (erased.parked, erased.kept, erased.undelivered()),
        (2, 1, 3)
    );
    assert_eq!(rows(&bench.db, "a", tables).await, [0; 3]);
    bench.script.clear("a1");
    bench.send(&first).await;
    bench.send_all(&["a3", "b2"]).await;
    bench.expect("a", &["a3"]).await;
    bench.wait_for_parked(&[Dead, Waiting]).await;
}

async fn the_audit_does_not_miss_what_either_side_has_erased() {
    let bench = Bench::local(Engine::Sqlite).await;
    let _consumer = bench.consumer().await;
    bench.script.set("d1", Act::FailForGood);
    for name in ["a1", "b1", "c1"] {
        lose(&bench.producer, &changed(name)).await;
    }
    bench.send_all(&["d1"]).await;
    bench.wait_for_parked(&[Dead]).await;
    let audit = bench.library_audit().await;
    let missing = async || {
        let mut keys = Vec::new();
        audit
            .run(|event| keys.push(event.aggregate_id.clone()))
            .await
            .unwrap();
        keys
    };
    eventually_equals("what is missing", ["a", "b", "c"], &missing).await;

    let producer = Admin::new(&Outbox::new(bench.producer.connect().await));
    producer.erase("Order", "a").await.unwrap();
    for key in ["b", "d"] {
        bench.admin().erase("Order", key).await.unwrap();
    }
    assert_eq!(missing().await, ["c"]);
}

async fn a_held_key_is_free_once_it_is_erased() {
    let bench = Bench::local(Engine::Sqlite).await;
    let _consumer = bench.consumer().await;
    let unsendable = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, headers) \
                      VALUES ('Order', 'a', 'Changed', '{\"n\":1}', '[]')";
    bench.producer.execute(unsendable).await;
    bench.send_all(&["a2"]).await;
    eventually_equals("the held keys", 1, async || {
        bench.producer.count("outbox_held_keys").await
    })
    .await;

    let producer = Admin::new(&Outbox::new(bench.producer.connect().await));
    assert_eq!(producer.erase("Order", "a").await.unwrap().pending, 2);
    bench.send_all(&["a3"]).await;
    bench.expect("a", &["a3"]).await;
}
