//! Running parts of a workflow in the engine's scopes and loops, whose results are all that a replay sees of them.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use dormouse::{Data, Error};
use jaq_json::Val;
use serde::{Deserialize, Serialize};

use super::Frame;
use super::change::Change;
use crate::fault::{Fault, Result, Standard};
use crate::json::Unwritable;
use crate::model::Flow;

/// Left free in a payload, for what surrounds the values.
const MARGIN: usize = 4 << 10;
/// A loop stores what it carries once in so many rounds that each pays for about this much of it.
const CARRIED_BYTES_A_ROUND: usize = 256;

/// What a task or a list of them gives, and where to go next.
pub(super) type Step<Next = Flow> = Result<(Val, Next)>;

/// The data and the context, as changes from what they were when a scope began.
#[derive(Default, Serialize, Deserialize)]
struct Stored<Next> {
    output: Change,
    #[serde(default, skip_serializing_if = "Change::is_unchanged")]
    context: Change,
    then: Next,
}

/// A scope's error. What was exported before it still counts.
#[derive(Serialize, Deserialize)]
struct Failure {
    error: Fault,
    #[serde(default, skip_serializing_if = "Change::is_unchanged")]
    context: Change,
}

/// The data and the context at the beginning of a scope.
#[derive(Clone)]
struct Base {
    data: Val,
    context: Val,
}

impl Base {
    fn store<Next>(&self, frame: &Frame, step: Step<Next>) -> dormouse::Result<Stored<Next>> {
        let limit = frame.run.runtime.limits.payload_bytes;
        let change = |what, old, new: &Val, room: &mut usize| {
            Change::between(old, new, room).map_err(|cause| {
                let cause = if let Unwritable::TooLarge(_) = cause { Unwritable::TooLarge(limit) } else { cause };
                Standard::Runtime.fault(format_args!("the {what} {cause}")).at(frame.pointer())
            })
        };
        let mut room = limit.saturating_sub(MARGIN);
        let (context, step) = match change("context", &self.context, &frame.context, &mut room) {
            Ok(context) => (context, step),
            Err(fault) => (Change::Unchanged, Err(fault)),
        };
        match step.and_then(|(output, then)| Ok((change("output", &self.data, &output, &mut room)?, then))) {
            Ok((output, then)) => Ok(Stored { output, context, then }),
            Err(error) => Err(Error::permanent(error.to_string()).with_data(&Failure { error, context })),
        }
    }

    fn restore<Next>(&self, frame: &mut Frame, stored: dormouse::Result<Stored<Next>>) -> Step<Next> {
        let (context, step) = match stored {
            Ok(Stored { output, context, then }) => (context, Ok((output.apply(&self.data), then))),
            Err(error) => match error.data() {
                Some(Failure { error, context }) => (context, Err(error)),
                None => (Change::Unchanged, Err(error.into())),
            },
        };
        frame.context = context.apply(&self.context);
        step
    }
}

/// One round of a loop.
pub(super) trait Round: Send + Sync + 'static {
    /// What passes from round to round, beside the data and the context.
    type Carried: Data + Default;

    /// `number` counts from 0. `frame` has the key path of the whole loop.
    fn run(
        &self,
        frame: &mut Frame,
        data: Val,
        number: usize,
        carried: Self::Carried,
    ) -> impl Future<Output = Step<ControlFlow<Flow, Self::Carried>>> + Send;
}

impl Frame {
    /// Runs `inner`'s task as a scope, and takes over what it exports.
    pub(super) async fn in_scope(&mut self, name: &str, inner: Frame) -> Step {
        let base = Base { data: inner.raw_input.clone(), context: inner.context.clone() };
        let start = base.clone();
        let scope = self.ctx.scope(name, move |_| {
            let (mut frame, base) = (inner.clone(), start.clone());
            async move {
                let step = frame.perform().await;
                base.store(&frame, step)
            }
        });
        base.restore(self, scope.await)
    }

    /// Runs rounds until one breaks.
    pub(super) async fn in_loop<R: Round>(&mut self, name: &str, data: Val, round: Arc<R>) -> Step {
        let base = Base { data, context: self.context.clone() };
        let (outer, start) = (self.clone(), base.clone());
        let repeat = self.ctx.repeat(name, Stored::default(), move |_, carried| {
            let (frame, base, round) = (outer.clone(), start.clone(), round.clone());
            Box::pin(async move { rounds(frame, &base, &*round, carried).await })
        });
        base.restore(self, repeat.await)
    }
}

type Carried<R> = Stored<(usize, <R as Round>::Carried)>;

/// One round of the engine's loop. It holds several of the workflow's if much is carried, so that a loop which gathers
/// results stores bytes in proportion to them, and not to their square.
async fn rounds<R: Round>(
    mut frame: Frame,
    base: &Base,
    round: &R,
    stored: Carried<R>,
) -> dormouse::Result<ControlFlow<Stored<Flow>, Carried<R>>> {
    let count = 1 + (stored.output.bytes() + stored.context.bytes()) / CARRIED_BYTES_A_ROUND;
    let (mut data, (first, mut carried)) = (stored.output.apply(&base.data), stored.then);
    frame.context = stored.context.apply(&base.context);
    let key_path = frame.key_path;
    for number in first..first + count {
        frame.key_path = key_path;
        (data, carried) = match round.run(&mut frame, data, number, carried).await {
            Ok((data, Continue(carried))) => (data, carried),
            Ok((data, Break(flow))) => return base.store(&frame, Ok((data, flow))).map(Break),
            Err(fault) => return base.store(&frame, Err(fault)).map(Break),
        };
    }
    base.store(&frame, Ok((data, (first + count, carried)))).map(Continue)
}
