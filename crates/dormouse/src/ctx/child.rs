//! Child workflows.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use dormouse_store::{AttributeValue, InstanceId, Name, NewChild, WorkflowKey};

use crate::engine::{Operation, Start};
use crate::{Data, Result};

/// The future of [`Ctx::child`](crate::Ctx::child).
#[must_use = "a child is not started until it is awaited"]
pub struct Child<O> {
    operation: Operation,
    child: Option<Box<NewChild>>,
    output: PhantomData<fn() -> O>,
}

impl<O: Data> Child<O> {
    pub(super) fn new(operation: Operation, workflow: WorkflowKey, input: &impl Data) -> Self {
        let (parent, room) = (&operation.board.id, operation.board.store.limits().name_bytes.saturating_sub(17));
        let id = format!("{}/{:016x}", &parent[..parent.floor_char_boundary(room)], dormouse_store::random::nonce());
        let child = operation.encode_deliverable(input).map(|input| Box::new(NewChild::new(0, id, workflow, input)));
        Self { operation, child, output: PhantomData }
    }

    fn with(mut self, change: impl FnOnce(&mut NewChild)) -> Self {
        self.child.as_deref_mut().map(change);
        self
    }

    /// Chooses the child's id. If that id exists, the result is an error. By default it is the parent's id and a
    /// random suffix.
    pub fn id(self, id: impl Into<InstanceId>) -> Self {
        self.with(|child| child.id = id.into())
    }

    /// Gives the child an attribute.
    pub fn attribute(self, name: impl Into<Name>, value: impl Into<AttributeValue>) -> Self {
        self.with(|child| drop(child.attributes.insert(name.into(), value.into())))
    }

    /// Lets the child go on when this future is dropped, or the parent is cancelled or terminated.
    pub fn detached(self) -> Self {
        self.with(|child| child.detached = true)
    }

    /// Starts the child detached, and gives its id without waiting for it. If that id exists, nothing is started.
    pub fn spawn(self) -> SpawnChild {
        let Self { operation, child, .. } = self.detached();
        SpawnChild { operation, child }
    }

    /// Names the operation something other than the child's workflow, which `show` and `history` use.
    pub fn named(mut self, name: impl Into<Name>) -> Self {
        self.operation.rename(name.into());
        self
    }
}

/// The store would refuse the parent's whole save for a bad child.
fn checked(operation: &Operation, child: Box<NewChild>) -> Option<Box<NewChild>> {
    let limits = operation.board.store.limits();
    let is_sound = limits.check_instance(&child.id, &child.attributes);
    operation.board.check(is_sound, || format!("child `{}` cannot be started", child.workflow)).map(|()| child)
}

impl<O: Data> Future for Child<O> {
    type Output = Result<O>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<O>> {
        let Self { operation, child, .. } = &mut *self;
        operation.poll_result(cx, |operation| Some(Start::Child(checked(operation, child.take()?)?, None)))
    }
}

/// The future of [`Child::spawn`].
#[must_use = "a child is not started until it is awaited"]
pub struct SpawnChild {
    operation: Operation,
    child: Option<Box<NewChild>>,
}

impl Future for SpawnChild {
    type Output = Result<InstanceId>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<InstanceId>> {
        let Self { operation, child } = &mut *self;
        operation.poll_result(cx, |operation| {
            let child = checked(operation, child.take()?)?;
            let id = operation.encode(&child.id)?;
            Some(Start::Child(child, Some(id)))
        })
    }
}
