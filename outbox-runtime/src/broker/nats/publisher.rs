//! Publishing with the stream's acknowledgements.
//!
//! It sends only what the stream takes. The server would say nothing of another subject if any client listened to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_nats::Request;
use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::link::{self, Answer, Code, DEADLINE, Link};
use super::stream::{Stream, taken_by_another};
use super::wire;
use crate::broker::seam::{Capacity, Message, PublishResult, Publisher};
use crate::{BrokerError, text};

/// How long the stream's subjects and limits are taken to stay as they are.
const MEMORY: Duration = Duration::from_secs(1);

pub(super) struct NatsPublisher {
    link: Link,
    known: Mutex<Option<(Instant, Arc<Stream>)>>,
}

impl NatsPublisher {
    pub async fn new(link: Link) -> Result<Self, BrokerError> {
        let publisher = Self {
            link,
            known: Mutex::default(),
        };
        publisher.look().await?;
        Ok(publisher)
    }

    /// Fails if the stream can drop what it is sent.
    async fn look(&self) -> Result<Option<Arc<Stream>>, BrokerError> {
        let (at, stream) = (
            Instant::now(),
            Stream::find(&self.link).await?.map(Arc::new),
        );
        stream.as_deref().map_or(Ok(()), Stream::check_limits)?;
        *self.known.lock() = stream.clone().map(|stream| (at, stream));
        Ok(stream)
    }

    /// The result for each of these subjects that the stream does not take.
    async fn unsendable<'a>(
        &self,
        subjects: BTreeSet<&'a str>,
    ) -> Result<BTreeMap<&'a str, PublishResult>, BrokerError> {
        let known = self.known.lock().clone();
        let stream = match known.filter(|(at, _)| at.elapsed() < MEMORY) {
            Some((_, stream)) if subjects.iter().all(|it| stream.takes(it)) => Some(stream),
            _ => self.look().await?,
        };
        let mut results = BTreeMap::new();
        for subject in subjects {
            if subject.split('.').any(str::is_empty) {
                let reason =
                    format!("its subject {subject:?} has an empty word, which NATS forbids");
                results.insert(subject, PublishResult::Refused(reason));
            } else if !stream.as_ref().is_some_and(|it| it.takes(subject)) {
                let taken = taken_by_another(&self.link, subject).await?;
                results.insert(
                    subject,
                    taken.map_or(PublishResult::Unrouted, PublishResult::Refused),
                );
            }
        }
        Ok(results)
    }

    async fn send(&self, subject: &str, message: &Message) -> Result<PublishResult, BrokerError> {
        let headers = match wire::headers(&message.meta) {
            Ok(headers) => headers,
            Err(reason) => return Ok(PublishResult::Refused(reason)),
        };
        let request = Request::new().headers(headers).timeout(None);
        let request = request.payload(message.payload.clone().into());
        let mut state = self.link.state.subscribe();
        let answer = tokio::select! {
            biased;
            answer = self.link.send(subject.into(), request) => answer?,
            _ = state.wait_for(|state| state.denied.contains(subject)) => {
                let reason = format!("NATS does not let this user publish to {subject:?}");
                return Ok(PublishResult::Refused(reason));
            }
        };
        match answer {
            Answer::Reply(reply) => self.result(&reply.payload),
            Answer::TooLarge => Ok(PublishResult::Refused(format!(
                "with its headers it is over NATS's max_payload of {} bytes",
                self.link.client.max_payload()
            ))),
            Answer::Nobody | Answer::Silence => Err(unacknowledged()),
        }
    }

    fn result(&self, reply: &[u8]) -> Result<PublishResult, BrokerError> {
        #[derive(Deserialize)]
        struct Stored {
            stream: String,
        }
        match link::read(reply)? {
            Ok(Stored { stream }) if stream == self.link.names.stream => {
                Ok(PublishResult::Confirmed)
            }
            Ok(_) => Err(unacknowledged()),
            Err(error) => match error.code {
                Code::MESSAGE_TOO_LARGE | Code::HEADERS_TOO_LARGE | Code::NOT_STORED => {
                    let said = text::reason(&error.description);
                    Ok(PublishResult::Refused(format!(
                        "the NATS stream refused it: {said}"
                    )))
                }
                _ => Err(error.during("store an event")),
            },
        }
    }
}

fn unacknowledged() -> BrokerError {
    BrokerError::outage(
        "the NATS stream did not acknowledge: it has no leader, or has just changed",
    )
}

#[async_trait]
impl Publisher for NatsPublisher {
    fn capacity(&self) -> Capacity {
        Capacity {
            batch: 256,
            batches: 8,
        }
    }

    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<PublishResult>, BrokerError> {
        let subjects = Vec::from_iter(batch.iter().map(|it| self.link.names.subject(&it.topic)));
        let distinct = BTreeSet::from_iter(subjects.iter().map(String::as_str));
        // The user may have been given the right since.
        self.link.state.send_if_modified(|state| {
            state.denied.retain(|it| !distinct.contains(&**it));
            false
        });
        let unsendable = self.unsendable(distinct).await?;
        let sending = subjects.iter().zip(batch).map(async |(subject, message)| {
            match unsendable.get(&**subject) {
                Some(result) => Ok(result.clone()),
                None => self.send(subject, message).await,
            }
        });
        let sending = join_all(Vec::from_iter(sending));
        let deadline = DEADLINE + Message::time_to_send(batch);
        let results = self
            .link
            .guard(async { sending.await.into_iter().collect() });
        (timeout(deadline, results).await).unwrap_or_else(|_| Err(unacknowledged()))
    }

    async fn target(&self) -> Option<String> {
        Some(Stream::find(&self.link).await.ok()??.description()?.into())
    }

    async fn reaches(&self, target: &str) -> Option<bool> {
        let stream = Stream::find(&self.link).await.ok()?;
        Some(stream.is_some_and(|stream| stream.description() == Some(target)))
    }

    fn obstacle(&self) -> Option<BrokerError> {
        self.link.state.borrow().failure.clone()
    }

    /// Dropping the client closes its connection.
    async fn close(&self) {}
}
