//! Child workflows, and the commands that reach them through their parents.

use dormouse::store::CommandKind;
use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::rig::*;

cases![
    a_child_starts_once_and_its_result_comes_once_across_reloads,
    many_children_report_to_one_parent,
    a_childs_end_reaches_its_parent_whatever_it_is,
    a_child_whose_id_is_taken_is_an_error_for_its_parent,
    dropping_a_child_cancels_it_unless_it_is_detached,
    a_spawned_child_outlives_its_parent,
    a_cancel_waits_for_the_children_and_passes_the_detached_by,
    a_cancel_reaches_children_that_are_unloaded_or_have_a_command_queued,
    terminate_reaches_a_grandchild_whose_host_is_down,
];

/// Waits for a signal, and fails if it is 0.
const WAITER: Workflow<(), u32> = Workflow::new("waiter");

async fn waiter(ctx: Ctx, (): ()) -> Result<u32> {
    noted(&ctx, "waiter").await?;
    Some(ctx.signal(GO).await?).filter(|data| *data > 0).ok_or_else(|| Error::permanent("zero"))
}

async fn waiters(bed: &Bed) -> Verdict<Host> {
    Ok(bed.builder().register(WAITER, waiter).start().await?)
}

async fn a_child_starts_once_and_its_result_comes_once_across_reloads(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| tokio::try_join!(ctx.signal(GO), ctx.child(WAITER, ()));
    let (_waiters, it) = (waiters(bed).await?, bed.park(code).await?);
    it.signal(GO, 1).await?;
    let host = bed.host(code).await?;
    bed.rests_at(IT, "waiter").await?;
    host.shutdown(days(1)).await;
    let children: Vec<_> = bed.client.list(Filter::default().parent(IT)).try_collect().await?;
    assert_eq!(children.len(), 1);
    bed.client.signal(&children[0], GO, 2).await?;
    let _host = bed.host(code).await?;
    assert_eq!((it.result().await?, bed.probe.count("waiter")), ((1, 2), 1));
    Ok(())
}

async fn many_children_report_to_one_parent(bed: &Bed) -> Verdict {
    const DOUBLE: Workflow<u32, u32> = Workflow::new("double");
    let _doubler = bed.builder().register(DOUBLE, async |_, number| Ok(number * 2)).start().await?;
    let (_host, it) = bed.run(|ctx: Ctx| try_join_all((0..200).map(|number| ctx.child(DOUBLE, number)))).await?;
    assert_eq!(it.result().await?, Vec::from_iter((0..400).step_by(2)));
    Ok(())
}

async fn a_childs_end_reaches_its_parent_whatever_it_is(bed: &Bed) -> Verdict {
    const IDS: [&str; 4] = ["failed", "cancelled", "terminated", "deleted"];
    let code = async |ctx: Ctx| {
        let ends = futures::future::join_all(IDS.map(|id| ctx.child(WAITER, ()).id(id))).await;
        Ok(Vec::from_iter(ends.into_iter().map(refusal).map(|error| (error.kind(), error.to_string()))))
    };
    let (_waiters, (_host, it)) = (waiters(bed).await?, bed.run(code).await?);
    bed.client.signal("failed", GO, 0).await?;
    bed.client.cancel("cancelled").await?;
    bed.client.terminate("terminated").reason("enough").await?;
    bed.client.delete("deleted").await?;
    let expected = [
        (ErrorKind::Failed, "zero"),
        (ErrorKind::Cancelled, "child `cancelled` was cancelled"),
        (ErrorKind::Terminated, "child `terminated` was terminated: enough"),
        (ErrorKind::Terminated, "child `deleted` was terminated: it was deleted"),
    ];
    assert_eq!(it.result().await?, expected.map(|(kind, message)| (kind, message.to_owned())));
    Ok(())
}

async fn a_child_whose_id_is_taken_is_an_error_for_its_parent(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx: Ctx| ctx.child(WAITER, ()).id(IT)).await?;
    assert_says(refusal(it.result().await), &["failed", "already exists"]);
    Ok(())
}

