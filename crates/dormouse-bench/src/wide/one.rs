//! One instance with large payloads, or with very many children, steps or signals.

use std::ops::ControlFlow::{Break, Continue};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dormouse::{Ctx, Host, Workflow, secs};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::flood;
use crate::measure::median;
use crate::workflows::{Bench, EVENT, FANOUT};

const ECHO: Workflow<String, String> = Workflow::new("echo");
const PARENT: Workflow<u64, u64> = Workflow::new("parent");
const CHILD: Workflow<u64, u64> = Workflow::new("child");
const COLLECTOR: Workflow<u64, u64> = Workflow::new("collector");

/// The payload is stored three times: as the input, a step's result and the output.
async fn echo(ctx: Ctx<()>, text: String) -> dormouse::Result<String> {
    ctx.step("echo", move |_| std::future::ready(Ok(text.clone()))).await
}

async fn parent(ctx: Ctx<()>, children: u64) -> dormouse::Result<u64> {
    Ok(try_join_all((0..children).map(|index| ctx.child(CHILD, index))).await?.iter().sum())
}

async fn collector(ctx: Ctx<()>, signals: u64) -> dormouse::Result<u64> {
    ctx.repeat("collect", (0, 0), move |ctx, (taken, sum): (u64, u64)| async move {
        Ok(if taken == signals { Break(sum) } else { Continue((taken + 1, sum + ctx.signal(EVENT).await?)) })
    })
    .await
}

async fn host(bench: &Bench) -> Result<Host> {
    let child = |ctx: Ctx<()>, index| ctx.step("step", move |_| async move { Ok(index) });
    let builder = Host::builder(&bench.store, ()).register(ECHO, echo).register(COLLECTOR, collector);
    Ok(builder.register(PARENT, parent).register(CHILD, child).start().await?)
}

/// The median time of one workflow, with text that does not compress.
pub(crate) async fn payloads(bench: &Bench) -> Result<Value> {
    let (host, mut result) = (host(bench).await?, json!({"unit": "ms"}));
    for (key, bytes, runs) in [("1_kib_ms", 1 << 10, 500), ("100_kib_ms", 100 << 10, 200), ("value", 10 << 20, 9)] {
        let (text, mut samples) = (String::from_iter((0..bytes).map(|_| fastrand::alphanumeric())), Vec::new());
        for _ in 0..runs {
            let (input, began) = (text.clone(), Instant::now());
            let output = host.client().start(ECHO, bench.next_id(), input).await?.result().await?;
            samples.push(began.elapsed());
            ensure!(output == text, "the payload came back changed");
        }
        result[key] = median(samples).into();
    }
    Ok(result)
}

pub(crate) async fn children(bench: &Bench, count: u64) -> Result<Duration> {
    let (host, began) = (host(bench).await?, Instant::now());
    let sum = host.client().start(PARENT, bench.next_id(), count).await?.result().await?;
    finish(host, began, count, sum).await
}

pub(crate) async fn steps(bench: &Bench, count: u64) -> Result<Duration> {
    let began = Instant::now();
    bench.sum(FANOUT, count).await.map(|()| began.elapsed())
}

pub(crate) async fn signals(bench: &Bench, count: u64) -> Result<Duration> {
    let (host, began) = (host(bench).await?, Instant::now());
    let collector = host.client().start(COLLECTOR, bench.next_id(), count).await?;
    flood(count, |index| collector.signal(EVENT, index)).await?;
    finish(host, began, count, collector.result().await?).await
}

async fn finish(host: Host, began: Instant, count: u64, sum: u64) -> Result<Duration> {
    let took = began.elapsed();
    ensure!(sum == count * (count - 1) / 2, "{count} numbers summed to {sum}");
    host.shutdown(secs(10)).await;
    Ok(took)
}
