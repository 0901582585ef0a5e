//! Changing code under running instances: versions, patches and the dry run.

use std::ops::ControlFlow::{Break, Continue};

use crate::rig::*;

cases![
    versions_run_side_by_side_and_an_instance_stays_on_its_own,
    a_patch_is_false_for_an_instance_that_went_past_it_and_true_for_the_rest,
    a_patch_takes_hold_in_the_next_round_of_a_loop,
    an_old_host_leaves_a_patched_instance_to_a_newer_one,
    an_old_host_leaves_a_fork_that_has_kept_only_a_patch,
    a_dry_run_lists_what_does_not_fit_and_changes_nothing,
    a_dry_run_finds_a_version_or_an_open_handler_that_the_code_has_lost,
    registering_a_version_twice_is_refused,
];

async fn versions_run_side_by_side_and_an_instance_stays_on_its_own(bed: &Bed) -> Verdict {
    let version = |number| Workflow::<(), u32>::versioned("flow", number);
    let times = |factor: u32| move |ctx: Ctx, ()| async move { Ok(ctx.signal(GO).await? * factor) };
    let old = bed.builder().register(version(1), times(1)).start().await?;
    let first = bed.client.start(Workflow::<(), u32>::named("flow", None), "first", ()).await?;
    old.shutdown(days(1)).await;
    let _new = bed.builder().register(version(2), times(10)).start().await?;
    let second = bed.client.start(Workflow::<(), u32>::named("flow", None), "second", ()).await?;
    first.signal(GO, 1).await?;
    second.signal(GO, 1).await?;
    assert_eq!(second.result().await?, 10);
    assert_says(first.describe().await?.why, &["no running host offers"]);
    let _both = bed.builder().register(version(2), times(10)).register(version(1), times(1)).start().await?;
    assert_eq!(first.result().await?, 1);
    Ok(())
}

async fn before(ctx: Ctx) -> Result<bool> {
    noted(&ctx, "charge").await?;
    ctx.signal(GO).await?;
    ctx.signal(GO).await.map(|_| false)
}

async fn after(ctx: Ctx) -> Result<bool> {
    if ctx.patch("fraud-check") {
        noted(&ctx, "check").await?;
    }
    before(ctx.clone()).await?;
    Ok(ctx.patch("fraud-check"))
}

async fn a_patch_is_false_for_an_instance_that_went_past_it_and_true_for_the_rest(bed: &Bed) -> Verdict {
    let old = bed.park(before).await?;
    let host = bed.host(after).await?;
    let new = host.client().start(flow(), "new", ()).await?;
    for (it, expected) in [(old, false), (new, true)] {
        it.signal(GO, 1).await?;
        bed.until(it.id(), |it| it.unread_signals == 0).await?;
        assert!(host.unload(it.id()).await?);
        it.signal(GO, 2).await?;
        assert_eq!(it.result().await?, expected);
    }
    assert_eq!(bed.probe.count("check"), 1);
    Ok(())
}

async fn a_patch_takes_hold_in_the_next_round_of_a_loop(bed: &Bed) -> Verdict {
    let with = |is_patched: bool| {
        let round = move |ctx: Ctx, mut answers: Vec<bool>| async move {
            answers.push(is_patched && ctx.patch("new"));
            ctx.signal(GO).await?;
            Ok(if answers.len() < 2 { Continue(answers) } else { Break(answers) })
        };
        move |ctx: Ctx| ctx.repeat("round", Vec::new(), round)
    };
    let it = bed.park(with(false)).await?;
    it.signal(GO, 1).await?;
    it.signal(GO, 2).await?;
    let _host = bed.host(with(true)).await?;
    assert_eq!(it.result().await?, [false, true]);
    Ok(())
}