async fn dropping_a_child_cancels_it_unless_it_is_detached(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        tokio::select! {
            data = ctx.child(WAITER, ()).id("attached") => data,
            data = ctx.child(WAITER, ()).id("detached").detached() => data,
            data = ctx.signal(GO) => data,
        }
    };
    let (_waiters, (_host, it)) = (waiters(bed).await?, bed.run(code).await?);
    it.signal(GO, 1).await?;
    it.result().await?;
    bed.reaches("attached", Status::Cancelled).await?;
    bed.client.signal("detached", GO, 2).await?;
    assert_eq!(bed.client.handle(WAITER, "detached").result().await?, 2);
    Ok(())
}

async fn a_spawned_child_outlives_its_parent(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx: Ctx| ctx.child(WAITER, ()).spawn()).await?;
    let child = bed.client.handle(WAITER, it.result().await?);
    let _waiters = waiters(bed).await?;
    child.signal(GO, 2).await?;
    assert_eq!(child.result().await?, 2);
    Ok(())
}

async fn a_cancel_waits_for_the_children_and_passes_the_detached_by(bed: &Bed) -> Verdict {
    const BUSY: Workflow<(), u64> = Workflow::new("busy");
    let _busy = bed.builder().register(BUSY, |ctx, ()| gated(&ctx, "work")).register(WAITER, waiter).start().await?;
    let code = async |ctx: Ctx| {
        tokio::try_join!(ctx.child(BUSY, ()).id("attached"), ctx.child(WAITER, ()).id("detached").detached())
    };
    let (host, it) = bed.run(code).await?;
    bed.probe.sees("work").await;
    bed.client.cancel(IT).reason("no stock").await?;
    bed.until(IT, |it| it.summary.status == Status::Idle && it.why.contains("waits for its children")).await?;
    assert!(host.unload(IT).await?);
    bed.until("attached", |child| child.why.contains("being cancelled")).await?;
    bed.probe.open("work");
    assert_says(refusal(it.result().await), &["was cancelled: no stock"]);
    assert_eq!(bed.status("attached").await?, Status::Cancelled);
    assert!(!bed.rests_at("detached", "go").await?.why.contains("cancel"));
    Ok(())
}

async fn a_cancel_reaches_children_that_are_unloaded_or_have_a_command_queued(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| try_join_all(["plain", "queued"].map(|id| ctx.child(WAITER, ()).id(id)));
    let it = bed.park(code).await?;
    bed.client.resume("queued").queue().await?;
    let locked = bed.store.control().fetch(&[]).await?;
    assert_eq!(locked[0].command.kind, CommandKind::Resume);
    bed.client.cancel(IT).await?;
    let _hosts = (waiters(bed).await?, bed.host(code).await?);
    assert_says(refusal(it.result().await), &["was cancelled"]);
    assert_eq!([bed.status("plain").await?, bed.status("queued").await?], [Status::Cancelled; 2]);
    assert_eq!(bed.probe.count("waiter"), 0);
    Ok(())
}

async fn terminate_reaches_a_grandchild_whose_host_is_down(bed: &Bed) -> Verdict {
    const MIDDLE: Workflow<(), u32> = Workflow::new("middle");
    let other = bed.builder().application("other").register(WAITER, waiter);
    let other = other.register(MIDDLE, |ctx, ()| ctx.child(WAITER, ()).id("grandchild")).start().await?;
    let _run = bed.run(|ctx: Ctx| ctx.child(MIDDLE, ()).id("child")).await?;
    bed.rests_at("grandchild", "go").await?;
    other.shutdown(days(1)).await;
    bed.client.terminate(IT).await?;
    for id in [IT, "child", "grandchild"] {
        assert_eq!(bed.status(id).await?, Status::Terminated, "{id}");
    }
    assert!(bed.client.command_queue().try_next().await?.is_none());
    assert!(bed.client.command_errors().try_next().await?.is_none());
    Ok(())
}
