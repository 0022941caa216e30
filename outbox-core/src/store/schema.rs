//! Checking that the tables are ours, and of this program's version.

use sea_orm::{ConnectionTrait, DatabaseTransaction};

use super::{PayloadColumn, Row, Sql, Store, Trouble};
use crate::Error;

/// The version that this program reads and writes.
pub(crate) const VERSION: i64 = 1;

/// A table whose name others use too.
#[derive(Clone, Copy)]
pub(super) enum Shared {
    Events,
    Archive,
    Inbox,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Missing,
    HandMade,
    Ours,
}

impl Shared {
    /// A query that fails unless the table is ours.
    pub fn probe(self) -> &'static str {
        match self {
            Self::Events => "SELECT exact_payload FROM outbox_events WHERE 1 = 0",
            Self::Archive => "SELECT exact_payload FROM outbox_events_archive WHERE 1 = 0",
            Self::Inbox => "SELECT outbox_marker FROM processed_events WHERE 1 = 0",
        }
    }
}

impl Store {
    /// Checks the schema's version, and gives the service's name.
    pub async fn service(&self) -> Result<String, Error> {
        self.service_after("").await
    }

    /// `prelude` is whole statements that run first.
    pub(super) async fn service_after(&self, prelude: &str) -> Result<String, Error> {
        let read = |_: &Sql| format!("{prelude}SELECT version, service FROM outbox_schema");
        let rows = self.query(read, |row| Ok((row.int()?, row.text()?)));
        let (version, service) = rows.await?.pop().unzip();
        check(version)?;
        Ok(service.unwrap_or_default())
    }

    /// Checks the schema's version, and that `processed_events` is ours to write.
    pub async fn check_inbox(&self) -> Result<(), Error> {
        self.service().await?;
        match self.origin("", Shared::Inbox).await? {
            Origin::Ours => Ok(()),
            Origin::HandMade => Err(Error::HandMadeInbox),
            Origin::Missing => Err(Error::SchemaMissing),
        }
    }

    pub(super) async fn origin(&self, prelude: &str, table: Shared) -> Result<Origin, Error> {
        match self.execute(|_| prelude.to_owned() + table.probe()).await {
            Ok(_) => Ok(Origin::Ours),
            Err(Error::SchemaMissing) => Ok(Origin::Missing),
            Err(error) if self.trouble_in(&error) == Trouble::MissingColumn => Ok(Origin::HandMade),
            Err(error) => Err(error),
        }
    }

    /// Checks the schema's version, and finds out how payloads must be written.
    pub(crate) async fn check_schema_in(
        &self,
        transaction: &DatabaseTransaction,
    ) -> Result<PayloadColumn, Error> {
        let dialect = self.dialect()?;
        let rewrites = dialect.rewrites_payloads();
        let read = format!("SELECT version, ({rewrites}) FROM outbox_schema");
        let row = transaction.query_one_raw(Sql::bound(dialect).statement(read));
        let row = row.await.map_err(|error| self.explain(error))?;
        let mut row = Row::new(row.ok_or(Error::SchemaMissing)?, dialect.backend());
        check(Some(row.int()?))?;
        Ok(match row.count()? {
            0 => PayloadColumn::Exact,
            _ => PayloadColumn::Rewriting,
        })
    }
}

pub(super) fn check(version: Option<i64>) -> Result<(), Error> {
    match version {
        Some(VERSION) => Ok(()),
        Some(found) => Err(Error::SchemaVersion {
            found,
            needed: VERSION,
        }),
        None => Err(Error::SchemaMissing),
    }
}
