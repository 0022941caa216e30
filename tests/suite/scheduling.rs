//! Scheduled events: storing, replacing and cancelling them, and their way into the outbox.

mod racing;

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use outbox_core::{DomainEvent, Outbox, Schedule, Unschedule};
use outbox_runtime::{Admin, Broker, EventFilter, Relay, ScheduledFilter};
use outbox_tests::{Engine, Logs, engine_tests, eventually, eventually_equals};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operating::on;
use crate::writing::models::{Account, AccountNoted};
use crate::writing::{Bank, assert_refused};

engine_tests!(
    an_event_waits_apart_and_goes_with_its_context,
    the_last_change_of_a_name_counts_and_a_rollback_undoes_it,
    a_command_schedules_and_cancels,
    bad_input_is_refused_in_the_callers_transaction,
    a_keys_events_go_in_the_order_of_their_times,
    operators_list_and_count_them,
    tables_of_format_1_are_named,
);
engine_tests!([Postgres]: an_event_that_the_outbox_refuses_keeps_back_only_its_key, very_many_are_counted_by_a_sample);

const DAY: Duration = Duration::from_secs(86400);

fn note(account: i64, text: &str) -> AccountNoted {
    AccountNoted(account, text.into())
}

async fn relay(outbox: &Outbox) -> Relay {
    let broker = Broker::connect("local:").await.unwrap();
    Relay::builder(outbox, &broker)
        .allow_unrouted("#")
        .start()
        .await
        .unwrap()
}

/// Each as `name payload`, the earliest first.
async fn waiting(bank: &Bank) -> Vec<String> {
    let page = Admin::new(&bank.outbox)
        .scheduled(&ScheduledFilter::new())
        .await
        .unwrap();
    Vec::from_iter(
        page.events
            .iter()
            .map(|it| format!("{} {}", it.name, String::from_utf8_lossy(&it.payload))),
    )
}

