//! Cleanup: a relay archives and deletes events, and a consumer deletes its group's inbox rows.

mod retention;

use std::convert::Infallible;
use std::time::Duration;

use outbox_core::__private::store::{Chore, Store, Trouble};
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
    /// One pass of archiving and deleting published events. A relay does this every minute.
    ///
    /// It never touches a pending event, and any number can run at once.
    pub async fn clean_events(&self, retention: Retention) -> Result<Cleaned, Error> {
        Ok(clean_events(self.store(), retention).await?)
    }

    /// One pass of deleting the inbox rows of every group, and how many went. A consumer does this
    /// every minute for its own group. The rows of a parked event stay, and so do all of a hand-made table.
    pub async fn clean_inbox(&self, keep: impl Into<Keep>) -> Result<u64, Error> {
        let (store, keep) = (self.store(), keep.into());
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
            deleted += work_off(store, Chore::DeleteInbox { group: &group }, keep).await?;
            last = group;
        }
        Ok(deleted)
    }
}

pub(crate) async fn keep_events_clean(store: &Store, retention: Retention) -> Infallible {
    repeat(store, || clean_events(store, retention)).await
}

pub(crate) async fn keep_inbox_clean(store: &Store, group: &str, keep: Keep) -> Infallible {
    repeat(store, || {
        work_off(store, Chore::DeleteInbox { group }, keep)
    })
    .await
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

async fn clean_events(store: &Store, retention: Retention) -> Result<Cleaned, outbox_core::Error> {
    let Retention {
        published,
        archived,
        archive,
    } = retention;
    let mut cleaned = Cleaned::default();
    // What is too old for the archive does not pass through it.
    let direct = if archive {
        published.max(archived)
    } else {
        published
    };
    cleaned.deleted += work_off(store, Chore::DeletePublished, direct).await?;
    if direct > published {
        cleaned.archived += work_off(store, Chore::Archive, published).await?;
    }
    cleaned.deleted += work_off(store, Chore::DeleteArchived, archived).await?;
    Ok(cleaned)
}

async fn work_off(store: &Store, chore: Chore<'_>, keep: Keep) -> Result<u64, outbox_core::Error> {
    let Some(age) = keep.age() else {
        return Ok(0);
    };
    // A schema that is newer than this program may hold columns that archiving would drop.
    let service = store.service().await?;
    let (start, mut size, mut removed, mut setbacks) = (Instant::now(), FIRST_BATCH, 0, 0);
    loop {
        let began = Instant::now();
        // Rows that come of age during the pass are left for the next, so that it ends.
        match store.clean(chore, age + start.elapsed(), size).await {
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
