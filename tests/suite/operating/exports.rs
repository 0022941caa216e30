//! A replay takes a whole history, and refuses any other before it applies anything.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use outbox_runtime::{EventFilter, Keep, Relay, Retention};
use outbox_tests::{Engine, TestRabbit, engine_tests, eventually_equals, local_tests, tier_tests};

use super::ledger::{Ledger, saved};
use super::{add_published, on};
use crate::consuming::handlers::Act;

engine_tests!(
    a_file_that_has_lost_lines_is_refused,
    a_filter_that_leaves_out_wanted_events_is_refused,
    a_history_that_cleanup_has_cut_is_refused,
    cleanup_during_an_export_is_noticed,
    what_older_programs_may_have_deleted_is_refused,
    a_continued_export_is_whole,
    an_export_from_before_the_group_stopped_is_refused,
    all_handlers_replay_in_each_keys_order,
    an_inbox_that_was_cleaned_early_repeats_nothing,
    an_export_of_the_first_release_replays
);
local_tests!(
    several_producers_share_a_file,
    a_pipe_is_checked_and_replayed
);
tier_tests!(brokers: a_group_without_a_queue_is_refused);

/// These lines of the text, from 1.
fn pick(text: &str, numbers: &[usize]) -> String {
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    numbers.iter().map(|number| lines[number - 1]).collect()
}

fn accounts() -> EventFilter {
    EventFilter::new().aggregate_type("Account")
}

