//! What stops a consumer from starting.

use std::time::Duration;

use outbox_core::Outbox;
use outbox_runtime::Consumer;
use outbox_tests::{Engine, TestDb, local_tests};

use super::{Bench, GROUP, handlers};

local_tests!(each_mistake_is_named_at_the_start);

async fn each_mistake_is_named_at_the_start() {
    let bench = Bench::local(Engine::Sqlite).await;
    let empty = TestDb::new(Engine::Sqlite).await;
    let unmigrated = Outbox::new(empty.connect().await);
    let stateless =
        |group, outbox| Consumer::builder(group, outbox, &bench.broker).handlers(handlers::usual());
    let member = |group, outbox| stateless(group, outbox).state(bench.script.clone());
    for (builder, expected) in [
        (bench.member(), "no handlers"),
        (
            bench.builder().handlers(handlers::usual()),
            "two handlers have this name",
        ),
        (stateless(GROUP, &bench.outbox), "Script"),
        (member(" ", &bench.outbox), "group name"),
        (member(GROUP, &unmigrated), "migrate"),
        (member("late", &bench.outbox), "relay"),
        (bench.builder().concurrency(0), "concurrency"),
        (bench.builder().max_attempts(0), "attempts"),
        (bench.builder().handler_timeout(Duration::MAX), "time-out"),
    ] {
        let error = builder.start().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}
