//! Creating topics that outlive a broker, whatever the cluster's defaults are.

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::client::{Admin, deadlines};
use crate::broker::kafka_names::{self, MOST_REPLICAS};

/// Leaves a number to the broker.
const DEFAULT: i32 = -1;

/// Returns Kafka's refusal, unless the topic exists now.
///
/// It asks for the most replicas first. Counting the brokers would miss one that is restarting.
pub(super) async fn create(admin: &Admin, topic: &str) -> KafkaResult<Option<Code>> {
    let mut replicas = MOST_REPLICAS;
    loop {
        let mut new = NewTopic::new(topic, DEFAULT, TopicReplication::Fixed(replicas));
        if replicas != DEFAULT {
            let settings = kafka_names::topic_settings(replicas);
            new = settings.fold(new, |new, (name, value)| new.set(name, value));
        }
        let created = admin.get().create_topics([&new], &deadlines());
        replicas = match created.await?.pop().and_then(Result::err) {
            None | Some((_, Code::TopicAlreadyExists)) => return Ok(None),
            Some((_, Code::InvalidReplicationFactor)) if replicas > 1 => replicas - 1,
            // A managed cluster may allow only its own values.
            Some((_, Code::PolicyViolation | Code::InvalidConfig)) if replicas != DEFAULT => {
                DEFAULT
            }
            Some((_, code)) => return Ok(Some(code)),
        };
    }
}
