//! How fast a step queue hands out slots when many steps wait.

use std::time::Instant;

use anyhow::{Context, Result};
use dormouse::{Ctx, Host, StepQueue, Workflow, millis};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::binary::peak_kibibytes;
use crate::measure::median;
use crate::workflows::Bench;

const QUEUE: &str = "provider";
/// Runs this many steps at once, each in the queue.
const CALLS: Workflow<u64, ()> = Workflow::new("calls");
const FEW: u64 = 100;
/// How many slots are timed, in runs of [`FEW`].
const TIMED: u64 = 2000;

/// How many steps have run.
type Count = watch::Sender<u64>;

async fn calls(ctx: Ctx<Count>, steps: u64) -> dormouse::Result<()> {
    let call = |_| {
        let body = async |step: dormouse::Step<Count>| {
            step.app().send_modify(|count| *count += 1);
            Ok(())
        };
        ctx.step("call", body).queue(StepQueue::new(QUEUE))
    };
    try_join_all((0..steps).map(call)).await.map(drop)
}

/// Slots a second with `many` instances in line, over that with [`FEW`]; and the same for the steps of one instance.
pub(crate) async fn ratio(bench: &Bench, many: u64) -> Result<Value> {
    bench.client.step_queues().set_concurrency(QUEUE, Some(5)).await?;
    let (mut rates, mut peaks) = (Vec::new(), Vec::new());
    for (instances, steps) in [(FEW, 1), (many, 1), (1, FEW), (1, many)] {
        let mut samples = Vec::new();
        while (samples.len() as u64) < TIMED.min(many) / FEW {
            samples.extend(drain(bench, instances, steps).await?);
        }
        rates.push((FEW - 10) as f64 / median(samples) * 1e3);
        peaks.push(peak_kibibytes(std::process::id()).map(|peak| peak / 1024.0));
    }
    Ok(json!({"value": rates[1] / rates[0], "unit": "ratio", "few_a_second": rates[0], "many_a_second": rates[1],
        "many_mib": peaks[1], "one_instance_few_a_second": rates[2], "one_instance_many_a_second": rates[3]}))
}

/// Lines the steps up, with their instances unloaded as after a long wait. Gives the times of the first runs of slots,
/// each without the ten in which a short line gets going.
async fn drain(bench: &Bench, instances: u64, steps: u64) -> Result<Vec<std::time::Duration>> {
    let (queues, count) = (bench.client.step_queues(), Count::default());
    let host = || Host::builder(&bench.store, count.clone()).register(CALLS, calls).start();
    queues.pause(QUEUE).await?;
    let first = host().await?;
    let starts =
        futures::stream::iter(0..instances).map(|_| first.client().start(CALLS, bench.next_id(), steps).into_future());
    starts.buffer_unordered(512).try_for_each(async |_| Ok(())).await?;
    let queue = async || queues.list().try_next().await?.context("the queue is gone");
    while queue().await?.waiting < instances * steps {
        tokio::time::sleep(millis(5)).await;
    }
    first.shutdown(millis(60_000)).await;

    let (second, mut seen, mut samples) = (host().await?, count.subscribe(), Vec::new());
    queues.resume(QUEUE).await?;
    for run in 0..(instances * steps).min(TIMED) / FEW {
        seen.wait_for(|count| *count >= run * FEW + 10).await?;
        let began = Instant::now();
        seen.wait_for(|count| *count >= (run + 1) * FEW).await?;
        samples.push(began.elapsed());
    }
    queues.set_concurrency(QUEUE, Some(1000)).await?;
    seen.wait_for(|count| *count >= instances * steps).await?;
    second.shutdown(millis(60_000)).await;
    queues.set_concurrency(QUEUE, Some(5)).await?;
    Ok(samples)
}
