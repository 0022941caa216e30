//! What change data capture adds to the status.

use std::fmt;

use serde::Serialize;

use super::debezium::{Debezium, Ownership};
use super::replication::{Replication, Slot};
use crate::db::Db;

/// The replication slots of this outbox: those of relays in CDC mode, or Debezium's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Slots {
    /// The most WAL that one of them keeps the server from removing.
    pub wal_bytes: u64,
    /// The most WAL that one of them has yet to confirm.
    pub behind_bytes: u64,
    /// Set while Debezium owns the table.
    pub connector: Option<ConnectorState>,
}

/// Debezium's connector, as the database sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConnectorState {
    /// It reads its slot.
    Connected,
    /// It is stopped or has failed, and its slot keeps WAL until it is back.
    Down,
    /// Its slot is gone, and with it events that it had not sent. They are still pending.
    SlotLost,
}

impl Slots {
    pub(crate) async fn read(db: &Db) -> Result<Self, outbox_core::Error> {
        let (owner, slots) = (
            Debezium(db).ownership().await?,
            Replication(db).slots().await?,
        );
        Ok(Self {
            wal_bytes: slots.iter().map(|slot| slot.wal_bytes).max().unwrap_or(0),
            behind_bytes: slots.iter().map(Slot::behind_bytes).max().unwrap_or(0),
            connector: owner.map(|owner| ConnectorState::of(&owner, &slots)),
        })
    }

    /// What is wrong with the connector, if there is one.
    pub(crate) fn problem(&self) -> Option<ConnectorState> {
        self.connector
            .filter(|state| *state != ConnectorState::Connected)
    }
}

impl ConnectorState {
    /// `None` unless Debezium owns the table. A loss of the slot is stored, so that it is not forgotten.
    pub(crate) async fn check(db: &Db) -> Result<Option<Self>, outbox_core::Error> {
        let Some(owner) = Debezium(db).ownership().await? else {
            return Ok(None);
        };
        let state = Self::of(&owner, &Replication(db).slots().await?);
        if state == Self::SlotLost {
            Debezium(db).note_lost_slot(&owner.slot).await?;
        }
        Ok(Some(state))
    }

    pub(crate) fn of(owner: &Ownership, slots: &[Slot]) -> Self {
        let whole =
            |slot: &&Slot| slot.name == owner.slot && slot.confirmed.is_some() && !owner.lost;
        match slots.iter().find(whole) {
            Some(Slot {
                reader: Some(_), ..
            }) => Self::Connected,
            Some(_) => Self::Down,
            None => Self::SlotLost,
        }
    }
}

impl fmt::Display for ConnectorState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connected => "connected",
            Self::Down => "the connector is not reading its slot, which keeps WAL: see its status in Kafka Connect",
            Self::SlotLost => "the connector's slot is lost: delete the connector, run `outbox debezium stop`, and let a relay send what is pending",
        })
    }
}
