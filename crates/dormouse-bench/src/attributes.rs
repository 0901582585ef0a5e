//! What indexed attributes cost.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::shop::with_attributes;
use crate::standard::{IN_FLIGHT, rate};
use crate::workflows::{Bench, CHAIN};

/// Throughput with three attributes an instance, over that with none.
pub(crate) async fn ratio(bench: &Bench) -> Result<Value> {
    let bare = || rate(IN_FLIGHT, || bench.chain(3));
    let indexed = || {
        rate(IN_FLIGHT, || async {
            let start = with_attributes(bench.client.start(CHAIN, bench.next_id(), 3), bench.started());
            let sum = start.await?.result().await?;
            ensure!(sum == 3, "3 steps summed to {sum}");
            Ok(())
        })
    };
    // In this order, the growth of the store weighs on both alike.
    let rates = [bare().await?, indexed().await?, indexed().await?, bare().await?];
    let (bare, indexed) = (rates[0].midpoint(rates[3]), rates[1].midpoint(rates[2]));
    Ok(json!({"value": indexed / bare, "unit": "ratio", "with_none_per_s": bare, "with_three_per_s": indexed}))
}
