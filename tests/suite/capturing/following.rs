//! The CDC mode, at work and under faults.

use std::time::Duration;

use outbox_runtime::{Admin, HeldFilter, Part};
use outbox_tests::{Backlog, Process, Proxy, eventually, eventually_equals, tier_tests};
use sea_orm::{ConnectionTrait, TransactionTrait};

use super::{FOLLOWS, follower, stage, wait_until_followed};
use crate::monitoring::http::get;
use crate::relaying::{QUEUE, problem, recovery};

tier_tests!(faults:
    the_backlog_comes_first_and_a_lower_id_may_commit_later,
    nothing_polls_except_while_a_key_is_held,
    a_scheduled_event_goes_with_no_poll_and_no_wake_up,
    a_commit_that_no_standby_has_is_not_sent,
    the_relay_never_stands_in_for_a_standby,
    nothing_is_lost_with_a_slot_or_in_a_restart_of_the_database,
    a_second_relay_takes_over_in_the_middle_of_a_large_transaction,
    no_wal_is_kept_for_other_tables_or_for_a_broker_that_is_down,
);

const LATE: &str = r#"INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ('Order', 'late', 'Changed', '{"n":1}')"#;

async fn the_backlog_comes_first_and_a_lower_id_may_commit_later() {
    let (bench, _server) = stage().await;
    bench.write(100, 1..=10).await;
    let _relay = follower(bench.builder().await).await;
    let db = bench.db.connect().await;
    let (slow, ghost) = (db.begin().await.unwrap(), db.begin().await.unwrap());
    for open in [&slow, &ghost] {
        open.execute_unprepared(LATE).await.unwrap();
    }
    bench.write(100, 11..=20).await;
    assert_eq!(bench.all_arrive(100, 20).await, 0);

    ghost.rollback().await.unwrap();
    slow.commit().await.unwrap();
    assert_eq!(bench.all_arrive(1, 1).await, 0);
}

async fn a_scheduled_event_goes_with_no_poll_and_no_wake_up() {
    #[derive(
        serde::Serialize, serde::Deserialize, schemars::JsonSchema, outbox_core::DomainEvent,
    )]
    struct OrderExpired(#[event(key)] u32);

    let (bench, _server) = stage().await;
    let _relay = follower(bench.builder().await).await;
    let mut uow = bench.outbox.begin().await.unwrap();
    // Too far ahead for its commit to wake anyone.
    uow.schedule("expiry", OrderExpired(7), Duration::from_secs(4))
        .await
        .unwrap();
    uow.commit().await.unwrap();

    assert_eq!(
        bench.rabbit.take(QUEUE, 1).await[0].routing_key,
        "order.expired"
    );
}

async fn nothing_polls_except_while_a_key_is_held() {
    let (bench, server) = stage().await;
    bench
        .db
        .execute("ALTER SYSTEM SET log_statement = 'all'")
        .await;
    bench.db.execute("SELECT pg_reload_conf()").await;
    let relay = bench.builder().await.cdc().lease(Duration::from_secs(2));
    let _relay = relay
        .poll_interval(Duration::from_millis(10))
        .start()
        .await
        .unwrap();
    wait_until_followed(1).await;
    let logged = |statement| server.log().matches(statement).count();
    let polls_during_an_event_and_a_renewal = async || {
        let polls = || logged("(SELECT MAX(id) FROM outbox_events)");
        let (before, renewals) = (polls(), logged("INSERT INTO outbox_relays"));
        bench.db.execute(LATE).await;
        bench.rabbit.take(QUEUE, 1).await;
        let renewed = async || logged("INSERT INTO outbox_relays") > renewals + 1;
        eventually("the lease is renewed", renewed).await;
        polls() - before
    };
    eventually_equals("the polls", 0, &polls_during_an_event_and_a_renewal).await;

    // An operator's discard leaves no trace in the log.
    let flawed = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, event_version) \
                  VALUES ('Order', 'k0', 'Changed', '0', 0)";
    bench.db.execute(flawed).await;
    bench.write(1, 1..=3).await;
    bench.wait_for_held_keys(1).await;
    assert!(polls_during_an_event_and_a_renewal().await > 0);
    let admin = Admin::new(&bench.outbox);
    let held = admin.held(&HeldFilter::new()).await.unwrap().keys;
    assert!(
        admin
            .discard_held(held[0].event_id, "flawed")
            .await
            .unwrap()
    );
    assert_eq!(bench.all_arrive(1, 3).await, 0);
    eventually_equals("the polls", 0, &polls_during_an_event_and_a_renewal).await;

    // Nor does an UPDATE.
    bench
        .db
        .execute("UPDATE outbox_events SET published_at = NULL WHERE aggregate_id = 'k0'")
        .await;
    assert_eq!(bench.all_arrive(1, 3).await, 0);
}

