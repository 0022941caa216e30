//! The beginning and the end of a unit of work, when they go wrong.

use std::time::Duration;

use outbox_core::{Error, Outbox};
use outbox_tests::{Engine, Proxy, engine_tests};
use sea_orm::ConnectionTrait;
use tokio::time::timeout;

use super::models::Account;
use super::{Bank, deposit, event_column, insert_account, note, open};

engine_tests!(
    a_rollback_or_a_drop_leaves_nothing,
    a_cancelled_begin_leaves_no_session_in_a_transaction,
    one_commit_stores_20000_events_in_order,
    a_failed_insert_of_events_takes_the_state_with_it,
    the_request_is_stored_with_each_event,
);
// MySQL defers no constraints.
engine_tests!([Postgres, Sqlite]: a_commit_that_fails_stores_no_event_and_the_next_one_commits);

pub(super) async fn commit_deposit(outbox: &Outbox, cents: i64) -> Result<(), Error> {
    let mut uow = outbox.begin().await.unwrap();
    deposit(&mut uow, cents).await;
    uow.commit().await
}

async fn a_rollback_or_a_drop_leaves_nothing(engine: Engine) {
    let bank = Bank::new(engine).await;
    let outbox = open(bank.url(), 1).await;
    for explicit in [true, false] {
        let mut uow = outbox.begin().await.unwrap();
        deposit(&mut uow, 100).await;
        uow.create(Account::open(2, "bob")).await.unwrap();
        if explicit {
            uow.rollback().await.unwrap();
        }
    }

    commit_deposit(&outbox, 1).await.unwrap();

    assert_eq!(bank.accounts().await, [1]);
    assert_eq!(bank.events().await, ["1@2 1"]);
}

async fn a_cancelled_begin_leaves_no_session_in_a_transaction(engine: Engine) {
    let bank = Bank::new(engine).await;
    let proxy = match engine {
        Engine::Sqlite => None,
        _ => Some(Proxy::to(bank.url()).await),
    };
    let outbox = open(proxy.as_ref().map_or(bank.url(), Proxy::url), 1).await;

    // The time-outs sweep over every round trip that `begin` makes.
    for step in 0..16 {
        let delay = Duration::from_millis(8);
        proxy.iter().for_each(|proxy| proxy.slow(delay));
        let writer = match engine {
            Engine::Sqlite => Some(bank.begin().await),
            _ => None,
        };
        drop(timeout(delay / 2 * step, outbox.begin()).await);
        drop(writer);
        proxy.iter().for_each(Proxy::restore);

        // Inside a leaked transaction, no other session would see this.
        let id = i64::from(step) + 2;
        let plain = insert_account(id);
        outbox.db().execute_unprepared(&plain).await.unwrap();
        assert_eq!(bank.count("accounts").await, id, "at step {step}");
    }

    commit_deposit(&outbox, 1).await.unwrap();
    assert_eq!(bank.events().await, ["1@2 1"]);
}

async fn one_commit_stores_20000_events_in_order(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    let mut account = uow.load::<Account>(1).await.unwrap();
    for _ in 0..20_000 {
        account.deposit(1);
    }
    uow.save(&mut account).await.unwrap();
    uow.commit().await.unwrap();

    let expected = (1..=20_000).map(|balance| balance.to_string());
    assert!(expected.eq(event_column(&bank, "payload").await));
}

async fn a_failed_insert_of_events_takes_the_state_with_it(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute("CREATE UNIQUE INDEX one_per_save ON outbox_events (aggregate_version)")
        .await;
    let mut uow = bank.begin().await;
    // Only the last of several INSERT statements fails.
    (0..1200).for_each(|_| uow.emit(note("fine")).unwrap());
    let mut account = uow.load::<Account>(1).await.unwrap();
    account.deposit(1);
    account.deposit(1);
    uow.save(&mut account).await.unwrap();

    assert!(matches!(uow.commit().await, Err(Error::Database(_))));
    bank.assert_untouched().await;
}

async fn the_request_is_stored_with_each_event(engine: Engine) {
    let bank = Bank::new(engine).await;
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let mut uow = bank.begin().await;
    deposit(&mut uow, 1).await;
    uow.set_correlation_id("it's \\ 请求").unwrap();
    uow.set_trace_context(parent, Some("a=b")).unwrap();
    uow.set_header("tenant", "old").unwrap();
    uow.set_header("tenant", "\"é\"").unwrap();
    uow.emit(note("after")).unwrap();
    uow.commit().await.unwrap();
    commit_deposit(&bank.outbox, 1).await.unwrap();

    for (column, value) in [
        ("correlation_id", "it's \\ 请求"),
        ("traceparent", parent),
        ("tracestate", "a=b"),
        ("headers", r#"{"tenant":"\"é\""}"#),
    ] {
        assert_eq!(event_column(&bank, column).await, [value, value, "-"]);
    }
}

async fn a_commit_that_fails_stores_no_event_and_the_next_one_commits(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute(
        "CREATE TABLE cards (account BIGINT REFERENCES accounts DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let outbox = open(bank.url(), 1).await;
    let mut uow = outbox.begin().await.unwrap();
    deposit(&mut uow, 100).await;
    let orphan = "INSERT INTO cards VALUES (404)";
    uow.execute_unprepared(orphan).await.unwrap();

    let error = uow.commit().await.unwrap_err();

    assert!(matches!(error, Error::Database(_)), "{error}");
    assert!(error.to_string().to_lowercase().contains("foreign key"));
    bank.assert_untouched().await;
    commit_deposit(&outbox, 1).await.unwrap();
    assert_eq!(bank.events().await, ["1@2 1"]);
    assert_eq!(bank.count("cards").await, 0);
}
