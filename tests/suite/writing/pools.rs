//! Connections that can no longer serve, in the application's own pool.

use std::time::Duration;

use outbox_tests::{Engine, Proxy, engine_tests};
use sea_orm::{ConnectionTrait, DatabaseConnection};

use super::models::Account;
use super::{Bank, deposit, open};

engine_tests!([Postgres, Mysql]:
    a_connection_that_only_reads_leaves_the_pool,
    a_link_that_goes_silent_as_a_transaction_ends_frees_its_place,
);

/// Makes the one connection of a pool behave as it does once its server has become a standby.
pub async fn make_read_only(pool: &DatabaseConnection, engine: Engine) {
    let set = match engine {
        Engine::Postgres => "SET default_transaction_read_only = on",
        _ => "SET SESSION TRANSACTION READ ONLY",
    };
    pool.execute_unprepared(set).await.unwrap();
}

async fn a_connection_that_only_reads_leaves_the_pool(engine: Engine) {
    let bank = Bank::new(engine).await;
    let outbox = open(bank.url(), 1).await;

    make_read_only(outbox.db(), engine).await;
    let command = |account: &mut Account| account.deposit(1);
    outbox.execute(1, command).await.unwrap();

    make_read_only(outbox.db(), engine).await;
    let mut uow = outbox.begin().await.unwrap();
    let write = uow.execute_unprepared("UPDATE accounts SET balance = 50");
    write.await.unwrap_err();
    drop(uow);
    uow = outbox.begin().await.unwrap();
    deposit(&mut uow, 2).await;
    uow.commit().await.unwrap();
    assert_eq!(bank.state().await, (3, 3));
}

async fn a_link_that_goes_silent_as_a_transaction_ends_frees_its_place(engine: Engine) {
    let bank = Bank::new(engine).await;
    let link = Proxy::to(bank.url()).await;
    let outbox = open(link.url(), 1).await;

    let uow = outbox.begin().await.unwrap();
    link.strand();
    drop(uow);

    let uow = outbox.begin().await.unwrap();
    link.strand();
    let given_up = tokio::time::timeout(Duration::from_millis(100), uow.commit());
    given_up.await.unwrap_err();

    let mut uow = outbox.begin().await.unwrap();
    deposit(&mut uow, 2).await;
    uow.commit().await.unwrap();
    assert_eq!(bank.state().await, (2, 2));
}
