//! A hand-made table that has the name of ours, in a database with no schemas to keep them apart.
//!
//! Its rows move to a table of our shape under another name, which also has their other columns.
//! One rename then puts that in its place, and from then on the old writers insert into ours.

use super::rows::Rows;
use crate::db::moving::{FILLED, OldColumn};

pub(super) const EVENTS: &str = "outbox_events";

/// Ours that no mapping fills.
const OTHERS: [&str; 9] = [
    "id",
    "created_at",
    "published_at",
    "event_version",
    "aggregate_version",
    "causation_id",
    "traceparent",
    "tracestate",
    "exact_payload",
];

/// The name of our table until it takes the old one's.
pub(super) fn heir_of(family: &str) -> String {
    format!("{family}_heir")
}

/// Whether our table has no column of this name.
pub(super) fn is_extra(column: &OldColumn) -> bool {
    !(FILLED.iter().chain(&OTHERS)).any(|ours| ours.eq_ignore_ascii_case(&column.name))
}

impl Rows<'_> {
    /// Why an old writer's INSERT would not mean the same in our table.
    pub(super) fn obstacle_to_sharing(&self) -> Option<String> {
        let columns = &self.table.columns;
        let is_as_it_is = |part: &str| {
            let sql = self.mapping.part(part).unwrap_or_default();
            sql.trim_matches(['"', '`']).eq_ignore_ascii_case(part)
        };
        let is_counter =
            |it: &OldColumn| it.name == "id" && it.is_key && it.type_name.contains("int");
        let means_the_same = |column: &OldColumn| match column.name.to_lowercase().as_str() {
            "id" | "created_at" => true,
            "published_at" => self.mapping.marks().any(|(it, _)| it == column.name),
            name => is_extra(column) || (is_as_it_is(name) && !column.has_default),
        };
        let is_changed = |part: &&&str| self.mapping.part(part).is_some() && !is_as_it_is(part);
        if !columns.iter().any(is_counter) {
            Some("its id is not a counter".into())
        } else if let Some(part) = FILLED.iter().find(is_changed) {
            Some(format!("{part} is not simply the column of that name"))
        } else {
            let name = &columns.iter().find(|it| !means_the_same(it))?.name;
            Some(format!(
                "its column {name} has a default, or is not mapped to ours of that name"
            ))
        }
    }

    /// Creates our table under another name, with their other columns.
    pub(super) fn create_heir(&self, name: &str) -> String {
        let script = self.dialect.migrations()[0].tables;
        let start = format!("CREATE TABLE IF NOT EXISTS {EVENTS} (");
        let rest = script.split_once(&start).unwrap_or_default().1;
        let body = rest.split_once(";\n").unwrap_or_default().0;
        let extra = self.table.columns.iter().filter(|it| is_extra(it));
        let extra =
            extra.map(|it| format!("{} {} NULL, ", self.dialect.name(&it.name), it.type_name));
        let extra = String::from_iter(extra) + "exact_payload";
        let body = body.replacen("exact_payload", &extra, 1);
        format!("CREATE TABLE IF NOT EXISTS {name} ({body}")
    }
}
