//! The spans of an event's way from the relay to a handler. Each is a child of the event's commit.
//!
//! Fields that begin with `otel.` are read by the OpenTelemetry layer.

use outbox_core::__private::continue_trace;
use outbox_core::Metadata;
use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::broker::transport::{Message, Verdict};

/// The spans of a batch that is on its way, with their places in it. An event with no trace context
/// gets none, so that it costs nothing.
pub(crate) struct Publishing(Vec<(usize, Span)>);

impl Publishing {
    pub fn begin<'a>(batch: impl Iterator<Item = &'a Message>) -> Self {
        let traced = batch
            .enumerate()
            .filter(|(_, message)| message.meta.traceparent().is_some());
        Self(traced.map(|(at, message)| (at, publish(message))).collect())
    }

    pub fn end(self, verdicts: Option<&[Verdict]>) {
        for (at, span) in self.0 {
            match verdicts.and_then(|verdicts| verdicts.get(at)) {
                Some(Verdict::Confirmed) => {}
                Some(Verdict::Unrouted) => fail(&span, "no queue takes its topic"),
                Some(Verdict::Refused(reason)) => fail(&span, reason),
                None => fail(&span, "the link to the broker failed"),
            }
        }
    }
}

fn publish(message: &Message) -> Span {
    let span = info_span!(
        parent: None,
        "publish",
        topic = message.topic,
        event_id = %message.meta.event_id(),
        otel.kind = "producer",
        otel.status_description = Empty,
    );
    continue_trace(&span, &message.meta);
    span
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

/// Gives the span the status of an error.
pub(crate) fn fail(span: &Span, reason: &str) {
    span.record(
        "otel.status_description",
        outbox_core::__private::text::reason(reason),
    );
}
