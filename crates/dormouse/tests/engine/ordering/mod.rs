//! The winner of a race depends on stored times, and not on when a host ran.

pub(crate) mod fanout;
mod gate;
pub(crate) mod races;

use crate::rig::*;

/// Runs `work` with a timeout of one hour.
async fn run_with_timeout<T>(ctx: &Ctx, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    tokio::select! {
        biased;
        elapsed = ctx.sleep(hours(1)).named("timeout") => elapsed.map(|()| None),
        result = work => result.map(Some),
    }
}
