//! Ordinary ways of combining futures, and the one that is not safe.

use futures::future::{join_all, try_join_all};
use futures::stream::{self, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};

use crate::rig::*;

cases![
    the_loser_of_a_select_is_stopped_and_stays_the_loser,
    results_are_replayed_in_the_order_in_which_they_were_taken,
    no_new_body_starts_in_a_replay_that_does_not_fit,
    two_async_branches_of_a_select_with_one_name_are_caught_before_either_runs,
    joining_async_blocks_with_one_name_raises_no_alarm,
    a_select_with_one_name_is_sound_if_its_operations_are_made_outside_it_or_in_scopes,
    a_select_that_is_decided_at_once_leaves_no_trace_of_its_other_branches,
    results_that_nobody_takes_do_not_hold_up_one_that_is_awaited,
    futures_that_talk_over_a_channel_replay_soundly,
];

fn echo(ctx: &Ctx, number: u32) -> dormouse::ctx::StepCall<u32> {
    ctx.step("echo", move |_| async move { Ok(number) })
}

/// Runs `code` in many instances, since `select!` is random, and replays each before it gives their results.
async fn replayed<O: dormouse::Data, F>(bed: &Bed, code: fn(Ctx) -> F) -> Verdict<Vec<O>>
where
    F: Future<Output = Result<O>> + Send + 'static,
{
    let paused = move |ctx: Ctx| async move {
        let output = code(ctx.clone()).await?;
        ctx.signal(GO).await.map(|_| output)
    };
    let host = bed.host(paused).await?;
    let one = async |id: String| {
        let it = bed.client.start(flow::<O>(), &id, ()).await?;
        bed.rests_at(&id, "go").await?;
        assert!(host.unload(&id).await?);
        it.signal(GO, 1).await?;
        Ok(it.result().await?)
    };
    try_join_all((0..16).map(|number| one(format!("i{number}")))).await
}

async fn the_loser_of_a_select_is_stopped_and_stays_the_loser(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let winner = tokio::select! { _ = gated(&ctx, "a") => 'a', _ = gated(&ctx, "b") => 'b' };
        ctx.signal(GO).await.map(|_| winner)
    };
    let (host, it) = bed.run(code).await?;
    bed.probe.sees("a").await;
    bed.probe.open("b");
    bed.probe.sees("a stopped").await;
    bed.rests_at(IT, "go").await?;
    assert!(host.unload(IT).await?);
    bed.probe.open("a");
    it.signal(GO, 1).await?;
    assert_eq!((it.result().await?, bed.probe.count("a")), ('b', 1));
    Ok(())
}

async fn results_are_replayed_in_the_order_in_which_they_were_taken(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let ctx = &ctx;
        let steps = ['a', 'b', 'c'].map(|name| async move { gated(ctx, &name.to_string()).await.map(|_| name) });
        let order: String = FuturesUnordered::from_iter(steps).try_collect().await?;
        ctx.signal(GO).await.map(|_| order)
    };
    let (host, it) = bed.run(code).await?;
    for name in ["c", "a", "b"] {
        bed.probe.open(name);
        eventually(async || Ok(bed.history(IT).await?.contains(&format!("step {name} succeeded")))).await?;
    }
    assert!(host.unload(IT).await?);
    it.signal(GO, 1).await?;
    assert_eq!(it.result().await?, "cab");
    Ok(())
}

async fn no_new_body_starts_in_a_replay_that_does_not_fit(bed: &Bed) -> Verdict {
    let it = bed.park(async |ctx: Ctx| Ok((noted(&ctx, "a").await?, ctx.signal(GO).await?))).await?;
    it.signal(GO, 1).await?;
    let _host = bed.host(async |ctx: Ctx| tokio::try_join!(noted(&ctx, "a"), noted(&ctx, "new"))).await?;
    assert_says(suspension(&it).await?, &["no longer matches"]);
    assert_eq!(bed.probe.notes(), ["a"]);
    Ok(())
}

async fn two_async_branches_of_a_select_with_one_name_are_caught_before_either_runs(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let quote = async |price: u64| Ok::<_, Error>(noted(&ctx, "quote").await? * price);
        tokio::select! { price = quote(1) => price, price = quote(2) => price }
    };
    let host = bed.host(code).await?;
    for number in 0..16 {
        let it = host.client().start(flow::<u64>(), format!("i{number}"), ()).await?;
        assert_says(suspension(&it).await?, &["`select!`", "step `quote`", "rename one"]);
    }
    assert_eq!(bed.probe.count("quote"), 0);
    Ok(())
}

