//! The error of workflows and steps.

use std::fmt;
use std::time::Duration;

use dormouse_store::{BoxError, Failure, Limits, Name, Outcome, Payload, excerpt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most of a message that is stored.
const MESSAGE_BYTES: usize = 64 << 10;

/// The result of a workflow, a step or a durable operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in a workflow or a step. `?` makes one from any other error.
///
/// From a step, it is retried unless it is [permanent](Error::permanent). From a workflow, it fails the instance.
/// Workflow code gets a step's error as it was stored: its kind, message and data, but not its Rust type.
///
/// ```
/// use dormouse::{Error, Result, ResultExt};
///
/// fn quantity(text: &str) -> Result<u32> {
///     match text.parse::<u32>().permanent()? {
///         0 => Err(Error::permanent("nothing was ordered").with_data(&"empty_order")),
///         quantity => Ok(quantity),
///     }
/// }
///
/// assert_eq!(quantity("0").unwrap_err().data::<String>().as_deref(), Some("empty_order"));
/// ```
#[derive(Clone, PartialEq)]
pub struct Error(pub(crate) Box<Inner>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inner {
    kind: ErrorKind,
    pub(crate) failure: Failure,
    is_permanent: bool,
    #[serde(skip)]
    pub(crate) retry_after: Option<Duration>,
}

/// What kind of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Code returned an error.
    Failed,
    /// A step ran past its timeout.
    TimedOut,
    /// An at-most-once step was cut off, and may or may not have taken effect.
    Interrupted,
    /// A child was cancelled.
    Cancelled,
    /// A child was terminated or deleted.
    Terminated,
}

impl Error {
    /// An error that may pass, so a step that returns it is retried. `error` is a message, or another error, whose
    /// causes are kept as `?` keeps them.
    pub fn new(error: impl Into<Self>) -> Self {
        let mut error = error.into();
        error.0.is_permanent = false;
        error
    }

    /// An error that trying again cannot cure. A step that returns it hands it to the workflow at once.
    /// `error` is as for [`Error::new`].
    pub fn permanent(error: impl Into<Self>) -> Self {
        error.into().into_permanent()
    }

    /// Attaches details that programs can read back with [`Error::data`]. If they cannot be stored, the message says so.
    #[must_use]
    pub fn with_data<T: Serialize + ?Sized>(mut self, data: &T) -> Self {
        match Payload::new(data, &Limits::default()) {
            Ok(data) => self.0.failure.data = Some(data),
            Err(error) => self.0.failure.message += &format!(" (its data was left out: {error})"),
        }
        self
    }

    /// Names the step that it is reported under. An error that a step returns has that step's name already.
    #[must_use]
    pub fn with_step(self, step: impl Into<Name>) -> Self {
        let step = step.into();
        if Limits::default().check_name("a step's name", &step).is_ok() { self.at_step(&step) } else { self }
    }

    /// Asks for this delay before the next attempt, in place of the policy's. For a `Retry-After` header, say.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.0.retry_after = Some(delay);
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message, with those of its causes.
    pub fn message(&self) -> &str {
        &self.0.failure.message
    }

    /// The step that it came from.
    pub fn step(&self) -> Option<&str> {
        self.0.failure.step.as_deref()
    }

    /// The attached details, if there are any and they are a `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Option<T> {
        self.0.failure.data.as_ref()?.decode().ok()
    }

    /// Whether a step that returns it is not retried.
    pub fn is_permanent(&self) -> bool {
        self.0.is_permanent
    }

    pub(crate) fn of_kind(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let failure = Failure::new(excerpt(&message.to_string(), MESSAGE_BYTES));
        Self(Box::new(Inner { kind, failure, is_permanent: false, retry_after: None }))
    }

    pub(crate) fn into_permanent(mut self) -> Self {
        self.0.is_permanent = true;
        self
    }

    pub(crate) fn at_step(mut self, step: &Name) -> Self {
        self.0.failure.step = Some(step.clone());
        self
    }

    pub(crate) fn from_failure(failure: Failure) -> Self {
        Self(Box::new(Inner { kind: ErrorKind::Failed, failure, is_permanent: true, retry_after: None }))
    }

    /// A child's output, or the error that its parent gets.
    pub(crate) fn unless_succeeded(child: &str, outcome: Outcome) -> Result<Payload> {
        let status = outcome.status();
        let (kind, reason) = match outcome {
            Outcome::Succeeded(output) => return Ok(output),
            Outcome::Failed(failure) => return Err(Self::from_failure(failure)),
            Outcome::Cancelled(reason) => (ErrorKind::Cancelled, reason),
            Outcome::Terminated(reason) => (ErrorKind::Terminated, reason),
        };
        Err(Self::of_kind(kind, format_args!("child `{child}` was {status}{}", because(&reason))).into_permanent())
    }
}

/// ": the reason", or nothing.
pub(crate) fn because(reason: &Option<String>) -> String {
    reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
}

/// Like `anyhow::Error`, this type is not itself a `std::error::Error`, which is what lets `?` convert those that are.
impl<E: Into<BoxError>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
            // Some errors print their cause themselves.
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::of_kind(ErrorKind::Failed, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.kind())
            .field("message", &self.message())
            .field("step", &self.step())
            .finish()
    }
}

/// Marks the error of any result as permanent.
pub trait ResultExt<T> {
    /// Converts the error, and keeps a step that returns it from being retried.
    fn permanent(self) -> Result<T>;
}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> Result<T> {
        self.map_err(|error| error.into().into_permanent())
    }
}
