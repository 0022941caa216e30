//! All that the run knows of a particular broker.

use std::time::Duration;

use clap::ValueEnum;
use outbox_tests::{Cluster, EXCHANGE, Server, ServerKind, TestKafka, TestNats, TestRabbit};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::consumer::GROUP;
use crate::schedule::Loss;

/// RabbitMQ 3.10 may never bring back a quorum queue that was younger than this at a kill.
pub const SETTLING: Duration = Duration::from_secs(5);

const AGGREGATE_TYPE: &str = "Account";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Kind {
    Rabbitmq,
    Kafka,
    Nats,
}

pub struct Broker {
    client: Client,
    cluster: Cluster,
}

enum Client {
    Rabbit(Box<TestRabbit>),
    Kafka(TestKafka),
    Nats(TestNats),
}

impl Broker {
    pub async fn start(kind: Kind, is_cluster: bool) -> Self {
        let program = match kind {
            Kind::Rabbitmq => ServerKind::Rabbitmq,
            Kind::Kafka => ServerKind::Kafka,
            Kind::Nats => ServerKind::Nats,
        };
        let cluster = match is_cluster {
            true => Cluster::start(program).await,
            false => Cluster {
                nodes: vec![Server::start(program).await],
            },
        };
        let client = match kind {
            Kind::Rabbitmq => Client::Rabbit(Box::new(TestRabbit::on(&cluster.nodes[0]).await)),
            Kind::Kafka => Client::Kafka(TestKafka::on(&cluster.nodes[0])),
            Kind::Nats => Client::Nats(TestNats::on(&cluster.nodes[0]).await),
        };
        Self { client, cluster }
    }

    pub fn node(&self, pick: usize) -> &Server {
        &self.cluster.nodes[pick % self.cluster.nodes.len()]
    }

    /// With a short heartbeat, so that a paused consumer loses its place to the other.
    pub fn url(&self) -> String {
        self.cluster.spread(&match &self.client {
            Client::Rabbit(rabbit) => format!("{}?heartbeat=2", rabbit.url()),
            Client::Kafka(kafka) => format!("{}?session.timeout.ms=4000", kafka.url()),
            Client::Nats(_) => self.node(0).url().into(),
        })
    }

    /// How many messages wait to be delivered to the group.
    pub async fn backlog(&self) -> anyhow::Result<u64> {
        let broker = outbox_runtime::Broker::connect(&self.url()).await?;
        let queue = broker.queue(GROUP).await?;
        Ok(queue
            .ok_or_else(|| anyhow::anyhow!("the group is gone"))?
            .depth)
    }

    /// Makes RabbitMQ refuse events whenever the consumers are behind, and the others all but the shortest.
    pub async fn limit(&self) {
        match &self.client {
            Client::Rabbit(rabbit) => {
                let definition = json!({"max-length": 10, "overflow": "reject-publish"});
                let policy = json!({"pattern": "", "apply-to": "queues", "definition": definition});
                rabbit
                    .api("PUT", "policies/{vhost}/full", Some(policy))
                    .await;
            }
            Client::Kafka(kafka) => kafka.limit(AGGREGATE_TYPE, 520).await,
            Client::Nats(nats) => nats.configure(json!({"max_msg_size": 480})).await,
        }
    }

    pub async fn lose(&self, loss: Loss) -> anyhow::Result<()> {
        let rabbit = match &self.client {
            Client::Rabbit(rabbit) => rabbit,
            Client::Kafka(_) => anyhow::bail!("Kafka has no queues or bindings"),
            Client::Nats(nats) => {
                let call = match loss {
                    Loss::PurgeQueue => "STREAM.PURGE.{}".into(),
                    Loss::DeleteBinding => format!("CONSUMER.DELETE.{{}}.{GROUP}~account"),
                };
                nats.api(&call, serde_json::Value::Null).await;
                return Ok(());
            }
        };
        match loss {
            Loss::PurgeQueue => {
                let filling = async {
                    while rabbit.depth(GROUP).await == 0 {
                        sleep(Duration::from_millis(20)).await;
                    }
                };
                // While the consumers keep up, there is nothing to lose.
                let _ = timeout(Duration::from_secs(5), filling).await;
                let channel = rabbit.channel().await;
                channel
                    .queue_purge(GROUP.into(), Default::default())
                    .await?;
            }
            Loss::DeleteBinding => {
                rabbit.subscribe("bystander", EXCHANGE, "#").await;
                rabbit.unbind(GROUP, EXCHANGE, "account.#").await;
                // The consumers bind again within 5 s, unless they are down.
                sleep(Duration::from_secs(2)).await;
                rabbit.delete_queue("bystander").await;
            }
        }
        Ok(())
    }

    pub async fn lift_limit(&self) {
        match &self.client {
            Client::Rabbit(rabbit) => _ = rabbit.api("DELETE", "policies/{vhost}/full", None).await,
            Client::Kafka(kafka) => kafka.limit(AGGREGATE_TYPE, 1_000_000).await,
            Client::Nats(nats) => nats.configure(json!({"max_msg_size": -1})).await,
        }
    }
}
