//! A RabbitMQ URL with several hosts.

use outbox_runtime::{Broker, Part};
use outbox_tests::{Engine, Proxy, local_tests, password_of, tier_tests};
use url::Url;

use super::{Bench, problem, recovery};

tier_tests!(brokers: a_dead_or_silent_host_is_passed_over);
local_tests!(a_wrong_list_of_hosts_is_refused);

async fn a_dead_or_silent_host_is_passed_over() {
    let bench = Bench::new(Engine::Postgres).await;
    let url = bench.rabbit.url();
    let (dead, silent, live) = (
        Proxy::to(url).await,
        Proxy::to(url).await,
        Proxy::to(url).await,
    );
    let host = |url: &str| format!("127.0.0.1:{}", Url::parse(url).unwrap().port().unwrap());
    let hosts = [&dead, &silent, &live].map(|link| host(link.url()));
    dead.refuse();
    silent.go_silent();
    // As people type a list.
    let all = url.replace(&host(url), &hosts.join(", "));
    let relay = bench.builder_to(&all).await.start().await.unwrap();
    bench.write(5, 1..=5).await;
    bench.wait_for_pending(0).await;

    silent.refuse();
    live.refuse();
    bench.write(5, 6..=10).await;
    let reason = problem(&relay, Part::Broker).await;
    assert!(!reason.contains(&password_of(url)), "{reason}");
    let failure = async { Broker::connect(&all).await?.check().await };
    let failure = failure.await.unwrap_err().to_string();
    assert!(hosts.iter().all(|host| failure.contains(host)), "{failure}");

    dead.restore();
    recovery(&relay).await;
    bench.all_arrive(5, 10).await;
}

async fn a_wrong_list_of_hosts_is_refused() {
    for (hosts, cause) in [
        ("127.0.0.1:1,", "empty entry"),
        ("127.0.0.1:1,:2", "empty entry"),
        ("127.0.0.1:1,amqp://me:secret@127.0.0.1:2", "@ONE,TWO"),
    ] {
        let refusal = Broker::connect(&format!("amqp://me:secret@{hosts}/shop")).await;
        let refusal = refusal.unwrap_err().to_string();
        assert!(
            refusal.contains(cause) && !refusal.contains("secret"),
            "{refusal}"
        );
    }
}
