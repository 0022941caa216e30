//! A group seen from outside: making its topics and first offsets, counting its lag, removing it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{Offset, TopicPartitionList};

use super::address::{Address, Side};
use super::client::{Blocking, DEADLINE, Watch};
use crate::broker::transport::Subscription;
use crate::broker::{BrokerError, Queue, kafka_names};

/// Leaves a topic's partitions and replicas to the broker's defaults.
const DEFAULT: i32 = -1;

impl ConsumerContext for Watch {}

type Client = BaseConsumer<Watch>;

/// It never joins the group.
pub(super) struct Group {
    client: Blocking<Client>,
    watch: Watch,
    name: String,
}

impl Group {
    pub async fn connect(address: &Arc<Address>, name: &str) -> Result<Self, BrokerError> {
        let watch = Watch::new(address);
        let (shared, group) = (watch.clone(), name.to_owned());
        let client = Blocking::open(move || {
            let client: Client = shared.create(Side::Group(&group), shared.clone())?;
            shared.await_answer(client.client(), || run_callbacks(&client))?;
            Ok(client)
        });
        Ok(Self {
            client: client.await?,
            name: address.group(name),
            watch,
        })
    }

    pub async fn declare(&self, group: &Subscription) -> Result<(), BrokerError> {
        let topics = self.watch.address.topics(&group.types);
        if let Some(topic) = topics.iter().find(|topic| !kafka_names::is_legal(topic)) {
            let legal = kafka_names::LEGAL;
            return Err(BrokerError::refusal(format!(
                "Kafka cannot have the topic {topic:?}: a name holds {legal}"
            )));
        }
        let (wanted, action) = (
            topics.clone(),
            format!("declare group {} for {topics:?}", self.name),
        );
        let known = self
            .ask(&action, move |client| partitions_of(client, &wanted))
            .await?;
        let missing = topics
            .iter()
            .filter(|topic| known.elements_for_topic(topic).is_empty());
        let created = self.create(missing.collect()).await?;
        self.ask(&action, move |client| {
            let partitions = partitions_of(client, &topics)?;
            // A broker may not have heard of them yet.
            if created
                .iter()
                .any(|topic| partitions.elements_for_topic(topic).is_empty())
            {
                return Err(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition));
            }
            commit_starts(client, partitions)
        })
        .await
    }

    /// Asks again while a leader or a coordinator is being chosen.
    async fn ask<T: Send + 'static>(
        &self,
        action: &str,
        question: impl Fn(&Client) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T, BrokerError> {
        let pauses = ConstantBuilder::new()
            .with_delay(DEADLINE / 100)
            .with_max_times(100);
        let answer = self.client.call(move |client| {
            run_callbacks(client);
            (|| question(client))
                .retry(pauses)
                .sleep(std::thread::sleep)
                .when(is_moving)
                .call()
        });
        answer
            .await
            .map_err(|error| self.watch.explain(action, &error))
    }

    /// Gives those that exist now.
    async fn create(&self, topics: Vec<&String>) -> Result<Vec<String>, BrokerError> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let new = topics
            .iter()
            .map(|topic| NewTopic::new(topic, DEFAULT, TopicReplication::Fixed(DEFAULT)));
        let (new, admin) = (Vec::from_iter(new), self.admin().await?);
        let created = admin.get().create_topics(&new, &deadlines());
        let created = created
            .await
            .map_err(|error| self.watch.explain("create a topic", &error))?;
        let exists = |result| match result {
            Ok(topic) | Err((topic, Code::TopicAlreadyExists)) => Some(topic),
            // Where someone else makes the topics, the group waits for them.
            Err((topic, code)) => {
                tracing::warn!(
                    "the topic {topic:?} is missing, and group {} could not create it: {code}",
                    self.name
                );
                None
            }
        };
        Ok(created.into_iter().filter_map(exists).collect())
    }

    pub async fn inspect(&self) -> Result<Option<Queue>, BrokerError> {
        let (address, name) = (self.watch.address.clone(), self.name.clone());
        self.ask("look at a group", move |client| {
            let groups = client.fetch_group_list(Some(&name), DEADLINE)?;
            let Some(group) = groups.groups().first() else {
                return Ok(None);
            };
            // Nothing lists a group's topics, so it is asked about all of ours.
            let (cluster, mut partitions) = (
                client.fetch_metadata(None, DEADLINE)?,
                TopicPartitionList::new(),
            );
            let ours = cluster
                .topics()
                .iter()
                .filter(|topic| address.is_our_topic(topic.name()));
            ours.for_each(|topic| add_partitions(topic, &mut partitions));
            Ok(Some(Queue {
                depth: lag(client, partitions)?,
                consumers: group.members().len() as u64,
            }))
        })
        .await
    }

    /// The topics and their messages stay, for other groups.
    pub async fn remove(&self) -> Result<(), BrokerError> {
        let failed = |error| self.watch.explain("remove a group", &error);
        let admin = self.admin().await?;
        let deleted = admin.get().delete_groups(&[&self.name], &deadlines());
        match deleted.await.map_err(failed)?.pop() {
            Some(Err((_, code))) if code != Code::GroupIdNotFound => {
                Err(failed(KafkaError::Global(code)))
            }
            _ => Ok(()),
        }
    }

    async fn admin(&self) -> Result<Blocking<AdminClient<Watch>>, BrokerError> {
        let watch = self.watch.clone();
        Blocking::open(move || watch.create(Side::Producer, watch.clone())).await
    }
}

