//! Waiting for signals and events.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use dormouse_store::{Payload, Timestamp, Topic};

use super::value::End;
use crate::engine::{Answer, Interest, Operation, Plan, Start};
use crate::{Data, Result};

type Filter<T> = Box<dyn Fn(&T) -> bool + Send>;

/// The future of [`Ctx::signal`](crate::Ctx::signal), [`Ctx::event`](crate::Ctx::event) and
/// [`Ctx::listen`](crate::Ctx::listen). If it is dropped, it has taken nothing.
#[must_use = "a wait does nothing until it is awaited"]
pub struct Listen<T> {
    operation: Operation,
    wanted: Wanted<T>,
}

struct Wanted<T> {
    topics: Vec<Topic>,
    is_whole: bool,
    filters: Vec<Filter<T>>,
}

impl<T: Data> Listen<T> {
    /// With `is_whole`, `T` is a `Received`.
    pub(super) fn new(operation: Operation, topics: Vec<Topic>, is_whole: bool) -> Self {
        Self { operation, wanted: Wanted { topics, is_whole, filters: Vec::new() } }
    }

    /// Takes only what passes `filter`. The rest stays unread, for other waits.
    ///
    /// Like the workflow's own code, a filter must do no I/O. It may be asked about one message several times.
    pub fn filter(mut self, filter: impl Fn(&T) -> bool + Send + 'static) -> Self {
        self.wanted.filters.push(Box::new(filter));
        self
    }

    /// Gives up after a span of time, with `None`. A message that came in time wins, even if no host was running.
    pub fn timeout(self, span: Duration) -> ListenTimeout<T> {
        ListenTimeout { wait: self, end: End::After(span) }
    }

    /// Gives up at a time, with `None`.
    pub fn deadline(self, time: impl Into<Timestamp>) -> ListenTimeout<T> {
        ListenTimeout { wait: self, end: End::At(time.into()) }
    }
}

impl<T: Data> Wanted<T> {
    fn start(&mut self, operation: &Operation, end: Option<End>) -> Option<Start> {
        let (topics, filters) = (std::mem::take(&mut self.topics), std::mem::take(&mut self.filters));
        let checked = match topics.is_empty() {
            true => Err("it has no topic; give it at least one".to_owned()),
            false => topics
                .iter()
                .try_for_each(|topic| topic.check(operation.board.store.limits()))
                .map_err(|e| e.to_string()),
        };
        operation.board.check(checked, || "a wait cannot begin".into())?;
        let accepts = move |value: &Payload| match value.decode::<T>() {
            Ok(value) => Ok(filters.iter().all(|filter| filter(&value))),
            Err(cause) => Err(format!("its data is not a `{}`: {cause}", std::any::type_name::<T>())),
        };
        let interest = Interest { topics, is_whole: self.is_whole, accepts: Box::new(accepts) };
        Some(Start::Listen(end.map_or(Plan::None, |end| end.plan(operation)), interest))
    }
}

impl<T: Data> Future for Listen<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Self { operation, wanted } = &mut *self;
        operation.poll_result(cx, |operation| wanted.start(operation, None))
    }
}

/// A [`Listen`] that gives up at some time.
#[must_use = "a wait does nothing until it is awaited"]
pub struct ListenTimeout<T> {
    wait: Listen<T>,
    end: End,
}

impl<T: Data> Future for ListenTimeout<T> {
    type Output = Result<Option<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { wait: Listen { operation, wanted }, end } = &mut *self;
        match ready!(operation.poll(cx, |operation| wanted.start(operation, Some(*end)))) {
            Answer::Value(data) => operation.decode(&data).map(|data| Ok(Some(data))),
            Answer::Elapsed | Answer::Error(_) => Poll::Ready(Ok(None)),
        }
    }
}
