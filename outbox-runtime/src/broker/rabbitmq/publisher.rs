//! Publishing with confirms.
//!
//! lapin attaches a returned message to whichever confirm of its channel comes next, which may be
//! another message's. So each batch has a channel to itself, and gets its results only once all of its
//! confirms are in: by then every return has been attached to one of them.

use std::collections::HashSet;
use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use lapin::options::BasicPublishOptions;
use lapin::protocol::AMQPSoftError;
use lapin::types::ShortString;
use lapin::{Channel, Confirmation, PublisherConfirm};
use parking_lot::Mutex;
use uuid::Uuid;

use super::link::{DEADLINE, closed_for};
use super::{Link, marker, short, wire};
use crate::broker::BrokerError;
use crate::broker::seam::{Capacity, Message, PublishResult, Publisher};

const NACKED: &str = "RabbitMQ did not take it (basic.nack): a queue is full, or has no leader. \
    Other queues that take its topic get a copy at each attempt, which their groups skip";

pub(super) struct RabbitPublisher {
    link: Link,
    exchange: ShortString,
    marker: Option<String>,
    idle: Mutex<Vec<Channel>>,
}

enum Attempt {
    Answered(Vec<PublishResult>),
    /// The broker closed the channel over one of the messages, and did not say which.
    Closed(String),
}

/// How far one message got.
enum Sent<T> {
    Out(T),
    Unsendable(String),
    Failed(lapin::Error),
}

impl RabbitPublisher {
    pub fn new(link: Link, exchange: &ShortString, marker: Option<String>) -> Self {
        Self {
            link,
            exchange: exchange.clone(),
            marker,
            idle: Mutex::default(),
        }
    }

    async fn channel(&self) -> Result<Channel, BrokerError> {
        if let Some(channel) = self.idle.lock().pop() {
            return Ok(channel);
        }
        let channel = self.link.channel().await?;
        let selecting = channel.confirm_select(Default::default());
        self.link.ask("turn on confirms", selecting).await?;
        Ok(channel)
    }

    async fn attempt(&self, batch: &[Arc<Message>]) -> Result<Attempt, BrokerError> {
        let channel = self.channel().await?;
        let sending = async {
            // Polled together, the messages share their writes to the socket.
            let sent = join_all(batch.iter().map(|message| self.send(&channel, message))).await;
            let mut answers = Vec::with_capacity(sent.len());
            for sent in sent {
                answers.push(match sent {
                    Sent::Out(confirm) => confirm.await.map_or_else(Sent::Failed, Sent::Out),
                    Sent::Unsendable(reason) => Sent::Unsendable(reason),
                    Sent::Failed(error) => Sent::Failed(error),
                });
            }
            answers
        };
        let deadline = DEADLINE + Message::time_to_send(batch);
        let answers = self.link.within(deadline, "publish", sending).await?;

        let errors = answers.iter().filter_map(|answer| match answer {
            Sent::Failed(error) => Some(error),
            _ => None,
        });
        // Messages behind the one that ended the channel only know that it has ended.
        if let Some(error) = errors.min_by_key(|error| !error.is_amqp_error()) {
            return match about_a_message(error) {
                Some(said) => Ok(Attempt::Closed(format!("RabbitMQ refused it: {said}"))),
                None => Err(self.link.explain("publish", error)),
            };
        }
        // Once a full quorum queue's limit is removed, RabbitMQ 3.10 still refuses each channel that met it.
        let is_nack = |answer: &_| matches!(answer, Sent::Out(Confirmation::Nack(_)));
        if !answers.iter().any(is_nack) {
            self.idle.lock().push(channel);
        }
        Ok(Attempt::Answered(results(batch, answers)))
    }

    async fn send(&self, channel: &Channel, message: &Message) -> Sent<PublisherConfirm> {
        let parts = short("its topic", &message.topic)
            .and_then(|topic| Ok((topic, wire::properties(&message.meta)?)));
        let (topic, properties) = match parts {
            Ok(parts) => parts,
            Err(error) => return Sent::Unsendable(error.to_string()),
        };
        let mandatory = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let exchange = self.exchange.clone();
        match channel
            .basic_publish(exchange, topic, mandatory, &message.payload, properties)
            .await
        {
            Ok(confirm) => Sent::Out(confirm),
            Err(error) if matches!(error.kind(), lapin::ErrorKind::SerialisationError(_)) => {
                Sent::Unsendable(format!("it does not fit AMQP's frames: {error}"))
            }
            Err(error) => Sent::Failed(error),
        }
    }
}

/// The broker's words, if they concern one message's size or topic and not the whole exchange.
fn about_a_message(error: &lapin::Error) -> Option<&str> {
    closed_for(error, AMQPSoftError::PRECONDITIONFAILED)
        .or(closed_for(error, AMQPSoftError::CONTENTTOOLARGE))
        .or(closed_for(error, AMQPSoftError::ACCESSREFUSED)
            .filter(|said| said.contains("to topic")))
}

fn results(batch: &[Arc<Message>], answers: Vec<Sent<Confirmation>>) -> Vec<PublishResult> {
    let returned: HashSet<Uuid> = answers
        .iter()
        .filter_map(|answer| match answer {
            Sent::Out(Confirmation::Ack(returned) | Confirmation::Nack(returned)) => {
                let id = returned.as_ref()?.delivery.properties.message_id();
                id.as_ref()?.as_str().parse().ok()
            }
            _ => None,
        })
        .collect();
    let result = |(message, answer): (&Arc<Message>, _)| match answer {
        Sent::Unsendable(reason) => PublishResult::Refused(reason),
        _ if returned.contains(&message.meta.event_id()) => PublishResult::Unrouted,
        Sent::Out(Confirmation::Ack(_)) => PublishResult::Confirmed,
        _ => PublishResult::PartlyRefused(NACKED.into()),
    };
    batch.iter().zip(answers).map(result).collect()
}

#[async_trait]
impl Publisher for RabbitPublisher {
    fn capacity(&self) -> Capacity {
        Capacity {
            batch: 256,
            batches: 8,
        }
    }

    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<PublishResult>, BrokerError> {
        match self.attempt(batch).await? {
            Attempt::Answered(results) => return Ok(results),
            Attempt::Closed(reason) if batch.len() == 1 => {
                return Ok(vec![PublishResult::Refused(reason)]);
            }
            Attempt::Closed(_) => {}
        }
        // Alone, each message answers for itself, and none arrives more than twice.
        let mut results = Vec::with_capacity(batch.len());
        for message in batch {
            match self.attempt(slice::from_ref(message)).await? {
                Attempt::Answered(result) => results.extend(result),
                Attempt::Closed(reason) => results.push(PublishResult::Refused(reason)),
            }
        }
        Ok(results)
    }

    async fn target(&self) -> Option<String> {
        self.marker.clone()
    }

    async fn reaches(&self, target: &str) -> Option<bool> {
        marker::find(&self.link, target).await
    }

    fn obstacle(&self) -> Option<BrokerError> {
        self.link.obstacle()
    }

    async fn close(&self) {
        self.link.close().await;
    }
}
