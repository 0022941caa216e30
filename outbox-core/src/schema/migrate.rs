//! Bringing a database to this program's format, or printing the script that does.

use std::time::Duration;

use sea_orm::DbBackend;

use super::adoption::{LONGEST_WAIT, adopt, pauses};
use super::format::{Origin, REVISION, Schema, Shared, VERSION};
use super::indexes;
use super::other_tables::notices;
use crate::Error;
use crate::db::{
    Db, Dialect, ErrorClass, Raw, Row, SchemaName, Sql, ToSql, dialect_of, roles, sql,
};

/// A migration's checked settings.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    pub service: Option<&'a str>,
    pub schema: Option<SchemaName<'a>>,
}

impl Plan<'_> {
    pub fn print(&self, backend: DbBackend) -> Result<String, Error> {
        let dialect = dialect_of(backend)?;
        self.create_schema(dialect)?;
        Ok(dialect.for_printing(self.script(dialect, 0, Origin::Missing), self.schema))
    }

    /// Migrates, and logs the other outbox tables that it finds.
    pub async fn run(&self, db: &Db) -> Result<(), Error> {
        for notice in self.run_with_notices(db, indexes::PATIENCE).await? {
            tracing::warn!("{notice}");
        }
        Ok(())
    }

    /// It waits this long for the indexes of searches.
    pub async fn run_with_notices(
        &self,
        db: &Db,
        patience: Duration,
    ) -> Result<Vec<String>, Error> {
        self.migrate(db).await?;
        let building = indexes::build_lacking(db, self.schema);
        tokio::time::timeout(patience, building)
            .await
            .unwrap_or(Ok(()))?;
        // The tables are ready, so a catalog that cannot be read must not stop a service.
        Ok(notices(db).await.unwrap_or_else(|error| {
            let reason = crate::text::reason_of(&error);
            vec![format!(
                "Other outbox tables could not be looked for: {reason}"
            )]
        }))
    }

    pub(super) async fn migrate(&self, db: &Db) -> Result<(), Error> {
        db.retry_contention(pauses(), || self.run_once(db)).await
    }

    async fn run_once(&self, db: &Db) -> Result<(), Error> {
        let dialect = db.dialect()?;
        let (create, prelude) = (
            self.create_schema(dialect)?,
            &dialect.enter_schema(self.schema),
        );
        let schema = Schema { db, prelude };
        let name = match schema.service().await {
            Err(Error::SchemaMissing) => None,
            Err(Error::SchemaVersion { found, needed }) if found < needed => None,
            name => Some(name?),
        };
        let done = match schema.format().await {
            Ok(_) => REVISION,
            Err(_) if name.is_none() => 0,
            Err(Error::SchemaVersion { found, needed }) if found < needed => found,
            Err(error) => return Err(error),
        };
        let named = name.is_some_and(|name| self.service.is_none_or(|wanted| wanted == name));
        let events = schema.origin(Shared::Events).await?;
        let inbox = match schema.origin(Shared::Inbox).await {
            // A writer's or a relay's role, which has no use for the inbox.
            Err(error) if named && db.classify(&error) == ErrorClass::Denied => Origin::Ours,
            Err(Error::UnsafeTables { .. }) if named => Origin::Ours,
            origin => origin?,
        };
        // Whoever misses a table is told to migrate, so that must bring it back.
        let whole = events == Origin::Ours && inbox != Origin::Missing;
        if whole && named && done == REVISION {
            return schema.check_safety().await;
        }
        if done == 0
            && let Some(select) = dialect.find_other_outbox(self.schema)
        {
            check_other_outbox(db, select).await?;
        }
        if schema.origin(Shared::Archive).await? == Origin::HandMade {
            let difference =
                "outbox_events_archive is hand-made, and cleanup would delete its rows: rename it";
            return Err(Error::CannotAdopt {
                differences: vec![difference.into()],
            });
        }
        if events == Origin::HandMade {
            adopt(db, self.schema).await?;
        }

        let script = self.script(dialect, if whole { done } else { 0 }, inbox);
        db.send(LONGEST_WAIT, Sql::raw(create + prelude + &script))
            .await?;
        if (1..REVISION).contains(&done)
            && let Some(select) = dialect.find_grants()
        {
            extend_grants(db, select).await?;
        }
        if inbox == Origin::HandMade {
            tracing::warn!("{}", Error::HandMadeInbox);
        }
        // A newer program may have been migrating at the same time.
        schema.format().await?;
        schema.check_safety().await
    }

    fn create_schema(&self, dialect: &dyn Dialect) -> Result<String, Error> {
        self.schema
            .map_or(Ok(String::new()), |schema| dialect.create_schema(schema))
    }

    /// The migrations after format `done`. The revision is written last, so that a run that was cut
    /// short is simply run again. It never goes down, so that an old script does no harm. It is not
    /// written over a hand-made table, even by a client that goes on after errors.
    fn script(&self, dialect: &dyn Dialect, done: i64, inbox: Origin) -> String {
        let mut script = String::new();
        for (step, _) in dialect
            .migrations()
            .iter()
            .zip(1..)
            .filter(|(_, n)| *n > done)
        {
            script += step.tables;
            if inbox != Origin::HandMade {
                script += step.inbox;
            }
        }
        if done < REVISION {
            script += &dialect.grant_script();
        }
        let name = (self.service).map_or(Sql::raw(dialect.default_service()), str::to_sql);
        let rename = self
            .service
            .map(|name| sql!(", service = {name}"))
            .unwrap_or_default();
        let (events, archive) = (Raw(Shared::Events.probe()), Raw(Shared::Archive.probe()));
        let version = sql!(
            "INSERT INTO outbox_schema (id, version, service) SELECT 1, {VERSION}, {name} FROM (SELECT 1) AS one
             WHERE NOT EXISTS ({events}) AND NOT EXISTS ({archive}) @on_conflict(id)
             version = CASE WHEN outbox_schema.version > {VERSION} THEN outbox_schema.version ELSE {VERSION} END{rename}"
        );
        let version = version.literal(dialect);
        format!(
            "{script}\n{version};\nUPDATE outbox_revision SET revision = {REVISION} WHERE revision < {REVISION};\n"
        )
    }
}

