//! Taking deliveries from the broker, through its outages, and spotting those that may kill us.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::group::{Group, READING, STARTING, Stopping};
use super::message::Message;
use crate::Part;
use crate::backoff::Backoff;
use crate::broker::transport::{
    Deliveries, Delivery, PREFETCH, Redeliveries, Subscription, Transport,
};
use crate::monitor::metrics;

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
    group: Arc<Group>,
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
        group: Arc<Group>,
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
    pub async fn take(mut self, arrivals: mpsc::Sender<Arrival>) -> Self {
        let stop = self.group.stop.clone();
        stop.run_until_cancelled(self.pass_on(&arrivals)).await;
        self
    }

    /// Hands the group over to its next member.
    pub async fn leave(self) {
        if let Some(deliveries) = self.deliveries {
            deliveries.close().await;
        }
        if !matches!(self.run, Run::Uncounted) {
            // If this is lost, a later run is needlessly cautious.
            let _ = self
                .group
                .store()
                .set_unfinished_runs(self.group.name(), 0)
                .await;
        }
    }

    async fn pass_on(&mut self, arrivals: &mpsc::Sender<Arrival>) -> Result<(), Stopping> {
        let (mut failures, mut joined) = (0u32, Instant::now());
        let mut routes = self.group.record.watch();
        routes.mark_changed();
        loop {
            self.group.news.lock().member = (self.deliveries.as_ref())
                .map(|deliveries| (self.subscription.clone(), deliveries.progress()));
            let Some(deliveries) = &mut self.deliveries else {
                failures = failures.saturating_add(1);
                tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
                self.subscription = routes.borrow_and_update().subscription.clone();
                let subscribed = self.transport.subscribe(&self.subscription).await;
                self.group
                    .troubles
                    .note(Part::Broker, SUBSCRIBING, &subscribed);
                (self.deliveries, joined) = (subscribed.ok(), Instant::now());
                continue;
            };
            let ended = loop {
                tokio::select! {
                    taken = take_ready(&mut **deliveries) => match taken {
                        Ok(taken) => sort(&self.group, &mut self.run, taken, arrivals).await?,
                        Err(error) => break Some(error),
                    },
                    Ok(()) = routes.changed() => {
                        if routes.borrow().subscription != self.subscription {
                            break None;
                        }
                    }
                }
            };
            if let Some(error) = ended {
                self.group.troubles.begin(Part::Broker, SUBSCRIBING, &error);
                self.deliveries = None;
            } else {
                self.subscription = routes.borrow().subscription.clone();
                if deliveries.follow(&self.subscription) {
                    continue;
                }
            }
            if joined.elapsed() >= STABLE {
                failures = 0;
            }
            arrivals
                .send(Arrival::LinkLost)
                .await
                .map_err(|_| Stopping)?;
            if let Some(outdated) = self.deliveries.take() {
                outdated.close().await;
            }
        }
    }
}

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
    group: &Group,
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
            group.news.lock().unwanted += 1;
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
        group: &Group,
        redeliveries: Redeliveries,
    ) -> Result<bool, Stopping> {
        if let Redeliveries::Counted(count) = redeliveries {
            return Ok(count >= SUSPICIOUS);
        }
        let store = group.store();
        if matches!(self, Run::Uncounted) {
            let unfinished = group
                .persist(STARTING, || store.begin_run(group.name()))
                .await?;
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
            group
                .persist(STARTING, || store.set_unfinished_runs(group.name(), 1))
                .await?;
            *self = Run::Counted;
        }
        Ok(false)
    }
}
