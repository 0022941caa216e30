//! Trying a mapping against its table, which changes nothing.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use sea_orm::{DbErr, RuntimeErr};
use uuid::Uuid;

use super::mapping::Mapping;
use super::rows::{Rows, enclosed};
use super::session::Session;
use crate::db::moving::assignments;
use crate::db::{ErrorClass, Row, Sql, sql};
use crate::{Error, text, topic_for};

/// How many rows a preview shows, and how many characters of each payload.
const SHOWN: usize = 10;
const PAYLOAD_SHOWN: usize = 1000;

/// What a move would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MovePreview {
    /// How many rows are unsent, and would be copied.
    pub unsent: u64,
    /// How many of those cannot become events, and would hold their keys.
    pub held: u64,
    /// The first ten of them, in order. If none is unsent, any ten rows as examples.
    pub rows: Vec<MappedRow>,
}

/// What one old row becomes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MappedRow {
    /// The row's own UUID, or nothing if it gets a new one.
    pub event_id: Option<Uuid>,
    /// The first half of its key.
    pub aggregate_type: String,
    /// The second half.
    pub aggregate_id: String,
    /// The event's name.
    pub event_type: String,
    /// Where it is sent.
    pub topic: String,
    /// The event's time.
    pub created_at: DateTime<Utc>,
    /// The first 1,000 characters of its payload.
    pub payload: String,
    /// Why it would be held, and not sent.
    pub held: Option<String>,
}

#[derive(Default)]
pub(super) struct Unsent {
    pub rows: u64,
    /// Those of them that cannot become events.
    pub held: u64,
}

pub(super) fn refuse(mapping: &Mapping, reason: impl AsRef<str>) -> Error {
    let what = format!("the mapping of {:?}", text::reason(mapping.table()));
    Error::invalid(what, text::reason(reason.as_ref()))
}

