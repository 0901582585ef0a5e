//! Throughput, in one host or shared among several processes.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::binary::{figures, this_program};
use crate::standard::{IN_FLIGHT, rate};
use crate::workflows::Bench;

/// Each of `hosts` processes keeps its share of the workflows in flight. The first starts the others.
pub(crate) async fn throughput(bench: &Bench, url: &str, hosts: u64, is_member: bool) -> Result<Value> {
    let others = (1..if is_member { 1 } else { hosts }).map(|member| async move {
        let arguments = ["throughput", "--hosts", &hosts.to_string(), "--member", &member.to_string()];
        figures(this_program(url, &arguments)?).await?["value"].as_f64().context("a host printed no figure")
    });
    let (own, others) =
        tokio::try_join!(rate(IN_FLIGHT / hosts, || bench.chain(3)), futures::future::try_join_all(others))?;
    Ok(json!({"value": own + others.iter().sum::<f64>(), "unit": "workflows/s", "hosts": hosts}))
}
