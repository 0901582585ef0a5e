//! Steps, and the commits around them.

use std::collections::HashSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde::{Deserialize, Serialize};

use crate::rig::*;

cases![
    one_commit_ends_a_step_and_begins_the_next,
    a_step_is_in_the_store_before_its_body_begins,
    a_result_is_committed_while_another_body_runs,
    a_recorded_step_never_runs_again_and_one_that_was_cut_off_does,
    an_at_most_once_step_that_was_cut_off_gives_an_error,
    an_at_most_once_step_is_not_retried,
    an_at_most_once_step_that_panicked_does_not_run_again_on_resume,
    an_idempotency_key_is_the_same_across_attempts_and_hosts,
    no_two_steps_share_an_idempotency_key,
    nothing_is_replayed_while_the_instance_is_in_memory,
    a_body_goes_on_while_the_code_is_not_polling_it,
    the_first_run_sees_the_value_that_was_stored,
    the_time_and_a_random_number_are_the_same_on_replay,
    a_replay_logs_nothing_twice,
    attributes_are_saved_and_survive_a_reload,
];

async fn one_commit_ends_a_step_and_begins_the_next(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| Ok(noted(&ctx, "a").await? + noted(&ctx, "b").await? + noted(&ctx, "c").await?);
    let host = bed.host(code).await?;
    let before = bed.line.commits();
    assert_eq!(host.client().start(flow::<u64>(), IT, ()).await?.result().await?, 3);
    assert_eq!(bed.line.commits() - before, 4, "the start shares the first, and the end the last");
    assert_eq!(bed.probe.notes(), ["a", "b", "c"]);
    Ok(())
}

async fn a_step_is_in_the_store_before_its_body_begins(bed: &Bed) -> Verdict {
    let client = bed.client.clone();
    let code = move |ctx: Ctx| {
        let client = client.clone();
        ctx.step("look", move |_| {
            let client = client.clone();
            async move { Ok(client.describe(IT).await?.why) }
        })
    };
    let (_host, it) = bed.run(code).await?;
    assert_says(it.result().await?, &["step `look`, which is running"]);
    Ok(())
}

async fn a_result_is_committed_while_another_body_runs(bed: &Bed) -> Verdict {
    let (_host, _) = bed.run(async |ctx: Ctx| tokio::try_join!(gated(&ctx, "slow"), noted(&ctx, "quick"))).await?;
    eventually(async || Ok(bed.history(IT).await?.contains(&"step quick succeeded".into()))).await?;
    assert_eq!(bed.status(IT).await?, Status::Executing, "an instance with a running body is not idle");
    Ok(())
}

async fn a_recorded_step_never_runs_again_and_one_that_was_cut_off_does(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| Ok((noted(&ctx, "a").await?, gated(&ctx, "b").await?));
    let (host, it) = bed.run(code).await?;
    bed.probe.sees("b").await;
    drop(host);
    bed.probe.sees("b stopped").await;
    bed.probe.open("b");
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, (1, 2));
    assert_eq!((bed.probe.count("a"), bed.probe.count("b")), (1, 2));
    Ok(())
}

async fn an_at_most_once_step_that_was_cut_off_gives_an_error(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| Ok(gated(&ctx, "pay").at_most_once().await.map_err(|error| error.kind()));
    let (host, it) = bed.run(code).await?;
    bed.probe.sees("pay").await;
    host.shutdown(secs(0)).await;
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, Err(ErrorKind::Interrupted));
    assert_eq!(bed.probe.count("pay"), 1);
    Ok(())
}

async fn an_at_most_once_step_is_not_retried(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| ctx.step("pay", |_| async { Err::<(), _>(Error::new("busy")) }).at_most_once();
    let (_host, it) = bed.run(code).await?;
    assert_says(refusal(it.result().await), &["failed: busy"]);
    Ok(())
}

async fn an_at_most_once_step_that_panicked_does_not_run_again_on_resume(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let pay = ctx.step("pay", |step| async move {
            step.app().note("pay");
            assert!(step.attempt() > 1, "a deliberate panic, after the money has moved");
            Ok(())
        });
        Ok(pay.at_most_once().await.map_err(|error| error.kind()))
    };
    let (_host, it) = bed.run(code).await?;
    assert_says(suspension(&it).await?, &["step `pay`", "panicked"]);
    bed.client.resume(IT).await?;
    assert_eq!(it.result().await?, Err(ErrorKind::Interrupted));
    assert_eq!(bed.probe.count("pay"), 1);
    Ok(())
}

async fn an_idempotency_key_is_the_same_across_attempts_and_hosts(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| {
        ctx.step("pay", |step| async move {
            step.app().note(step.idempotency_key());
            if step.attempt() == 1 { Err(Error::new("busy")) } else { Ok(step.idempotency_key()) }
        })
    };
    let it = bed.park(code).await?;
    bed.clock.advance(secs(1));
    let _host = bed.host(code).await?;
    let key = it.result().await?;
    assert_eq!(bed.probe.notes(), [key.clone(), key]);
    Ok(())
}

