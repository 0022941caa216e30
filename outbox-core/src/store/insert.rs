//! Inserting a unit of work's events.

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, Statement};
use uuid::Uuid;

use super::settling::PostgresTransaction;
use super::sql::list;
use super::{Dialect, EventRef, Row, RowId, Sql, Store, Witness};
use crate::context::Context;
use crate::event::Encoded;
use crate::{AggregateId, Error, EventInfo};

/// One statement stays below every database's limits on parameters and on packet size.
const CHUNK_ROWS: usize = 500;
const CHUNK_BYTES: usize = 2 << 20;

/// What the column `payload` does with a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PayloadColumn {
    Exact,
    /// It is an adopted table's `jsonb` or the like, so `exact_payload` gets the text too.
    Rewriting,
}

/// An event that is ready to be stored.
#[derive(Debug)]
pub(crate) struct NewEvent {
    pub event_id: Uuid,
    pub info: EventInfo,
    pub aggregate_id: AggregateId,
    pub aggregate_version: Option<i64>,
    pub payload: String,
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
        }
    }
}

impl Store {
    /// Inserts the events in order. Gives nothing if there are none.
    pub(crate) async fn insert_events(
        &self,
        transaction: &DatabaseTransaction,
        events: Vec<NewEvent>,
        context: &Context,
        column: PayloadColumn,
    ) -> Result<Option<Witness>, Error> {
        let dialect = self.dialect()?;
        let mut events = events.into_iter().peekable();
        let mut witness = None;
        while let Some(event_id) = events.peek().map(|first| first.event_id) {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while chunk.len() < CHUNK_ROWS
                && bytes < CHUNK_BYTES
                && let Some(event) = events.next()
            {
                let copies = if column == PayloadColumn::Exact { 1 } else { 2 };
                bytes += event.payload.len() * copies + context.size();
                chunk.push(event);
            }
            let insert = insert_statement(dialect, chunk, context, column);
            let inserted = run(transaction, insert, event_id)
                .await
                .map_err(|error| self.explain(error))?;
            witness = Some(inserted);
        }
        Ok(witness)
    }
}

fn insert_statement(
    dialect: &'static dyn Dialect,
    events: Vec<NewEvent>,
    context: &Context,
    column: PayloadColumn,
) -> Statement {
    let sql = Sql::bound(dialect);
    let headers = Some(&context.headers).filter(|headers| !headers.is_empty());
    let headers = headers.and_then(|headers| serde_json::to_string(headers).ok());
    // A NULL is cheaper in the text than as a parameter.
    let text = |text: Option<&str>| text.map_or("NULL".into(), |text| sql.text(text));
    let shared = list([
        text(context.correlation_id.as_deref()),
        text(context.causation_id.as_deref()),
        text(context.traceparent.as_deref()),
        text(context.tracestate.as_deref()),
        headers.map_or("NULL".into(), |headers| sql.json(headers)),
    ]);
    let rows = list(events.into_iter().map(|event| {
        let payloads = match column {
            PayloadColumn::Exact => sql.json(event.payload) + ", NULL",
            PayloadColumn::Rewriting => list([
                sql.json(without_nul(&event.payload)),
                sql.json(event.payload),
            ]),
        };
        let own = list([
            sql.uuid(event.event_id),
            sql.text(event.info.aggregate_type()),
            sql.text(event.aggregate_id.as_str()),
            sql.text(event.info.event_type()),
            payloads,
            text(event.info.topic_override()),
            event.info.version().to_string(),
            sql.int(event.aggregate_version),
        ]);
        format!("({own}, {shared})")
    }));
    let returning = match sql.backend() {
        DbBackend::MySql => String::new(),
        DbBackend::Postgres => format!(" RETURNING id, {}", PostgresTransaction::columns(&sql)),
        _ => " RETURNING id".into(),
    };
    sql.statement(format!(
        "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload, exact_payload, topic, \
         event_version, aggregate_version, correlation_id, causation_id, traceparent, tracestate, headers) \
         VALUES {rows}{returning}"
    ))
}

/// `jsonb` refuses the escape of a NUL.
fn without_nul(json: &str) -> String {
    let between_backslashes = json
        .split(r"\\")
        .map(|part| part.replace(r"\u0000", r"\ufffd"));
    Vec::from_iter(between_backslashes).join(r"\\")
}

/// `event_id` is that of the statement's first event.
async fn run(
    transaction: &DatabaseTransaction,
    insert: Statement,
    event_id: Uuid,
) -> Result<Witness, DbErr> {
    let backend = insert.db_backend;
    let witness = |id, transaction| Witness {
        event: EventRef {
            row: RowId(id),
            event_id,
        },
        transaction,
    };
    if backend == DbBackend::MySql {
        // For several rows, MySQL reports the id of the first.
        let id = transaction.execute_raw(insert).await?.last_insert_id();
        return Ok(witness(id.cast_signed(), None));
    }
    let rows = transaction.query_all_raw(insert).await?.into_iter();
    let first = rows.min_by_key(|row| row.try_get_by_index::<i64>(0).ok());
    let mut row = Row::new(first.ok_or(DbErr::RecordNotInserted)?, backend);
    let id = row.int()?;
    let postgres = (backend == DbBackend::Postgres).then(|| PostgresTransaction::read(&mut row));
    Ok(witness(id, postgres.transpose()?))
}
