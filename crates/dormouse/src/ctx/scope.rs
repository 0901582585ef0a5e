//! Scopes and loops. A scope is a loop that ends in its first round.

use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use dormouse_store::Payload;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::handlers::handler_methods;
use crate::engine::{Answer, Operation, Plan, Start};
use crate::{Ctx, Data, Result};

/// How a round ended, unless its value could not be stored.
type Round = BoxFuture<'static, Result<ControlFlow<Answer, Payload>, dormouse_store::StoreError>>;
type NewRound = Box<dyn Fn(&Operation, &Payload) -> Poll<Round> + Send>;

/// The future of [`Ctx::scope`] and [`Ctx::repeat`].
#[must_use = "a scope does nothing until it is awaited"]
pub struct Scope<T> {
    /// Declared before `operation`, so that what is inside the scope is dropped before the scope is.
    stage: Stage,
    operation: Operation,
    new_round: NewRound,
    plan: Plan,
    output: PhantomData<fn() -> T>,
}

enum Stage {
    Made(Payload),
    Running(Round),
    BetweenRounds(Payload),
    /// Its result comes from the engine, as any other does.
    Ended,
}

impl<T: Data> Scope<T> {
    pub(super) fn new<App, S, F, Fut>(operation: Operation, ctx: Ctx<App>, first: S, round: F) -> Self
    where
        App: Send + Sync + 'static,
        S: Data,
        F: Fn(Ctx<App>, S) -> Fut + Send + 'static,
        Fut: Future<Output = Result<ControlFlow<T, S>>> + Send + 'static,
    {
        let new_round = Box::new(move |operation: &Operation, carried: &Payload| {
            let board = operation.board.clone();
            let encode = move |end| match end {
                Ok(ControlFlow::Continue(next)) => Payload::new(&next, board.store.limits()).map(ControlFlow::Continue),
                Ok(ControlFlow::Break(result)) => {
                    Ok(ControlFlow::Break(Answer::Value(Payload::new(&result, board.store.limits())?)))
                }
                Err(error) => Ok(ControlFlow::Break(Err(error).into())),
            };
            operation.decode(carried).map(|carried| round(ctx.clone(), carried).map(encode).boxed())
        });
        let stage = operation.encode(&first).map_or(Stage::Ended, Stage::Made);
        Self { stage, operation, new_round, plan: Plan::None, output: PhantomData }
    }

    handler_methods!();

    /// Confirms each round's work as the round ends. Otherwise it all stays open, and a failure in the twelfth month
    /// undoes the eleven before it.
    pub fn confirm_each_round(mut self) -> Self {
        self.plan = Plan::ConfirmEachRound;
        self
    }
}

impl<T: Data> Future for Scope<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Self { stage, operation, new_round, plan, .. } = &mut *self;
        let Some(op) = operation.begin(|_| Some(Start::Scope(plan.clone()))) else { return Poll::Pending };
        loop {
            let carried = match stage {
                Stage::Made(first) => operation.open_scope(op).map(|carried| carried.unwrap_or_else(|| first.clone())),
                Stage::BetweenRounds(carried) => {
                    ready!(operation.poll_next_round(op, cx, carried));
                    Some(carried.clone())
                }
                Stage::Running(round) => {
                    let end = ready!(operation.board.within(op, || round.poll_unpin(cx)));
                    *stage = Stage::Ended;
                    match operation.stored(end) {
                        Some(ControlFlow::Continue(carried)) => {
                            operation.end_round(op);
                            *stage = Stage::BetweenRounds(carried);
                        }
                        Some(ControlFlow::Break(answer)) => operation.end_scope(op, answer),
                        None => {}
                    }
                    continue;
                }
                Stage::Ended => return operation.poll_result(cx, |_| None),
            };
            *stage = Stage::Ended;
            if let Some(carried) = carried {
                *stage = Stage::Running(ready!(operation.board.within(op, || new_round(operation, &carried))));
            }
        }
    }
}