async fn joining_async_blocks_with_one_name_raises_no_alarm(bed: &Bed) -> Verdict {
    async fn twice(ctx: &Ctx, number: u32) -> Result<u32> {
        Ok(echo(ctx, number).await? + echo(ctx, number).await?)
    }
    async fn code(ctx: Ctx) -> Result<Vec<Vec<u32>>> {
        let ctx = &ctx;
        let nested = async { tokio::try_join!(twice(ctx, 1), twice(ctx, 2)) };
        let (first, (second, third)) = tokio::try_join!(twice(ctx, 0), nested)?;
        let some = move |count| (0..count).map(move |number| twice(ctx, number));
        let mut unordered: Vec<_> = FuturesUnordered::from_iter(some(3)).try_collect().await?;
        let mut buffered: Vec<_> = stream::iter(Vec::from_iter(some(3))).buffer_unordered(2).try_collect().await?;
        // From 31 futures on, `try_join_all` polls only those that were woken.
        let (few, many) = (try_join_all(some(3)).await?, try_join_all(some(32)).await?);
        let raced = tokio::select! { all = try_join_all(some(3)) => all?, _ = ctx.sleep(days(1)) => Vec::new() };
        unordered.sort_unstable();
        buffered.sort_unstable();
        Ok(vec![vec![first, second, third], unordered, buffered, few, raced, many])
    }
    for mut results in replayed(bed, code).await? {
        assert_eq!(results.pop(), Some(Vec::from_iter((0..64).step_by(2))));
        assert_eq!(results, [[0, 2, 4]; 5]);
    }
    Ok(())
}

async fn a_select_with_one_name_is_sound_if_its_operations_are_made_outside_it_or_in_scopes(bed: &Bed) -> Verdict {
    async fn code(ctx: Ctx) -> Result<[bool; 2]> {
        let direct = tokio::select! { one = echo(&ctx, 1) => one? == 1, two = echo(&ctx, 2) => two? == 2 };
        let scoped = tokio::select! {
            one = ctx.scope("one", |ctx| echo(&ctx, 1)) => one? == 1,
            two = ctx.scope("two", |ctx| echo(&ctx, 2)) => two? == 2,
        };
        Ok([direct, scoped])
    }
    assert_eq!(replayed(bed, code).await?, [[true; 2]; 16]);
    Ok(())
}

/// Whether `select!` polls the other branches first is a matter of chance, which a replay does not repeat.
async fn a_select_that_is_decided_at_once_leaves_no_trace_of_its_other_branches(bed: &Bed) -> Verdict {
    async fn code(ctx: Ctx) -> Result<u32> {
        tokio::select! {
            _ = join_all((0..0).map(|number| echo(&ctx, number))) => {}
            _ = ctx.sleep(days(1)) => {}
            _ = ctx.child(Workflow::<(), ()>::new("never"), ()) => {}
            _ = async { tokio::join!(echo(&ctx, 1), echo(&ctx, 2)) } => {}
            _ = async { ctx.scope("part", |_| async { Ok(3) }).await } => {}
        }
        Ok(echo(&ctx, 10).await? + ctx.scope("part", |ctx| echo(&ctx, 20)).await?)
    }
    assert_eq!(replayed(bed, code).await?, [30; 16]);
    assert_eq!(bed.client.count(&Filter::default().workflow("never")).await?, 0);
    Ok(())
}

async fn results_that_nobody_takes_do_not_hold_up_one_that_is_awaited(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let mut aside = Vec::from_iter((0..7000).map(|_| ctx.sleep(secs(0))));
        for sleep in &mut aside {
            assert!(futures::poll!(sleep).is_pending());
        }
        tokio::select! { _ = gated(&ctx, "endless") => Ok(false), _ = ctx.sleep(secs(0)) => Ok(true) }
    };
    let (_host, it) = bed.run(code).await?;
    assert!(it.result().await?);
    Ok(())
}

async fn futures_that_talk_over_a_channel_replay_soundly(bed: &Bed) -> Verdict {
    async fn code(ctx: Ctx) -> Result<Vec<u32>> {
        let (ctx, (sender, mut receiver)) = (&ctx, tokio::sync::mpsc::channel(1));
        let produce = async move {
            for number in 1..=3 {
                sender.send(echo(ctx, number).await?).await?;
            }
            Ok::<_, Error>(())
        };
        let consume = async {
            let mut doubled = Vec::new();
            while let Some(number) = receiver.recv().await {
                doubled.push(ctx.step("double", move |_| async move { Ok(number * 2) }).await?);
            }
            Ok(doubled)
        };
        Ok(tokio::try_join!(produce, consume)?.1)
    }
    assert_eq!(replayed(bed, code).await?, [[2, 4, 6]; 16]);
    Ok(())
}
