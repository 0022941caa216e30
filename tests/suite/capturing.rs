//! Change data capture. Each test has its own server, since a new slot waits for every open
//! transaction of its server, and the binlog's settings are global.

mod debezium;
mod following;
mod starting;

use std::time::Duration;

use outbox_runtime::{Relay, RelayBuilder};
use outbox_tests::{Engine, Logs, Server, TestDb, TestRabbit, eventually};

use crate::relaying::Bench;

const FOLLOWS: &str = "the relay follows the database's log";

async fn stage() -> (Bench, Server) {
    let server = Server::start(Engine::Postgres).await;
    (
        Bench::on(TestDb::on(&server).await, TestRabbit::new().await).await,
        server,
    )
}

/// Its polls are an hour apart, so what arrives has come by the log or by a catch-up.
async fn follower(builder: RelayBuilder) -> Relay {
    let relay = builder.cdc().poll_interval(Duration::from_secs(3600));
    let relay = relay.start().await.unwrap();
    wait_until_followed(1).await;
    relay
}

async fn wait_until_followed(times: usize) {
    let followed = async || Logs::capture().containing(FOLLOWS).len() >= times;
    eventually("the log is followed", followed).await;
}
