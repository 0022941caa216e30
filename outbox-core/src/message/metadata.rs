//! What travels beside a payload, and its form as CloudEvents attributes.

use chrono::{DateTime, SecondsFormat, Utc};
use uuid::Uuid;

use crate::RawEvent;
use crate::event::context::{Context, TRACE};

/// Everything about an event but its payload. A handler can take `&Metadata`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub(crate) event_id: Uuid,
    pub(crate) source: String,
    pub(crate) aggregate_type: String,
    pub(crate) aggregate_id: String,
    pub(crate) event_type: String,
    pub(crate) event_version: u32,
    pub(crate) aggregate_version: Option<i64>,
    pub(crate) time: DateTime<Utc>,
    pub(crate) context: Context,
    pub(crate) attempt: u32,
}

impl Metadata {
    /// The event's identity: the same on every delivery, and so fit for an idempotency key.
    pub fn event_id(&self) -> Uuid {
        self.event_id
    }

    /// The service that published it.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The aggregate's name, such as `Order`.
    pub fn aggregate_type(&self) -> &str {
        &self.aggregate_type
    }

    /// The aggregate's id, in the text form of [`AggregateId`](crate::AggregateId).
    pub fn aggregate_id(&self) -> &str {
        &self.aggregate_id
    }

    /// The event's name, such as `OrderCreated`.
    pub fn event_type(&self) -> &str {
        &self.event_type
    }

    /// The version of the payload as it was sent, before any upgrade.
    pub fn event_version(&self) -> u32 {
        self.event_version
    }

    /// The aggregate's version after the save that stored the event. An emitted event has none.
    pub fn aggregate_version(&self) -> Option<i64> {
        self.aggregate_version
    }

    /// When it was stored, by the clock of the producer's database.
    pub fn time(&self) -> DateTime<Utc> {
        self.time
    }

    /// Which attempt at this message is running, from 1. It counts what `max_attempts` counts, for all of the
    /// group's handlers together: an outage or a [`retry_after`](crate::HandlerError::retry_after) adds none.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    #[doc(hidden)]
    #[must_use]
    pub fn at_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// The request that the chain of events began with.
    pub fn correlation_id(&self) -> Option<&str> {
        self.context.correlation_id.as_deref()
    }

    /// The id of the event whose handler recorded this one.
    pub fn causation_id(&self) -> Option<&str> {
        self.context.causation_id.as_deref()
    }

    /// The W3C `traceparent` of the producer.
    pub fn traceparent(&self) -> Option<&str> {
        self.context.traceparent.as_deref()
    }

    /// The W3C `tracestate` of the producer.
    pub fn tracestate(&self) -> Option<&str> {
        self.context.tracestate.as_deref()
    }

    /// One of the extra headers that the producer set.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.context.headers.get(name).map(String::as_str)
    }

    /// All of the extra headers, by name.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let headers = self.context.headers.iter();
        headers.map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The context of events that a handler of this one records. It has no extra headers: they
    /// may hold things, such as a token, that were meant for one hop.
    pub(crate) fn follow_up_context(&self) -> Context {
        let cause_id = self.event_id.to_string();
        Context {
            correlation_id: Some(self.correlation_id().unwrap_or(&cause_id).to_owned()),
            causation_id: Some(cause_id),
            traceparent: self.context.traceparent.clone(),
            tracestate: self.context.tracestate.clone(),
            ..Context::default()
        }
    }

    #[doc(hidden)]
    pub fn raw_event<'a>(&'a self, payload: &'a [u8]) -> RawEvent<'a> {
        RawEvent {
            aggregate_type: &self.aggregate_type,
            event_type: &self.event_type,
            version: self.event_version,
            payload,
        }
    }

    /// The headers that travel with no prefix: the extra ones, and the trace context unless they have one.
    #[doc(hidden)]
    pub fn plain_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let trace = TRACE
            .into_iter()
            .zip([self.traceparent(), self.tracestate()]);
        let is_free = TRACE.iter().all(|name| self.header(name).is_none());
        let trace = trace.filter_map(move |(name, value)| Some((name, value.filter(|_| is_free)?)));
        self.headers().chain(trace)
    }

    /// The CloudEvents attributes, without a broker's prefix.
    #[doc(hidden)]
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, String)> {
        let time = self.time.to_rfc3339_opts(SecondsFormat::Micros, true);
        let version = self.event_version;
        [
            ("id", Some(self.event_id.to_string())),
            ("source", Some(self.source.clone())),
            ("specversion", Some("1.0".into())),
            ("type", Some(self.event_type.clone())),
            ("subject", Some(self.aggregate_id.clone())),
            ("time", Some(time)),
            ("aggregatetype", Some(self.aggregate_type.clone())),
            ("eventversion", (version != 1).then(|| version.to_string())),
            (
                "aggregateversion",
                self.aggregate_version.map(|v| v.to_string()),
            ),
            ("correlationid", self.context.correlation_id.clone()),
            ("causationid", self.context.causation_id.clone()),
            ("traceparent", self.context.traceparent.clone()),
            ("tracestate", self.context.tracestate.clone()),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    }
}
