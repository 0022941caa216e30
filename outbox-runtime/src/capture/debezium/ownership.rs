//! Debezium's hold on the table.

use outbox_core::Error;

use crate::capture::replication::is_postgres;
use crate::db::{Db, sql};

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
    #[cfg(feature = "postgres")]
    pub fn publication(&self) -> &str {
        self.slot
            .rsplit_once('_')
            .map_or(&self.slot, |(name, _)| name)
    }
}

/// `outbox_debezium`.
#[derive(Clone, Copy)]
pub struct Debezium<'a>(pub &'a Db);

impl Debezium<'_> {
    pub async fn ownership(self) -> Result<Option<Ownership>, Error> {
        if !is_postgres(self.0) {
            return Ok(None);
        }
        let select = sql!(
            "SELECT slot, CASE WHEN EXISTS (SELECT FROM pg_publication_rel WHERE oid = published) THEN lost ELSE 1 END
             FROM outbox_debezium"
        );
        self.0
            .query_one(select, |row| {
                Ok(Ownership {
                    slot: row.text()?,
                    lost: row.flag()?,
                })
            })
            .await
    }

    pub async fn note_lost_slot(self, slot: &str) -> Result<(), Error> {
        let update = sql!("UPDATE outbox_debezium SET lost = 1 WHERE lost = 0 AND slot = {slot}");
        self.0.run(update).await
    }
}
