//! Unloading, making room and stopping.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::future::try_join_all;

use crate::rig::*;

cases![
    an_idle_instance_is_saved_at_once_and_unloaded_only_later,
    a_policy_decides_for_each_instance_when_it_is_unloaded,
    an_unload_on_request_waits_for_the_running_step_and_drops_nothing,
    idle_instances_make_room_at_the_limit_of_residents,
    no_more_run_at_once_than_the_limit_of_residents,
    a_graceful_stop_records_the_running_step_and_hands_over_at_once,
    a_stop_cuts_off_a_step_that_outlasts_its_grace,
    a_draining_instance_can_be_terminated,
    a_hosts_client_still_starts_instances_after_the_host_has_stopped,
    a_managed_host_is_not_idle_before_it_has_looked_for_work,
];

async fn a_managed_host_is_not_idle_before_it_has_looked_for_work(bed: &Bed) -> Verdict {
    use dormouse::managed::{Link, Terms, ToHost, ToService};

    let code = |ctx: Ctx| noted(&ctx, "work");
    bed.host(code).await?.shutdown(days(1)).await;
    bed.client.start(flow::<u64>(), IT, ()).await?;
    let service = bed.store.instances().register(dormouse::store::Registration::new(Vec::new(), drop)).await?;
    let (near, far) = tokio::io::duplex(1 << 16);
    let (mut link, name) = (Link::<_, ToHost, ToService>::new(near), || "tests".into());
    let terms =
        Terms { site: name(), application: name(), idle: Some(secs(0)), stop_timeout: days(1), service: service.id() };
    link.send(ToHost::Welcome(terms)).await?;
    bed.line.slow_searches(millis(50));
    let _host = bed.builder().register(flow(), move |ctx, ()| code(ctx)).start_managed(far).await?;
    while !matches!(link.receive().await, None | Some(ToService::Stopped { .. })) {}
    assert_eq!(bed.status(IT).await?, Status::Succeeded);
    Ok(())
}

async fn an_idle_instance_is_saved_at_once_and_unloaded_only_later(bed: &Bed) -> Verdict {
    let (host, it) = bed.run(|ctx: Ctx| ctx.signal(GO)).await?;
    bed.reaches(IT, Status::Idle).await?;
    bed.clock.advance(secs(4));
    // The command's own save would come after an unload.
    bed.client.resume(IT).await?;
    assert!(it.describe().await?.holder.is_some());
    eventually(async || {
        bed.clock.advance(secs(5));
        Ok(host.residents() == 0)
    })
    .await?;
    assert_eq!(bed.unheld(IT).await?.summary.status, Status::Idle);
    assert!(!host.unload(IT).await?);
    Ok(())
}

async fn a_policy_decides_for_each_instance_when_it_is_unloaded(bed: &Bed) -> Verdict {
    const NAP: Workflow<u64, ()> = Workflow::new("nap");
    let builder = bed.builder().unload_policy(|idle| idle.wakes_in.filter(|soon| *soon < hours(1)).unwrap_or_default());
    let host = builder.register(NAP, |ctx, span| ctx.sleep(minutes(span))).start().await?;
    host.client().start(NAP, "soon", 1).await?;
    host.client().start(NAP, "late", 600).await?;
    bed.unheld("late").await?;
    assert!(host.unload("soon").await?);
    Ok(())
}

async fn an_unload_on_request_waits_for_the_running_step_and_drops_nothing(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        tokio::try_join!(
            gated(&ctx, "work"),
            ctx.signal(GO),
            ctx.child(Workflow::<(), ()>::new("other"), ()).id("child")
        )
    };
    let (host, it) = bed.run(code).await?;
    bed.probe.sees("work").await;
    let finish = async {
        it.signal(GO, 1).await?;
        bed.probe.open("work");
        Ok(())
    };
    assert!(tokio::try_join!(async { anyhow::Ok(host.unload(IT).await?) }, finish)?.0);
    bed.rests_at(IT, "other").await?;
    assert_eq!(bed.probe.notes(), ["work", "open work"]);
    assert!(!bed.client.describe("child").await?.why.contains("cancel"));
    Ok(())
}

