//! Cleanup: a relay archives and deletes events, and a consumer deletes its group's inbox rows.

mod retention;

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outbox_core::__private::store::{
    Chore, GroupRow, Micros, Spared, Store, StoredRetention, Trouble,
};
use outbox_core::__private::text;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::monitor::metrics;
use crate::{Admin, Error};
pub use retention::{Keep, Retention};

/// The time between two passes in the background.
const INTERVAL: Duration = Duration::from_secs(60);

/// Batches start small, since rows can be large, and double while they are quick.
const FIRST_BATCH: usize = 50;
const LARGEST_BATCH: usize = 5000;
const QUICK: Duration = Duration::from_millis(250);

/// How often in a row a batch may meet contention before the pass fails.
const PATIENCE: u32 = 10;

/// The events that one pass of cleanup removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cleaned {
    /// Moved from the outbox to the archive.
    pub archived: u64,
    /// Deleted from either.
    pub deleted: u64,
}

impl Admin {
    /// The policy that the database stores. One that was migrated has none until a relay starts.
    pub async fn retention(&self) -> Result<Option<Retention>, Error> {
        Ok(self.store().retention().await?.map(Retention::of))
    }

    /// One pass of archiving and deleting published events by this policy, which is not stored.
    ///
    /// It never touches a pending event, and any number can run at once.
    pub async fn clean_events(&self, retention: Retention) -> Result<Cleaned, Error> {
        Ok(clean_events(self.store(), Some(retention.to_store(true))).await?)
    }

    /// The same by the stored policy. A relay does this every minute.
    pub async fn clean_events_as_stored(&self) -> Result<Cleaned, Error> {
        self.store().format().await?;
        Ok(clean_events(self.store(), self.store().retention().await?).await?)
    }

    /// One pass of deleting every group's inbox rows of this age, and how many went. The rows of a
    /// parked event stay, and so do all of a hand-made table.
    pub async fn clean_inbox(&self, keep: impl Into<Keep>) -> Result<u64, Error> {
        self.clean_inboxes(Some(keep.into())).await
    }

    /// The same by each group's stored time. A consumer does this every minute for its own group.
    pub async fn clean_inbox_as_stored(&self) -> Result<u64, Error> {
        self.clean_inboxes(None).await
    }

    async fn clean_inboxes(&self, keep: Option<Keep>) -> Result<u64, Error> {
        let store = self.store();
        match store.check_inbox().await {
            Err(outbox_core::Error::HandMadeInbox) => return Ok(0),
            checked => checked?,
        }
        let (mut last, mut deleted) = (String::new(), 0);
        while let Some(group) = store
            .next_inbox_group(&last)
            .await?
            .filter(|next| *next > last)
        {
            deleted += clean_inbox(store, &group, keep).await?;
            last = group;
        }
        Ok(deleted)
    }
}

/// A relay's cleanup. It stores the policy that the relay names, once, and then follows what is stored.
pub(crate) struct EventCleaner {
    store: Store,
    named: Option<Retention>,
    has_stored: AtomicBool,
    deletes_on_publish: AtomicBool,
}

impl EventCleaner {
    pub fn new(store: Store, named: Option<Retention>) -> Self {
        Self {
            store,
            named,
            has_stored: AtomicBool::new(false),
            deletes_on_publish: AtomicBool::new(false),
        }
    }

    /// As of the last look at the policy.
    pub fn deletes_on_publish(&self) -> bool {
        self.deletes_on_publish.load(Ordering::Relaxed)
    }

    pub async fn policy(&self) -> Result<Option<StoredRetention>, outbox_core::Error> {
        let mut stored = self.store.retention().await?;
        if !self.has_stored.load(Ordering::Relaxed) {
            let before = stored.map(|stored| (Retention::of(stored), stored.named));
            let wanted = self.named.unwrap_or_default();
            if before.is_none() || self.named.is_some() && before != Some((wanted, true)) {
                let named = self.named.is_some();
                self.store.store_retention(wanted.to_store(named)).await?;
                stored = self.store.retention().await?;
                let before = before.map_or("none".into(), |(before, _)| before.to_string());
                let now = stored.map_or(wanted, Retention::of);
                tracing::warn!("the retention of events is now: {now}. It was: {before}");
            }
            self.has_stored.store(true, Ordering::Relaxed);
        }
        let deletes = stored.is_some_and(|stored| Retention::of(stored).deletes_on_publish());
        self.deletes_on_publish.store(deletes, Ordering::Relaxed);
        Ok(stored)
    }

