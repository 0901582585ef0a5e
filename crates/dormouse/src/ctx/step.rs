//! Steps.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use dormouse_store::InstanceId;
use futures::FutureExt;

use super::handlers::handler_methods;
use crate::engine::{Attempt, Job, Operation, Run, Start, Trouble};
use crate::{Data, Result, Retry, StepQueue};

/// What the body of a step or handler is given.
pub struct Step<App> {
    app: Arc<App>,
    attempt: Attempt,
}

impl<App> Step<App> {
    /// The application state that the host was built with.
    pub fn app(&self) -> &App {
        &self.app
    }

    /// A UUID that is the same for every attempt of this step, and that no other step of any instance has. Pass it to
    /// services that take one, so that a repeated attempt is harmless.
    pub fn idempotency_key(&self) -> String {
        self.attempt.idempotency_key().to_string()
    }

    /// An idempotency key that every step of this instance gets for the same `label`, and no step of another instance.
    /// It is for a request that the workflow repeats in a new step, as in a retry loop of its own.
    pub fn derive_idempotency_key(&self, label: &str) -> String {
        self.attempt.derive_key(label).to_string()
    }

    /// In a handler, the idempotency key of the step that it settles. An abort handler can find by it what that step
    /// may have done.
    pub fn original_key(&self) -> Option<String> {
        self.attempt.original_key().map(|key| key.to_string())
    }

    /// Which attempt this is, from 1. Attempts that were cut off count.
    pub fn attempt(&self) -> u64 {
        self.attempt.number
    }

    /// The step's name.
    pub fn name(&self) -> &str {
        &self.attempt.name
    }

    /// The instance's id.
    pub fn instance(&self) -> &InstanceId {
        &self.attempt.board.id
    }

    /// Whether the instance is being cancelled. The cancel waits for this body, so a long one should look now and then.
    pub fn is_cancelled(&self) -> bool {
        self.attempt.cancellation().is_some_and(|cancellation| cancellation.is_cancelled())
    }

    /// Waits until the instance is being cancelled.
    pub async fn cancelled(&self) {
        match self.attempt.cancellation() {
            Some(cancellation) => cancellation.cancelled().await,
            None => std::future::pending().await,
        }
    }
}

impl<App> std::fmt::Debug for Step<App> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step").field("name", &self.name()).field("attempt", &self.attempt()).finish_non_exhaustive()
    }
}

/// The future of [`Ctx::step`](crate::Ctx::step) and [`Ctx::transaction`](crate::Ctx::transaction).
#[must_use = "a step does nothing until it is awaited"]
pub struct StepCall<T> {
    operation: Operation,
    /// Handed to the engine at the first poll.
    job: Option<Job>,
    output: PhantomData<fn() -> T>,
}

/// A body, with its types erased.
pub(crate) fn task<App, T, F, Fut>(app: Arc<App>, mut body: F) -> Run
where
    App: Send + Sync + 'static,
    T: Data,
    F: FnMut(Step<App>) -> Fut + Send + 'static,
    Fut: Future<Output = Result<T>> + Send + 'static,
{
    Run::Task(Box::new(move |attempt: Attempt| {
        let board = attempt.board.clone();
        body(Step { app: app.clone(), attempt })
            .map(move |result| Trouble::encode(result, board.store.limits()))
            .boxed()
    }))
}

impl<T: Data> StepCall<T> {
    pub(super) fn new(operation: Operation, run: Run) -> Self {
        Self { operation, job: Some(run.into()), output: PhantomData }
    }

    handler_methods!();

    fn with(mut self, change: impl FnOnce(&mut Job)) -> Self {
        self.job.as_mut().map(change);
        self
    }

    /// Sets how the step is tried again after an error.
    pub fn retry(self, retry: Retry) -> Self {
        self.with(|job| job.retry = retry)
    }

    /// Stops an attempt that runs longer than this, which counts as an error. By default a step has no limit, and a
    /// transaction has 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|job| job.timeout = Some(timeout))
    }

    /// Has each attempt wait for a slot in a queue. The wait does not count against its timeout, and a long one
    /// unloads the instance.
    pub fn queue(self, queue: impl Into<StepQueue>) -> Self {
        self.with(|job| job.queue = Some(Box::new(queue.into())))
    }

    /// Never runs the body twice. Its error is not retried. If a crash cuts it off, or it panics and the instance is
    /// resumed, the workflow gets an error of the kind [`Interrupted`](crate::ErrorKind::Interrupted).
    pub fn at_most_once(self) -> Self {
        self.with(|job| job.at_most_once = true)
    }
}

impl<T: Data> Future for StepCall<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Self { operation, job, .. } = &mut *self;
        operation.poll_result(cx, |_| job.take().map(Start::Step))
    }
}
