//! Savepoints, and what they undo.

use outbox_core::Error;
use outbox_tests::{Engine, engine_tests};
use sea_orm::{ConnectionTrait, DbErr, TransactionTrait};

use super::models::Account;
use super::{Bank, assert_refused, deposit, insert_account, note};

engine_tests!(
    a_savepoint_that_fails_loses_only_its_own_writes_and_events,
    savepoints_nest,
    an_aggregate_that_a_rolled_back_savepoint_saved_must_be_loaded_again,
    nothing_is_written_around_an_open_savepoint,
);

async fn a_savepoint_that_fails_loses_only_its_own_writes_and_events(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    deposit(&mut uow, 1).await;

    for ending in ["rollback", "drop", "commit"] {
        let mut attempt = uow.savepoint().await.unwrap();
        deposit(&mut attempt, 100).await;
        attempt.emit(note("undone")).unwrap();
        let duplicate = attempt.create(Account::open(1, "eve")).await;
        assert!(matches!(duplicate, Err(Error::Database(_))));
        match ending {
            "rollback" => attempt.rollback().await.unwrap(),
            "commit" => assert_refused(attempt.commit().await, "an earlier failure"),
            _ => drop(attempt),
        }
    }
    let failed = uow.transaction::<_, _, DbErr>(|inner| {
        Box::pin(async move {
            inner.execute_unprepared(&insert_account(2)).await?;
            inner.execute_unprepared(&insert_account(1)).await
        })
    });
    failed.await.unwrap_err();
    uow.commit().await.unwrap();

    assert_eq!(bank.accounts().await, [1]);
    assert_eq!(bank.state().await, (1, 2));
    assert_eq!(bank.events().await, ["1@2 1"]);
}

async fn savepoints_nest(engine: Engine) {
    let bank = Bank::new(engine).await;
    let uow = bank.begin().await;

    for (cents, keep_inner, keep_outer) in [(1, false, true), (10, true, false), (100, true, true)]
    {
        let mut outer = uow.savepoint().await.unwrap();
        deposit(&mut outer, cents).await;
        let mut inner = outer.savepoint().await.unwrap();
        deposit(&mut inner, 2 * cents).await;
        for (savepoint, keep) in [(inner, keep_inner), (outer, keep_outer)] {
            match keep {
                true => savepoint.commit().await.unwrap(),
                false => savepoint.rollback().await.unwrap(),
            }
        }
    }
    let outer = uow.savepoint().await.unwrap();
    let mut orphan = outer.savepoint().await.unwrap();
    outer.rollback().await.unwrap();
    assert_refused(orphan.emit(note("late")), "was rolled back");
    assert_refused(orphan.commit().await, "was rolled back");
    uow.commit().await.unwrap();

    assert_eq!(bank.state().await, (301, 4));
    assert_eq!(bank.events().await, ["1@2 1", "1@3 101", "1@4 301"]);
}

async fn an_aggregate_that_a_rolled_back_savepoint_saved_must_be_loaded_again(engine: Engine) {
    let bank = Bank::new(engine).await;
    for discards in [false, true] {
        let mut uow = bank.begin().await;
        let mut untouched = uow.load::<Account>(1).await.unwrap();
        let mut account = uow.load::<Account>(1).await.unwrap();
        account.deposit(100);
        let mut attempt = uow.savepoint().await.unwrap();
        attempt.save(&mut account).await.unwrap();
        attempt.rollback().await.unwrap();

        untouched.deposit(1);
        uow.save(&mut untouched).await.unwrap();
        // The row is at version 2 again, so the version check alone would let this through.
        assert_refused(uow.save(&mut account).await, "load it again");
        if discards {
            uow.abandon(account);
            uow.commit().await.unwrap();
        } else {
            assert!(matches!(uow.commit().await, Err(Error::Unsaved { .. })));
        }
    }
    assert_eq!(bank.events().await, ["1@2 1"]);
}

/// It would happen inside the savepoint, and vanish with it.
async fn nothing_is_written_around_an_open_savepoint(engine: Engine) {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    let mut account = uow.load::<Account>(1).await.unwrap();
    account.deposit(5);
    let attempt = uow.savepoint().await.unwrap();

    let open = "a savepoint inside it is still open";
    assert_refused(uow.emit(note("lost")), open);
    assert_refused(uow.execute_unprepared(&insert_account(2)).await, open);
    assert_refused(uow.save(&mut account).await, open);
    assert_refused(uow.savepoint().await, open);

    drop(attempt);
    uow.save(&mut account).await.unwrap();
    let forgotten = uow.savepoint().await.unwrap();
    assert_refused(uow.commit().await, open);
    drop(forgotten);
    bank.assert_untouched().await;
}
