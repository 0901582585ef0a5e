//! What becomes of a step's error.

use dormouse::ctx::StepCall;
use dormouse::store::Wait;

use crate::rig::*;

cases![
    retries_back_off_and_their_count_outlives_the_host,
    a_long_delay_unloads_the_instance,
    running_out_of_attempts_suspends_and_resume_gives_a_fresh_budget,
    a_permanent_error_goes_to_the_workflow_and_is_the_same_on_replay,
    a_policy_can_hand_the_last_error_to_the_workflow,
    an_attempt_is_stopped_at_its_timeout,
    an_error_can_ask_for_its_own_delay,
    a_workflow_that_returns_an_error_fails_with_its_causes,
];

/// Fails until its attempt is `lucky`.
fn flaky(ctx: &Ctx, lucky: u64) -> StepCall<u64> {
    ctx.step("call", move |step| async move {
        step.app().note("call");
        if step.attempt() < lucky { Err(Error::new(format!("busy {}", step.attempt()))) } else { Ok(step.attempt()) }
    })
}

/// Waits for the retry after this many failures, and says how far off it is.
async fn next_retry(bed: &Bed, after: u32) -> Verdict<std::time::Duration> {
    let due = |waits: &[Wait]| match waits {
        [Wait::Retry { failures, at, .. }] if *failures == after => Some(*at),
        _ => None,
    };
    let details = bed.until(IT, |it| due(&it.waits.listed).is_some()).await?;
    Ok(due(&details.waits.listed).expect("the wait ended on it").since(bed.clock.now()))
}

async fn retries_back_off_and_their_count_outlives_the_host(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| flaky(&ctx, 4).retry(Retry::attempts(4).delay(secs(8)));
    let it = bed.park(code).await?;
    for (failures, least) in [(1, 8), (2, 16), (3, 32)] {
        let host = bed.host(code).await?;
        let delay = next_retry(bed, failures).await?;
        assert!((secs(least)..=secs(least / 4 * 5)).contains(&delay), "{delay:?} after {failures}");
        assert_eq!(bed.probe.count("call"), failures as usize);
        host.shutdown(days(1)).await;
        bed.clock.advance(delay);
    }
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, 4);
    Ok(())
}

async fn a_long_delay_unloads_the_instance(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx, ()| flaky(&ctx, 2).retry(Retry::attempts(2).delay(hours(1)));
    let _host = bed.builder().unload_after(secs(0)).register(flow(), code).start().await?;
    let it = bed.client.start(flow::<u64>(), IT, ()).await?;
    let delay = next_retry(bed, 1).await?;
    assert_says(bed.unheld(IT).await?.why, &["a retry of step `call`", "busy 1"]);
    bed.clock.advance(delay);
    assert_eq!(it.result().await?, 2);
    Ok(())
}

async fn running_out_of_attempts_suspends_and_resume_gives_a_fresh_budget(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        noted(&ctx, "before").await?;
        flaky(&ctx, 8).retry(Retry::attempts(3).delay(secs(0))).await
    };
    let (_host, it) = bed.run(code).await?;
    for last in ["busy 3", "busy 6"] {
        assert_says(suspension(&it).await?, &["step `call` failed all 3 attempts", last]);
        let summary = it.describe().await?.summary;
        assert_eq!((summary.step.as_deref(), summary.error.as_deref()), (Some("call"), Some(last)));
        bed.client.resume(IT).await?;
    }
    assert_eq!((it.result().await?, bed.probe.count("before")), (8, 1));
    Ok(())
}

async fn a_permanent_error_goes_to_the_workflow_and_is_the_same_on_replay(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let charge = ctx.step("charge", |step| async move {
            step.app().note("charge");
            Err::<(), _>(Error::permanent("declined").with_data(&51))
        });
        let error = refusal(charge.await);
        ctx.signal(GO).await?;
        Ok((error.to_string(), error.step().map(str::to_owned), error.data::<u32>()))
    };
    let it = bed.park(code).await?;
    it.signal(GO, 1).await?;
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, ("declined".into(), Some("charge".into()), Some(51)));
    assert_eq!(bed.probe.count("charge"), 1);
    Ok(())
}

async fn a_policy_can_hand_the_last_error_to_the_workflow(bed: &Bed) -> Verdict {
    let policy = Retry::attempts(2).delay(secs(0)).then_fail();
    let (_host, it) =
        bed.run(move |ctx| async move { Ok(refusal(flaky(&ctx, 9).retry(policy).await).to_string()) }).await?;
    assert_eq!(it.result().await?, "busy 2");
    Ok(())
}

async fn an_attempt_is_stopped_at_its_timeout(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let policy = Retry::attempts(2).delay(secs(0)).then_fail();
        Ok(refusal(gated(&ctx, "slow").timeout(secs(30)).retry(policy).await).kind())
    };
    let (_host, it) = bed.run(code).await?;
    for attempt in 1..=2 {
        bed.probe.sees_times("slow", attempt).await;
        bed.clock.advance(secs(30));
    }
    assert_eq!((it.result().await?, bed.probe.count("slow stopped")), (ErrorKind::TimedOut, 2));
    Ok(())
}

async fn an_error_can_ask_for_its_own_delay(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| ctx.step("call", |_| async { Err::<(), _>(Error::new("slow down").retry_after(minutes(7))) });
    let _run = bed.run(code).await?;
    assert_eq!(next_retry(bed, 1).await?, minutes(7));
    Ok(())
}

async fn a_workflow_that_returns_an_error_fails_with_its_causes(bed: &Bed) -> Verdict {
    let code = async |_: Ctx| Ok(anyhow::Context::context("x".parse::<u32>(), "no quantity")?);
    let (_host, it) = bed.run(code).await?;
    for it in [it.clone(), it] {
        let ClientError::Failed { error, .. } = refusal(it.result().await) else { anyhow::bail!("it did not fail") };
        assert_eq!(error.message(), "no quantity: invalid digit found in string");
    }
    assert_eq!(bed.status(IT).await?, Status::Failed);
    Ok(())
}
