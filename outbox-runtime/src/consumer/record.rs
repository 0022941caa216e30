//! This instance's part in the group's record: entering it, following it, and retiring handlers.

use std::collections::BTreeMap;
use std::sync::Arc;

use outbox_core::__private::store::{Enrolment, Roster, Store, Take};
use outbox_core::{Error, Handlers};
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

use super::routes::Routes;
use crate::{Broker, Keep};

pub(super) struct Record {
    store: Store,
    broker: Broker,
    group: String,
    pub instance: Uuid,
    handlers: Handlers,
    /// Each with its aggregate type and event type.
    takes: Vec<(Take, &'static str, &'static str)>,
    /// The names to retire once no running instance has them.
    retiring: Vec<String>,
    /// The inbox's time as this instance names it, until that is stored. The lock orders the readings.
    keep_inbox: Mutex<Option<Keep>>,
    routes: watch::Sender<Arc<Routes>>,
}

impl Record {
    pub fn new(
        (store, broker): (&Store, &Broker),
        group: &str,
        handlers: &Handlers,
        retiring: Vec<String>,
        keep_inbox: Option<Keep>,
    ) -> Self {
        let mut takes = BTreeMap::new();
        for handler in handlers.iter() {
            for (route, event) in handler.routes() {
                let handler = handler.name().to_owned();
                takes.insert(Take { handler, route }, event);
            }
        }
        let with_types = |(take, event): (_, outbox_core::EventInfo)| {
            (take, event.aggregate_type(), event.event_type())
        };
        Self {
            store: store.clone(),
            broker: broker.clone(),
            group: group.to_owned(),
            instance: Uuid::now_v7(),
            handlers: handlers.clone(),
            takes: takes.into_iter().map(with_types).collect(),
            retiring,
            keep_inbox: Mutex::new(keep_inbox),
            routes: watch::Sender::new(Arc::new(Routes::new(group, handlers, None))),
        }
    }

    pub fn own(&self) -> Vec<&Take> {
        self.takes.iter().map(|(take, ..)| take).collect()
    }

    /// As last read.
    pub fn routes(&self) -> Arc<Routes> {
        self.routes.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Routes>> {
        self.routes.subscribe()
    }

    /// As of now. A handler is recorded before its events are bound, so these routes have every
    /// handler that a delivery in hand was meant for.
    pub async fn fresh_routes(&self) -> Result<Arc<Routes>, Error> {
        match self.store.roster_number(&self.group).await? == self.routes().number() {
            true => Ok(self.routes()),
            false => self.read().await,
        }
    }

    pub async fn read(&self) -> Result<Arc<Routes>, Error> {
        let _turn = self.keep_inbox.lock().await;
        let roster = self.store.roster(&self.group).await?;
        self.routes
            .send_replace(Arc::new(Routes::new(&self.group, &self.handlers, roster)));
        Ok(self.routes())
    }

    /// Records the handlers, and this instance if it is to run them. It can be repeated.
    pub async fn enrol(&self, runs: bool) -> Result<(), Error> {
        let (store, group) = (&self.store, self.group.as_str());
        let (format, known) = (store.format().await?, store.group(group).await?);
        let has_queue = async || !matches!(self.broker.transport().queue(group).await, Ok(None));
        let inherited = known.is_none()
            && format.upgraded
            && (store.has_run(group).await? || has_queue().await);
        let enrolment = Enrolment {
            instance: runs.then_some(self.instance),
            takes: &self.takes,
            is_local: self.broker.transport().is_local(),
            inherited,
        };
        store.enrol(group, &enrolment).await?;

        let mut named = self.keep_inbox.lock().await;
        let stored = known.and_then(|row| row.keep_inbox).map(Keep::from);
        let wanted = named.or(stored).unwrap_or(Keep::INBOX);
        if runs && stored != Some(wanted) {
            store.store_keep_inbox(group, wanted.into()).await?;
            if let Some(stored) = stored {
                tracing::warn!("group {group} now keeps its inbox for {wanted}. It was: {stored}");
            }
        }
        *named = None;
        drop(named);
        self.read().await.map(drop)
    }

    /// Whether the record lacks one of this instance's handlers, as after its retirement.
    pub fn is_unrecorded(&self, roster: &Roster) -> bool {
        let is_recorded = |take: &&Take| roster.current().any(|row| row.take == **take);
        !self.own().iter().all(is_recorded)
    }

    /// Call it once the broker keeps this instance's events.
    pub async fn note_bound(&self) -> Result<(), Error> {
        let (routes, own) = (self.routes(), self.own());
        let mut rows = routes.roster.iter().flat_map(Roster::current);
        if rows.any(|row| row.bound_at.is_none() && own.contains(&&row.take)) {
            self.store.note_bound(&self.group, &own).await?;
            self.read().await?;
        }
        Ok(())
    }

    /// Counts the time that other handlers are absent, and retires those whose time is up.
    pub async fn retire_absent(&self) -> Result<(), Error> {
        let (routes, own) = (self.routes(), self.own());
        let Some(roster) = &routes.roster else {
            return Ok(());
        };
        let (group, keep) = (
            self.group.as_str(),
            roster.group.keep_inbox.map_or(Keep::INBOX, Keep::from),
        );
        let absent = Vec::from_iter(roster.absent().filter(|row| !own.contains(&&row.take)));
        let is_due = |row: &&&outbox_core::__private::store::HandlerRow| {
            self.retiring.contains(&row.take.handler) || Keep::from(row.absent_for) >= keep
        };
        let due = Vec::from_iter(absent.iter().filter(is_due).map(|row| &row.take));
        if !due.is_empty() {
            if self.store.retire(group, &due, roster.group.roster).await? {
                for Take { handler, route } in due {
                    let why = match self.retiring.contains(handler) {
                        true => "as its program says".into(),
                        false => format!("since the group has run without it for {keep}"),
                    };
                    let event = route.as_str();
                    tracing::warn!(
                        event,
                        "group {group} retires handler {handler} and drops its copies, {why}"
                    );
                }
            }
            self.read().await?;
        } else if !absent.is_empty() {
            let absent = Vec::from_iter(absent.iter().map(|row| &row.take));
            self.store.count_absence(group, &absent).await?;
        }
        Ok(())
    }
}
