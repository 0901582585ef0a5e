//! The six workloads on which other engines are measured too.

use std::time::Instant;

use anyhow::{Result, ensure};
use dormouse::{millis, secs};
use serde_json::{Value, json};

use crate::measure::percentiles;
use crate::workflows::{Bench, EVENT, FANOUT, WAITER};

pub(crate) const IN_FLIGHT: u64 = 256;

/// How many of `one` end each second, with many in flight, when they are started for ten seconds and then drained.
pub(crate) async fn rate<F: Future<Output = Result<()>>>(in_flight: u64, one: impl Fn() -> F) -> Result<f64> {
    let began = Instant::now();
    let lanes = (0..in_flight).map(|_| async {
        let mut done = 0;
        while began.elapsed() < secs(10) {
            one().await?;
            done += 1;
        }
        anyhow::Ok(done)
    });
    let done: u64 = futures::future::try_join_all(lanes).await?.iter().sum();
    Ok(done as f64 / began.elapsed().as_secs_f64())
}

pub(crate) async fn latency(bench: &Bench) -> Result<Value> {
    let (began, mut samples) = (Instant::now(), Vec::new());
    while began.elapsed() < secs(5) && samples.len() < 1000 {
        let began = Instant::now();
        bench.chain(3).await?;
        samples.push(began.elapsed());
    }
    Ok(percentiles(samples))
}

pub(crate) async fn chain(bench: &Bench, steps: u64) -> Result<Value> {
    let began = Instant::now();
    bench.chain(steps).await?;
    Ok(json!({"value": steps as f64 / began.elapsed().as_secs_f64(), "unit": "steps/s"}))
}

pub(crate) async fn fanout(bench: &Bench) -> Result<Value> {
    let began = Instant::now();
    bench.sum(FANOUT, 1000).await?;
    Ok(json!({"value": began.elapsed().as_secs_f64(), "unit": "s"}))
}

pub(crate) async fn signal(bench: &Bench) -> Result<Value> {
    let mut samples = Vec::new();
    for event in 0..100 {
        let waiter = bench.client.start(WAITER, bench.next_id(), ()).await?;
        tokio::time::sleep(millis(40 + event % 11)).await;
        let began = Instant::now();
        bench.client.signal(waiter.id(), EVENT, event).await?;
        ensure!(waiter.result().await? == Some(event), "{} returned the wrong event", waiter.id());
        samples.push(began.elapsed());
    }
    Ok(percentiles(samples))
}
