//! Cleanup: a relay archives and deletes events, and a consumer deletes its group's inbox rows.

mod policy;
mod published;
mod retention;

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outbox_core::Error;
pub(crate) use policy::{Policy, StoredPolicy};
pub(crate) use published::PublishedEvents;
use published::{Protected, Step};
pub use retention::{Keep, Retention};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::db::{Db, ErrorClass, Micros, Schema};
use crate::group::{GroupRecord, GroupRow, InboxRows};
use crate::telemetry::metrics;
use crate::text;

/// The time between two passes in the background.
const INTERVAL: Duration = Duration::from_secs(60);

/// Batches start small, since rows can be large, and double while they are quick.
const FIRST_BATCH: usize = 50;
const LARGEST_BATCH: usize = 5000;
const QUICK: Duration = Duration::from_millis(250);

/// How often in a row a batch may meet contention before the pass fails.
const RETRIES: usize = 10;

/// The events that one pass of cleanup removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cleaned {
    /// Moved from the outbox to the archive.
    pub archived: u64,
    /// Deleted from either.
    pub deleted: u64,
}

/// What a relay names of the retention. A time that it leaves out stays as it is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NamedRetention {
    pub published: Option<Keep>,
    pub archived: Option<Keep>,
    pub archive: bool,
}

impl NamedRetention {
    pub fn whole(retention: Retention) -> Self {
        Self {
            published: Some(retention.published),
            archived: Some(retention.archived),
            archive: retention.archive,
        }
    }

    fn over(self, stored: Retention) -> Retention {
        Retention {
            published: self.published.unwrap_or(stored.published),
            archived: self.archived.unwrap_or(stored.archived),
            archive: self.archive,
        }
    }
}

/// A relay's cleanup. It stores the policy that the relay names, once, and then follows what is stored.
pub(crate) struct EventCleaner {
    db: Db,
    named: Option<NamedRetention>,
    has_stored: AtomicBool,
    deletes_on_publish: AtomicBool,
}

impl EventCleaner {
    pub fn new(db: Db, named: Option<NamedRetention>) -> Self {
        Self {
            db,
            named,
            has_stored: AtomicBool::new(false),
            deletes_on_publish: AtomicBool::new(false),
        }
    }

    /// As of the last look at the policy.
    pub fn deletes_on_publish(&self) -> bool {
        self.deletes_on_publish.load(Ordering::Relaxed)
    }

    pub async fn policy(&self) -> Result<Option<Policy>, Error> {
        let mut stored = StoredPolicy(&self.db).read().await?;
        if !self.has_stored.load(Ordering::Relaxed) {
            let before = stored.map(|stored| stored.retention);
            let base = before.unwrap_or_default();
            let wanted = Policy {
                retention: self.named.map_or(base, |named| named.over(base)),
                named: self.named.is_some(),
            };
            if stored.is_none() || wanted.named && stored != Some(wanted) {
                StoredPolicy(&self.db).write(wanted).await?;
                stored = StoredPolicy(&self.db).read().await?;
                let before = before.map_or("none".into(), |before| before.to_string());
                let now = stored.unwrap_or(wanted).retention;
                tracing::warn!("the retention of events is now: {now}. It was: {before}");
            }
            self.has_stored.store(true, Ordering::Relaxed);
        }
        let deletes = stored.is_some_and(|stored| stored.retention.deletes_on_publish());
        self.deletes_on_publish.store(deletes, Ordering::Relaxed);
        Ok(stored)
    }

    pub async fn keep_clean(&self) -> Infallible {
        let pass = || async { clean_events(&self.db, self.policy().await?).await };
        repeat(&self.db, pass).await
    }
}

pub(crate) async fn keep_inbox_clean(db: &Db, group: &str) -> Infallible {
    repeat(db, || clean_inbox(db, group, None)).await
}

/// With no time named, it goes by what is stored.
pub(crate) async fn clean_inbox(db: &Db, group: &str, named: Option<Keep>) -> Result<u64, Error> {
    let keep = match (named, GroupRecord(db, group).row().await?) {
        (Some(keep), _) => keep,
        (None, Some(row)) => inbox_age(&row),
        (None, None) if Schema::of(db).format().await?.upgraded => Keep::FOREVER,
        (None, None) => Keep::INBOX,
    };
    in_batches(db, "inbox", keep, |age, size| {
        InboxRows(db, group).clean(age, size)
    })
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

async fn repeat<T, F>(db: &Db, pass: impl Fn() -> F) -> Infallible
where
    F: Future<Output = Result<T, Error>>,
{
    let mut failing = false;
    loop {
        match pass().await {
            Ok(_) if std::mem::take(&mut failing) => tracing::info!("cleanup works again"),
            // The relay or the consumer reports an outage.
            Err(error) if !failing && db.classify(&error) != ErrorClass::Outage => {
                failing = true;
                let reason = text::reason_of(&error);
                tracing::warn!("cleanup failed, and is tried every minute: {reason}");
            }
            _ => {}
        }
        sleep(INTERVAL).await;
    }
}

pub(crate) async fn clean_events(db: &Db, policy: Option<Policy>) -> Result<Cleaned, Error> {
    let Some(Policy { retention, named }) = policy else {
        return Ok(Cleaned::default());
    };
    let protected = &match named {
        true => Protected::default(),
        false => Protected::read(db).await?,
    };
    let clean = |step, kind, keep| {
        in_batches(db, kind, keep, move |age, size| {
            PublishedEvents(db).clean(step, age, protected, size)
        })
    };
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
    cleaned.deleted += clean(Step::DeletePublished, "deleted", direct).await?;
    if direct > published {
        cleaned.archived += clean(Step::Archive, "archived", published).await?;
    }
    cleaned.deleted += clean(Step::DeleteArchived, "deleted", archived).await?;
    Ok(cleaned)
}

/// `batch` takes an age and a size, and gives the rows that it found and those that it removed.
async fn in_batches<F: Future<Output = Result<(usize, u64), Error>>>(
    db: &Db,
    kind: &'static str,
    keep: Keep,
    batch: impl Fn(Duration, usize) -> F,
) -> Result<u64, Error> {
    let Some(age) = keep.age() else {
        return Ok(0);
    };
    // A schema that is newer than this program may hold columns that archiving would drop.
    let service = Schema::of(db).format().await?.service;
    let (start, mut size, mut total) = (Instant::now(), FIRST_BATCH, 0);
    let pauses = backon::ConstantBuilder::new()
        .with_delay(QUICK)
        .with_max_times(RETRIES);
    loop {
        let began = Instant::now();
        // Rows that come of age during the pass are left for the next, so that it ends.
        let (found, removed) = db
            .retry_contention(pauses, || batch(age + start.elapsed(), size))
            .await?;
        metrics::cleaned(&service, kind, removed);
        total += removed;
        if found < size {
            return Ok(total);
        }
        let took = began.elapsed();
        size = if took < QUICK { size * 2 } else { size / 2 }.clamp(FIRST_BATCH, LARGEST_BATCH);
        // Half of the time is left to others.
        sleep(took).await;
    }
}
