//! Spotting deliveries that may be what kills the process.
//!
//! An instance that shuts down deletes its row. So a row whose heartbeat has stopped is a crash.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::instance::{Instance, READING, Stopping};
use crate::broker::seam::{PREFETCH, Redeliveries};

/// It takes this many crashes in a row. One may have any cause.
const SUSPICIOUS: usize = 2;

/// A running instance's heartbeat moves within this time.
const SILENCE: Duration = Duration::from_secs(5);

/// How long a count of crashes holds for messages that come again.
const MEMORY: Duration = Duration::from_secs(10);

/// Where the broker counts no deliveries, one prefetch of them is suspected within this time.
const CAUTION: Duration = Duration::from_secs(5);

pub(super) struct Suspicion {
    started: Instant,
    /// Whether the group had crashed often enough, and when that was found.
    verdict: Option<(bool, Instant)>,
    suspected: u16,
}

impl Suspicion {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            verdict: None,
            suspected: 0,
        }
    }

    pub async fn is_suspect(
        &mut self,
        group: &Instance,
        redeliveries: Redeliveries,
    ) -> Result<bool, Stopping> {
        let is_stale = match redeliveries {
            Redeliveries::Counted(count) if (count as usize) < SUSPICIOUS => return Ok(false),
            Redeliveries::Counted(_) => self.verdict.is_none_or(|(_, at)| at.elapsed() > MEMORY),
            Redeliveries::Unknown => self.verdict.is_none(),
        };
        if is_stale {
            self.verdict = Some((has_crashed(group, self.started).await?, Instant::now()));
        }
        let Some((true, at)) = self.verdict else {
            return Ok(false);
        };
        // What was running at a crash is among the first to come.
        self.suspected = self.suspected.saturating_add(1);
        Ok(redeliveries != Redeliveries::Unknown
            || self.suspected <= PREFETCH && at.elapsed() < CAUTION)
    }
}

/// Waits until enough of the other instances have shown that they run, or have stayed silent.
///
/// Age alone proves nothing, since an outage stops every heartbeat. But those that were silent before
/// this instance `started` are not watched again, or one that runs only briefly would never get to work.
async fn has_crashed(group: &Instance, started: Instant) -> Result<bool, Stopping> {
    let read = || group.record.table().heartbeats(group.record.instance);
    let mut silent = group.persist(READING, read).await?;
    let (began, long_ago) = (Instant::now(), started.elapsed() + SILENCE);
    if silent.iter().filter(|(_, age)| *age > long_ago).count() >= SUSPICIOUS {
        return Ok(true);
    }
    while silent.len() >= SUSPICIOUS && began.elapsed() < SILENCE {
        sleep(SILENCE / 25).await;
        let now = group.persist(READING, read).await?;
        silent.retain(|(heartbeat, _)| now.iter().any(|(other, _)| other == heartbeat));
    }
    Ok(silent.len() >= SUSPICIOUS)
}
