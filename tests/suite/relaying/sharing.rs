//! Several relays on one database.

use std::time::Duration;

use outbox_runtime::{Broker, Error, Part, Relay};
use outbox_tests::{Engine, Process, Proxy, eventually, tier_tests};

use super::{Bench, QUEUE, problem, recovery};

tier_tests!(brokers [Postgres, Mysql, Sqlite]:
    relays_that_join_and_leave_send_nothing_twice,
    a_killed_relays_keys_go_on_in_order,
    a_relay_with_another_destination_is_refused_until_the_first_has_left,
);
// A process that is paused while it has SQLite's write lock stops every other writer.
tier_tests!(brokers [Postgres, Mysql]: a_relay_paused_past_its_lease_reorders_nothing);
tier_tests!(brokers [Postgres]:
    a_relay_without_a_broker_leaves_its_share_to_one_that_has_it,
    a_relay_that_finds_a_rival_after_an_outage_sends_nothing,
);

/// So long that only a hand-over can move a partition.
const ENDLESS: Duration = Duration::from_secs(3600);

async fn relays_that_join_and_leave_send_nothing_twice(engine: Engine) {
    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.rabbit.url()).await;
    let start = async || {
        let builder = bench.builder_to(link.url()).await.lease(ENDLESS);
        builder.shutdown_grace(ENDLESS).start().await.unwrap()
    };
    // Each hand-over meets events that are on their way.
    link.slow(Duration::from_millis(40));
    bench.write(50, 1..=100).await;

    let first = start().await;
    bench.wait_for_published(50).await;
    let (second, _third) = (start().await, start().await);
    bench.wait_for_shares(3).await;
    first.shutdown().await.unwrap();
    bench.wait_for_shares(2).await;
    second.shutdown().await.unwrap();
    bench.wait_for_shares(1).await;

    link.restore();
    assert_eq!(bench.all_arrive(50, 100).await, 0);
}

async fn a_killed_relays_keys_go_on_in_order(engine: Engine) {
    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.rabbit.url()).await;
    let mut command = bench.command();
    let mut doomed = Process::spawn(command.env("BROKER_URL", link.url()).arg("--lease=1s"));
    let _survivor = bench.relay().await;
    bench.wait_for_shares(2).await;

    link.slow(Duration::from_millis(100));
    bench.write(50, 1..=40).await;
    bench.wait_for_published(1200).await;
    link.go_silent();
    bench.write(50, 41..=42).await;
    doomed.kill();

    bench.all_arrive(50, 42).await;
    bench.wait_for_shares(1).await;
    assert_eq!(bench.db.count("outbox_relays").await, 1);
}

async fn a_relay_paused_past_its_lease_reorders_nothing(engine: Engine) {
    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.rabbit.url()).await;
    let spawn = |broker: &str| {
        let mut command = bench.command();
        let flags = ["--lease=2s", "--poll-interval=100ms"];
        Process::spawn(command.env("BROKER_URL", broker).args(flags))
    };
    let mut sleeper = spawn(link.url());
    let _others = [(); 2].map(|()| spawn(bench.rabbit.url()));
    bench.wait_for_shares(3).await;
    let commit = async |numbers: std::ops::RangeInclusive<usize>| {
        for n in numbers {
            bench.write(100, n..=n).await;
        }
    };

    // It falls asleep with a backlog in its window, and with events stuck in the network.
    link.slow(Duration::from_millis(100));
    commit(1..=50).await;
    bench.wait_for_published(3500).await;
    link.go_silent();
    commit(51..=60).await;
    sleeper.pause();
    bench.wait_for_shares(2).await;
    commit(61..=80).await;
    bench.wait_for_published(6000).await;

    link.restore();
    sleeper.resume();
    commit(81..=90).await;
    bench.wait_for_shares(3).await;
    commit(91..=100).await;
    bench.all_arrive(100, 100).await;
}

async fn elsewhere(bench: &Bench) -> Broker {
    let broker = Broker::builder(bench.rabbit.url()).exchange("elsewhere");
    broker.connect().await.unwrap()
}

async fn a_relay_with_another_destination_is_refused_until_the_first_has_left(engine: Engine) {
    let bench = Bench::new(engine).await;
    let first = bench.builder().await.lease(ENDLESS).start().await.unwrap();
    let broker = elsewhere(&bench).await;
    let second = async || Relay::builder(&bench.outbox, &broker).start().await;

    let error = second().await.unwrap_err();
    assert!(matches!(error, Error::OtherRelay { .. }), "{error}");
    let message = error.to_string();
    assert!(
        message.contains("\"outbox.events\"") && message.contains("\"elsewhere\""),
        "{message}"
    );
    assert_eq!(bench.db.count("outbox_relays").await, 1);

    first.shutdown().await.unwrap();
    assert!(second().await.unwrap().health().is_ok());
}

async fn a_relay_that_finds_a_rival_after_an_outage_sends_nothing(engine: Engine) {
    let bench = Bench::new(engine).await;
    bench.rabbit.subscribe("other", "elsewhere", "#").await;
    let link = Proxy::to(bench.db.url()).await;
    let cut_off = outbox_core::Outbox::new(outbox_tests::connect(link.url(), 4).await);
    link.refuse();
    let late = Relay::builder(&cut_off, &elsewhere(&bench).await);
    let late = late.start().await.unwrap();
    let first = bench.builder().await.lease(ENDLESS).start().await.unwrap();

    link.restore();
    let reason = problem(&late, Part::Relays).await;
    assert!(reason.contains("\"outbox.events\""), "{reason}");
    bench.write(50, 1..=2).await;
    assert_eq!(bench.all_arrive(50, 2).await, 0);
    assert_eq!(bench.rabbit.depth("other").await, 0);

    first.shutdown().await.unwrap();
    recovery(&late).await;
    bench.write(1, 3..=3).await;
    eventually("it sends", async || bench.rabbit.depth("other").await == 1).await;
    assert_eq!(bench.rabbit.depth(QUEUE).await, 0);
}

async fn a_relay_without_a_broker_leaves_its_share_to_one_that_has_it(engine: Engine) {
    let bench = Bench::new(engine).await;
    let link = Proxy::to(bench.rabbit.url()).await;
    let cut_off = bench.builder_to(link.url()).await.lease(ENDLESS);
    let _relays = (cut_off.start().await.unwrap(), bench.relay().await);
    bench.wait_for_shares(2).await;

    link.refuse();
    bench.write(50, 1..=5).await;
    assert_eq!(bench.all_arrive(50, 5).await, 0);

    link.restore();
    bench.wait_for_shares(2).await;
}
