//! Reading one of a group's queues, or standing by for it.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::acks::{Acks, Tag};
use super::progress::{Look, Tracker};
use super::shards::Layout;
use super::{Link, topology, wire};
use crate::broker::BrokerError;
use crate::broker::seam::{AskPrefetch, Delivery, Progress, Redeliveries};
use crate::group::{Shard, Shards};

/// How often the member looks how far it has come.
const LOOK: Duration = Duration::from_secs(1);

/// How often a member that stands by looks, and so how soon it takes over.
const STANDBY_LOOK: Duration = Duration::from_millis(250);

/// In milliseconds, about 49 days: the longest that Erlang's timers take. When a time-out ends,
/// RabbitMQ 4.3 returns only that one message, and the next member gets later ones first.
const ACK_TIMEOUT: u32 = u32::MAX;

/// The group's prefetch: as it was when the member joined, until there is a way to ask.
#[derive(Clone)]
pub(super) struct Prefetch(pub u16, pub Arc<OnceLock<AskPrefetch>>);

impl Prefetch {
    async fn now(&self) -> Option<u16> {
        match self.1.get() {
            Some(ask) => ask().await,
            None => Some(self.0),
        }
    }
}

pub(super) struct Reader {
    link: Arc<Link>,
    pub shard: Shard,
    shards: Shards,
    pub channel: Channel,
    /// Empty while it stands by.
    pub consumer: watch::Receiver<Option<Consumer>>,
    /// The same, once `next` has seen it.
    stream: Option<Consumer>,
    pub acks: Arc<Acks>,
    received: Tag,
    /// Each asks for `received`, once no delivery is left to take.
    questions: mpsc::Receiver<oneshot::Sender<Tag>>,
    pub progress: watch::Receiver<Progress>,
    _acking: AbortOnDropHandle<Infallible>,
    /// Ends only with the reason why the queue could not be looked at.
    pub looking: Option<AbortOnDropHandle<Result<Infallible, BrokerError>>>,
}

impl Reader {
    pub async fn open(
        link: &Arc<Link>,
        layout: &Layout,
        shard: Shard,
        prefetch: Prefetch,
    ) -> Result<Self, BrokerError> {
        let channel = link.channel().await?;
        let (subscribed, consumer) = watch::channel(None);
        let watcher = Watcher {
            link: link.clone(),
            channel: channel.clone(),
            queue: layout.queues[usize::from(shard.0)].clone(),
            subscribed,
            prefetch,
        };
        // Among several, one's deliveries could fill the gate and keep the next one's answers back.
        // So those subscribe at their next look, once someone takes deliveries.
        let first = watcher.look(layout.shards == Shards::ONE).await?;

        let acks = Acks::new(channel.clone());
        let ((ask, questions), (report, progress)) =
            (mpsc::channel(1), watch::channel(Progress::Unknown));
        let looking = tokio::spawn(watcher.keep_looking(first, acks.clone(), ask, report));
        let sender = acks.clone();
        let acking = tokio::spawn(async move { sender.keep_sending().await });
        Ok(Self {
            link: link.clone(),
            shard,
            shards: layout.shards,
            channel,
            consumer,
            stream: None,
            acks,
            received: 0,
            questions,
            progress,
            _acking: AbortOnDropHandle::new(acking),
            looking: Some(AbortOnDropHandle::new(looking)),
        })
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Result<Delivery, BrokerError> {
        let looking = self.looking.as_mut().ok_or_else(ended)?;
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
                failed = &mut *looking => {
                    self.looking = None;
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
        let envelope = wire::envelope(&delivery.properties);
        let place = || {
            wire::checked_partition(&delivery.properties, &envelope)
                .map(|it| Layout::shard_of(self.shards, it))
        };
        Ok(Delivery {
            is_stray: self.shards != Shards::ONE && place() != Some(self.shard),
            shard: self.shard,
            envelope,
            ack: (self.acks).receipt(
                delivery.delivery_tag,
                self.link.gate.room_of(&delivery.data),
            ),
            payload: delivery.data,
            redeliveries: Redeliveries::Counted(earlier.unwrap_or(0)),
        })
    }
}

pub(super) fn ended() -> BrokerError {
    BrokerError::outage("the group's queue was deleted, or its channel closed")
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
    prefetch: Prefetch,
}

impl Watcher {
    /// What was received is left for the caller to fill in.
    async fn look(&self, may_subscribe: bool) -> Result<Look, BrokerError> {
        let (at, is_subscribed) = (Instant::now(), self.subscribed.borrow().is_some());
        let found = topology::look_at(&self.link, &self.channel, self.queue.clone()).await?;
        let found = found.ok_or_else(ended)?;
        if may_subscribe
            && !is_subscribed
            && found.consumer_count() == 0
            && let Some(prefetch) = self.prefetch.now().await
        {
            let limiting = self.channel.basic_qos(prefetch, Default::default());
            self.link.ask("set the prefetch", limiting).await?;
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
            let mut look = std::mem::replace(&mut earlier, self.look(true).await?);
            let (answer, received) = oneshot::channel();
            ask.send(answer).await.map_err(|_| ended())?;
            (look.received, look.received_at) =
                (received.await.map_err(|_| ended())?, Instant::now());
            report.send_replace(tracker.observe(look, acks.first_open()));
        }
    }
}
