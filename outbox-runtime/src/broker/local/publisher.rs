//! Handing an event to the groups of this process, and parking it for the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use outbox_core::__private::store::{Key, NewParked, Store};
use outbox_core::__private::{Envelope, Route, text};
use tokio::time::Instant;

use super::line::Group;
use super::{Local, lock};
use crate::broker::BrokerError;
use crate::broker::transport::{Capacity, Message, PREFETCH, Publisher, Verdict};

/// The handlers of each recorded group, by their routes.
type Recorded = BTreeMap<String, BTreeMap<Route, Vec<String>>>;

pub(super) struct Handing {
    broker: Local,
    source: Store,
    /// With the time at which its reading began.
    recorded: tokio::sync::Mutex<Option<(Instant, Arc<Recorded>)>>,
    /// The names of the groups that were recorded at the last reading.
    names: Mutex<BTreeSet<String>>,
    /// Keeps parking from taking all of the pool.
    parking: tokio::sync::Semaphore,
}

pub(super) fn unreadable(error: outbox_core::Error) -> BrokerError {
    let reason = text::reason(&text::with_causes(&error));
    BrokerError::outage(format!(
        "`local:` cannot use the relay's database: {reason}"
    ))
}

impl Handing {
    pub fn new(broker: Local, source: Store) -> Self {
        let parking = match source.has_one_writer() {
            true => 1,
            false => (source.pool_size() as usize / 3).max(1),
        };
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
        for row in self.source.local_takes().await.map_err(unreadable)? {
            let routes = recorded.entry(row.group).or_default();
            routes
                .entry(row.take.route)
                .or_default()
                .push(row.take.handler);
        }
        *lock(&self.names) = recorded.keys().cloned().collect();
        Ok(latest.insert((began, Arc::new(recorded))).1.clone())
    }

    async fn publish_one(&self, message: &Arc<Message>) -> Result<Verdict, BrokerError> {
        let recorded = self.recorded().await?;
        let aggregate = message.topic.split('.').next().unwrap_or_default();
        let mut takers = BTreeMap::new();
        for (name, (aggregates, group)) in &lock(&self.broker.0).by_name {
            if aggregates.contains(aggregate) || recorded.contains_key(name) {
                takers.insert(name.clone(), Some(group.clone()));
            }
        }
        for (name, routes) in recorded.iter() {
            match routes.keys().any(|route| route.aggregate() == aggregate) {
                true => _ = takers.entry(name.clone()).or_default(),
                false => _ = takers.remove(name),
            }
        }
        if takers.is_empty() {
            return Ok(Verdict::Unrouted);
        }
        let handing = takers.iter().map(|(name, group)| {
            self.hand_over(message, name, group.as_deref(), recorded.get(name))
        });
        let verdicts = try_join_all(handing).await?.into_iter();
        Ok(verdicts.fold(Verdict::Confirmed, |all, next| match next {
            Verdict::Confirmed => all,
            refused => refused,
        }))
    }

    async fn hand_over(
        &self,
        message: &Arc<Message>,
        name: &str,
        here: Option<&Group>,
        routes: Option<&BTreeMap<Route, Vec<String>>>,
    ) -> Result<Verdict, BrokerError> {
        if let Some(group) = here.filter(|group| routes.is_none() || group.has_members()) {
            tokio::select! {
                biased;
                acknowledged = group.push(message) => {
                    let removed = |_| BrokerError::outage("a group was removed while it had messages");
                    return acknowledged.map(|()| Verdict::Confirmed).map_err(removed);
                }
                () = group.deserted(), if routes.is_some() => {}
            }
        }
        let meta = &message.meta;
        let route = Route::of(meta.aggregate_type(), meta.event_type());
        let Some(handlers) = routes.and_then(|routes| routes.get(&route)) else {
            return Ok(Verdict::Confirmed);
        };
        let envelope = Envelope::from(meta);
        if let Err(error) = envelope.read() {
            return Ok(Verdict::Refused(error.to_string()));
        }
        let key = Key {
            aggregate_type: meta.aggregate_type().into(),
            aggregate_id: meta.aggregate_id().into(),
        };
        let parked = [NewParked {
            event_id: meta.event_id(),
            event_type: meta.event_type(),
            envelope: &envelope,
            payload: &message.payload,
            handlers: handlers.iter().map(String::as_str).collect(),
            setback: None,
        }];
        let _turn = self.parking.acquire().await;
        match self.source.park(name, &key, &parked).await {
            Ok(()) => Ok(Verdict::Confirmed),
            // Whatever the cause, holding the key loses nothing, and the event is sent again.
            Err(error) => Ok(Verdict::Refused(format!(
                "it could not be stored for group {name:?}: {}",
                text::with_causes(&error)
            ))),
        }
    }
}

#[async_trait]
impl Publisher for Handing {
    fn capacity(&self) -> Capacity {
        // One to a call, so that a slow handler keeps only its own key waiting.
        Capacity {
            batch: 1,
            batches: PREFETCH.into(),
        }
    }

    async fn publish(&self, batch: &[Arc<Message>]) -> Result<Vec<Verdict>, BrokerError> {
        try_join_all(batch.iter().map(|message| self.publish_one(message))).await
    }

    /// The groups that only this process can give an event to.
    async fn target(&self) -> Option<String> {
        let unrecorded = || {
            let (groups, recorded) = (lock(&self.broker.0), lock(&self.names));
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
        let groups = lock(&self.broker.0);
        let mut groups = groups.by_name.iter();
        let (name, _) = groups.find(|(_, (_, group))| group.keeps_a_relay_waiting())?;
        let reason = format!("events wait for group {name:?}, which has no running consumer");
        Some(BrokerError::busy(reason))
    }

    async fn close(&self) {}
}
