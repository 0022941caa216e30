//! Rebuilding a read model from an export.

use outbox_core::{HandlerError, UnitOfWork, event_handler, handlers_in};
use outbox_runtime::ParkedState::{Dead, Waiting};
use outbox_runtime::{Admin, Broker, Consumer, EventFilter, Keep, Replay};
use outbox_tests::{Engine, engine_tests, tier_tests};
use tempfile::NamedTempFile;

use super::{add_published, backdate, days_ago, migrated, outbox};
use crate::consuming::Bench;
use crate::consuming::handlers::{self, Act, Changed};

engine_tests!(
    an_interrupted_replay_resumes,
    a_cleaned_inbox_brings_back_no_discard_and_no_follow_up
);
tier_tests!(brokers [Postgres, Mysql, Sqlite]: only_one_handler_runs_again_and_live_copies_are_skipped);
outbox_tests::local_tests!(
    a_rebuild_under_a_new_name_repeats_no_follow_up_and_waits_for_other_processes
);
tier_tests!(brokers: a_long_history_is_exported_and_replayed);

async fn export(bench: &Bench) -> Vec<u8> {
    let source = Admin::new(&outbox_core::Outbox::new(bench.producer.connect().await));
    let export = source.export(&EventFilter::new()).await.unwrap();
    let file = NamedTempFile::new().unwrap();
    export.write_to(&file, drop).await.unwrap();
    std::fs::read(file).unwrap()
}

fn saved(lines: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, lines).unwrap();
    file
}

async fn refusal(replay: Replay, lines: &[u8]) -> String {
    replay
        .run(saved(lines), drop)
        .await
        .unwrap_err()
        .to_string()
}

async fn only_one_handler_runs_again_and_live_copies_are_skipped(engine: Engine) {
    let bench = Bench::rabbitmq(engine).await;
    let group = || bench.builder().handlers(handlers::auditing());
    let replay = || group().replay("move_stock").publish_follow_ups(false);
    let consumer = group().start().await.unwrap();
    bench.send_all(&["a1", "a2"]).await;
    bench.expect("a", &["audit1", "a1", "audit2", "a2"]).await;
    assert!(
        refusal(replay(), &export(&bench).await)
            .await
            .contains("running consumer")
    );
    consumer.shutdown().await.unwrap();

    let left = async || {
        bench
            .broker
            .queue("stock")
            .await
            .unwrap()
            .unwrap()
            .consumers
            == 0
    };
    outbox_tests::eventually("the consumer has left", left).await;
    bench.send_all(&["a3"]).await;
    bench.wait_until_published().await;
    bench.db.execute("DELETE FROM effects").await;
    // As an editor on Windows saves it.
    let lines = format!(
        "\u{feff}{}\r\n",
        String::from_utf8(export(&bench).await)
            .unwrap()
            .replace('\n', "\r\n")
    );
    assert!(
        refusal(group().replay("nobody"), lines.as_bytes())
            .await
            .contains("move_stock")
    );
    assert!(refusal(replay(), b"a,b\n").await.contains("line 1"));
    assert_eq!(replay().run(saved(&lines), drop).await.unwrap().applied, 3);
    assert_eq!(
        bench.db.count("outbox_events").await,
        5,
        "only a3 had a follow-up that was not yet out"
    );

    let _consumer = group().start().await.unwrap();
    bench.send_all(&["a4"]).await;
    bench
        .expect("a", &["a1", "a2", "a3", "audit3", "audit4", "a4"])
        .await;
}

async fn an_interrupted_replay_resumes(engine: Engine) {
    let bench = Bench::local(engine).await;
    bench.send_all(&["a1", "a2", "a3"]).await;
    let lines = export(&bench).await;
    let undecided = || bench.builder().replay("move_stock");
    let replay = || undecided().publish_follow_ups(true);
    assert!(
        refusal(undecided(), &lines)
            .await
            .contains("publish_follow_ups")
    );

    let endless = bench.builder().handler_timeout(std::time::Duration::MAX);
    assert!(
        refusal(endless.replay("move_stock"), &lines)
            .await
            .contains("time-out")
    );
    let missing = replay().resume(false).run("nowhere.jsonl", drop);
    let missing = missing.await.unwrap_err();
    assert!(missing.to_string().contains("nowhere.jsonl"), "{missing}");

    bench.script.set("a2", Act::Fail("disk full".into()));
    let said = refusal(replay().resume(false), &lines).await;
    assert!(
        said.contains("line 2") && said.contains("disk full"),
        "{said}"
    );
    assert!(
        bench
            .builder()
            .start()
            .await
            .unwrap_err()
            .to_string()
            .contains("replay")
    );
    assert!(refusal(replay(), &lines).await.contains("resume"));

    bench.script.clear("a2");
    let done = replay()
        .resume(true)
        .run(saved(&lines), drop)
        .await
        .unwrap();
    assert_eq!(
        (done.applied, done.skipped, done.bytes),
        (2, 1, lines.len() as u64)
    );
    assert_eq!(bench.effects_of("a").await, ["a1", "a2", "a3"]);
    assert_eq!(bench.db.count("outbox_events").await, 3);
    assert!(
        refusal(replay().resume(true), &lines)
            .await
            .contains("no unfinished replay")
    );
}

