//! The relay's link to the broker: made again whenever it fails, for ever.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use outbox_core::__private::store::Store;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::broker::transport::{Capacity, Message, Publisher, Transport, Verdict};
use crate::troubles::Troubles;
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
    troubles: Troubles,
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
    pub async fn publish(&self, batch: &[Arc<Message>]) -> Option<Vec<Verdict>> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let answer = self
            .failed
            .run_until_cancelled(self.publisher.publish(batch))
            .await;
        self.calls.fetch_sub(1, Ordering::Relaxed);
        match answer? {
            Ok(verdicts) => {
                self.prove();
                Some(verdicts)
            }
            Err(error) => {
                self.troubles.begin(Part::Broker, "publishing", &error);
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
            self.troubles.end(Part::Broker, "publishing");
        }
    }

    async fn watch_until_it_fails(&self) {
        let connected = Instant::now();
        while timeout(CHECK, self.failed.cancelled()).await.is_err() {
            match self.publisher.obstacle() {
                Some(busy) if busy.is_busy() => self.troubles.begin(Part::Broker, "waiting", &busy),
                Some(broken) => {
                    self.troubles.begin(Part::Broker, "connecting", &broken);
                    self.failed.cancel();
                }
                None => self.troubles.end(Part::Broker, "waiting"),
            }
            if connected.elapsed() >= PROBATION && self.calls.load(Ordering::Relaxed) == 0 {
                self.prove();
            }
        }
        self.troubles.end(Part::Broker, "waiting");
    }
}

pub(super) struct Link {
    transport: Arc<dyn Transport>,
    source: Store,
    troubles: Troubles,
    backoff: Backoff,
    current: watch::Sender<Option<Arc<Session>>>,
}

impl Link {
    pub fn new(
        transport: Arc<dyn Transport>,
        source: Store,
        troubles: Troubles,
        backoff: Backoff,
    ) -> Self {
        Self {
            transport,
            source,
            troubles,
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
            troubles: self.troubles.clone(),
            failed: CancellationToken::new(),
            calls: AtomicUsize::new(0),
            proven: AtomicBool::new(false),
        };
        self.current.send_replace(Some(Arc::new(session)));
        Ok(())
    }

    pub async fn keep(&self) -> Infallible {
        let mut failures = 0u32;
        loop {
            let session = self.current.borrow().clone();
            if let Some(session) = session {
                session.watch_until_it_fails().await;
                self.close().await;
                if session.proven.load(Ordering::Relaxed) {
                    failures = 0;
                }
            }
            failures = failures.saturating_add(1);
            sleep(self.backoff.after(failures)).await;
            self.troubles
                .note(Part::Broker, "connecting", &self.connect().await);
        }
    }

    pub async fn close(&self) {
        if let Some(session) = self.current.send_replace(None) {
            session.publisher.close().await;
        }
    }
}
