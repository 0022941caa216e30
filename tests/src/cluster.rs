//! Brokers of several nodes.

use futures_util::future::join_all;

use crate::address::parse;
use crate::{Server, ServerKind, TestNats};

/// Three nodes of RabbitMQ, Kafka or NATS, each a [`Server`] that can be harmed alone.
#[derive(Debug)]
pub struct Cluster {
    /// Make a virtual host or a namespace on the first, whose login holds for all.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Starts the nodes, and waits until they are one cluster.
    pub async fn start(kind: ServerKind) -> Self {
        let mut nodes = Vec::from_iter((0..3).map(|_| Server::planned(kind)));
        join_all(nodes.iter().map(|node| node.tell("prepare", &[]))).await;
        join_all(nodes.iter().map(|node| node.tell("link", &nodes))).await;
        join_all(nodes.iter_mut().map(|node| node.first_start(|_| {}))).await;
        if kind == ServerKind::Rabbitmq {
            for node in &nodes[1..] {
                node.tell("join", &nodes[..1]).await;
            }
        }
        if kind == ServerKind::Nats {
            TestNats::on(&nodes[0]).await.wait_until_ready().await;
        }
        Self { nodes }
    }

    /// A URL of the first node, with every node as its hosts.
    pub fn spread(&self, url: &str) -> String {
        let host = |node: &Server| format!("127.0.0.1:{}", port(node));
        let hosts = Vec::from_iter(self.nodes.iter().map(host));
        url.replacen(&hosts[0], &hosts.join(","), 1)
    }

    /// The node that RabbitMQ or NATS calls by this name.
    pub fn named(&self, name: &str) -> Option<&Server> {
        let is_it = |node: &&Server| {
            let port = port(node);
            name == format!("outbox{port}@localhost") || name == format!("node{port}")
        };
        self.nodes.iter().find(is_it)
    }
}

fn port(node: &Server) -> u16 {
    parse(node.url()).port().expect("the URL has a port")
}
