//! Failures that the calling code swallows.

use std::task::Poll;

use outbox_core::{Error, UnitOfWork};
use outbox_tests::{Engine, engine_tests};
use sea_orm::{ConnectionTrait, DbErr, TransactionTrait};

use super::{Bank, assert_refused, deposit, insert_account, note};

engine_tests!(
    a_swallowed_error_fails_all_that_follows,
    a_cancelled_statement_poisons,
    a_statement_that_would_end_the_transaction_is_refused,
    a_transaction_that_the_server_ended_is_not_revived_by_a_savepoint,
    an_adopted_transaction_commits_its_earlier_writes_with_the_events,
    an_adopted_transaction_that_had_failed_does_not_commit,
);
engine_tests!([Postgres, Mysql]: a_swallowed_deadlock_commits_nothing);

async fn assert_poisoned(uow: UnitOfWork) {
    let error = uow.commit().await.unwrap_err();
    assert!(matches!(error, Error::Poisoned { .. }), "{error}");
}

/// Makes `loser` the victim of a deadlock. Account 2 must exist.
async fn lose_a_deadlock(bank: &Bank, loser: &impl ConnectionTrait) -> DbErr {
    let touch = |id| format!("UPDATE accounts SET owner = 'locked' WHERE id = {id}");
    let (first, second) = (touch(1), touch(2));
    let winner = bank.outbox.db().begin().await.unwrap();
    // PostgreSQL ends whoever looks for the deadlock, and MySQL whoever has written less.
    let favour = match bank.engine() {
        Engine::Postgres => "SET LOCAL deadlock_timeout = '10min'".into(),
        _ => Vec::from_iter((100..120).map(insert_account)).join(";"),
    };
    winner.execute_unprepared(&favour).await.unwrap();
    loser.execute_unprepared(&first).await.unwrap();
    winner.execute_unprepared(&second).await.unwrap();
    let waiting = tokio::spawn(async move {
        winner.execute_unprepared(&first).await.unwrap();
        winner.rollback().await.unwrap();
    });
    if bank.engine() == Engine::Postgres {
        let blocked = "pg_stat_activity WHERE datname = current_database() \
                       AND wait_event_type = 'Lock'";
        outbox_tests::eventually("the winner waits", async || bank.count(blocked).await > 0).await;
    }
    let error = loser.execute_unprepared(&second).await.unwrap_err();
    waiting.await.unwrap();
    assert!(error.to_string().contains("eadlock"), "{error}");
    error
}

/// Fails a statement in a way that costs the whole transaction.
async fn end_on_the_server(bank: &Bank, db: &impl ConnectionTrait) {
    let fatal = match bank.engine() {
        Engine::Mysql => return drop(lose_a_deadlock(bank, db).await),
        Engine::Postgres => "SELECT pg_terminate_backend(pg_backend_pid())".into(),
        Engine::Sqlite => insert_account(1).replace("INSERT", "INSERT OR ROLLBACK"),
    };
    db.execute_unprepared(&fatal).await.unwrap_err();
}

async fn a_swallowed_error_fails_all_that_follows(engine: Engine) {
    let bank = Bank::new(engine).await;
    for with_event in [true, false] {
        let mut uow = bank.begin().await;
        uow.execute_unprepared(&insert_account(2)).await.unwrap();
        if with_event {
            deposit(&mut uow, 5).await;
        }

        let cause = uow.execute_unprepared(&insert_account(1)).await;

        let cause = cause.unwrap_err().to_string();
        assert_refused(uow.execute_unprepared(&insert_account(3)).await, &cause);
        assert_refused(uow.savepoint().await, &cause);
        assert_poisoned(uow).await;
        bank.assert_untouched().await;
    }
}

async fn a_cancelled_statement_poisons(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    deposit(&mut uow, 5).await;

    // A statement that is answered within its first poll was not cancelled. Nor was one that never
    // began, because the task had used up tokio's budget.
    let statement = || tokio::task::unconstrained(uow.execute_unprepared("SELECT 1"));
    while let Poll::Ready(done) = futures_util::poll!(statement()) {
        done.unwrap();
    }

    assert_refused(uow.commit().await, "a statement was cancelled");
    bank.assert_untouched().await;
}

async fn a_swallowed_deadlock_commits_nothing(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute(&insert_account(2)).await;
    let mut uow = bank.begin().await;
    deposit(&mut uow, 5).await;

    lose_a_deadlock(&bank, &uow).await;

    // MySQL would now commit each statement by itself.
    let _ = uow.execute_unprepared(&insert_account(3)).await;
    assert_poisoned(uow).await;
    assert_eq!(bank.accounts().await, [1, 2]);
    assert_eq!(bank.count("outbox_events").await, 0);
}

async fn a_transaction_that_the_server_ended_is_not_revived_by_a_savepoint(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute(&insert_account(2)).await;
    let mut uow = bank.begin().await;
    deposit(&mut uow, 5).await;
    let attempt = uow.savepoint().await.unwrap();

    end_on_the_server(&bank, &attempt).await;

    attempt.rollback().await.unwrap_err();
    assert_poisoned(uow).await;
    assert_eq!(bank.state().await, (0, 1));
    assert_eq!(bank.count("outbox_events").await, 0);
}

async fn an_adopted_transaction_commits_its_earlier_writes_with_the_events(engine: Engine) {
    let bank = Bank::new(engine).await;
    let transaction = bank.outbox.db().begin().await.unwrap();
    let earlier = insert_account(2);
    transaction.execute_unprepared(&earlier).await.unwrap();

    let mut uow = bank.outbox.adopt(transaction);
    deposit(&mut uow, 5).await;
    bank.assert_untouched().await;
    uow.commit().await.unwrap();

    assert_eq!(bank.accounts().await, [1, 2]);
    assert_eq!(bank.events().await, ["1@2 5"]);
}

async fn an_adopted_transaction_that_had_failed_does_not_commit(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute(&insert_account(2)).await;
    let transaction = bank.outbox.db().begin().await.unwrap();
    if engine == Engine::Postgres {
        let failed = transaction.execute_unprepared("SELECT 1 / 0").await;
        failed.unwrap_err();
    } else {
        end_on_the_server(&bank, &transaction).await;
    }

    let mut uow = bank.outbox.adopt(transaction);
    uow.emit(note("ghost")).unwrap();

    assert_poisoned(uow).await;
    assert_eq!(bank.count("outbox_events").await, 0);
    let mut uow = bank.begin().await;
    deposit(&mut uow, 5).await;
    uow.commit().await.unwrap();
    assert_eq!(bank.events().await, ["1@2 5"]);
}

async fn a_statement_that_would_end_the_transaction_is_refused(engine: Engine) {
    let bank = Bank::new(engine).await;
    let own = match engine {
        Engine::Mysql => ["TRUNCATE accounts", "CREATE TABLE notes (id INT)"],
        _ => ["END", "end transaction;"],
    };
    for sql in ["COMMIT", "/* why */ -- and how\n rollback"]
        .iter()
        .chain(&own)
    {
        let mut uow = bank.begin().await;
        deposit(&mut uow, 100).await;

        assert_refused(
            uow.execute_unprepared(sql).await,
            "would end the transaction",
        );

        assert_poisoned(uow).await;
        bank.assert_untouched().await;
    }

    let uow = bank.begin().await;
    for sql in [
        "SAVEPOINT own",
        "ROLLBACK TO own",
        "CREATE TEMPORARY TABLE notes (id INT)",
    ] {
        uow.execute_unprepared(sql).await.unwrap();
    }
    uow.commit().await.unwrap();
}
