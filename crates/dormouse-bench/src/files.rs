//! Workflow files: a whole run, a long loop, and HTTP calls beside the same in Rust.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use dormouse::{Client, Ctx, Host, Workflow, secs};
use dormouse_files::Folder;
use serde_json::{Value, json};

use crate::binary::Binary;
use crate::measure::{median, percentiles};
use crate::standard::{IN_FLIGHT, rate};
use crate::workflows::Bench;

const CALLS: [&str; 3] = ["reserve", "charge", "ship"];

fn write(folder: &Path, name: &str, tasks: &str) -> std::io::Result<()> {
    let text = format!("document: {{dsl: 1.0.0, namespace: bench, name: {name}, version: 1.0.0}}\ndo: [{tasks}]");
    std::fs::write(folder.join(format!("{name}.yaml")), text)
}

pub(crate) async fn run(binary: &Binary, times: u64) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let tasks = "total: {set: {total: '${ map(. * 2) | add }'}}, \
        judge: {switch: [large: {when: .total > 100, then: end}]}, \
        tell: {set: {text: '${ \"only \\(.total)\" }'}}";
    write(folder.path(), "small", tasks)?;
    let words = format!("run {} --input [1,2,3]", folder.path().join("small.yaml").display());
    let (mut samples, mut firsts) = (Vec::new(), Vec::new());
    for number in 0..times {
        let (took, printed) = binary.time(&words).await?;
        ensure!(printed.contains("only 12"), "it printed {printed}");
        samples.push(took);
        firsts.push(binary.time(&format!("{words} --store {}/{number}.db", folder.path().display())).await?.0);
    }
    let mut result = percentiles(samples);
    result["with_a_new_sqlite_store_ms"] = median(firsts).into();
    Ok(result)
}

/// The list is carried through every round, which is what could make it quadratic.
pub(crate) async fn long_loop(bench: &Bench, items: u64) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    write(folder.path(), "sum", "each: {for: {in: .items}, do: [add: {set: .sum += $item}], output: {as: .sum}}")?;
    let host = Folder::new(folder.path()).host(&bench.store).await?;
    let mut costs = Vec::new();
    for count in [items.div_ceil(10), items] {
        let (sum, id) = (Workflow::<Value, u64>::named("sum", None), format!("sum-{}", costs.len()));
        let (before, began) = (bytes_written(), Instant::now());
        let sum = host.client().start(sum, id, json!({"items": Vec::from_iter(0..count)})).await?.result().await?;
        ensure!(sum == count * (count - 1) / 2, "the sum is {sum}");
        let written = bytes_written().zip(before).map(|(after, before)| (after - before) as f64 / count as f64);
        costs.push((began.elapsed().as_secs_f64() * 1e6 / count as f64, written));
    }
    host.shutdown(secs(5)).await;
    let ((short, short_bytes), (long, long_bytes)) = (costs[0], costs[1]);
    Ok(json!({
        "value": long / short, "unit": "ratio", "items": items, "microseconds_an_item": long,
        "bytes_written_an_item": long_bytes, "bytes_ratio": long_bytes.zip(short_bytes).map(|(long, short)| long / short),
    }))
}

/// All that this process has written to files, on Linux. A store's size would hide what it has trimmed again.
fn bytes_written() -> Option<u64> {
    let io = std::fs::read_to_string("/proc/self/io").ok()?;
    io.split("wchar:").nth(1)?.split_whitespace().next()?.parse().ok()
}

async fn in_rust(ctx: Ctx<(reqwest::Client, String)>, mut order: Value) -> dormouse::Result<Value> {
    for name in CALLS {
        let body = order.to_string();
        let call = ctx.step(name, move |step| {
            let (client, url) = step.app();
            let request = client.post(format!("{url}/{name}")).header("content-type", "application/json");
            let request = request.header("idempotency-key", step.idempotency_key()).body(body.clone());
            async { Ok(serde_json::from_slice::<Value>(&request.send().await?.error_for_status()?.bytes().await?)?) }
        });
        order = call.await?;
    }
    Ok(order)
}

pub(crate) async fn calls(bench: &Bench) -> Result<Value> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let echo = axum::Router::new().fallback(async |order: axum::Json<Value>| order);
    let service = tokio::spawn(async { axum::serve(listener, echo).await });

    let folder = tempfile::tempdir()?;
    let task =
        |name| format!("{name}: {{call: http, with: {{method: post, endpoint: '{url}/{name}', body: '${{ . }}'}}}}");
    write(folder.path(), "in-a-file", &CALLS.map(task).join(","))?;
    let host = Folder::new(folder.path()).host(&bench.store).await?;
    let version = bench.store.query().catalogue().await?.into_iter().find(|offer| offer.workflow.name == "in-a-file");
    let file =
        throughput(&host.client(), Workflow::named("in-a-file", version.map(|offer| offer.workflow.version))).await?;
    host.shutdown(secs(5)).await;

    // The file's calls have installed the TLS provider that building a client asks for.
    let (client, workflow) = (reqwest::Client::builder().no_proxy().build()?, Workflow::new("in-rust"));
    let host = Host::builder(&bench.store, (client, url)).register(workflow.clone(), in_rust).start().await?;
    let rust = throughput(&host.client(), workflow).await?;
    host.shutdown(secs(5)).await;
    service.abort();
    Ok(json!({"value": file / rust, "unit": "ratio", "file_per_s": file, "rust_per_s": rust}))
}

async fn throughput(client: &Client, workflow: Workflow<Value, Value>) -> Result<f64> {
    let started = AtomicU64::new(0);
    rate(IN_FLIGHT, || async {
        let number = started.fetch_add(1, Relaxed);
        let (id, order) = (format!("{}-{number}", workflow.name()), json!({"order": number, "cents": 4900}));
        ensure!(
            client.start(workflow.clone(), id, order.clone()).await?.result().await? == order,
            "the order has changed"
        );
        Ok(())
    })
    .await
}
