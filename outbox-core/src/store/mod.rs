//! All SQL. Each database is one module behind `Dialect`; the other files hold the statements
//! of one job each, written once for all databases.
//!
//! Statements run in two ways. Inside a transaction they are prepared, with bound values. On the
//! pool, each is a single unprepared message with escaped literals: it needs no session, so it
//! works behind any pooler, and it is planned afresh as the tables grow and shrink.

#[cfg_attr(
    not(any(feature = "postgres", feature = "mysql", feature = "sqlite")),
    allow(dead_code, reason = "no database is compiled in")
)]
mod adoption;
mod attempts;
mod audits;
mod backlog;
mod cleanup;
mod clock;
mod debezium;
mod dialect;
mod discards;
mod grants;
mod groups;
#[cfg(feature = "postgres")]
mod handover;
mod held;
mod history;
mod holds;
mod inbox;
mod insert;
mod kept;
mod leases;
#[cfg_attr(
    not(any(feature = "postgres", feature = "mysql")),
    allow(dead_code, reason = "only servers have row locks")
)]
mod locking;
mod migrating;
mod missing;
#[cfg(feature = "mysql")]
mod mysql;
mod parked;
mod partition;
mod pending;
mod plan;
#[cfg_attr(
    not(any(feature = "postgres", feature = "mysql", feature = "sqlite")),
    allow(dead_code, reason = "no database is compiled in")
)]
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod published;
mod repair;
mod replays;
mod replication;
mod retention;
mod roster;
mod row;
mod runs;
mod schema;
mod settling;
mod sightings;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod stored;
pub(crate) mod transaction;

use std::time::Duration;

use sea_orm::{DatabaseConnection, DatabaseConnectionType, DbErr, RuntimeErr};
use uuid::Uuid;

pub use attempts::{Claimed, Due};
pub use audits::{AuditRow, Audited, InboxMarks, Whereabouts};
pub use cleanup::{Chore, Spared};
pub use clock::Micros;
pub use debezium::Ownership;
use dialect::Dialect;
pub use discards::{GroupDiscards, InboxRecord};
pub use groups::{CaughtUp, Enrolment, Heartbeat, Take};
pub use held::{HeldQuery, HeldRow};
pub use history::{EventKind, History, HistoryQuery, HistoryRow};
pub use holds::{DueHold, Hold, HoldCause};
pub use inbox::{EVERY_HANDLER, Standing};
pub(crate) use inbox::{Entry, Turn};
pub(crate) use insert::{NewEvent, PayloadColumn};
pub use leases::{Leases, RelayId, RelayRow, Route, Target};
pub(crate) use locking::Patience;
pub use missing::Place;
pub use parked::{NewParked, Setback, Stage};
pub use partition::{Partition, Partitions};
pub use pending::{Glance, KeyScan, PendingEvent, Scan};
pub(crate) use plan::Plan;
pub use plan::SchemaName;
pub use pool::within;
pub use published::EventHead;
pub use repair::{ParkedQuery, ParkedRow};
pub use replication::{Publication, Slot, Xid, replication_remedy};
pub use retention::{Deletion, StoredRetention};
pub use roster::{GroupCounts, GroupRow, HandlerRow, HandlerSet, LocalTake, Roster};
use row::Row;
pub use schema::Format;
#[cfg(feature = "migrator")]
pub(crate) use schema::REVISION;
pub(crate) use settling::Witness;
pub use sightings::{SightedRow, Sighting};
use sql::Sql;
pub use stored::StoredEvent;

use crate::Error;

/// How long a statement on the pool may take, with the wait for a connection.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// The `id` of a row in `outbox_events`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub i64);

/// One stored event. It takes both ids, because a row id can recur after a database failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventRef {
    pub row: RowId,
    pub event_id: Uuid,
}

/// What events are ordered by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub aggregate_type: String,
    pub aggregate_id: String,
}