impl Session<'_> {
    /// Runs SQL that holds a part of the mapping, and blames that part if the database refuses it.
    pub(super) async fn try_part(
        &mut self,
        mapping: &Mapping,
        part: &str,
        sql: &str,
    ) -> Result<Vec<Row>, Error> {
        self.run(sql).await.map_err(|error| {
            let cause = match &error {
                Error::Database(DbErr::Query(RuntimeErr::SqlxError(cause))) => {
                    cause.as_database_error()
                }
                _ => None,
            };
            match (self.db.classify(&error), cause) {
                (ErrorClass::Outage | ErrorClass::Contention | ErrorClass::Denied, _)
                | (_, None) => error,
                (_, Some(cause)) => refuse(mapping, format!("{part}: {}", cause.message())),
            }
        })
    }

    /// Has the database read each part, and then tries them all on the unsent rows.
    pub(super) async fn check(&mut self, rows: &Rows<'_>) -> Result<Unsent, Error> {
        self.check_parts(rows).await?;
        self.check_marks(rows).await?;
        self.check_ids(rows).await?;
        self.check_times(rows).await?;
        let (json_check, create) = self.dialect.json_check().unzip();
        self.run_any(create).await?;
        self.count_unsent(rows, json_check.unwrap_or_default())
            .await
    }

    /// It follows a [`check`](Self::check).
    pub(super) async fn preview(
        &mut self,
        rows: &Rows<'_>,
        Unsent { rows: unsent, held }: Unsent,
    ) -> Result<MovePreview, Error> {
        let json_check = self.dialect.json_check().unwrap_or_default().0;
        let events = match unsent {
            0 => rows.examples(SHOWN, json_check),
            _ => rows.unsent(json_check),
        };
        let select = sql!(
            "SELECT CASE WHEN has_own_id THEN @text(event_id) END, aggregate_type, aggregate_id, event_type, topic,
             @micros(created_at), SUBSTR(@text(payload), 1, {PAYLOAD_SHOWN}), @text(headers)
             FROM ({Sql::raw(events)}) AS events ORDER BY place LIMIT {SHOWN}"
        );
        let select = select.literal(self.dialect);
        let mut found = self.try_part(rows.mapping, ON_A_ROW, &select).await?;
        let rows = found.iter_mut().map(read_row).collect::<Result<_, _>>()?;
        Ok(MovePreview { unsent, held, rows })
    }

    /// It fails if `order_by` leaves the order of a key's rows open.
    pub(super) async fn count_unsent(
        &mut self,
        rows: &Rows<'_>,
        json_check: &str,
    ) -> Result<Unsent, Error> {
        let select = sql!(
            "SELECT COUNT(*), COUNT(flaw), MIN(CASE WHEN is_tied AND flaw IS NULL THEN aggregate_id END)
             FROM ({Sql::raw(rows.unsent(json_check))}) AS events"
        );
        let select = select.literal(self.dialect);
        let Some(mut row) = self.try_part(rows.mapping, ON_A_ROW, &select).await?.pop() else {
            return Ok(Unsent::default());
        };
        let counts = Unsent {
            rows: row.count()?,
            held: row.count()?,
        };
        row.opt_text()?.map_or(Ok(counts), |key| {
            Err(refuse(
                rows.mapping,
                format!("order_by has the same value in two unsent rows with the aggregate id {key:?}: add a column that tells which was first"),
            ))
        })
    }

    /// Consumers would take all but one of the events with an id for duplicates.
    async fn check_ids(&mut self, rows: &Rows<'_>) -> Result<(), Error> {
        let Some(select) = rows.repeated_id() else {
            return Ok(());
        };
        match self
            .try_part(rows.mapping, "event_id", &select)
            .await?
            .is_empty()
        {
            true => Ok(()),
            false => Err(refuse(
                rows.mapping,
                "event_id, which is the column id unless you name another, is the same in several rows: name a column that differs, or write NULL for new ids",
            )),
        }
    }

    async fn check_times(&mut self, rows: &Rows<'_>) -> Result<(), Error> {
        let Some(time) = rows.mapping.part("created_at") else {
            return Ok(());
        };
        let found = self.find_no_time(rows, time, &rows.is_unsent()).await?;
        found.map_or(Ok(()), |value| {
            let reason = format!(
                "created_at is {value:?} in an unsent row, which is not a time. For a count of seconds, write \
                 datetime(column, 'unixepoch') on SQLite, or FROM_UNIXTIME(column) on MySQL"
            );
            Err(refuse(rows.mapping, reason))
        })
    }

    /// A value of `time` that is no time, in the rows that meet the condition. Only PostgreSQL fails on one.
    pub(super) async fn find_no_time(
        &mut self,
        rows: &Rows<'_>,
        time: &str,
        condition: &str,
    ) -> Result<Option<String>, Error> {
        let (time, table) = (enclosed(time), rows.quoted_table());
        let (text, read) = (self.dialect.to_text(&time), self.dialect.to_time(&time));
        let select = format!(
            "SELECT SUBSTR({text}, 1, 40) FROM {table} WHERE {condition} AND {time} IS NOT NULL AND {read} IS NULL LIMIT 1"
        );
        let mut found = self.try_part(rows.mapping, "created_at", &select).await?;
        Ok(found.first_mut().map(Row::text).transpose()?)
    }

    async fn check_parts(&mut self, rows: &Rows<'_>) -> Result<(), Error> {
        let (dialect, table) = (self.dialect, rows.quoted_table());
        for (part, sql) in rows.mapping.parts().into_iter().chain(rows.mapping.marks()) {
            let strict = requoted(sql, dialect.strict_quote());
            let clause = match part {
                "order_by" => format!("ORDER BY {strict}\n"),
                "sent" => format!("WHERE {} IS NOT TRUE", enclosed(&strict)),
                "created_at" => format!("WHERE {} IS NULL", dialect.to_time(&enclosed(&strict))),
                _ => format!("WHERE {} IS NULL", dialect.to_text(&enclosed(&strict))),
            };
            let select = format!("SELECT 1 FROM {table} {clause} LIMIT 0");
            self.try_part(rows.mapping, part, &select).await?;

            if !dialect.catches_errors() && !["order_by", "created_at"].contains(&part) {
                let columns = rows.table.columns.iter();
                let columns = columns.map(|it| format!("'no JSON' AS {}", dialect.name(&it.name)));
                let row = Vec::from_iter(columns).join(", ");
                let select = format!("SELECT {} FROM (SELECT {row}) AS {table}", enclosed(sql));
                let part = format!(
                    "{part} could fail inside an old writer's transaction, so guard it as in \
                     CASE WHEN json_valid(body) THEN json_extract(body, '$.id') END"
                );
                self.try_part(rows.mapping, &part, &select).await?;
            }
        }
        Ok(())
    }

    async fn check_marks(&mut self, rows: &Rows<'_>) -> Result<(), Error> {
        if !rows.mapping.has_mark() {
            return Ok(());
        }
        let (table, marks) = (rows.quoted_table(), assignments(&rows.marks()));
        let update = format!("EXPLAIN UPDATE {table} SET {marks}");
        self.try_part(rows.mapping, "mark_sent", &update).await?;
        // It runs without the table only if it names no column.
        let is_unsent = requoted(&rows.is_unsent(), self.dialect.strict_quote());
        if self.gives_a_row(&format!("SELECT {is_unsent}")).await? {
            let reason = "sent names no column, so mark_sent cannot change it: for a table with no mark, give mark_sent = {} (`no_mark`)";
            return Err(refuse(rows.mapping, reason));
        }
        match self.gives_a_row(&rows.unsent_with_mark()).await? {
            true => Err(refuse(rows.mapping, MARK_FAILS)),
            false => Ok(()),
        }
    }

    /// A query that the database refuses gives none.
    async fn gives_a_row(&mut self, select: &str) -> Result<bool, Error> {
        match self.run(select).await {
            Err(error) if self.db.classify(&error).is_transient() => Err(error),
            found => Ok(found.is_ok_and(|rows| !rows.is_empty())),
        }
    }
}

