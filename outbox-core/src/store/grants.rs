//! Privileges on the tables that a migration adds.
//!
//! A role is recognised by a privilege on a table of format 1 that only its kind has, and gets what
//! `docs/privileges.md` lists for that kind.

use super::sql::list;
use super::{Row, Store};
use crate::Error;

struct Role {
    /// The privilege and the table that it is recognised by.
    has: (&'static str, &'static str),
    /// Privileges, and the tables to have them on.
    gets: &'static [(&'static str, &'static [&'static str])],
}

const ROLES: [Role; 8] = [
    // Every role.
    Role {
        has: ("SELECT", "outbox_schema"),
        gets: &[(
            "SELECT",
            &["outbox_revision", "outbox_retention", "outbox_deletions"],
        )],
    },
    // Whoever reads the history.
    Role {
        has: ("SELECT", "outbox_events_archive"),
        gets: &[(
            "SELECT",
            &["outbox_events_discarded", "outbox_group_discards"],
        )],
    },
    // Whoever can settle a commit.
    Role {
        has: ("SELECT", "outbox_events_archive"),
        gets: &[("SELECT (event_id)", &["outbox_discards"])],
    },
    // Whoever reads the status.
    Role {
        has: ("SELECT", "outbox_parked_messages"),
        gets: &[(
            "SELECT",
            &[
                "outbox_groups",
                "outbox_handlers",
                "outbox_handler_sets",
                "outbox_consumers",
                "outbox_kept_messages",
                "outbox_audits",
            ],
        )],
    },
    // A relay.
    Role {
        has: ("INSERT", "outbox_relays"),
        gets: &[
            ("INSERT, UPDATE", &["outbox_retention", "outbox_deletions"]),
            ("SELECT, INSERT, DELETE", &["outbox_relay_targets"]),
        ],
    },
    // A relay beside Debezium.
    Role {
        has: ("UPDATE", "outbox_debezium"),
        gets: &[("SELECT, INSERT, DELETE", &["outbox_overtaken_events"])],
    },
    // A consumer.
    Role {
        has: ("INSERT", "outbox_parked_messages"),
        gets: &[
            // For its audits of its own database.
            ("SELECT", &["outbox_events_archive"]),
            ("INSERT", &["outbox_handler_sets"]),
            ("SELECT, INSERT", &["outbox_group_discards"]),
            ("INSERT, UPDATE", &["outbox_groups", "outbox_audits"]),
            ("INSERT, DELETE", &["outbox_kept_messages"]),
            (
                "INSERT, UPDATE, DELETE",
                &["outbox_handlers", "outbox_consumers"],
            ),
            ("SELECT, INSERT, UPDATE", &["outbox_inbox_marks"]),
            ("SELECT, INSERT, DELETE", &["outbox_missing_events"]),
        ],
    },
    // An operator.
    Role {
        has: ("INSERT", "outbox_discards"),
        gets: &[
            ("INSERT", &["outbox_parked_messages"]),
            (
                "INSERT",
                &["outbox_events_discarded", "outbox_group_discards"],
            ),
            ("UPDATE", &["outbox_groups", "outbox_handlers"]),
            ("DELETE", &["outbox_kept_messages"]),
            ("INSERT, UPDATE", &["outbox_deletions", "outbox_audits"]),
            ("SELECT, INSERT, UPDATE", &["outbox_inbox_marks"]),
            ("SELECT, INSERT, DELETE", &["outbox_missing_events"]),
        ],
    },
];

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

/// Each table that a role gets something on: what the role has, and what it gets.
fn grants() -> impl Iterator<Item = [&'static str; 4]> {
    ROLES.iter().flat_map(|Role { has, gets }| {
        let each = move |&(privileges, tables): &(_, &'static [_])| {
            (tables.iter()).map(move |&table| [has.0, has.1, privileges, table])
        };
        gets.iter().flat_map(each)
    })
}

/// The end of PostgreSQL's script.
pub(super) fn postgres_script() -> String {
    let mut tables = std::collections::BTreeSet::from(OWN_TABLES);
    tables.extend(grants().map(|[.., table]| table));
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
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
",
        list(tables),
        Vec::from_iter(rows).join(","),
    )
}

impl Store {
    /// Extends MySQL's grants on single tables, and logs those that this user may not give.
    pub(super) async fn extend_mysql_grants(&self) -> Result<(), Error> {
        let holders = "SELECT privilege_type, table_name, grantee FROM information_schema.table_privileges \
            WHERE table_schema = DATABASE()";
        let read = |row: &mut Row| Ok([row.text()?, row.text()?, row.text()?]);
        let mut refused = Vec::new();
        for [privilege, on, grantee] in self.query(|_| holders.into(), read).await? {
            // The catalog does not escape the quotes inside a name.
            let is_plain = grantee.matches('\'').count() == 4 && !grantee.contains('\\');
            for [.., privileges, table] in grants().filter(|g| g[0] == privilege && g[1] == on) {
                let grant = format!("GRANT {privileges} ON {table} TO {grantee};");
                if !is_plain || self.execute(|_| grant.clone()).await.is_err() {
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
}
