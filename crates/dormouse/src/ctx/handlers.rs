//! Giving steps and scopes their handlers, and settling them early.

use std::pin::Pin;
use std::task::{Context, Poll};

use dormouse_store::Name;

use crate::Result;
use crate::engine::{Operation, Start};

/// The methods that steps, transactions and scopes share.
macro_rules! handler_methods {
    () => {
        /// Names the handler that undoes this, which gets its result. It runs if the workflow or a scope around this
        /// fails, the instance is cancelled, or the code drops this after it has finished.
        pub fn compensate(mut self, handler: crate::Handler<T>) -> Self {
            self.operation.handlers().compensate = Some(handler.name);
            self
        }

        /// Names the handler that makes this final, which gets its result. It runs when the workflow succeeds.
        pub fn confirm(mut self, handler: crate::Handler<T>) -> Self {
            self.operation.handlers().confirm = Some(handler.name);
            self
        }

        /// Names the handler that cleans up if this begins and does not finish: it fails, is dropped, or is cut short
        /// by a cancel. There is no result then, so it gets `argument`.
        pub fn on_abort<A: Data>(mut self, handler: crate::Handler<A>, argument: A) -> Self {
            let argument = self.operation.encode(&argument);
            self.operation.handlers().abort = argument.map(|argument| (handler.name, argument));
            self
        }
    };
}

pub(super) use handler_methods;

/// The future of [`Ctx::compensate`](crate::Ctx::compensate) and [`Ctx::confirm`](crate::Ctx::confirm).
#[must_use = "nothing is settled until this is awaited"]
pub struct Settle {
    pub(super) operation: Operation,
    pub(super) target: Name,
    pub(super) confirms: bool,
}

impl Future for Settle {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { operation, target, confirms } = &mut *self;
        operation.poll_result(cx, |operation| {
            Some(Start::Settle { target: operation.finished_sibling(target)?, confirms: *confirms })
        })
    }
}
