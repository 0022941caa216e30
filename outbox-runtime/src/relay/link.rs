//! The relay's link to the broker: made again whenever it fails, for ever.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::broker::seam::{Capacity, Message, PublishResult, Publisher, Transport};
use crate::db::Db;
use crate::task::{Backoff, HealthLog};
use crate::telemetry::{metrics, spans};
use crate::{BrokerError, Part};

/// How often an idle link is asked whether it is blocked or broken.
const CHECK: Duration = Duration::from_millis(500);

/// A new link that has had nothing to send for this long is taken to work.
const PROBATION: Duration = Duration::from_secs(3);

/// The working link, if there is one.
pub(super) type Current = watch::Receiver<Option<Arc<Session>>>;

/// One publisher, from its connection to its first failure.
pub(super) struct Session {
    publisher: Arc<dyn Publisher>,
    health: HealthLog,
    failed: CancellationToken,
    calls: AtomicUsize,
    proven: AtomicBool,
}

impl Session {
    /// Nothing, once it has failed.
    pub fn capacity(&self) -> Option<Capacity> {
        (!self.failed.is_cancelled()).then(|| self.publisher.capacity())
    }

    /// `None` if the link failed, and the messages may or may not have arrived.
    pub async fn publish(&self, batch: &[Arc<Message>]) -> Option<Vec<PublishResult>> {
        let traced = batch.iter().enumerate();
        let traced = Vec::from_iter(
            traced.filter_map(|(at, it)| Some((at, spans::publish(&it.topic, &it.meta)?))),
        );
        let results = self.send(batch).await;
        for (at, span) in traced {
            match results.as_ref().and_then(|results| results.get(at)) {
                Some(PublishResult::Confirmed) => {}
                Some(PublishResult::Unrouted) => spans::fail(&span, "no queue takes its topic"),
                Some(PublishResult::Refused(reason) | PublishResult::PartlyRefused(reason)) => {
                    spans::fail(&span, reason)
                }
                None => spans::fail(&span, "the link to the broker failed"),
            }
        }
        let answered = batch.iter().zip(results.iter().flatten());
        let confirmed = answered.filter(|(_, result)| **result == PublishResult::Confirmed);
        metrics::confirmed(&Vec::from_iter(confirmed.map(|(message, _)| &message.meta)));
        results
    }

    async fn send(&self, batch: &[Arc<Message>]) -> Option<Vec<PublishResult>> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let answer = self
            .failed
            .run_until_cancelled(self.publisher.publish(batch))
            .await;
        self.calls.fetch_sub(1, Ordering::Relaxed);
        match answer? {
            Ok(results) => {
                self.prove();
                Some(results)
            }
            Err(error) => {
                self.health.begin(Part::Broker, "publishing", &error);
                self.failed.cancel();
                None
            }
        }
    }

    pub fn publisher(&self) -> &dyn Publisher {
        &*self.publisher
    }

    fn prove(&self) {
        if !self.failed.is_cancelled() && !self.proven.swap(true, Ordering::Relaxed) {
            self.health.end(Part::Broker, "publishing");
        }
    }

    async fn watch_until_it_fails(&self) {
        let connected = Instant::now();
        while timeout(CHECK, self.failed.cancelled()).await.is_err() {
            match self.publisher.obstacle() {
                Some(busy) if busy.is_busy() => self.health.begin(Part::Broker, "waiting", &busy),
                Some(broken) => {
                    self.health.begin(Part::Broker, "connecting", &broken);
                    self.failed.cancel();
                }
                None => self.health.end(Part::Broker, "waiting"),
            }
            if connected.elapsed() >= PROBATION && self.calls.load(Ordering::Relaxed) == 0 {
                self.prove();
            }
        }
        self.health.end(Part::Broker, "waiting");
    }
}

pub(super) struct Link {
    transport: Arc<dyn Transport>,
    source: Db,
    health: HealthLog,
    backoff: Backoff,
    current: watch::Sender<Option<Arc<Session>>>,
}

impl Link {
    pub fn new(
        transport: Arc<dyn Transport>,
        source: Db,
        health: HealthLog,
        backoff: Backoff,
    ) -> Self {
        Self {
            transport,
            source,
            health,
            backoff,
            current: watch::Sender::new(None),
        }
    }

    pub fn current(&self) -> Current {
        self.current.subscribe()
    }

    pub async fn connect(&self) -> Result<(), BrokerError> {
        let session = Session {
            publisher: self.transport.publisher(&self.source).await?,
            health: self.health.clone(),
            failed: CancellationToken::new(),
            calls: AtomicUsize::new(0),
            proven: AtomicBool::new(false),
        };
        self.current.send_replace(Some(Arc::new(session)));
        Ok(())
    }

    pub async fn keep(&self) -> Infallible {
        let connect_and_watch = |_| async {
            if self.current.borrow().is_none() {
                self.health
                    .note(Part::Broker, "connecting", &self.connect().await);
            }
            let session = self.current.borrow().clone().ok_or(())?;
            session.watch_until_it_fails().await;
            self.close().await;
            session
                .proven
                .load(Ordering::Relaxed)
                .then_some(self.backoff.first)
                .ok_or(())
        };
        self.backoff.repeat(connect_and_watch).await
    }

    pub async fn close(&self) {
        if let Some(session) = self.current.send_replace(None) {
            session.publisher.close().await;
        }
    }
}
