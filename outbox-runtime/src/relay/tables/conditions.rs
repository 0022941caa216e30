//! Pieces that the relay's statements share.

use crate::db::{Raw, RowId, Sql, list, sql};
use crate::message::Key;
use crate::relay::plan::Partitions;

/// The alias of an event.
pub const E: Raw = Raw("e");
/// The alias of another pending event of its key.
pub const P: Raw = Raw("p");
/// The alias of a held key.
pub const H: Raw = Raw("h");

/// The pending rows `p` of one key.
pub fn pending_of(is_key: Sql) -> Sql {
    sql!(
        "FROM outbox_events p @index(outbox_events_pending_key) WHERE p.published_at IS NULL AND {is_key}"
    )
}

/// That a row has the key of the event `e`.
pub fn same_key(alias: Raw) -> Sql {
    sql!(
        "@same({alias}.aggregate_id, e.aggregate_id) AND @same({alias}.aggregate_type, e.aggregate_type)"
    )
}

pub fn has_key(alias: Raw, key: &Key) -> Sql {
    sql!(
        "@same({alias}.aggregate_id, {key.aggregate_id}) AND @same({alias}.aggregate_type, {key.aggregate_type})"
    )
}

pub fn in_partitions(alias: Raw, partitions: Partitions) -> Sql {
    match partitions {
        Partitions::ALL => sql!("1 = 1"),
        Partitions::NONE => sql!("1 = 0"),
        _ => sql!("@partition({alias}.aggregate_id) IN ({partitions})"),
    }
}

/// The `+ 0` keeps the planner from making an index range of each gap.
pub fn not_among(column: Raw, rows: &[RowId]) -> Sql {
    match rows {
        [] => sql!("1 = 1"),
        _ => sql!("{column} + 0 NOT IN ({list(rows)})"),
    }
}
