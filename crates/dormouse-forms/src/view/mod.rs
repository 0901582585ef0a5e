//! The JSON forms of what a store holds. Scripts depend on these keys: add to them, and never rename one.
//!
//! Their doc comments are also the HTTP API's description.

mod commands;
mod hosts;
mod instance;
mod schedules;

use std::time::Duration;

pub use commands::{CommandError, QueuedCommand};
use dormouse::StoreError;
use dormouse::store::Payload;
pub use hosts::{ActivationProblem, Host, Offer};
pub use instance::{Count, Details, Failure, Group, Handlers, HistoryEntry, Instance};
pub use schedules::{Schedule, StepQueue};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// A user's value. It is never parsed into numbers, so they keep every digit.
pub type Json = Box<RawValue>;

/// The same JSON with no white space between its tokens, so that it fits on one line.
pub fn compact(json: &RawValue) -> Json {
    into_compact(json.to_owned())
}

/// Like [`compact`], but it makes no copy, and JSON that is already compact is not parsed again.
pub fn into_compact(json: Json) -> Json {
    let create_predicate = || {
        let (mut is_in_text, mut is_escaped) = (false, false);
        move |byte: &u8| {
            is_in_text ^= *byte == b'"' && !is_escaped;
            is_escaped = *byte == b'\\' && !is_escaped;
            is_in_text || !byte.is_ascii_whitespace()
        }
    };
    let has_white_space = [' ', '\n', '\r', '\t'].iter().any(|character| json.get().contains(*character));
    if !has_white_space || json.get().as_bytes().iter().all(create_predicate()) {
        return json;
    }
    let mut bytes = Box::<str>::from(json).into_string().into_bytes();
    bytes.retain(create_predicate());
    let text = String::from_utf8(bytes).expect("only ASCII bytes were removed");
    RawValue::from_string(text).expect("JSON needs no white space between its tokens")
}

fn json(payload: &Payload) -> Result<Json, StoreError> {
    payload.to_json().map(into_compact)
}

/// A duration as a number of seconds, which is whole if it can be.
fn seconds(duration: Duration) -> Option<serde_json::Number> {
    match duration.subsec_nanos() {
        0 => Some(duration.as_secs().into()),
        _ => serde_json::Number::from_f64(duration.as_secs_f64()),
    }
}

/// How long completed instances are kept.
#[derive(Debug, Serialize, ToSchema)]
pub struct Retention {
    /// With none, it is for ever.
    #[schema(value_type = Option<f64>)]
    seconds: Option<serde_json::Number>,
    /// How many instances the new period deletes now. It is given only when the period is shortened or first set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expired_count: Option<u64>,
}

impl From<Option<Duration>> for Retention {
    fn from(period: Option<Duration>) -> Self {
        Self { seconds: period.and_then(seconds), expired_count: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compacting_keeps_the_spaces_in_text_and_every_digit() {
        let spaced = r#"{ "a \" b" : [ "c\\" , 1.10, 123456789012345678901234567890 ] ,
            "d": " " }"#;
        let compacted = compact(&RawValue::from_string(spaced.into()).unwrap());
        assert_eq!(compacted.get(), r#"{"a \" b":["c\\",1.10,123456789012345678901234567890],"d":" "}"#);
    }
}
