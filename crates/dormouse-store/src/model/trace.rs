//! The trace that an instance's spans belong to.

use serde::{Deserialize, Serialize};

/// Vendors must pass on this much of a `tracestate`, and need not pass on more.
const STATE_BYTES: usize = 512;

/// A [W3C trace context](https://www.w3.org/TR/trace-context/): the span in which an instance was started.
///
/// ```
/// use dormouse_store::TraceContext;
///
/// let context = TraceContext::parse("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01").unwrap();
/// assert_eq!((context.span_id(), context.flags()), (0x00f0_67aa_0ba9_02b7, 1));
/// assert_eq!(TraceContext::parse("nonsense"), None);
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceContext {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    flags: u8,
    state: String,
}

impl TraceContext {
    /// A context from its parts. `None` if an id is zero, which stands for no trace.
    pub fn new(trace_id: u128, span_id: u64, flags: u8) -> Option<Self> {
        let context =
            Self { trace_id: trace_id.to_be_bytes(), span_id: span_id.to_be_bytes(), flags, state: String::new() };
        (trace_id != 0 && span_id != 0).then_some(context)
    }

    /// Reads a `traceparent` header. `None` if it is malformed, and then the standard says to go on without it.
    pub fn parse(traceparent: &str) -> Option<Self> {
        let mut fields = traceparent.trim().split('-');
        let mut hex = |digits| {
            let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // A later version may add fields.
        if version == 0xff || (version == 0 && fields.next().is_some()) {
            return None;
        }
        Self::new(trace_id, span_id as u64, flags as u8)
    }

    /// The `traceparent` header that [`TraceContext::parse`] reads.
    pub(crate) fn format_traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace_id(), self.span_id(), self.flags)
    }

    /// Adds a `tracestate` header. Of one over 512 bytes, the last entries are left out.
    #[must_use]
    pub fn with_state(mut self, tracestate: &str) -> Self {
        let mut state = tracestate.trim();
        while state.len() > STATE_BYTES {
            state = state.rsplit_once(',').map_or("", |(first, _)| first);
        }
        self.state = state.to_owned();
        self
    }

    /// The trace.
    pub fn trace_id(&self) -> u128 {
        u128::from_be_bytes(self.trace_id)
    }

    /// The span.
    pub fn span_id(&self) -> u64 {
        u64::from_be_bytes(self.span_id)
    }

    /// The trace's flags, of which the lowest says that it is sampled.
    pub fn flags(&self) -> u8 {
        self.flags
    }

    /// Its `tracestate`, which may be empty.
    pub fn state(&self) -> &str {
        &self.state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_standard_allows_is_read() {
        let (trace, span) = ("4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7");
        let context = TraceContext::parse(&format!(" 01-{trace}-{span}-00-later ")).unwrap();
        assert_eq!(format!("{:032x}", context.trace_id()), trace);
        for malformed in [
            format!("00-{trace}-{span}-01-later"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{}-{span}-01", "0".repeat(32)),
            format!("00-{trace}-{}-01", "0".repeat(16)),
            format!("00-{trace}-{span}-+1"),
            format!("00-{trace}-{span}"),
        ] {
            assert_eq!(TraceContext::parse(&malformed), None, "{malformed}");
        }
        assert_eq!(context.with_state(&format!("a=1,b={},c=3", "x".repeat(600))).state(), "a=1");
    }
}
