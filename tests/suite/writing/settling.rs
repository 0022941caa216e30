//! Commits whose outcome the writer did not hear.

use outbox_core::{Error, Outbox, UnknownCommit};
use outbox_runtime::{Admin, Broker, Relay, Retention};
use outbox_tests::{Engine, Proxy, TestDb, engine_tests, eventually, eventually_equals};
use sea_orm::ConnectionTrait;

use super::commits::commit_deposit;
use super::{Bank, assert_refused, note, open, open_behind};
use crate::privileges::{login, user_of};

engine_tests!([Postgres, Mysql]:
    a_lost_answer_to_commit_is_unknown_until_settled,
    a_poolers_error_leaves_the_commit_unknown,
    a_commit_whose_events_were_deleted_on_publishing_is_never_denied,
    a_commit_whose_events_a_released_relay_deleted_is_never_denied,
    a_commit_whose_event_was_discarded_is_never_denied,
    settling_works_beside_a_check_on_the_table,
);
engine_tests!([Postgres]:
    settling_waits_for_a_commit_that_is_still_running,
    a_deferred_triggers_own_error_code_proves_a_rollback,
);
engine_tests!([Mysql]:
    settling_waits_for_the_transaction_that_holds_the_row,
    a_writer_that_cannot_see_discards_denies_no_commit,
);

fn unknown(result: Result<(), Error>) -> UnknownCommit {
    match result {
        Err(Error::CommitUnknown(commit)) => commit,
        other => panic!("expected an unknown outcome, got {other:?}"),
    }
}

/// A commit that never reached the server, and one whose answer was lost.
async fn lost_and_kept(db: &TestDb) -> [UnknownCommit; 2] {
    let proxy = Proxy::to(db.url()).await;
    let outbox = open_behind(&proxy, 1).await;
    let commit = async || {
        let mut uow = outbox.begin().await.unwrap();
        uow.emit(note("hello")).unwrap();
        unknown(uow.commit().await)
    };
    proxy.cut_before("COMMIT");
    let lost = commit().await;
    proxy.cut_after("COMMIT");
    [lost, commit().await]
}

/// Only PostgreSQL remembers a transaction that has left no row.
async fn assert_settled_without_rows(
    outbox: &Outbox,
    engine: Engine,
    commits: &[UnknownCommit; 2],
) {
    for (commit, happened) in commits.iter().zip([false, true]).rev() {
        match engine {
            Engine::Postgres => assert_eq!(outbox.settle(commit).await.unwrap(), happened),
            _ => assert_refused(outbox.settle(commit).await, "read your own rows"),
        }
    }
}

async fn a_commit_whose_events_were_deleted_on_publishing_is_never_denied(engine: Engine) {
    let bank = Bank::new(engine).await;
    let commits = lost_and_kept(&bank).await;
    let broker = Broker::connect("local:").await.unwrap();
    let relay = Relay::builder(&bank.outbox, &broker).allow_unrouted("#");
    let at_once = Retention::new().delete_on_publish();
    let relay = relay.retention(at_once).start().await.unwrap();
    eventually_equals("the rows", 0, async || bank.count("outbox_events").await).await;
    relay.shutdown().await.unwrap();

    assert_settled_without_rows(&bank.outbox, engine, &commits).await;

    let [later, _] = lost_and_kept(&bank).await;
    assert!(!bank.outbox.settle(&later).await.unwrap());
}

async fn a_commit_whose_events_a_released_relay_deleted_is_never_denied(engine: Engine) {
    let db = TestDb::new(engine).await;
    let folder = format!("{engine:?}").to_lowercase();
    let tables = format!(
        "{}/formats/1/{folder}/tables.sql",
        env!("CARGO_MANIFEST_DIR")
    );
    db.execute(&std::fs::read_to_string(tables).unwrap()).await;
    let outbox = open(db.url(), 1).await;
    let commits = lost_and_kept(&db).await;
    db.execute("DELETE FROM outbox_events").await;

    assert_settled_without_rows(&outbox, engine, &commits).await;
    outbox.migrate().await.unwrap();
    assert_settled_without_rows(&outbox, engine, &commits).await;

    db.execute("UPDATE outbox_revision SET upgraded = 2").await;
    let [later, _] = lost_and_kept(&db).await;
    assert!(!outbox.settle(&later).await.unwrap());
}

async fn a_commit_whose_event_was_discarded_is_never_denied(engine: Engine) {
    let bank = Bank::new(engine).await;
    let [_, kept] = lost_and_kept(&bank).await;
    let broker = Broker::connect("local:").await.unwrap();
    let relay = Relay::builder(&bank.outbox, &broker).start().await.unwrap();
    eventually_equals("held keys", 1, async || {
        bank.count("outbox_held_keys").await
    })
    .await;
    relay.shutdown().await.unwrap();
    let admin = Admin::new(&bank.outbox);
    assert!(
        admin
            .discard_held(kept.event_ids()[0], "unwanted")
            .await
            .unwrap()
    );

    assert!(bank.outbox.settle(&kept).await.unwrap());
}

async fn settling_works_beside_a_check_on_the_table(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute("ALTER TABLE outbox_events ADD CHECK (aggregate_type = 'Account')")
        .await;
    let [lost, kept] = lost_and_kept(&bank).await;

    assert!(!bank.outbox.settle(&lost).await.unwrap());
    assert!(bank.outbox.settle(&kept).await.unwrap());
}