    pub async fn keep_clean(&self) -> Infallible {
        let pass = || async { clean_events(&self.store, self.policy().await?).await };
        repeat(&self.store, pass).await
    }
}

pub(crate) async fn keep_inbox_clean(store: &Store, group: &str) -> Infallible {
    repeat(store, || clean_inbox(store, group, None)).await
}

/// With no time named, it goes by what is stored.
async fn clean_inbox(
    store: &Store,
    group: &str,
    named: Option<Keep>,
) -> Result<u64, outbox_core::Error> {
    let keep = match (named, store.group(group).await?) {
        (Some(keep), _) => keep,
        (None, Some(row)) => inbox_age(&row),
        (None, None) if store.format().await?.upgraded => Keep::FOREVER,
        (None, None) => Keep::INBOX,
    };
    work_off(
        store,
        Chore::DeleteInbox { group },
        keep,
        &Spared::default(),
    )
    .await
}

/// What a group was applying when it stopped comes again when it starts, however much later that is.
/// So the rows from shortly before it last caught up stay.
fn inbox_age(group: &GroupRow) -> Keep {
    let Some(keep) = group.keep_inbox else {
        return Keep::FOREVER;
    };
    let behind = group.caught_up_at.map_or(Micros(0), |at| group.now - at);
    keep.max(behind.duration() + keep.min(Duration::from_secs(3600)))
        .into()
}

async fn repeat<T, F>(store: &Store, pass: impl Fn() -> F) -> Infallible
where
    F: Future<Output = Result<T, outbox_core::Error>>,
{
    let mut failing = false;
    loop {
        match pass().await {
            Ok(_) if std::mem::take(&mut failing) => tracing::info!("cleanup works again"),
            // The relay or the consumer reports an outage.
            Err(error) if !failing && store.trouble_in(&error) != Trouble::Outage => {
                failing = true;
                let reason = text::reason(&text::with_causes(&error));
                tracing::warn!("cleanup failed, and is tried every minute: {reason}");
            }
            _ => {}
        }
        sleep(INTERVAL).await;
    }
}

async fn clean_events(
    store: &Store,
    policy: Option<StoredRetention>,
) -> Result<Cleaned, outbox_core::Error> {
    let Some(policy) = policy else {
        return Ok(Cleaned::default());
    };
    let spared = &match policy.named {
        true => Spared::default(),
        false => store.spared(store.format().await?.adopted_through).await?,
    };
    let Retention {
        published,
        archived,
        archive,
    } = Retention::of(policy);
    let mut cleaned = Cleaned::default();
    // What is too old for the archive does not pass through it.
    let direct = if archive {
        published.max(archived)
    } else {
        published
    };
    cleaned.deleted += work_off(store, Chore::DeletePublished, direct, spared).await?;
    if direct > published {
        cleaned.archived += work_off(store, Chore::Archive, published, spared).await?;
    }
    cleaned.deleted += work_off(store, Chore::DeleteArchived, archived, spared).await?;
    Ok(cleaned)
}

async fn work_off(
    store: &Store,
    chore: Chore<'_>,
    keep: Keep,
    spared: &Spared,
) -> Result<u64, outbox_core::Error> {
    let Some(age) = keep.age() else {
        return Ok(0);
    };
    // A schema that is newer than this program may hold columns that archiving would drop.
    let service = store.format().await?.service;
    let (start, mut size, mut removed, mut setbacks) = (Instant::now(), FIRST_BATCH, 0, 0);
    loop {
        let began = Instant::now();
        // Rows that come of age during the pass are left for the next, so that it ends.
        match store
            .clean(chore, age + start.elapsed(), spared, size)
            .await
        {
            Ok(batch) => {
                metrics::cleaned(&service, chore, batch.removed);
                (removed, setbacks) = (removed + batch.removed, 0);
                if batch.found < size {
                    return Ok(removed);
                }
            }
            Err(error)
                if setbacks < PATIENCE && store.trouble_in(&error) == Trouble::Contention =>
            {
                setbacks += 1
            }
            Err(error) => return Err(error),
        }
        let took = began.elapsed();
        size = if took < QUICK { size * 2 } else { size / 2 }.clamp(FIRST_BATCH, LARGEST_BATCH);
        // Half of the time is left to others.
        sleep(took).await;
    }
}
