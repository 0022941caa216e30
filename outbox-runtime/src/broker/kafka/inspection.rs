//! Looking at a group's topics for what can lose or reorder events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rdkafka::admin::ResourceSpecifier;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::address::Address;
use super::client::{Admin, DEADLINE, Watch, deadlines};
use super::findings::{self, Findings};
use crate::broker::BrokerError;
use crate::broker::seam::Subscription;

pub(super) struct Inspector {
    address: Arc<Address>,
    findings: Findings,
    link: Option<(Admin, Watch)>,
    /// Each topic's number of partitions at the last look.
    partitions: BTreeMap<String, usize>,
    /// Topics whose settings were refused, which is said once.
    hidden: BTreeSet<String>,
}

struct Shape {
    partitions: usize,
    /// A partition has one replica, and the cluster has brokers for more.
    unreplicated: bool,
}

impl Inspector {
    pub fn new(address: &Arc<Address>, findings: &Findings) -> Self {
        Self {
            address: address.clone(),
            findings: findings.clone(),
            link: None,
            partitions: BTreeMap::new(),
            hidden: BTreeSet::new(),
        }
    }

    /// Returns each topic whose settings can lose events, with the reason.
    pub async fn look(
        &mut self,
        group: &Subscription,
    ) -> Result<BTreeSet<(String, String)>, BrokerError> {
        let (admin, watch) = match self.link.take() {
            Some(link) => link,
            None => {
                let watch = Watch::new(&self.address);
                (watch.admin().await?, watch)
            }
        };
        let (address, reads) = (self.address.clone(), group.clone());
        let topics = admin.call(move |admin| {
            address.learn_spellings(&reads, &admin.inner().fetch_metadata(None, DEADLINE)?);
            Ok(&address.topics(&reads.types) | &address.optional_topics(&reads))
        });
        let topics = topics
            .await
            .map_err(|error| watch.explain("list the topics", &error))?;
        let mut hazards = BTreeSet::new();
        for topic in topics {
            let found = self.look_at(&admin, &group.group, &topic).await;
            let found = found.map_err(|error| watch.explain("look at a topic", &error))?;
            hazards.extend(found.into_iter().map(|reason| (topic.clone(), reason)));
        }
        self.link = Some((admin, watch));
        Ok(hazards)
    }

    async fn look_at(
        &mut self,
        admin: &Admin,
        group: &str,
        topic: &str,
    ) -> KafkaResult<Vec<String>> {
        let mut hazards = Vec::new();
        let Some(shape) = shape(admin, topic.to_owned()).await? else {
            return Ok(hazards);
        };
        // A broker that lags may still give the old count.
        let known = (self.partitions.entry(topic.to_owned())).or_insert(shape.partitions);
        if shape.partitions > *known {
            let before = std::mem::replace(known, shape.partitions);
            let problem = findings::repartitioned(topic, before, shape.partitions);
            self.findings.add(group, problem);
        }
        if shape.unreplicated {
            hazards.push(format!(
                "the topic {topic:?} has one replica, so its events go with that broker's disk: give it three"
            ));
        }
        match cleanup_policy(admin, topic).await? {
            Some(policy) if policy.contains("compact") => hazards.push(format!(
                "the topic {topic:?} is compacted, which keeps only each key's last event: set its cleanup.policy to delete"
            )),
            None if self.hidden.insert(topic.to_owned()) => tracing::warn!(
                "group {group} cannot check the topic {topic:?} for compaction: allow it DescribeConfigs"
            ),
            _ => {}
        }
        Ok(hazards)
    }
}

/// `None` for a topic that is missing, or that this user may not see.
async fn shape(admin: &Admin, name: String) -> KafkaResult<Option<Shape>> {
    let asked = admin.call(move |admin| {
        let cluster = admin.inner().fetch_metadata(Some(&name), DEADLINE)?;
        let Some(topic) = cluster.topics().first() else {
            return Ok(None);
        };
        match topic.error().map(Code::from) {
            None => Ok(Some(Shape {
                partitions: topic.partitions().len(),
                unreplicated: cluster.brokers().len() > 1
                    && (topic.partitions().iter()).any(|part| part.replicas().len() == 1),
            })),
            Some(Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => Ok(None),
            Some(code) => Err(KafkaError::MetadataFetch(code)),
        }
    });
    asked.await
}

/// `None` if Kafka does not tell.
async fn cleanup_policy(admin: &Admin, topic: &str) -> KafkaResult<Option<String>> {
    let topic = ResourceSpecifier::Topic(topic);
    let described = admin.get().describe_configs([&topic], &deadlines());
    let settings = described.await?.pop().and_then(Result::ok);
    Ok(settings.and_then(|settings| settings.get("cleanup.policy")?.value.clone()))
}