async fn no_two_steps_share_an_idempotency_key(bed: &Bed) -> Verdict {
    let key = |ctx: &Ctx| ctx.step("pay", |step| async move { Ok(step.idempotency_key()) });
    let code = move |ctx: Ctx| async move {
        let outer = vec![key(&ctx).await?, key(&ctx).await?, ctx.scope("inner", move |ctx| key(&ctx)).await?];
        let round = move |ctx: Ctx, mut keys: Vec<String>| async move {
            keys.push(key(&ctx).await?);
            Ok(if keys.len() < 6 { Continue(keys) } else { Break(keys) })
        };
        ctx.repeat("loop", outer, round).await
    };
    let (_host, it) = bed.run(code).await?;
    let mut keys: HashSet<String> = it.result().await?.into_iter().collect();
    bed.client.delete(IT).await?;
    keys.extend(bed.client.start(flow::<Vec<String>>(), IT, ()).await?.result().await?);
    assert_eq!(keys.len(), 12);
    Ok(())
}

async fn nothing_is_replayed_while_the_instance_is_in_memory(bed: &Bed) -> Verdict {
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let code = move |ctx: Ctx| {
        counted.fetch_add(1, SeqCst);
        async move {
            noted(&ctx, "a").await?;
            ctx.signal(GO).await?;
            noted(&ctx, "b").await
        }
    };
    let (_host, it) = bed.run(code).await?;
    bed.reaches(IT, Status::Idle).await?;
    it.signal(GO, 1).await?;
    it.result().await?;
    assert_eq!(runs.load(SeqCst), 1);
    Ok(())
}

async fn a_body_goes_on_while_the_code_is_not_polling_it(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let mut aside = gated(&ctx, "aside");
        assert!(futures::poll!(&mut aside).is_pending());
        Ok((ctx.signal(GO).await?, aside.await?))
    };
    let (_host, it) = bed.run(code).await?;
    bed.probe.open("aside");
    bed.rests_at(IT, "go").await?;
    assert!(bed.history(IT).await?.contains(&"step aside succeeded".into()));
    it.signal(GO, 7).await?;
    assert_eq!(it.result().await?, (7, 1));
    Ok(())
}

async fn the_first_run_sees_the_value_that_was_stored(bed: &Bed) -> Verdict {
    #[derive(Serialize, Deserialize)]
    struct Lossy(u32, #[serde(skip)] u32);

    let code = async |ctx: Ctx| {
        let from_step = ctx.step("a", |_| async { Ok(Lossy(1, 9)) }).await?;
        let from_scope = ctx.scope("b", |_| async { Ok(Lossy(2, 9)) }).await?;
        let carried = ctx.repeat("c", Lossy(3, 9), |_, first| async move { Ok(Break((first.0, first.1))) }).await?;
        Ok([(from_step.0, from_step.1), (from_scope.0, from_scope.1), carried])
    };
    let (_host, it) = bed.run(code).await?;
    assert_eq!(it.result().await?, [(1, 0), (2, 0), (3, 0)]);
    Ok(())
}

async fn the_time_and_a_random_number_are_the_same_on_replay(bed: &Bed) -> Verdict {
    let (probe, began) = (bed.probe.clone(), bed.clock.now());
    let code = move |ctx: Ctx| {
        let probe = probe.clone();
        async move {
            let (now, random) = (ctx.now().await?, ctx.random().await?);
            probe.note(random.to_string());
            ctx.sleep(hours(1)).await?;
            Ok((now, random))
        }
    };
    let it = bed.park(code.clone()).await?;
    bed.clock.advance(hours(1));
    let _host = bed.host(code).await?;
    let (now, random) = it.result().await?;
    assert_eq!((now, bed.probe.count(&random.to_string())), (began, 2));
    Ok(())
}

async fn a_replay_logs_nothing_twice(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx, (): ()| {
        tracing::info!(target: "captured", "first");
        ctx.step("work", |_| async {
            tracing::info!(target: "captured", "second");
            Ok(())
        })
        .await?;
        tracing::info!(target: "captured", "third");
        ctx.signal(GO).await?;
        tracing::info!(target: "captured", "fourth");
        Ok(())
    };
    let host = bed.builder().register(flow(), code).start().await?;
    let id = format!("logged-on-{}", bed.place.kind);
    let it = bed.client.start(flow::<()>(), &id, ()).await?;
    bed.reaches(&id, Status::Idle).await?;
    assert!(host.unload(&id).await?);
    it.signal(GO, 1).await?;
    it.result().await?;
    let lines = logs::lines_with(&id);
    assert_eq!(
        Vec::from_iter(lines.iter().flat_map(|line| line.rsplit(' ').next())),
        ["first", "second", "third", "fourth"]
    );
    assert_says(&lines[1], &["workflow{", "step{name=work attempt=1}"]);
    Ok(())
}

async fn attributes_are_saved_and_survive_a_reload(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.set_attribute("stage", "waiting");
        ctx.set_attribute("tier", "gold");
        ctx.signal(GO).await?;
        ctx.remove_attribute("stage");
        Ok(())
    };
    let count = async |condition: &str| -> Verdict<u64> {
        Ok(bed.client.count(&Filter::default().attribute(condition.parse()?)).await?)
    };
    let it = bed.park(code).await?;
    assert_eq!(count("stage=waiting").await?, 1);
    it.signal(GO, 1).await?;
    let _host = bed.host(code).await?;
    it.result().await?;
    assert_eq!((count("stage=waiting").await?, count("tier=gold").await?), (0, 1));
    Ok(())
}
