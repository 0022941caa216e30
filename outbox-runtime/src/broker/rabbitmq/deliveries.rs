//! A member of a group: one connection, with a reader for each of its shards.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{join_all, select_all};
use lapin::Channel;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::link::CLOSE_DEADLINE;
use super::reader::{Prefetch, Reader, ended};
use super::{Link, Topology};
use crate::broker::BrokerError;
use crate::broker::seam::{AskPrefetch, Deliveries, Delivery, Progress, Subscription};
use crate::group::{Shard, Shards};

/// How often the bindings are made again, which also shows that the broker still answers.
const REBIND: Duration = Duration::from_secs(5);

pub(super) struct Member {
    link: Arc<Link>,
    readers: Vec<Reader>,
    prefetch: Prefetch,
    topology: watch::Sender<Topology>,
    /// The channel of the bindings, which must outlive the link's close.
    upkeep: Channel,
    /// Ends only with the reason why the bindings could not be kept.
    binding: Option<AbortOnDropHandle<Result<Infallible, BrokerError>>>,
    has_left: bool,
}

impl Member {
    pub async fn join(
        link: Link,
        topology: Topology,
        group: &Subscription,
    ) -> Result<Self, BrokerError> {
        let link = Arc::new(link);
        let upkeep = link.channel().await?;
        topology.declare(&link, &upkeep).await?;

        let (layout, (topology, wanted)) = (topology.layout.clone(), watch::channel(topology));
        let binding = tokio::spawn(keep_bound(link.clone(), upkeep.clone(), wanted));
        let mut member = Self {
            link,
            readers: Vec::new(),
            prefetch: Prefetch(group.prefetch, Arc::default()),
            topology,
            upkeep,
            binding: Some(AbortOnDropHandle::new(binding)),
            has_left: false,
        };
        for shard in layout
            .shards
            .iter()
            .filter(|shard| group.reads.contains(shard))
        {
            let reader = Reader::open(&member.link, &layout, shard, member.prefetch.clone());
            member.readers.push(reader.await?);
        }
        Ok(member)
    }

    fn shards(&self) -> Shards {
        self.topology.borrow().layout.shards
    }

    /// Dropping lapin's consumer cancels it, which would start the next member while this one still
    /// holds older messages. So it is kept until the channel has closed and returned them.
    fn leave(&mut self) -> impl Future<Output = ()> + use<> {
        let readers = self.readers.iter();
        let readers = Vec::from_iter(readers.map(|it| (it.channel.clone(), it.consumer.clone())));
        let (link, upkeep) = (self.link.clone(), self.upkeep.clone());
        self.has_left = true;
        async move {
            link.gate.leave();
            let open = readers
                .iter()
                .filter(|(channel, _)| channel.status().connected());
            let closing = join_all(open.map(|(channel, _)| channel.close(200, "OK".into())));
            let _ = timeout(CLOSE_DEADLINE, closing).await;
            link.close().await;
            drop((readers, upkeep));
        }
    }
}

async fn keep_bound(
    link: Arc<Link>,
    channel: Channel,
    mut wanted: watch::Receiver<Topology>,
) -> Result<Infallible, BrokerError> {
    loop {
        let changed = timeout(REBIND, wanted.changed()).await;
        let changed = changed.ok().transpose().map_err(|_| ended())?.is_some();
        let topology = wanted.borrow_and_update().clone();
        topology.bind(&link, &channel).await?;
        if changed {
            topology.unbind(&link, &channel).await?;
        }
    }
}

#[async_trait]
impl Deliveries for Member {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        let binding = self.binding.as_mut().ok_or_else(ended)?;
        // The shards take turns.
        let turn = usize::from(self.readers.len() > 1);
        self.readers.rotate_left(turn);
        let reading = async {
            match &mut self.readers[..] {
                [] => std::future::pending().await,
                [only] => only.next().await,
                all => {
                    select_all(all.iter_mut().map(|it| Box::pin(it.next())))
                        .await
                        .0
                }
            }
        };
        tokio::select! {
            biased;
            failed = binding => {
                self.binding = None;
                Err(failed.ok().and_then(Result::err).unwrap_or_else(ended))
            }
            delivery = reading => delivery,
        }
    }

    fn follow(&mut self, group: &Subscription) -> bool {
        let reads = BTreeSet::from_iter(self.readers.iter().map(|reader| reader.shard));
        let topology = Topology::new(&self.topology.borrow().exchange, group);
        (group.shards, &group.reads) == (self.shards(), &reads)
            && topology.is_ok_and(|topology| self.topology.send(topology).is_ok())
    }

    fn progress(&self) -> watch::Receiver<Progress> {
        match (self.shards(), &self.readers[..]) {
            (Shards::ONE, [only]) => only.progress.clone(),
            _ => watch::channel(Progress::Unknown).1,
        }
    }

    fn shard_progress(&self) -> Vec<(Shard, watch::Receiver<Progress>)> {
        let readers = self.readers.iter();
        readers.map(|it| (it.shard, it.progress.clone())).collect()
    }

    fn ask_before_taking_over(&mut self, ask: AskPrefetch) {
        self.prefetch.1.get_or_init(|| ask);
    }

    async fn close(mut self: Box<Self>) {
        self.binding = None;
        self.readers.iter_mut().for_each(|it| it.looking = None);
        let acking = join_all(self.readers.iter().map(|it| it.acks.send(true)));
        let _ = timeout(CLOSE_DEADLINE, acking).await;
        self.leave().await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if !self.has_left
            && self
                .link
                .obstacle()
                .is_none_or(|obstacle| obstacle.is_busy())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.leave());
        }
    }
}
