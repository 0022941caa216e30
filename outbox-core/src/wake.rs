//! Telling relays that a commit stored events, so that they need not wait for their timer.
//!
//! A wake-up is only a hint. Losing one delays events by a poll interval and loses none.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::watch;
use uuid::Uuid;

use crate::store::Store;

/// The least time between two notifications. NOTIFY takes a server-wide lock, so a busy writer
/// sends one for many commits.
const NOTIFY_SPACING: Duration = Duration::from_millis(3);

/// By database, so that a relay hears of commits made through another pool in this process.
static WAKERS: Mutex<BTreeMap<String, Weak<Shared>>> = Mutex::new(BTreeMap::new());

/// The wake-ups of one database in this process.
#[derive(Clone)]
pub struct Waker(Arc<Shared>);

struct Shared {
    signal: watch::Sender<()>,
    /// Marks our own notifications, whose commits have woken our relays already.
    token: Uuid,
    /// Commits that no notification has covered yet. Whoever raises it from 0 starts the sender.
    unannounced: AtomicUsize,
}

impl Waker {
    pub(crate) fn new(store: &Store) -> Self {
        let mut wakers = WAKERS.lock().unwrap_or_else(PoisonError::into_inner);
        wakers.retain(|_, waker| waker.strong_count() > 0);
        let known = wakers.entry(store.address()).or_default();
        Self(known.upgrade().unwrap_or_else(|| {
            let shared = Arc::new(Shared {
                signal: watch::Sender::new(()),
                token: Uuid::new_v4(),
                unannounced: AtomicUsize::new(0),
            });
            *known = Arc::downgrade(&shared);
            shared
        }))
    }

    /// Changes whenever there may be new pending events.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.signal.subscribe()
    }

    /// Wakes the relays of this process, and of others where the database can reach them.
    pub fn wake(&self, store: &Store) {
        self.0.signal.send_replace(());
        if store.can_notify() && self.0.unannounced.fetch_add(1, Ordering::AcqRel) == 0 {
            tokio::spawn(Announcer(Some(self.0.clone())).run(store.clone()));
        }
    }

    /// Passes other processes' notifications on to this one's relays, until the connection breaks.
    pub async fn listen(&self, store: &Store) -> Result<(), crate::Error> {
        let token = self.0.token.to_string();
        let heard = |sender: &str| {
            if sender != token {
                self.0.signal.send_replace(());
            }
        };
        store.listen(&heard).await
    }
}

/// The task that sends notifications. If its runtime ends first, the next commit starts another.
struct Announcer(Option<Arc<Shared>>);

impl Announcer {
    async fn run(mut self, store: Store) {
        while let Some(shared) = &self.0 {
            let covered = shared.unannounced.load(Ordering::Acquire);
            let next = tokio::time::Instant::now() + NOTIFY_SPACING;
            if let Err(error) = store.notify(shared.token).await {
                tracing::debug!(%error, "could not wake relays in other processes");
            }
            tokio::time::sleep_until(next).await;
            if shared.unannounced.fetch_sub(covered, Ordering::AcqRel) == covered {
                self.0 = None;
            }
        }
    }
}

impl Drop for Announcer {
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            shared.unannounced.store(0, Ordering::Release);
        }
    }
}
