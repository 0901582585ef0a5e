//! Over HTTP: how many workflows are started and awaited, and how quickly the dashboard shows a large store.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dormouse::{millis, secs};
use dormouse_server::{Access, Token, Web};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use crate::binary::Binary;
use crate::measure::median;
use crate::operate;
use crate::shop::Shop;
use crate::standard::{IN_FLIGHT, rate};
use crate::workflows::{Bench, FANOUT};

const TOKEN: &str = "the-token-of-the-benchmark";
const SAMPLES: usize = 9;

struct Site {
    url: String,
    client: reqwest::Client,
    /// It is killed when it is dropped.
    _service: Option<Child>,
}

impl Site {
    fn new(url: String, service: Option<Child>) -> Result<Self> {
        #[expect(deprecated, reason = "the client insists on a provider, though it speaks no TLS here")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(Self { url, client: reqwest::Client::builder().no_proxy().build()?, _service: service })
    }

    /// `dormouse serve`, in a process of its own.
    async fn served(binary: &Binary) -> Result<Self> {
        let mut command = binary.command("serve --listen 0 --config /dev/null");
        let mut service =
            command.env("DORMOUSE_TOKEN", TOKEN).env_remove("DORMOUSE_LOG").stderr(Stdio::piped()).spawn()?;
        let mut log = BufReader::new(service.stderr.take().context("the service has no log")?).lines();
        let url = loop {
            let line = log.next_line().await?.context("the service ended before it listened")?;
            if let Some(start) = line.find("http://") {
                break line[start..].to_owned();
            }
        };
        tokio::spawn(async move { tokio::io::copy(&mut log.into_inner(), &mut tokio::io::sink()).await });
        Self::new(url, Some(service))
    }

    /// The router, in the host's own process.
    async fn mounted(bench: &Bench) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(Web::new(bench.client.clone(), Access::token(Token::new(TOKEN)?)).serve(listener));
        Self::new(url, None)
    }

    async fn chain(&self, bench: &Bench) -> Result<()> {
        let request = self.client.post(format!("{}/api/v1/instances?wait=1m", self.url)).bearer_auth(TOKEN);
        let body = json!({"workflow": "chain", "id": bench.next_id(), "input": 3}).to_string();
        let answer: Value = serde_json::from_slice(&request.body(body).send().await?.bytes().await?)?;
        ensure!(answer["output"] == 3, "three steps gave {answer}");
        Ok(())
    }

    async fn page(&self, path: &str) -> Result<(Duration, String)> {
        let began = Instant::now();
        let response = self.client.get(format!("{}{path}", self.url)).bearer_auth(TOKEN).send().await?;
        let page = response.error_for_status()?.text().await?;
        Ok((began.elapsed(), page))
    }

    /// The median time of each page in milliseconds, and the largest of those. Each must show its words.
    async fn medians(&self, pages: &[(&str, &str)]) -> Result<(f64, Map<String, Value>)> {
        let (mut slowest, mut each) = (0.0, Map::new());
        for (path, words) in pages {
            let mut samples = Vec::new();
            for _ in 0..SAMPLES {
                let (took, page) = self.page(path).await?;
                ensure!(page.contains(words), "{path} does not show {words:?}");
                samples.push(took);
            }
            let median = median(samples);
            slowest = median.max(slowest);
            each.insert((*path).into(), ((median * 10.0).round() / 10.0).into());
        }
        Ok((slowest, each))
    }
}

pub(crate) async fn throughput(bench: &Bench, binary: &Binary) -> Result<Value> {
    let site = Site::served(binary).await?;
    let served = rate(IN_FLIGHT, || site.chain(bench)).await?;
    drop(site);
    let site = Site::mounted(bench).await?;
    let mounted = rate(IN_FLIGHT, || site.chain(bench)).await?;
    Ok(json!({"value": served, "unit": "workflows/s", "mounted_per_s": mounted}))
}

pub(crate) async fn pages(bench: &Bench, binary: &Binary, instances: u64) -> Result<Value> {
    let (shop, instances) = (Shop::open(&bench.store).await?, instances.next_multiple_of(operate::BLOCK));
    operate::fill(&shop, instances).await?;
    bench.client.start(FANOUT, "long", 5000).await?.result().await?;
    let site = Site::served(binary).await?;

    // A large store's first overview comes without its counts.
    let (began, (first, mut overview)) = (Instant::now(), site.page("/").await?);
    while overview.contains("Counting") || !overview.contains("id=\"stuck\"") {
        ensure!(began.elapsed() < secs(120), "the overview never got its counts");
        tokio::time::sleep(millis(50)).await;
        overview = site.page("/").await?.1;
    }
    let counted = began.elapsed();
    let row = "name=\"ticked\"";
    let pages = [
        ("/", "id=\"stuck\""),
        ("/instances", row),
        ("/instances?status=suspended", row),
        ("/instances?status=completed", row),
        ("/instances?workflow=refund", row),
        ("/instances?attr=region=west", row),
        ("/instances?attr=total%3E%3D5000", row),
        ("/instances/i0", "It is suspended"),
        ("/instances/long", "Pages of the timeline"),
        ("/schedules", "Schedules"),
        ("/step-queues", "Step queues"),
        ("/hosts", "Live hosts"),
        ("/commands", "Error log"),
        ("/metrics", "dormouse_store_up 1"),
    ];
    let (slowest, each) = site.medians(&pages).await?;
    // It has no index, so its worst case is to match nothing and read every row that can have an error.
    let (scan, _) = site.medians(&[("/instances?error=none", "No instance matches")]).await?;
    shop.close().await;
    Ok(json!({
        "value": slowest, "unit": "ms", "page_ms": each, "scan_ms": scan, "instances": instances,
        "first_overview_ms": first.as_secs_f64() * 1e3, "first_counts_s": counted.as_secs_f64(),
    }))
}
