//! A typed event as an INSERT and its parameters, for the transaction of any driver.

use serde::Serialize;
use uuid::Uuid;

use crate::event::context::{Context, HEADERS_LIMIT};
use crate::event::{Encoded, PAYLOAD_LIMIT, within, without_nul};
use crate::{AggregateId, DomainEvent, Error, KeyedEvent, Limited};

/// An event for a transaction that is not SeaORM's. It gets the checks of a unit of work.
///
/// Run its statement after the writes that it tells of, so that their locks keep its key in order.
///
/// ```
/// use outbox_core::{DomainEvent, EventInsert, SqlDialect};
///
/// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, DomainEvent)]
/// struct OrderPaid { #[event(key)] order_id: i64 }
///
/// let event = EventInsert::new(&OrderPaid { order_id: 7 })?.header("tenant", "acme")?;
/// let insert = event.statement(SqlDialect::Postgres)?;
/// assert!(insert.sql.starts_with("INSERT INTO outbox_events"));
/// assert!(insert.parameters.contains(&Some(r#"{"order_id":7}"#.into())));
/// # Ok::<(), outbox_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct EventInsert {
    event_id: Uuid,
    event: Encoded,
    aggregate_id: AggregateId,
    aggregate_version: Option<i64>,
    context: Context,
    payload_limit: usize,
}

/// The database that a statement is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SqlDialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    Mysql,
    /// SQLite.
    Sqlite,
}

/// What [`EventInsert::statement`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InsertStatement {
    /// The same for every event, so it can be prepared once.
    pub sql: &'static str,
    /// Bind each as text or NULL, in this order.
    pub parameters: Vec<Option<String>>,
}

/// An adopted table's `payload` may rewrite its text. Only then does `exact_payload` get a copy.
macro_rules! insert {
    ($values:literal) => {
        concat!(
            "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, topic, event_version, \
             aggregate_version, correlation_id, causation_id, traceparent, tracestate, headers, payload, exact_payload) ",
            $values
        )
    };
}

const POSTGRES: &str = insert!(
    "SELECT $1::text::uuid, $2::text, $3::text, $4::text, $5::text, $6::text::int8, $7::text::int8, \
     $8::text, $9::text, $10::text, $11::text, $12::text::json, \
     (CASE WHEN rewrites THEN COALESCE($13::text, $14::text) ELSE $14::text END)::json, \
     CASE WHEN rewrites THEN $14::text::json END \
     FROM (SELECT pg_typeof((NULL::outbox_events).payload) = 'jsonb'::regtype AS rewrites) t"
);
const MYSQL: &str = insert!(
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, IF(CAST(payload AS BINARY) = CAST(? AS BINARY), NULL, ?))"
);
const SQLITE: &str = insert!(
    "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, \
     (SELECT ?13 FROM pragma_table_info('outbox_events') WHERE name LIKE 'payload' AND type NOT LIKE '%TEXT%'))"
);

impl EventInsert {
    /// For an event that holds its own key.
    pub fn new(event: &impl KeyedEvent) -> Result<Self, Error> {
        let event = Encoded::one(event)?;
        Ok(Self::of(event.own_key()?, event))
    }

    /// For any event of the aggregate with this id.
    pub fn for_aggregate(id: impl Serialize, event: &impl DomainEvent) -> Result<Self, Error> {
        let (id, event) = (AggregateId::of(&id)?, Encoded::one(event)?);
        if let Some(key) = event.key.as_ref().filter(|key| **key != id) {
            let reason = format!("its key is {:?}, not {:?}", key.as_str(), id.as_str());
            return Err(Error::invalid(
                format!("event {}", event.info.event_type()),
                reason,
            ));
        }
        Ok(Self::of(id, event))
    }

    fn of(aggregate_id: AggregateId, event: Encoded) -> Self {
        Self {
            event_id: Uuid::now_v7(),
            event,
            aggregate_id,
            aggregate_version: None,
            context: Context::default(),
            payload_limit: PAYLOAD_LIMIT,
        }
    }

    /// The id that handlers will see.
    pub fn event_id(&self) -> Uuid {
        self.event_id
    }

    /// Sets the version that the aggregate has after this transaction.
    pub fn aggregate_version(mut self, version: i64) -> Self {
        self.aggregate_version = Some(version);
        self
    }

    /// Names the request that it belongs to.
    pub fn correlation_id(mut self, id: impl Into<String>) -> Result<Self, Error> {
        self.context.set_correlation_id(id.into()).map(|()| self)
    }

    /// Sets its W3C trace context.
    pub fn trace_context(
        mut self,
        traceparent: &str,
        tracestate: Option<&str>,
    ) -> Result<Self, Error> {
        self.context
            .set_trace(traceparent, tracestate)
            .map(|()| self)
    }

    /// Adds a header. Names that the outbox or a broker uses are refused.
    pub fn header(
        mut self,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> Result<Self, Error> {
        self.context
            .set_header(name.into(), value.into())
            .map(|()| self)
    }

    /// Sets the most bytes in its payload. The default is 512 KiB.
    pub fn payload_limit(mut self, bytes: usize) -> Self {
        self.payload_limit = bytes;
        self
    }

    /// Checks the limits, and gives what to run.
    pub fn statement(self, dialect: SqlDialect) -> Result<InsertStatement, Error> {
        let Self { event, context, .. } = self;
        let info = event.info;
        event.check_size(&self.aggregate_id, self.payload_limit)?;
        within(
            info.event_type(),
            Limited::Headers,
            context.size(),
            HEADERS_LIMIT,
        )?;
        let headers = context.headers_json();
        let mut parameters = vec![
            Some(self.event_id.to_string()),
            Some(info.aggregate_type().into()),
            Some(self.aggregate_id.to_string()),
            Some(info.event_type().into()),
            info.topic_override().map(Into::into),
            Some(info.version().to_string()),
            self.aggregate_version.map(|version| version.to_string()),
            context.correlation_id,
            context.causation_id,
            context.traceparent,
            context.tracestate,
            headers,
        ];
        let payload = event.payload;
        let (sql, payloads) = match dialect {
            SqlDialect::Postgres => {
                let for_jsonb = Some(without_nul(&payload)).filter(|text| *text != payload);
                (POSTGRES, vec![for_jsonb, Some(payload)])
            }
            SqlDialect::Mysql => (MYSQL, vec![Some(payload); 3]),
            SqlDialect::Sqlite => (SQLITE, vec![Some(payload)]),
        };
        parameters.extend(payloads);
        Ok(InsertStatement { sql, parameters })
    }
}
