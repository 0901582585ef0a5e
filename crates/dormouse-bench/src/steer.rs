//! How quickly commands take effect, for one instance and for thousands.

use std::time::Instant;

use anyhow::{Result, ensure};
use dormouse::{Filter, Status, millis};
use serde_json::{Value, json};

use crate::binary::Binary;
use crate::measure::percentiles;
use crate::shop::{HELD, ORDER, SUBSCRIPTION, Shop};
use crate::workflows::Bench;

/// `dormouse suspend` from its start to its exit, which comes after the command has taken effect.
pub(crate) async fn command(bench: &Bench, binary: &Binary, instances: u64) -> Result<Value> {
    let (shop, mut samples) = (Shop::open(&bench.store).await?, [Vec::new(), Vec::new()]);
    for number in 0..instances {
        for (prefix, samples) in [HELD, "unheld"].into_iter().zip(&mut samples) {
            let sleeper = shop.client.start(SUBSCRIPTION, format!("{prefix}-{number}"), ()).await?;
            // Long enough for the system to go idle, and out of step with anything that polls.
            tokio::time::sleep(millis(200 + number * 7 % 50)).await;
            let is_held = sleeper.describe().await?.holder.is_some();
            ensure!(is_held == (prefix == HELD), "{} is not as its name says", sleeper.id());
            samples.push(binary.time(&format!("suspend {}", sleeper.id())).await?.0);
            ensure!(sleeper.describe().await?.summary.status == Status::Suspended, "{} went on", sleeper.id());
        }
    }
    shop.close().await;
    let [mut held, unheld] = samples.map(percentiles);
    held["unheld_ms"] = unheld["value"].clone();
    held["unheld_p99"] = unheld["p99"].clone();
    Ok(held)
}

/// One `dormouse resume` for all the suspended instances, while a host runs those that it has resumed.
pub(crate) async fn resume(bench: &Bench, binary: &Binary, instances: u64) -> Result<Value> {
    let shop = Shop::open(&bench.store).await?;
    shop.start_all(instances, |number| Some(shop.client.start(ORDER, format!("stuck-{number}"), true))).await?;
    shop.settle(instances).await?;
    shop.mend_gateway();

    let began = Instant::now();
    let (took, _) = binary.time("resume --status suspended --yes").await?;
    shop.settle(0).await?;
    let finished = began.elapsed();
    let succeeded = shop.client.count(&Filter::default().workflow(ORDER.name()).status([Status::Succeeded])).await?;
    ensure!(succeeded == instances, "{succeeded} of {instances} orders succeeded");
    shop.close().await;
    Ok(
        json!({"value": took.as_secs_f64(), "unit": "s", "instances": instances, "all_finished_s": finished.as_secs_f64()}),
    )
}
