//! One group's unacknowledged messages, and the members that take them.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard, oneshot, watch};

use super::Local;
use crate::broker::seam::{
    Ack, Deliveries, Delivery, Message, Progress, Redeliveries, Subscription,
};
use crate::broker::{BrokerError, Queue};

#[derive(Default)]
pub(super) struct Group {
    line: Mutex<Line>,
    changed: Notify,
    left: Notify,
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
    prefetch: u16,
}

impl Group {
    pub fn push(&self, message: &Arc<Message>) -> oneshot::Receiver<()> {
        let (acknowledge, acknowledged) = oneshot::channel();
        let mut line = self.line.lock();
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

    pub fn queue(&self) -> Queue {
        let line = self.line.lock();
        let prefetched = if line.members > 0 { line.prefetch } else { 0 };
        Queue {
            depth: line.messages.len().saturating_sub(prefetched.into()) as u64,
            consumers: line.members,
            dead_letters: 0,
        }
    }

    pub fn prefetch(&self) -> u16 {
        self.line.lock().prefetch
    }

    pub fn allow(&self, prefetch: u16) {
        let mut line = self.line.lock();
        line.prefetch = line.prefetch.max(prefetch);
    }

    pub fn clear(&self) {
        self.line.lock().messages.clear();
    }

    pub fn has_members(&self) -> bool {
        self.line.lock().members > 0
    }

    /// Whether a relay waits for a member to come.
    pub fn keeps_a_relay_waiting(&self) -> bool {
        let line = self.line.lock();
        line.members == 0 && line.messages.values().any(|(_, relay)| !relay.is_closed())
    }

    /// Ends when the group has no member.
    pub async fn deserted(&self) {
        loop {
            let left = self.left.notified();
            if !self.has_members() {
                return;
            }
            left.await;
        }
    }

    pub fn join(self: Arc<Self>, broker: Local) -> Member {
        self.line.lock().members += 1;
        Member {
            broker,
            group: self,
            turn: None,
            next_number: 0,
        }
    }
}

pub(super) struct Member {
    broker: Local,
    group: Arc<Group>,
    turn: Option<OwnedMutexGuard<()>>,
    /// Every message below this number has been delivered to this member.
    next_number: u64,
}

impl Member {
    fn take(&mut self) -> Option<Delivery> {
        let line = self.group.line.lock();
        let (&number, (message, _)) = line.messages.range(self.next_number..).next()?;
        let prefetch = usize::from(line.prefetch);
        if line.messages.len() > prefetch && line.messages.range(..number).count() >= prefetch {
            return None;
        }
        self.next_number = number + 1;
        Some(Delivery {
            envelope: (&message.meta).into(),
            payload: message.payload.clone(),
            redeliveries: Redeliveries::Unknown,
            shard: Default::default(),
            is_stray: false,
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

    fn follow(&mut self, group: &Subscription) -> bool {
        self.broker.bind(group);
        true
    }

    fn progress(&self) -> watch::Receiver<Progress> {
        watch::channel(Progress::Always).1
    }

    async fn close(self: Box<Self>) {}
}

impl Drop for Member {
    fn drop(&mut self) {
        self.group.line.lock().members -= 1;
        self.group.left.notify_waiters();
    }
}

struct Receipt(Arc<Group>, u64);

#[async_trait]
impl Ack for Receipt {
    async fn ack(self: Box<Self>) {
        if let Some((_, relay)) = self.0.line.lock().messages.remove(&self.1) {
            // A relay that has stopped waiting sends the event again.
            let _ = relay.send(());
        }
        self.0.changed.notify_waiters();
    }
}
