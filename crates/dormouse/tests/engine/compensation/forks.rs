//! Starting again from a completed instance's records.

use std::ops::ControlFlow::{Break, Continue};

use futures::TryStreamExt;

use super::*;

cases![
    a_fork_runs_the_chosen_step_and_what_follows_and_both_histories_say_so,
    a_fork_that_would_keep_a_compensated_or_aborted_step_is_refused,
    a_fork_takes_over_open_handlers_with_their_keys_and_no_other_fork_gets_them,
    a_confirm_that_never_ran_is_taken_over_and_one_that_ran_is_not,
    a_step_that_succeeded_beside_the_chosen_one_does_not_run_again,
    a_step_that_began_just_after_the_chosen_one_does_not_run_again,
    a_step_that_began_just_after_the_chosen_one_runs_again_if_it_was_undone,
    a_scope_that_began_with_the_chosen_step_keeps_its_patches_and_results,
    a_time_limit_on_the_chosen_step_begins_afresh,
    a_child_that_gave_no_result_is_started_anew,
    in_a_loop_the_last_round_with_that_step_is_chosen,
    a_fork_is_refused_once_the_records_are_no_longer_stored,
    a_wrong_step_id_or_status_is_refused_with_the_cause,
];

const FORK: &str = "fork";

/// A step that fails for good in [`IT`], and notes its name in any other instance.
fn ship(ctx: &Ctx) -> StepCall<()> {
    ctx.step("ship", async |step| (*step.instance() != IT).then(|| step.app().note("ship")).map_or_else(failure, Ok))
}

async fn fails<F>(bed: &Bed, code: impl Fn(Ctx) -> F + Send + Sync + 'static) -> Verdict<Host>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let host = run(bed, code).await?;
    bed.reaches(IT, Status::Failed).await?;
    Ok(host)
}

/// Forks [`IT`], and checks everything that has been noted once the fork has succeeded.
async fn forked(bed: &Bed, step: &str, expected: &[&str]) -> Verdict {
    bed.client.fork(IT, step, FORK).sender("ops").reason("mended").await?;
    bed.client.handle(flow::<()>(), FORK).result().await?;
    assert_eq!(Vec::from_iter(bed.probe.notes().into_iter().filter(|note| !note.starts_with("open "))), expected);
    Ok(())
}

async fn a_fork_runs_the_chosen_step_and_what_follows_and_both_histories_say_so(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        noted(&ctx, "a").await?;
        ctx.signal(GO).await?;
        ctx.scope("part", async |ctx| {
            noted(&ctx, "b").await?;
            noted(&ctx, "c").await?;
            ship(&ctx).await
        })
        .await
    };
    let _host = run(bed, code).await?;
    bed.client.signal(IT, GO, 1).await?;
    bed.reaches(IT, Status::Failed).await?;
    forked(bed, "c", &["a", "b", "c", "c", "ship"]).await?;

    assert!(bed.history(IT).await?.ends_with(&["workflow flow failed".into(), "command fork forked".into()]));
    for (id, detail) in [(IT, "into `fork` at `c` by ops: mended"), (FORK, "from `it` at `c` by ops: mended")] {
        let history: Vec<_> = bed.client.history(id).try_collect().await?;
        let commands = history.into_iter().filter(|entry| entry.kind == "command");
        assert_eq!(Vec::from_iter(commands.filter_map(|entry| entry.detail)), [detail]);
    }
    Ok(())
}

async fn a_fork_that_would_keep_a_compensated_or_aborted_step_is_refused(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        noted(&ctx, "a").await?;
        ctx.scope("part", |ctx| ship(&ctx)).on_abort(ABORT, "part".to_owned()).await.unwrap_or_default();
        act(&ctx, "b").await?;
        ship(&ctx).await
    };
    let host = fails(bed, code).await?;
    assert_says(refusal(bed.client.fork(IT, "b", FORK).await), &["scope `part`, which was aborted"]);
    forked(bed, "part", &["a", "abort part", "undo b", "ship", "ship", "keep b"]).await?;

    bed.client.delete(IT).await?;
    host.shutdown(days(1)).await;
    let _host = fails(bed, async |ctx| act(&ctx, "c").await.and(ship(&ctx).await)).await?;
    assert_says(refusal(bed.client.fork(IT, "ship", "other").await), &["step `c`, which was compensated"]);
    assert!(refusal(bed.client.describe("other").await).is_not_found());
    Ok(())
}

