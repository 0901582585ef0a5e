//! Random workflows, reloaded at every commit, give the result that their recorded order dictates.
//!
//! `DORMOUSE_TEST_SEED=17` runs one seed. It fixes the workflow and the operator, but not `select!` or the scheduler.

mod restless;
mod shape;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use fastrand::Rng;
use futures::TryStreamExt;
use shape::{Journal, Shape};

use crate::rig::*;

cases![
    a_random_workflow_that_is_reloaded_at_every_commit_follows_its_recorded_order,
    a_random_workflow_can_be_forked_from_any_of_its_operations
];

async fn a_random_workflow_that_is_reloaded_at_every_commit_follows_its_recorded_order(bed: &Bed) -> Verdict {
    bed.take_longer();
    let seeds = match (std::env::var("DORMOUSE_TEST_SEED"), bed.place.kind) {
        (Ok(seed), _) => seed.parse().map(|seed| seed..seed + 1)?,
        (_, Kind::Memory) => 0..200,
        (_, Kind::Sqlite) => 200..240,
        _ => 240..260,
    };
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let shape = Shape::random(&mut rng, 4);
        check(bed, format!("seed-{seed}"), &shape, rng).await.with_context(|| format!("seed {seed}: {shape:?}"))?;
    }
    Ok(())
}

async fn check(bed: &Bed, id: String, shape: &Shape, mut rng: Rng) -> Verdict {
    let journal = Arc::new(Journal::new(bed.clock.clone(), rng.fork()));
    let (code, noted) = (shape.clone(), journal.clone());
    let builder = bed.builder_on(&restless::over(&bed.store)).unload_after(secs(0));
    let host = builder.register(flow(), move |ctx, ()| code.clone().run(ctx, noted.clone())).start().await?;
    let it = bed.client.start(flow::<String>(), &id, ()).await?;

    drive(bed, &it, &mut rng).await?;
    let result = it.result().await?;
    host.shutdown(days(1)).await;
    let expected = shape.expected(&journal);
    ensure!(Some(&result) == expected.as_ref(), "it gave {result}, but its order dictates {expected:?}");
    let runs = journal.runs.lock();
    let (paths, keys): (HashSet<_>, HashSet<_>) = runs.iter().cloned().unzip();
    ensure!(paths.len() == runs.len() && keys.len() == runs.len(), "a step ran twice, or shared a key: {runs:?}");
    Ok(())
}

/// Sends signals and moves the clock, at random, until the instance stops.
async fn drive(bed: &Bed, it: &Handle<String>, rng: &mut Rng) -> Verdict {
    for number in 0.. {
        let details = bed.until(it.id(), |it| it.summary.status != Status::Executing).await?;
        let wake = details.waits.wake;
        match rng.choice(&wake.signals).filter(|_| wake.at.is_none() || rng.bool()) {
            _ if details.summary.status != Status::Idle => break,
            Some(name) => match it.signal(Signal::<u32>::named(name), number).await {
                // A timer that was already due has ended it.
                Err(ClientError::Store(StoreError::Completed { .. })) => {}
                sent => sent?,
            },
            None => bed.clock.advance(wake.at.context("it waits for nothing")?.since(bed.clock.now())),
        }
    }
    Ok(())
}

async fn a_random_workflow_can_be_forked_from_any_of_its_operations(bed: &Bed) -> Verdict {
    bed.take_longer();
    for seed in if bed.place.kind == Kind::Memory { 0..100 } else { 100..105 } {
        let mut rng = Rng::with_seed(seed);
        let shape = Shape::random(&mut rng, 4);
        check_forks(bed, format!("seed-{seed}"), &shape, rng)
            .await
            .with_context(|| format!("seed {seed}: {shape:?}"))?;
    }
    Ok(())
}

async fn check_forks(bed: &Bed, id: String, shape: &Shape, mut rng: Rng) -> Verdict {
    let mut new_journal = || Arc::new(Journal::new(bed.clock.clone(), rng.fork()));
    let (first, again) = (new_journal(), new_journal());
    let journal = Arc::new(parking_lot::Mutex::new(first.clone()));
    let (code, current) = (shape.clone(), journal.clone());
    let fails_unless_forked = move |ctx: Ctx, ()| {
        let result = code.clone().run(ctx.clone(), current.lock().clone());
        async move { result.await.and_then(|result| ctx.id().contains('/').then_some(result).ok_or(Error::new("no"))) }
    };
    let host = bed.builder().register(flow(), fails_unless_forked).start().await?;
    drive(bed, &bed.client.start(flow(), &id, ()).await?, &mut rng).await?;
    let history: Vec<_> = bed.client.history(&id).try_collect().await?;
    let names = BTreeSet::from_iter(history.into_iter().filter(|entry| entry.event == "begun").map(|entry| entry.name));

    for name in names {
        let is_last = name == "last";
        *journal.lock() = if is_last { again.clone() } else { Arc::new(Journal::new(bed.clock.clone(), rng.fork())) };
        let fork = bed.client.handle(flow::<String>(), format!("{id}/{name}"));
        bed.client.fork(&id, &name, fork.id()).await?;
        drive(bed, &fork, &mut rng).await?;
        let result = fork.result().await.with_context(|| format!("from `{name}`"))?;
        ensure!(!is_last || (Some(result) == shape.expected(&first) && again.runs.lock().is_empty()), "it ran again");
    }
    host.shutdown(days(1)).await;
    Ok(())
}
