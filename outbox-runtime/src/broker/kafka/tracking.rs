//! A member that also watches how far its whole group has come.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use super::deliveries::Member;
use super::groups::Group;
use crate::broker::BrokerError;
use crate::broker::transport::{Deliveries, Delivery, Progress, Subscription};

/// How often a group's progress is looked at.
pub(super) const LOOK: Duration = Duration::from_secs(2);

pub(super) struct Tracking {
    member: Member,
    progress: watch::Receiver<Progress>,
    _watching: AbortOnDropHandle<Infallible>,
}

impl Tracking {
    pub fn new(member: Member, address: &Arc<Address>, group: &Subscription) -> Self {
        let (address, group) = (address.clone(), group.clone());
        let (report, progress) = watch::channel(Progress::Unknown);
        let watching = tokio::spawn(async move {
            loop {
                // The deliveries report an outage.
                let Err(_) = watch_offsets(&address, &group, &report).await;
                sleep(LOOK).await;
            }
        });
        Self {
            member,
            progress,
            _watching: AbortOnDropHandle::new(watching),
        }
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

#[async_trait]
impl Deliveries for Tracking {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        self.member.next().await
    }

    fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.clone()
    }

    async fn close(self: Box<Self>) {
        self.member.close().await;
    }
}
