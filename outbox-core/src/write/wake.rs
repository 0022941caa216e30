//! Telling relays that a commit stored events, so that they need not wait for their timer.
//!
//! A wake-up is only a hint. Losing one delays events by a poll interval and loses none.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use crate::db::{Db, Sql, db_err};

/// After a notification, the next waits this long for each commit that it covered, within bounds.
/// One costs a third of a small transaction, so above 500 commits a second they thin out.
const PAUSE_PER_COMMIT: Duration = Duration::from_millis(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// By database, so that a relay hears of commits made through another pool in this process.
static WAKERS: Mutex<BTreeMap<String, Weak<Shared>>> = Mutex::new(BTreeMap::new());

/// The wake-ups of one database in this process.
#[derive(Clone)]
pub struct Waker {
    shared: Arc<Shared>,
    /// Counts each [`SoleRelay`]. Another pool may lead to another schema, so it has its own.
    sole_relays: Arc<AtomicUsize>,
    pub(super) reaches_other_processes: bool,
}

struct Shared {
    signal: watch::Sender<()>,
    /// Marks our own notifications, whose commits have woken our relays already.
    token: String,
    /// The statement that sends one, if the database has it.
    notify: Option<Sql>,
    /// Commits that no notification has covered yet. Whoever raises it from 0 starts the sender.
    unannounced: AtomicUsize,
}

/// A relay in this process has every partition, so no other needs to hear of a commit.
pub struct SoleRelay(Arc<AtomicUsize>);

impl Drop for SoleRelay {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Waker {
    pub(crate) fn new(db: &Db) -> Self {
        let mut wakers = WAKERS.lock();
        wakers.retain(|_, waker| waker.strong_count() > 0);
        let known = wakers.entry(db.address()).or_default();
        let shared = known.upgrade().unwrap_or_else(|| {
            let token = Uuid::new_v4().to_string();
            let shared = Arc::new(Shared {
                signal: watch::Sender::new(()),
                notify: db.dialect().ok().and_then(|dialect| dialect.notify(&token)),
                token,
                unannounced: AtomicUsize::new(0),
            });
            *known = Arc::downgrade(&shared);
            shared
        });
        Self {
            shared,
            sole_relays: Arc::default(),
            reaches_other_processes: true,
        }
    }

    /// Changes whenever there may be new pending events.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.shared.signal.subscribe()
    }

    /// Wakes the relays of this process, and of others where the database can reach them.
    pub fn wake(&self, db: &Db) {
        self.shared.signal.send_replace(());
        if self.reaches_other_processes
            && self.sole_relays.load(Ordering::Relaxed) == 0
            && let Some(notify) = &self.shared.notify
            && self.shared.unannounced.fetch_add(1, Ordering::AcqRel) == 0
        {
            tokio::spawn(Announcer(Some(self.shared.clone())).run(db.clone(), notify.clone()));
        }
    }

    /// Stops the notifications for as long as the result is kept.
    pub fn sole_relay(&self) -> SoleRelay {
        self.sole_relays.fetch_add(1, Ordering::Relaxed);
        SoleRelay(self.sole_relays.clone())
    }

    /// Passes other processes' notifications on to this one's relays, until the connection breaks.
    pub async fn listen(&self, db: &Db) -> Result<(), crate::Error> {
        if !self.reaches_other_processes {
            return std::future::pending().await;
        }
        let heard = |sender: &str| {
            if sender != self.shared.token {
                self.shared.signal.send_replace(());
            }
        };
        Ok(db
            .dialect()?
            .listen(db.pool(), &heard)
            .await
            .map_err(db_err)?)
    }
}

/// The task that sends notifications. If its runtime ends first, the next commit starts another.
struct Announcer(Option<Arc<Shared>>);

impl Announcer {
    async fn run(mut self, db: Db, notify: Sql) {
        while let Some(shared) = &self.0 {
            let covered = shared.unannounced.load(Ordering::Acquire);
            let pause = PAUSE_PER_COMMIT * u32::try_from(covered).unwrap_or(u32::MAX);
            let next = tokio::time::Instant::now() + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            if let Err(error) = db.run(notify.clone()).await {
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
