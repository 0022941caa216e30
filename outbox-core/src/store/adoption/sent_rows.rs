//! Signs that rows with no `published_at` were sent already, so that a relay would send them again.
//!
//! A poller may mark rows in a column of its own, or keep its position elsewhere. A `published_at`
//! that was added to such a table is empty, or stops being filled.

use sea_orm::DbBackend;

use super::Adoption;
use super::table::Column;
use crate::Error;
use crate::text::printable;

/// What stands around the telling word of a column's name, as in `is_sent` and `processed_at`.
const PREFIXES: [&str; 15] = [
    "is",
    "was",
    "has",
    "been",
    "date",
    "outbox",
    "event",
    "message",
    "delivery",
    "processing",
    "publication",
    "publish_",
    "dispatch_",
    "send_",
    "relay_",
];
const SUFFIXES: [&str; 7] = ["at", "on", "date", "timestamp", "time", "utc", "flag"];

const SENT: [&str; 15] = [
    "sent",
    "processed",
    "published",
    "dispatched",
    "delivered",
    "relayed",
    "forwarded",
    "emitted",
    "handled",
    "consumed",
    "completed",
    "done",
    "synced",
    "acked",
    "acknowledged",
];
const UNSENT: [&str; 4] = ["pending", "unsent", "unprocessed", "unpublished"];
const STATUS: [&str; 2] = ["status", "state"];

const NO: &str = "'0', 'false', 'f', 'no', 'n', ''";
const WAITING: &str = "'pending', 'new', 'created', 'ready', 'queued', 'waiting', 'scheduled', \
                       'unsent', 'unprocessed', 'unpublished', 'retry', 'failed'";

/// A poller that marks rows in `published_at` does not leave this long a stretch without one mark.
const DAY_MICROS: i64 = 86_400_000_000;

const REMEDY: &str = "would be sent again: set published_at in every row that was sent, and have your poller set it too";

impl Adoption<'_> {
    /// Each sign, in words.
    pub(super) async fn signs_of_sent_rows(
        &mut self,
        own: Vec<&Column>,
    ) -> Result<Vec<String>, Error> {
        let published = "outbox_events WHERE published_at IS NOT NULL";
        let any_published = self.number("MIN(id)", published).await?.is_some();
        let mut signs = Vec::new();
        for column in own {
            let Some(sent) = says_sent(column, self.dialect.backend(), any_published) else {
                continue;
            };
            let rows = format!("outbox_events WHERE published_at IS NULL AND {sent}");
            if let Some(id) = self.number("MIN(id)", &rows).await? {
                signs.push(printable(&format!(
                    "column {} seems to mark rows as sent that have no published_at, the first with id {id}, and those {REMEDY}",
                    column.name
                )));
            }
        }
        if !any_published && signs.is_empty() {
            let time = self.dialect.micros("created_at");
            let span = format!("MAX({time}) - MIN({time})");
            if self.number(&span, "outbox_events").await? > Some(DAY_MICROS) {
                signs.push(format!(
                    "no row has a published_at although they span over a day, and any that were sent {REMEDY}. \
                     If none was, add one row that has a published_at"
                ));
            }
        }
        Ok(signs)
    }
}

/// The condition under which a column seems to say that its row was sent, if it can say so.
fn says_sent(column: &Column, backend: DbBackend, any_published: bool) -> Option<String> {
    let is_type = |names: &[&str]| names.iter().any(|name| column.type_name.starts_with(name));
    let value = match backend {
        DbBackend::MySql => {
            let as_number = if is_type(&["bit"]) { " + 0" } else { "" };
            format!(
                "LOWER(CAST(`{}`{as_number} AS CHAR))",
                column.name.replace('`', "``")
            )
        }
        _ => format!(
            "LOWER(CAST(\"{}\" AS TEXT))",
            column.name.replace('"', "\"\"")
        ),
    };
    let not_waiting = format!("{value} NOT IN ({NO}, {WAITING})");
    let word = telling_word(&column.name);
    if STATUS.contains(&&*word) && any_published {
        // A status that no published row has, such as `in flight`, does not mean sent.
        let of_published =
            format!("SELECT {value} FROM outbox_events WHERE published_at IS NOT NULL");
        Some(format!("{not_waiting} AND {value} IN ({of_published})"))
    } else if STATUS.contains(&&*word) || SENT.contains(&&*word) {
        Some(not_waiting)
    } else if UNSENT.contains(&&*word) {
        Some(format!("{value} IN ({NO})"))
    } else if any_published {
        None
    } else if is_type(&["boolean", "tinyint", "bit", "numeric"]) {
        // With no sign that `published_at` is in use, a flag or a time of any name may stand for it.
        Some(format!("{value} IN ('1', 'true')"))
    } else {
        let is_set_later = column.takes_null && !column.is_filled;
        (is_type(&["timestamp", "datetime"]) && is_set_later).then_some(not_waiting)
    }
}

fn telling_word(name: &str) -> String {
    let mut word = name.to_lowercase();
    for prefix in PREFIXES {
        word = word
            .trim_start_matches('_')
            .trim_start_matches(prefix)
            .into();
    }
    for suffix in SUFFIXES.iter().rev() {
        word = word.trim_end_matches('_').trim_end_matches(suffix).into();
    }
    word.trim_matches('_').into()
}
