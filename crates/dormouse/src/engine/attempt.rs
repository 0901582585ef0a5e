//! One attempt of a step's body.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use dormouse_store::metrics::Series;
use dormouse_store::{Limits, Name, Payload, Timestamp, Uid, WorkError};
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::future::OptionFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use super::record::{OpId, OpKey};
use super::{Board, sandbox};
use crate::{Data, Error, ErrorKind, Retry};

type Body = Box<dyn FnMut(Attempt) -> BoxFuture<'static, Result<Payload, Trouble>> + Send>;

/// A step's or handler's body, and how to run it.
pub(crate) struct Job {
    pub(crate) run: Run,
    pub(crate) retry: Retry,
    pub(crate) timeout: Option<Duration>,
    pub(crate) at_most_once: bool,
    pub(crate) queue: Option<Box<crate::StepQueue>>,
}

pub(crate) enum Run {
    /// In a task of its own, once its beginning is committed.
    Task(Body),
    /// In the transaction that records its end.
    Sql(dormouse_store::Body),
}

impl From<Run> for Job {
    fn from(run: Run) -> Self {
        Self { run, retry: Retry::default(), timeout: None, at_most_once: false, queue: None }
    }
}

/// How an attempt went wrong.
pub(crate) enum Trouble {
    Error(Error),
    /// A bug, which trying again would only repeat.
    Fault(String),
}

impl Trouble {
    /// What a body returned, ready to be stored.
    pub(crate) fn encode<T: Data>(result: Result<T, Error>, limits: &Limits) -> Result<Payload, Self> {
        Payload::new(&result.map_err(Self::Error)?, limits)
            .map_err(|error| Self::Fault(format!("its result cannot be stored: {error}")))
    }

    fn panicked(panic: &(dyn Any + Send)) -> Self {
        Self::Fault(format!("it panicked: {}", sandbox::panic_message(panic)))
    }
}

impl From<WorkError> for Trouble {
    fn from(error: WorkError) -> Self {
        match error {
            WorkError::Failed(trouble) => {
                trouble.downcast().map_or_else(|_| Self::Fault("its body failed".into()), |trouble| *trouble)
            }
            WorkError::Panicked(panic) => Self::panicked(&*panic),
            WorkError::TimedOut(_) => Self::Error(Error::of_kind(ErrorKind::TimedOut, error)),
            WorkError::Refused(_) => Self::Error(Error::of_kind(ErrorKind::Failed, error)),
            _ => Self::Fault(error.to_string()),
        }
    }
}

/// What a body is told about its attempt.
pub(crate) struct Attempt {
    pub(crate) board: Arc<Board>,
    pub(crate) uid: Uid,
    pub(crate) name: Name,
    pub(crate) number: u64,
    pub(super) path: Vec<(OpKey, u64)>,
}

pub(super) struct Finished {
    pub(super) op: OpId,
    pub(super) job: Job,
    pub(super) result: Result<Payload, Trouble>,
    pub(super) at: Timestamp,
}

impl Attempt {
    /// Made from the path and not the operation's number, so that it holds even if a restored backup runs differently.
    pub(crate) fn idempotency_key(&self) -> Uuid {
        self.key_of(&self.path)
    }

    /// No operation's kind is `derived`, so no path gives the same key.
    pub(crate) fn derive_key(&self, label: &str) -> Uuid {
        Uuid::new_v5(&Uuid::from_bytes(self.uid.to_bytes()), format!("derived\0{label}").as_bytes())
    }

    /// For a handler, the key of the operation that it settles.
    pub(crate) fn original_key(&self) -> Option<Uuid> {
        self.path.split_last().filter(|((key, _), _)| key.kind.is_handler()).map(|(_, original)| self.key_of(original))
    }

    fn key_of(&self, path: &[(OpKey, u64)]) -> Uuid {
        let part =
            |(key, round): &(OpKey, u64)| format!("{}\0{}\0{}\0{round}\0", key.kind.as_str(), key.name, key.occurrence);
        Uuid::new_v5(&Uuid::from_bytes(self.uid.to_bytes()), path.iter().map(part).collect::<String>().as_bytes())
    }

    /// What tells the body that the instance is being cancelled. A cancel does not interrupt a handler.
    pub(crate) fn cancellation(&self) -> Option<&CancellationToken> {
        self.path.last().is_some_and(|(key, _)| !key.kind.is_handler()).then_some(&self.board.cancelled)
    }

    pub(super) fn run(self, op: OpId, mut job: Job) -> impl Future<Output = Finished> + Send + 'static {
        let span = tracing::info_span!("step", name = %self.name, attempt = self.number);
        let attempt = async move {
            let board = self.board.clone();
            let clock = board.store.clock();
            let timeout = OptionFuture::from(job.timeout.map(|timeout| clock.sleep(timeout)));
            let Run::Task(body) = &mut job.run else { unreachable!("a transaction is never announced") };
            let began = Instant::now();
            let timed = async {
                tokio::select! {
                    biased;
                    result = body(self) => result,
                    Some(()) = timeout => {
                        let message = format!("timed out after {:?}", job.timeout.unwrap_or_default());
                        Err(Trouble::Error(Error::of_kind(ErrorKind::TimedOut, message)))
                    }
                }
            };
            // The body is dropped inside this too, since its destructors are the user's code.
            let result =
                AssertUnwindSafe(timed).catch_unwind().await.unwrap_or_else(|panic| Err(Trouble::panicked(&*panic)));
            Series::Step(board.workflow.name.clone(), result.is_ok()).record(began.elapsed());
            Finished { op, job, result, at: clock.now() }
        };
        attempt.instrument(span)
    }
}
