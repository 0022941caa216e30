//! Joining `tracing` spans to the W3C trace context that events carry.
//!
//! Without the feature `opentelemetry`, or without its layer in the subscriber, a span has no trace
//! context, and events carry only the one that was set on their unit of work or inherited.

use tracing::Span;

use crate::Metadata;
use crate::event::context::Context;

/// Makes a span that has not been entered a child of the one that committed the event.
pub fn continue_trace(span: &Span, event: &Metadata) {
    w3c::set_parent(span, &event.context);
}

/// The span of a commit, which becomes its events' trace context unless the caller chose one.
pub(crate) fn committing(context: &mut Context, chosen: bool, events: usize) -> Span {
    if events == 0 {
        return Span::none();
    }
    let (caller, span) = (Span::current(), tracing::info_span!("commit", events));
    if chosen || !w3c::is_traced(&caller) {
        w3c::set_parent(&span, context);
    }
    if !chosen {
        // A filter may have turned our span off and left the caller's on.
        let traced = if span.is_disabled() { &caller } else { &span };
        w3c::capture(traced, context);
    }
    span
}

#[cfg(feature = "opentelemetry")]
mod w3c {
    use std::collections::HashMap;

    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry::trace::TraceContextExt;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Context, Span};

    const PARENT: &str = "traceparent";
    const STATE: &str = "tracestate";

    pub fn is_traced(span: &Span) -> bool {
        span.context().span().span_context().is_valid()
    }

    pub fn set_parent(span: &Span, context: &Context) {
        if span.is_disabled() || context.traceparent.is_none() {
            return;
        }
        let fields = [(PARENT, &context.traceparent), (STATE, &context.tracestate)];
        let fields: HashMap<_, _> = fields
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)))
            .collect();
        let parent =
            TraceContextPropagator::new().extract_with_context(&Default::default(), &fields);
        // It fails if the subscriber has no OpenTelemetry layer.
        let _ = span.set_parent(parent);
    }

    pub fn capture(span: &Span, context: &mut Context) {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(&span.context(), &mut fields);
        if let Some(parent) = fields.remove(PARENT) {
            context.traceparent = Some(parent);
            context.tracestate = fields.remove(STATE).filter(|state| !state.is_empty());
        }
    }
}

#[cfg(not(feature = "opentelemetry"))]
mod w3c {
    use super::{Context, Span};

    pub fn is_traced(_: &Span) -> bool {
        false
    }

    pub fn set_parent(_: &Span, _: &Context) {}

    pub fn capture(_: &Span, _: &mut Context) {}
}
