//! Bringing a database to this program's version, and printing the script that does.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use sea_orm::DbBackend;

use super::schema::{Origin, Shared, VERSION};
use super::{Sql, Store, Trouble, dialect};
use crate::Error;

/// How long a script may take, and how long it is tried again while a table is in use.
const PATIENCE: Duration = Duration::from_secs(600);

/// PostgreSQL's instances take turns under this advisory lock. The scripts have it too.
const TURN: i64 = 122_550_255_775_608;

/// What one version adds. Each part can run twice, and at once with itself.
pub(super) struct Script {
    pub tables: &'static str,
    /// Left out while a hand-made table has the inbox's name.
    pub inbox: &'static str,
}

/// The name of a PostgreSQL schema, which needs no escaping between quotes of either kind.
#[derive(Clone, Copy)]
pub struct SchemaName<'a>(&'a str);

impl<'a> SchemaName<'a> {
    pub fn new(name: &'a str) -> Result<Self, Error> {
        let plain = |c: char| c.is_alphanumeric() || "_-".contains(c);
        if (1..=63).contains(&name.len()) && name.chars().all(plain) {
            return Ok(Self(name));
        }
        let shown = &name[..name.floor_char_boundary(80)];
        Err(Error::invalid(
            format!("the schema name {shown:?}"),
            "it must be 1 to 63 bytes of letters, digits, `_` and `-`",
        ))
    }

    pub fn check_backend(self, backend: DbBackend) -> Result<(), Error> {
        match backend {
            DbBackend::Postgres => Ok(()),
            _ => Err(Error::invalid(
                format!("the schema {:?}", self.0),
                "only PostgreSQL has schemas inside a database",
            )),
        }
    }

    /// `IF NOT EXISTS` would need the right to create one.
    fn create(self) -> String {
        format!(
            "DO $$ BEGIN PERFORM pg_advisory_xact_lock({TURN}); \
             IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{0}') THEN CREATE SCHEMA \"{0}\"; END IF; END $$;\n",
            self.0
        )
    }
}

/// A migration's checked settings.
pub(crate) struct Plan<'a> {
    pub service: Option<&'a str>,
    pub schema: Option<SchemaName<'a>>,
}

impl Store {
    pub(crate) async fn migrate(&self, plan: &Plan<'_>) -> Result<(), Error> {
        let backend = self.dialect()?.backend();
        plan.check(backend)?;
        (|| self.migrate_once(plan, backend))
            .retry(patiently())
            .when(|error| self.trouble_in(error) == Trouble::Contention)
            .await
    }

    async fn migrate_once(&self, plan: &Plan<'_>, backend: DbBackend) -> Result<(), Error> {
        let prelude = match backend {
            // Writers queue behind a statement that waits for their table, so it soon gives up.
            DbBackend::Postgres => format!(
                "SELECT set_config('search_path', {}, true); SET LOCAL lock_timeout = 250; ",
                plan.home()
            ),
            _ => String::new(),
        };
        let (done, named) = match self.service_after(&prelude).await {
            Ok(name) => (VERSION, plan.service.is_none_or(|wanted| wanted == name)),
            Err(Error::SchemaVersion { found, needed }) if found < needed => (found, false),
            Err(Error::SchemaMissing) => (0, false),
            Err(error) => return Err(error),
        };
        let events = self.origin(&prelude, Shared::Events).await?;
        let inbox = match self.origin(&prelude, Shared::Inbox).await {
            // A writer's or a relay's role, which has no use for the inbox.
            Err(error) if named && self.trouble_in(&error) == Trouble::Denied => Origin::Ours,
            origin => origin?,
        };
        // Whoever misses a table is told to migrate, so that must bring it back.
        let whole = events == Origin::Ours && inbox != Origin::Missing;
        if whole && named {
            return Ok(());
        }
        if done == 0 && backend == DbBackend::Postgres {
            self.check_other_schemas(plan).await?;
        }
        if self.origin(&prelude, Shared::Archive).await? == Origin::HandMade {
            let difference =
                "outbox_events_archive is hand-made, and cleanup would delete its rows: rename it";
            return Err(Error::CannotAdopt {
                differences: vec![difference.into()],
            });
        }
        if events == Origin::HandMade {
            self.adopt(&plan.home()).await?;
        }
        let script = |sql: &Sql| {
            let create = plan.schema.map(SchemaName::create).unwrap_or_default();
            create + &prelude + &plan.script(sql, if whole { done } else { 0 }, inbox)
        };
        self.run(PATIENCE, script).await?;
        if inbox == Origin::HandMade {
            tracing::warn!("{}", Error::HandMadeInbox);
        }
        // A newer program may have been migrating at the same time.
        self.service_after(&prelude).await.map(drop)
    }