async fn a_fork_takes_over_open_handlers_with_their_keys_and_no_other_fork_gets_them(bed: &Bed) -> Verdict {
    const REFUND: Handler<String> = Handler::new("refund");
    let refund = async |step: Step<Probe>, key: String| {
        step.app().note(format!("refund with the charge's key: {}", step.original_key() == Some(key)));
        Ok(())
    };
    let code = async |ctx: Ctx| {
        ctx.step("charge", async |step| Ok(step.idempotency_key())).compensate(REFUND).await?;
        act(&ctx, "b").await?;
        ctx.signal(GO).await.and(failure())
    };
    let _host = start(builder(bed, code).handler(REFUND, refund)).await?;
    let fork = async |source, step, id| {
        bed.rests_at(source, "go").await?;
        bed.client.terminate(source).await?;
        anyhow::Ok(bed.client.fork(source, step, id).await?)
    };
    fork(IT, "b", FORK).await?;
    assert_eq!(counts(bed).await?.0, 1, "what the fork does not keep stays open in the source");
    assert_says(refusal(bed.client.fork(IT, "go", "twin").await), &["step `charge`", "the fork `fork` has taken over"]);

    fork(FORK, "go", "last").await?;
    bed.client.signal("last", GO, 1).await?;
    assert_eq!(bed.reaches("last", Status::Failed).await?.waits.handlers.open, 0);
    assert_eq!(bed.probe.notes(), ["undo b", "refund with the charge's key: true"]);
    Ok(())
}

async fn a_confirm_that_never_ran_is_taken_over_and_one_that_ran_is_not(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        act(&ctx, "early").await?;
        ctx.step("hold", async |_| Ok("hold".to_owned())).confirm(KEEP).await?;
        noted(&ctx, "a").await?;
        ctx.confirm("early").await?;
        ship(&ctx).await
    };
    let _host = fails(bed, code).await?;
    forked(bed, "a", &["a", "keep early", "a", "ship", "keep hold"]).await
}

async fn a_step_that_succeeded_beside_the_chosen_one_does_not_run_again(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let hold = ctx.step("hold", async |step| {
            step.app().note("hold");
            Ok("hold".to_owned())
        });
        let (held, shipped) = tokio::join!(biased; hold.confirm(KEEP), ship(&ctx));
        held.and(shipped)
    };
    let _host = fails(bed, code).await?;
    forked(bed, "ship", &["hold", "ship", "keep hold"]).await
}

async fn a_step_that_began_just_after_the_chosen_one_does_not_run_again(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let hold = ctx.step("hold", async |_| Ok("hold".to_owned())).confirm(KEEP);
        let (shipped, charged, held) = tokio::join!(biased; ship(&ctx), noted(&ctx, "charge"), hold);
        charged.and(held).and(shipped)
    };
    let _host = fails(bed, code).await?;
    forked(bed, "ship", &["charge", "ship", "keep hold"]).await
}

async fn a_step_that_began_just_after_the_chosen_one_runs_again_if_it_was_undone(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let (shipped, charged) = tokio::join!(biased; ship(&ctx), act(&ctx, "charge"));
        charged.and(shipped)
    };
    let _host = fails(bed, code).await?;
    forked(bed, "ship", &["undo charge", "ship", "keep charge"]).await
}

