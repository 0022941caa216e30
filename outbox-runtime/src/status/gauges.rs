//! Reading the status every few seconds, for the gauges and the dashboard's charts.
//!
//! It needs only the database, so lag stays visible while the broker is down.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Status, metrics};
use crate::Error;
use crate::db::Db;

pub(crate) const INTERVAL: Duration = Duration::from_secs(5);

/// Fifteen minutes of readings, at the pace of one open dashboard.
const KEPT: usize = 900;

#[derive(Clone, derive_more::Debug)]
#[debug("Gauges {{ .. }}")]
pub(crate) struct Gauges {
    pub db: Db,
    /// Oldest first.
    pub readings: Arc<Mutex<VecDeque<(Instant, Status)>>>,
}

impl Gauges {
    pub fn new(db: &Db) -> Self {
        Self {
            db: db.clone(),
            readings: Arc::default(),
        }
    }

    /// The status for a page. Counting very many parked messages takes most of a second, so the last
    /// regular reading then serves.
    #[cfg(feature = "dashboard")]
    pub async fn recent(&self) -> Result<Status, Error> {
        let last = self.readings.lock().back().cloned();
        match last.filter(|(at, status)| status.parked > 100_000 && at.elapsed() < 2 * INTERVAL) {
            Some((_, status)) => Ok(status),
            None => self.read().await,
        }
    }

    /// The status, at most a second old.
    pub async fn read(&self) -> Result<Status, Error> {
        let fresh = |(at, _): &&(Instant, Status)| at.elapsed() < Duration::from_secs(1);
        if let Some((_, status)) = self.readings.lock().back().filter(fresh) {
            return Ok(status.clone());
        }
        let status = Status::read(&self.db).await?;
        let mut readings = self.readings.lock();
        if readings.len() == KEPT {
            readings.pop_front();
        }
        readings.push_back((Instant::now(), status.clone()));
        Ok(status)
    }

    /// `own_group` is reported even with nothing parked, and `noted` hears how each reading went.
    pub async fn keep(
        &self,
        own_group: Option<&str>,
        noted: impl Fn(&Result<Status, Error>),
    ) -> Infallible {
        let mut groups: BTreeSet<_> = own_group.map(str::to_owned).into_iter().collect();
        // The database's address stands for a service whose name could not be read yet.
        let (mut name, mut was_down) = (self.db.address(), false);
        loop {
            let reading = self.read().await;
            noted(&reading);
            if let Ok(status) = &reading {
                metrics::status(status);
                groups.extend(status.groups.iter().map(|counts| counts.group.clone()));
                for group in &groups {
                    let counts = status.groups.iter().find(|counts| counts.group == *group);
                    metrics::parked(
                        &status.service,
                        group,
                        counts,
                        counts.is_none() && own_group != Some(group),
                    );
                }
                if was_down {
                    metrics::database_up(&name, true);
                }
                name.clone_from(&status.service);
            }
            was_down = reading.is_err();
            metrics::database_up(&name, !was_down);
            sleep(INTERVAL).await;
        }
    }
}