    /// A forgotten `--schema` would make a second outbox in `public`, which hides the first.
    async fn check_other_schemas(&self, plan: &Plan<'_>) -> Result<(), Error> {
        let home = plan.home();
        let other = |_: &Sql| {
            format!(
                "SELECT nspname::text, ({home} = 'public')::int::int8 FROM pg_class \
                 JOIN pg_namespace n ON n.oid = relnamespace \
                 WHERE relname = 'outbox_schema' AND n.oid IS DISTINCT FROM to_regnamespace({home}) ORDER BY 1 LIMIT 1"
            )
        };
        let found = self.query(other, |row| Ok((row.text()?, row.count()? > 0)));
        match found.await?.pop() {
            // `home` is a bare `public` only if no schema was named.
            Some((other, true)) => Err(Error::invalid(
                "this migration",
                format!(
                    "the outbox tables are in the schema {other:?}: name that with `--schema` or \
                     `Migrations::schema`, or name `public` for a second outbox there"
                ),
            )),
            Some((other, false)) => {
                tracing::warn!(
                    "this makes a second outbox, beside the one in the schema {other:?}"
                );
                Ok(())
            }
            None => Ok(()),
        }
    }
}

/// The pauses between tries of a statement that found its table in use.
pub(super) fn patiently() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(10))
        .with_max_delay(Duration::from_secs(2))
        .with_total_delay(Some(PATIENCE))
        .without_max_times()
        .with_jitter()
}

impl Plan<'_> {
    pub fn print(&self, backend: DbBackend) -> Result<String, Error> {
        self.check(backend)?;
        let sql = Sql::literal(dialect::of(backend).ok_or_else(dialect::unsupported)?);
        let script = self.script(&sql, 0, Origin::Missing);
        if backend != DbBackend::Postgres {
            return Ok(script);
        }
        let enter = |schema: SchemaName| {
            format!(
                "{}SET LOCAL search_path = \"{}\";\n",
                schema.create(),
                schema.0
            )
        };
        let enter = self.schema.map(enter).unwrap_or_default();
        // psql goes on after an error, and would build our indexes on a hand-made table.
        Ok(format!("BEGIN;\n{enter}\n{script}\nCOMMIT;\n"))
    }

    fn check(&self, backend: DbBackend) -> Result<(), Error> {
        self.schema
            .map_or(Ok(()), |schema| schema.check_backend(backend))
    }

    /// A PostgreSQL expression for the quoted name of the tables' schema. New tables go beside those
    /// that the search path finds, since in an earlier schema they would hide them.
    fn home(&self) -> String {
        let of = |table| {
            format!(
                "(SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('{table}'))"
            )
        };
        match self.schema {
            Some(schema) => format!("'\"{}\"'", schema.0),
            None => format!(
                "COALESCE({}, {}, quote_ident(current_schema()))",
                of("outbox_schema"),
                of("outbox_events")
            ),
        }
    }

    /// The migrations after version `done`. The version is written last, so that a run that was cut
    /// short is simply run again. It never goes down, so that an old script does no harm. It is not
    /// written over a hand-made table, even by a client that goes on after errors.
    fn script(&self, sql: &Sql, done: i64, inbox: Origin) -> String {
        let mut script = String::new();
        for (step, _) in sql.migrations().iter().zip(1..).filter(|(_, n)| *n > done) {
            script += step.tables;
            if inbox != Origin::HandMade {
                script += step.inbox;
            }
        }
        let name = (self.service).map_or(sql.default_service().into(), |name| sql.text(name));
        let rename = self.service.map(|_| format!(", service = {name}"));
        format!(
            "{script}\nINSERT INTO outbox_schema (id, version, service)\nSELECT 1, {VERSION}, {name} \
             FROM (SELECT 1) AS one WHERE NOT EXISTS ({}) AND NOT EXISTS ({})\n\
             {} version = CASE WHEN outbox_schema.version > {VERSION} \
             THEN outbox_schema.version ELSE {VERSION} END{};\n",
            Shared::Events.probe(),
            Shared::Archive.probe(),
            sql.on_conflict("id"),
            rename.unwrap_or_default(),
        )
    }
}
