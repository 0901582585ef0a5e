//! How an instance ends or stops.

use serde::{Deserialize, Serialize};

use crate::{Name, Payload, Status};

/// An error, as it is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub message: String,
    /// The step that it came from, if any.
    pub step: Option<Name>,
    /// Details for programs to read.
    pub data: Option<Payload>,
}

impl Failure {
    /// A failure with only a message.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }
}

/// How an instance ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It returned this value.
    Succeeded(Payload),
    /// It returned this error.
    Failed(Failure),
    /// It was cancelled, for this reason if one was given.
    Cancelled(Option<String>),
    /// It was terminated, for this reason if one was given.
    Terminated(Option<String>),
}

impl Outcome {
    /// The status that goes with it.
    pub fn status(&self) -> Status {
        match self {
            Self::Succeeded(_) => Status::Succeeded,
            Self::Failed(_) => Status::Failed,
            Self::Cancelled(_) => Status::Cancelled,
            Self::Terminated(_) => Status::Terminated,
        }
    }
}

/// Why an instance is suspended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspension {
    /// The reason, in a sentence.
    pub reason: String,
    /// The error behind it, unless an operator suspended a sound instance.
    pub failure: Option<Failure>,
}

/// The start of `text`, in at most `bytes` bytes and an ellipsis.
pub fn excerpt(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}
