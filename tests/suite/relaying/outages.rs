//! Bad links to the broker and the database, and things that vanish under a running relay.

use std::time::Duration;

use outbox_core::Outbox;
use outbox_runtime::{Broker, Part, Relay, RelayBuilder};
use outbox_tests::{
    EXCHANGE, Engine, Logs, Proxy, assert_each_key_in_order, connect, eventually, soon, tier_tests,
};
use sea_orm::{ConnectionTrait, TransactionTrait};
use serde_json::json;

use super::{Bench, QUEUE, logged, problem, recovery};

tier_tests!(faults [Postgres, Mysql, Sqlite]:
    a_backlog_drains_unaided_after_a_start_with_no_broker,
    a_newer_schema_stops_a_running_relay,
);
tier_tests!(faults [Postgres, Mysql]:
    a_backlog_drains_unaided_after_a_start_with_no_database,
    a_silent_database_is_named_and_then_reached_anew,
    a_mark_that_is_cut_off_is_made_again_with_no_resend,
    a_lower_id_that_commits_late_arrives_and_delays_nothing,
);
tier_tests!(faults [Postgres]:
    an_outage_of_the_broker_holds_no_key_and_logs_two_lines,
    an_event_whose_confirm_is_lost_goes_again_with_the_same_id,
    a_silent_broker_is_named_and_then_reached_anew,
    a_link_that_goes_silent_between_statements_leaves_the_pool,
    a_shutdown_ends_while_both_links_are_silent,
    a_deleted_exchange_or_queue_loses_nothing,
    a_user_who_may_only_write_to_the_exchange_can_relay,
);
tier_tests!(faults [Sqlite]: a_file_that_stays_locked_is_waited_out);

/// Makes many attempts in a short outage.
fn hasty(builder: RelayBuilder) -> RelayBuilder {
    builder
        .backoff(Duration::from_millis(5), Duration::from_millis(50))
        .poll_interval(Duration::from_millis(20))
}

async fn wait_for_attempts(link: &Proxy) {
    let enough = link.connections() + 20;
    eventually("it has tried often", async || link.connections() >= enough).await;
}

/// A relay's settings, with a proxy between it and the database.
async fn behind_proxy(bench: &Bench) -> (RelayBuilder, Proxy) {
    let link = Proxy::to(bench.db.url()).await;
    let outbox = Outbox::new(connect(link.url(), 2).await);
    let broker = Broker::connect(bench.rabbit.url()).await.unwrap();
    (Relay::builder(&outbox, &broker), link)
}

async fn a_backlog_drains_unaided_after_a_start_with_no_broker(engine: Engine) {
    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.rabbit.url()).await;
    link.refuse();
    bench.write(20, 1..=10).await;

    let builder = hasty(bench.builder_to(link.url()).await);
    let relay = builder.start().await.unwrap();
    let health = relay.health().to_string();
    assert!(
        health.starts_with("broker: cannot connect: RabbitMQ at 127.0.0.1"),
        "{health}"
    );
    wait_for_attempts(&link).await;
    assert_eq!(bench.pending().await, 200);

    link.restore();
    assert_eq!(bench.all_arrive(20, 10).await, 0);
    recovery(&relay).await;
    assert_eq!(logged(Part::Broker), (1, 1));
}

async fn an_outage_of_the_broker_holds_no_key_and_logs_two_lines(engine: Engine) {
    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.rabbit.url()).await;
    let builder = hasty(bench.builder_to(link.url()).await);
    let relay = builder.start().await.unwrap();
    bench.write(20, 1..=5).await;
    bench.wait_for_pending(0).await;

    link.refuse();
    bench.write(20, 6..=50).await;
    problem(&relay, Part::Broker).await;
    // Long enough for it to give up its partitions.
    let leased = "outbox_leases WHERE relay_id IS NOT NULL";
    eventually("it lets go", async || bench.db.count(leased).await == 0).await;
    wait_for_attempts(&link).await;
    assert_eq!(bench.db.count("outbox_held_keys").await, 0);

    link.restore();
    bench.write(20, 51..=55).await;
    bench.all_arrive(20, 55).await;
    recovery(&relay).await;
    assert_eq!(logged(Part::Broker), (1, 1));
}

