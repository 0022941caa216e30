//! The queries that make events of old rows. The preview, the first copy and the trigger share them.
//!
//! A row that cannot become an event is stored all the same, in its place among its key's events.
//! Its payload is then the whole old row, and its `headers` are a JSON string with the reason. A
//! relay sends no such row: it holds the key, and shows the reason.

use super::mapping::Mapping;
use crate::db::moving::{FAILURE, FILLED, FLAW, Forwarding, OldTable, PREFIX};
use crate::db::{Dialect, Sql, fnv, sql};
use crate::text::NAME_LIMIT;

/// The most that MySQL's `TEXT` takes. The relay has its own limit on headers.
const CONTEXT_LIMIT: usize = 65_535;

/// A mapping with its table.
pub(super) struct Rows<'a> {
    pub dialect: &'static dyn Dialect,
    pub mapping: &'a Mapping,
    pub table: OldTable,
}

/// A comment at its end must not swallow what follows.
pub(super) fn enclosed(sql: &str) -> String {
    format!("({sql}\n)")
}

/// What the names of a table's objects start with.
pub(super) fn family(schema: &str, table: &str) -> String {
    format!("{PREFIX}{:016x}", fnv([schema, table].join("\0").bytes()))
}

impl Rows<'_> {
    pub fn quoted_table(&self) -> String {
        self.table.quoted(self.dialect)
    }

    pub fn family(&self) -> String {
        family(&self.table.schema, &self.table.name)
    }

    /// It changes with the mapping and with the table's columns.
    pub fn trigger(&self) -> String {
        let parts = self.mapping.parts().into_iter().chain(self.mapping.marks());
        let columns = self.table.columns.iter().map(|it| it.name.as_str());
        let words = Vec::from_iter(parts.flat_map(<[&str; 2]>::from).chain(columns));
        format!("{}_{:016x}", self.family(), fnv(words.join("\0").bytes()))
    }

    /// A row of which `sent` is NULL counts as unsent.
    pub fn is_unsent(&self) -> String {
        let sent = self.mapping.part("sent").unwrap_or("FALSE");
        format!("({} IS NOT TRUE)", enclosed(sent))
    }

    pub fn marks(&self) -> Vec<(String, String)> {
        let marks = self.mapping.marks();
        (marks.map(|(column, sql)| (self.dialect.name(column), enclosed(sql)))).collect()
    }

    /// A query that gives a row if `sent` is false of a marked one. An empty table lends a row of NULLs.
    pub fn unsent_with_mark(&self) -> String {
        let marks = self.marks();
        let columns = self.table.columns.iter().map(|column| {
            let name = self.dialect.name(&column.name);
            match marks.iter().find(|(it, _)| it.eq_ignore_ascii_case(&name)) {
                // This gives the value its column's type.
                Some((_, mark)) => format!("CASE WHEN 1 = 0 THEN {name} ELSE {mark} END AS {name}"),
                None => name,
            }
        });
        format!(
            "SELECT 1 FROM (SELECT {} FROM (SELECT 1 AS {PREFIX}one) AS one LEFT JOIN {} ON 1 = 1 LIMIT 1) AS {} WHERE NOT {}",
            Vec::from_iter(columns).join(", "),
            self.quoted_table(),
            self.dialect.name(&self.table.name),
            enclosed(self.mapping.part("sent").unwrap_or_default()),
        )
    }

    /// Inside a trigger, a table of the new row alone.
    pub fn new_row(&self) -> String {
        let row = self.dialect.new_row(&self.table);
        format!("({row}) AS {}", self.dialect.name(&self.table.name))
    }

    pub fn forwarding<'a>(
        &'a self,
        family: &'a str,
        name: &'a str,
        target: &'a str,
    ) -> Forwarding<'a> {
        let new_row = self.new_row();
        let events =
            |parts: &[&str], flaw: &str| self.events(&self.values(parts, "", &new_row), flaw, "");
        let failure = (self.dialect).json_string(&format!("'{FLAW}the mapping failed: '"), FAILURE);
        Forwarding {
            table: &self.table,
            family,
            name,
            target,
            is_unsent: match self.mapping.has_mark() {
                true => self.is_unsent(),
                false => "(1 = 1)".into(),
            },
            mapped: events(&FILLED, &self.flaw(&format!("{name}_json"))),
            held: events(&["event_id", "aggregate_type", "aggregate_id"], &failure),
            held_without_key: events(&[], &failure),
            marks: self.marks(),
            new_row,
        }
    }

    /// A query for the unsent rows as events, in no order. After [`FILLED`] it has `created_at`,
    /// `place`, `flaw`, `has_own_id`, and `is_tied` for a row that `order_by` cannot place within its key.
    pub fn unsent(&self, json_check: &str) -> String {
        let key = ["aggregate_type", "aggregate_id"].map(|part| self.text_of(part));
        let order = format!("ORDER BY {}\n", self.order_by());
        let in_key = format!("OVER (PARTITION BY {} {order})", key.join(", "));
        let places = format!(
            "ROW_NUMBER() OVER ({order}) AS place, RANK() {in_key} <> ROW_NUMBER() {in_key} AS is_tied"
        );
        let source = format!("{} WHERE {}", self.quoted_table(), self.is_unsent());
        self.stored(&places, &source, json_check)
    }

    /// The same for any few rows, sent or not.
    pub fn examples(&self, count: usize, json_check: &str) -> String {
        let source = format!("{} LIMIT {count}", self.quoted_table());
        self.stored("1 AS place, 1 = 0 AS is_tied", &source, json_check)
    }

    pub fn order_by(&self) -> &str {
        // Without one, no row is unsent.
        self.mapping.part("order_by").unwrap_or("(SELECT 1)")
    }

    fn stored(&self, places: &str, source: &str, json_check: &str) -> String {
        let now = sql!("@now").literal(self.dialect);
        let time = self.mapping.part("created_at").map_or(now.clone(), |time| {
            format!("COALESCE({}, {now})", self.dialect.to_time(&enclosed(time)))
        });
        let values = self.values(
            &FILLED,
            &format!(", {time} AS created_at, {places}"),
            source,
        );
        let has_own_id = self.dialect.is_uuid("event_id");
        let more = format!(", created_at, place, flaw, {has_own_id} AS has_own_id, is_tied");
        self.events(&values, &self.flaw(json_check), &more)
    }

    fn text_of(&self, part: &str) -> String {
        let sql = self.mapping.part(part).unwrap_or("NULL");
        self.dialect.to_text(&enclosed(sql))
    }

    /// What gives a row's own id, which is used if it is a UUID.
    fn event_id(&self) -> Option<String> {
        let id = (self.table.columns.iter()).find(|it| it.name.eq_ignore_ascii_case("id"));
        (self.mapping.part("event_id").map(enclosed))
            .or(id.map(|column| self.dialect.name(&column.name)))
    }

    /// A query for a UUID that several rows have, sent or not.
    pub fn repeated_id(&self) -> Option<String> {
        Some(format!(
            "SELECT event_id FROM (SELECT {} AS event_id FROM {}) AS ids WHERE {} GROUP BY event_id HAVING COUNT(*) > 1 LIMIT 1",
            self.dialect.uuid_digits(&self.event_id()?),
            self.quoted_table(),
            self.dialect.is_uuid("event_id"),
        ))
    }

    /// These parts of the mapping as texts, NULL for the others, and the whole row.
    fn values(&self, parts: &[&str], more: &str, source: &str) -> String {
        let dialect = self.dialect;
        let event_id = self.event_id();
        let values = FILLED.map(|part| {
            let value = match (part, &event_id) {
                _ if !parts.contains(&part) => dialect.to_text("NULL"),
                ("event_id", Some(id)) => dialect.uuid_digits(id),
                _ => self.text_of(part),
            };
            format!("{value} AS {part}")
        });
        let (values, row) = (values.join(", "), dialect.whole_row(&self.table));
        format!("SELECT {values}, {row} AS old_row{more} FROM {source}")
    }

    /// Why those values are no event, as a JSON string, or NULL.
    fn flaw(&self, json_check: &str) -> String {
        let dialect = self.dialect;
        let mut flaws = Vec::new();
        for part in ["aggregate_type", "aggregate_id", "event_type", "payload"] {
            flaws.push((format!("{part} IS NULL"), format!("{part} is NULL")));
        }
        let names = ["aggregate_type", "aggregate_id", "event_type", "topic"];
        let context = ["correlation_id", "headers"].map(|part| (part, CONTEXT_LIMIT));
        for (part, limit) in names.map(|it| (it, NAME_LIMIT)).into_iter().chain(context) {
            let is_long = format!("{} > {limit}", dialect.byte_length(part));
            flaws.push((is_long, format!("{part} is over {limit} bytes")));
        }
        for part in ["payload", "headers"] {
            let is_json = dialect.is_json(part, json_check);
            let is_bad = format!("{part} IS NOT NULL AND NOT {is_json}");
            flaws.push((is_bad, format!("{part} is not JSON")));
        }
        if self.mapping.part("event_id").is_some() {
            let is_bad = format!(
                "event_id IS NOT NULL AND NOT {}",
                dialect.is_uuid("event_id")
            );
            flaws.push((is_bad, "event_id is not a UUID".into()));
        }
        let case = |(condition, words)| format!("WHEN {condition} THEN '\"{FLAW}{words}\"' ");
        let cases = String::from_iter(flaws.into_iter().map(case));
        dialect.to_text(&format!("CASE {cases}END"))
    }

    fn events(&self, values: &str, flaw: &str, more: &str) -> String {
        let dialect = self.dialect;
        let json = |text: &'static str| sql!("@json(({Sql::raw(text)}))").literal(dialect);
        // 63 characters are within the limit in any script.
        let name = |part| {
            format!(
                "CASE WHEN {} <= {NAME_LIMIT} THEN {part} ELSE COALESCE(SUBSTR({part}, 1, 63), '?') END AS {part}",
                dialect.byte_length(part)
            )
        };
        format!(
            "SELECT CASE WHEN {} THEN {} ELSE {} END AS event_id, {}, {} AS payload, \
             CASE WHEN flaw IS NULL THEN topic END AS topic, \
             CASE WHEN flaw IS NULL THEN correlation_id END AS correlation_id, {} AS headers{more} \
             FROM (SELECT v.*, {flaw} AS flaw FROM ({values}) AS v) AS checked",
            dialect.is_uuid("event_id"),
            dialect.to_uuid("event_id"),
            dialect.new_event_id(),
            (["aggregate_type", "aggregate_id", "event_type"].map(name)).join(", "),
            json("CASE WHEN flaw IS NULL THEN payload ELSE old_row END"),
            json("COALESCE(flaw, headers)"),
        )
    }
}
