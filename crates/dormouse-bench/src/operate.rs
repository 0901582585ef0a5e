//! How quickly an operator finds things in a large store, while workflows run.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Result, ensure};
use dormouse::{Timestamp, millis};
use serde_json::{Map, Value, json};
use tokio::time::MissedTickBehavior;

use crate::binary::Binary;
use crate::measure::percentiles;
use crate::shop::{ORDER, REFUND, SHIPMENT, SUBSCRIPTION, Shop, with_attributes};
use crate::workflows::Bench;

/// The mix of instances repeats this often.
pub(crate) const BLOCK: u64 = 100;
const PARCELS: u64 = 9;
const PAGE: usize = 50;
const SAMPLES: usize = 5;

pub(crate) async fn run(bench: &Bench, binary: &Binary, instances: u64) -> Result<Value> {
    let instances = instances.next_multiple_of(BLOCK);
    let (shop, began, opened_at) = (Shop::open(&bench.store).await?, Instant::now(), bench.store.clock().now());
    fill(&shop, instances).await?;
    let filling = began.elapsed();

    let (began, ran) = (Instant::now(), Cell::new(0));
    let mut result = tokio::select! {
        result = measure(binary, instances, opened_at, opened_at + filling / 2) => result?,
        Err(error) = keep_busy(bench, &ran) => return Err(error),
    };
    result["instances"] = instances.into();
    result["fill_s"] = filling.as_secs_f64().into();
    result["running_per_s"] = (f64::from(ran.get()) / began.elapsed().as_secs_f64()).into();
    shop.close().await;
    Ok(result)
}

/// Of every hundred: a suspended order, a shipment with nine parcels, five sleepers, four failures and 80 good orders.
pub(crate) async fn fill(shop: &Shop, instances: u64) -> Result<()> {
    let start = |number| {
        let (client, id) = (&shop.client, format!("i{number}"));
        let start = match number % BLOCK {
            0 => client.start(ORDER, id, true),
            1 => client.start(SHIPMENT, id, PARCELS),
            2..=10 => return None,
            11..=15 => client.start(SUBSCRIPTION, id, ()),
            16..=19 => client.start(REFUND, id, ()),
            _ => client.start(ORDER, id, false),
        };
        Some(with_attributes(start, number))
    };
    shop.start_all(instances, start).await?;
    shop.settle(instances / BLOCK).await
}

/// Runs up to 500 three-step workflows a second: a busy store, on a machine that still has time for the operator.
async fn keep_busy(bench: &Bench, ran: &Cell<u32>) -> Result<Infallible> {
    let mut turns = tokio::time::interval(millis(20));
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        turns.tick().await;
        let done = futures::future::try_join_all((0..10).map(|_| bench.chain(3))).await?;
        ran.set(ran.get() + done.len() as u32);
    }
}

async fn measure(binary: &Binary, instances: u64, opened_at: Timestamp, halfway: Timestamp) -> Result<Value> {
    let page = |filters: &str| format!("list --json --limit {PAGE} {filters}");
    let indexed = [
        ("show", "show i0".into()),
        ("all", page("")),
        ("status", page("--status suspended")),
        ("status_completed", page("--status completed")),
        ("workflow", page("--workflow refund")),
        ("parent", page("--parent i1")),
        ("created", page(&format!("--created-after {opened_at} --created-before {halfway}"))),
        ("attribute_rare", page("--attr customer=c0")),
        ("attribute_common", page("--attr region=west")),
        ("attribute_range", page("--attr total>=5000")),
    ];
    // These have no index, so their worst case is to match nothing and read every row.
    let scanning = [
        ("version", page("--version 2")),
        ("site", page("--site none")),
        ("application", page("--application none")),
        ("machine", page("--machine none")),
        ("step", page("--step none")),
        ("error", page("--error none")),
        ("updated", page("--updated-before 2001-01-01")),
    ];
    let counts = [
        ("by_status", "count --group-by status".into()),
        ("suspended", "count --status suspended".into()),
        ("causes", "count --status suspended --group-by step,error".into()),
    ];
    let (slowest, indexed) = medians(binary, indexed, true).await?;
    let (slowest_scan, scanning) = medians(binary, scanning, false).await?;
    let (slowest_count, counts) = medians(binary, counts, true).await?;

    let began = Instant::now();
    let (listed, peak) = binary.stream("list --json").await?;
    ensure!(listed >= instances, "{listed} of {instances} instances were listed");
    Ok(json!({
        "value": slowest, "unit": "ms", "indexed_ms": indexed,
        "slowest_scan_ms": slowest_scan, "scanning_ms": scanning,
        "slowest_count_ms": slowest_count, "count_ms": counts,
        "list_all_s": began.elapsed().as_secs_f64(), "list_all_peak_rss_mib": peak,
    }))
}

/// The median time of each command in milliseconds, and the largest of those.
async fn medians(
    binary: &Binary,
    commands: impl IntoIterator<Item = (&str, String)>,
    finds_some: bool,
) -> Result<(f64, Map<String, Value>)> {
    let (mut slowest, mut each) = (0.0, Map::new());
    for (name, words) in commands {
        let mut samples = Vec::new();
        for _ in 0..SAMPLES {
            let (took, printed) = binary.time(&words).await?;
            ensure!(printed.is_empty() != finds_some, "`dormouse {words}` printed {printed:?}");
            samples.push(took);
        }
        let median = percentiles(samples)["value"].as_f64().unwrap_or(f64::NAN);
        slowest = median.max(slowest);
        each.insert(name.into(), ((median * 10.0).round() / 10.0).into());
    }
    Ok((slowest, each))
}
