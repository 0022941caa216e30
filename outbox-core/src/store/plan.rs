//! A migration's settings, and the script that they give.

use sea_orm::DbBackend;

use super::schema::{Origin, REVISION, Shared, VERSION};
use super::{Sql, dialect, grants};
use crate::Error;

/// PostgreSQL's instances take turns under this advisory lock. The scripts have it too.
const TURN: i64 = 122_550_255_775_608;

/// With a forgotten `--schema`, the printed script would make tables in `public` that hide the real ones.
const NO_SECOND_OUTBOX: &str = "\
DO $$ BEGIN
    IF current_schema() = 'public' AND to_regclass('public.outbox_schema') IS NULL
        AND EXISTS (SELECT FROM pg_class WHERE relname = 'outbox_schema') THEN
        RAISE 'the outbox tables are in another schema: print this script with `--schema`, and name that or public';
    END IF;
END $$;
";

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
    pub(super) fn create(self) -> String {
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
        let enter = self.schema.map_or(NO_SECOND_OUTBOX.into(), enter);
        // psql goes on after an error, and would build our indexes on a hand-made table. Among
        // writers, the script gives up before it can deadlock one of them.
        Ok(format!(
            "BEGIN;\nSET LOCAL lock_timeout = 250;\n{enter}\n{script}\nCOMMIT;\n"
        ))
    }

    pub(super) fn check(&self, backend: DbBackend) -> Result<(), Error> {
        self.schema
            .map_or(Ok(()), |schema| schema.check_backend(backend))
    }

    /// A PostgreSQL expression for the quoted name of the tables' schema. New tables go beside those
    /// that the search path finds, since in an earlier schema they would hide them.
    pub(super) fn home(&self) -> String {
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

    /// The migrations after format `done`. The revision is written last, so that a run that was cut
    /// short is simply run again. It never goes down, so that an old script does no harm. It is not
    /// written over a hand-made table, even by a client that goes on after errors.
    pub(super) fn script(&self, sql: &Sql, done: i64, inbox: Origin) -> String {
        let mut script = String::new();
        for (step, _) in sql.migrations().iter().zip(1..).filter(|(_, n)| *n > done) {
            script += step.tables;
            if inbox != Origin::HandMade {
                script += step.inbox;
            }
        }
        if sql.backend() == DbBackend::Postgres && done < REVISION {
            script += &grants::postgres_script();
        }
        let name = (self.service).map_or(sql.default_service().into(), |name| sql.text(name));
        let rename = self.service.map(|_| format!(", service = {name}"));
        format!(
            "{script}\nINSERT INTO outbox_schema (id, version, service)\nSELECT 1, {VERSION}, {name} \
             FROM (SELECT 1) AS one WHERE NOT EXISTS ({}) AND NOT EXISTS ({})\n\
             {} version = CASE WHEN outbox_schema.version > {VERSION} \
             THEN outbox_schema.version ELSE {VERSION} END{};\n\
             UPDATE outbox_revision SET revision = {REVISION} WHERE revision < {REVISION};\n",
            Shared::Events.probe(),
            Shared::Archive.probe(),
            sql.on_conflict("id"),
            rename.unwrap_or_default(),
        )
    }
}
