//! What a flood of one workflow does to the latency of another.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use dormouse::{Workflow, millis, secs};
use serde_json::{Value, json};

use crate::measure::percentiles;
use crate::standard::rate;
use crate::workflows::{BYSTANDER, Bench};

/// The other workflow's 99th percentile with `in_flight` of the flood's, over that with none.
pub(crate) async fn ratio(bench: &Bench, in_flight: u64) -> Result<Value> {
    let quiet = slowest(bench, BYSTANDER).await?;
    let mut result = json!({"unit": "ratio", "quiet_p99_ms": quiet});
    for (in_flight, ratio, per_s) in
        [(in_flight.div_ceil(10), "tenth", "tenth_per_s"), (in_flight, "value", "flood_per_s")]
    {
        let (flood, flooded) = tokio::try_join!(rate(in_flight, || bench.chain(3)), slowest(bench, BYSTANDER))?;
        (result[ratio], result[per_s]) = ((flooded / quiet).into(), flood.into());
    }
    Ok(result)
}

/// It runs in a task of its own, as another part of an application would.
async fn slowest(bench: &Bench, workflow: Workflow<u64, u64>) -> Result<f64> {
    let (client, prefix) = (bench.client.clone(), bench.next_id());
    let samples = tokio::spawn(async move {
        let (began, mut samples) = (Instant::now(), Vec::new());
        while began.elapsed() < secs(9) {
            tokio::time::sleep(millis(5)).await;
            let (id, began) = (format!("{prefix}-{}", samples.len()), Instant::now());
            ensure!(client.start(workflow.clone(), id, 3).await?.result().await? == 3, "a sum is wrong");
            samples.push(began.elapsed());
        }
        Ok(samples)
    });
    percentiles(samples.await??)["p99"].as_f64().context("there are no samples")
}
