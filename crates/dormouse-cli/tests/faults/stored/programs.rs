//! The workflows of the stored instances. Their names and operations must stay as they are.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::{Arc, Mutex};

use dormouse::ctx::StepCall;
use dormouse::{Event, Handler, Received, Retry, Step};

use crate::rig::*;

/// Its input says what it waits for.
pub(super) const CASE: Workflow<String, String> = Workflow::new("case");
pub(super) const REACT: Workflow<Received<String>, String> = Workflow::new("react");
pub(super) const GO: Signal<String> = Signal::new("go");
pub(super) const NEWS: Event<String> = Event::new("news");
const UNDO: Handler<String> = Handler::new("undo");

/// The release that wrote the store says `old` in every result, and a later one `new`. So a step that runs again shows.
#[derive(Clone)]
pub(crate) struct Era {
    name: &'static str,
    undone: Arc<Mutex<Vec<String>>>,
}

impl Era {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, undone: Arc::default() }
    }

    pub(super) fn undone(&self) -> Vec<String> {
        self.undone.lock().expect("no push panics").clone()
    }

    pub(crate) async fn host(&self, store: &Store, lease: std::time::Duration) -> Result<Host, StoreError> {
        let host =
            Host::builder(store, self.clone()).lease(lease).handler(UNDO, undo).handler_retry(Retry::attempts(1));
        host.register(CASE, case).register(REACT, async |_, event| Ok(event.data)).start().await
    }
}

async fn stamp(step: Step<Era>) -> Result<String> {
    Ok(format!("{}-{}", step.app().name, step.name()))
}

async fn fail_if_old(step: Step<Era>) -> Result<String> {
    if step.app().name == "old" { Err(Error::new("not yet")) } else { stamp(step).await }
}

async fn hang_if_old(step: Step<Era>) -> Result<String> {
    if step.app().name == "old" { std::future::pending().await } else { stamp(step).await }
}

async fn undo(step: Step<Era>, what: String) -> Result<()> {
    if step.app().name == "old" && what.ends_with("first") {
        return Err(Error::new("not yet"));
    }
    step.app().undone.lock().expect("no push panics").push(format!("{} {what}", step.instance()));
    Ok(())
}

fn undoable(ctx: &Ctx<Era>, name: &str) -> StepCall<String> {
    ctx.step(name, stamp).compensate(UNDO)
}

async fn case(ctx: Ctx<Era>, input: String) -> Result<String> {
    let (kind, _padding) = input.split_once(' ').unwrap_or((&input, ""));
    let first = ctx.step("first", stamp);
    let first = if kind == "saga" { first.compensate(UNDO).await? } else { first.await? };
    let middle = match kind {
        "done" => String::new(),
        "timer" => ctx.sleep(days(10)).await.map(|()| "woke".into())?,
        "signals" => ctx.signal(GO).await? + &ctx.signal(GO).await?,
        "event" => ctx.event(NEWS, ctx.id().as_str()).await?,
        "child" => ctx.child(CASE, "timer".into()).id("child").await?,
        "retry" => ctx.step("try", fail_if_old).retry(Retry::attempts(2).delay(days(10)).max_delay(days(10))).await?,
        "stuck" => ctx.step("try", fail_if_old).retry(Retry::attempts(1)).await?,
        "running" => ctx.step("run", hang_if_old).await?,
        "queued" => ctx.step("call", stamp).queue("psp").await?,
        "large" => ctx.sleep(days(10)).await.map(|()| input.len().to_string())?,
        "loop" => {
            let round = async |ctx: Ctx<Era>, round: u32| {
                undoable(&ctx, &format!("round{round}")).await?;
                Ok(if round < 30 { Continue(round + 1) } else { Break(ctx.signal(GO).await?) })
            };
            return Err(Error::permanent(ctx.repeat("rounds", 1, round).await?));
        }
        "saga" => return Err(Error::permanent(undoable(&ctx, "second").await?)),
        _ => return Err(Error::permanent("declined")),
    };
    Ok(format!("{first} {middle} {}", ctx.step("last", stamp).await?))
}
