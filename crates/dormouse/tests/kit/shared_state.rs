//! A scope or loop body changes an `Arc` that outer code reads. That works while resident, and is lost at an unload.

use std::collections::HashSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use dormouse::{Event, days};
use futures::future::try_join_all;
use tokio::sync::Notify;

use crate::*;

on_both!(
    a_step_gets_the_value_that_it_would_get_after_an_unload,
    every_kind_of_emitted_value_is_compared_with_a_replay,
    a_value_is_compared_while_another_step_is_running,
    a_workflow_that_passes_values_as_results_is_not_reported,
    concurrent_steps_still_share_their_workflows_memory,
    a_step_that_uses_ctx_after_a_scope_suspends_its_instance,
);

/// Adds 100 to a shared total in each of three iterations.
async fn sum_in_loop(ctx: &Ctx) -> Result<Arc<AtomicU32>> {
    let total = Arc::new(AtomicU32::new(0));
    let shared_total = total.clone();
    let iteration = move |ctx: Ctx, index: u32| {
        let total = shared_total.clone();
        async move {
            total.fetch_add(ctx.step("price", |_| async { Ok(100) }).await?, SeqCst);
            Ok(if index < 2 { Continue(index + 1) } else { Break(()) })
        }
    };
    ctx.repeat("items", 0, iteration).await?;
    Ok(total)
}

/// Sets a shared total to 300 in a scope that awaits nothing.
async fn sum_in_scope(ctx: &Ctx) -> Result<Arc<AtomicU32>> {
    let total = Arc::new(AtomicU32::new(0));
    let shared_total = total.clone();
    ctx.scope("items", move |_| std::future::ready(Ok(shared_total.fetch_add(300, SeqCst)))).await?;
    Ok(total)
}

async fn a_step_gets_the_value_that_it_would_get_after_an_unload(open: impl Open) -> Verdict {
    for (uses_loop, reads_in_body) in [(true, true), (true, false), (false, true), (false, false)] {
        let test = open().await?;
        let workflow = move |ctx: Ctx| async move {
            let total = if uses_loop { sum_in_loop(&ctx).await? } else { sum_in_scope(&ctx).await? };
            let cents = total.load(SeqCst);
            ctx.step("charge", move |_| std::future::ready(Ok(if reads_in_body { total.load(SeqCst) } else { cents })))
                .await
        };
        let (_host, instance) = run(&test, workflow).await?;
        assert_eq!(test.result(&instance).await?, 0, "uses_loop: {uses_loop}, reads_in_body: {reads_in_body}");
    }
    Ok(())
}

async fn every_kind_of_emitted_value_is_compared_with_a_replay(open: impl Open) -> Verdict {
    for (usage, expected) in [
        ("result", "the workflow's result was 300 in the first run, but 0 in a replay"),
        ("signal", "was sent to `it` with 300 in the first run, but sent to `it` with 0"),
        ("event", "was published under `key` with 300"),
        ("child", "was started with 300 in the first run, but started with 0"),
        ("attribute", "attribute `total` was 300"),
        ("scope", "the result of scope `copy` was 300"),
        ("sleep", "the deadline of sleep"),
        ("branch", "step `charge` was started in the first run, but absent in a replay"),
    ] {
        let test = open().await?;
        let workflow = move |ctx: Ctx| async move {
            let cents = sum_in_loop(&ctx).await?.load(SeqCst);
            match usage {
                "result" => return Ok(cents),
                "signal" => ctx.send("it", GO, cents).await?,
                "event" => ctx.publish(Event::new("total"), "key", cents).await?,
                "child" => drop(ctx.child(Workflow::<u32, ()>::new("bill"), cents).spawn().await?),
                "attribute" => ctx.set_attribute("total", i64::from(cents)),
                "scope" => drop(ctx.scope("copy", move |_| std::future::ready(Ok(cents))).await?),
                "sleep" => ctx.sleep(secs(cents.into())).await?,
                _ if cents > 0 => ctx.step("charge", |_| async { Ok(()) }).await?,
                _ => {}
            }
            Ok(1)
        };
        let (_host, instance) = run(&test, workflow).await?;
        assert_fails(test.result(&instance).await, &["not deterministic", expected]);
    }
    Ok(())
}

async fn a_value_is_compared_while_another_step_is_running(open: impl Open) -> Verdict {
    let test = open().await?;
    let workflow = async |ctx: Ctx| {
        let send_total = async { ctx.send("it", GO, sum_in_loop(&ctx).await?.load(SeqCst)).await };
        tokio::select! {
            biased;
            result = ctx.step("endless", |_| std::future::pending()) => result,
            result = send_total => result,
        }
    };
    let (_host, instance) = run(&test, workflow).await?;
    assert_fails(test.result(&instance).await, &["with 300 in the first run"]);
    Ok(())
}

async fn a_workflow_that_passes_values_as_results_is_not_reported(open: impl Open) -> Verdict {
    let (test, live_runs) = (open().await?, Arc::new(AtomicU32::new(0)));
    let counter = live_runs.clone();
    let workflow = move |ctx: Ctx| {
        let counter = counter.clone();
        async move {
            let price = |index: u32| ctx.scope(format!("item-{index}"), |ctx| ctx.step("price", |_| async { Ok(100) }));
            let cents: u32 = try_join_all((0..3).map(price)).await?.into_iter().sum();
            ctx.scope("set", async |_| Ok(HashSet::<u32>::from_iter(0..20))).await?;
            ctx.send("it", GO, ctx.random().await? as u32).await?;
            tokio::select! {
                result = ctx.sleep(days(1)) => result?,
                result = ctx.signal(GO) => drop(result?),
            }
            counter.fetch_add((!ctx.is_replaying()).into(), SeqCst);
            ctx.step("charge", move |_| async move { Ok(cents) }).await
        }
    };
    let (_host, instance) = run(&test, workflow).await?;
    assert_eq!((test.result(&instance).await?, live_runs.load(SeqCst)), (300, 1));
    Ok(())
}

async fn concurrent_steps_still_share_their_workflows_memory(open: impl Open) -> Verdict {
    let test = open().await?;
    let workflow = async |ctx: Ctx| {
        ctx.scope("first", async |_| Ok(())).await?;
        let sender = Arc::new(Notify::new());
        let receiver = sender.clone();
        let wait = ctx.step("wait", move |_| futures::FutureExt::map(receiver.clone().notified_owned(), Ok));
        let notify = async {
            ctx.scope("second", async |_| Ok(())).await?;
            let body = move |_| {
                sender.notify_one();
                std::future::ready(Ok(()))
            };
            ctx.step("notify", body).await
        };
        futures::try_join!(wait, notify).map(drop)
    };
    let (_host, instance) = run(&test, workflow).await?;
    Ok(test.result(&instance).await?)
}

async fn a_step_that_uses_ctx_after_a_scope_suspends_its_instance(open: impl Open) -> Verdict {
    let test = open().await?;
    let workflow = async |ctx: Ctx| {
        ctx.scope("first", async |_| Ok(())).await?;
        let captured_ctx = ctx.clone();
        let body = move |_| {
            captured_ctx.set_attribute("total", 1);
            std::future::ready(Ok(()))
        };
        ctx.step("misuse", body).await
    };
    let (_host, instance) = run(&test, workflow).await?;
    assert_fails(test.result(&instance).await, &["is suspended", "inside a step's body"]);
    Ok(())
}
