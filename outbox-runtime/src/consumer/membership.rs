//! This instance's part in the group's record: entering it, following it, and retiring handlers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outbox_core::{Error, Handlers};
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

use super::routes::Routes;
use crate::audit::Checkpoint;
use crate::broker::seam::Subscription;
use crate::db::{Db, Schema};
use crate::group::{GroupRecord, HandlerRoute, HandlerRow, Registration, Roster, Shards};
use crate::{Broker, BrokerError, Keep, text};

pub(super) struct Membership {
    db: Db,
    broker: Broker,
    group: String,
    pub instance: Uuid,
    handlers: Handlers,
    /// Each with its aggregate type and event type.
    entries: Vec<(HandlerRoute, &'static str, &'static str)>,
    /// The names to retire once no running instance has them.
    retiring: Vec<String>,
    prefetch: u16,
    /// What this instance names, until that is stored. The lock orders the readings.
    named: Mutex<Named>,
    routes: watch::Sender<Arc<Routes>>,
}

/// The settings that a group stores, and that an instance may change at its start.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Named {
    pub keep_inbox: Option<Keep>,
    pub shards: Option<Shards>,
}

impl Membership {
    pub fn new(
        (db, broker): (&Db, &Broker),
        group: &str,
        handlers: &Handlers,
        retiring: Vec<String>,
        (named, prefetch): (Named, u16),
    ) -> Self {
        let mut entries = BTreeMap::new();
        for handler in handlers.iter() {
            for (route, event) in handler.routes() {
                let handler = handler.name().to_owned();
                entries.insert(HandlerRoute { handler, route }, event);
            }
        }
        let with_types = |(entry, event): (_, outbox_core::EventInfo)| {
            (entry, event.aggregate_type(), event.event_type())
        };
        Self {
            db: db.clone(),
            broker: broker.clone(),
            group: group.to_owned(),
            instance: Uuid::now_v7(),
            handlers: handlers.clone(),
            entries: entries.into_iter().map(with_types).collect(),
            retiring,
            prefetch,
            named: Mutex::new(named),
            routes: watch::Sender::new(Arc::new(Routes::new(group, handlers, None))),
        }
    }

