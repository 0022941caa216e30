//! Watching how far a whole group has come.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::address::Address;
use super::groups::Group;
use crate::broker::BrokerError;
use crate::broker::seam::{Progress, Subscription};

/// How often a group's progress is looked at.
pub(super) const LOOK: Duration = Duration::from_secs(2);

pub(super) async fn run(
    address: Arc<Address>,
    group: Subscription,
    report: watch::Sender<Progress>,
) {
    loop {
        // The deliveries report an outage.
        let Err(_) = watch_offsets(&address, &group, &report).await;
        sleep(LOOK).await;
    }
}

async fn watch_offsets(
    address: &Arc<Address>,
    group: &Subscription,
    report: &watch::Sender<Progress>,
) -> Result<Infallible, BrokerError> {
    let outside = Group::connect(address, &group.group).await?;
    let mut notes = super::progress::Progress::default();
    loop {
        let now = Instant::now();
        if let Some(caught_up) = notes.observe(now, &outside.spans(group).await?) {
            report.send_replace(Progress::CaughtUp(caught_up));
        }
        sleep(LOOK).await;
    }
}
