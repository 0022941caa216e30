//! Producing, with an answer for each message.
//!
//! Kafka refuses a partition's whole batch over one message in it. So messages that are refused
//! for their size or content go again in halves, while nothing else is sent that could join them.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use tokio::sync::{RwLock, oneshot};

use super::address::{Address, Side};
use super::client::{Blocking, DEADLINE, Watch};
use super::leaderless::Leaderless;
use super::wire;
use crate::broker::seam::{Capacity, Message, PublishResult, Publisher};
use crate::broker::{BrokerError, kafka_names};

/// `None` is a confirm.
type Answer = Option<Code>;

impl ProducerContext for Watch {
    type DeliveryOpaque = Box<oneshot::Sender<Answer>>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiting: Self::DeliveryOpaque) {
        let _ = waiting.send(result.as_ref().err().map(|(error, _)| code(error)));
    }
}

pub(super) struct KafkaPublisher {
    producer: Blocking<ThreadedProducer<Watch>>,
    watch: Watch,
    cluster: Option<String>,
    /// Held for writing during the search for a refused message.
    turn: RwLock<()>,
    leaderless: Mutex<Leaderless>,
}

impl KafkaPublisher {
    pub async fn connect(address: &Arc<Address>) -> Result<Self, BrokerError> {
        let watch = Watch::new(address);
        let cluster = Arc::new(OnceLock::new());
        let (shared, answer) = (watch.clone(), cluster.clone());
        let producer = Blocking::open(move || {
            let producer: ThreadedProducer<_> = shared.create(Side::Producer, shared.clone())?;
            let _ = answer.set(shared.await_answer(producer.client(), || {})?);
            Ok(producer)
        });
        Ok(Self {
            producer: producer.await?,
            watch,
            cluster: cluster.get().cloned(),
            turn: RwLock::default(),
            leaderless: Mutex::default(),
        })
    }

    fn topic(&self, message: &Message) -> String {
        self.watch.address.topic(message.meta.aggregate_type())
    }

    async fn send(&self, messages: impl Iterator<Item = &Arc<Message>>) -> Vec<Answer> {
        let sent: Vec<_> = messages.map(|message| self.enqueue(message)).collect();
        let mut answers = Vec::with_capacity(sent.len());
        for sent in sent {
            answers.push(match sent {
                Ok(report) => report.await.unwrap_or(Some(Code::BrokerDestroy)),
                Err(code) => Some(code),
            });
        }
        answers
    }

    fn enqueue(&self, message: &Message) -> Result<oneshot::Receiver<Answer>, Code> {
        let (topic, (waiting, report)) = (self.topic(message), oneshot::channel());
        if !kafka_names::is_legal(&topic) {
            return Err(Code::InvalidTopic);
        }
        if self
            .leaderless
            .lock()
            .has(&topic, message.meta.aggregate_id())
        {
            return Err(Code::LeaderNotAvailable);
        }
        let sent = self
            .producer
            .get()
            .send(wire::record(&topic, message, Box::new(waiting)));
        sent.map(|()| report).map_err(|(error, _)| code(&error))
    }

    async fn look_for_leaders(&self, topic: String) -> Result<(), BrokerError> {
        let asking = (self.producer)
            .call(move |producer| producer.client().fetch_metadata(Some(&topic), DEADLINE / 4));
        let cluster = asking
            .await
            .map_err(|error| self.watch.explain("publish", &error))?;
        self.leaderless.lock().learn(&cluster);
        Ok(())
    }

    /// Replaces the answers that may have been meant for a neighbour.
    async fn isolate(&self, batch: &[Arc<Message>], answers: &mut [Answer]) {
        let shared = |answer: Answer| {
            matches!(
                answer,
                Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord)
            )
        };
        let suspects: Vec<_> = (0..batch.len()).filter(|&at| shared(answers[at])).collect();
        if suspects.is_empty() {
            return;
        }
        let (_alone, mut parts) = (self.turn.write().await, vec![suspects]);
        while let Some(mut part) = parts.pop() {
            let again = self.send(part.iter().map(|&at| &batch[at])).await;
            part.iter()
                .zip(&again)
                .for_each(|(&at, answer)| answers[at] = *answer);
            if again.contains(&Some(Code::MessageTimedOut)) {
                return;
            }
            if part.len() > 1 {
                part.retain(|&at| shared(answers[at]));
                let halves = part.chunks(part.len().div_ceil(2).max(1));
                parts.extend(halves.map(<[usize]>::to_vec));
            }
        }
    }

    fn result(&self, message: &Message, answer: Answer) -> Result<PublishResult, BrokerError> {
        let Some(code) = answer else {
            return Ok(PublishResult::Confirmed);
        };
        let topic = self.topic(message);
        Ok(match code {
            Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition => {
                PublishResult::Unrouted
            }
            Code::InvalidTopic => PublishResult::Refused(format!(
                "Kafka cannot have the topic {topic:?}: a name holds {}",
                kafka_names::LEGAL
            )),
            Code::Fatal | Code::BrokerDestroy | Code::ClusterAuthorizationFailed => {
                return Err(self
                    .watch
                    .explain("publish", &KafkaError::MessageProduction(code)));
            }
            _ => PublishResult::Refused(format!("Kafka's topic {topic:?} did not take it: {code}")),
        })
    }
}

fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

#[async_trait]
impl Publisher for KafkaPublisher {
    fn capacity(&self) -> Capacity {
        Capacity {
            batch: 512,
            batches: 16,
        }
    }

    async fn target(&self) -> Option<String> {
        self.cluster.clone()
    }

    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<PublishResult>, BrokerError> {
        let stale = self.leaderless.lock().take_stale();
        if let Some(topic) = stale {
            self.look_for_leaders(topic).await?;
        }
        let together = self.turn.read().await;
        let mut answers = self.send(batch.iter()).await;
        drop(together);
        self.isolate(batch, &mut answers).await;

        // While the cluster answers, a time-out is one partition's trouble, and holds only its keys.
        let late = batch
            .iter()
            .zip(&answers)
            .filter(|(_, answer)| **answer == Some(Code::MessageTimedOut));
        for topic in BTreeSet::from_iter(late.map(|(message, _)| self.topic(message))) {
            self.look_for_leaders(topic).await?;
        }
        let results = batch.iter().zip(answers);
        results
            .map(|(message, answer)| self.result(message, answer))
            .collect()
    }

    fn obstacle(&self) -> Option<BrokerError> {
        self.watch.broken()
    }

    /// Nothing is flushed: what is unconfirmed stays pending.
    async fn close(&self) {}
}
