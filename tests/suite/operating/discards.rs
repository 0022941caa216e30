//! A discard cannot undo what has happened, and the prompts, the history and replays show that.

use std::time::Duration;

use lapin::types::{AMQPValue, FieldTable};
use outbox_runtime::{Access, Keep, Monitor, ParkedFilter, ParkedState, Relay};
use outbox_tests::{Engine, TestRabbit, engine_tests, eventually, eventually_equals, tier_tests};
use serde_json::json;

use super::ledger::Ledger;
use super::{days_ago, on};
use crate::consuming::handlers::Act;
use crate::monitoring::http::{get, serve};

engine_tests!(a_discarded_message_names_the_handlers_that_applied_it);
tier_tests!(brokers [Postgres, Mysql, Sqlite]: a_discarded_event_stays_with_the_groups_that_it_reached);

async fn page(ledger: &Ledger, query: &str) -> String {
    let url = serve(|at| Monitor::new(&ledger.outbox).dashboard(Access::local(at))).await;
    get(&format!("{url}/?{query}")).await.body
}

async fn empty_the_inbox(ledger: &Ledger) {
    let long_ago = days_ago(ledger.db.engine(), 15);
    let age = format!("UPDATE processed_events SET processed_at = {long_ago}");
    ledger.db.execute(&age).await;
    assert!(ledger.admin().clean_inbox(Keep::days(14)).await.unwrap() > 0);
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "wanted {words:?}: {text}");
}

async fn a_discarded_event_stays_with_the_groups_that_it_reached(engine: Engine) {
    let rabbit = TestRabbit::new().await;
    let ledger = Ledger::on(engine, rabbit.url()).await;
    let [reached, stopped, late] = ["reached", "stopped", "late"].map(|name| ledger.group(name));
    let consumer = reached.clone().start().await.unwrap();
    stopped.declare().await.unwrap();
    let mut limits = FieldTable::default();
    limits.insert("x-max-length".into(), 1.into());
    let overflow = AMQPValue::LongString("reject-publish".into());
    limits.insert("x-overflow".into(), overflow);
    rabbit.declare_queue_with("full", limits).await;
    rabbit.bind("full", "outbox.events", "account.#").await;
    ledger.write("+1 +2 -3").await;
    let relay = Relay::builder(&ledger.outbox, &ledger.broker);
    let relay = relay.start().await.unwrap();
    let held = async || {
        ledger
            .db
            .count("outbox_held_keys WHERE event_row = 2")
            .await
    };
    eventually_equals("the second event is held", 1, held).await;
    eventually_equals("the effects", "+1 +2", async || ledger.effects().await).await;
    relay.shutdown().await.unwrap();
    consumer.shutdown().await.unwrap();
    let id = ledger.admin().held(&Default::default()).await.unwrap().keys[0].event_id;

    let discard = format!("discard {id} --reason full");
    let prompt = on(&ledger.db, &discard).await.fails_with("--yes");
    assert_says(&prompt, "may have applied it");
    assert_says(
        &page(&ledger, &format!("held={id}")).await,
        "may have applied it",
    );
    on(&ledger.db, &format!("{discard} --yes")).await.ok();

    assert_says(&on(&ledger.db, "events").await.ok(), "may have applied it");
    let history = page(&ledger, "aggregate_type=Account&aggregate_id=a").await;
    assert_says(&history, "may have applied it");
    let listed = on(&ledger.db, "discards --json").await.json();
    let first = &listed["discards"][0];
    assert_eq!(
        (&first["reason"], &first["group"]),
        (&json!("full"), &json!(null))
    );
    let listed = on(&ledger.db, "events --json").await.json();
    assert_eq!(listed["events"][1]["discarded"]["reason"], "full");
    assert_eq!(listed["events"][1]["payload"], json!({"name": "+2"}));
    let pending = "events --json --pending --aggregate-type Account";
    let pending = on(&ledger.db, pending).await.json();
    assert_eq!(pending["events"].as_array().unwrap().len(), 1);

    let lines = ledger.accounts().await;
    let consumers = async || {
        ledger
            .broker
            .queue("reached")
            .await
            .unwrap()
            .unwrap()
            .consumers
    };
    eventually_equals("the consumers", 0, consumers).await;
    assert_eq!(
        ledger.rebuild(reached.replay_all(), &lines).await,
        "+1 +2 -3"
    );
    assert_eq!(ledger.rebuild(stopped.replay_all(), &lines).await, "+1 -3");

    // The copy in its queue must not follow the later event.
    rabbit.delete_queue("full").await;
    let consumer = stopped.start().await.unwrap();
    let relay = Relay::builder(&ledger.outbox, &ledger.broker);
    ledger.write("+4").await;
    let relay = relay.start().await.unwrap();
    eventually("the last event", async || {
        ledger.effects().await.ends_with("+4")
    })
    .await;
    assert_eq!(ledger.effects().await, "+1 -3 +4");
    relay.shutdown().await.unwrap();
    consumer.shutdown().await.unwrap();

    empty_the_inbox(&ledger).await;
    let long_ago = days_ago(engine, 15);
    let age = format!("UPDATE outbox_events_discarded SET created_at = {long_ago}");
    ledger.db.execute(&age).await;
    let lines = ledger.accounts().await;
    assert_eq!(
        ledger.rebuild(reached.replay_all(), &lines).await,
        "+1 +2 -3 +4"
    );
    late.declare().await.unwrap();
    ledger
        .refuses(late.replay_all(), &lines, "apply_discarded")
        .await;
    for (apply, effects) in [(false, "+1 -3 +4"), (true, "+1 +2 -3 +4")] {
        let group = ledger.group(&format!("late-{apply}"));
        group.declare().await.unwrap();
        let replay = group.replay_all().apply_discarded(apply);
        assert_eq!(ledger.rebuild(replay, &lines).await, effects);
    }
}

