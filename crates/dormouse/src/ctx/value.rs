//! Sleeps, and values that are recorded once.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use dormouse_store::{Name, Timestamp};

use crate::engine::{Operation, Plan, Start};
use crate::{Data, Result};

/// When a wait is over.
#[derive(Clone, Copy)]
pub(super) enum End {
    After(Duration),
    At(Timestamp),
}

impl End {
    pub(super) fn plan(self, operation: &Operation) -> Plan {
        match self {
            Self::After(span) => Plan::RelativeDeadline(operation.board.store.clock().now() + span),
            Self::At(time) => Plan::Until(time),
        }
    }
}

/// The future of [`Ctx::sleep`](crate::Ctx::sleep) and [`Ctx::sleep_until`](crate::Ctx::sleep_until).
#[must_use = "a sleep does nothing until it is awaited"]
pub struct Sleep {
    operation: Operation,
    end: End,
}

impl Sleep {
    pub(super) fn new(operation: Operation, end: End) -> Self {
        Self { operation, end }
    }

    /// Gives it a name other than `sleep`, which `show` and `history` use.
    pub fn named(mut self, name: impl Into<Name>) -> Self {
        self.operation.rename(name.into());
        self
    }
}

impl Future for Sleep {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let end = self.end;
        self.operation.poll_result(cx, |operation| Some(Start::Sleep(end.plan(operation))))
    }
}

/// The future of [`Ctx::now`](crate::Ctx::now) and [`Ctx::random`](crate::Ctx::random).
#[must_use = "the value is only had by awaiting it"]
pub struct Value<T> {
    operation: Operation,
    /// What it is, unless an earlier run has recorded something else.
    fresh: T,
}

impl<T> Value<T> {
    pub(super) fn new(operation: Operation, fresh: T) -> Self {
        Self { operation, fresh }
    }

    /// Gives it a name, which `history` uses.
    pub fn named(mut self, name: impl Into<Name>) -> Self {
        self.operation.rename(name.into());
        self
    }
}

impl<T: Data + Unpin> Future for Value<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Self { operation, fresh } = &mut *self;
        operation.poll_result(cx, |operation| operation.encode(fresh).map(Start::Value))
    }
}
