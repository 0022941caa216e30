//! Inserting a unit of work's events, and copying those of event-sourced aggregates to their history.

use std::sync::Arc;

use sea_orm::{ConnectionTrait, DbErr};
use uuid::Uuid;

use crate::db::{Db, Raw, RowId, Sql, Transaction, list, sql};
use crate::error::CommitTrace;
use crate::event::context::Context;
use crate::event::{Action, Encoded, without_nul};
use crate::schema::{PayloadColumn, needs_format_2};
use crate::{AggregateId, Error, EventInfo};

/// One statement stays below every database's limits on parameters and on packet size.
const CHUNK_ROWS: usize = 500;
const CHUNK_BYTES: usize = 2 << 20;

/// The columns that [`Inserting::values`] fills.
pub(super) const WRITTEN: Raw = Raw(
    "event_id, aggregate_type, aggregate_id, event_type, payload, exact_payload, topic, event_version, \
     aggregate_version, correlation_id, causation_id, traceparent, tracestate, headers",
);

/// Those that the outbox shares with the tables that keep its events.
pub const EVENT_COLUMNS: Raw = Raw(
    "id, event_id, aggregate_type, aggregate_id, event_type, payload, created_at, published_at, topic, event_version, \
     aggregate_version, correlation_id, causation_id, traceparent, tracestate, headers, exact_payload",
);

/// An event that is ready to be stored.
#[derive(Debug)]
pub(crate) struct NewEvent {
    pub event_id: Uuid,
    pub info: EventInfo,
    pub aggregate_id: AggregateId,
    pub aggregate_version: Option<i64>,
    pub payload: String,
    pub action: Action,
    pub cause: Option<Arc<Context>>,
}

impl NewEvent {
    pub fn new(event: Encoded, aggregate_id: AggregateId, aggregate_version: Option<i64>) -> Self {
        Self {
            // Ordered by time, so that consumers' inbox indexes grow at one end.
            event_id: Uuid::now_v7(),
            info: event.info,
            aggregate_id,
            aggregate_version,
            payload: event.payload,
            action: event.action,
            cause: None,
        }
    }

    /// Whether it goes into the outbox at the commit.
    pub fn goes_now(&self) -> bool {
        matches!(self.action, Action::Publish | Action::Append)
    }

    /// The schedule or the history that it changes.
    pub fn subject(&self) -> Option<Subject> {
        let name = match &self.action {
            Action::Publish => return None,
            Action::Append => "",
            Action::Schedule { name, .. } | Action::Cancel { name } => name,
        };
        Some(Subject::of(
            self.info.aggregate_type(),
            &self.aggregate_id,
            name,
        ))
    }
}

/// A key and a schedule's name as one hash, which is stored. With no name it stands for the key's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subject(pub Uuid);

impl Subject {
    pub fn of(aggregate: &str, id: &AggregateId, name: &str) -> Self {
        let parts = [aggregate, id.as_str(), name].join("\0");
        Self(Uuid::new_v5(&Uuid::nil(), parts.as_bytes()))
    }
}

/// A transaction that is about to commit.
#[derive(Clone, Copy)]
pub(super) struct Inserting<'a> {
    pub db: &'a Db,
    pub transaction: &'a Transaction,
    pub context: &'a Context,
    pub column: PayloadColumn,
}

impl Inserting<'_> {
    /// Inserts the events in order. Gives nothing if there are none.
    pub async fn events(self, events: &[NewEvent]) -> Result<Option<CommitTrace>, Error> {
        let mut trace = None;
        for chunk in self.chunks(events) {
            let rows = list(chunk.iter().map(|event| sql!("({self.values(event)})")));
            let insert = sql!("INSERT INTO outbox_events ({WRITTEN}) VALUES {rows}");
            let inserting = self.db.dialect()?.insert_events(self.transaction, insert);
            let inserted = self.transaction.run(inserting).await;
            let (row, transaction) = inserted.map_err(|error| self.db.explain(error))?;
            self.keep_history(row, chunk).await?;
            trace = Some(CommitTrace {
                row: row.0,
                event_id: chunk[0].event_id,
                transaction,
            });
        }
        Ok(trace)
    }

    async fn keep_history(self, first: RowId, events: &[NewEvent]) -> Result<(), Error> {
        let appended = events.iter().filter(|event| event.action == Action::Append);
        let ids = Vec::from_iter(appended.map(|event| event.event_id));
        if ids.is_empty() {
            return Ok(());
        }
        let dialect = self.db.dialect()?;
        self.run(async {
            let rows = dialect.just_inserted(self.transaction, first, &ids).await?;
            let copy = sql!(
                "INSERT INTO outbox_stream_events ({EVENT_COLUMNS}) SELECT {EVENT_COLUMNS} FROM outbox_events @by_id WHERE {rows}"
            );
            self.transaction.execute_unprepared(&copy.literal(dialect)).await
        })
        .await
    }

    /// Runs statements on tables of format 2.
    pub async fn run<T>(self, work: impl Future<Output = Result<T, DbErr>>) -> Result<(), Error> {
        let result = self.transaction.run(work).await;
        result
            .map(drop)
            .map_err(|error| needs_format_2(self.db.explain(error)))
    }

    /// Cuts events into the rows of one statement each. None is empty.
    pub fn chunks(self, mut events: &[NewEvent]) -> Vec<&[NewEvent]> {
        let copies = if self.column == PayloadColumn::Exact {
            1
        } else {
            2
        };
        let mut chunks = Vec::new();
        while !events.is_empty() {
            let mut bytes = 0;
            let fitting = events.iter().take(CHUNK_ROWS).take_while(|event| {
                let fits = bytes < CHUNK_BYTES;
                bytes += event.payload.len() * copies
                    + self.context.after(event.cause.as_deref()).size();
                fits
            });
            let (chunk, rest) = events.split_at(fitting.count());
            chunks.push(chunk);
            events = rest;
        }
        chunks
    }

    pub fn values(self, event: &NewEvent) -> Sql {
        let payloads = match self.column {
            PayloadColumn::Exact => sql!("@json({event.payload}), NULL"),
            PayloadColumn::Rewriting => {
                sql!("@json({without_nul(&event.payload)}), @json({event.payload})")
            }
        };
        let (info, context) = (event.info, self.context.after(event.cause.as_deref()));
        sql!(
            "{event.event_id}, {info.aggregate_type()}, {event.aggregate_id.as_str()}, {info.event_type()},
             {payloads}, {info.topic_override()}, {info.version()}, {event.aggregate_version}, {context.correlation_id},
             {context.causation_id}, {context.traceparent}, {context.tracestate}, @json({context.headers_json()})"
        )
    }
}
