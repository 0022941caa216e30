//! The Debezium mode: marking what the connector has sent.
//!
//! The relay lists the pending events and then notes the end of the log, which lies past their
//! commits. The connector confirms a position only when Kafka has everything before it.

use std::convert::Infallible;
use std::time::Duration;

use outbox_core::__private::store::{EventRef, Lsn, RelayId, Route, RowId, Slot};
use tokio::time::sleep;
use uuid::Uuid;

use super::Mode;
use super::database::Database;
use crate::admin::ConnectorState;
use crate::monitor::metrics;
use crate::{Error, Part};

/// The most events that wait for one confirmation, and the most in one statement.
const LISTED: usize = 500_000;
const PAGE: usize = 2000;

const LOOK: Duration = Duration::from_millis(500);
const WATCHING: &str = "watching";

#[derive(Debug, thiserror::Error)]
enum Hindrance {
    #[error(transparent)]
    NotOwner(Error),
    #[error("{0}")]
    Connector(ConnectorState),
}

pub(super) struct Marker {
    id: RelayId,
    database: Database,
    lease: Duration,
}

impl Marker {
    pub fn new(database: Database, lease: Duration) -> Self {
        Self {
            id: RelayId(Uuid::now_v7()),
            database,
            lease,
        }
    }

    pub async fn check(&self) -> Result<(), Error> {
        let owner = self.database.store.debezium().await?;
        owner.map(drop).ok_or(Error::NotHandedOver)
    }

    pub async fn keep(&self) -> Infallible {
        tokio::select! {
            never = self.keep_marking() => never,
            never = self.keep_announced() => never,
        }
    }

    pub async fn leave(&self) {
        // Otherwise its row expires.
        let _ = self.database.store.remove_relays(&[self.id]).await;
    }

    /// It takes no partitions: several can mark the same rows.
    async fn keep_announced(&self) -> Infallible {
        let store = &self.database.store;
        let route = Route {
            mode: Mode::Debezium.name().into(),
            destination: "Kafka, through Debezium".into(),
        };
        loop {
            let announce = |_| async {
                let relays = store.leases().await?;
                let dead = relays
                    .relays
                    .iter()
                    .filter(|relay| !relay.live)
                    .map(|relay| relay.id);
                let gone: Vec<_> = dead
                    .chain((!relays.debezium_owns).then_some(self.id))
                    .collect();
                if !gone.is_empty() {
                    store.remove_relays(&gone).await?;
                }
                match relays.debezium_owns {
                    true => store.announce(self.id, &route, true, self.lease).await,
                    false => Ok(()),
                }
            };
            self.database.persist("leasing", announce).await;
            sleep(self.lease / 3).await;
        }
    }

    async fn keep_marking(&self) -> Infallible {
        loop {
            let events = self.list().await;
            self.await_confirmation(events.is_empty()).await;
            for page in events.chunks(PAGE) {
                self.database
                    .persist("marking", |_| self.database.mark(page))
                    .await;
            }
            if !events.is_empty()
                && let Ok(service) = self.database.store.service().await
            {
                metrics::published(&service, events.len());
            }
        }
    }

    async fn list(&self) -> Vec<EventRef> {
        let mut events: Vec<EventRef> = Vec::new();
        while events.len() < LISTED {
            let after = events.last().map_or(RowId(0), |event| event.row);
            let read = |deadline| self.database.store.pending_after(after, PAGE, deadline);
            let (page, _) = self.database.persist("reading", read).await;
            events.extend(&page);
            if page.len() < PAGE {
                break;
            }
        }
        events
    }

    /// One reader must hold the slot from the noting to the confirmation. A slot that was dropped
    /// and made again in between would be past the position without having sent anything.
    async fn await_confirmation(&self, look_once: bool) {
        let mut noted: Option<(String, Option<i64>, Lsn)> = None;
        loop {
            let slot = self.connected_slot().await;
            match (slot, &noted) {
                (Some(slot), Some((name, reader, end)))
                    if (&slot.name, slot.reader) == (name, *reader) =>
                {
                    if slot.confirmed > Some(*end) {
                        return;
                    }
                }
                (slot, _) => noted = slot.map(|slot| (slot.name, slot.reader, slot.end)),
            }
            sleep(LOOK).await;
            if look_once {
                return;
            }
        }
    }

    /// Reports why, if there is none.
    async fn connected_slot(&self) -> Option<Slot> {
        let store = &self.database.store;
        let look = |_| async {
            let Some(owner) = store.debezium().await? else {
                return Ok(Err(Hindrance::NotOwner(Error::NotHandedOver)));
            };
            let slots = store.slots().await?;
            let state = ConnectorState::of(&owner, &slots);
            if state == ConnectorState::SlotLost {
                store.note_lost_slot(&owner.slot).await?;
            }
            let slot = slots.into_iter().find(|slot| slot.name == owner.slot);
            let slot = slot.filter(|_| state == ConnectorState::Connected);
            Ok(slot.ok_or(Hindrance::Connector(state)))
        };
        let (slot, _) = self.database.persist(WATCHING, look).await;
        self.database
            .troubles
            .note(Part::Connector, WATCHING, &slot);
        slot.ok()
    }
}
