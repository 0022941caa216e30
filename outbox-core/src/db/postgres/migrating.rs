//! Migrating PostgreSQL, where the tables may be in any schema.

use super::{Postgres, grants};
use crate::Error;
use crate::db::migrating::{Migrating, SchemaName, Script};

/// Instances take turns under this advisory lock. The scripts have it too.
const LOCK: i64 = 122_550_255_775_608;

/// With a forgotten `--schema`, the printed script would make tables in `public` that hide the real ones.
const NO_SECOND_OUTBOX: &str = "\
DO $$ BEGIN
    IF current_schema() = 'public' AND to_regclass('public.outbox_schema') IS NULL
        AND EXISTS (SELECT FROM pg_class WHERE relname = 'outbox_schema') THEN
        RAISE 'the outbox tables are in another schema: print this script with `--schema`, and name that or public';
    END IF;
END $$;
";

/// The script is one transaction, in which no index can be built beside a table's writers.
const NAME_LACKING_INDEXES: &str = "\
DO $$ BEGIN
    IF EXISTS (SELECT FROM outbox_lacking_indexes()) THEN
        RAISE WARNING 'large tables still lack the indexes for searches. Run `outbox migrate`, or in psql: SELECT statement FROM outbox_lacking_indexes() %gexec', chr(92);
    END IF;
END $$;
";

impl Migrating for Postgres {
    fn migrations(&self) -> &'static [Script] {
        &[
            Script {
                tables: include_str!("migrations/1.postgres.sql"),
                inbox: include_str!("migrations/1.postgres.inbox.sql"),
            },
            Script {
                tables: include_str!("migrations/2.postgres.sql"),
                inbox: "",
            },
        ]
    }

    fn default_service(&self) -> &'static str {
        "current_database()"
    }

    fn rewrites_payloads(&self) -> &'static str {
        "SELECT COUNT(*) FROM pg_attribute WHERE attrelid = to_regclass('outbox_events') \
         AND attname = 'payload' AND atttypid = 'jsonb'::regtype"
    }

    fn create_schema(&self, schema: SchemaName<'_>) -> Result<String, Error> {
        Ok(create(schema))
    }

    fn enter_schema(&self, schema: Option<SchemaName<'_>>) -> String {
        // Writers queue behind a statement that waits for their table, so it soon gives up.
        let home = home(schema);
        format!("SELECT set_config('search_path', {home}, true); SET LOCAL lock_timeout = 250; ")
    }

    fn for_printing(&self, script: String, schema: Option<SchemaName<'_>>) -> String {
        let enter = schema.map_or(NO_SECOND_OUTBOX.into(), |schema| {
            format!(
                "{}SET LOCAL search_path = \"{}\";\n",
                create(schema),
                schema.0
            )
        });
        // psql goes on after an error, and would build our indexes on a hand-made table. Among
        // writers, the script gives up before it can deadlock one of them.
        format!(
            "BEGIN;\nSET LOCAL lock_timeout = 250;\n{enter}\n{script}\n{NAME_LACKING_INDEXES}COMMIT;\n"
        )
    }

    fn find_lacking_indexes(&self) -> Option<String> {
        Some("SELECT statement FROM outbox_lacking_indexes()".into())
    }

    fn find_other_outbox(&self, schema: Option<SchemaName<'_>>) -> Option<String> {
        // It is a bare `public` only if no schema was named.
        let home = home(schema);
        Some(format!(
            "SELECT nspname::text, ({home} = 'public')::int::int8 FROM pg_class \
             JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relname = 'outbox_schema' AND n.oid IS DISTINCT FROM to_regnamespace({home}) ORDER BY 1 LIMIT 1"
        ))
    }

    fn grant_script(&self) -> String {
        grants::script()
    }

    fn find_unsafe_tables(&self) -> Option<&'static str> {
        // The other databases log every table, and move their counter past any id that is inserted.
        Some("SELECT outbox_flaw('outbox_events') FROM outbox_revision")
    }

    fn find_row_security(&self) -> Option<&'static str> {
        Some("SELECT 1 WHERE row_security_active('outbox_schema')")
    }
}

/// `IF NOT EXISTS` would need the right to create one.
fn create(SchemaName(name): SchemaName<'_>) -> String {
    format!(
        "DO $$ BEGIN PERFORM pg_advisory_xact_lock({LOCK}); \
         IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN CREATE SCHEMA \"{name}\"; END IF; END $$;\n"
    )
}

/// An expression for the quoted name of the tables' schema. New tables go beside those that the
/// search path finds, since in an earlier schema they would hide them.
pub(super) fn home(schema: Option<SchemaName<'_>>) -> String {
    let [schema_of_version, schema_of_events] = ["outbox_schema", "outbox_events"].map(|table| {
        format!("(SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('{table}'))")
    });
    match schema {
        Some(SchemaName(name)) => format!("'\"{name}\"'"),
        None => format!(
            "COALESCE({schema_of_version}, {schema_of_events}, quote_ident(current_schema()))"
        ),
    }
}
