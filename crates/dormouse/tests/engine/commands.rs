//! Each command, on instances in each state, held and unheld.

use dormouse::client::Action;
use dormouse::store::{CommandKind, Target};
use futures::{TryStreamExt, stream};

use crate::rig::*;

cases![
    suspend_records_the_running_step_and_starts_no_other,
    a_resume_that_overtakes_the_draining_still_goes_on,
    a_second_suspend_replaces_the_reason,
    resume_brings_due_timers_and_kept_signals,
    resuming_an_instance_that_is_not_suspended_does_nothing,
    a_running_step_sees_the_cancel_and_the_next_never_starts,
    a_step_that_fails_because_of_the_cancel_does_not_hold_it_up,
    a_cancel_outlives_the_host_that_heard_it,
    a_cancel_with_no_host_is_stored_and_runs_no_step,
    cancel_and_terminate_work_on_a_suspended_instance_with_broken_code,
    terminate_stops_a_running_step_at_once,
    terminate_needs_no_host,
    a_command_from_another_process_reaches_the_holder,
    every_command_is_refused_for_a_completed_instance,
    delete_stops_a_running_step_and_frees_the_id,
    a_sender_learns_that_its_command_was_replaced,
    a_bulk_command_goes_on_past_refusals,
];

async fn two_steps(ctx: Ctx) -> Result<u64> {
    gated(&ctx, "first").await?;
    noted(&ctx, "second").await
}

async fn in_first_step(bed: &Bed) -> Verdict<(Host, Handle<u64>)> {
    let run = bed.run(two_steps).await?;
    bed.probe.sees("first").await;
    Ok(run)
}

async fn suspend_records_the_running_step_and_starts_no_other(bed: &Bed) -> Verdict {
    let (_host, it) = in_first_step(bed).await?;
    bed.client.suspend(IT).reason("audit").sender("alice").await?;
    assert!(it.describe().await?.holder.is_some());
    bed.probe.open("first");
    assert_eq!(bed.unheld(IT).await?.reason.as_deref(), Some("audit"));
    assert_eq!(bed.history(IT).await?[2..], ["command suspend applied", "step first succeeded"]);
    bed.client.resume(IT).await?;
    it.result().await?;
    assert_eq!(bed.probe.notes(), ["first", "open first", "second"]);
    Ok(())
}

async fn a_resume_that_overtakes_the_draining_still_goes_on(bed: &Bed) -> Verdict {
    let (_host, it) = in_first_step(bed).await?;
    bed.client.suspend(IT).await?;
    bed.client.resume(IT).await?;
    bed.probe.open("first");
    it.result().await?;
    assert_eq!(bed.probe.notes(), ["first", "open first", "second"]);
    Ok(())
}

async fn a_second_suspend_replaces_the_reason(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx: Ctx| ctx.signal(GO)).await?;
    for reason in ["audit", "fraud"] {
        bed.client.suspend(IT).reason(reason).await?;
        assert_eq!(suspension(&it).await?, reason);
        bed.unheld(IT).await?;
    }
    Ok(())
}

async fn resume_brings_due_timers_and_kept_signals(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| tokio::try_join!(ctx.signal(GO), ctx.sleep(hours(1)));
    let it = bed.park(code).await?;
    bed.client.suspend(IT).await?;
    let _host = bed.host(code).await?;
    it.signal(GO, 7).await?;
    bed.clock.advance(hours(2));
    assert_eq!(it.describe().await?.unread_signals, 1);
    bed.client.resume(IT).await?;
    assert_eq!(it.result().await?, (7, ()));
    Ok(())
}

async fn resuming_an_instance_that_is_not_suspended_does_nothing(bed: &Bed) -> Verdict {
    let (_host, it) = in_first_step(bed).await?;
    let history = bed.history(IT).await?;
    bed.client.resume(IT).await?;
    assert_eq!(bed.history(IT).await?, history);
    bed.probe.open("first");
    assert_eq!((it.result().await?, bed.probe.count("first")), (1, 1));
    Ok(())
}

async fn a_running_step_sees_the_cancel_and_the_next_never_starts(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let watchful = ctx.step("first", |step| async move {
            step.app().note(format!("cancelled: {}", step.is_cancelled()));
            step.cancelled().await;
            step.app().pass(&format!("cancelled: {}", step.is_cancelled())).await;
            Ok(())
        });
        watchful.await?;
        noted(&ctx, "second").await
    };
    let (_host, it) = bed.run(code).await?;
    bed.probe.sees("cancelled: false").await;
    bed.client.cancel(IT).reason("no stock").await?;
    bed.probe.sees("cancelled: true").await;
    assert_says(it.describe().await?.why, &["being cancelled", "step `first`"]);
    bed.probe.open("cancelled: true");
    assert_says(refusal(it.result().await), &["was cancelled: no stock"]);
    assert!(bed.history(IT).await?.contains(&"step first succeeded".into()));
    assert_eq!(bed.probe.count("second"), 0);
    Ok(())
}

async fn a_step_that_fails_because_of_the_cancel_does_not_hold_it_up(bed: &Bed) -> Verdict {
    let body = async |step: dormouse::Step<Probe>| {
        step.app().note("work");
        step.cancelled().await;
        Err::<(), _>(Error::new("told to stop"))
    };
    let code = move |ctx: Ctx| async move {
        tokio::try_join!(ctx.step("retried", body), ctx.step("spent", body).retry(Retry::attempts(1)))
    };
    let (_host, it) = bed.run(code).await?;
    bed.probe.sees_times("work", 2).await;
    bed.client.cancel(IT).await?;
    assert_says(refusal(it.result().await), &["was cancelled"]);
    assert_eq!(bed.probe.count("work"), 2);
    Ok(())
}