/// A forgotten `--schema` would make a second outbox in `public`, which hides the first.
async fn check_other_outbox(db: &Db, select: String) -> Result<(), Error> {
    let read = |row: &mut Row| Ok((row.text()?, row.flag()?));
    match db.query_one(Sql::raw(select), read).await? {
        Some((other, true)) => Err(Error::invalid(
            "this migration",
            format!(
                "the outbox tables are in the schema {other:?}: name that with `--schema` or \
                 `Migrations::schema`, or name `public` for a second outbox there"
            ),
        )),
        Some((other, false)) => {
            tracing::warn!("this makes a second outbox, beside the one in the schema {other:?}");
            Ok(())
        }
        None => Ok(()),
    }
}

/// Extends grants on single tables, and logs those that this user may not give.
async fn extend_grants(db: &Db, select: &'static str) -> Result<(), Error> {
    let read = |row: &mut Row| Ok([row.text()?, row.text()?, row.text()?]);
    let mut refused = Vec::new();
    let found = db.query(Sql::raw(select), read).await?;
    let has = |who: &str, grant: &str| {
        found.iter().any(|[privilege, on, grantee]| {
            grantee == who && format!("{privilege} ON {on}") == grant
        })
    };
    for [privilege, on, grantee] in found.iter().cloned() {
        if format!("{privilege} ON {on}") == roles::WRITER && !has(&grantee, roles::OF_OURS) {
            continue;
        }
        // The catalog does not escape the quotes inside a name.
        let is_plain = grantee.matches('\'').count() == 4 && !grantee.contains('\\');
        let grants = roles::grants().chain([roles::ON_MYSQL]);
        for [.., privileges, table] in grants.filter(|g| g[0] == privilege && g[1] == on) {
            let grant = format!("GRANT {privileges} ON {table} TO {grantee};");
            if !is_plain || db.run(Sql::raw(grant.clone())).await.is_err() {
                refused.push(crate::text::printable(&grant));
            }
        }
    }
    if !refused.is_empty() {
        tracing::warn!(
            "other users need the new tables, and this one may not grant them. Have these run: {}",
            refused.join(" ")
        );
    }
    Ok(())
}
