//! A member of a group, consuming its queue.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::acks::{Acks, Tag};
use super::link::CLOSE_DEADLINE;
use super::progress::{Look, Tracker};
use super::{Link, Topology, topology, wire};
use crate::broker::BrokerError;
use crate::broker::seam::{Deliveries, Delivery, PREFETCH, Progress, Redeliveries, Subscription};

/// How often the bindings are made again, which also shows that the broker still answers.
const REBIND: Duration = Duration::from_secs(5);

/// How often the member looks how far it has come.
const LOOK: Duration = Duration::from_secs(1);

/// How often a member that stands by looks, and so how soon it takes over.
const STANDBY_LOOK: Duration = Duration::from_millis(250);

/// In milliseconds, about 49 days: the longest that Erlang's timers take. When a time-out ends,
/// RabbitMQ 4.3 returns only that one message, and the next member gets later ones first.
const ACK_TIMEOUT: u32 = u32::MAX;

pub(super) struct Member {
    link: Arc<Link>,
    channel: Channel,
    /// Empty while it stands by.
    consumer: watch::Receiver<Option<Consumer>>,
    /// The same, once `next` has seen it.
    stream: Option<Consumer>,
    acks: Arc<Acks>,
    received: Tag,
    /// Each asks for `received`, once no delivery is left to take.
    questions: mpsc::Receiver<oneshot::Sender<Tag>>,
    progress: watch::Receiver<Progress>,
    topology: watch::Sender<Topology>,
    _acking: AbortOnDropHandle<Infallible>,
    /// The channel of the bindings, which must outlive the link's close.
    upkeep: Channel,
    /// Ends only with the reason why the bindings could not be kept, or the queue not be looked at.
    keeping: Option<AbortOnDropHandle<Result<Infallible, BrokerError>>>,
}

impl Member {
    pub async fn join(link: Link, topology: Topology) -> Result<Self, BrokerError> {
        let link = Arc::new(link);
        let upkeep = link.channel().await?;
        topology.declare(&link, &upkeep).await?;

        let channel = link.channel().await?;
        let limiting = channel.basic_qos(PREFETCH, Default::default());
        link.ask("set the prefetch", limiting).await?;
        let (subscribed, consumer) = watch::channel(None);
        let watcher = Watcher {
            link: link.clone(),
            channel: channel.clone(),
            queue: topology.queue.clone(),
            subscribed,
        };
        let first = watcher.look().await?;

        let acks = Acks::new(channel.clone());
        let (topology, wanted) = watch::channel(topology);
        let ((ask, questions), (report, progress)) =
            (mpsc::channel(1), watch::channel(Progress::Unknown));
        let rebinding = keep_bound(link.clone(), upkeep.clone(), wanted);
        let looking = watcher.keep_looking(first, acks.clone(), ask, report);
        let keeping = tokio::spawn(async {
            tokio::select! {
                failed = rebinding => failed,
                failed = looking => failed,
            }
        });
        let sender = acks.clone();
        let acking = tokio::spawn(async move { sender.keep_sending().await });
        Ok(Self {
            acks,
            _acking: AbortOnDropHandle::new(acking),
            received: 0,
            questions,
            progress,
            topology,
            link,
            channel,
            consumer,
            stream: None,
            upkeep,
            keeping: Some(AbortOnDropHandle::new(keeping)),
        })
    }

    /// Dropping lapin's consumer cancels it, which would start the next member while this one still
    /// holds older messages. So it is kept until the channel has closed and returned them.
    fn leave(&self) -> impl Future<Output = ()> + use<> {
        let (link, channel) = (self.link.clone(), self.channel.clone());
        let kept = (self.consumer.clone(), self.upkeep.clone());
        async move {
            link.gate.leave();
            let _ = timeout(CLOSE_DEADLINE, channel.close(200, "OK".into())).await;
            link.close().await;
            drop(kept);
        }
    }
}

