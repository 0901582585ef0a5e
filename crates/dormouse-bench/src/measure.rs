//! Taking and printing figures.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dormouse::postgres::DEFAULT_SCHEMA;
use dormouse::postgres::sqlx::{self, Connection, PgConnection};
use serde_json::{Value, json};

/// The median and the 99th percentile, in milliseconds.
pub(crate) fn percentiles(mut samples: Vec<Duration>) -> Value {
    samples.sort();
    let at = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    json!({"value": at(50), "p99": at(99), "unit": "ms", "samples": samples.len()})
}

/// The median, in milliseconds.
pub(crate) fn median(samples: Vec<Duration>) -> f64 {
    percentiles(samples)["value"].as_f64().unwrap_or(f64::NAN)
}

/// The most resident memory that this process has had, with shared pages counted in proportion. Linux only.
pub(crate) struct PeakMemory(Arc<AtomicU64>);

impl PeakMemory {
    pub(crate) fn watch() -> Self {
        let peak = Arc::new(AtomicU64::new(0));
        let watched = peak.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_secs(1));
                watched.fetch_max(kibibytes().unwrap_or(0), Relaxed);
            }
        });
        Self(peak)
    }

    pub(crate) fn mebibytes(&self) -> Option<f64> {
        Some(self.0.load(Relaxed).max(kibibytes()?) as f64 / 1024.0)
    }
}

fn kibibytes() -> Option<u64> {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").ok()?;
    rollup.split("Pss:").nth(1)?.split_whitespace().next()?.parse().ok()
}

/// How much of a core a process takes over the next eight seconds, in percent. Linux only.
pub(crate) async fn share_of_a_core(pid: u32) -> anyhow::Result<f64> {
    let (before, began) = (busy_time(pid)?, std::time::Instant::now());
    tokio::time::sleep(Duration::from_secs(8)).await;
    Ok(busy_time(pid)?.saturating_sub(before).as_secs_f64() / began.elapsed().as_secs_f64() * 100.0)
}

/// The time that a process has spent running, with its threads that have ended. It counts in hundredths of a second.
fn busy_time(pid: u32) -> anyhow::Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2).map(str::parse::<u64>);
    Ok(Duration::from_millis(ticks.sum::<Result<u64, _>>()? * 10))
}

/// The size of a store's write-ahead log. On PostgreSQL that is the server's, if the role may see it.
pub(crate) async fn log_bytes(url: &str) -> Option<u64> {
    if !url.starts_with("postgres") {
        return stored_bytes(&format!("{url}-wal")).await;
    }
    let size = sqlx::query_scalar::<_, i64>("SELECT sum(size)::bigint FROM pg_ls_waldir()");
    size.fetch_one(&mut connect(url).await.ok()?.0).await.ok()?.try_into().ok()
}

/// The size of a closed store without its log. On PostgreSQL that is the tables of the URL's schema.
pub(crate) async fn stored_bytes(url: &str) -> Option<u64> {
    if !url.starts_with("postgres") {
        return Some(std::fs::metadata(url.trim_start_matches("sqlite://")).ok()?.len());
    }
    let (mut connection, schema) = connect(url).await.ok()?;
    let size = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class \
                WHERE relnamespace = $1::regnamespace AND relkind = 'r'";
    sqlx::query_scalar::<_, i64>(size).bind(schema).fetch_one(&mut connection).await.ok()?.try_into().ok()
}

/// A connection of the benchmark's own to a PostgreSQL store's database, and the store's schema.
pub(crate) async fn connect(url: &str) -> sqlx::Result<(PgConnection, &str)> {
    let schema = url.split_once("schema=").and_then(|(_, rest)| rest.split('&').next()).unwrap_or(DEFAULT_SCHEMA);
    Ok((PgConnection::connect(url).await?, schema))
}

/// Prints two objects as one line, with fractions rounded.
pub(crate) fn print(mut line: Value, result: Value) {
    for (key, value) in result.as_object().into_iter().flatten() {
        let rounded = value.as_f64().filter(|_| value.is_f64()).map(|number| (number * 1e4).round() / 1e4);
        line[key] = rounded.map_or_else(|| value.clone(), Value::from);
    }
    println!("{line}");
}
