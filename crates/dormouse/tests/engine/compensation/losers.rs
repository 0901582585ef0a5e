//! What workflow code drops is undone, whatever the verdict.

use super::*;

cases![
    an_unfinished_loser_is_aborted_once_its_body_has_stopped,
    a_finished_loser_is_compensated,
    a_loser_that_finishes_as_it_is_dropped_is_compensated,
    a_loser_that_ends_while_its_host_drains_is_undone_by_the_next,
    a_cancel_whose_last_step_fails_while_its_host_drains_is_finished_by_the_next,
    a_loser_that_never_began_has_nothing_to_undo,
    a_dropped_scope_is_undone_from_the_inside,
];

const STOP: Signal<()> = Signal::new("stop");
const NEIGHBOUR: &str = "neighbour";

/// Drops `loser` at [`STOP`], and then waits for [`GO`].
async fn race(ctx: &Ctx, loser: impl Future) -> Result<()> {
    tokio::select! {
        _ = loser => {}
        stop = ctx.signal(STOP) => stop?,
    }
    ctx.signal(GO).await.map(drop)
}

async fn an_unfinished_loser_is_aborted_once_its_body_has_stopped(bed: &Bed) -> Verdict {
    let host = run(bed, async |ctx| race(&ctx, gated_act(&ctx, "a")).await).await?;
    bed.probe.sees("a").await;
    bed.client.signal(IT, STOP, ()).await?;
    reload(bed, &host).await?;
    ends(bed, Status::Succeeded, &["a", "a stopped", "abort a"]).await
}

async fn a_finished_loser_is_compensated(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let mut loser = act(&ctx, "a");
        assert!(futures::poll!(&mut loser).is_pending());
        ctx.signal(GO).await?;
        drop(loser);
        act(&ctx, "b").await.map(drop)
    };
    let host = run(bed, code).await?;
    reload(bed, &host).await?;
    ends(bed, Status::Succeeded, &["undo a", "keep b"]).await
}

/// Its step blocks, so it cannot be stopped before it has finished.
async fn race_a_blocked_step(ctx: Ctx) -> Result<()> {
    let body = async |step: Step<Probe>| {
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(step.app().pass("a")));
        Ok("a".to_owned())
    };
    if *ctx.id() == NEIGHBOUR {
        return ctx.signal(GO).await.map(drop);
    }
    race(&ctx, handled!(ctx.step("a", body), "a")).await
}

async fn drop_a_blocked_step(bed: &Bed) -> Verdict<Host> {
    let host = run(bed, race_a_blocked_step).await?;
    bed.probe.sees("a").await;
    bed.client.signal(IT, STOP, ()).await?;
    bed.until(IT, |it| it.waits.handlers.open == 1).await?;
    Ok(host)
}

/// Has the host begin to drain, and only then lets the step end. An idle neighbour's unloading shows that it has begun.
async fn drain_and_then_open(bed: &Bed, host: Host, gate: &str) -> Verdict {
    host.client().start(flow::<()>(), NEIGHBOUR, ()).await?;
    bed.rests_at(NEIGHBOUR, "go").await?;
    let open = async { bed.unheld(NEIGHBOUR).await.map(|_| bed.probe.open(gate)) };
    tokio::join!(host.shutdown(days(1)), open).1
}

async fn a_loser_that_finishes_as_it_is_dropped_is_compensated(bed: &Bed) -> Verdict {
    let host = drop_a_blocked_step(bed).await?;
    bed.probe.open("a");
    reload(bed, &host).await?;
    ends(bed, Status::Succeeded, &["a", "undo a"]).await
}

async fn a_loser_that_ends_while_its_host_drains_is_undone_by_the_next(bed: &Bed) -> Verdict {
    let host = drop_a_blocked_step(bed).await?;
    drain_and_then_open(bed, host, "a").await?;
    let _next = builder(bed, race_a_blocked_step).start().await?;
    bed.probe.sees("undo a").await;
    Ok(())
}

async fn a_cancel_whose_last_step_fails_while_its_host_drains_is_finished_by_the_next(bed: &Bed) -> Verdict {
    let body = async |step: Step<Probe>| {
        step.app().note("begun");
        step.cancelled().await;
        step.app().pass("a").await;
        Err::<String, _>(Error::new("it gave up"))
    };
    let code = move |ctx: Ctx| async move {
        if *ctx.id() == NEIGHBOUR {
            return ctx.signal(GO).await.map(drop);
        }
        handled!(ctx.step("a", body), "a").await.map(drop)
    };
    let host = run(bed, code).await?;
    bed.probe.sees("begun").await;
    bed.client.cancel(IT).await?;
    bed.probe.sees("a").await;
    drain_and_then_open(bed, host, "a").await?;
    let _next = builder(bed, code).start().await?;
    ends(bed, Status::Cancelled, &["begun", "a", "abort a"]).await
}

async fn a_loser_that_never_began_has_nothing_to_undo(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        tokio::select! {
            biased;
            _ = gated_act(&ctx, "a") => Ok(()),
            now = ctx.now() => now.map(drop),
        }
    };
    let _host = run(bed, code).await?;
    ends(bed, Status::Succeeded, &[]).await
}

async fn a_dropped_scope_is_undone_from_the_inside(bed: &Bed) -> Verdict {
    let part = async |ctx: Ctx| act(&ctx, "b").await.and(gated_act(&ctx, "c").await);
    let code = move |ctx: Ctx| async move {
        act(&ctx, "a").await?;
        race(&ctx, handled!(ctx.scope("part", part), "part")).await
    };
    let host = run(bed, code).await?;
    bed.probe.sees("c").await;
    bed.client.signal(IT, STOP, ()).await?;
    reload(bed, &host).await?;
    ends(bed, Status::Succeeded, &["c", "c stopped", "abort c", "abort part", "undo b", "keep a"]).await
}
