//! What it costs to load an instance that has had a long life.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dormouse::{Data, Handle, Host, Status, millis};
use serde_json::{Value, json};

use crate::measure::median;
use crate::workflows::{Bench, EVENT, ROUNDS};

const LIVES: [u64; 2] = [10, 1_000_000];
const SAMPLES: usize = 5;

/// From a signal to the result, for instances that are unloaded in a round of `repeat`.
pub(crate) async fn ratio(bench: &Bench) -> Result<Value> {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        // Both are made before either is timed, so that both find the store in the same state.
        let sleepers = [asleep_after(bench, LIVES[0]).await?, asleep_after(bench, LIVES[1]).await?];
        for ((sleeper, rounds), samples) in sleepers.iter().zip(LIVES).zip(&mut samples) {
            samples.push(wake(sleeper, rounds).await?);
        }
    }
    let [short, long] = samples.map(median);
    Ok(json!({"value": long / short, "unit": "ratio", "after_ten_ms": short, "after_a_million_ms": long}))
}

async fn asleep_after(bench: &Bench, rounds: u64) -> Result<Handle<u64>> {
    let instance = bench.client.start(ROUNDS, bench.next_id(), rounds).await?;
    unload_when_idle(&bench.host, &instance).await?;
    Ok(instance)
}

pub(crate) async fn unload_when_idle<O: Data>(host: &Host, instance: &Handle<O>) -> Result<()> {
    while instance.describe().await?.summary.status != Status::Idle {
        tokio::time::sleep(millis(10)).await;
    }
    host.unload(instance.id()).await?;
    Ok(())
}

async fn wake(sleeper: &Handle<u64>, rounds: u64) -> Result<Duration> {
    tokio::time::sleep(millis(50)).await;
    let began = Instant::now();
    sleeper.signal(EVENT, 1).await?;
    ensure!(sleeper.result().await? == rounds + 1, "{} lost count of its rounds", sleeper.id());
    Ok(began.elapsed())
}
