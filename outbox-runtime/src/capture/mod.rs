//! How a relay hears of new rows: wake-ups, PostgreSQL's log, and Debezium.
//!
//! This is the one part of the runtime that asks which database it is.

mod binlog;
pub(crate) mod debezium;
#[cfg(feature = "cdc")]
mod log;
mod replication;
mod slots;

use std::convert::Infallible;

#[cfg(feature = "cdc")]
pub(crate) use log::Log;
use outbox_core::Outbox;
pub use slots::{ConnectorState, Slots};
pub(crate) use slots::{any_slot, debezium_owns};

use crate::db::RowId;
use crate::task::Backoff;

/// What the CDC mode tells the relay.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "cdc"), allow(dead_code))]
pub(crate) enum LogEvent {
    /// Whether every commit from now on will be told.
    Following(bool),
    /// Rows are visible, and this is the lowest.
    Committed(RowId),
    /// An event is late, perhaps one that an UPDATE has made pending again.
    Overdue,
}

/// Passes on other processes' wake-ups. Its failures are no problem of their own: the poll covers them.
pub(crate) async fn listen(outbox: Outbox, backoff: Backoff) -> Infallible {
    let listen = |_| async {
        let ended = outbox.waker().listen(outbox.database()).await;
        ended
            .map(|()| backoff.first)
            .inspect_err(|error| tracing::debug!(%error, "the relay cannot listen for commits"))
    };
    let slowly = Backoff {
        first: backoff.longest,
        ..backoff
    };
    slowly.repeat(listen).await
}
