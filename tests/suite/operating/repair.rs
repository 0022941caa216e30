//! The commands that look up and mend.

use outbox_runtime::ParkedState::{Dead, Waiting};
use outbox_runtime::{Broker, ParkedFilter, Relay};
use outbox_tests::{Backlog, Engine, TestRabbit, eventually_equals, tier_tests};
use serde_json::Value;

use super::{add_published, migrated, on};
use crate::consuming::Bench;
use crate::consuming::handlers::Act;

tier_tests!(brokers [Postgres, Mysql, Sqlite]: events_are_filtered_and_paged_across_the_archive, a_held_event_is_listed_and_discarded, a_dead_message_is_retried_or_discarded);
tier_tests!(brokers: a_group_is_declared_early_and_removed_late);

async fn events_are_filtered_and_paged_across_the_archive(engine: Engine) {
    let (db, _) = migrated(engine, "orders").await;
    add_published(&db, 2, 8).await;
    on(&db, "cleanup").await.ok();
    add_published(&db, 1, 1).await;
    Backlog::new(2, 3).insert(&db).await;

    for (filter, count) in [
        ("", 116),
        ("--pending", 6),
        ("--since 2d", 16),
        ("--until 2d", 100),
        ("--aggregate-type Order --aggregate-id 7", 2),
        ("--aggregate-id K0", 0),
        ("--aggregate-id '--", 0),
        ("--event-type Closed,Changed --since 1h", 6),
    ] {
        let exported = on(&db, &format!("export {filter}")).await.ok();
        let mut exported = Vec::from_iter(
            exported
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()),
        );
        assert_eq!(exported.len(), count, "{filter}");
        for (line, number) in exported.iter_mut().zip(1..) {
            let mark = line.as_object_mut().unwrap().remove("export").unwrap();
            assert_eq!(mark["more"], number < count, "{filter}");
        }

        let (mut listed, mut after) = (Vec::new(), String::new());
        loop {
            let page = on(&db, &format!("events --json --limit 45 {filter} {after}"))
                .await
                .json();
            listed.extend(page["events"].as_array().unwrap().clone());
            match page["next"].as_i64() {
                Some(next) => after = format!("--after {next}"),
                None => break,
            }
        }
        assert_eq!(listed, exported, "{filter}");
    }
}

async fn a_held_event_is_listed_and_discarded(engine: Engine) {
    let (db, outbox) = migrated(engine, "orders").await;
    let insert = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ('Order', 'a\u{1b}[2J', 'Changed', '{}')";
    db.execute(insert).await;
    let broker = Broker::connect("local:").await.unwrap();
    let _relay = Relay::builder(&outbox, &broker).start().await.unwrap();
    eventually_equals("held keys", 1, async || db.count("outbox_held_keys").await).await;

    let table = on(&db, "held").await.ok();
    assert!(table.contains("no queue takes its topic"), "{table}");
    assert!(!(table + &on(&db, "events").await.ok()).contains('\u{1b}'));
    let held = on(&db, "held --json").await.json();
    let id = held["held"][0]["event_id"].as_str().unwrap();
    on(&db, &format!("retry {id}")).await.ok();

    on(&db, &format!("discard {id} --reason test"))
        .await
        .fails_with("--yes");
    assert_eq!(db.count("outbox_events").await, 1);
    on(&db, &format!("discard {id} --reason test --yes"))
        .await
        .ok();
    assert_eq!(
        db.count("outbox_discards WHERE reason = 'test' AND event_type = 'Changed'")
            .await,
        1
    );
    assert_eq!(on(&db, "status --json").await.json()["pending"], 0);
    on(&db, &format!("retry {id}")).await.fails_with(id);
}

async fn a_dead_message_is_retried_or_discarded(engine: Engine) {
    let bench = Bench::local(engine).await;
    let _consumer = bench.consumer().await;
    for (key, names, parked) in [
        ("a", ["a1", "a2"], &["a1", "a2"][..]),
        ("b", ["b1", "b2"], &["b2"]),
    ] {
        bench.script.set(names[0], Act::FailForGood);
        bench.send_all(&names).await;
        let id = bench.wait_for_parked(&[Dead, Waiting]).await[0].event_id;
        assert!(
            on(&bench.db, "held --dead --group stock")
                .await
                .ok()
                .contains("no such item")
        );
        assert_eq!(on(&bench.db, "status --json").await.json()["dead"], 1);
        for (state, count) in [(Dead, 1), (Waiting, 0)] {
            let tried = ParkedFilter::new().state(state).tried();
            assert_eq!(
                bench.admin().parked(&tried).await.unwrap().messages.len(),
                count
            );
        }

        bench.script.clear(names[0]);
        let cure = match key {
            "a" => "retry --all-dead".into(),
            _ => format!("discard {id} --reason obsolete --yes"),
        };
        on(&bench.db, &cure).await.ok();
        bench.expect(key, parked).await;
        bench.wait_for_parked(&[]).await;
    }
}

async fn a_group_is_declared_early_and_removed_late() {
    let ((db, outbox), rabbit) = (
        migrated(Engine::Sqlite, "orders").await,
        TestRabbit::new().await,
    );
    let group =
        async |words| on(&db, &format!("group {words} --broker-url {}", rabbit.url())).await;
    group("declare late --aggregate-type Order,Shipment")
        .await
        .ok();
    Backlog::new(2, 3).insert(&db).await;
    let broker = Broker::connect(rabbit.url()).await.unwrap();
    let _relay = Relay::builder(&outbox, &broker).start().await.unwrap();
    let depth = async || broker.queue("late").await.unwrap().map(|queue| queue.depth);
    eventually_equals("the queue's depth", Some(6), depth).await;

    group("remove late").await.fails_with("--yes");
    assert_eq!(depth().await, Some(6));
    group("remove late --yes").await.ok();
    assert_eq!(depth().await, None);
}