async fn a_cancel_outlives_the_host_that_heard_it(bed: &Bed) -> Verdict {
    let (host, it) = in_first_step(bed).await?;
    bed.client.cancel(IT).await?;
    host.shutdown(secs(0)).await;
    let _host = bed.host(two_steps).await?;
    assert_says(refusal(it.result().await), &["was cancelled"]);
    assert_eq!((bed.probe.count("first"), bed.probe.count("second")), (1, 0));
    Ok(())
}

async fn a_cancel_with_no_host_is_stored_and_runs_no_step(bed: &Bed) -> Verdict {
    bed.host(two_steps).await?.shutdown(days(1)).await;
    let it = bed.client.start(flow::<u64>(), IT, ()).await?;
    bed.client.cancel(IT).await?;
    assert_says(it.describe().await?.why, &["being cancelled", "no running host"]);
    let _host = bed.host(two_steps).await?;
    assert_says(refusal(it.result().await), &["was cancelled"]);
    assert_eq!(bed.probe.count("first"), 0);
    Ok(())
}

async fn cancel_and_terminate_work_on_a_suspended_instance_with_broken_code(bed: &Bed) -> Verdict {
    let host = bed.host(async |_: Ctx| -> Result<()> { panic!("a deliberate panic") }).await?;
    for id in ["cancelled", "terminated"] {
        suspension(&host.client().start(flow::<()>(), id, ()).await?).await?;
    }
    bed.client.cancel("cancelled").await?;
    bed.client.terminate("terminated").await?;
    assert_eq!(bed.status("terminated").await?, Status::Terminated);
    bed.reaches("cancelled", Status::Cancelled).await.map(drop)
}

async fn terminate_stops_a_running_step_at_once(bed: &Bed) -> Verdict {
    let (host, it) = in_first_step(bed).await?;
    host.client().terminate(IT).reason("fraud").await?;
    assert_eq!(bed.status(IT).await?, Status::Terminated);
    assert_says(refusal(it.result().await), &["was terminated: fraud"]);
    bed.probe.sees("first stopped").await;
    host.shutdown(days(1)).await;
    assert_eq!(bed.probe.count("second"), 0);
    Ok(())
}

async fn terminate_needs_no_host(bed: &Bed) -> Verdict {
    let it = bed.park(|ctx: Ctx| ctx.signal(GO)).await?;
    bed.client.terminate(IT).reason("its code is gone").await?;
    assert_says(refusal(it.result().await), &["was terminated: its code is gone"]);
    Ok(())
}

async fn a_command_from_another_process_reaches_the_holder(bed: &Bed) -> Verdict {
    let (_host, it) = in_first_step(bed).await?;
    Client::new(&bed.open(|_| {}).await?.0).terminate(IT).queue().await?;
    bed.clock.advance(millis(500));
    assert_says(refusal(it.result().await), &["was terminated"]);
    bed.probe.sees("first stopped").await;
    Ok(())
}

async fn every_command_is_refused_for_a_completed_instance(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(async |_: Ctx| Ok(())).await?;
    it.result().await?;
    let client = &bed.client;
    for command in [client.suspend(IT), client.resume(IT), client.cancel(IT), client.terminate(IT)] {
        assert_says(refusal(command.await), &["already ended", "succeeded"]);
    }
    Ok(())
}

async fn delete_stops_a_running_step_and_frees_the_id(bed: &Bed) -> Verdict {
    let (host, old) = in_first_step(bed).await?;
    bed.client.delete(IT).await?;
    bed.probe.sees("first stopped").await;
    bed.probe.open("first");
    host.client().start(flow::<u64>(), IT, ()).await?.result().await?;
    assert!(refusal(old.result().await).is_not_found(), "a handle names one instance for good");
    assert_eq!(bed.probe.count("second"), 1);
    Ok(())
}

async fn a_sender_learns_that_its_command_was_replaced(bed: &Bed) -> Verdict {
    bed.park(|ctx: Ctx| ctx.signal(GO)).await?;
    // Nobody can reach this holder, so its commands stay in the queue.
    let _holder = bed.seize(IT).await?;
    let replace = async {
        eventually(async || Ok(bed.client.command_queue().try_next().await?.is_some())).await?;
        anyhow::Ok(bed.client.cancel(IT).queue().await?)
    };
    let (suspended, replaced) = tokio::join!(bed.client.suspend(IT).into_future(), replace);
    assert!(matches!(refusal(suspended), ClientError::CommandReplaced { command: CommandKind::Suspend, .. }));
    replaced
}

async fn a_bulk_command_goes_on_past_refusals(bed: &Bed) -> Verdict {
    let host = bed.host(|ctx: Ctx| ctx.signal(GO)).await?;
    let ids = Vec::from_iter((0..30).map(|number| format!("i{number}")));
    futures::future::try_join_all(ids[1..].iter().map(|id| host.client().start(flow::<u32>(), id, ()).into_future()))
        .await?;
    let (targets, mut refused) = (stream::iter(ids.iter().map(|id| anyhow::Ok(Target::from(id)))), Vec::new());
    let report = |target: Target, result: Result<_, _>| refused.extend(result.is_err().then_some(target.id));
    bed.client.steer_all(&Action::Command(CommandKind::Suspend.into()), targets, report).await?;
    assert_eq!(refused, ["i0"]);
    assert_eq!(bed.client.count(&Filter::default().status([Status::Suspended])).await?, 29);
    Ok(())
}
