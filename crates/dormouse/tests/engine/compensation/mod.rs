//! Compensate, abort and confirm handlers.

pub(crate) mod forks;
pub(crate) mod losers;
pub(crate) mod order;
pub(crate) mod resolving;
pub(crate) mod trouble;

use dormouse::ctx::StepCall;
use dormouse::host::HostBuilder;
use dormouse::{Handler, Step};

use crate::rig::*;

const UNDO: Handler<String> = Handler::new("undo");
const KEEP: Handler<String> = Handler::new("keep");
const ABORT: Handler<String> = Handler::new("abort");

/// Notes its own name and its argument. For `slow` it waits at that gate, and for `bad` it fails until `mended`.
async fn handler(step: Step<Probe>, argument: String) -> Result<()> {
    let (probe, note) = (step.app(), format!("{} {argument}", step.name()));
    match argument.as_str() {
        "slow" => probe.pass(&note).await,
        "bad" if probe.count("mended") == 0 => return Err(Error::new("the bank is shut")),
        _ => probe.note(note),
    }
    if step.is_cancelled() { Err(Error::permanent("a handler was told of a cancel")) } else { Ok(()) }
}

fn builder<F>(bed: &Bed, code: impl Fn(Ctx) -> F + Send + Sync + 'static) -> HostBuilder<Probe>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let builder = bed.builder().register(flow(), move |ctx, ()| code(ctx)).handler_retry(Retry::never());
    [UNDO, KEEP, ABORT].into_iter().fold(builder, |builder, name| builder.handler(name, handler))
}

async fn run<F>(bed: &Bed, code: impl Fn(Ctx) -> F + Send + Sync + 'static) -> Verdict<Host>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    start(builder(bed, code)).await
}

async fn start(builder: HostBuilder<Probe>) -> Verdict<Host> {
    let host = builder.start().await?;
    host.client().start(flow::<()>(), IT, ()).await?;
    Ok(host)
}

/// Gives a step or scope all three handlers.
macro_rules! handled {
    ($operation:expr, $name:expr) => {
        $operation.compensate(UNDO).confirm(KEEP).on_abort(ABORT, $name.to_owned())
    };
}
use handled;

/// A step with all three handlers, whose result is its name.
fn act(ctx: &Ctx, name: &str) -> StepCall<String> {
    handled!(ctx.step(name, |step| async move { Ok(step.name().to_owned()) }), name)
}

/// The same, but it first passes the gate of its name.
fn gated_act(ctx: &Ctx, name: &str) -> StepCall<String> {
    let body = |step: Step<Probe>| async move {
        step.app().pass(step.name()).await;
        Ok(step.name().to_owned())
    };
    handled!(ctx.step(name, body), name)
}

fn failure<T>() -> Result<T> {
    Err(Error::permanent("no stock"))
}

/// Waits for the instance to end so, and checks everything that was noted but for the opening of gates.
async fn ends(bed: &Bed, status: Status, expected: &[&str]) -> Verdict {
    let details =
        bed.until(IT, |it| it.summary.status.is_completed() || it.summary.status == Status::Suspended).await?;
    assert_eq!(details.summary.status, status, "{}", details.why);
    assert_eq!(Vec::from_iter(bed.probe.notes().into_iter().filter(|note| !note.starts_with("open "))), expected);
    assert!(status == Status::Terminated || details.waits.handlers.open == 0, "{:?}", details.waits.handlers);
    Ok(())
}

/// Unloads the instance at its wait for [`GO`], and then sends that.
async fn reload(bed: &Bed, host: &Host) -> Verdict {
    bed.rests_at(IT, "go").await?;
    host.unload(IT).await?;
    Ok(bed.client.signal(IT, GO, 1).await?)
}

/// How many handlers are open, and how many done.
async fn counts(bed: &Bed) -> Verdict<(u64, u64)> {
    let handlers = bed.client.describe(IT).await?.waits.handlers;
    Ok((handlers.open, handlers.done))
}