pub(super) const MARK_FAILS: &str = "sent is still not true of a row that has mark_sent";

pub(super) const ON_A_ROW: &str = "it fails on a stored row";

fn read_row(row: &mut Row) -> Result<MappedRow, DbErr> {
    let (event_id, key, event_type) = (row.opt_uuid()?, row.key()?, row.text()?);
    let topic = row.opt_text()?.filter(|topic| !topic.is_empty());
    Ok(MappedRow {
        event_id,
        topic: topic.unwrap_or_else(|| topic_for(&key.aggregate_type, &event_type)),
        aggregate_type: key.aggregate_type,
        aggregate_id: key.aggregate_id,
        event_type,
        created_at: row.time()?,
        payload: row.text()?,
        held: row.opt_text()?.and_then(|headers| {
            let error = serde_json::from_str::<Option<BTreeMap<String, String>>>(&headers).err()?;
            let unfit = |_| format!("headers must be a JSON object of strings: {error}");
            Some(serde_json::from_str(&headers).unwrap_or_else(unfit))
        }),
    })
}

/// Puts other quotes around each name in double quotes, so that a misspelled one cannot pass for a text.
fn requoted(sql: &str, quote: &str) -> String {
    let (mut result, mut open, mut chars) = (String::new(), None, sql.chars().peekable());
    while let Some(c) = chars.next() {
        match (open, c) {
            (Some('"'), '"') if quote != "\"" && chars.next_if_eq(&'"').is_some() => result.push(c),
            (None | Some('"'), '"') => {
                open = open.xor(Some(c));
                result += quote;
            }
            (None, '\'' | '`') => {
                open = Some(c);
                result.push(c);
            }
            _ => {
                open = open.filter(|it| *it != c);
                result.push(c);
            }
        }
    }
    result
}
