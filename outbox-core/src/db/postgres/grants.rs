//! The end of PostgreSQL's migration script, which gives and takes privileges.

use crate::db::roles::{WRITER, grants};

/// Supabase's public API connects as these roles, and its defaults grant them every new table. An
/// adopted `outbox_events` and a hand-made inbox keep the grants that their owner gave them.
const CLOSE_TO_PUBLIC_API: &str = "
    FOR statement IN
        SELECT format('REVOKE ALL ON %s FROM %I', t.oid::regclass, rolname) FROM pg_class t, pg_roles
        WHERE rolname IN ('anon', 'authenticated') AND relkind IN ('r', 'S')
            AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'outbox_schema'::regclass)
            AND regexp_replace(relname, '_id_seq$', '') = ANY (ours)
    LOOP
        EXECUTE statement;
    END LOOP;
";

/// The tables that are ours whenever they exist.
const OWN_TABLES: [&str; 10] = [
    "outbox_schema",
    "outbox_events_archive",
    "outbox_held_keys",
    "outbox_relays",
    "outbox_leases",
    "outbox_debezium",
    "outbox_parked_messages",
    "outbox_discards",
    "outbox_replays",
    "outbox_consumer_runs",
];

pub(super) fn script() -> String {
    let mut tables = std::collections::BTreeSet::from(OWN_TABLES);
    tables.extend(grants().map(|[.., table]| table));
    // The script decides for this one.
    tables.remove("outbox_events");
    let rows = grants().map(|row| format!("\n            ('{}')", row.join("', '")));
    format!(
        "
-- Closes the tables to Supabase's public API, and extends the grants of the roles that work here.
DO $$
DECLARE
    statement text;
    ours text[] := '{{{}}}';
BEGIN
    IF (SELECT adopted_through IS NULL FROM outbox_revision) THEN
        ours := ours || 'outbox_events'::text;
    END IF;
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('processed_events') AND attname = 'outbox_marker') THEN
        ours := ours || 'processed_events'::text;
    END IF;{CLOSE_TO_PUBLIC_API}    FOR statement IN
        SELECT format('GRANT %s ON %s TO %s', gets, new_table, COALESCE(NULLIF(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM (VALUES{}
        ) AS g (has, old_table, gets, new_table), pg_class t, aclexplode(relacl)
        WHERE t.oid = old_table::regclass AND privilege_type = has AND (SELECT revision FROM outbox_revision) < 2
            AND (has || ' ON ' || old_table <> '{WRITER}'
                OR grantee <> 0 AND has_table_privilege(grantee, 'outbox_schema', 'SELECT'))
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
",
        Vec::from_iter(tables).join(", "),
        Vec::from_iter(rows).join(","),
    )
}