async fn idle_instances_make_room_at_the_limit_of_residents(bed: &Bed) -> Verdict {
    const TREE: Workflow<u32, u32> = Workflow::new("tree");
    let tree = async |ctx: Ctx, depth: u32| match depth {
        0 => Ok(1),
        _ => Ok(try_join_all([0; 3].map(|_| ctx.child(TREE, depth - 1))).await?.iter().sum()),
    };
    let host = bed.builder().max_residents(1).register(TREE, tree).start().await?;
    assert_eq!(host.client().start(TREE, IT, 2).await?.result().await?, 9);
    Ok(())
}

async fn no_more_run_at_once_than_the_limit_of_residents(bed: &Bed) -> Verdict {
    let (running, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counters = (running, most.clone());
    let body = move |step: dormouse::Step<Probe>| {
        let (running, most) = counters.clone();
        async move {
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            step.app().pass("work").await;
            running.fetch_sub(1, SeqCst);
            Ok(())
        }
    };
    let host =
        bed.builder().max_residents(3).register(flow(), move |ctx, ()| ctx.step("work", body.clone())).start().await?;
    let all =
        try_join_all((0..20).map(|n| host.client().start(flow::<()>(), format!("i{n}"), ()).into_future())).await?;
    bed.probe.sees_times("work", 3).await;
    bed.probe.open("work");
    try_join_all(all.iter().map(Handle::result)).await?;
    assert_eq!(most.load(SeqCst), 3);
    Ok(())
}

async fn two_steps(ctx: Ctx) -> Result<(u64, u64)> {
    Ok((gated(&ctx, "first").await?, noted(&ctx, "second").at_most_once().await?))
}

/// Begins a graceful stop, and returns once the host takes no more work.
async fn begin_stop(bed: &Bed, host: Host) -> Verdict<tokio::task::JoinHandle<()>> {
    let idle = Workflow::<(), u32>::new("idle");
    host.client().start(idle, "idle", ()).await?;
    let stopping = tokio::spawn(host.shutdown(days(1)));
    // Every resident is told together, and an idle one leaves at once.
    bed.unheld("idle").await?;
    Ok(stopping)
}

async fn in_first_step(bed: &Bed) -> Verdict<(Host, Handle<(u64, u64)>)> {
    let builder = bed.builder().register(Workflow::new("idle"), |ctx, ()| ctx.signal(GO));
    let host = builder.register(flow(), |ctx, ()| two_steps(ctx)).start().await?;
    let it = host.client().start(flow(), IT, ()).await?;
    bed.probe.sees("first").await;
    Ok((host, it))
}

async fn a_graceful_stop_records_the_running_step_and_hands_over_at_once(bed: &Bed) -> Verdict {
    let (host, it) = in_first_step(bed).await?;
    let stopping = begin_stop(bed, host).await?;
    bed.probe.open("first");
    stopping.await?;
    assert_eq!(bed.probe.notes(), ["first", "open first"]);
    assert_eq!(bed.client.hosts().await?, []);
    let _host = bed.host(two_steps).await?;
    assert_eq!(it.result().await?, (1, 1));
    Ok(())
}

async fn a_stop_cuts_off_a_step_that_outlasts_its_grace(bed: &Bed) -> Verdict {
    let (host, it) = in_first_step(bed).await?;
    host.shutdown(millis(10)).await;
    bed.probe.sees("first stopped").await;
    let details = it.describe().await?;
    assert_eq!((details.summary.status, details.holder, details.failure), (Status::Executing, None, None));
    bed.probe.open("first");
    let _host = bed.host(two_steps).await?;
    assert_eq!(it.result().await?, (2, 1));
    Ok(())
}

async fn a_draining_instance_can_be_terminated(bed: &Bed) -> Verdict {
    let (host, it) = in_first_step(bed).await?;
    let stopping = begin_stop(bed, host).await?;
    bed.client.terminate(IT).await?;
    stopping.await?;
    assert_says(refusal(it.result().await), &["was terminated"]);
    Ok(())
}

async fn a_hosts_client_still_starts_instances_after_the_host_has_stopped(bed: &Bed) -> Verdict {
    let host = bed.host(two_steps).await?;
    let client = host.client();
    host.shutdown(days(1)).await;
    let it = client.start(flow::<(u64, u64)>(), IT, ()).await?;
    assert_says(it.describe().await?.why, &["no running host offers"]);
    Ok(())
}
