//! Taking deliveries from the broker, through its outages, and spotting those that may kill us.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{Mutex, mpsc};

use super::instance::{Instance, READING, STARTING, Stopping};
use super::message::Message;
use super::runs::Runs;
use crate::Part;
use crate::broker::seam::{Deliveries, Delivery, PREFETCH, Redeliveries, Subscription, Transport};
use crate::task::Backoff;
use crate::telemetry::metrics;

pub(super) const SUBSCRIBING: &str = "subscribing";

/// A message is a suspect once this many consumers have ended without settling it. One is any deploy.
const SUSPICIOUS: u32 = 2;

/// Where the consumer counts crashes itself, it suspects one prefetch of deliveries within this time.
const CAUTION: Duration = Duration::from_secs(5);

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
    run: Run,
}

/// This run's entry in the group's count of crashes, for a broker that keeps none.
enum Run {
    Uncounted,
    /// The runs before it crashed, so its first deliveries are suspects.
    Cautious {
        left: u16,
        since: Instant,
    },
    Counted,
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
            run: Run::Uncounted,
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
        if !matches!(self.run, Run::Uncounted) {
            // If this is lost, a later run is needlessly cautious.
            let _ = Runs(self.group.db(), self.group.name())
                .set_unfinished(0)
                .await;
        }
    }

    /// Subscribes if need be, and passes deliveries on until that subscription ends. Gives the pause
    /// before the next, unless it ended so soon that the back-off applies.
    async fn pass_on(&mut self, arrivals: &mpsc::Sender<Arrival>) -> Result<Duration, Interrupted> {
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
        let joined = Instant::now();
        group.notes.lock().member = Some((self.subscription.clone(), deliveries.progress()));
        loop {
            tokio::select! {
                taken = take_ready(&mut **deliveries) => match taken {
                    Ok(taken) => sort(group, &mut self.run, taken, arrivals).await.map_err(|_| Interrupted)?,
                    Err(error) => {
                        group.health.begin(Part::Broker, SUBSCRIBING, &error);
                        self.deliveries = None;
                        break;
                    }
                },
                Ok(()) = routes.changed() => {
                    let wanted = routes.borrow().subscription.clone();
                    if wanted != self.subscription && !deliveries.follow(&wanted) {
                        break;
                    }
                    group.notes.lock().member = Some((wanted.clone(), deliveries.progress()));
                    self.subscription = wanted;
                }
            }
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
    run: &mut Run,
    deliveries: Vec<Delivery>,
    arrivals: &mpsc::Sender<Arrival>,
) -> Result<(), Stopping> {
    let routes = group
        .persist(READING, || group.record.fresh_routes())
        .await?;
    for delivery in deliveries {
        let suspect = run.is_suspect(group, delivery.redeliveries).await?;
        let message = Message::new(group, &routes, delivery, suspect);
        if message.is_unwanted() {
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

impl Run {
    async fn is_suspect(
        &mut self,
        group: &Instance,
        redeliveries: Redeliveries,
    ) -> Result<bool, Stopping> {
        if let Redeliveries::Counted(count) = redeliveries {
            return Ok(count >= SUSPICIOUS);
        }
        let runs = Runs(group.db(), group.name());
        if matches!(self, Run::Uncounted) {
            let unfinished = group.persist(STARTING, || runs.begin()).await?;
            *self = match unfinished > SUSPICIOUS.into() {
                true => Run::Cautious {
                    left: PREFETCH,
                    since: Instant::now(),
                },
                false => Run::Counted,
            };
        }
        // What was running at a crash is still pending at its producer, and so among the first to come.
        if let Run::Cautious { left, since } = self {
            if *left > 0 && since.elapsed() < CAUTION {
                *left -= 1;
                return Ok(true);
            }
            group.persist(STARTING, || runs.set_unfinished(1)).await?;
            *self = Run::Counted;
        }
        Ok(false)
    }
}
