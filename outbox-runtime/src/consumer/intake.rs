//! Taking deliveries from the broker, through its outages, for as long as they can be applied.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;

use super::instance::{Instance, READING, Stopping};
use super::message::Message;
use super::sharing::note_stray;
use super::suspicion::Suspicion;
use crate::Part;
use crate::broker::seam::{Deliveries, Delivery, MOST_PREFETCH, Subscription, Transport};
use crate::group::Share;
use crate::task::Backoff;
use crate::telemetry::metrics;

pub(super) const SUBSCRIBING: &str = "subscribing";

/// An instance that has been without its database for this long leaves the deliveries to the others.
const CUT_OFF: Duration = Duration::from_secs(12);

/// A subscription that lasted this long was no part of the outage that ends it.
const STABLE: Duration = Duration::from_secs(5);

/// How long running handlers may take to end before it leaves on purpose. The next member finds the keys of the others locked.
const HAND_OVER: Duration = Duration::from_secs(3);

pub(super) enum Arrival {
    Message(Arc<Message>),
    /// The deliveries so far can no longer be acknowledged, and will come again.
    LinkLost,
    /// The same soon. The answer says that those which were running are acknowledged.
    Leaving(oneshot::Sender<()>),
}

pub(super) struct Intake {
    group: Arc<Instance>,
    transport: Arc<dyn Transport>,
    subscription: Subscription,
    deliveries: Option<Box<dyn Deliveries>>,
    suspicion: Suspicion,
}

impl Intake {
    pub fn new(
        group: Arc<Instance>,
        transport: Arc<dyn Transport>,
        subscription: Subscription,
        deliveries: Option<Box<dyn Deliveries>>,
    ) -> Self {
        Self {
            group,
            transport,
            subscription,
            deliveries,
            suspicion: Suspicion::new(),
        }
    }

    /// Passes deliveries on until the shutdown begins. It stays in the group, so that running
    /// handlers can still acknowledge.
    pub async fn take(self, arrivals: mpsc::Sender<Arrival>) -> Self {
        let stop = self.group.stop.clone();
        let this = Mutex::new(self);
        let pass_on = |_| async { this.lock().await.pass_on(&arrivals).await };
        stop.run_until_cancelled(Backoff::RECONNECT.repeat(pass_on))
            .await;
        this.into_inner()
    }

    /// Hands the group over to its next member.
    pub async fn leave(self) {
        if let Some(deliveries) = self.deliveries {
            deliveries.close().await;
        }
    }

    /// Subscribes if need be, and passes deliveries on until that subscription ends. Gives the pause
    /// before the next, unless it ended so soon that the back-off applies.
    async fn pass_on(&mut self, arrivals: &mpsc::Sender<Arrival>) -> Result<Duration, Interrupted> {
        let group = self.group.clone();
        // No other instance could have these messages, or reach that file.
        let steps_down = !self.transport.is_local() && !group.db().has_one_writer();
        if steps_down && self.deliveries.is_none() {
            group.until_reached(CUT_OFF).await;
        }
        let mut joined = Instant::now();
        let end = tokio::select! {
            ended = self.serve(arrivals, &mut joined) => ended?,
            () = group.until_cut_off(CUT_OFF), if steps_down => {
                tracing::warn!(
                    "group {} has not reached its database for {CUT_OFF:?}, so this instance leaves the deliveries to others until it does",
                    group.name()
                );
                End::Lost
            }
        };
        group.notes.lock().member = None;
        let (answer, settled) = oneshot::channel();
        let arrival = if end == End::Outdated {
            Arrival::Leaving(answer)
        } else {
            Arrival::LinkLost
        };
        arrivals.send(arrival).await.map_err(|_| Interrupted)?;
        if end == End::Outdated {
            let _ = timeout(HAND_OVER, settled).await;
        }
        if let Some(outdated) = self.deliveries.take() {
            outdated.close().await;
        }
        group.notes.lock().reading = Share::default();
        match end {
            End::Outdated => Ok(Duration::ZERO),
            End::Lost => (joined.elapsed() >= STABLE)
                .then_some(Backoff::RECONNECT.first)
                .ok_or(Interrupted),
        }
    }