async fn a_file_that_has_lost_lines_is_refused(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    ledger.write("+1 +2 +3 +4").await;
    let mut export = ledger.admin().export(&EventFilter::new()).await.unwrap();
    let mut paged = String::new();
    while let Some(page) = export.next_page().await.unwrap() {
        paged.extend(
            page.iter()
                .map(|e| serde_json::to_string(e).unwrap() + "\n"),
        );
    }
    let printed = on(&ledger.db, "export").await.ok();
    let replay = || ledger.group("books").replay("credit");

    for lines in [paged, printed, ledger.accounts().await] {
        for (kept, cause) in [
            (&[1, 2, 3][..], "cut short"),
            (&[1], "--after 1"),
            (&[2, 3, 4], "lost its first"),
            (&[1, 2, 4], "lost lines"),
            (&[1, 2, 2, 3, 4], "out of order"),
        ] {
            let lenient = replay().accept_partial_history(true);
            ledger.refuses(lenient, &pick(&lines, kept), cause).await;
        }
        let torn = &lines[..lines.len() - 9];
        ledger.refuses(replay(), torn, "line: Some(4)").await;
        assert_eq!(ledger.rebuild(replay(), &lines).await, "+1 +2 +3 +4");
        let edited = lines.replace(r#"{"id":2,"#, r#"{"skip":true,"id":2,"#);
        assert_eq!(ledger.rebuild(replay(), &edited).await, "+1 +3 +4");
    }
}

async fn a_filter_that_leaves_out_wanted_events_is_refused(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    ledger.write("+1 -2 +3 d4 c5").await;
    ledger.age("id = 1", 3).await;
    let (group, all) = (ledger.group("books"), EventFilter::new);
    let ago = |days| Utc::now() - TimeDelta::days(days);

    for (filter, cause) in [
        (all().since(ago(1)), "--since"),
        (all().until(ago(1)), "--until"),
        (all().pending(), "--pending"),
        (all().aggregate_id("a"), "--aggregate-id"),
        (all().aggregate_type("Card"), "--aggregate-type"),
        (all().event_type("Credited"), "--event-type"),
        (
            all().event_type("Credited").event_type("Debited"),
            "debited",
        ),
        (all().after("1".parse().unwrap()), "--after 1"),
    ] {
        let lines = ledger.export(filter).await;
        ledger.refuses(group.replay_all(), &lines, cause).await;
    }

    let recent = ledger.export(all().since(ago(1))).await;
    let partial = group.replay_all().accept_partial_history(true);
    assert_eq!(ledger.rebuild(partial, &recent).await, "-2 +3 d4");
    assert_eq!(
        ledger.rebuild(group.replay("debit"), &recent).await,
        "-2 d4"
    );
    for harmless in [all().event_type("Credited"), accounts().since(ago(9))] {
        let lines = ledger.export(harmless).await;
        assert_eq!(
            ledger.rebuild(group.replay("credit"), &lines).await,
            "+1 +3"
        );
    }
}

async fn a_history_that_cleanup_has_cut_is_refused(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    let group = ledger.group("books");
    ledger.write("+1 -2 +3 -4").await;
    ledger.age("id = 1", 100).await;
    ledger.age("id = 2", 10).await;
    ledger.admin().clean_events(Retention::new()).await.unwrap();
    let lines = ledger.accounts().await;

    let cause = "cleanup has deleted Credited";
    ledger.refuses(group.replay("credit"), &lines, cause).await;
    let checked = group.replay_all().check(saved(&lines)).await;
    assert!(checked.unwrap_err().to_string().contains(cause));
    assert_eq!(ledger.rebuild(group.replay("debit"), &lines).await, "-2 -4");
    let partial = group.replay("credit").accept_partial_history(true);
    assert_eq!(ledger.rebuild(partial, &lines).await, "+3");
}

async fn cleanup_during_an_export_is_noticed(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    ledger.write("+1").await;
    ledger.age("id = 1", 100).await;
    for _ in 0..3 {
        add_published(&ledger.db, 3, 1).await;
    }
    ledger.write("-2").await;
    ledger.age("event_type = 'Debited'", 100).await;

    let mut export = ledger.admin().export(&EventFilter::new()).await.unwrap();
    let mut lines = String::new();
    while let Some(page) = export.next_page().await.unwrap() {
        lines.extend(
            page.iter()
                .map(|e| serde_json::to_string(e).unwrap() + "\n"),
        );
        ledger.admin().clean_events(Retention::new()).await.unwrap();
    }

    let group = ledger.group("books");
    let cause = "cleanup has deleted Debited";
    ledger.refuses(group.replay("debit"), &lines, cause).await;
    let in_time = ledger.rebuild(group.replay("credit"), &lines).await;
    assert_eq!(in_time, "+1");
}

async fn what_older_programs_may_have_deleted_is_refused(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    let replay = || ledger.group("books").replay("credit");
    let upgraded = "UPDATE outbox_revision SET upgraded = 1";
    ledger.db.execute(upgraded).await;
    ledger.write("+1 +2 +3").await;
    replay()
        .check(saved(ledger.accounts().await))
        .await
        .unwrap();

    // The first event outlives later ones if it was held.
    for id in [2, 1] {
        let delete = format!("DELETE FROM outbox_events WHERE id = {id}");
        ledger.db.execute(&delete).await;
        let lines = ledger.accounts().await;
        ledger.refuses(replay(), &lines, "may have deleted").await;
    }
}

async fn a_continued_export_is_whole(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    let replay = || ledger.group("books").replay("credit");
    let after = async |id| {
        let words = format!("export --aggregate-type Account --after {id}");
        on(&ledger.db, &words).await.ok()
    };
    ledger.write("+1 +2 +3 +4 +5").await;
    let whole = ledger.accounts().await;
    let start = pick(&whole, &[1, 2]);

    let gap = start.clone() + &after(3).await;
    ledger.refuses(replay(), &gap, "cut short").await;
    let unfinished = start.clone() + &pick(&after(2).await, &[1]);
    ledger.refuses(replay(), &unfinished, "--after 3").await;
    for lines in [
        start.clone() + &after(2).await,
        start.clone() + &after(1).await,
        start.clone() + &whole,
        unfinished + &after(3).await,
    ] {
        assert_eq!(ledger.rebuild(replay(), &lines).await, "+1 +2 +3 +4 +5");
    }

    // The second event's transaction is still open during the first part.
    let rename = |to| format!("UPDATE outbox_events SET aggregate_type = '{to}' WHERE id = 2");
    ledger.db.execute(&rename("Unseen")).await;
    let start = pick(&ledger.accounts().await, &[1, 2]);
    ledger.db.execute(&rename("Account")).await;
    let late = start + &after(3).await;
    ledger.refuses(replay(), &late, "committed later").await;
}

async fn an_export_from_before_the_group_stopped_is_refused(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    let group = ledger.group("books");
    let consumer = group.clone().start().await.unwrap();
    let relay = Relay::builder(&ledger.outbox, &ledger.broker);
    ledger.write("+1").await;
    let early = ledger.accounts().await;
    ledger.write("+2").await;
    let relay = relay.start().await.unwrap();
    eventually_equals("the effects", "+1 +2", async || ledger.effects().await).await;
    relay.shutdown().await.unwrap();
    consumer.shutdown().await.unwrap();

    for lines in [early.clone(), early.repeat(2)] {
        let cause = "lacks 1 of the events";
        ledger.refuses(group.replay("credit"), &lines, cause).await;
    }
    let lines = ledger.accounts().await;
    assert_eq!(
        ledger.rebuild(group.replay("credit"), &lines).await,
        "+1 +2"
    );
}

async fn all_handlers_replay_in_each_keys_order(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    let group = ledger.group_with_bonuses("books");
    let replay = || group.replay_all().publish_follow_ups(true);
    ledger.write("+1 -2 +3 -4").await;
    let lines = ledger.accounts().await;
    let in_order = "bonus +1 +1 -2 bonus +3 +3 -4";
    assert_eq!(ledger.rebuild(replay(), &lines).await, in_order);

    ledger.db.execute("DELETE FROM effects").await;
    ledger.script.set("+3", Act::Fail("disk full".into()));
    let said = replay().run(saved(&lines), drop).await.unwrap_err();
    assert!(
        said.to_string().contains("line 3: handler credit"),
        "{said}"
    );
    ledger.script.clear("+3");
    group.clone().start().await.unwrap_err();
    ledger.refuses(replay(), &lines, "resume").await;
    let alone = group.replay("debit").resume(true);
    ledger.refuses(alone, &lines, "other handlers").await;

    let done = replay().resume(true).run(saved(&lines), drop).await;
    assert_eq!(
        done.map(|done| (done.applied, done.skipped)).unwrap(),
        (2, 2)
    );
    assert_eq!(ledger.effects().await, in_order);
    group.start().await.unwrap().shutdown().await.unwrap();
}

async fn an_inbox_that_was_cleaned_early_repeats_nothing(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    let replay = || ledger.group("books").replay_all().publish_follow_ups(true);
    ledger.write("+1 -2").await;
    let lines = ledger.accounts().await;
    ledger.script.set("-2", Act::Fail("disk full".into()));
    replay().run(saved(&lines), drop).await.unwrap_err();
    ledger.script.clear("-2");
    let (admin, at_once) = (ledger.admin(), Keep::from(Duration::ZERO));
    let cleaned = async || admin.clean_inbox(at_once).await.unwrap();
    eventually_equals("the cleaned rows", 1, cleaned).await;

    ledger
        .refuses(replay().resume(true), &lines, "start over")
        .await;
    assert_eq!(
        ledger.rebuild(replay().resume(false), &lines).await,
        "+1 -2"
    );
    let follow_ups = "outbox_events WHERE aggregate_id = '+1'";
    assert_eq!(ledger.db.count(follow_ups).await, 1);
}

async fn an_export_of_the_first_release_replays(engine: Engine) {
    let ledger = Ledger::new(engine).await;
    let lines = include_str!("../../formats/exports/1.jsonl");
    let replay = ledger.group("books").replay("credit");
    assert_eq!(ledger.rebuild(replay, lines).await, "+1 +3 长😀");
}

async fn several_producers_share_a_file() {
    let ledger = Ledger::new(Engine::Sqlite).await;
    let issuer = Ledger::new(Engine::Sqlite).await;
    let replay = || ledger.group_with_cards("books").replay_all();
    ledger.write("+1 -2 +3").await;
    issuer.write("c4 c5").await;
    let accounts = ledger.accounts().await;
    let cards = issuer.export(EventFilter::new()).await;
    let only = async |name| ledger.export(EventFilter::new().event_type(name)).await;
    let (credits, debits) = (only("Credited").await, only("Debited").await);

    for (lines, cause) in [
        (accounts.clone(), "Issued"),
        (pick(&accounts, &[1, 2]) + &cards, "cut short"),
        (credits.clone() + &cards, "Debited"),
        (credits + &debits + &cards, "one export"),
    ] {
        ledger.refuses(replay(), &lines, cause).await;
    }
    // Each as an editor on Windows saves it.
    let both = format!("\u{feff}{accounts}\n\u{feff}{cards}").replace('\n', "\r\n");
    assert_eq!(ledger.rebuild(replay(), &both).await, "+1 -2 +3 c4 c5");
}

async fn a_pipe_is_checked_and_replayed() {
    let ledger = Ledger::new(Engine::Sqlite).await;
    ledger.write("+1 +2").await;
    let lines = ledger.accounts().await;
    for (lines, effects) in [(pick(&lines, &[1]), ""), (lines, "+1 +2")] {
        let (pipe, mut writer) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut writer, lines.as_bytes()).unwrap();
        drop(writer);
        let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&pipe));
        let replay = ledger.group("books").replay("credit");
        let ended = replay.publish_follow_ups(true).run(path, drop).await;
        assert_eq!(ended.is_err(), effects.is_empty(), "{ended:?}");
        assert_eq!(ledger.effects().await, effects);
    }
}

async fn a_group_without_a_queue_is_refused() {
    let rabbit = TestRabbit::new().await;
    let ledger = Ledger::on(Engine::Sqlite, rabbit.url()).await;
    let group = ledger.group("books");
    ledger.write("+1").await;
    let lines = ledger.accounts().await;
    ledger
        .refuses(group.replay("credit"), &lines, "no queue")
        .await;
    group.declare().await.unwrap();
    assert_eq!(ledger.rebuild(group.replay("credit"), &lines).await, "+1");
}
