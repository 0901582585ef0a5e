//! Handlers under commands, failures and changes of host.

use super::*;

cases![
    a_cancel_lets_running_steps_end_and_then_undoes_all,
    a_cancel_compensates_without_the_workflows_code,
    a_cancel_neither_interrupts_a_handler_nor_changes_the_verdict,
    a_cancel_during_an_early_settlement_runs_each_handler_once,
    terminate_runs_no_handler,
    a_handler_that_keeps_failing_suspends_and_resume_goes_on_from_it,
    a_handler_waits_for_its_retry_unloaded,
    a_handler_that_is_no_longer_registered_is_named,
    a_step_whose_handler_is_not_registered_does_not_begin,
    a_handler_that_is_cut_off_runs_again_and_the_verdict_stands,
];

async fn three(ctx: Ctx, middle: &str) -> Result<()> {
    for name in ["a", middle, "c"] {
        act(&ctx, name).await?;
    }
    Ok(())
}

async fn three_and_a_wait(ctx: Ctx) -> Result<()> {
    three(ctx.clone(), "b").await?;
    ctx.signal(GO).await.and(failure())
}

async fn a_cancel_lets_running_steps_end_and_then_undoes_all(bed: &Bed) -> Verdict {
    let give_up = async |step: Step<Probe>| {
        step.cancelled().await;
        Err(Error::new("it was told to stop"))
    };
    let part = move |ctx: Ctx| async move {
        tokio::try_join!(gated_act(&ctx, "b"), handled!(ctx.step("c", give_up), "c"))?;
        act(&ctx, "never").await
    };
    let code = move |ctx: Ctx| async move {
        act(&ctx, "a").await?;
        handled!(ctx.scope("part", part), "part").await.map(drop)
    };
    let _host = run(bed, code).await?;
    bed.probe.sees("b").await;
    bed.client.cancel(IT).await?;
    bed.probe.open("b");
    ends(bed, Status::Cancelled, &["b", "abort c", "abort part", "undo b", "undo a"]).await
}

async fn a_cancel_compensates_without_the_workflows_code(bed: &Bed) -> Verdict {
    let old = run(bed, three_and_a_wait).await?;
    bed.rests_at(IT, "go").await?;
    old.shutdown(days(1)).await;
    bed.client.cancel(IT).await?;
    let _host = builder(bed, async |_| panic!("the code is broken")).start().await?;
    ends(bed, Status::Cancelled, &["undo c", "undo b", "undo a"]).await
}

async fn a_cancel_neither_interrupts_a_handler_nor_changes_the_verdict(bed: &Bed) -> Verdict {
    let _host = run(bed, |ctx| three(ctx, "slow")).await?;
    bed.probe.sees("keep slow").await;
    bed.client.cancel(IT).await?;
    bed.probe.open("keep slow");
    ends(bed, Status::Succeeded, &["keep c", "keep slow", "keep a"]).await
}

async fn a_cancel_during_an_early_settlement_runs_each_handler_once(bed: &Bed) -> Verdict {
    let _host = run(bed, async |ctx| three(ctx.clone(), "slow").await.and(ctx.confirm("slow").await)).await?;
    bed.probe.sees("keep slow").await;
    bed.client.cancel(IT).await?;
    bed.probe.open("keep slow");
    ends(bed, Status::Cancelled, &["keep slow", "undo c", "undo a"]).await
}

async fn terminate_runs_no_handler(bed: &Bed) -> Verdict {
    let host = run(bed, three_and_a_wait).await?;
    bed.rests_at(IT, "go").await?;
    bed.client.terminate(IT).await?;
    host.shutdown(days(1)).await;
    assert_eq!(counts(bed).await?, (3, 0));
    ends(bed, Status::Terminated, &[]).await
}

async fn a_handler_that_keeps_failing_suspends_and_resume_goes_on_from_it(bed: &Bed) -> Verdict {
    let _host = run(bed, async |ctx| three(ctx, "bad").await.and(failure())).await?;
    let it = bed.client.handle(flow::<()>(), IT);
    assert_says(suspension(&it).await?, &["compensate handler `undo`", "the bank is shut"]);
    assert_eq!(counts(bed).await?, (2, 1));
    // A cancel does not skip it.
    bed.client.cancel(IT).await?;
    assert_says(suspension(&it).await?, &["the bank is shut"]);
    bed.probe.note("mended");
    bed.client.resume(IT).await?;
    ends(bed, Status::Failed, &["undo c", "mended", "undo bad", "undo a"]).await
}

async fn a_handler_waits_for_its_retry_unloaded(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| ctx.scope("part", async |ctx| three(ctx, "bad").await.and(failure())).await.or(Ok(()));
    let host = start(builder(bed, code).handler_retry(Retry::attempts(2).delay(hours(1)))).await?;
    assert_says(bed.rests_at(IT, "undo").await?.why, &["the bank is shut"]);
    host.unload(IT).await?;
    bed.probe.note("mended");
    bed.clock.advance(hours(2));
    ends(bed, Status::Succeeded, &["undo c", "mended", "undo bad", "undo a"]).await
}

async fn a_handler_that_is_no_longer_registered_is_named(bed: &Bed) -> Verdict {
    let old = run(bed, three_and_a_wait).await?;
    bed.rests_at(IT, "go").await?;
    old.shutdown(days(1)).await;
    let (forgetful, it) = (bed.host(three_and_a_wait).await?, bed.client.handle(flow::<()>(), IT));
    it.signal(GO, 1).await?;
    assert_says(suspension(&it).await?, &["handler `undo` is not registered"]);
    forgetful.shutdown(days(1)).await;
    let _host = builder(bed, three_and_a_wait).start().await?;
    bed.client.resume(IT).await?;
    ends(bed, Status::Failed, &["undo c", "undo b", "undo a"]).await
}

async fn a_step_whose_handler_is_not_registered_does_not_begin(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx| gated_act(&ctx, "a")).await?;
    assert_says(suspension(&it).await?, &["handler `undo` is not registered"]);
    assert!(bed.probe.notes().is_empty());
    Ok(())
}

async fn a_handler_that_is_cut_off_runs_again_and_the_verdict_stands(bed: &Bed) -> Verdict {
    let old = run(bed, async |ctx| three(ctx, "slow").await.and(failure())).await?;
    bed.probe.sees("undo slow").await;
    old.shutdown(secs(0)).await;
    bed.probe.sees("undo slow stopped").await;
    bed.probe.open("undo slow");
    let _host = builder(bed, |ctx| three(ctx, "slow")).start().await?;
    ends(bed, Status::Failed, &["undo c", "undo slow", "undo slow stopped", "undo slow", "undo a"]).await
}
