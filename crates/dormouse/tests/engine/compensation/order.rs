//! Which handlers run, and in what order.

use std::ops::ControlFlow::{Break, Continue};

use super::*;

cases![
    success_confirms_in_reverse_through_nested_scopes,
    failure_compensates_in_reverse_through_nested_scopes,
    the_order_is_that_of_completion,
    a_failed_step_is_aborted_once_and_then_the_rest_is_compensated,
    a_failed_scope_is_undone_before_its_error_is_seen_and_its_neighbour_is_not,
    what_is_settled_early_is_not_settled_again,
    settling_what_has_not_finished_suspends_the_instance,
    confirmed_rounds_are_not_undone,
    open_rounds_add_nothing_to_load_and_are_all_undone,
    history_and_counts_tell_of_handlers,
    a_handler_has_its_own_key_and_that_of_its_step,
];

async fn nested(ctx: &Ctx) -> Result<()> {
    let inner = async |ctx: Ctx| act(&ctx, "c").await.map(|_| "inner".to_owned());
    let outer = move |ctx: Ctx| async move {
        act(&ctx, "b").await?;
        handled!(ctx.scope("inner", inner), "inner").await?;
        act(&ctx, "d").await
    };
    act(ctx, "a").await?;
    ctx.scope("outer", outer).await?;
    ctx.signal(GO).await?;
    act(ctx, "e").await.map(drop)
}

async fn success_confirms_in_reverse_through_nested_scopes(bed: &Bed) -> Verdict {
    let host = run(bed, async |ctx| nested(&ctx).await).await?;
    reload(bed, &host).await?;
    ends(bed, Status::Succeeded, &["keep e", "keep d", "keep inner", "keep c", "keep b", "keep a"]).await
}

async fn failure_compensates_in_reverse_through_nested_scopes(bed: &Bed) -> Verdict {
    let host = run(bed, async |ctx| nested(&ctx).await.and(failure())).await?;
    reload(bed, &host).await?;
    ends(bed, Status::Failed, &["undo e", "undo d", "undo inner", "undo c", "undo b", "undo a"]).await
}

async fn the_order_is_that_of_completion(bed: &Bed) -> Verdict {
    let _host = run(bed, async |ctx| tokio::try_join!(gated_act(&ctx, "a"), act(&ctx, "b")).and(failure())).await?;
    bed.until(IT, |it| it.waits.handlers.open == 1).await?;
    bed.probe.open("a");
    ends(bed, Status::Failed, &["a", "undo a", "undo b"]).await
}

async fn a_failed_step_is_aborted_once_and_then_the_rest_is_compensated(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        act(&ctx, "a").await?;
        handled!(ctx.step("b", |_| async { failure() }), "b").await.map(drop)
    };
    let _host = run(bed, code).await?;
    ends(bed, Status::Failed, &["abort b", "undo a"]).await
}

async fn a_failed_scope_is_undone_before_its_error_is_seen_and_its_neighbour_is_not(bed: &Bed) -> Verdict {
    let part = async |ctx: Ctx| {
        act(&ctx, "a").await?;
        ctx.signal(GO).await?;
        act(&ctx, "b").await.and(failure())
    };
    let code = move |ctx: Ctx| async move {
        let (part, _) = tokio::join!(handled!(ctx.scope("part", part), "part"), act(&ctx, "neighbour"));
        noted(&ctx, refusal(part).message()).await.map(drop)
    };
    let host = run(bed, code).await?;
    reload(bed, &host).await?;
    ends(bed, Status::Succeeded, &["abort part", "undo b", "undo a", "no stock", "keep neighbour"]).await
}

async fn what_is_settled_early_is_not_settled_again(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        act(&ctx, "a").await?;
        ctx.scope("part", async |ctx| act(&ctx, "b").await.and(act(&ctx, "c").await)).await?;
        act(&ctx, "d").await?;
        act(&ctx, "e").await?;
        ctx.compensate("part").await?;
        ctx.signal(GO).await?;
        ctx.confirm("part").await?;
        ctx.confirm("d").await?;
        ctx.compensate("d").await.and(failure())
    };
    let host = run(bed, code).await?;
    reload(bed, &host).await?;
    ends(bed, Status::Failed, &["undo c", "undo b", "keep d", "undo e", "undo a"]).await
}