async fn an_event_whose_confirm_is_lost_goes_again_with_the_same_id(engine: Engine) {
    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.rabbit.url()).await;
    let _relay = bench.builder_to(link.url()).await.start().await.unwrap();

    link.cut_before(r#"{"n":2}"#);
    bench.write(1, 1..=3).await;
    bench.wait_for_pending(0).await;
    link.cut_after(r#"{"n":5}"#);
    bench.write(1, 4..=6).await;

    // The broker may drop what it read just before the connection ended.
    assert!(bench.all_arrive(1, 6).await <= 1);
    assert_eq!(link.matches(), 2);
}

async fn a_silent_broker_is_named_and_then_reached_anew(engine: Engine) {
    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.rabbit.url()).await;
    let relay = bench.builder_to(link.url()).await.start().await.unwrap();
    bench.write(20, 1..=5).await;
    bench.wait_for_pending(0).await;

    link.go_silent();
    link.strand();
    bench.write(20, 6..=10).await;
    let reason = problem(&relay, Part::Broker).await;
    assert!(
        reason.contains("did not answer") || reason.contains("heartbeat"),
        "{reason}"
    );
    assert_eq!(bench.pending().await, 100);

    link.restore();
    assert_eq!(bench.all_arrive(20, 10).await, 0);
    recovery(&relay).await;
    assert_eq!(logged(Part::Broker), (1, 1));
}

async fn a_backlog_drains_unaided_after_a_start_with_no_database(engine: Engine) {
    let bench = Bench::new(engine).await;
    let (builder, link) = behind_proxy(&bench).await;
    link.refuse();
    bench.write(20, 1..=10).await;

    let relay = hasty(builder).start().await.unwrap();
    assert!(relay.health().to_string().starts_with("database: "));
    wait_for_attempts(&link).await;

    link.restore();
    assert_eq!(bench.all_arrive(20, 10).await, 0);
    recovery(&relay).await;
    assert_eq!(logged(Part::Database), (1, 1));
}

async fn a_silent_database_is_named_and_then_reached_anew(engine: Engine) {
    let bench = Bench::new(engine).await;
    let (builder, link) = behind_proxy(&bench).await;
    let relay = hasty(builder).start().await.unwrap();
    bench.write(20, 1..=5).await;
    bench.wait_for_pending(0).await;

    link.go_silent();
    link.strand();
    bench.write(20, 6..=10).await;
    let reason = problem(&relay, Part::Database).await;
    assert!(reason.contains("did not answer within 10s"), "{reason}");

    link.restore();
    bench.all_arrive(20, 10).await;
    recovery(&relay).await;
    assert_eq!(logged(Part::Database), (1, 1));
}

async fn a_link_that_goes_silent_between_statements_leaves_the_pool(engine: Engine) {
    /// What the pool sends to PostgreSQL before it takes a connection back.
    const PING: &[u8] = b"S\0\0\0\x04";

    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.db.url()).await;
    let mut options = sea_orm::ConnectOptions::new(link.url());
    options.max_connections(1).test_before_acquire(false);
    let outbox = Outbox::new(sea_orm::Database::connect(options).await.unwrap());
    let broker = Broker::connect(bench.rabbit.url()).await.unwrap();
    let builder = hasty(Relay::builder(&outbox, &broker));
    let _relay = builder.start().await.unwrap();
    bench.write(20, 1..=5).await;
    bench.wait_for_pending(0).await;

    link.silence_before(PING);
    link.wait_for_match().await;
    bench.write(20, 6..=10).await;
    bench.all_arrive(20, 10).await;
}

async fn a_shutdown_ends_while_both_links_are_silent(engine: Engine) {
    let bench = Bench::new(engine).await;
    let links = [
        Proxy::to(bench.db.url()).await,
        Proxy::to(bench.rabbit.url()).await,
    ];
    let outbox = Outbox::new(connect(links[0].url(), 4).await);
    let builder = Relay::builder(&outbox, &Broker::connect(links[1].url()).await.unwrap());
    let builder = builder
        .lease(Duration::from_secs(2))
        .shutdown_grace(Duration::from_millis(100));
    let relay = builder.start().await.unwrap();
    links[1].slow(Duration::from_millis(100));
    bench.write(5, 1..=200).await;
    bench.wait_for_published(5).await;

    links.iter().for_each(Proxy::go_silent);
    soon("the relay stops", relay.shutdown()).await.unwrap();
    assert!(bench.pending().await > 0);

    let _successor = bench.relay().await;
    bench.all_arrive(5, 200).await;
}

async fn a_mark_that_is_cut_off_is_made_again_with_no_resend(engine: Engine) {
    let bench = Bench::new(engine).await;
    let (builder, link) = behind_proxy(&bench).await;
    let builder = hasty(builder).lease(Duration::from_secs(3600));
    let _relay = builder.start().await.unwrap();

    link.cut_before("SET published_at");
    bench.write(20, 1..=5).await;
    bench.wait_for_pending(0).await;
    link.cut_after("SET published_at");
    bench.write(20, 6..=10).await;

    assert_eq!(bench.all_arrive(20, 10).await, 0);
    assert_eq!(link.matches(), 2);
}

