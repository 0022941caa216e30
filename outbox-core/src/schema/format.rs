//! Checking that the tables are ours, and of this program's version.

use sea_orm::ConnectionTrait;
use uuid::Uuid;

use crate::Error;
use crate::db::{Db, ErrorClass, Raw, Row, RowId, Sql, Transaction, sql};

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

/// What the column `payload` does with a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PayloadColumn {
    Exact,
    /// It is an adopted table's `jsonb` or the like, so `exact_payload` gets the text too.
    Rewriting,
}

/// `outbox_schema` and `outbox_revision`.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    pub(super) db: &'a Db,
    /// Statements that run before each of ours.
    pub(super) prelude: &'a str,
}

impl<'a> Schema<'a> {
    pub fn of(db: &'a Db) -> Self {
        Self { db, prelude: "" }
    }

    pub(super) fn after_prelude(self, sql: &Sql) -> Sql {
        Sql::raw(self.prelude.to_owned()).then(sql)
    }

    /// Checks the schema's version, and gives the service's name.
    pub async fn service(self) -> Result<String, Error> {
        let select = self.after_prelude(&sql!("SELECT version, service FROM outbox_schema"));
        check_version(
            self.db
                .query_one(select, |row| Ok((row.int()?, row.text()?)))
                .await?,
        )
    }

    /// Checks that the tables are migrated. Only writers can do with those of format 1.
    pub async fn format(self) -> Result<Format, Error> {
        let service = self.service().await?;
        let select = sql!(
            "SELECT revision, @text(database_id), upgraded, adopted_through FROM outbox_revision"
        );
        let read = |row: &mut Row| {
            let revision = row.int()?;
            let format = Format {
                service: service.clone(),
                database_id: row.uuid()?,
                upgraded: row.flag()?,
                adopted_through: row.opt_int()?.map(RowId),
            };
            Ok((revision, format))
        };
        let found = match self.db.query_one(self.after_prelude(&select), read).await {
            Err(Error::SchemaMissing) => None,
            found => found?,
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
    pub async fn check_inbox(self) -> Result<(), Error> {
        self.format().await?;
        self.check_safety().await?;
        match self.origin(Shared::Inbox).await? {
            Origin::Ours => Ok(()),
            Origin::HandMade => Err(Error::HandMadeInbox),
            Origin::Missing => Err(Error::SchemaMissing),
        }
    }

    /// Checks that the tables outlast a crash, and that new ids are above the old ones.
    pub async fn check_safety(self) -> Result<(), Error> {
        let Some(select) = self.db.dialect()?.find_unsafe_tables() else {
            return Ok(());
        };
        let select = self.after_prelude(&Sql::raw(select));
        match self.db.query_one(select, Row::opt_text).await {
            Ok(Some(Some(reason))) => Err(Error::UnsafeTables { reason }),
            // Whether the tables are there, and of which format, is checked elsewhere.
            Ok(_) | Err(Error::SchemaMissing) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The names of the columns of `outbox_events` that are stored, and not generated.
    pub async fn event_columns(self) -> Result<Vec<String>, Error> {
        let select = Sql::raw(self.db.dialect()?.columns());
        let columns = self
            .db
            .query(select, |row| Ok((row.text()?, row.text()?)))
            .await?;
        let stored = columns
            .into_iter()
            .filter(|(_, kind)| !kind.ends_with("generated"));
        Ok(stored.map(|(name, _)| name).collect())
    }

    pub(super) async fn origin(self, table: Shared) -> Result<Origin, Error> {
        match self
            .db
            .run(self.after_prelude(&Sql::raw(table.probe())))
            .await
        {
            Ok(()) => Ok(Origin::Ours),
            Err(Error::SchemaMissing) => Ok(Origin::Missing),
            Err(error) if self.db.classify(&error) == ErrorClass::MissingColumn => {
                Ok(Origin::HandMade)
            }
            Err(error) => Err(error),
        }
    }
}

/// Checks the schema's version, and finds out how payloads must be written.
pub(crate) async fn check_in_transaction(
    db: &Db,
    transaction: &Transaction,
) -> Result<PayloadColumn, Error> {
    let dialect = db.dialect()?;
    let select = sql!("SELECT version, ({Raw(dialect.rewrites_payloads())}) FROM outbox_schema");
    let Some(mut row) = db.query_in(transaction, &select).await? else {
        // This is the application's transaction, whose `row_security` is not ours to change.
        if let Some(hidden) = dialect.find_row_security()
            && transaction
                .execute_unprepared(hidden)
                .await?
                .rows_affected()
                > 0
        {
            return Err(Error::row_security("it is on for outbox_schema"));
        }
        return Err(Error::SchemaMissing);
    };
    Ok(match check_version(Some((row.int()?, row.flag()?)))? {
        false => PayloadColumn::Exact,
        true => PayloadColumn::Rewriting,
    })
}

/// Takes `outbox_schema.version` with whatever was read beside it, and gives that back.
pub fn check_version<T>(row: Option<(i64, T)>) -> Result<T, Error> {
    match row {
        Some((VERSION, rest)) => Ok(rest),
        Some((found, _)) => Err(Error::SchemaVersion {
            found,
            needed: VERSION,
        }),
        None => Err(Error::SchemaMissing),
    }
}

/// For an error from a table that format 1 lacks, where the others are known to be there.
pub(crate) fn needs_format_2(error: Error) -> Error {
    match error {
        Error::SchemaMissing => Error::SchemaVersion {
            found: VERSION,
            needed: REVISION,
        },
        other => other,
    }
}
