//! What change data capture adds to the status.

use std::fmt;

use outbox_core::Error;
use sea_orm::DbBackend;
use serde::Serialize;

use super::binlog::{Binlog, is_mysql};
use super::debezium::{Debezium, Ownership};
use super::replication::{Publication, Replication, Slot};
use crate::db::{Db, Sql, sql};

/// The replication slots of this outbox: those of relays in CDC mode, or Debezium's. MySQL has
/// none, so there only `connector` is set.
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
    /// It reads its slot, or the binlog.
    Connected,
    /// It is stopped or has failed, and on PostgreSQL its slot keeps WAL until it is back.
    Down,
    /// Its slot is gone, and with it events that it had not sent. They are still pending.
    SlotLost,
    /// It is down, and the file of the binlog where it was last seen is gone. What it had not sent
    /// is still pending.
    BinlogPurged,
    /// The server no longer logs whole rows, so it can miss events. They stay pending.
    BinlogMisconfigured,
}

impl Slots {
    pub(crate) async fn read(db: &Db) -> Result<Self, Error> {
        let (owner, slots) = (Debezium(db).ownership().await?, slots(db).await?);
        Ok(Self {
            wal_bytes: slots.iter().map(|slot| slot.wal_bytes).max().unwrap_or(0),
            behind_bytes: slots.iter().map(Slot::behind_bytes).max().unwrap_or(0),
            connector: match owner {
                Some(owner) => Some(ConnectorState::of(db, &owner).await?),
                None => None,
            },
        })
    }

    /// What is wrong with the connector, if there is one.
    pub(crate) fn problem(&self) -> Option<ConnectorState> {
        self.connector
            .filter(|state| *state != ConnectorState::Connected)
    }
}

impl ConnectorState {
    /// `None` unless Debezium owns the table. What a later look could not tell is stored.
    pub(crate) async fn check(db: &Db) -> Result<Option<Self>, Error> {
        let table = Debezium(db);
        let Some(owner) = table.ownership().await? else {
            return Ok(None);
        };
        let state = Self::of(db, &owner).await?;
        match state {
            Self::SlotLost => table.note_lost_slot(&owner.name).await?,
            Self::BinlogPurged => {
                let file = owner.binlog_file.as_deref();
                table.note_binlog_file(&owner, file, true).await?;
            }
            Self::Connected if is_mysql(db) => {
                let settings = Binlog(db).settings().await?;
                let file = Binlog(db).newest_file(&settings).await?;
                // It may have stopped meanwhile, before that file.
                if Binlog(db).is_read_by(&owner.name).await? {
                    (table.note_binlog_file(&owner, file.as_deref(), false)).await?;
                }
            }
            _ => {}
        }
        Ok(Some(state))
    }

    pub(crate) async fn of(db: &Db, owner: &Ownership) -> Result<Self, Error> {
        match is_mysql(db) {
            true => Self::in_binlog(Binlog(db), owner).await,
            false => Ok(Self::in_slot(&slots(db).await?, owner)),
        }
    }

    /// Only Kafka Connect knows the connector's place. That is never after the file where it was last
    /// seen, so one that was far behind can show as down when its part of the binlog is gone.
    async fn in_binlog(binlog: Binlog<'_>, owner: &Ownership) -> Result<Self, Error> {
        if binlog.settings().await?.check().is_err() {
            return Ok(Self::BinlogMisconfigured);
        }
        if binlog.is_read_by(&owner.name).await? {
            return Ok(Self::Connected);
        }
        let is_purged = match &owner.binlog_file {
            Some(file) => binlog.is_purged(file).await?.unwrap_or(owner.lost),
            None => false,
        };
        Ok(if is_purged {
            Self::BinlogPurged
        } else {
            Self::Down
        })
    }

    fn in_slot(slots: &[Slot], owner: &Ownership) -> Self {
        let whole =
            |slot: &&Slot| slot.name == owner.name && slot.confirmed.is_some() && !owner.lost;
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
            Self::Down => "the connector is not reading its slot or the binlog: see its status in Kafka Connect",
            Self::SlotLost => "the connector's slot is lost: delete the connector, run `outbox debezium stop`, and let a relay send what is pending",
            Self::BinlogPurged => "the binlog was purged past the connector: delete the connector, run `outbox debezium stop`, and let a relay send what is pending",
            Self::BinlogMisconfigured => "the binlog is off or no longer has whole rows: `outbox debezium start` names the setting to restore",
        })
    }
}

async fn slots(db: &Db) -> Result<Vec<Slot>, Error> {
    match is_mysql(db) {
        true => Ok(Vec::new()),
        false => Replication(db).slots().await,
    }
}

/// An expression that is not NULL if there are [`Slots`] to ask about.
pub fn any_slot(db: &Db) -> Sql {
    let slots = Sql::raw(Publication::slots(None));
    match db.backend() {
        Some(DbBackend::Postgres) => sql!(
            "(SELECT 1::int8 WHERE NOT pg_is_in_recovery() AND (EXISTS (SELECT {slots}) OR EXISTS (SELECT FROM outbox_debezium)))"
        ),
        _ => debezium_owns(db),
    }
}

/// An expression that is not NULL while Debezium owns the table.
pub fn debezium_owns(db: &Db) -> Sql {
    match db.backend() {
        Some(DbBackend::Postgres | DbBackend::MySql) => {
            sql!("(SELECT @int(id) FROM outbox_debezium)")
        }
        _ => sql!("@int(NULL)"),
    }
}
