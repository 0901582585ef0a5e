//! Very many instances that wake together, sleep beside live work, or lose their host.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dormouse::{Ctx, Filter, Host, Status, Step, Timestamp, Workflow, days, millis, secs};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Semaphore;

use super::{flood, none_left};
use crate::binary::{figures, this_program};
use crate::measure::share_of_a_core;
use crate::workflows::{Bench, SLEEPER};

/// Its step's first attempt never ends.
const VICTIM: Workflow<(), ()> = Workflow::new("victim");
const OPEN: [Status; 3] = [Status::Executing, Status::Idle, Status::Suspended];

/// Puts instances to sleep until `wake`, and leaves them unloaded.
async fn put_to_sleep(bench: &Bench, count: u64, wake: Timestamp) -> Result<()> {
    flood(count, |_| bench.client.start(SLEEPER, bench.next_id(), wake)).await?;
    while bench.host.residents() > 0 || bench.client.count(&Filter::default().status([Status::Idle])).await? < count {
        ensure!(bench.store.clock().now() < wake, "the timers were due before all were set; run it again");
        tokio::time::sleep(millis(200)).await;
    }
    Ok(())
}

/// How long after their common time the last of the instances has ended.
pub(crate) async fn timers(bench: &Bench, count: u64) -> Result<Duration> {
    let (clock, trial, began) = (bench.store.clock(), count.div_ceil(20), Instant::now());
    // The time must be chosen before they are made, so a few show how long that will take.
    flood(trial, |_| bench.client.start(SLEEPER, bench.next_id(), Timestamp::MIN)).await?;
    none_left(&bench.client, &OPEN).await?;
    let wake = clock.now() + began.elapsed() * 60 + secs(8);
    put_to_sleep(bench, count, wake).await?;
    clock.sleep_until(wake).await;
    none_left(&bench.client, &OPEN).await?;
    Ok(clock.now().since(wake))
}

/// What a new process does beside the sleepers, against one on an empty store.
pub(crate) async fn sleepers(bench: &Bench, url: &str, count: u64) -> Result<Value> {
    let throughput = async |member: &str| {
        let run = figures(this_program(url, &["throughput", "--member", member])?).await?;
        run["value"].as_f64().context("it printed no figure")
    };
    let alone = throughput("1").await?;
    put_to_sleep(bench, count, bench.store.clock().now() + days(30)).await?;
    let (beside, idle) = (throughput("2").await?, figures(this_program(url, &["idle", "--member", "3"])?).await?);
    Ok(json!({"value": beside / alone, "unit": "ratio", "size": count, "beside_per_s": beside,
        "host_startup_s": idle["startup_s"], "host_mib": idle["peak_pss_mib"], "host_percent_of_a_core": idle["value"]}))
}

pub(crate) async fn idle() -> Result<Value> {
    Ok(json!({"value": share_of_a_core(std::process::id()).await?, "unit": "% of a core"}))
}

fn victim(ctx: Ctx<&'static Semaphore>, (): ()) -> impl Future<Output = dormouse::Result<()>> {
    ctx.step("work", async |step: Step<&'static Semaphore>| {
        if step.attempt() == 1 {
            step.app().add_permits(1);
            std::future::pending::<()>().await;
        }
        Ok(())
    })
}

/// The host that [`recovery`] kills. It prints a line once all of its instances are in the middle of a step.
pub(crate) async fn doomed(bench: &Bench, count: u64) -> Result<Value> {
    static RUNNING: Semaphore = Semaphore::const_new(0);
    let host = Host::builder(&bench.store, &RUNNING).max_residents(count as usize).register(VICTIM, victim);
    let host = host.start().await?;
    flood(count, |_| host.client().start(VICTIM, bench.next_id(), ())).await?;
    let _all = RUNNING.acquire_many(count as u32).await?;
    println!("running");
    std::future::pending().await
}

/// From `kill -9` until a new host has finished them all. On PostgreSQL that includes what is left of the lease.
pub(crate) async fn recovery(bench: &Bench, url: &str, count: u64) -> Result<Duration> {
    static UNUSED: Semaphore = Semaphore::const_new(0);
    let size = count.to_string();
    let mut doomed = this_program(url, &["doomed", "--size", &size, "--member", &size])?;
    let mut doomed = doomed.stdout(Stdio::piped()).spawn()?;
    let stdout = doomed.stdout.take().context("the host has no stdout")?;
    BufReader::new(stdout).lines().next_line().await?.context("the host ended too soon")?;
    doomed.kill().await?;
    let began = Instant::now();
    let host = Host::builder(&bench.store, &UNUSED).register(VICTIM, victim).start().await?;
    none_left(&bench.client, &OPEN).await?;
    let took = began.elapsed();
    host.shutdown(secs(10)).await;
    Ok(took)
}
