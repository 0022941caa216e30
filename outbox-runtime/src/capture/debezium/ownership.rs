//! Debezium's hold on the table.

use outbox_core::Error;
use sea_orm::DbBackend;

use crate::capture::binlog::{Binlog, is_mysql};
use crate::db::{Db, sql};

/// Debezium's hold on the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    /// The connector's, and its slot's on PostgreSQL. It is new at each hand-over, so that no connector
    /// resumes at the offsets of an earlier one.
    pub name: String,
    /// The slot or its publication is gone, or once was: one of the same name would have missed events.
    /// On MySQL, a relay has found `binlog_file` purged.
    pub lost: bool,
    /// The newest file of the binlog when a relay last saw the connector reading.
    pub binlog_file: Option<String>,
}

impl Ownership {
    /// The name of the slot begins with that of its publication.
    #[cfg(feature = "postgres")]
    pub fn publication(&self) -> &str {
        self.name
            .rsplit_once('_')
            .map_or(&self.name, |(name, _)| name)
    }
}

/// `outbox_debezium`.
#[derive(Clone, Copy)]
pub struct Debezium<'a>(pub &'a Db);

impl Debezium<'_> {
    pub async fn ownership(self) -> Result<Option<Ownership>, Error> {
        let select = match self.0.backend() {
            Some(DbBackend::Postgres) => sql!(
                "SELECT slot, CASE WHEN EXISTS (SELECT FROM pg_publication_rel WHERE oid = published) THEN lost ELSE 1 END,
                 NULL::text FROM outbox_debezium"
            ),
            Some(DbBackend::MySql) => {
                sql!("SELECT connector, lost, binlog_file FROM outbox_debezium")
            }
            _ => return Ok(None),
        };
        self.0
            .query_one(select, |row| {
                Ok(Ownership {
                    name: row.text()?,
                    lost: row.flag()?,
                    binlog_file: row.opt_text()?,
                })
            })
            .await
    }

    /// Fails if this user could not tell when the connector has lost its place in the log.
    pub async fn check_can_watch(self) -> Result<(), Error> {
        match is_mysql(self.0) {
            true => Binlog(self.0).check_can_list().await,
            false => Ok(()),
        }
    }

    pub async fn note_lost_slot(self, slot: &str) -> Result<(), Error> {
        let update = sql!("UPDATE outbox_debezium SET lost = 1 WHERE lost = 0 AND slot = {slot}");
        self.0.run(update).await
    }

    /// Stores the file of the binlog that the connector needs, and whether that is gone.
    pub async fn note_binlog_file(
        self,
        owner: &Ownership,
        file: Option<&str>,
        lost: bool,
    ) -> Result<(), Error> {
        if (owner.binlog_file.as_deref(), owner.lost) == (file, lost) {
            return Ok(());
        }
        let update = sql!(
            "UPDATE outbox_debezium SET binlog_file = {file}, lost = {lost} WHERE connector = {owner.name}"
        );
        self.0.run(update).await
    }
}
