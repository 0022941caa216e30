//! `local:`, the broker inside the process.
//!
//! It stores nothing. An event is confirmed only once every group that takes it has applied or
//! parked it, so until then the outbox table is its durable copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use tokio::sync::{Notify, OwnedMutexGuard, oneshot};

use super::transport::{
    Ack, Capacity, Deliveries, Delivery, Message, PREFETCH, Publisher, Redeliveries, Subscription,
    Transport, Verdict,
};
use super::{BrokerError, Queue};

#[derive(Clone, Default)]
pub(super) struct Local(Arc<Mutex<Groups>>);

#[derive(Default)]
struct Groups {
    by_name: BTreeMap<String, (BTreeSet<String>, Arc<Group>)>,
    relay_started: bool,
}

#[derive(Default)]
struct Group {
    line: Mutex<Line>,
    changed: Notify,
    /// Held by the one member that gets deliveries.
    turn: Arc<tokio::sync::Mutex<()>>,
}

/// The unacknowledged messages, numbered as they came. Each stands for a waiting relay's call, so
/// the relays' capacity bounds it.
#[derive(Default)]
struct Line {
    messages: BTreeMap<u64, (Arc<Message>, oneshot::Sender<()>)>,
    next_number: u64,
    members: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Local {
    fn group(&self, wanted: &Subscription) -> Result<Arc<Group>, BrokerError> {
        let mut groups = lock(&self.0);
        let known = groups.by_name.get(&wanted.group);
        if groups.relay_started
            && !known.is_some_and(|(has, _)| has.is_superset(&wanted.aggregates))
        {
            return Err(BrokerError::refusal(format!(
                "group {:?} joins `local:` after a relay has started, and may have missed events: \
                 start every consumer before the first relay",
                wanted.group
            )));
        }
        let (aggregates, group) = groups.by_name.entry(wanted.group.clone()).or_default();
        aggregates.extend(wanted.aggregates.iter().cloned());
        Ok(group.clone())
    }

    /// Queues the message for each group that takes it, and gives their future acknowledgements.
    fn route(&self, message: &Arc<Message>) -> Vec<oneshot::Receiver<()>> {
        let aggregate = message.topic.split('.').next().unwrap_or_default();
        let groups = lock(&self.0);
        let takers = groups.by_name.values();
        takers
            .filter(|(aggregates, _)| aggregates.contains(aggregate))
            .map(|(_, group)| group.push(message))
            .collect()
    }
}

impl Group {
    fn push(&self, message: &Arc<Message>) -> oneshot::Receiver<()> {
        let (acknowledge, acknowledged) = oneshot::channel();
        let mut line = lock(&self.line);
        if line.members == 0 {
            // What stopped relays left behind is still pending in their tables.
            line.messages.retain(|_, (_, relay)| !relay.is_closed());
        }
        let number = line.next_number;
        line.next_number += 1;
        line.messages.insert(number, (message.clone(), acknowledge));
        self.changed.notify_waiters();
        acknowledged
    }
}

#[async_trait]
impl Transport for Local {
    fn destination(&self) -> String {
        "local:".into()
    }

    fn routing_remedy(&self, aggregate_type: &str) -> String {
        format!("in this process and before the relay, that handles an event of {aggregate_type:?}")
    }

    async fn check(&self) -> Result<(), BrokerError> {
        Ok(())
    }

    async fn publisher(&self) -> Result<Arc<dyn Publisher>, BrokerError> {
        lock(&self.0).relay_started = true;
        Ok(Arc::new(self.clone()))
    }

    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError> {
        self.group(group).map(drop)
    }

    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError> {
        Ok(lock(&self.0).by_name.get(group).map(|(_, group)| {
            let line = lock(&group.line);
            let prefetched = if line.members > 0 { PREFETCH } else { 0 };
            Queue {
                depth: line.messages.len().saturating_sub(prefetched.into()) as u64,
                consumers: line.members,
            }
        }))
    }

    async fn remove(&self, group: &str) -> Result<(), BrokerError> {
        if let Some((_, group)) = lock(&self.0).by_name.remove(group) {
            lock(&group.line).messages.clear();
        }
        Ok(())
    }

    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError> {
        let group = self.group(group)?;
        lock(&group.line).members += 1;
        Ok(Box::new(Member {
            group,
            turn: None,
            next_number: 0,
        }))
    }
}

#[async_trait]
impl Publisher for Local {
    fn capacity(&self) -> Capacity {
        // One to a call, so that a slow handler keeps only its own key waiting.
        Capacity {
            batch: 1,
            batches: PREFETCH.into(),
        }
    }

    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<Verdict>, BrokerError> {
        let mut verdicts = Vec::with_capacity(batch.len());
        for message in batch {
            let takers = self.route(message);
            verdicts.push(if takers.is_empty() {
                Verdict::Unrouted
            } else {
                Verdict::Confirmed
            });
            for acknowledged in takers {
                let removed = |_| BrokerError::outage("a group was removed while it had messages");
                acknowledged.await.map_err(removed)?;
            }
        }
        Ok(verdicts)
    }

    fn obstacle(&self) -> Option<BrokerError> {
        let groups = lock(&self.0);
        let (name, _) = groups.by_name.iter().find(|(_, (_, group))| {
            let line = lock(&group.line);
            line.members == 0 && line.messages.values().any(|(_, relay)| !relay.is_closed())
        })?;
        let reason = format!("events wait for group {name:?}, which has no running consumer");
        Some(BrokerError::busy(reason))
    }

    async fn close(&self) {}
}

struct Member {
    group: Arc<Group>,
    turn: Option<OwnedMutexGuard<()>>,
    /// Every message below this number has been delivered to this member.
    next_number: u64,
}

impl Member {
    fn take(&mut self) -> Option<Delivery> {
        let line = lock(&self.group.line);
        let (&number, (message, _)) = line.messages.range(self.next_number..).next()?;
        if line.messages.range(..number).count() >= PREFETCH.into() {
            return None;
        }
        self.next_number = number + 1;
        Some(Delivery {
            envelope: (&message.meta).into(),
            payload: message.payload.clone(),
            redeliveries: Redeliveries::Unknown,
            ack: Box::new(Receipt(self.group.clone(), number)),
        })
    }
}

#[async_trait]
impl Deliveries for Member {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        let group = self.group.clone();
        if self.turn.is_none() {
            self.turn = Some(group.turn.clone().lock_owned().await);
        }
        loop {
            let changed = group.changed.notified();
            match self.take() {
                Some(delivery) => return Ok(delivery),
                None => changed.await,
            }
        }
    }

    async fn close(self: Box<Self>) {}
}

impl Drop for Member {
    fn drop(&mut self) {
        lock(&self.group.line).members -= 1;
    }
}

struct Receipt(Arc<Group>, u64);

#[async_trait]
impl Ack for Receipt {
    async fn ack(self: Box<Self>) {
        if let Some((_, relay)) = lock(&self.0.line).messages.remove(&self.1) {
            // A relay that has stopped waiting sends the event again.
            let _ = relay.send(());
        }
        self.0.changed.notify_waiters();
    }
}