    /// Ends with the subscription.
    async fn serve(
        &mut self,
        arrivals: &mpsc::Sender<Arrival>,
        joined: &mut Instant,
    ) -> Result<End, Interrupted> {
        let group = &self.group;
        let (mut routes, mut share) = (group.record.watch(), group.share.subscribe());
        routes.mark_changed();
        let deliveries = match &mut self.deliveries {
            Some(deliveries) => deliveries,
            none => {
                if self.transport.has_shards() {
                    // Its prefetch or its queues may have changed.
                    (group.persist(READING, || group.record.fresh_routes()).await)
                        .map_err(|_| Interrupted)?;
                }
                let subscribed = async {
                    self.subscription = begin_reading(group, group.record.subscription().await?);
                    self.transport.subscribe(&self.subscription).await
                };
                let subscribed = subscribed.await;
                group.health.note(Part::Broker, SUBSCRIBING, &subscribed);
                group.notes.lock().has_lost_broker = subscribed.is_err();
                none.insert(subscribed.map_err(|_| Interrupted)?)
            }
        };
        let asked = group.clone();
        deliveries.ask_before_taking_over(Arc::new(move || {
            let group = asked.clone();
            Box::pin(async move {
                Some(
                    group
                        .record
                        .fresh_routes()
                        .await
                        .ok()?
                        .subscription
                        .prefetch,
                )
            })
        }));
        *joined = Instant::now();
        loop {
            tokio::select! {
                taken = take_ready(&mut **deliveries) => match taken {
                    Ok(taken) => {
                        sort(group, (&self.subscription, &mut self.suspicion), taken, arrivals).await.map_err(|_| Interrupted)?;
                        // Those deliveries were passed over, so no later one may follow.
                        if group.record.routes().subscription.shards != self.subscription.shards {
                            return Ok(End::Outdated);
                        }
                        continue;
                    }
                    Err(error) => {
                        group.health.begin(Part::Broker, SUBSCRIBING, &error);
                        group.notes.lock().has_lost_broker = true;
                        self.deliveries = None;
                        return Ok(End::Lost);
                    }
                },
                Ok(()) = routes.changed() => {}
                Ok(()) = share.changed() => {}
            }
            let recorded = routes.borrow().subscription.clone();
            let wanted = Subscription {
                reads: share.borrow().among(recorded.shards),
                ..recorded.clone()
            };
            if wanted != self.subscription && !deliveries.follow(&wanted) {
                return Ok(End::Outdated);
            }
            let notes = &mut *group.notes.lock();
            notes.member = Some((recorded, deliveries.progress()));
            notes.shard_progress = deliveries.shard_progress();
            self.subscription = wanted;
        }
    }
}

/// Adds the shards to read. The instance keeps their leases until it has left them.
fn begin_reading(group: &Instance, mut subscription: Subscription) -> Subscription {
    let mut notes = group.notes.lock();
    subscription.reads = group.share.borrow().among(subscription.shards);
    notes.reading = Share {
        of: subscription.shards,
        shards: subscription.reads.clone(),
    };
    subscription
}

/// Why a subscription ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Lost,
    /// The instance wants another.
    Outdated,
}

/// A subscription could not be made, or did not last.
struct Interrupted;

/// Waits for a delivery, and takes those that are ready behind it. It is safe to cancel.
async fn take_ready(deliveries: &mut dyn Deliveries) -> Result<Vec<Delivery>, crate::BrokerError> {
    let mut taken = vec![deliveries.next().await?];
    while taken.len() < MOST_PREFETCH.into()
        && let Some(next) = deliveries.next().now_or_never()
    {
        taken.push(next?);
    }
    Ok(taken)
}

/// Passes on the deliveries that some handler of the group wants.
async fn sort(
    group: &Instance,
    (subscription, suspicion): (&Subscription, &mut Suspicion),
    deliveries: Vec<Delivery>,
    arrivals: &mpsc::Sender<Arrival>,
) -> Result<(), Stopping> {
    let routes = group
        .persist(READING, || group.record.fresh_routes())
        .await?;
    // A queue that the group has left may lack events.
    if routes.subscription.shards != subscription.shards {
        return Ok(());
    }
    (group.notes.lock().first_delivery).get_or_insert_with(tokio::time::Instant::now);
    for delivery in deliveries {
        if delivery.is_stray {
            note_stray(group, &delivery.envelope);
        }
        let suspect = suspicion.is_suspect(group, delivery.redeliveries).await?;
        let message = Message::new(&group.policy, &routes, delivery, suspect);
        if message.is_unwanted {
            group.notes.lock().unwanted += 1;
            metrics::unwanted(group.name(), 1);
            message.ack().await;
        } else {
            let arrival = Arrival::Message(Arc::new(message));
            arrivals.send(arrival).await.map_err(|_| Stopping)?;
        }
    }
    Ok(())
}
