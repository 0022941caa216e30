//! `local:`, the broker inside the process.
//!
//! It stores nothing. An event is confirmed only once every group that takes it has applied it or
//! has it stored for later, so until then the outbox table is its durable copy. The groups are those
//! of this process, and those that are recorded in the relay's database.

mod line;
mod publisher;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use line::Group;
use parking_lot::Mutex;

use super::{BrokerError, Queue};
use crate::broker::seam::{Administer, Deliveries, Publish, Publisher, Subscribe, Subscription};
use crate::db::Db;
use crate::group::Groups;

#[derive(Clone, Default)]
pub(super) struct Local(Arc<Mutex<Members>>);

#[derive(Default)]
struct Members {
    /// Each with the first words of its topics.
    by_name: BTreeMap<String, (BTreeSet<String>, Arc<Group>)>,
    /// The databases of the relays that have started, by their addresses.
    sources: BTreeMap<String, Db>,
}

impl Local {
    fn bind(&self, wanted: &Subscription) -> Arc<Group> {
        let mut groups = self.0.lock();
        let (aggregates, group) = groups.by_name.entry(wanted.group.clone()).or_default();
        aggregates.extend(wanted.aggregates.iter().cloned());
        aggregates.retain(|aggregate| !wanted.retired.contains(aggregate));
        group.allow(wanted.prefetch);
        group.clone()
    }

    /// A relay knows of a group on another database only once that has joined here.
    async fn admit(&self, wanted: &Subscription) -> Result<Arc<Group>, BrokerError> {
        let sources = {
            let groups = self.0.lock();
            match groups.by_name.get(&wanted.group) {
                Some((has, _)) if has.is_superset(&wanted.aggregates) => Vec::new(),
                _ => Vec::from_iter(groups.sources.values().cloned()),
            }
        };
        for source in sources {
            let recorded = Groups(&source)
                .local_handlers()
                .await
                .map_err(publisher::unreadable)?;
            if !recorded.iter().any(|(group, _)| *group == wanted.group) {
                return Err(BrokerError::refusal(format!(
                    "group {:?} joins `local:` after the relay of another database has started, and may have \
                     missed events: start every consumer before the first relay",
                    wanted.group
                )));
            }
        }
        Ok(self.bind(wanted))
    }
}

#[async_trait]
impl Publish for Local {
    fn destination(&self) -> String {
        "local:".into()
    }

    fn routing_remedy(&self, aggregate_type: &str) -> String {
        format!("on this database or in this process, that handles an event of {aggregate_type:?}")
    }

    async fn publisher(&self, source: &Db) -> Result<Arc<dyn Publisher>, BrokerError> {
        self.0
            .lock()
            .sources
            .insert(source.address(), source.clone());
        Ok(Arc::new(publisher::LocalPublisher::new(
            self.clone(),
            source.clone(),
        )))
    }
}

#[async_trait]
impl Subscribe for Local {
    fn is_local(&self) -> bool {
        true
    }

    async fn subscribe(&self, group: &Subscription) -> Result<Box<dyn Deliveries>, BrokerError> {
        Ok(Box::new(self.admit(group).await?.join(self.clone())))
    }
}

#[async_trait]
impl Administer for Local {
    async fn check(&self) -> Result<(), BrokerError> {
        Ok(())
    }

    async fn declare(&self, group: &Subscription) -> Result<(), BrokerError> {
        self.admit(group).await.map(drop)
    }

    async fn queue(&self, group: &str) -> Result<Option<Queue>, BrokerError> {
        Ok(self
            .0
            .lock()
            .by_name
            .get(group)
            .map(|(_, group)| group.queue()))
    }

    async fn remove(&self, group: &str) -> Result<(), BrokerError> {
        if let Some((_, group)) = self.0.lock().by_name.remove(group) {
            group.clear();
        }
        Ok(())
    }
}
