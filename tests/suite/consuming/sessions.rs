//! What a consumer leaves in the sessions of the application's pool.

use std::time::Duration;

use outbox_core::Outbox;
use outbox_runtime::Consumer;
use outbox_runtime::ParkedState::Dead;
use outbox_tests::{Backlog, Engine, tier_tests};
use sea_orm::{ConnectionTrait, DbBackend, Statement};

use super::handlers::{self, Act};
use super::{Bench, GROUP, changed};

tier_tests!(databases: on_mysql_no_time_out_stays_and_no_statement_is_prepared_for_each_key);

async fn on_mysql_no_time_out_stays_and_no_statement_is_prepared_for_each_key() {
    let bench = Bench::local(Engine::Mysql).await;
    let pool = bench.db.pool(1).await;
    let read = async |sql: &str, column: usize| {
        let row = pool.query_one_raw(Statement::from_string(DbBackend::MySql, sql));
        let row = row.await.unwrap().unwrap();
        row.try_get_by_index::<String>(column).unwrap()
    };
    let time_outs = "SELECT CONCAT(@@wait_timeout, ' ', @@innodb_lock_wait_timeout)";
    let before = read(time_outs, 0).await;
    let group = Consumer::builder(GROUP, &Outbox::new(pool.clone()), &bench.broker)
        .handlers(handlers::usual())
        .state(bench.script.clone());
    let group = group
        .max_attempts(1)
        .handler_timeout(Duration::from_secs(3));
    let _consumer = group.start().await.unwrap();

    let acts = [
        ("a1", Act::FailForGood),
        ("b1", Act::Panic),
        ("c1", Act::RunAndIgnoreErrors("DELETE FROM nowhere".into())),
        ("d1", Act::Stall),
    ];
    for (count, (name, act)) in acts.into_iter().enumerate() {
        bench.script.set(name, act);
        bench.send(&changed(name)).await;
        bench.wait_for_parked(&vec![Dead; count + 1]).await;
        assert_eq!(read(time_outs, 0).await, before, "after {name}");
    }

    Backlog::new(60, 1).insert(&bench.producer).await;
    bench.expect_backlog(60, 1).await;
    let prepared = read("SHOW SESSION STATUS LIKE 'Com_stmt_prepare'", 1).await;
    assert!(prepared.parse::<u32>().unwrap() < 30, "{prepared}");
}
