//! Debezium's hold on the table.

use super::{Row, Sql, Store};
use crate::Error;

/// Debezium's hold on the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    /// New at each hand-over, so that no connector resumes at the offsets of an earlier one.
    pub slot: String,
    /// The slot or its publication is gone, or once was. One of the same name would have missed events.
    pub lost: bool,
}

impl Ownership {
    /// The name of the slot begins with that of its publication.
    pub fn publication(&self) -> &str {
        self.slot
            .rsplit_once('_')
            .map_or(&self.slot, |(name, _)| name)
    }
}

impl Store {
    pub async fn debezium(&self) -> Result<Option<Ownership>, Error> {
        if !self.is_postgres() {
            return Ok(None);
        }
        let read = |row: &mut Row| {
            Ok(Ownership {
                slot: row.text()?,
                lost: row.int()? != 0,
            })
        };
        let find = "SELECT slot, CASE WHEN EXISTS (SELECT FROM pg_publication_rel WHERE oid = published) \
                    THEN lost ELSE 1 END FROM outbox_debezium";
        let found = self.query(|_| find.into(), read);
        Ok(found.await?.pop())
    }

    pub async fn note_lost_slot(&self, slot: &str) -> Result<(), Error> {
        let note = |sql: &Sql| {
            format!(
                "UPDATE outbox_debezium SET lost = 1 WHERE lost = 0 AND slot = {}",
                sql.text(slot)
            )
        };
        self.execute(note).await.map(drop)
    }
}
