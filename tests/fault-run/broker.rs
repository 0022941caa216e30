//! All that the run knows of a particular broker.

use std::time::Duration;

use outbox_tests::{Server, ServerKind, TestRabbit};
use serde_json::json;

use crate::consumer::GROUP;

/// RabbitMQ 3.10 may never bring back a quorum queue that was younger than this at a kill.
pub const SETTLING: Duration = Duration::from_secs(5);

pub struct Broker {
    rabbit: TestRabbit,
    pub server: Server,
}

impl Broker {
    pub async fn start() -> Self {
        let server = Server::start(ServerKind::Rabbitmq).await;
        let rabbit = TestRabbit::on(&server).await;
        Self { rabbit, server }
    }

    /// With a short heartbeat, so that a paused consumer loses its place to the other.
    pub fn url(&self) -> String {
        format!("{}?heartbeat=2", self.rabbit.url())
    }

    /// How many messages wait to be delivered to the group.
    pub async fn backlog(&self) -> usize {
        self.rabbit.depth(GROUP).await
    }

    /// Makes it refuse events whenever the consumers are behind.
    pub async fn limit(&self) {
        let definition = json!({"max-length": 10, "overflow": "reject-publish"});
        let policy = json!({"pattern": "", "apply-to": "queues", "definition": definition});
        self.rabbit
            .api("PUT", "policies/{vhost}/full", Some(policy))
            .await;
    }

    pub async fn lift_limit(&self) {
        self.rabbit
            .api("DELETE", "policies/{vhost}/full", None)
            .await;
    }
}