    pub fn table(&self) -> GroupRecord<'_> {
        GroupRecord(&self.db, &self.group)
    }

    pub fn own(&self) -> Vec<&HandlerRoute> {
        self.entries.iter().map(|(entry, ..)| entry).collect()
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
        match self.table().roster_number().await? == self.routes().number() {
            true => Ok(self.routes()),
            false => self.read().await,
        }
    }

    pub async fn read(&self) -> Result<Arc<Routes>, Error> {
        let _turn = self.named.lock().await;
        let roster = self.table().roster().await?;
        self.routes
            .send_replace(Arc::new(Routes::new(&self.group, &self.handlers, roster)));
        Ok(self.routes())
    }

    /// Records the handlers, and this instance if it is to run them. It can be repeated.
    pub async fn register(&self, runs: bool) -> Result<(), Error> {
        let (db, group) = (&self.db, self.group.as_str());
        let (format, known) = (Schema::of(db).format().await?, self.table().roster().await?);
        let has_queue = async || !matches!(self.broker.transport().queue(group).await, Ok(None));
        let inherited = known.is_none()
            && format.upgraded
            && (self.table().has_run().await? || has_queue().await);
        let registration = Registration {
            prefetch: self.prefetch,
            instance: runs.then_some(self.instance),
            entries: &self.entries,
            is_local: self.broker.transport().is_local(),
            inherited,
        };
        self.table().register(&registration).await?;

        let mut named = self.named.lock().await;
        let stored = known
            .as_ref()
            .and_then(|it| it.group.keep_inbox)
            .map(Keep::from);
        let wanted = named.keep_inbox.or(stored).unwrap_or(Keep::INBOX);
        if runs && stored != Some(wanted) {
            self.table().set_keep_inbox(wanted.into()).await?;
            if let Some(stored) = stored {
                tracing::warn!("group {group} now keeps its inbox for {wanted}. It was: {stored}");
            }
        }
        let row = known.as_ref().map(|it| &it.group);
        let (has, stored) = row.map_or((None, None), |row| {
            (row.shards, row.wanted_shards.or(row.shards))
        });
        if let Some(wanted) = named
            .shards
            .filter(|wanted| (runs || has.is_none()) && Some(*wanted) != stored)
        {
            self.table().want_shards(wanted).await?;
            if let Some(stored) = has.and(stored) {
                tracing::warn!(
                    "group {group} changes its number of shards to {wanted}. It was: {stored}"
                );
            }
        }
        *named = Named::default();
        drop(named);
        let routes = self.read().await?;
        let (before, after) = (
            alternatives(known.as_ref()),
            alternatives(routes.roster.as_ref()),
        );
        for (one, other) in after.difference(&before) {
            tracing::warn!(
                "group {group} takes the handlers {one} and {other} for one under two names, since no instance has had both: \
                 what either applies is done for the other"
            );
        }
        let is_own = |name: &str| self.handlers.iter().any(|handler| handler.name() == name);
        let mut met = before
            .difference(&after)
            .filter(|(one, other)| is_own(one) && is_own(other));
        if let Some((one, other)) = met.next() {
            tracing::warn!(
                "group {group} now has both {one} and {other}, and each has skipped what the other applied: \
                 `outbox audit` lists those events"
            );
            Checkpoint::reset(db, group).await?;
        }
        Ok(())
    }

    /// What to subscribe to or declare. A group begins with the shards that the broker has for it, or else
    /// with those that are named, so nothing is declared until the broker has been asked.
    pub async fn subscription(&self) -> Result<Subscription, BrokerError> {
        let (routes, transport) = (self.routes(), self.broker.transport());
        let row = routes.roster.as_ref().map(|roster| &roster.group);
        if !transport.has_shards() || row.is_some_and(|row| row.shards.is_some()) {
            return Ok(routes.subscription.clone());
        }
        let wanted = row.map_or(self.named.lock().await.shards, |row| row.wanted_shards);
        let shards = match (transport.shards(&self.group).await?, wanted) {
            (Some(existing), _) => existing,
            (None, Some(wanted))
                if wanted != Shards::ONE && transport.queue(&self.group).await?.is_none() =>
            {
                wanted
            }
            (None, _) => Shards::ONE,
        };
        if row.is_none() {
            return Ok(Subscription {
                shards,
                ..routes.subscription.clone()
            });
        }
        let recorded = async {
            self.table().begin_shards(shards).await?;
            self.read().await
        };
        let unrecorded = |error: Error| {
            BrokerError::outage(format!(
                "its shards could not be recorded: {}",
                text::reason_of(&error)
            ))
        };
        Ok(recorded.await.map_err(unrecorded)?.subscription.clone())
    }

    /// Whether the record lacks one of this instance's handlers, as after its retirement.
    pub fn is_unrecorded(&self, roster: &Roster) -> bool {
        let is_recorded = |entry: &&HandlerRoute| roster.current().any(|row| row.entry == **entry);
        !self.own().iter().all(is_recorded)
    }

    /// Call it once the broker keeps this instance's events.
    pub async fn note_bound(&self) -> Result<(), Error> {
        let (routes, own) = (self.routes(), self.own());
        let mut rows = routes.roster.iter().flat_map(Roster::current);
        if rows.any(|row| row.bound_at.is_none() && own.contains(&&row.entry)) {
            self.table().note_bound(&own).await?;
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
        let absent = Vec::from_iter(roster.absent().filter(|row| !own.contains(&&row.entry)));
        let is_due = |row: &&&HandlerRow| {
            self.retiring.contains(&row.entry.handler) || Keep::from(row.absent_for) >= keep
        };
        let due = Vec::from_iter(absent.iter().filter(is_due).map(|row| &row.entry));
        if !due.is_empty() {
            if self.table().retire(&due, roster.group.roster).await? {
                for HandlerRoute { handler, route } in due {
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
            let absent = Vec::from_iter(absent.iter().map(|row| &row.entry));
            self.table().count_absence(&absent).await?;
        }
        Ok(())
    }
}

/// The pairs of handlers that stand for each other.
fn alternatives(roster: Option<&Roster>) -> BTreeSet<(&str, &str)> {
    let pairs = roster.into_iter().flat_map(|roster| {
        roster.current().flat_map(|row| {
            let name = row.entry.handler.as_str();
            roster
                .alternatives(row)
                .map(move |other| (name.min(other), name.max(other)))
        })
    });
    pairs.collect()
}