async fn a_lower_id_that_commits_late_arrives_and_delays_nothing(engine: Engine) {
    let bench = Bench::new(engine).await;
    let _relay = hasty(bench.builder().await).start().await.unwrap();
    let slow = bench.outbox.db().begin().await.unwrap();
    let late = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) \
                VALUES ('Order', 'late', 'Changed', '{\"n\":1}')";
    slow.execute_unprepared(late).await.unwrap();

    // Thirty polls pass it by, as in 30 s at the default interval.
    for n in 1..=30 {
        bench.write(1, n..=n).await;
        bench.wait_for_published(n).await;
    }
    assert_eq!(bench.all_arrive(1, 30).await, 0);

    slow.commit().await.unwrap();
    assert_eq!(bench.all_arrive(1, 1).await, 0);
}

async fn a_file_that_stays_locked_is_waited_out(engine: Engine) {
    let bench = Bench::new(engine).await;
    let mut options = sea_orm::ConnectOptions::new(bench.db.url());
    options.map_sqlx_sqlite_opts(|sqlite| sqlite.busy_timeout(Duration::from_millis(20)));
    let impatient = Outbox::new(sea_orm::Database::connect(options).await.unwrap());
    let link = Proxy::to(bench.rabbit.url()).await;
    let builder = Relay::builder(&impatient, &Broker::connect(link.url()).await.unwrap());
    let builder = hasty(builder).lease(Duration::from_secs(3600));
    let relay = builder.start().await.unwrap();
    bench.wait_for_shares(1).await;

    link.go_silent();
    bench.write(20, 1..=5).await;
    let writer = bench.outbox.begin().await.unwrap();
    link.restore();
    let reason = problem(&relay, Part::Database).await;
    assert!(reason.contains("locked"), "{reason}");

    writer.commit().await.unwrap();
    assert_eq!(bench.all_arrive(20, 5).await, 0);
    recovery(&relay).await;
}

async fn a_newer_schema_stops_a_running_relay(engine: Engine) {
    let bench = Bench::new(engine).await;
    let relay = hasty(bench.builder().await).start().await.unwrap();
    bench.wait_for_shares(1).await;

    bench
        .db
        .execute("UPDATE outbox_schema SET version = 2")
        .await;
    let reason = problem(&relay, Part::Database).await;
    assert!(reason.contains("upgrade the program"), "{reason}");
    // An upgraded relay beside it must get every key.
    let leased = "outbox_leases WHERE relay_id IS NOT NULL";
    eventually("it lets go", async || bench.db.count(leased).await == 0).await;
    bench.write(5, 1..=2).await;
    assert_eq!(bench.rabbit.depth(QUEUE).await, 0);

    bench
        .db
        .execute("UPDATE outbox_schema SET version = 1")
        .await;
    assert_eq!(bench.all_arrive(5, 2).await, 0);
    recovery(&relay).await;
}

async fn a_deleted_exchange_or_queue_loses_nothing(engine: Engine) {
    let (bench, logs) = (Bench::new(engine).await, Logs::capture());
    let relay = hasty(bench.builder().await).start().await.unwrap();

    // The relay declares it again, but the bindings are gone.
    bench.rabbit.delete_exchange(EXCHANGE).await;
    bench.write(10, 1..=5).await;
    bench.wait_for_held_keys(10).await;
    logs.wait_for_line("no exchange 'outbox.events'").await;
    bench.rabbit.bind(QUEUE, EXCHANGE, "order.#").await;
    let mut arrivals = bench.arrivals().await;
    bench.wait_for_held_keys(0).await;

    bench.rabbit.delete_queue(QUEUE).await;
    bench.write(10, 6..=10).await;
    bench.wait_for_held_keys(10).await;
    assert_eq!(bench.pending().await, 50);
    bench.rabbit.subscribe(QUEUE, EXCHANGE, "order.#").await;
    arrivals.extend(bench.arrivals().await);

    assert_eq!(assert_each_key_in_order(&arrivals, 10, 10), 0);
    recovery(&relay).await;
    assert_eq!(logged(Part::Broker), (1, 1));
    assert_eq!(logs.containing("no queue takes topic").len(), 2);
    assert_eq!(logs.containing("a queue takes topic").len(), 2);
}

async fn a_user_who_may_only_write_to_the_exchange_can_relay(engine: Engine) {
    let bench = Bench::new(engine).await;
    let allow = async |configure: &str, write: &str| {
        let rights = json!({"configure": configure, "write": write, "read": ".*"});
        let path = "permissions/{vhost}/outbox";
        bench.rabbit.api("PUT", path, Some(rights)).await;
    };
    allow("^orders$", "^nothing$").await;
    bench.write(5, 1..=2).await;

    let relay = hasty(bench.builder().await).start().await.unwrap();
    let reason = problem(&relay, Part::Broker).await;
    assert!(reason.contains("ACCESS_REFUSED"), "{reason}");
    assert_eq!(bench.db.count("outbox_held_keys").await, 0);

    allow("^orders$", EXCHANGE).await;
    assert_eq!(bench.all_arrive(5, 2).await, 0);
    recovery(&relay).await;
    assert_eq!(logged(Part::Broker), (1, 1));
}
