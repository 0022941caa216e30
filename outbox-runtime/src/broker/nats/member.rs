//! A member of a group: one connection, and readers for each shard whose seat it has.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::link::{Link, lost};
use super::names::Durable;
use super::reader::{Outlet, Reader};
use super::seat::whenever_seated;
use super::{durables, trimming};
use crate::BrokerError;
use crate::broker::seam::{Deliveries, Delivery, PREFETCH_BYTES, Progress, Subscription};
use crate::group::{Shard, Shards};

/// How often the subjects and consumers are declared again, and the stream is trimmed.
pub(super) const UPKEEP: Duration = Duration::from_secs(5);

/// How often the readers' progress is passed on.
const REPORT: Duration = Duration::from_millis(500);

/// One can fail while a group is declared, or a leader elected.
const TRIMS_BEFORE_WARNING: u64 = 3;

const CLOSING: Duration = Duration::from_secs(2);

pub(super) struct Member {
    deliveries: mpsc::Receiver<Delivery>,
    readers: Vec<Arc<Reader>>,
    shards: Shards,
    progress: Vec<(Shard, watch::Receiver<Progress>)>,
    /// Each ends only with the reason why the member cannot go on.
    tasks: JoinSet<Result<Infallible, BrokerError>>,
}

impl Member {
    pub fn join(
        link: Link,
        group: &Subscription,
        replicas: Option<u8>,
    ) -> Result<Self, BrokerError> {
        let (sender, deliveries) = mpsc::channel(group.prefetch.into());
        let outlet = Arc::new(Outlet {
            link,
            deliveries: sender,
            prefetch: group.prefetch.into(),
            bytes: Arc::new(Semaphore::new(PREFETCH_BYTES)),
        });
        let mut member = Self {
            deliveries,
            readers: Vec::new(),
            shards: group.shards,
            progress: Vec::new(),
            tasks: JoinSet::new(),
        };
        for &shard in &group.reads {
            let mut readers = Vec::new();
            for aggregate in &group.aggregates {
                let durable = Durable::new(&group.group, aggregate, group.shards, shard)?;
                readers.push(Arc::new(Reader::new(outlet.clone(), durable, shard)));
            }
            let (outlet, (report, progress)) = (outlet.clone(), watch::channel(Progress::Unknown));
            let seat = (outlet.link.names).reading_seat(&group.group, group.shards, shard);
            member.readers.extend(readers.iter().cloned());
            member.progress.push((shard, progress));
            member.tasks.spawn(async move {
                whenever_seated(&outlet.link, &seat, || read_shard(&readers, &report)).await
            });
        }
        let group = group.clone();
        member.tasks.spawn(async move {
            let (link, seat) = (&outlet.link, outlet.link.names.trimming_seat());
            tokio::select! {
                failure = link.failure() => Err(failure),
                failed = keep_declared(link, &group, replicas) => failed,
                failed = whenever_seated(link, &seat, || keep_trimmed(link)) => failed,
            }
        });
        Ok(member)
    }
}

async fn read_shard(
    readers: &[Arc<Reader>],
    report: &watch::Sender<Progress>,
) -> Result<Infallible, BrokerError> {
    let reporting = async {
        loop {
            sleep(REPORT).await;
            let earliest = readers.iter().map(|it| *it.caught_up.lock()).min();
            report.send_replace((earliest.flatten()).map_or(Progress::Unknown, Progress::CaughtUp));
        }
    };
    tokio::select! {
        Err(failure) = try_join_all(readers.iter().map(|reader| reader.run())) => Err(failure),
        never = reporting => never,
    }
}

/// Two groups that add subjects at once can undo each other's change.
async fn keep_declared(
    link: &Link,
    group: &Subscription,
    replicas: Option<u8>,
) -> Result<Infallible, BrokerError> {
    loop {
        sleep(UPKEEP).await;
        durables::declare(link, group, replicas).await?;
    }
}

async fn keep_trimmed(link: &Link) -> Result<Infallible, BrokerError> {
    let mut failures = 0_u64;
    loop {
        sleep(UPKEEP).await;
        // Another group's trouble must not stop this one.
        let failure = trimming::trim(link).await.err();
        failures = if failure.is_some() { failures + 1 } else { 0 };
        if let Some(failure) = failure.filter(|_| failures == TRIMS_BEFORE_WARNING) {
            tracing::warn!("the NATS stream keeps its acknowledged messages for now: {failure}");
        }
    }
}

#[async_trait]
impl Deliveries for Member {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        tokio::select! {
            biased;
            ended = self.tasks.join_next() => {
                Err(ended.and_then(|it| it.ok()?.err()).unwrap_or_else(|| lost(())))
            }
            Some(delivery) = self.deliveries.recv() => Ok(delivery),
        }
    }

    fn progress(&self) -> watch::Receiver<Progress> {
        match (self.shards, &self.progress[..]) {
            (Shards::ONE, [(_, only)]) => only.clone(),
            _ => watch::channel(Progress::Unknown).1,
        }
    }

    fn shard_progress(&self) -> Vec<(Shard, watch::Receiver<Progress>)> {
        self.progress.clone()
    }

    /// It keeps its seats until the server has its last acknowledgements.
    async fn close(mut self: Box<Self>) {
        join_all(self.readers.iter().map(|reader| reader.finish(CLOSING))).await;
        self.tasks.shutdown().await;
    }
}
