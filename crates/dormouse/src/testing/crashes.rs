//! Running a test again with each crash that could happen in it.

use std::panic::AssertUnwindSafe;

use dormouse_store::BoxError;
use futures::FutureExt;

use super::examiner::Side;
use super::{Test, TestError};
use crate::engine::panic_message;

/// Runs a scenario once as it is, and then once for each commit point: just before each commit, and just after it.
/// Gives the number of runs that had a crash.
///
/// Each run gets a new test from `open`. In one run, each instance crashes at most once: it loses all that it has in
/// memory, its running bodies are stopped, and it is loaded again. The error says which crash the scenario did not survive.
///
/// ```
/// use dormouse::testing::{Test, crash_at_every_commit};
/// use dormouse::{Ctx, Result, Workflow};
///
/// const TAG: Workflow<(), u64> = Workflow::new("tag");
///
/// async fn tag(ctx: Ctx<()>, _: ()) -> Result<u64> {
///     // A mistake: a crash before its result is recorded runs a step again.
///     ctx.step("count", |step| async move { Ok(step.attempt()) }).await
/// }
///
/// # #[tokio::main]
/// # async fn main() {
/// let found = crash_at_every_commit(Test::in_memory, async |test| {
///     let host = test.host(()).register(TAG, tag).start().await?;
///     let tag = host.client().start(TAG, "tag-1", ()).await?;
///     assert_eq!(test.result(&tag).await?, 1);
///     Ok(())
/// });
/// assert!(found.await.unwrap_err().to_string().contains("a crash of `tag-1` just before a commit"));
/// # }
/// ```
pub async fn crash_at_every_commit(
    open: impl AsyncFn() -> Result<Test, TestError>,
    scenario: impl AsyncFn(&Test) -> Result<(), BoxError>,
) -> Result<u64, TestError> {
    let run = async |crash_at: Option<(Side, usize)>| {
        let test = open().await?;
        crash_at.map(|crash_at| test.examiner.crash_at.get_or_init(|| crash_at));
        let ended = AssertUnwindSafe(scenario(&test)).catch_unwind().await;
        test.store().close().await;
        test.examiner.verdict()?;
        let crashes = std::mem::take(&mut *test.examiner.crashes.lock()).into_iter();
        match ended.unwrap_or_else(|panic| Err(panic_message(&*panic).into())) {
            Ok(()) => Ok(crashes.map(|crash| crash.next_record).min()),
            Err(cause) => Err(TestError::Scenario { crashes: crashes.map(|crash| crash.words).collect(), cause }),
        }
    };
    run(None).await?;
    let mut runs = 0;
    for side in [Side::Before, Side::After] {
        let mut record = 0;
        while let Some(next) = run(Some((side, record))).await? {
            (record, runs) = (next, runs + 1);
        }
    }
    Ok(runs)
}

pub(super) fn describe(crashes: &[String]) -> String {
    const NAMED: usize = 3;
    match crashes.split_at_checked(NAMED) {
        _ if crashes.is_empty() => "with no crash".into(),
        Some((named, more @ [_, ..])) => format!("{}, and {} more", describe(named), more.len()),
        _ => format!("with a crash {}", crashes.join(", and ")),
    }
}
