//! Checking that the tables are ours, and of this program's version.

use sea_orm::{ConnectionTrait, DatabaseTransaction};

use uuid::Uuid;

use super::{PayloadColumn, Row, RowId, Sql, Store, Trouble};
use crate::Error;

/// What `outbox_schema.version` must be: the oldest format whose programs can work beside this one.
pub(super) const VERSION: i64 = 1;

/// The format that this program migrates to. A later one will do, as long as the version is the same.
pub(crate) const REVISION: i64 = 2;

/// What a database says of itself.
#[derive(Clone, Debug)]
pub struct Format {
    pub service: String,
    pub database_id: Uuid,
    /// Programs of format 1, which record no deletions, may have worked here.
    pub upgraded: bool,
    /// The last id that an adopted `outbox_events` had.
    pub adopted_through: Option<RowId>,
}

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

    /// Checks that the tables are migrated. Only writers can do with those of format 1.
    pub async fn format(&self) -> Result<Format, Error> {
        self.format_after("").await
    }

    pub(super) async fn format_after(&self, prelude: &str) -> Result<Format, Error> {
        let service = self.service_after(prelude).await?;
        let select = |sql: &Sql| {
            format!(
                "{prelude}SELECT revision, {}, upgraded, adopted_through FROM outbox_revision",
                sql.as_text("database_id")
            )
        };
        let read = |row: &mut Row| {
            let revision = row.int()?;
            let format = Format {
                service: service.clone(),
                database_id: row.uuid()?,
                upgraded: row.int()? != 0,
                adopted_through: row.opt_int()?.map(RowId),
            };
            Ok((revision, format))
        };
        let found = match self.query(select, read).await {
            Err(Error::SchemaMissing) => None,
            found => found?.pop(),
        };
        match found {
            Some((REVISION.., format)) => Ok(format),
            older => Err(Error::SchemaVersion {
                found: older.map_or(VERSION, |(revision, _)| revision),
                needed: REVISION,
            }),
        }
    }

    /// Checks the format, and that `processed_events` is ours to write.
    pub async fn check_inbox(&self) -> Result<(), Error> {
        self.format().await?;
        self.check_safety().await?;
        match self.origin("", Shared::Inbox).await? {
            Origin::Ours => Ok(()),
            Origin::HandMade => Err(Error::HandMadeInbox),
            Origin::Missing => Err(Error::SchemaMissing),
        }
    }

    /// Checks that PostgreSQL's tables outlast a crash, and that new ids are above the old ones. The other
    /// databases move their counter past any id that is inserted.
    pub async fn check_safety(&self) -> Result<(), Error> {
        self.check_safety_after("").await
    }

    pub(super) async fn check_safety_after(&self, prelude: &str) -> Result<(), Error> {
        if !self.is_postgres() {
            return Ok(());
        }
        let select =
            |_: &Sql| format!("{prelude}SELECT outbox_flaw('outbox_events') FROM outbox_revision");
        match self.query(select, Row::opt_text).await {
            // Whether the tables are there, and of which format, is checked elsewhere.
            Err(Error::SchemaMissing) => Ok(()),
            flaws => match flaws?.pop().flatten() {
                Some(reason) => Err(Error::UnsafeTables { reason }),
                None => Ok(()),
            },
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
        let Some(row) = row else {
            // This is the application's transaction, whose `row_security` is not ours to change.
            let hidden = "SELECT 1 WHERE row_security_active('outbox_schema')";
            if self.is_postgres()
                && transaction
                    .execute_unprepared(hidden)
                    .await?
                    .rows_affected()
                    > 0
            {
                return Err(row_security("it is on for outbox_schema"));
            }
            return Err(Error::SchemaMissing);
        };
        let mut row = Row::new(row, dialect.backend());
        check(Some(row.int()?))?;
        Ok(match row.count()? {
            0 => PayloadColumn::Exact,
            _ => PayloadColumn::Rewriting,
        })
    }
}

pub(super) fn row_security(detail: &str) -> Error {
    Error::UnsafeTables {
        reason: format!(
            "row-level security could hide rows from this role ({detail}): \
             turn it off for the outbox's tables, or give the role BYPASSRLS"
        ),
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