async fn a_poolers_error_leaves_the_commit_unknown(engine: Engine) {
    let bank = Bank::new(engine).await;
    let proxy = Proxy::to(bank.url()).await;
    let outbox = open_behind(&proxy, 1).await;
    let postgres = |code| {
        let fields = format!("SERROR\0VERROR\0C{code}\0Mthe link broke\0\0");
        [
            b"E",
            &(fields.len() as u32 + 4).to_be_bytes()[..],
            fields.as_bytes(),
        ]
        .concat()
    };
    let mysql = |number: u16| {
        let body = [&[0xff], &number.to_le_bytes()[..], b"#HY000the link broke"].concat();
        [&[body.len() as u8, 0, 0, 1], &body[..]].concat()
    };
    let answers = match engine {
        Engine::Postgres => ["XX000", "40003", "57014"].map(postgres),
        _ => [1105, 2013, 9001].map(mysql),
    };
    for answer in answers {
        proxy.answer_after("COMMIT", answer);

        let commit = unknown(commit_deposit(&outbox, 1).await);

        assert!(commit.to_string().contains("the link broke"), "{commit}");
        assert!(outbox.settle(&commit).await.unwrap());
    }
}

async fn a_deferred_triggers_own_error_code_proves_a_rollback(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute(
        "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE 'U0001'; END $$; \
         CREATE CONSTRAINT TRIGGER veto AFTER UPDATE ON accounts INITIALLY DEFERRED \
         FOR EACH ROW EXECUTE FUNCTION veto()",
    )
    .await;

    let error = commit_deposit(&bank.outbox, 1).await.unwrap_err();

    assert!(matches!(error, Error::Database(_)), "{error}");
    bank.assert_untouched().await;
}

async fn a_lost_answer_to_commit_is_unknown_until_settled(engine: Engine) {
    let bank = Bank::new(engine).await;
    let proxy = Proxy::to(bank.url()).await;
    let outbox = open_behind(&proxy, 1).await;

    proxy.cut_before("COMMIT");
    let lost = unknown(commit_deposit(&outbox, 100).await);
    proxy.cut_after("COMMIT");
    let kept = unknown(commit_deposit(&outbox, 1).await);

    assert!(!outbox.settle(&lost).await.unwrap());
    assert!(outbox.settle(&kept).await.unwrap());
    assert_eq!(bank.events().await, ["1@2 1"]);
    let stored = bank.scalar::<uuid::Uuid>("SELECT event_id FROM outbox_events");
    assert_eq!(kept.event_ids(), [stored.await]);

    bank.execute("INSERT INTO outbox_events_archive SELECT * FROM outbox_events")
        .await;
    bank.execute("DELETE FROM outbox_events").await;
    assert!(outbox.settle(&kept).await.unwrap());
    assert_eq!(bank.count("outbox_events").await, 0);

    proxy.cut_after("COMMIT");
    let eventless = unknown(outbox.begin().await.unwrap().commit().await);
    assert_refused(outbox.settle(&eventless).await, "read your own rows");
}

async fn settling_waits_for_a_commit_that_is_still_running(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql \
         AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'; \
         CREATE CONSTRAINT TRIGGER stall AFTER UPDATE ON accounts INITIALLY DEFERRED \
         FOR EACH ROW EXECUTE FUNCTION stall()",
    )
    .await;
    let a_session = async |condition| {
        let found = format!(
            "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND {condition}"
        );
        eventually(condition, async || bank.count(&found).await > 0).await;
    };
    let gate = bank.begin().await;
    let close = "SELECT pg_advisory_xact_lock(1)";
    gate.execute_unprepared(close).await.unwrap();
    let proxy = Proxy::to(bank.url()).await;
    let outbox = open_behind(&proxy, 1).await;
    let (committed, ()) = tokio::join!(commit_deposit(&outbox, 1), async {
        a_session("wait_event_type = 'Lock'").await;
        proxy.cut();
    });
    let commit = unknown(committed);

    let (settled, ()) = tokio::join!(outbox.settle(&commit), async {
        a_session("query LIKE '%txid_status%' AND state = 'idle'").await;
        gate.rollback().await.unwrap();
    });

    assert!(settled.unwrap());
    assert_eq!(bank.events().await, ["1@2 1"]);
}

async fn settling_waits_for_the_transaction_that_holds_the_row(engine: Engine) {
    let bank = Bank::new(engine).await;
    let [commit, _] = lost_and_kept(&bank).await;
    // It stands in for a commit that the server has yet to finish.
    let running = bank.begin().await;
    let insert = format!(
        "INSERT INTO outbox_events (id, event_id, aggregate_type, aggregate_id, event_type, payload) \
         VALUES (1, '{}', 'Account', '1', 'AccountNoted', '0')",
        commit.event_ids()[0]
    );
    running.execute_unprepared(&insert).await.unwrap();

    let (settled, ()) = tokio::join!(bank.outbox.settle(&commit), async {
        let waiting =
            "information_schema.processlist WHERE db = DATABASE() AND info LIKE '%SHARE MODE'";
        eventually("it waits", async || bank.count(waiting).await == 1).await;
        running.commit().await.unwrap();
    });

    assert!(settled.unwrap());
}

async fn a_writer_that_cannot_see_discards_denies_no_commit(engine: Engine) {
    let bank = Bank::new(engine).await;
    let [lost, _] = lost_and_kept(&bank).await;
    let url = login(&bank).await;
    let grant = async |what: &str| {
        bank.execute(&format!("GRANT {what} TO {}", user_of(&bank)))
            .await
    };
    for table in ["events", "events_archive", "revision", "deletions"] {
        grant(&format!("SELECT ON outbox_{table}")).await;
    }
    let writer = open(&url, 1).await;

    assert_refused(writer.settle(&lost).await, "outbox_discards");

    grant("SELECT (event_id) ON outbox_discards").await;
    assert!(!writer.settle(&lost).await.unwrap());
}
