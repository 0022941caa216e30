//! A fresh namespace on Kafka for each test, with kcat as its ordinary client.

use std::process::Command;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::Value;

use crate::address::{fresh_name, parse, shared};
use crate::process::unblock;
use crate::server::script;
use crate::{PATIENCE, Server};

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

    /// Creates an aggregate's topic.
    pub async fn create(&self, aggregate: &str, partitions: i32) {
        let (name, admin) = (self.topic(aggregate), self.admin());
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        let created = admin.create_topics([&topic], &patient()).await;
        created.expect("an answer").remove(0).expect("a new topic");
    }

    /// Sets the largest batch that the topic takes.
    pub async fn limit(&self, aggregate: &str, bytes: usize) {
        self.configure(aggregate, "max.message.bytes", &bytes.to_string())
            .await;
    }

    /// Gives the topic this one setting, and the defaults for all others.
    pub async fn configure(&self, aggregate: &str, setting: &str, value: &str) {
        let (name, admin) = (self.topic(aggregate), self.admin());
        let change = AlterConfig::new(ResourceSpecifier::Topic(&name)).set(setting, value);
        let altered = admin.alter_configs([&change], &patient()).await;
        altered.expect("an answer").remove(0).expect("a new value");
    }

    /// One of the topic's settings.
    pub async fn setting(&self, aggregate: &str, setting: &str) -> Option<String> {
        let (name, admin) = (self.topic(aggregate), self.admin());
        let topic = ResourceSpecifier::Topic(&name);
        let described = admin.describe_configs([&topic], &patient());
        let topic = described.await.expect("an answer").remove(0);
        topic.expect("the topic").get(setting)?.value.clone()
    }

    /// The number of replicas of the topic's first partition, or `None` if there is no such topic.
    pub fn replicas(&self, aggregate: &str) -> Option<usize> {
        // Asking for it by name could create it.
        let all = self.admin().inner().fetch_metadata(None, PATIENCE);
        let (all, name) = (all.expect("an answer"), self.topic(aggregate));
        let topic = all.topics().iter().find(|topic| topic.name() == name)?;
        Some(topic.partitions().first()?.replicas().len())
    }

    /// Raises the topic's number of partitions to this.
    pub async fn grow(&self, aggregate: &str, partitions: usize) {
        let (name, admin) = (self.topic(aggregate), self.admin());
        let more = NewPartitions::new(&name, partitions);
        let grown = admin.create_partitions([&more], &patient());
        grown.await.expect("an answer").remove(0).expect("more");
    }

    /// Deletes every message of the topic's first partition, as retention does.
    pub async fn expire(&self, aggregate: &str) {
        let (mut ends, admin) = (TopicPartitionList::new(), self.admin());
        let added = ends.add_partition_offset(&self.topic(aggregate), 0, Offset::End);
        added.expect("an offset");
        let deleted = admin.delete_records(&ends, &patient()).await;
        deleted.expect("an answer").elements()[0]
            .error()
            .expect("a deletion");
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.server)
            .set_log_level(RDKafkaLogLevel::Emerg);
        config.create().expect("a client")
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

fn patient() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(PATIENCE))
        .operation_timeout(Some(PATIENCE))
}
