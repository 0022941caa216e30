//! What an operator can look up and repair.

mod cleanup;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod debezium;
mod discards;
mod erase;
mod groups;
mod repair;
mod scheduled;

use chrono::{DateTime, Utc};
pub use discards::{DiscardFilter, DiscardId, DiscardPage, DiscardedEvent};
pub use erase::Erasure;
pub use groups::RecordedHandler;
use outbox_core::Outbox;
pub use scheduled::{ScheduledEvent, ScheduledFilter, ScheduledPage, ScheduledPosition};
use serde::Serialize;
use uuid::Uuid;

use crate::db::Db;
use crate::relay::tables::LeaseTable;
use crate::{Audit, Error, EventFilter, EventPage, Export, Status};

/// An operator's view of one service's database. It needs no broker, and works beside running
/// relays and consumers.
///
/// ```no_run
/// use outbox_runtime::{Admin, ParkedFilter, ParkedState};
///
/// # async fn repair(outbox: outbox_core::Outbox) -> Result<(), outbox_runtime::Error> {
/// let admin = Admin::new(&outbox);
/// for message in admin.parked(&ParkedFilter::new().state(ParkedState::Dead)).await?.messages {
///     println!("{}: {:?}", message.event_id, message.last_error);
///     admin.retry_parked(message.id).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    pub(crate) outbox: Outbox,
}

impl Admin {
    /// Works on this outbox's database.
    pub fn new(outbox: &Outbox) -> Self {
        Self {
            outbox: outbox.clone(),
        }
    }

    /// Counts what waits. It reads about 60,000 pending events at most, however many there are.
    pub async fn status(&self) -> Result<Status, Error> {
        Status::read(self.db()).await
    }

    /// The live relays, oldest first.
    pub async fn relays(&self) -> Result<Vec<LiveRelay>, Error> {
        let leases = LeaseTable(self.db()).read().await?;
        let live = leases.relays.iter().filter(|relay| relay.live);
        let mut live: Vec<_> = live
            .map(|relay| LiveRelay {
                id: relay.id.0,
                mode: relay.route.mode.clone(),
                destination: relay.route.destination.clone(),
                ready: relay.ready,
                started_at: relay.started_at,
                partitions: leases.owned_by(Some(relay.id)).iter().count(),
            })
            .collect();
        live.sort_by_key(|relay| (relay.started_at, relay.id));
        Ok(live)
    }

    /// One page of events with their payloads, from the outbox and its archive. Discarded events
    /// keep their place.
    ///
    /// An aggregate id, an event id and a correlation id are found through indexes. Any other filter is
    /// searched row by row, in short statements.
    ///
    /// ```no_run
    /// # async fn show(admin: outbox_runtime::Admin) -> Result<(), outbox_runtime::Error> {
    /// let order = outbox_runtime::EventFilter::new().aggregate_type("Order").aggregate_id("42");
    /// for event in admin.events(&order).await?.events {
    ///     println!("{} {}", event.created_at, event.event_type);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn events(&self, filter: &EventFilter) -> Result<EventPage, Error> {
        EventPage::read(self.db(), filter).await
    }

    /// Begins an export of the outbox and its archive, pending and discarded events included.
    ///
    /// With a filter by type or time, it first searches the history for what that leaves out.
    pub async fn export(&self, filter: &EventFilter) -> Result<Export, Error> {
        Export::begin(self.db(), filter).await
    }

    /// Starts on an audit of a group whose inbox is in this database.
    pub fn audit(&self, group: impl Into<String>) -> Audit {
        Audit::new(&self.outbox, group.into())
    }

    fn db(&self) -> &Db {
        self.outbox.database()
    }
}

/// A relay whose lease has not expired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LiveRelay {
    /// New at each start.
    pub id: Uuid,
    /// How it finds events, such as `poll`.
    pub mode: String,
    /// Where it sends them, in words.
    pub destination: String,
    /// Whether it can reach the broker.
    pub ready: bool,
    /// When it started.
    pub started_at: DateTime<Utc>,
    /// Its share of the 32 partitions that keys hash into.
    pub partitions: usize,
}