async fn a_scope_that_began_with_the_chosen_step_keeps_its_patches_and_results(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let brief = ctx.scope("brief", async |ctx| Ok(ctx.patch("other")));
        let pay = ctx.scope("pay", |ctx| noted(&ctx, if ctx.patch("new") { "charge" } else { "debit" }));
        let (shipped, brief, paid) = tokio::join!(biased; ship(&ctx), brief, pay);
        brief.and(paid).and(shipped)
    };
    let _host = fails(bed, code).await?;
    forked(bed, "ship", &["charge", "ship"]).await
}

async fn a_time_limit_on_the_chosen_step_begins_afresh(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        tokio::select! {
            biased;
            _ = ctx.sleep(hours(1)) => failure(),
            _ = ctx.signal(GO).timeout(hours(1)) => failure(),
            passed = gated(&ctx, "slow") => passed.map(drop),
        }
    };
    let _host = run(bed, code).await?;
    bed.probe.sees("slow").await;
    bed.clock.advance(hours(1));
    bed.reaches(IT, Status::Failed).await?;
    bed.probe.open("slow");
    forked(bed, "slow", &["slow", "slow stopped", "slow"]).await
}

async fn a_child_that_gave_no_result_is_started_anew(bed: &Bed) -> Verdict {
    const CHILD: Workflow<(), ()> = Workflow::new("child");
    let code = async |ctx: Ctx| tokio::try_join!(biased; ctx.child(CHILD, ()), ship(&ctx)).map(drop);
    let child = async |ctx: Ctx, ()| if ctx.id().starts_with(IT) { ctx.signal(GO).await.map(drop) } else { Ok(()) };
    let _host = start(builder(bed, code).register(CHILD, child)).await?;
    bed.reaches(IT, Status::Failed).await?;
    forked(bed, "ship", &["ship"]).await?;
    assert_eq!(bed.client.count(&Filter::default().parent(FORK)).await?, 1);
    Ok(())
}

async fn rounds(ctx: Ctx, count: u32) -> Result<()> {
    let round = move |ctx: Ctx, round: u32| async move {
        ctx.step("bill", move |step| async move {
            step.app().note(format!("bill {round}"));
            Ok(())
        })
        .await?;
        if round < count { Ok(Continue(round + 1)) } else { ship(&ctx).await.map(Break) }
    };
    ctx.repeat("months", 1, round).await
}

async fn in_a_loop_the_last_round_with_that_step_is_chosen(bed: &Bed) -> Verdict {
    let _host = fails(bed, |ctx| rounds(ctx, 3)).await?;
    forked(bed, "bill", &["bill 1", "bill 2", "bill 3", "bill 3", "ship"]).await
}

async fn a_fork_is_refused_once_the_records_are_no_longer_stored(bed: &Bed) -> Verdict {
    let (store, _) = bed.open(|options| options.limits.history_records = 16).await?;
    let _host = start(bed.builder_on(&store).register(flow(), |ctx, ()| rounds(ctx, 40))).await?;
    bed.reaches(IT, Status::Failed).await?;
    assert_says(refusal(bed.client.fork(IT, "ship", FORK).await), &["`ship`", "no longer stored"]);
    Ok(())
}

async fn a_wrong_step_id_or_status_is_refused_with_the_cause(bed: &Bed) -> Verdict {
    let _host = run(bed, async |ctx| ctx.signal(GO).await.and(ship(&ctx).await)).await?;
    bed.rests_at(IT, "go").await?;
    assert_says(refusal(bed.client.fork(IT, "go", FORK).await), &["it is idle", "terminate it first"]);
    bed.client.signal(IT, GO, 1).await?;
    bed.reaches(IT, Status::Failed).await?;
    assert_says(refusal(bed.client.fork(IT, "shipp", FORK).await), &["did you mean `ship`?", "`go`, `ship`"]);
    assert!(refusal(bed.client.fork(IT, "ship", IT).await).is_already_exists());
    assert_says(refusal(bed.client.fork(IT, "ship", "").await), &["id is empty"]);
    forked(bed, "ship", &["ship"]).await?;
    assert_says(refusal(bed.client.fork(FORK, "ship", "again").await), &["it has succeeded"]);
    Ok(())
}