fn deadlines() -> AdminOptions {
    let options = AdminOptions::new().request_timeout(Some(DEADLINE));
    options.operation_timeout(Some(DEADLINE / 2))
}

fn run_callbacks(client: &Client) {
    while client.poll(Duration::from_millis(1)).is_some() {}
}

fn is_moving(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::NotLeaderForPartition
                | Code::LeaderNotAvailable
                | Code::UnknownTopicOrPartition
                | Code::NotCoordinator
                | Code::CoordinatorNotAvailable
                | Code::CoordinatorLoadInProgress
        )
    )
}

/// A missing topic has none.
fn partitions_of(client: &Client, topics: &BTreeSet<String>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for name in topics {
        for topic in client.fetch_metadata(Some(name), DEADLINE)?.topics() {
            match topic.error().map(Code::from) {
                None | Some(Code::UnknownTopicOrPartition) => add_partitions(topic, &mut list),
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
            }
        }
    }
    Ok(list)
}

fn add_partitions(topic: &MetadataTopic, list: &mut TopicPartitionList) {
    for partition in topic.partitions() {
        list.add_partition(topic.name(), partition.id());
    }
}

/// Those of the partitions that have a committed offset, with it, and those that have none.
fn committed(
    client: &Client,
    partitions: TopicPartitionList,
) -> KafkaResult<[TopicPartitionList; 2]> {
    let mut lists = [(); 2].map(|()| TopicPartitionList::new());
    if partitions.count() > 0 {
        for place in client.committed_offsets(partitions, DEADLINE)?.elements() {
            place.error()?;
            let list = &mut lists[usize::from(place.offset() == Offset::Invalid)];
            list.add_partition_offset(place.topic(), place.partition(), place.offset())?;
        }
    }
    Ok(lists)
}

/// The offsets at one end of these partitions.
fn at(
    client: &Client,
    end: Offset,
    mut partitions: TopicPartitionList,
) -> KafkaResult<TopicPartitionList> {
    if partitions.count() == 0 {
        return Ok(partitions);
    }
    partitions.set_all_offsets(end)?;
    client.offsets_for_times(partitions, DEADLINE)
}

/// Commits the earliest offset where there is none, so that the group's lag can be counted.
fn commit_starts(client: &Client, partitions: TopicPartitionList) -> KafkaResult<()> {
    let [_, new] = committed(client, partitions)?;
    let starts = at(client, Offset::Beginning, new)?;
    if starts.count() == 0 {
        return Ok(());
    }
    match client.commit(&starts, CommitMode::Sync) {
        // The group has members, who commit for themselves.
        Err(KafkaError::ConsumerCommit(Code::UnknownMemberId | Code::RebalanceInProgress)) => {
            Ok(())
        }
        committed => committed,
    }
}

fn lag(client: &Client, partitions: TopicPartitionList) -> KafkaResult<u64> {
    let [own, _] = committed(client, partitions)?;
    let ends = at(client, Offset::End, own.clone())?.to_topic_map();
    let behind = |(place, offset): (_, Offset)| {
        let (end, offset) = (ends.get(&place)?.to_raw()?, offset.to_raw()?);
        u64::try_from(end - offset).ok()
    };
    Ok(own.to_topic_map().into_iter().filter_map(behind).sum())
}
