//! A group seen from outside: making its topics and first offsets, counting its lag, removing it.

use std::collections::BTreeSet;
use std::sync::Arc;

use backon::{BlockingRetryable, ConstantBuilder};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::address::{Address, Side};
use super::client::{Blocking, DEADLINE, Watch, deadlines, run_callbacks};
use super::offsets::Place;
use super::progress::Spans;
use super::{cluster, creation, findings};
use crate::broker::seam::{Subscription, TopicProblem};
use crate::broker::{BrokerError, Queue, kafka_names};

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
        Ok(Self {
            client: watch.consumer(|group| Side::Observer(group), name).await?,
            name: address.group(name),
            watch,
        })
    }

    /// Returns what the group's offsets showed before it added the missing ones.
    pub async fn declare(&self, group: &Subscription) -> Result<Vec<TopicProblem>, BrokerError> {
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
        let (address, group) = (self.watch.address.clone(), group.clone());
        let known = self.ask(&action, move |client| {
            address.learn_spellings(&group, &client.fetch_metadata(None, DEADLINE)?);
            cluster::partitions(client, &wanted, &BTreeSet::new())
        });
        let known = known.await?;
        let missing = topics.iter().filter(|topic| !has_topic(&known, topic));
        let created = self.create(missing.collect()).await?;
        self.ask(&action, move |client| {
            let places = cluster::partitions(client, &topics, &BTreeSet::new())?;
            // A broker may not have heard of them yet.
            if created.iter().any(|topic| !has_topic(&places, topic)) {
                return Err(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition));
            }
            commit_starts(client, places)
        })
        .await
    }

    /// Where the group stands in each partition that it reads.
    pub async fn spans(&self, group: &Subscription) -> Result<Spans, BrokerError> {
        let address = &self.watch.address;
        let (topics, optional) = (address.topics(&group.types), address.optional_topics(group));
        self.ask("look at a group's progress", move |client| {
            cluster::spans(client, &cluster::partitions(client, &topics, &optional)?)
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
        let (admin, mut created) = (self.watch.admin().await?, Vec::new());
        for topic in topics {
            let refusal = creation::create(&admin, topic).await;
            match refusal.map_err(|error| self.watch.explain("create a topic", &error))? {
                None => created.push(topic.clone()),
                // Where someone else makes the topics, the group waits for them.
                Some(code) => tracing::warn!(
                    "the topic {topic:?} is missing, and group {} could not create it: {code}",
                    self.name
                ),
            }
        }
        Ok(created)
    }

    pub async fn inspect(&self) -> Result<Option<Queue>, BrokerError> {
        let (address, name) = (self.watch.address.clone(), self.name.clone());
        self.ask("look at a group", move |client| {
            let groups = client.fetch_group_list(Some(&name), DEADLINE)?;
            let Some(group) = groups.groups().first() else {
                return Ok(None);
            };
            // Nothing lists a group's topics, so it is asked about all of ours.
            let all = client.fetch_metadata(None, DEADLINE)?;
            let ours = (all.topics().iter()).filter(|topic| address.is_our_topic(topic.name()));
            let places = Vec::from_iter(ours.flat_map(cluster::places_in));
            let own = Vec::from_iter(cluster::committed(client, &places)?.into_keys());
            let spans = cluster::spans(client, &own)?;
            Ok(Some(Queue {
                depth: spans.values().map(|span| span.lag()).sum(),
                consumers: group.members().len() as u64,
                dead_letters: 0,
            }))
        })
        .await
    }

    /// The topics and their messages stay, for other groups.
    pub async fn remove(&self) -> Result<(), BrokerError> {
        let failed = |error| self.watch.explain("remove a group", &error);
        let admin = self.watch.admin().await?;
        let deleted = admin.get().delete_groups(&[&self.name], &deadlines());
        match deleted.await.map_err(failed)?.pop() {
            Some(Err((_, code))) if code != Code::GroupIdNotFound => {
                Err(failed(KafkaError::Global(code)))
            }
            _ => Ok(()),
        }
    }
}

fn is_moving(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::NotLeaderForPartition
                | Code::LeaderNotAvailable
                | Code::UnknownLeaderEpoch
                | Code::FencedLeaderEpoch
                | Code::OffsetNotAvailable
                | Code::ReplicaNotAvailable
                | Code::UnknownTopicOrPartition
                | Code::NotCoordinator
                | Code::CoordinatorNotAvailable
                | Code::CoordinatorLoadInProgress
        )
    )
}

fn has_topic(places: &[Place], topic: &str) -> bool {
    places.iter().any(|(name, _)| name == topic)
}

/// Commits the earliest offset where there is none, so that the group's lag can be counted.
fn commit_starts(client: &Client, mut places: Vec<Place>) -> KafkaResult<Vec<TopicProblem>> {
    let committed = cluster::committed(client, &places)?;
    places.retain(|place| !committed.contains_key(place));
    let starts = cluster::at(client, Offset::Beginning, &places)?;
    let problem = findings::at_start(&committed, &starts);
    if starts.is_empty() {
        return Ok(problem);
    }
    match client.commit(&cluster::list_of(&starts)?, CommitMode::Sync) {
        // The group has members, who commit for themselves.
        Err(KafkaError::ConsumerCommit(Code::UnknownMemberId | Code::RebalanceInProgress)) => {
            Ok(problem)
        }
        committed => committed.map(|()| problem),
    }
}
