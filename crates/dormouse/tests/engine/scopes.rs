//! Scopes and loops: loading costs what is live.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::rig::*;

cases![
    a_finished_scope_is_not_run_again_and_its_code_may_change,
    a_scopes_error_is_its_result,
    a_captured_ctx_belongs_to_the_scope_that_polls_it,
    a_loop_is_reloaded_in_its_current_round,
    a_long_loop_leaves_as_little_to_load_as_a_short_one,
    a_loop_that_awaits_nothing_can_be_terminated,
    dropping_a_scope_stops_what_is_inside_it,
    awaiting_another_scopes_operation_suspends_the_instance,
];

async fn a_finished_scope_is_not_run_again_and_its_code_may_change(bed: &Bed) -> Verdict {
    let with = |name: &'static str| {
        move |ctx: Ctx| async move { Ok((ctx.scope("part", move |ctx| noted(&ctx, name)).await?, ctx.signal(GO).await?)) }
    };
    let it = bed.park(with("old")).await?;
    it.signal(GO, 2).await?;
    let _host = bed.host(with("new")).await?;
    assert_eq!(it.result().await?, (1, 2));
    assert_eq!(bed.probe.notes(), ["old"]);
    Ok(())
}

async fn a_scopes_error_is_its_result(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let error = refusal(ctx.scope("part", |_| async { Err::<(), _>(Error::new("no stock")) }).await);
        ctx.signal(GO).await.map(|_| error.to_string())
    };
    let it = bed.park(code).await?;
    it.signal(GO, 1).await?;
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, "no stock");
    Ok(())
}

async fn a_captured_ctx_belongs_to_the_scope_that_polls_it(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let outer = ctx.clone();
        let inner = ctx.scope("part", move |_| outer.step("work", |_| async { Ok(1) })).await?;
        Ok((inner, ctx.step("work", |_| async { Ok(2) }).await?, ctx.signal(GO).await?))
    };
    let it = bed.park(code).await?;
    it.signal(GO, 3).await?;
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, (1, 2, 3));
    Ok(())
}

async fn a_loop_is_reloaded_in_its_current_round(bed: &Bed) -> Verdict {
    let round = async |ctx: Ctx, sum: u32| {
        noted(&ctx, &format!("at {sum}")).await?;
        Ok(match ctx.signal(GO).await? {
            0 => Break(sum),
            more => Continue(sum + more),
        })
    };
    let (host, it) = bed.run(move |ctx: Ctx| ctx.repeat("sum", 0, round)).await?;
    for (sum, more) in [(0, 1), (1, 2), (3, 0)] {
        bed.probe.sees(&format!("at {sum}")).await;
        bed.rests_at(IT, "go").await?;
        assert!(host.unload(IT).await?);
        it.signal(GO, more).await?;
    }
    assert_eq!(it.result().await?, 3);
    assert_eq!(bed.probe.notes(), ["at 0", "at 1", "at 3"]);
    Ok(())
}

async fn a_long_loop_leaves_as_little_to_load_as_a_short_one(bed: &Bed) -> Verdict {
    const LOOP: Workflow<u32, u32> = Workflow::new("loop");
    let round = async |ctx: Ctx, left: u32| match left {
        0 => ctx.signal(GO).await.map(Break),
        _ => ctx.random().await.map(|_| Continue(left - 1)),
    };
    let host = bed.builder().register(LOOP, move |ctx, rounds| ctx.repeat("round", rounds, round)).start().await?;
    let mut sizes = Vec::new();
    for (id, rounds) in [("short", 10), ("long", 10_000)] {
        host.client().start(LOOP, id, rounds).await?;
        bed.rests_at(id, "go").await?;
        let stored = bed.store.query().peek(id.into()).await?;
        sizes.push(
            stored.state.iter().chain(stored.records.iter().map(|(_, record)| record)).map(|bytes| bytes.len()).sum(),
        );
    }
    let [short, long]: [usize; 2] = sizes[..].try_into()?;
    assert!(long <= 2 * short, "{long} bytes against {short}");
    let history = bed.history("long").await?;
    assert!((5_000..10_000).contains(&history.len()), "only the newest records are kept, not {}", history.len());
    assert_eq!(history.last().map(String::as_str), Some("signal go begun"));
    Ok(())
}

async fn a_loop_that_awaits_nothing_can_be_terminated(bed: &Bed) -> Verdict {
    let round = async |_: Ctx, count: u64| Ok(ControlFlow::<(), _>::Continue(count + 1));
    let (_host, it) = bed.run(move |ctx: Ctx| ctx.repeat("spin", 0, round)).await?;
    bed.client.terminate(IT).await?;
    assert_says(refusal(it.result().await), &["was terminated"]);
    Ok(())
}

async fn dropping_a_scope_stops_what_is_inside_it(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let part = ctx.scope("part", |ctx| ctx.scope("inner", |ctx| gated(&ctx, "work")));
        let first = tokio::select! { _ = part => 0, data = ctx.signal(GO) => data? };
        Ok((first, ctx.signal(GO).await?))
    };
    let (host, it) = bed.run(code).await?;
    bed.probe.sees("work").await;
    it.signal(GO, 1).await?;
    bed.probe.sees("work stopped").await;
    assert!(host.unload(IT).await?);
    it.signal(GO, 2).await?;
    assert_eq!((it.result().await?, bed.probe.count("work")), ((1, 2), 1));
    Ok(())
}

async fn awaiting_another_scopes_operation_suspends_the_instance(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| {
        let smuggled = Arc::new(Mutex::new(Some(noted(&ctx, "outer"))));
        ctx.scope("part", move |_| smuggled.lock().take().expect("the body runs once"))
    };
    let (_host, it) = bed.run(code).await?;
    assert_says(suspension(&it).await?, &["step `outer`", "made in one scope and awaited in another"]);
    assert_eq!(bed.probe.count("outer"), 0);
    Ok(())
}
