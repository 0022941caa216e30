//! The schema's version, and the migrations that bring a database to it.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend};

use super::{Row, Sql, Store, Trouble, dialect};
use crate::{Error, text};

/// The version that this program reads and writes.
const VERSION: i64 = 1;

const MIGRATION_DEADLINE: Duration = Duration::from_secs(600);

/// Tables whose names others use too, each with a column that only ours has.
const COMMON_NAMES: [(&str, &str); 2] = [
    ("outbox_events", "tracestate"),
    ("processed_events", "consumer_group"),
];

const READ_SCHEMA: &str = "SELECT version, service FROM outbox_schema";

impl Store {
    /// Checks the schema's version, and gives the service's name.
    pub async fn service(&self) -> Result<String, Error> {
        let rows = self
            .query(|_| READ_SCHEMA.into(), |row| Ok((row.int()?, row.text()?)))
            .await?;
        let (version, service) = rows.into_iter().next().unzip();
        check(version)?;
        Ok(service.unwrap_or_default())
    }

    pub(crate) async fn check_schema_in(
        &self,
        transaction: &DatabaseTransaction,
    ) -> Result<(), Error> {
        let dialect = self.dialect()?;
        let read = Sql::bound(dialect).statement(READ_SCHEMA.into());
        let row = transaction
            .query_one_raw(read)
            .await
            .map_err(|error| self.explain(error))?;
        check(
            row.map(|row| Row::new(row, dialect.backend()).int())
                .transpose()?,
        )
    }

    pub(crate) async fn migrate(&self, service: Option<&str>) -> Result<(), Error> {
        service
            .map(|name| text::check_name("the service name", name))
            .transpose()?;
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(10))
            .with_max_times(10)
            .with_jitter();
        (|| self.migrate_once(service))
            .retry(pauses)
            .when(|error| self.trouble_in(error) == Trouble::Contention)
            .await
    }

    async fn migrate_once(&self, service: Option<&str>) -> Result<(), Error> {
        let current = async {
            let name = self.service().await?;
            // A commit that misses this table advises a migration, so that must bring it back.
            let probe = "SELECT id FROM outbox_events WHERE 1 = 0";
            self.execute(|_| probe.into()).await.map(|_| name)
        };
        let done = match current.await {
            Ok(current) if service.is_none_or(|wanted| wanted == current) => return Ok(()),
            Ok(_) => VERSION,
            Err(Error::SchemaVersion { found, needed }) if found < needed => found,
            Err(Error::SchemaMissing) => self.refuse_foreign_tables().await.map(|()| 0)?,
            Err(error) => return Err(error),
        };
        self.run(MIGRATION_DEADLINE, |sql| script(sql, done, service))
            .await?;
        // A newer program may have been migrating at the same time.
        self.service().await.map(drop)
    }

    async fn refuse_foreign_tables(&self) -> Result<(), Error> {
        for (table, column) in COMMON_NAMES {
            match self
                .execute(|_| format!("SELECT {column} FROM {table} WHERE 1 = 0"))
                .await
            {
                Err(error) if self.trouble_in(&error) == Trouble::MissingColumn => {
                    let reason = "it was made by something else and was left untouched; rename it, then migrate again";
                    return Err(Error::invalid(
                        format!("the existing table {table}"),
                        reason,
                    ));
                }
                Ok(_) | Err(Error::SchemaMissing) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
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

/// The migrations after version `done`. The version is written last, so that a run that was cut
/// short is simply run again. It never goes down, so that an old script does no harm.
fn script(sql: &Sql, done: i64, service: Option<&str>) -> String {
    let steps = sql
        .migrations()
        .iter()
        .zip(1..)
        .filter(|(_, version)| *version > done);
    let steps: String = steps.map(|(step, _)| *step).collect();
    let name = service.map_or_else(|| sql.default_service().into(), |name| sql.text(name));
    let rename = service
        .map(|_| format!(", service = {name}"))
        .unwrap_or_default();
    format!(
        "{steps}\nINSERT INTO outbox_schema (id, version, service)\nVALUES (1, {VERSION}, {name})\n\
         {} version = CASE WHEN outbox_schema.version > {VERSION} \
         THEN outbox_schema.version ELSE {VERSION} END{rename};\n",
        sql.on_conflict("id")
    )
}

pub(crate) fn migration_sql(backend: DbBackend, service: Option<&str>) -> Result<String, Error> {
    service
        .map(|name| text::check_name("the service name", name))
        .transpose()?;
    let dialect = dialect::of(backend).ok_or_else(dialect::unsupported)?;
    Ok(script(&Sql::literal(dialect), 0, service))
}
