//! Several writers on one aggregate.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::try_join_all;
use outbox_core::Error;
use outbox_tests::{Engine, engine_tests};
use sea_orm::ConnectionTrait;

use super::models::{Account, AccountChanged};
use super::{Bank, deposit};

engine_tests!(
    each_of_32_writers_wins_or_gets_a_conflict,
    writers_that_lock_or_retry_all_win,
    execute_writes_nothing_when_the_command_fails,
);
// SQLite has one writer at a time.
engine_tests!([Postgres, Mysql]:
    the_second_of_two_writers_gets_a_conflict,
    execute_runs_the_command_again_after_a_conflict,
);

/// What is stored after this many deposits of one cent.
fn deposits(count: i64) -> Vec<String> {
    let line = |balance| format!("1@{} {balance}", balance + 1);
    (1..=count).map(line).collect()
}

async fn each_of_32_writers_wins_or_gets_a_conflict(engine: Engine) {
    let bank = Bank::new(engine).await;
    let writers = (0..32).map(|_| {
        let outbox = bank.outbox.clone();
        tokio::spawn(async move {
            let mut uow = outbox.begin().await?;
            let mut account = uow.load::<Account>(1).await?;
            account.deposit(1);
            uow.save(&mut account).await?;
            uow.commit().await
        })
    });

    let mut wins = 0;
    for outcome in try_join_all(writers).await.unwrap() {
        match outcome {
            Ok(()) => wins += 1,
            Err(error) => assert!(matches!(error, Error::Conflict { .. }), "{error}"),
        }
    }

    assert!(wins > 0);
    assert_eq!(bank.state().await.0, wins);
    assert_eq!(bank.events().await, deposits(wins));
}

async fn writers_that_lock_or_retry_all_win(engine: Engine) {
    let bank = Bank::new(engine).await;
    let writers = (0..32).map(|number| {
        let outbox = bank.outbox.clone();
        tokio::spawn(async move {
            if number % 2 == 0 {
                let deposited = outbox.execute(1, |account: &mut Account| account.deposit(1));
                return deposited.await.map(drop);
            }
            let mut uow = outbox.begin().await?;
            let mut account = uow.load_for_update::<Account>(1).await?;
            account.deposit(1);
            uow.save(&mut account).await?;
            uow.commit().await
        })
    });

    for outcome in try_join_all(writers).await.unwrap() {
        outcome.unwrap();
    }

    assert_eq!(bank.events().await, deposits(32));
}

async fn the_second_of_two_writers_gets_a_conflict(engine: Engine) {
    let bank = Bank::new(engine).await;
    // With these the server fails the statement, where by default it matches no row.
    let strict = match engine {
        Engine::Postgres => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        // The default from MariaDB 11.6. MySQL has no such setting, and reads a comment.
        _ => "DO 0; /*M!101108 SET SESSION innodb_snapshot_isolation = ON */",
    };

    for (setting, deletes) in [("SELECT 1", false), (strict, false), (strict, true)] {
        let (mut first, mut second) = (bank.begin().await, bank.begin().await);
        second.execute_unprepared(setting).await.unwrap();
        let mut late = second.load::<Account>(1).await.unwrap();
        late.deposit(100);
        deposit(&mut first, 1).await;
        first.commit().await.unwrap();

        let written = match deletes {
            true => second.delete(late).await,
            false => second.save(&mut late).await,
        };

        let error = written.unwrap_err();
        assert!(matches!(error, Error::Conflict { .. }), "{error}");
        // A refused delete gives up its aggregate, so on MySQL the rest may commit.
        assert!(second.commit().await.is_err() || (deletes && engine == Engine::Mysql));
    }
    assert_eq!(bank.events().await, deposits(3));
}

async fn execute_runs_the_command_again_after_a_conflict(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut rival = bank.begin().await;
    deposit(&mut rival, 1).await;
    let (runs, loaded) = (AtomicUsize::new(0), tokio::sync::Notify::new());

    let executing = bank.outbox.execute(1, |account: &mut Account| {
        runs.fetch_add(1, Ordering::SeqCst);
        loaded.notify_one();
        account.deposit(1)
    });
    let (executed, committed) = tokio::join!(executing, async {
        loaded.notified().await;
        rival.commit().await
    });

    committed.unwrap();
    assert_eq!(executed.unwrap(), AccountChanged(2));
    assert_eq!(runs.into_inner(), 2);
    assert_eq!(bank.events().await, deposits(2));
}

async fn execute_writes_nothing_when_the_command_fails(engine: Engine) {
    let bank = Bank::new(engine).await;
    let withdraw = |account: &mut Account| account.withdraw(1);

    let refused = bank.outbox.execute(1, withdraw).await;
    let missing = bank.outbox.execute(404, withdraw).await;

    assert_eq!(refused.unwrap(), Err("overdrawn"));
    assert!(matches!(missing, Err(Error::NotFound { .. })));
    bank.assert_untouched().await;
}