async fn a_discarded_message_names_the_handlers_that_applied_it(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    let group = ledger.group_with_bonuses("books");
    ledger.script.set("+1", Act::FailForGood);
    ledger.write("+1").await;
    let consumer = group.clone().start().await.unwrap();
    let relay = Relay::builder(&ledger.outbox, &ledger.broker);
    let relay = relay.poll_interval(Duration::from_millis(20));
    let relay = relay.start().await.unwrap();
    let dead = ParkedFilter::new().state(ParkedState::Dead);
    let dead = async || ledger.admin().parked(&dead).await.unwrap().messages.pop();
    eventually("it is dead", async || dead().await.is_some()).await;
    relay.shutdown().await.unwrap();
    consumer.shutdown().await.unwrap();
    let message = dead().await.unwrap();

    let named = "already applied by bonus";
    let discard = format!("discard {} --reason wrong --group books", message.event_id);
    assert_says(&on(&ledger.db, &discard).await.fails_with("--yes"), named);
    assert_says(
        &page(&ledger, &format!("parked={}", message.id)).await,
        named,
    );
    let done = on(&ledger.db, &format!("{discard} --yes --json")).await;
    assert_eq!(
        done.json(),
        json!({"discarded": 1, "applied_by": ["bonus"]})
    );

    empty_the_inbox(&ledger).await;
    let events = on(&ledger.db, "events").await.ok();
    assert_says(&events, named);
    assert_says(events.lines().nth(1).unwrap(), " discarded ");
    let listed = on(&ledger.db, "discards --group books").await.ok();
    for words in [
        &*message.event_id.to_string(),
        "group books",
        "Account a",
        "wrong",
        "no such item",
    ] {
        assert_says(&listed, words);
    }
    let listed = on(&ledger.db, "discards --json --aggregate-id a")
        .await
        .json();
    assert_eq!(listed["discards"][0]["applied_by"], json!(["bonus"]));
    for filter in ["--group other", "--aggregate-id A", "--after 1"] {
        assert_says(
            &on(&ledger.db, &format!("discards {filter}")).await.ok(),
            "Nothing that matches",
        );
    }
    on(&ledger.db, "discards --limit 0")
        .await
        .fails_with("between 1 and 1000");
    assert_says(
        &page(&ledger, "aggregate_type=Account&aggregate_id=a").await,
        named,
    );
    let lines = ledger.accounts().await;
    assert_says(&lines, r#""discarded_in":{"books":["bonus"]}"#);
    ledger.script.clear("+1");
    assert_eq!(ledger.rebuild(group.replay_all(), &lines).await, "bonus +1");
}
