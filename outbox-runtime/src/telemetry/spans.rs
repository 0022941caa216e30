//! The spans of an event's way from the relay to a handler. Each is a child of the event's commit.
//!
//! Fields that begin with `otel.` are read by the OpenTelemetry layer.

use outbox_core::Metadata;
use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::message::continue_trace;
use crate::text;

/// An event with no trace context gets none, so that it costs nothing.
pub(crate) fn publish(topic: &str, event: &Metadata) -> Option<Span> {
    event.traceparent()?;
    let span = info_span!(
        parent: None,
        "publish",
        topic,
        event_id = %event.event_id(),
        otel.kind = "producer",
        otel.status_description = Empty,
    );
    continue_trace(&span, event);
    Some(span)
}

/// One handler's attempt at one event.
pub(crate) fn handle(group: &str, handler: &str, event: &Metadata) -> Span {
    let span = info_span!(
        parent: None,
        "handle",
        group,
        handler,
        event_id = %event.event_id(),
        otel.kind = "consumer",
        otel.status_description = Empty,
    );
    continue_trace(&span, event);
    span
}

/// One handler's attempt at several events, which belongs to none of their traces.
pub(crate) fn handle_batch(group: &str, handler: &str, events: usize) -> Span {
    info_span!(
        parent: None,
        "handle",
        group,
        handler,
        events,
        otel.kind = "consumer",
        otel.status_description = Empty,
    )
}

/// Gives the span the status of an error.
pub(crate) fn fail(span: &Span, reason: &str) {
    span.record("otel.status_description", text::reason(reason));
}
