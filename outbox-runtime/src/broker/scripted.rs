//! A broker for tests: `local:`, which misbehaves as a script says.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::local::Local;
use super::seam::{
    Administer, Capacity, Deliveries, Message, Publish, PublishResult, Publisher, Queue, Subscribe,
    Subscription,
};
use crate::db::Db;
use crate::{Broker, BrokerError};

/// What becomes of one attempt to send an event.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Refuse,
    /// It arrives, and the link breaks before its confirm.
    LoseConfirm,
    /// The link breaks before it arrives.
    LoseMessage,
    /// The same, once [`Scripted::end_stalls`] is called.
    Stall,
    DeliverTwice,
}

#[derive(Clone, Default)]
pub(crate) struct Scripted {
    local: Local,
    /// By payload: the faults that are left, and how often it was sent.
    script: Arc<Mutex<HashMap<Vec<u8>, Attempts>>>,
    stalls_end: CancellationToken,
}

type Attempts = (VecDeque<Fault>, usize);

impl Scripted {
    pub fn broker(&self) -> Broker {
        super::Broker(Arc::new(self.clone()))
    }

    /// Sets what the next attempts at the event with this payload meet.
    pub fn plan(&self, payload: &str, faults: impl IntoIterator<Item = Fault>) {
        self.script.lock().entry(payload.into()).or_default().0 = faults.into_iter().collect();
    }

    pub fn end_stalls(&self) {
        self.stalls_end.cancel();
    }

    pub fn attempts(&self, payload: &str) -> usize {
        self.script
            .lock()
            .get(payload.as_bytes())
            .map_or(0, |(_, sent)| *sent)
    }

    fn next_fault(&self, message: &Message) -> Option<Fault> {
        let mut script = self.script.lock();
        let (faults, sent) = script.entry(message.payload.clone()).or_default();
        *sent += 1;
        faults.pop_front()
    }
}

struct Link(Scripted, Arc<dyn Publisher>);

#[async_trait]
impl Publisher for Link {
    /// One message to a call.
    fn capacity(&self) -> Capacity {
        self.1.capacity()
    }

    async fn target(&self) -> Option<String> {
        None
    }

    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<PublishResult>, BrokerError> {
        let broken = Err(BrokerError::outage("the script cuts the link"));
        match self.0.next_fault(&batch[0]) {
            None => self.1.publish(batch).await,
            Some(Fault::Refuse) => Ok(vec![PublishResult::Refused("the script refuses it".into())]),
            Some(Fault::LoseMessage) => broken,
            Some(Fault::Stall) => {
                self.0.stalls_end.cancelled().await;
                broken
            }
            Some(Fault::LoseConfirm) => self.1.publish(batch).await.and(broken),
            Some(Fault::DeliverTwice) => {
                self.1.publish(batch).await.and(self.1.publish(batch).await)
            }
        }
    }

    fn obstacle(&self) -> Option<BrokerError> {
        None
    }

    async fn close(&self) {}
}

#[async_trait]
impl Publish for Scripted {
    fn destination(&self) -> String {
        "the scripted broker".into()
    }

    async fn publisher(&self, source: &Db) -> Result<Arc<dyn Publisher>, BrokerError> {
        Ok(Arc::new(Link(
            self.clone(),
            self.local.publisher(source).await?,
        )))
    }
}

#[async_trait]
impl Subscribe for Scripted {
    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError> {
        self.local.subscribe(group).await
    }
}

#[async_trait]
impl Administer for Scripted {
    async fn check(&self) -> Result<(), BrokerError> {
        Ok(())
    }

    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError> {
        self.local.declare(group).await
    }

    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError> {
        self.local.queue(group).await
    }

    async fn remove(&self, group: &str) -> Result<(), BrokerError> {
        self.local.remove(group).await
    }
}
