//! Every test replays its instances, and so finds code that is not deterministic.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dormouse::days;
use futures::future::try_join_all;

use crate::*;

on_both!(
    steps_in_the_order_of_a_hash_set_are_reported,
    an_operation_that_only_a_replay_makes_is_reported,
    a_result_that_changes_is_reported,
    a_scope_that_has_folded_away_was_replayed_while_it_was_open,
    a_map_in_the_result_and_a_panic_are_not_reported,
);

fn step(ctx: &Ctx, name: impl ToString) -> dormouse::ctx::StepCall<()> {
    ctx.step(name.to_string(), |_| async { Ok(()) })
}

async fn steps_in_the_order_of_a_hash_set_are_reported(open: impl Open) -> Verdict {
    let test = open().await?;
    let code = async |ctx: Ctx| {
        for name in HashSet::<u32>::from_iter(0..8) {
            step(&ctx, name).await?;
        }
        Ok(())
    };
    let (_host, it) = run(&test, code).await?;
    assert_fails(test.result(&it).await, &["`it` is not deterministic", "in a replay", "the code waits for step"]);
    Ok(())
}

async fn an_operation_that_only_a_replay_makes_is_reported(open: impl Open) -> Verdict {
    let (test, runs) = (open().await?, Arc::new(AtomicU32::new(1)));
    let code = move |ctx: Ctx| try_join_all((0..runs.fetch_add(1, Relaxed)).map(|name| step(&ctx, name)));
    let _running = run(&test, code).await?;
    assert_fails(test.sleep(days(1)).await, &["a replay made step `1`, which the first run did not"]);
    Ok(())
}

async fn a_result_that_changes_is_reported(open: impl Open) -> Verdict {
    let (test, runs) = (open().await?, Arc::new(AtomicU32::new(0)));
    let (_host, it) = run(&test, move |_| std::future::ready(Ok(runs.fetch_add(1, Relaxed)))).await?;
    assert_fails(test.result(&it).await, &["the first run returned 0, but a replay returned 1"]);
    Ok(())
}

async fn a_scope_that_has_folded_away_was_replayed_while_it_was_open(open: impl Open) -> Verdict {
    let test = open().await?;
    let (_host, it) = run(&test, |ctx| ctx.scope("inside", |ctx| step(&ctx, fastrand::u64(..)))).await?;
    assert_fails(test.result(&it).await, &["not deterministic"]);
    Ok(())
}

async fn a_map_in_the_result_and_a_panic_are_not_reported(open: impl Open) -> Verdict {
    let test = open().await?;
    let (host, it) = run(&test, async |_| Ok(HashMap::<u32, u32>::from_iter((0..20).zip(0..20)))).await?;
    assert_eq!(test.result(&it).await?.len(), 20);
    host.shutdown(secs(25)).await;
    test.client().delete(&it).await?;
    let (_host, it) = run::<(), _>(&test, async |ctx| step(&ctx, "first").await.map(|()| panic!("oh no"))).await?;
    assert_fails(test.result(&it).await, &["is suspended", "oh no"]);
    Ok(())
}

#[tokio::test]
async fn replaying_a_long_workflow_costs_in_proportion_to_its_length() -> Verdict {
    let (test, replayed) = (Test::in_memory().await?, Arc::new(AtomicU32::new(0)));
    let counter = replayed.clone();
    let code = move |ctx: Ctx| {
        let counter = counter.clone();
        async move {
            for _ in 0..500 {
                counter.fetch_add(1, Relaxed);
                step(&ctx, "one").await?;
            }
            Ok(())
        }
    };
    let (_host, it) = run(&test, code).await?;
    test.result(&it).await?;
    assert!((500 * 8..500 * 8 * 20).contains(&replayed.load(Relaxed)), "{replayed:?}");
    Ok(())
}
