//! Work that is started from outside its host's process.

use std::time::Instant;

use anyhow::{Result, ensure};
use dormouse::postgres::sqlx::{self, AssertSqlSafe};
use dormouse::sqlite::rusqlite;
use dormouse::{Client, Filter, Status, millis};
use serde_json::{Value, json};

use super::none_left;
use crate::binary::{Binary, figures, this_program};
use crate::measure::{connect, median};
use crate::standard::{IN_FLIGHT, rate};
use crate::workflows::{Bench, CHAIN};

/// Three-step workflows that a client in another process starts and awaits.
pub(crate) async fn client(url: &str) -> Result<Value> {
    figures(this_program(url, &["remote-client"])?).await
}

/// That process. It has no host.
pub(crate) async fn run_client(url: &str) -> Result<Value> {
    let client = Client::new(&dormouse::open(url).await?);
    let started = std::sync::atomic::AtomicU64::new(0);
    let one = async || {
        let id = format!("remote{}", started.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        ensure!(client.start(CHAIN, id, 3).await?.result().await? == 3, "a sum is wrong");
        Ok(())
    };
    let mut samples = Vec::new();
    for _ in 0..300 {
        let began = Instant::now();
        one().await?;
        samples.push(began.elapsed());
    }
    Ok(json!({"value": rate(IN_FLIGHT, one).await?, "unit": "workflows/s", "one_at_a_time_ms": median(samples)}))
}

/// From one `INSERT` of that many rows until their workflows have ended.
pub(crate) async fn intake(bench: &Bench, url: &str, count: u64) -> Result<std::time::Duration> {
    let (table, prefix) = (bench.store.instances().intake_table().unwrap_or_default(), bench.next_id());
    let insert = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
         INSERT INTO {table} (instance, workflow, input) SELECT '{prefix}-' || n, 'chain', '3' FROM numbers"
    );
    let (done, began) = (Filter::default().status([Status::Succeeded]), Instant::now());
    let before = bench.client.count(&done).await?;
    if url.starts_with("postgres") {
        sqlx::raw_sql(AssertSqlSafe(insert)).execute(&mut connect(url).await?.0).await?;
    } else {
        rusqlite::Connection::open(url.trim_start_matches("sqlite://"))?.execute_batch(&insert)?;
    }
    while bench.client.describe(format!("{prefix}-{count}")).await.is_err() {
        tokio::time::sleep(millis(10)).await;
    }
    none_left(&bench.client, &[Status::Executing]).await?;
    let took = began.elapsed();
    ensure!(bench.client.count(&done).await? == before + count, "some rows did not lead to a success");
    Ok(took)
}

/// `dormouse start` and `dormouse wait`, each as a whole process.
pub(crate) async fn command_line(bench: &Bench, binary: &Binary, samples: u64) -> Result<Value> {
    let (mut starts, mut waits) = (Vec::new(), Vec::new());
    for id in (0..samples).map(|_| bench.next_id()) {
        starts.push(binary.time(&format!("start chain --input 3 --id {id}")).await?.0);
        let (took, output) = binary.time(&format!("wait {id}")).await?;
        ensure!(output == "3\n", "3 steps summed to {output}");
        waits.push(took);
    }
    Ok(json!({"value": median(starts), "unit": "ms", "wait_ms": median(waits)}))
}
