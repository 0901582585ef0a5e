//! Whether deleting keeps up with a host that runs flat out.

use std::time::Instant;

use anyhow::Result;
use dormouse::{Filter, secs};
use serde_json::{Value, json};

use crate::measure::{log_bytes, stored_bytes};
use crate::standard::{IN_FLIGHT, rate};
use crate::workflows::Bench;

const KEPT_FOR: std::time::Duration = secs(10);

/// The value is the age of the oldest instance at its worst, which is 10 s if deleting is never behind.
pub(crate) async fn run(bench: &Bench, url: &str, seconds: u64) -> Result<Value> {
    bench.store.instances().set_retention(Some(KEPT_FOR)).await?;
    let (began, mut rates, mut sizes, mut logs, mut oldest) = (Instant::now(), vec![], vec![], vec![], KEPT_FOR);
    while began.elapsed() < secs(seconds) {
        rates.push(rate(IN_FLIGHT, || bench.chain(3)).await?);
        let (now, query) = (bench.store.clock().now(), bench.store.query());
        while !query.list(&Filter::default().created_before(now - oldest), None, 1).await?.instances.is_empty() {
            oldest += KEPT_FOR / 20;
        }
        sizes.extend(stored_bytes(url).await.map(|bytes| bytes >> 20));
        logs.extend(log_bytes(url).await.map(|bytes| bytes >> 20));
    }
    Ok(json!({"value": oldest.as_secs_f64(), "unit": "s", "per_s": rates.iter().sum::<f64>() / rates.len() as f64,
        "last_per_s": rates.last(), "halfway_mib": sizes.get(sizes.len() / 2), "last_mib": sizes.last(),
        "largest_log_mib": logs.iter().max()}))
}
