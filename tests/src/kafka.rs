//! A fresh namespace on Kafka for each test, with kcat as its ordinary client.

mod admin;

use std::process::Command;

use serde_json::Value;

use crate::Server;
use crate::address::{fresh_name, parse, shared};
use crate::process::unblock;
use crate::server::script;

/// A prefix for topics and groups that is one test's own. Topics are named by their aggregate type.
#[derive(Debug)]
pub struct TestKafka {
    server: String,
    namespace: String,
    url: String,
}

/// A message as kcat reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its partition.
    pub partition: i64,
    /// Its key.
    pub key: String,
    /// Its value.
    pub payload: String,
    /// The headers that have a value, sorted.
    pub headers: Vec<(String, String)>,
}

impl TestKafka {
    /// Picks a namespace on the shared server.
    pub fn shared() -> Self {
        Self::at(&shared("OUTBOX_TEST_KAFKA_URL"))
    }

    /// Picks a namespace on a private server that has no TLS.
    pub fn on(server: &Server) -> Self {
        Self::at(server.url())
    }

    fn at(url: &str) -> Self {
        let namespace = fresh_name();
        Self {
            server: parse(url).authority().to_owned(),
            url: format!("{url}/{namespace}"),
            namespace,
        }
    }

    /// The broker URL, with the namespace.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The host and the port.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The whole name of an aggregate's topic.
    pub fn topic(&self, aggregate: &str) -> String {
        format!("{}.{aggregate}.events", self.namespace)
    }

    /// kcat, with the server and an aggregate's topic.
    pub fn kcat(&self, aggregate: &str) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-q", "-b", &self.server, "-t", &self.topic(aggregate)]);
        kcat
    }

    /// Everything in an aggregate's topic, each partition in its order.
    pub async fn read(&self, aggregate: &str) -> Vec<Record> {
        let mut kcat = self.kcat(aggregate);
        kcat.args(["-C", "-e", "-J", "-X", "fetch.wait.max.ms=10"]);
        let record = |line: &str| {
            let message: Value = serde_json::from_str(line).expect("kcat writes JSON");
            let text = |value: &Value| value.as_str().map(str::to_owned);
            let pairs = message["headers"]
                .as_array()
                .map_or(&[][..], Vec::as_slice)
                .chunks(2);
            let mut headers: Vec<_> = pairs
                .filter_map(|pair| text(&pair[0]).zip(text(&pair[1])))
                .collect();
            headers.sort();
            Record {
                partition: message["partition"].as_i64().expect("a partition"),
                key: text(&message["key"]).unwrap_or_default(),
                payload: text(&message["payload"]).unwrap_or_default(),
                headers,
            }
        };
        unblock(kcat).await.lines().map(record).collect()
    }

    /// Sends a message with each key through Java's producer, on the shared server.
    pub async fn produce_in_java(&self, aggregate: &str, keys: &[String]) {
        let input = tempfile::NamedTempFile::new().expect("a file");
        std::fs::write(&input, keys.join("\t1\n") + "\t1\n").expect("room for it");
        let mut tool = script("kafka");
        tool.args([
            "tool",
            &format!("{}/kafka", shared("OUTBOX_TEST_SERVERS")),
            "ConsoleProducer",
        ])
        .args([
            "--topic",
            &self.topic(aggregate),
            "--reader-property",
            "parse.key=true",
        ])
        .stdin(input.reopen().expect("the file"));
        let sent = tokio::process::Command::from(tool).status().await;
        assert!(sent.expect("Java starts").success());
    }
}
