//! Sending signals and publishing events.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use dormouse_store::{InstanceId, Name, NewEvent, NewSignal, RequestId};

use crate::client::event_methods;
use crate::engine::{Operation, Start};
use crate::{Data, Result};

/// The future of [`Ctx::send`](crate::Ctx::send).
#[must_use = "a signal is not sent until it is awaited"]
pub struct SendSignal {
    operation: Operation,
    signal: Option<NewSignal>,
}

impl SendSignal {
    pub(super) fn new(operation: Operation, to: InstanceId, name: Name, data: &impl Data) -> Self {
        let signal = operation.encode_deliverable(data).map(|data| NewSignal::new(to, name, data));
        Self { operation, signal }
    }

    /// Of the signals to one instance with the same name and key, only the first is delivered.
    pub fn key(mut self, key: impl Into<Name>) -> Self {
        if let Some(signal) = &mut self.signal {
            signal.key = Some(key.into());
        }
        self
    }

    /// Says where it comes from.
    pub fn source(mut self, source: impl Into<Name>) -> Self {
        if let Some(signal) = &mut self.signal {
            signal.source = Some(source.into());
        }
        self
    }
}

impl Future for SendSignal {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { operation, signal } = &mut *self;
        operation.poll_result(cx, |_| signal.take().map(Start::Send))
    }
}

/// The future of [`Ctx::publish`](crate::Ctx::publish).
#[must_use = "an event is not published until it is awaited"]
pub struct Publish {
    operation: Operation,
    event: Option<NewEvent>,
}

impl Publish {
    pub(super) fn new(operation: Operation, name: Name, key: Name, data: &impl Data) -> Self {
        let request = RequestId::new(operation.board.store.clock().now());
        Self {
            event: operation.encode_deliverable(data).map(|data| NewEvent::new(request, name, key, data)),
            operation,
        }
    }

    event_methods!();
}

impl Future for Publish {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { operation, event } = &mut *self;
        operation.poll_result(cx, |operation| {
            let event = event.take()?;
            operation.stored(event.check(operation.board.store.limits())).map(|()| Start::Publish(Box::new(event)))
        })
    }
}