/// What a database error means for whoever met it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The server is down, unreachable, full or read-only. Waiting mends it.
    Outage,
    /// A deadlock, lock wait or conflict. Trying again mends it.
    Contention,
    /// A table does not exist.
    MissingTable,
    /// A column does not exist.
    MissingColumn,
    /// A column exists already.
    DuplicateColumn,
    /// The role lacks a privilege.
    Denied,
    /// A unique key is taken.
    Duplicate,
    /// The statement, the data or the credentials are wrong.
    Other,
}

/// The outbox tables of one database.
#[derive(Clone)]
pub struct Store {
    db: DatabaseConnection,
    /// Missing for a connection that is disconnected, a mock, or of a database whose feature is off.
    dialect: Option<&'static dyn Dialect>,
}

impl Store {
    pub(crate) fn new(db: DatabaseConnection) -> Self {
        let backend = match db.inner {
            #[cfg(feature = "postgres")]
            DatabaseConnectionType::SqlxPostgresPoolConnection(_) => {
                Some(sea_orm::DbBackend::Postgres)
            }
            #[cfg(feature = "mysql")]
            DatabaseConnectionType::SqlxMySqlPoolConnection(_) => Some(sea_orm::DbBackend::MySql),
            #[cfg(feature = "sqlite")]
            DatabaseConnectionType::SqlxSqlitePoolConnection(_) => Some(sea_orm::DbBackend::Sqlite),
            DatabaseConnectionType::Disconnected => None,
            #[allow(unreachable_patterns, reason = "SeaORM's features add variants")]
            _ => None,
        };
        Self {
            dialect: backend.and_then(dialect::of),
            db,
        }
    }

    pub(crate) fn db(&self) -> &DatabaseConnection {
        &self.db
    }

    fn dialect(&self) -> Result<&'static dyn Dialect, Error> {
        self.dialect.ok_or_else(dialect::unsupported)
    }

    /// Tells databases apart within a process. It holds no password.
    pub fn address(&self) -> String {
        self.dialect
            .map(|dialect| dialect.address(&self.db))
            .unwrap_or_default()
    }

    /// How many connections the pool may open.
    pub fn pool_size(&self) -> u32 {
        self.dialect
            .map_or(1, |dialect| dialect.pool_size(&self.db))
    }

    pub(crate) fn trouble(&self, error: &DbErr) -> Trouble {
        match error {
            DbErr::ConnectionAcquire(_) => Trouble::Outage,
            DbErr::Conn(RuntimeErr::SqlxError(cause))
            | DbErr::Exec(RuntimeErr::SqlxError(cause))
            | DbErr::Query(RuntimeErr::SqlxError(cause)) => match (&**cause, self.dialect) {
                (sqlx::Error::Database(answer), _) if answer.is_unique_violation() => {
                    Trouble::Duplicate
                }
                (sqlx::Error::Database(answer), Some(dialect)) => dialect.trouble(&**answer),
                // How rustls reports a certificate that it does not trust.
                (sqlx::Error::Io(io), _) if io.kind() == std::io::ErrorKind::InvalidData => {
                    Trouble::Other
                }
                (
                    sqlx::Error::Io(_)
                    | sqlx::Error::Protocol(_)
                    | sqlx::Error::PoolTimedOut
                    | sqlx::Error::PoolClosed
                    | sqlx::Error::WorkerCrashed,
                    _,
                ) => Trouble::Outage,
                _ => Trouble::Other,
            },
            _ => Trouble::Other,
        }
    }

    pub fn trouble_in(&self, error: &Error) -> Trouble {
        match error {
            Error::Database(cause) | Error::Poisoned { source: cause } => self.trouble(cause),
            Error::Timeout { .. } | Error::CommitUnknown(_) => Trouble::Outage,
            Error::Conflict { .. } => Trouble::Contention,
            Error::SchemaMissing => Trouble::MissingTable,
            _ => Trouble::Other,
        }
    }

    /// Turns "no such table" and the like from one of our own statements into what to do about it.
    fn explain(&self, error: DbErr) -> Error {
        if let Some(answer) = self.hidden_rows(&error) {
            return schema::row_security(answer);
        }
        match self.trouble(&error) {
            Trouble::MissingTable => Error::SchemaMissing,
            _ => Error::Database(error),
        }
    }
}
