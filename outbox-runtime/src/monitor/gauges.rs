//! Reading the status every few seconds, for the gauges and the dashboard's charts.
//!
//! It needs only the database, so lag stays visible while the broker is down.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use outbox_core::Outbox;
use tokio::time::{Instant, sleep};

use super::metrics;
use crate::{Admin, Error, Status};

pub(crate) const INTERVAL: Duration = Duration::from_secs(5);

/// Fifteen minutes of readings, at the pace of one open dashboard.
const KEPT: usize = 900;

#[derive(Clone)]
pub(crate) struct Gauges {
    pub admin: Admin,
    readings: Arc<Mutex<VecDeque<(Instant, Status)>>>,
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gauges").finish_non_exhaustive()
    }
}

impl Gauges {
    pub fn new(outbox: &Outbox) -> Self {
        Self {
            admin: Admin::new(outbox),
            readings: Arc::default(),
        }
    }

    /// The status, at most a second old.
    pub async fn read(&self) -> Result<Status, Error> {
        let fresh = |(at, _): &&(Instant, Status)| at.elapsed() < Duration::from_secs(1);
        if let Some((_, status)) = self.readings().back().filter(fresh) {
            return Ok(status.clone());
        }
        let status = self.admin.status().await?;
        let mut readings = self.readings();
        if readings.len() == KEPT {
            readings.pop_front();
        }
        readings.push_back((Instant::now(), status.clone()));
        Ok(status)
    }

    /// Oldest first.
    pub fn readings(&self) -> std::sync::MutexGuard<'_, VecDeque<(Instant, Status)>> {
        self.readings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `own_group` is reported even with nothing parked, and `noted` hears how each reading went.
    pub async fn keep(
        &self,
        own_group: Option<&str>,
        noted: impl Fn(&Result<Status, Error>),
    ) -> Infallible {
        let mut groups: BTreeSet<_> = own_group.map(str::to_owned).into_iter().collect();
        // The database's address stands for a service whose name could not be read yet.
        let (mut name, mut was_down) = (self.admin.store().address(), false);
        loop {
            let reading = self.read().await;
            noted(&reading);
            if let Ok(status) = &reading {
                metrics::status(status);
                groups.extend(status.groups.iter().map(|counts| counts.group.clone()));
                for group in &groups {
                    let counts = status.groups.iter().find(|counts| counts.group == *group);
                    metrics::parked(&status.service, group, counts);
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
