//! Privileges on the tables that a migration adds.
//!
//! A role is recognised by a privilege on a table of format 1 that only its kind has, and gets what
//! `docs/privileges.md` lists for that kind.

/// A program that only inserts events has this too, and gets nothing. It lacks [`OF_OURS`].
pub(crate) const WRITER: &str = "INSERT ON outbox_events";
pub(crate) const OF_OURS: &str = "SELECT ON outbox_schema";

/// Each role as it is recognised, and what it gets, in the words of `GRANT`.
const ROLES: [(&str, &[&str]); 10] = [
    // Every role.
    (
        OF_OURS,
        &[
            "SELECT ON outbox_revision, outbox_retention, outbox_deletions, outbox_scheduled_events, outbox_stream_events",
        ],
    ),
    // Whoever commits units of work.
    (
        WRITER,
        &[
            "INSERT, UPDATE, DELETE ON outbox_scheduled_events",
            "SELECT, INSERT, UPDATE ON outbox_streams",
            "INSERT ON outbox_stream_events",
        ],
    ),
    // Whoever reads the history.
    (
        "SELECT ON outbox_events_archive",
        &["SELECT ON outbox_events_discarded, outbox_group_discards"],
    ),
    // Whoever can settle a commit.
    (
        "SELECT ON outbox_events_archive",
        &["SELECT (event_id) ON outbox_discards"],
    ),
    // Whoever reads the status.
    (
        "SELECT ON outbox_parked_messages",
        &[
            "SELECT ON outbox_groups, outbox_handlers, outbox_handler_sets, outbox_consumers, outbox_shards, outbox_kept_messages, outbox_audits",
        ],
    ),
    // Whoever can serve the dashboard.
    ("SELECT ON outbox_leases", &["SELECT ON outbox_discards"]),
    // A relay.
    (
        "INSERT ON outbox_relays",
        &[
            "INSERT, UPDATE ON outbox_retention, outbox_deletions",
            "SELECT, INSERT, DELETE ON outbox_relay_targets",
            "INSERT ON outbox_events",
            "UPDATE, DELETE ON outbox_scheduled_events",
        ],
    ),
    // A relay beside Debezium.
    (
        "UPDATE ON outbox_debezium",
        &["SELECT, INSERT, DELETE ON outbox_overtaken_events"],
    ),
    // A consumer. It reads the archive and the discards for its audits of its own database.
    (
        "INSERT ON outbox_parked_messages",
        &[
            "SELECT ON outbox_events_archive, outbox_discards",
            "INSERT ON outbox_handler_sets",
            "SELECT, INSERT ON outbox_group_discards",
            "INSERT, UPDATE ON outbox_groups, outbox_audits",
            "INSERT, DELETE ON outbox_kept_messages",
            "INSERT, UPDATE, DELETE ON outbox_handlers, outbox_consumers, outbox_shards",
            "SELECT, INSERT, UPDATE ON outbox_inbox_marks",
            "SELECT, INSERT, DELETE ON outbox_missing_events",
        ],
    ),
    // An operator.
    (
        "INSERT ON outbox_discards",
        &[
            "INSERT ON outbox_parked_messages, outbox_events_discarded, outbox_group_discards",
            "UPDATE ON outbox_groups, outbox_handlers",
            "DELETE ON outbox_kept_messages",
            "INSERT, UPDATE ON outbox_deletions, outbox_audits",
            "SELECT, INSERT, UPDATE ON outbox_inbox_marks",
            "SELECT, INSERT, DELETE ON outbox_missing_events",
        ],
    ),
];

/// Whoever reads the relays also reads who owns the table. PostgreSQL had that in format 1.
pub(crate) const ON_MYSQL: [&str; 4] = ["SELECT", "outbox_relays", "SELECT", "outbox_debezium"];

/// Each table that a role gets something on: what the role has, and what it gets.
pub(crate) fn grants() -> impl Iterator<Item = [&'static str; 4]> {
    let parts = |grant: &'static str| grant.split_once(" ON ").unwrap_or_default();
    ROLES.iter().flat_map(move |(has, gets)| {
        let ((privilege, on), gets) = (parts(has), gets.iter().map(move |grant| parts(grant)));
        gets.flat_map(move |(privileges, tables)| {
            tables
                .split(", ")
                .map(move |table| [privilege, on, privileges, table])
        })
    })
}
