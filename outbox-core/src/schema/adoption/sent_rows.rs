//! Signs that rows with no `published_at` were sent already, so that a relay would send them again.
//!
//! A poller may mark rows in a column of its own, or keep its position elsewhere. A `published_at`
//! that was added to such a table is empty, or stops being filled.

use super::Adoption;
use crate::Error;
use crate::db::catalog::Column;
use crate::db::{Raw, Sql, sql};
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

const NO: Raw = Raw("'0', 'false', 'f', 'no', 'n', ''");
const WAITING: Raw = Raw(
    "'pending', 'new', 'created', 'ready', 'queued', 'waiting', 'scheduled', \
                       'unsent', 'unprocessed', 'unpublished', 'retry', 'failed'",
);

/// A poller that marks rows in `published_at` does not leave this long a stretch without one mark.
const DAY_MICROS: i64 = 86_400_000_000;

const REMEDY: &str = "would be sent again: set published_at in every row that was sent, and have your poller set it too";

impl Adoption<'_> {
    /// Each sign, in words.
    pub(super) async fn signs_of_sent_rows(
        &mut self,
        own: Vec<&Column>,
    ) -> Result<Vec<String>, Error> {
        let any_published = self
            .first_row(sql!("published_at IS NOT NULL"))
            .await?
            .is_some();
        let mut signs = Vec::new();
        for column in own {
            let Some(sent) = says_sent(column, &self.dialect.as_lower_text(column), any_published)
            else {
                continue;
            };
            if let Some(id) = self
                .first_row(sql!("published_at IS NULL AND {sent}"))
                .await?
            {
                signs.push(printable(&format!(
                    "column {} seems to mark rows as sent that have no published_at, the first with id {id}, and those {REMEDY}",
                    column.name
                )));
            }
        }
        if !any_published && signs.is_empty() {
            let span = sql!(
                "SELECT @int(MAX(@micros(created_at)) - MIN(@micros(created_at))) FROM outbox_events"
            );
            if self.number(span).await? > Some(DAY_MICROS) {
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
fn says_sent(column: &Column, value: &Sql, any_published: bool) -> Option<Sql> {
    let is_type = |names: &[&str]| names.iter().any(|name| column.type_name.starts_with(name));
    let not_waiting = sql!("{value} NOT IN ({NO}, {WAITING})");
    let word = telling_word(&column.name);
    if STATUS.contains(&&*word) && any_published {
        // A status that no published row has, such as `in flight`, does not mean sent.
        let of_published = sql!("SELECT {value} FROM outbox_events WHERE published_at IS NOT NULL");
        Some(sql!("{not_waiting} AND {value} IN ({of_published})"))
    } else if STATUS.contains(&&*word) || SENT.contains(&&*word) {
        Some(not_waiting)
    } else if UNSENT.contains(&&*word) {
        Some(sql!("{value} IN ({NO})"))
    } else if any_published {
        None
    } else if is_type(&["boolean", "tinyint", "bit", "numeric"]) {
        // With no sign that `published_at` is in use, a flag or a time of any name may stand for it.
        Some(sql!("{value} IN ('1', 'true')"))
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