async fn settling_what_has_not_finished_suspends_the_instance(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx| ctx.compensate("charge")).await?;
    assert_says(suspension(&it).await?, &["`charge` cannot be settled"]);
    Ok(())
}

async fn confirmed_rounds_are_not_undone(bed: &Bed) -> Verdict {
    let round = async |ctx: Ctx, month: u32| {
        act(&ctx, &month.to_string()).await?;
        if month == 2 {
            ctx.signal(GO).await?;
        }
        if month < 3 { Ok(Continue(month + 1)) } else { failure() }
    };
    let host = run(bed, move |ctx| ctx.repeat("month", 1, round).confirm_each_round()).await?;
    reload(bed, &host).await?;
    ends(bed, Status::Failed, &["keep 1", "keep 2", "undo 3"]).await
}

async fn open_rounds_add_nothing_to_load_and_are_all_undone(bed: &Bed) -> Verdict {
    // More than a page of them.
    const ROUNDS: u64 = 1100;
    let round = async |ctx: Ctx, number: u64| {
        ctx.scope("part", move |_| async move { Ok(number.to_string()) }).compensate(UNDO).await?;
        Ok(if number < ROUNDS { Continue(number + 1) } else { Break(()) })
    };
    let code = move |ctx: Ctx| async move {
        ctx.repeat("all", 1, round).await?;
        ctx.signal(GO).await.and(failure())
    };
    bed.take_longer();
    let host = run(bed, code).await?;
    bed.rests_at(IT, "go").await?;
    assert_eq!(counts(bed).await?, (ROUNDS, 0));
    let stored = bed.store.query().peek(IT.into()).await?;
    let bytes = stored.state.iter().chain(stored.records.iter().map(|(_, record)| record)).map(|it| it.len());
    assert!(bytes.sum::<usize>() < 500);
    reload(bed, &host).await?;
    bed.probe.sees("undo 1000").await;
    host.unload(IT).await?;
    let expected = Vec::from_iter((1..=ROUNDS).rev().map(|number| format!("undo {number}")));
    ends(bed, Status::Failed, &Vec::from_iter(expected.iter().map(String::as_str))).await
}

async fn history_and_counts_tell_of_handlers(bed: &Bed) -> Verdict {
    let _host = run(bed, async |ctx| act(&ctx, "slow").await.and(act(&ctx, "b").await).and(failure())).await?;
    bed.probe.sees("undo slow").await;
    assert_eq!(counts(bed).await?, (1, 1));
    assert_says(bed.client.describe(IT).await?.why, &["compensate handler `undo`"]);
    let expected = [
        "handlers b opened",
        "verdict failed reached",
        "compensate undo begun",
        "compensate undo succeeded",
        "compensate undo begun",
    ];
    assert_eq!(bed.history(IT).await?[6..], expected);
    bed.probe.open("undo slow");
    ends(bed, Status::Failed, &["undo b", "undo slow"]).await?;
    assert_eq!(counts(bed).await?, (0, 2));
    Ok(())
}

async fn a_handler_has_its_own_key_and_that_of_its_step(bed: &Bed) -> Verdict {
    const CHECK: Handler<String> = Handler::new("check");
    let round = async |ctx: Ctx, number: u32| {
        ctx.step("charge", |step| async move { Ok(step.idempotency_key()) }).compensate(CHECK).await?;
        if number < 2 { Ok(Continue(number + 1)) } else { failure() }
    };
    let check = async |step: Step<Probe>, key: String| {
        assert_eq!(step.original_key().as_ref(), Some(&key));
        [key, step.idempotency_key()].into_iter().for_each(|key| step.app().note(key));
        Ok(())
    };
    let _host = start(builder(bed, move |ctx| ctx.repeat("all", 1, round)).handler(CHECK, check)).await?;
    bed.reaches(IT, Status::Failed).await?;
    assert_eq!(std::collections::BTreeSet::from_iter(bed.probe.notes()).len(), 4);
    Ok(())
}
