//! Handing an event to the groups of this process, and parking it for the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Local;
use super::line::Group;
use crate::broker::BrokerError;
use crate::broker::seam::{Capacity, Message, PREFETCH, PublishResult, Publisher};
use crate::db::Db;
use crate::group::{Groups, NewParked, ParkedMessages};
use crate::message::{Envelope, Key, Route};
use crate::text;

/// The handlers of each recorded group, by their routes.
type Recorded = BTreeMap<String, BTreeMap<Route, Vec<String>>>;

pub(super) struct LocalPublisher {
    broker: Local,
    source: Db,
    /// With the time at which its reading began.
    recorded: tokio::sync::Mutex<Option<(Instant, Arc<Recorded>)>>,
    /// The names of the groups that were recorded at the last reading.
    names: Mutex<BTreeSet<String>>,
    /// Keeps parking from taking all of the pool.
    parking: tokio::sync::Semaphore,
}

pub(super) fn unreadable(error: outbox_core::Error) -> BrokerError {
    let reason = text::reason_of(&error);
    BrokerError::outage(format!(
        "`local:` cannot use the relay's database: {reason}"
    ))
}

impl LocalPublisher {
    pub fn new(broker: Local, source: Db) -> Self {
        let parking = (source.writers() / 3).max(1);
        Self {
            broker,
            source,
            recorded: Default::default(),
            names: Mutex::default(),
            parking: tokio::sync::Semaphore::new(parking),
        }
    }

    /// As of now or later, so that a group gets whatever is committed after its start. Callers that
    /// wait together share one reading.
    async fn recorded(&self) -> Result<Arc<Recorded>, BrokerError> {
        let asked = Instant::now();
        let mut latest = self.recorded.lock().await;
        if let Some((_, recorded)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(recorded.clone());
        }
        let (began, mut recorded) = (Instant::now(), Recorded::new());
        for (group, entry) in Groups(&self.source)
            .local_handlers()
            .await
            .map_err(unreadable)?
        {
            let routes = recorded.entry(group).or_default();
            routes.entry(entry.route).or_default().push(entry.handler);
        }
        *self.names.lock() = recorded.keys().cloned().collect();
        Ok(latest.insert((began, Arc::new(recorded))).1.clone())
    }

    async fn publish_one(&self, message: &Arc<Message>) -> Result<PublishResult, BrokerError> {
        let recorded = self.recorded().await?;
        let aggregate = message.topic.split('.').next().unwrap_or_default();
        let mut recipients = BTreeMap::new();
        for (name, (aggregates, group)) in &self.broker.0.lock().by_name {
            if aggregates.contains(aggregate) || recorded.contains_key(name) {
                recipients.insert(name.clone(), Some(group.clone()));
            }
        }
        for (name, routes) in recorded.iter() {
            match routes.keys().any(|route| route.aggregate() == aggregate) {
                true => _ = recipients.entry(name.clone()).or_default(),
                false => _ = recipients.remove(name),
            }
        }
        if recipients.is_empty() {
            return Ok(PublishResult::Unrouted);
        }
        let handing = recipients.iter().map(|(name, group)| {
            self.hand_over(message, name, group.as_deref(), recorded.get(name))
        });
        let results = try_join_all(handing).await?.into_iter();
        Ok(
            results.fold(PublishResult::Confirmed, |all, next| match next {
                PublishResult::Confirmed => all,
                refused => refused,
            }),
        )
    }

    async fn hand_over(
        &self,
        message: &Arc<Message>,
        name: &str,
        here: Option<&Group>,
        routes: Option<&BTreeMap<Route, Vec<String>>>,
    ) -> Result<PublishResult, BrokerError> {
        if let Some(group) = here.filter(|group| routes.is_none() || group.has_members()) {
            tokio::select! {
                biased;
                acknowledged = group.push(message) => {
                    let removed = |_| BrokerError::outage("a group was removed while it had messages");
                    return acknowledged.map(|()| PublishResult::Confirmed).map_err(removed);
                }
                () = group.deserted(), if routes.is_some() => {}
            }
        }
        let meta = &message.meta;
        let route = Route::of(meta.aggregate_type(), meta.event_type());
        let Some(handlers) = routes.and_then(|routes| routes.get(&route)) else {
            return Ok(PublishResult::Confirmed);
        };
        let envelope = Envelope::from(meta);
        if let Err(error) = envelope.read() {
            return Ok(PublishResult::Refused(error.to_string()));
        }
        let key = Key::of(meta);
        let parked = [NewParked {
            event_id: meta.event_id(),
            event_type: meta.event_type(),
            envelope: &envelope,
            payload: &message.payload,
            handlers: handlers.iter().map(String::as_str).collect(),
            disposition: None,
        }];
        let _turn = self.parking.acquire().await;
        match ParkedMessages(&self.source, name).park(&key, &parked).await {
            Ok(()) => Ok(PublishResult::Confirmed),
            // Whatever the cause, holding the key loses nothing, and the event is sent again.
            Err(error) => Ok(PublishResult::Refused(format!(
                "it could not be stored for group {name:?}: {}",
                text::with_causes(&error)
            ))),
        }
    }
}

#[async_trait]
impl Publisher for LocalPublisher {
    fn capacity(&self) -> Capacity {
        let groups = self.broker.0.lock();
        let prefetches = groups.by_name.values().map(|(_, group)| group.prefetch());
        // One to a call, so that a slow handler keeps only its own key waiting.
        Capacity {
            batch: 1,
            batches: prefetches.max().unwrap_or(PREFETCH).into(),
        }
    }

    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<PublishResult>, BrokerError> {
        try_join_all(batch.iter().map(|message| self.publish_one(message))).await
    }

    /// The groups that only this process can give an event to.
    async fn target(&self) -> Option<String> {
        let unrecorded = || {
            let (groups, recorded) = (self.broker.0.lock(), self.names.lock());
            let names = groups
                .by_name
                .keys()
                .filter(|name| !recorded.contains(*name));
            Vec::from_iter(names.cloned())
        };
        if !unrecorded().is_empty() {
            self.recorded().await.ok()?;
        }
        Some(format!("the groups {:?} on other databases", unrecorded()))
    }

    fn obstacle(&self) -> Option<BrokerError> {
        let groups = self.broker.0.lock();
        let mut groups = groups.by_name.iter();
        let (name, _) = groups.find(|(_, (_, group))| group.keeps_a_relay_waiting())?;
        let reason = format!("events wait for group {name:?}, which has no running consumer");
        Some(BrokerError::busy(reason))
    }

    async fn close(&self) {}
}
