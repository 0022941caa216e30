//! Dead messages, grouped by what they died of.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::listing::{IS_DEAD, ParkedFilter, ParkedState};
use crate::Error;
use crate::db::{Db, Row, sql};

/// How many of the oldest dead messages are grouped.
const READ: u64 = 50_000;

/// How many of the largest groups are given.
const GIVEN: usize = 50;

/// The dead messages of one consumer group that share a handler and an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeadGroup {
    /// The consumer group.
    pub group: String,
    /// The handler that failed. Empty if the messages reached none.
    pub handler: String,
    /// Their last error.
    pub error: String,
    /// How many there are.
    pub messages: u64,
    /// When the first of them was parked.
    pub since: DateTime<Utc>,
}

impl DeadGroup {
    /// Matches these messages, for [`Admin::parked`](crate::Admin::parked) and
    /// [`Admin::retry_dead`](crate::Admin::retry_dead).
    pub fn filter(&self) -> ParkedFilter {
        let dead = ParkedFilter::new().state(ParkedState::Dead);
        dead.group(&self.group)
            .handler(&self.handler)
            .error(&self.error)
    }
}

/// The 50 largest groups among the oldest 50,000 dead messages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeadGroups {
    /// The largest first.
    pub groups: Vec<DeadGroup>,
    /// Whether every dead message is counted in them.
    pub complete: bool,
}

impl DeadGroups {
    pub(crate) async fn read(db: &Db) -> Result<Self, Error> {
        // As bytes, because MySQL would ignore case.
        let select = sql!(
            "SELECT consumer_group, name, reason, COUNT(*), @micros(MIN(parked_at)) FROM (
                 SELECT id, consumer_group, COALESCE(handler, '') AS name, @bytes(COALESCE(last_error, '')) AS reason, parked_at
                 FROM outbox_parked_messages WHERE {IS_DEAD} ORDER BY id LIMIT {READ}
             ) dead GROUP BY consumer_group, name, reason ORDER BY COUNT(*) DESC, MIN(id) LIMIT {(GIVEN + 1)}"
        );
        let read = |row: &mut Row| {
            Ok(DeadGroup {
                group: row.text()?,
                handler: row.text()?,
                error: String::from_utf8_lossy(&row.bytes()?).into(),
                messages: row.count()?,
                since: row.time()?,
            })
        };
        let mut groups = db.query(select, read).await?;
        let counted: u64 = groups.iter().map(|group| group.messages).sum();
        let complete = groups.len() <= GIVEN && counted < READ;
        groups.truncate(GIVEN);
        Ok(Self { groups, complete })
    }
}
