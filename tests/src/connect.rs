//! A Kafka Connect worker with Debezium, and its REST API.

use std::process::Command;

use serde_json::Value;

use crate::process::unblock;
use crate::{Server, ServerKind, TestDb, TestKafka, password_of};

/// A worker of one test's own, which knows one database server's password.
#[derive(Debug)]
pub struct Connect {
    /// The worker's process.
    pub server: Server,
}

impl Connect {
    /// Starts it, with no connector.
    pub async fn start(kafka: &TestKafka, db: &TestDb) -> Self {
        let server = Server::launch(ServerKind::Connect, |start| {
            start.env("OUTBOX_TEST_UPSTREAM", kafka.server());
            start.env("OUTBOX_DATABASE_PASSWORD", password_of(db.url()));
        });
        Self {
            server: server.await,
        }
    }

    /// Posts what `outbox debezium start` has printed, and gives the connector's path in the API.
    pub async fn add(&self, connector: &str) -> String {
        let created = self.call("POST", "connectors", connector).await;
        format!("connectors/{}", created["name"].as_str().expect("a name"))
    }

    /// Calls the API. The body may be empty.
    pub async fn call(&self, method: &str, path: &str, body: &str) -> Value {
        let mut curl = Command::new("curl");
        curl.args([
            "--disable",
            "--silent",
            "--show-error",
            "--fail-with-body",
            "--noproxy",
            "*",
        ])
        .args([
            "--request",
            method,
            "--header",
            "content-type: application/json",
        ])
        .args(["--data-raw", body])
        .arg(format!("{}/{path}", self.server.url()));
        serde_json::from_str(&unblock(curl).await).unwrap_or_default()
    }
}