fn ended() -> BrokerError {
    BrokerError::outage("the group's queue was deleted, or its channel closed")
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

/// Looks at the queue, and subscribes once it has no consumer.
///
/// RabbitMQ neither tells a subscriber whether it is the active one, nor always counts those that wait.
/// A member that waited inside the broker would take a queue whose messages another holds for an empty
/// one, so it stands by outside. If two subscribe at once, the queue still serves only one.
struct Watcher {
    link: Arc<Link>,
    /// That of the deliveries, so those that were sent before an answer arrive first.
    channel: Channel,
    queue: ShortString,
    subscribed: watch::Sender<Option<Consumer>>,
}

impl Watcher {
    /// What was received is left for the caller to fill in.
    async fn look(&self) -> Result<Look, BrokerError> {
        let (at, is_subscribed) = (Instant::now(), self.subscribed.borrow().is_some());
        let found = topology::look_at(&self.link, &self.channel, self.queue.clone()).await?;
        let found = found.ok_or_else(ended)?;
        if !is_subscribed && found.consumer_count() == 0 {
            let mut arguments = FieldTable::default();
            arguments.insert("x-consumer-timeout".into(), i64::from(ACK_TIMEOUT).into());
            let consuming = (self.channel).basic_consume(
                self.queue.clone(),
                "".into(),
                Default::default(),
                arguments,
            );
            let consumer = self
                .link
                .ask("consume the group's queue", consuming)
                .await?;
            self.subscribed.send_replace(Some(consumer));
        }
        let waiting = found.message_count().into();
        Ok(Look {
            at,
            waiting,
            is_subscribed,
            received: 0,
            received_at: at,
        })
    }

    async fn keep_looking(
        self,
        mut earlier: Look,
        acks: Arc<Acks>,
        ask: mpsc::Sender<oneshot::Sender<Tag>>,
        report: watch::Sender<Progress>,
    ) -> Result<Infallible, BrokerError> {
        let mut tracker = Tracker::new(earlier.at);
        loop {
            sleep(if earlier.is_subscribed {
                LOOK
            } else {
                STANDBY_LOOK
            })
            .await;
            // Deliveries can still be inside the broker when it answers, so a look counts after the next.
            let mut look = std::mem::replace(&mut earlier, self.look().await?);
            let (answer, received) = oneshot::channel();
            ask.send(answer).await.map_err(|_| ended())?;
            (look.received, look.received_at) =
                (received.await.map_err(|_| ended())?, Instant::now());
            report.send_replace(tracker.observe(look, acks.first_open()));
        }
    }
}

#[async_trait]
impl Deliveries for Member {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        let keeping = self.keeping.as_mut().ok_or_else(ended)?;
        let delivery = loop {
            if self.stream.is_none() {
                self.stream = self.consumer.borrow_and_update().clone();
            }
            let (is_subscribed, next) = (
                self.stream.is_some(),
                OptionFuture::from(self.stream.as_mut().map(Consumer::next)),
            );
            tokio::select! {
                biased;
                failed = &mut *keeping => {
                    self.keeping = None;
                    return Err(failed.ok().and_then(Result::err).unwrap_or_else(ended));
                }
                Some(delivery) = next => break delivery,
                Ok(()) = self.consumer.changed(), if !is_subscribed => {}
                Some(answer) = self.questions.recv() => {
                    let _ = answer.send(self.received);
                }
            }
        };
        let delivery = delivery
            .ok_or_else(|| self.link.obstacle().unwrap_or_else(ended))?
            .map_err(|error| self.link.explain("consume", &error))?;
        self.received = delivery.delivery_tag;
        let earlier = delivery
            .redelivered
            .then(|| wire::earlier_deliveries(&delivery.properties).unwrap_or(1));
        Ok(Delivery {
            envelope: wire::envelope(&delivery.properties),
            ack: (self.acks).receipt(
                delivery.delivery_tag,
                self.link.gate.room_of(&delivery.data),
            ),
            payload: delivery.data,
            redeliveries: Redeliveries::Counted(earlier.unwrap_or(0)),
        })
    }

    fn follow(&mut self, group: &Subscription) -> bool {
        let topology = Topology::new(&self.topology.borrow().exchange, group);
        topology.is_ok_and(|topology| self.topology.send(topology).is_ok())
    }

    fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.clone()
    }

    async fn close(mut self: Box<Self>) {
        self.keeping = None;
        let _ = timeout(CLOSE_DEADLINE, self.acks.send(true)).await;
        self.leave().await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.channel.status().connected()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.leave());
        }
    }
}