async fn a_commit_that_no_standby_has_is_not_sent() {
    let (bench, server) = stage().await;
    bench
        .db
        .execute("ALTER SYSTEM SET synchronous_commit = local")
        .await;
    bench
        .db
        .execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        .await;
    server.stop().await;
    server.restart().await;
    let relay = follower(bench.builder().await).await;

    let db = bench.db.connect().await;
    let commit = tokio::spawn(async move {
        db.execute_unprepared(&format!("SET LOCAL synchronous_commit = on; {LATE}"))
            .await
    });
    assert!(problem(&relay, Part::Log).await.contains("not yet visible"));
    assert_eq!(bench.rabbit.depth(QUEUE).await, 0);

    bench
        .db
        .execute("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        .await;
    commit.await.unwrap().unwrap();
    assert_eq!(bench.all_arrive(1, 1).await, 0);
    recovery(&relay).await;
}

async fn the_relay_never_stands_in_for_a_standby() {
    let (bench, _server) = stage().await;
    let relay = follower(bench.builder().await).await;
    for change in [
        "ALTER SYSTEM SET synchronous_commit = local",
        "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'",
        "SELECT pg_reload_conf()",
    ] {
        bench.db.execute(change).await;
    }
    assert!(
        problem(&relay, Part::Log)
            .await
            .contains("name the real standbys")
    );
    eventually_equals("the readers", 0, async || {
        bench.db.count("pg_stat_replication").await
    })
    .await;
    let refusal = bench.builder().await.cdc().start().await.unwrap_err();
    assert!(
        refusal.to_string().contains("synchronous_standby_names"),
        "{refusal}"
    );
}

async fn nothing_is_lost_with_a_slot_or_in_a_restart_of_the_database() {
    let (bench, server) = stage().await;
    let relay = follower(bench.builder().await).await;
    // These commit while there is no slot.
    let lose_slot = "SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots";
    let rows = Backlog::new(20, 5).statements().remove(0);
    bench.db.execute(&format!("{rows}; {lose_slot}")).await;
    wait_until_followed(2).await;
    bench.wait_for_pending(0).await;

    bench.write(20, 6..=50).await;
    server.restart().await;
    bench.write(20, 51..=55).await;
    wait_until_followed(3).await;
    bench.write(20, 56..=60).await;
    bench.all_arrive(20, 60).await;
    recovery(&relay).await;

    // A clean stop of the server waits for its slots' readers.
    server.stop().await;
    server.restart().await;
    wait_until_followed(4).await;
    relay.shutdown().await.unwrap();
    eventually_equals("the slots", 0, async || {
        bench.db.count("pg_replication_slots").await
    })
    .await;
}

async fn a_second_relay_takes_over_in_the_middle_of_a_large_transaction() {
    let (bench, _server) = stage().await;
    let start = || {
        Process::spawn(bench.command().args([
            "--mode",
            "cdc",
            "--poll-interval",
            "1h",
            "--lease",
            "2s",
        ]))
    };
    let mut relays = [start(), start()];
    for relay in &mut relays {
        relay.wait_for_line(FOLLOWS).await;
    }
    bench.wait_for_shares(2).await;

    bench
        .db
        .execute(&Backlog::new(500, 30).statements().join("; "))
        .await;
    bench.wait_for_published(1).await;
    relays[0].kill();
    assert!(bench.pending().await > 0);
    bench.all_arrive(500, 30).await;
    assert_eq!(bench.db.count("pg_replication_slots").await, 1);
}

async fn no_wal_is_kept_for_other_tables_or_for_a_broker_that_is_down() {
    let (bench, _server) = stage().await;
    let proxy = Proxy::to(bench.rabbit.url()).await;
    let mut command = bench.command();
    command.args(["--mode", "cdc", "--listen", "127.0.0.1:0"]);
    let mut relay = Process::spawn(command.env("BROKER_URL", proxy.url()));
    let listening = relay.wait_for_line("http://").await;
    let address = listening[listening.find("http://").unwrap()..]
        .split(['/', ' '])
        .nth(2)
        .unwrap();
    relay.wait_for_line(FOLLOWS).await;

    let admin = Admin::new(&bench.outbox);
    let fill_and_wait = async |megabytes: u32| {
        let fill = format!(
            "INSERT INTO other SELECT repeat('x', 1000) FROM generate_series(1, {megabytes}000)"
        );
        bench.db.execute(&fill).await;
        eventually("the slot keeps up", async || {
            // A slot lets go of WAL at a record that checkpoints write.
            bench.db.execute("CHECKPOINT").await;
            let slots = admin.status().await.unwrap().slots.unwrap();
            slots.wal_bytes.max(slots.behind_bytes) < 1_000_000
        })
        .await;
    };
    bench.db.execute("CREATE TABLE other (filler text)").await;
    fill_and_wait(200).await;

    proxy.refuse();
    proxy.cut();
    bench.write(10, 1..=10).await;
    fill_and_wait(20).await;
    assert_eq!(bench.pending().await, 100);
    proxy.restore();
    bench.all_arrive(10, 10).await;

    eventually("the metrics show the slot", async || {
        let metrics = get(&format!("http://{address}/metrics")).await.body;
        let value = |name| {
            metrics
                .lines()
                .find(|line| line.starts_with(name))?
                .rsplit(' ')
                .next()?
                .parse::<f64>()
                .ok()
        };
        value("outbox_slot_wal_bytes") > Some(0.0)
            && value("outbox_slot_behind_bytes")
                .and(value("outbox_log_lag_seconds"))
                .is_some()
    })
    .await;
}
