//! Changing a test's topics. Without the feature `kafka` these compile, so that the tests which call
//! them show as ignored.

#![cfg_attr(not(feature = "kafka"), allow(unused_variables))]

#[cfg(feature = "kafka")]
use {
    crate::PATIENCE,
    rdkafka::admin::{
        AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
        TopicReplication,
    },
    rdkafka::client::DefaultClientContext,
    rdkafka::config::RDKafkaLogLevel,
    rdkafka::{ClientConfig, Offset, TopicPartitionList},
};

use super::TestKafka;

#[cfg(feature = "kafka")]
macro_rules! with_client {
    ($($body:tt)*) => {{ $($body)* }};
}

#[cfg(not(feature = "kafka"))]
macro_rules! with_client {
    ($($body:tt)*) => {
        panic!("this test needs the feature `kafka`, which tests/run turns on")
    };
}

impl TestKafka {
    /// Creates an aggregate's topic.
    pub async fn create(&self, aggregate: &str, partitions: i32) {
        with_client! {
            let (name, admin) = (self.topic(aggregate), self.admin());
            let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
            let created = admin.create_topics([&topic], &patient()).await;
            created.expect("an answer").remove(0).expect("a new topic");
        }
    }

    /// Sets the largest batch that the topic takes.
    pub async fn limit(&self, aggregate: &str, bytes: usize) {
        self.configure(aggregate, "max.message.bytes", &bytes.to_string())
            .await;
    }

    /// Gives the topic this one setting, and the defaults for all others.
    pub async fn configure(&self, aggregate: &str, setting: &str, value: &str) {
        with_client! {
            let (name, admin) = (self.topic(aggregate), self.admin());
            let change = AlterConfig::new(ResourceSpecifier::Topic(&name)).set(setting, value);
            let altered = admin.alter_configs([&change], &patient()).await;
            altered.expect("an answer").remove(0).expect("a new value");
        }
    }

    /// One of the topic's settings.
    pub async fn setting(&self, aggregate: &str, setting: &str) -> Option<String> {
        with_client! {
            let (name, admin) = (self.topic(aggregate), self.admin());
            let topic = ResourceSpecifier::Topic(&name);
            let described = admin.describe_configs([&topic], &patient());
            let topic = described.await.expect("an answer").remove(0);
            topic.expect("the topic").get(setting)?.value.clone()
        }
    }

    /// The number of replicas of the topic's first partition, or `None` if there is no such topic.
    pub fn replicas(&self, aggregate: &str) -> Option<usize> {
        with_client! {
            // Asking for it by name could create it.
            let all = self.admin().inner().fetch_metadata(None, PATIENCE);
            let (all, name) = (all.expect("an answer"), self.topic(aggregate));
            let topic = all.topics().iter().find(|topic| topic.name() == name)?;
            Some(topic.partitions().first()?.replicas().len())
        }
    }

    /// The node that leads each of the topic's partitions, counted from 0.
    pub fn leaders(&self, aggregate: &str) -> Vec<Option<usize>> {
        with_client! {
            let name = self.topic(aggregate);
            let found = self.admin().inner().fetch_metadata(Some(&name), PATIENCE);
            let found = found.expect("an answer");
            let mut partitions = Vec::from_iter(found.topics()[0].partitions());
            partitions.sort_by_key(|it| it.id());
            Vec::from_iter(partitions.iter().map(|it| (it.leader() - 1).try_into().ok()))
        }
    }

    /// Raises the topic's number of partitions to this.
    pub async fn grow(&self, aggregate: &str, partitions: usize) {
        with_client! {
            let (name, admin) = (self.topic(aggregate), self.admin());
            let more = NewPartitions::new(&name, partitions);
            let grown = admin.create_partitions([&more], &patient());
            grown.await.expect("an answer").remove(0).expect("more");
        }
    }

    /// Deletes every message of the topic's first partition, as retention does.
    pub async fn expire(&self, aggregate: &str) {
        with_client! {
            let (mut ends, admin) = (TopicPartitionList::new(), self.admin());
            let added = ends.add_partition_offset(&self.topic(aggregate), 0, Offset::End);
            added.expect("an offset");
            let deleted = admin.delete_records(&ends, &patient()).await;
            deleted.expect("an answer").elements()[0]
                .error()
                .expect("a deletion");
        }
    }

    #[cfg(feature = "kafka")]
    fn admin(&self) -> AdminClient<DefaultClientContext> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.server)
            .set_log_level(RDKafkaLogLevel::Emerg);
        config.create().expect("a client")
    }
}

#[cfg(feature = "kafka")]
fn patient() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(PATIENCE))
        .operation_timeout(Some(PATIENCE))
}