async fn an_event_waits_apart_and_goes_with_its_context(engine: Engine) {
    let (bank, text) = (Bank::new(engine).await, "it's 长😀 \\ \0");
    let admin = Admin::new(&bank.outbox);
    let mut uow = bank.begin().await;
    uow.schedule("soon", note(1, text), Duration::from_millis(300))
        .await
        .unwrap();
    uow.schedule("late", note(1, "late"), DAY).await.unwrap();
    uow.set_header("tenant", "acme").unwrap();
    uow.set_correlation_id("request-7").unwrap();
    assert!(uow.event_ids().is_empty());
    uow.commit().await.unwrap();
    let status = admin.status().await.unwrap();
    assert_eq!(
        (status.scheduled, status.pending, status.max_lag),
        (2, 0, Duration::ZERO)
    );
    let scheduled = admin
        .scheduled(&ScheduledFilter::new())
        .await
        .unwrap()
        .events
        .remove(0);
    assert_eq!(
        scheduled.due_at - scheduled.scheduled_at,
        TimeDelta::milliseconds(300)
    );

    let _relay = relay(&bank.outbox).await;
    eventually("it is published", async || {
        bank.count("outbox_events WHERE published_at IS NOT NULL")
            .await
            == 1
    })
    .await;

    let event = admin
        .events(&EventFilter::new())
        .await
        .unwrap()
        .events
        .remove(0);
    assert!(event.created_at >= scheduled.due_at);
    assert_eq!(
        (event.event_id, &*event.topic),
        (scheduled.event_id, "account.noted")
    );
    assert_eq!(event.payload, serde_json::to_vec(&note(1, text)).unwrap());
    assert_eq!(
        (event.correlation_id.unwrap(), &*event.headers["tenant"]),
        ("request-7".into(), "acme")
    );
    assert_eq!(waiting(&bank).await, [r#"late [1,"late"]"#]);
    assert!(
        !bank
            .begin()
            .await
            .unschedule::<AccountNoted>(1, "soon")
            .await
            .unwrap()
    );
}

async fn the_last_change_of_a_name_counts_and_a_rollback_undoes_it(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    for (name, text, days) in [
        ("a", "old", 9),
        ("b", "b", 2),
        ("c", "c", 3),
        ("A", "upper", 4),
        ("a", "a", 8),
    ] {
        uow.schedule(name, note(1, text), DAY * days).await.unwrap();
    }
    assert!(uow.unschedule::<AccountNoted>(1, "c").await.unwrap());
    assert!(!uow.unschedule::<AccountNoted>(1, "c").await.unwrap());
    assert!(!uow.unschedule::<AccountNoted>(2, "a").await.unwrap());
    uow.commit().await.unwrap();
    let first = [r#"b [1,"b"]"#, r#"A [1,"upper"]"#, r#"a [1,"a"]"#];
    assert_eq!(waiting(&bank).await, first);

    let mut uow = bank.begin().await;
    assert!(uow.unschedule::<AccountNoted>(1, "a").await.unwrap());
    uow.schedule("d", note(1, "d"), DAY).await.unwrap();
    uow.rollback().await.unwrap();
    assert_eq!(waiting(&bank).await, first);

    let mut uow = bank.begin().await;
    let mut inner = uow.savepoint().await.unwrap();
    assert!(inner.unschedule::<AccountNoted>(1, "b").await.unwrap());
    assert!(inner.unschedule::<AccountNoted>(1, "A").await.unwrap());
    inner.rollback().await.unwrap();
    assert!(uow.unschedule::<AccountNoted>(1, "A").await.unwrap());
    uow.schedule("a", note(1, "new"), DAY).await.unwrap();
    uow.commit().await.unwrap();
    assert_eq!(waiting(&bank).await, [r#"a [1,"new"]"#, r#"b [1,"b"]"#]);
}

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
struct AccountExpired;

async fn a_command_schedules_and_cancels(engine: Engine) {
    let bank = Bank::new(engine).await;
    let expire = |it: &mut Account| (it.deposit(5), Schedule::new("expiry", AccountExpired, DAY));
    bank.outbox.execute(1, expire).await.unwrap();
    assert_eq!(
        (waiting(&bank).await, bank.events().await),
        (vec!["expiry null".into()], vec!["1@2 5".into()])
    );

    let cancel = |_: &mut Account| Unschedule::<AccountExpired>::new("expiry");
    for _ in 0..2 {
        bank.outbox.execute(1, cancel).await.unwrap();
        assert_eq!(bank.count("outbox_scheduled_events").await, 0);
    }
    let nameless = |_: &mut Account| Schedule::new("", AccountExpired, DAY);
    assert_refused(bank.outbox.execute(1, nameless).await, "is empty");
}

async fn bad_input_is_refused_in_the_callers_transaction(engine: Engine) {
    let bank = Bank::new(engine).await;
    let (mut uow, last): (_, DateTime<Utc>) =
        (bank.begin().await, "9999-12-31T23:59:59Z".parse().unwrap());
    for (name, cause) in [
        ("", "is empty"),
        (" ", "is empty"),
        ("a\0", "control"),
        (&*"n".repeat(256), "256 bytes"),
    ] {
        assert_refused(uow.schedule(name, note(1, ""), DAY).await, cause);
        assert_refused(uow.unschedule::<AccountNoted>(1, name).await, cause);
    }
    assert_refused(
        uow.schedule("a", note(1, ""), Duration::MAX).await,
        "after the year 9999",
    );
    assert_refused(
        uow.schedule("a", note(1, ""), DateTime::<Utc>::MAX_UTC)
            .await,
        "after the year 9999",
    );
    assert_refused(
        uow.schedule("a", note(1, ""), last + DAY).await,
        "after the year 9999",
    );
    assert_refused(
        uow.schedule("a", note(1, &"x".repeat(512 << 10)), DAY)
            .await,
        "over the limit",
    );
    uow.schedule(&"长".repeat(85), note(1, "last"), last)
        .await
        .unwrap();
    uow.schedule("first", note(1, "first"), DateTime::<Utc>::MIN_UTC)
        .await
        .unwrap();
    uow.commit().await.unwrap();
    // A time in the past is late only from its commit on.
    assert!(
        Admin::new(&bank.outbox)
            .status()
            .await
            .unwrap()
            .scheduled_overdue
            < DAY
    );

    let mut uow = bank.begin().await;
    uow.schedule("headers", note(1, ""), DAY).await.unwrap();
    uow.set_header("large", "x".repeat(20_000)).unwrap();
    assert_refused(uow.commit().await, "header block");

    let _relay = relay(&bank.outbox).await;
    eventually_equals("the events", [r#"1@0 [1,"first"]"#], async || {
        bank.events().await
    })
    .await;
    assert_eq!(waiting(&bank).await.len(), 1);
}

async fn a_keys_events_go_in_the_order_of_their_times(engine: Engine) {
    let (bank, now) = (Bank::new(engine).await, Utc::now());
    // More than three moves. Each time is shared by three events, which then go in the order recorded.
    let mut order = Vec::from_iter((0..1600).map(|n| (i64::from(n / 3 * 7 % 534), n)));
    let mut uow = bank.begin().await;
    for (second, n) in &order {
        let due = now - DAY + TimeDelta::seconds(*second);
        uow.schedule(&n.to_string(), note(i64::from(n % 40), &n.to_string()), due)
            .await
            .unwrap();
    }
    uow.commit().await.unwrap();

    let _relays = [relay(&bank.outbox).await, relay(&bank.outbox).await];
    eventually_equals("what waits", 0, async || {
        bank.count("outbox_scheduled_events").await
    })
    .await;

    order.sort();
    let wanted = order
        .iter()
        .map(|(_, n)| format!(r#"{0}@0 [{0},"{n}"]"#, n % 40));
    assert_eq!(bank.events().await, Vec::from_iter(wanted));
}

async fn an_event_that_the_outbox_refuses_keeps_back_only_its_key(engine: Engine) {
    let (bank, logs) = (Bank::new(engine).await, Logs::capture());
    bank.execute(
        "ALTER TABLE outbox_events ADD CONSTRAINT not_odd CHECK (payload::text NOT LIKE '%odd%')",
    )
    .await;
    let mut uow = bank.begin().await;
    for (account, text) in [(2, "before"), (1, "odd"), (1, "behind"), (2, "after")] {
        uow.schedule(text, note(account, text), Duration::ZERO)
            .await
            .unwrap();
    }
    uow.commit().await.unwrap();

    let _relay = relay(&bank.outbox).await;

    eventually_equals(
        "the events",
        [r#"2@0 [2,"before"]"#, r#"2@0 [2,"after"]"#],
        async || bank.events().await,
    )
    .await;
    assert!(logs.containing("cannot enter the outbox")[0].contains("not_odd"));
    assert!(
        Admin::new(&bank.outbox)
            .status()
            .await
            .unwrap()
            .scheduled_overdue
            > Duration::ZERO
    );
}

async fn operators_list_and_count_them(engine: Engine) {
    let bank = Bank::new(engine).await;
    assert!(on(&bank, "scheduled").await.ok().contains("Nothing"));
    let mut uow = bank.begin().await;
    for account in 1..=3 {
        uow.schedule("expiry", note(account, "\u{9b}2J"), DAY)
            .await
            .unwrap();
    }
    uow.schedule("large", note(1, &"x".repeat(20_000)), DAY * 2)
        .await
        .unwrap();
    uow.commit().await.unwrap();

    let table = on(&bank, "scheduled").await.ok();
    assert!(
        table.contains("Account 2  expiry  AccountNoted") && table.contains("(20006 bytes)"),
        "{table}"
    );
    assert!(!table.contains('\u{9b}'));
    let first = on(&bank, "scheduled --json --name expiry --limit 2")
        .await
        .json();
    let after = first["next"].as_str().unwrap();
    let second = on(
        &bank,
        &format!("scheduled --json --name expiry --after {after}"),
    )
    .await
    .json();
    assert_eq!(
        (
            &first["events"][1]["payload"][0],
            &second["events"][0]["payload"][0]
        ),
        (&2.into(), &3.into())
    );
    assert!(second["next"].is_null() && second["events"][1].is_null());
    let of_key = on(
        &bank,
        "scheduled --json --aggregate-type Account --aggregate-id 1",
    )
    .await
    .json();
    assert_eq!(of_key["events"].as_array().unwrap().len(), 2);
    on(&bank, "scheduled --after 7")
        .await
        .fails_with("position");

    let status = on(&bank, "status --json").await.json();
    assert_eq!(
        (&status["scheduled"], &status["scheduled_overdue_seconds"]),
        (&4.into(), &0.0.into())
    );
    bank.execute(
        "UPDATE outbox_scheduled_events SET due_at = 1, scheduled_at = 0 WHERE name = 'large'",
    )
    .await;
    assert!(
        on(&bank, "status")
            .await
            .ok()
            .contains("4, the first overdue by")
    );
}

async fn very_many_are_counted_by_a_sample(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute(
        "INSERT INTO outbox_scheduled_events (id, name, due_at, scheduled_at, event_id, aggregate_type, aggregate_id, event_type, payload, event_version)
         SELECT md5(n::text)::uuid, 'a', 9e15, 0, lpad(to_hex(n), 32, '0')::uuid, 'A', '1', 'B', '0', 1 FROM generate_series(1, 64000) n",
    )
    .await;
    let status = Admin::new(&bank.outbox).status().await.unwrap();
    assert!(
        status.scheduled_estimated && (58_000..70_000).contains(&status.scheduled),
        "{status:?}"
    );
}

async fn tables_of_format_1_are_named(engine: Engine) {
    let db = crate::formats::stored(1, engine, &["tables", "rows"]).await;
    let mut uow = Outbox::new(db.connect().await).begin().await.unwrap();
    uow.schedule("a", note(1, ""), DAY).await.unwrap();
    assert_refused(uow.commit().await, "needs version 2: run `outbox migrate`");
}