async fn an_old_host_leaves_a_patched_instance_to_a_newer_one(bed: &Bed) -> Verdict {
    let it = bed.park(after).await?;
    it.signal(GO, 1).await?;
    it.signal(GO, 2).await?;
    let _old = bed.host(before).await?;
    bed.until(IT, |it| it.why.contains("a host whose code knows patch `fraud-check`")).await?;
    let _new = bed.host(after).await?;
    assert!(it.result().await?);
    assert_eq!(bed.probe.notes(), ["check", "charge"]);
    Ok(())
}

async fn an_old_host_leaves_a_fork_that_has_kept_only_a_patch(bed: &Bed) -> Verdict {
    let patched = async |ctx: Ctx| {
        noted(&ctx, if ctx.patch("fraud-check") { "check" } else { "charge" }).await?;
        Err::<(), _>(Error::permanent("declined"))
    };
    let (new, _) = bed.run(patched).await?;
    bed.reaches(IT, Status::Failed).await?;
    new.shutdown(days(1)).await;
    bed.client.fork(IT, "check", "fork").await?;
    let _old = bed.host(|ctx: Ctx| noted(&ctx, "charge")).await?;
    let fork = bed.until("fork", |it| it.why.contains("knows patch") || it.summary.status.is_completed()).await?;
    assert_says(fork.why, &["a host whose code knows patch `fraud-check`"]);
    let _new = bed.host(patched).await?;
    bed.reaches("fork", Status::Failed).await?;
    assert_eq!(bed.probe.notes(), ["check", "check"]);
    Ok(())
}

async fn a_dry_run_lists_what_does_not_fit_and_changes_nothing(bed: &Bed) -> Verdict {
    let it = bed.park(after).await?;
    bed.client.start(flow::<bool>(), "unbegun", ()).await?;
    let (commits, details) = (bed.line.commits(), it.describe().await?);
    assert_eq!(bed.builder().register(flow(), |ctx, ()| after(ctx)).dry_run().await?, []);
    let lacking = bed.builder().register(flow(), |ctx, ()| before(ctx)).dry_run().await?;
    let changed = |ctx: Ctx, ()| noted(&ctx, if ctx.patch("fraud-check") { "screen" } else { "charge" });
    let changed = bed.builder().register(flow(), changed).dry_run().await?;
    for (found, says) in [(lacking, "patch `fraud-check`"), (changed, "waits for step `screen`")] {
        assert_eq!(Vec::from_iter(found.iter().map(|found| found.id.as_str())), [IT]);
        assert_says(&found[0].reason, &[says]);
    }
    assert_eq!((bed.line.commits(), it.describe().await?), (commits, details));
    assert_eq!(bed.probe.notes(), ["check", "charge"]);
    Ok(())
}

async fn a_dry_run_finds_a_version_or_an_open_handler_that_the_code_has_lost(bed: &Bed) -> Verdict {
    const UNDO: dormouse::Handler<()> = dormouse::Handler::new("undo");
    let code = async |ctx: Ctx, ()| {
        ctx.step("charge", |_| async { Ok(()) }).compensate(UNDO).await?;
        ctx.signal(GO).await
    };
    let whole = || bed.builder().register(flow(), code).handler(UNDO, async |_, ()| Ok(()));
    let host = whole().start().await?;
    host.client().start(flow::<u32>(), IT, ()).await?;
    bed.rests_at(IT, "go").await?;
    assert_eq!(whole().dry_run().await?, []);
    let no_handler = bed.builder().register(flow(), code).dry_run().await?;
    assert_says(&no_handler[0].reason, &["handler `undo` is not registered"]);
    let no_version = bed.builder().register(Workflow::versioned("flow", 2), code).dry_run().await?;
    assert_says(&no_version[0].reason, &["on version 1"]);
    Ok(())
}

async fn registering_a_version_twice_is_refused(bed: &Bed) -> Verdict {
    let twice = bed.builder().register(flow(), |ctx, ()| before(ctx)).register(flow(), |ctx, ()| after(ctx));
    assert_says(refusal(twice.start().await), &["registered twice"]);
    Ok(())
}
