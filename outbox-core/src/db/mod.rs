//! Running SQL on any of the three databases. Statements live beside the features that use them.
//!
//! They are written once, with [`sql!`]. `{value}` is escaped or bound by its type, and
//! `@function(..)` is one of the few [expressions](Function) that the databases spell differently.
//! Whatever differs more than that is a whole operation of the [`Dialect`], in its database's folder.
//!
//! Inside a transaction, statements are prepared, with bound values. On the pool, each is a single
//! unprepared message with escaped literals: it needs no session, so it works behind any pooler, and
//! it is planned afresh as the tables grow and shrink.

#![cfg_attr(
    not(all(feature = "postgres", feature = "mysql", feature = "sqlite")),
    allow(dead_code, reason = "each database uses a part")
)]

pub(crate) mod catalog;
mod dialect;
pub(crate) mod entering;
mod guarded;
mod handle;
pub(crate) mod locking;
pub(crate) mod migrating;
pub(crate) mod moving;
#[cfg(feature = "mysql")]
mod mysql;
pub(crate) mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod returning;
pub(crate) mod roles;
mod row;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(crate) mod transaction;
mod values;

pub(crate) use dialect::Dialect;
pub use dialect::{ErrorClass, Scope};
pub use entering::first_parked;
pub use guarded::Transaction;
pub use handle::Db;
pub(crate) use handle::dialect_of;
pub use locking::{LockKey, fnv};
pub use migrating::SchemaName;
pub use outbox_macros::sql;
pub use pool::{DEADLINE, db_err, within};
pub use row::Row;
pub use sql::{Function, Name, Raw, Sql, ToSql, all, join, list, names};
pub use values::{EventRef, Micros, RowId, among, is_event, is_key, one_of};