async fn a_cleaned_inbox_brings_back_no_discard_and_no_follow_up(engine: Engine) {
    let bench = Bench::local(engine).await;
    let consumer = bench.consumer().await;
    bench.script.set("a1", Act::FailForGood);
    bench.send_all(&["a1", "a2"]).await;
    let dead = bench.wait_for_parked(&[Dead, Waiting]).await[0].id;
    bench
        .admin()
        .discard_parked(dead, "a mistake")
        .await
        .unwrap();
    bench.expect("a", &["a2"]).await;
    bench.wait_for_parked(&[]).await;
    consumer.shutdown().await.unwrap();

    backdate(&bench.producer, 15).await;
    let applied = days_ago(engine, 15);
    bench
        .db
        .execute(&format!(
            "UPDATE processed_events SET processed_at = {applied}"
        ))
        .await;
    assert_eq!(bench.admin().clean_inbox(Keep::days(14)).await.unwrap(), 1);
    bench.script.clear("a1");
    bench.db.execute("DELETE FROM effects").await;
    let replay = bench
        .builder()
        .replay("move_stock")
        .publish_follow_ups(false);
    replay.run(saved(export(&bench).await), drop).await.unwrap();
    assert_eq!(bench.effects_of("a").await, ["a2"]);
    assert_eq!(bench.db.count("outbox_events").await, 1);
}

async fn a_rebuild_under_a_new_name_repeats_no_follow_up_and_waits_for_other_processes() {
    let bench = Bench::local(Engine::Sqlite).await;
    let consumer = bench.consumer().await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    let in_another_process = outbox_runtime::Broker::connect("local:").await.unwrap();
    let replay = || {
        let renamed =
            outbox_core::Handlers::new().with(handlers::Named::<Changed>::new("restock", ""));
        let group = outbox_runtime::Consumer::builder("stock", &bench.outbox, &in_another_process);
        let group = group.handlers(renamed).state(bench.script.clone());
        group.replay_all().publish_follow_ups(false)
    };
    let lines = export(&bench).await;
    assert!(refusal(replay(), &lines).await.contains("running consumer"));
    consumer.shutdown().await.unwrap();

    replay().run(saved(lines), drop).await.unwrap();

    assert_eq!(bench.effects_of("a").await, ["a1", "a1"]);
    assert_eq!(bench.db.count("outbox_events").await, 1);
}

#[event_handler]
async fn note(event: Changed, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    sea_orm::ConnectionTrait::execute_unprepared(
        uow,
        &format!("INSERT INTO notes VALUES ({})", event.n),
    )
    .await?;
    Ok(())
}

/// 10,000 events, or with `OUTBOX_TEST_REPLAY_DIGITS=6` a million.
async fn a_long_history_is_exported_and_replayed() {
    let digits =
        std::env::var("OUTBOX_TEST_REPLAY_DIGITS").map_or(4, |digits| digits.parse().unwrap());
    let (db, service) = migrated(Engine::Postgres, "orders").await;
    add_published(&db, digits, 1).await;
    db.execute("CREATE TABLE notes (n int)").await;

    let file = NamedTempFile::new().unwrap();
    let mut export = tokio::process::Command::from(outbox(db.url(), "export"));
    let exported = export.stdout(file.reopen().unwrap()).status().await;
    assert!(exported.unwrap().success());
    let broker = Broker::connect("local:").await.unwrap();
    let replay = Consumer::builder("notes", &service, &broker)
        .handlers(handlers_in!(self))
        .replay("note");
    let mut reports = 0;
    replay.run(file, |_| reports += 1).await.unwrap();
    assert_eq!(db.count("notes").await, 10i64.pow(digits));
    assert!(reports >= 10);
}
