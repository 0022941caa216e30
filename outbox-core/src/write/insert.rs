//! Inserting a unit of work's events.

use std::sync::Arc;

use uuid::Uuid;

use crate::db::{Db, Sql, Transaction, list, sql};
use crate::error::CommitTrace;
use crate::event::Encoded;
use crate::message::context::Context;
use crate::schema::PayloadColumn;
use crate::{AggregateId, Error, EventInfo};

/// One statement stays below every database's limits on parameters and on packet size.
const CHUNK_ROWS: usize = 500;
const CHUNK_BYTES: usize = 2 << 20;

/// An event that is ready to be stored.
#[derive(Debug)]
pub(crate) struct NewEvent {
    pub event_id: Uuid,
    pub info: EventInfo,
    pub aggregate_id: AggregateId,
    pub aggregate_version: Option<i64>,
    pub payload: String,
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
            cause: None,
        }
    }
}

/// Inserts the events in order. Gives nothing if there are none.
pub(super) async fn insert_events(
    db: &Db,
    transaction: &Transaction,
    events: Vec<NewEvent>,
    context: &Context,
    column: PayloadColumn,
) -> Result<Option<CommitTrace>, Error> {
    let (mut events, mut trace) = (events.into_iter().peekable(), None);
    while let Some(event_id) = events.peek().map(|first| first.event_id) {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while chunk.len() < CHUNK_ROWS
            && bytes < CHUNK_BYTES
            && let Some(event) = events.next()
        {
            let copies = if column == PayloadColumn::Exact { 1 } else { 2 };
            bytes += event.payload.len() * copies + context.size_after(event.cause.as_deref());
            chunk.push(event);
        }
        let inserting = db
            .dialect()?
            .insert_events(transaction, insert(chunk, context, column));
        let (row, transaction) = transaction
            .run(inserting)
            .await
            .map_err(|error| db.explain(error))?;
        trace = Some(CommitTrace {
            row: row.0,
            event_id,
            transaction,
        });
    }
    Ok(trace)
}

fn insert(events: Vec<NewEvent>, context: &Context, column: PayloadColumn) -> Sql {
    let headers = Some(&context.headers).filter(|headers| !headers.is_empty());
    let headers = headers.and_then(|headers| serde_json::to_string(headers).ok());
    let rows = events.into_iter().map(|event| {
        let payloads = match column {
            PayloadColumn::Exact => sql!("@json({event.payload}), NULL"),
            PayloadColumn::Rewriting => sql!("@json({without_nul(&event.payload)}), @json({event.payload})"),
        };
        let (info, ids) = (event.info, event.cause.as_deref().unwrap_or(context));
        sql!(
            "({event.event_id}, {info.aggregate_type()}, {event.aggregate_id.as_str()}, {info.event_type()},
             {payloads}, {info.topic_override()}, {info.version()}, {event.aggregate_version},
             {ids.correlation_id}, {ids.causation_id}, {ids.traceparent}, {ids.tracestate}, @json({headers}))"
        )
    });
    sql!(
        "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload, exact_payload, topic,
             event_version, aggregate_version, correlation_id, causation_id, traceparent, tracestate, headers)
         VALUES {list(rows)}"
    )
}

/// `jsonb` refuses the escape of a NUL.
fn without_nul(json: &str) -> String {
    let between_backslashes = json
        .split(r"\\")
        .map(|part| part.replace(r"\u0000", r"\ufffd"));
    Vec::from_iter(between_backslashes).join(r"\\")
}
