//! Continuing the trace in which an instance was started.

use dormouse_store::{TraceContext, WorkflowKey};
use tracing::Span;

/// The span of one stay of an instance in memory. Whichever task loads the instance, it is not that one's child.
pub(crate) fn span(id: &str, workflow: &WorkflowKey, trace: Option<&TraceContext>) -> Span {
    let span = tracing::info_span!(
        parent: None,
        "workflow",
        id,
        name = %workflow.name,
        version = workflow.version,
        trace_id = trace.map(|trace| tracing::field::display(format!("{:032x}", trace.trace_id()))),
    );
    #[cfg(feature = "opentelemetry")]
    trace.inspect(|trace| open_telemetry::set_parent(&span, trace));
    span
}

#[cfg(feature = "opentelemetry")]
pub(crate) mod open_telemetry {
    use opentelemetry::Context;
    use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::{Span, TraceContext};

    /// The caller's span, if it is part of a trace.
    pub(crate) fn current() -> Option<TraceContext> {
        let context = Span::current().context();
        let span = context.span();
        let span = span.span_context();
        let (trace_id, span_id) =
            (u128::from_be_bytes(span.trace_id().to_bytes()), u64::from_be_bytes(span.span_id().to_bytes()));
        Some(TraceContext::new(trace_id, span_id, span.trace_flags().to_u8())?.with_state(&span.trace_state().header()))
    }

    pub(super) fn set_parent(span: &Span, trace: &TraceContext) {
        let (flags, state) = (TraceFlags::new(trace.flags()), trace.state().parse().unwrap_or_default());
        let parent = SpanContext::new(trace.trace_id().into(), trace.span_id().into(), flags, true, state);
        // It fails only if the span is disabled, or nothing exports it.
        let _ = span.set_parent(Context::new().with_remote_span_context(parent));
    }
}
