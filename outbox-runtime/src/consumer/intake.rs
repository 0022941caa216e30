//! Taking deliveries from the broker, through its outages, for as long as they can be applied.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{Mutex, mpsc};

use super::instance::{Instance, READING, Stopping};
use super::message::Message;
use super::suspicion::Suspicion;
use crate::Part;
use crate::broker::seam::{Deliveries, Delivery, PREFETCH, Subscription, Transport};
use crate::task::Backoff;
use crate::telemetry::metrics;

pub(super) const SUBSCRIBING: &str = "subscribing";

/// An instance that has been without its database for this long leaves the deliveries to the others.
const CUT_OFF: Duration = Duration::from_secs(12);

/// A subscription that lasted this long was no part of the outage that ends it.
const STABLE: Duration = Duration::from_secs(5);

pub(super) enum Arrival {
    Message(Arc<Message>),
    /// The deliveries so far can no longer be acknowledged, and will come again.
    LinkLost,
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
        tokio::select! {
            ended = self.serve(arrivals, &mut joined) => ended?,
            () = group.until_cut_off(CUT_OFF), if steps_down => tracing::warn!(
                "group {} has not reached its database for {CUT_OFF:?}, so this instance leaves the deliveries to others until it does",
                group.name()
            ),
        }
        group.notes.lock().member = None;
        arrivals
            .send(Arrival::LinkLost)
            .await
            .map_err(|_| Interrupted)?;
        if let Some(outdated) = self.deliveries.take() {
            outdated.close().await;
        }
        (joined.elapsed() >= STABLE)
            .then_some(Backoff::RECONNECT.first)
            .ok_or(Interrupted)
    }

    /// Ends with the subscription.
    async fn serve(
        &mut self,
        arrivals: &mpsc::Sender<Arrival>,
        joined: &mut Instant,
    ) -> Result<(), Interrupted> {
        let (group, mut routes) = (&*self.group, self.group.record.watch());
        routes.mark_changed();
        let deliveries = match &mut self.deliveries {
            Some(deliveries) => deliveries,
            none => {
                self.subscription = routes.borrow_and_update().subscription.clone();
                let subscribed = self.transport.subscribe(&self.subscription).await;
                group.health.note(Part::Broker, SUBSCRIBING, &subscribed);
                none.insert(subscribed.map_err(|_| Interrupted)?)
            }
        };
        *joined = Instant::now();
        group.notes.lock().member = Some((self.subscription.clone(), deliveries.progress()));
        loop {
            tokio::select! {
                taken = take_ready(&mut **deliveries) => match taken {
                    Ok(taken) => sort(group, &mut self.suspicion, taken, arrivals).await.map_err(|_| Interrupted)?,
                    Err(error) => {
                        group.health.begin(Part::Broker, SUBSCRIBING, &error);
                        self.deliveries = None;
                        return Ok(());
                    }
                },
                Ok(()) = routes.changed() => {
                    let wanted = routes.borrow().subscription.clone();
                    if wanted != self.subscription && !deliveries.follow(&wanted) {
                        return Ok(());
                    }
                    group.notes.lock().member = Some((wanted.clone(), deliveries.progress()));
                    self.subscription = wanted;
                }
            }
        }
    }
}

/// A subscription could not be made, or did not last.
struct Interrupted;

/// Waits for a delivery, and takes those that are ready behind it. It is safe to cancel.
async fn take_ready(deliveries: &mut dyn Deliveries) -> Result<Vec<Delivery>, crate::BrokerError> {
    let mut taken = vec![deliveries.next().await?];
    while taken.len() < PREFETCH.into()
        && let Some(next) = deliveries.next().now_or_never()
    {
        taken.push(next?);
    }
    Ok(taken)
}

/// Passes on the deliveries that some handler of the group wants.
async fn sort(
    group: &Instance,
    suspicion: &mut Suspicion,
    deliveries: Vec<Delivery>,
    arrivals: &mpsc::Sender<Arrival>,
) -> Result<(), Stopping> {
    let routes = group
        .persist(READING, || group.record.fresh_routes())
        .await?;
    (group.notes.lock().first_delivery).get_or_insert_with(tokio::time::Instant::now);
    for delivery in deliveries {
        let suspect = suspicion.is_suspect(group, delivery.redeliveries).await?;
        let message = Message::new(group, &routes, delivery, suspect);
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
