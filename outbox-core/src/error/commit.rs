//! What is known of a commit whose answer was lost.

use sea_orm::DbErr;
use uuid::Uuid;

/// A commit whose answer was lost. Pass it to [`Outbox::settle`](crate::Outbox::settle).
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the connection broke during COMMIT, so it may or may not have happened (`Outbox::settle` finds out): {source}"
)]
pub struct UnknownCommit {
    pub(crate) event_ids: Vec<Uuid>,
    /// Missing if it had no events.
    pub(crate) trace: Option<Box<CommitTrace>>,
    pub(crate) source: DbErr,
}

impl UnknownCommit {
    /// The ids of the events that it held.
    pub fn event_ids(&self) -> &[Uuid] {
        &self.event_ids
    }
}

/// What a commit leaves behind if it takes place: one of its events.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CommitTrace {
    pub row: i64,
    pub event_id: Uuid,
    pub transaction: Option<TransactionId>,
}

/// A transaction's id, and what tells whether that id still means the same. Times are in microseconds.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct TransactionId {
    pub id: i64,
    /// The same on a promoted standby, and another in a copy of the database.
    pub table: i64,
    pub server_started: i64,
    pub inserted_at: i64,
}
