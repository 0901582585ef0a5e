//! The management service: how soon it has a host running, and what it costs while nothing happens.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use dormouse::{Client, Ctx, Filter, Host, Schedule, Status, Timestamp, Trigger, Workflow, days, millis, secs};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::binary::{Binary, peak_kibibytes};
use crate::measure::{percentiles, share_of_a_core};
use crate::workflows::{Bench, EVENT};

/// Returns the time at which its step's body ran. With `true` it first waits for a signal, or for a month.
const STAMP: Workflow<bool, Timestamp> = Workflow::new("stamp");

async fn stamp(ctx: Ctx<()>, waits: bool) -> dormouse::Result<Timestamp> {
    if waits {
        ctx.signal(EVENT).timeout(days(30)).await?;
    }
    ctx.step("stamp", |_| async { Ok(SystemTime::now().into()) }).await
}

pub(crate) async fn host() -> Result<()> {
    let store = dormouse::open(&std::env::var("DORMOUSE_STORE")?).await?;
    Host::builder(&store, ()).register(STAMP, stamp).start().await?.run(secs(10)).await;
    Ok(())
}

/// It is killed when it is dropped, and its host then stops by itself.
struct Service {
    process: Child,
    client: Client,
    _folder: tempfile::TempDir,
}

impl Service {
    async fn start(bench: &Bench, binary: &Binary, idle: &str) -> Result<Self> {
        let (folder, program) = (tempfile::tempdir()?, std::env::current_exe()?);
        let config = format!(
            "[[application]]\nname = 'stamp'\ncommand = {program:?}\narguments = ['managed-host']\n\
             workflows = ['stamp']\nidle = '{idle}'"
        );
        let path = folder.path().join("dormouse.toml");
        std::fs::write(&path, config)?;
        let process = binary
            .command("serve --listen 0 --config")
            .arg(path)
            .arg("--token-file")
            .arg(folder.path().join("token"))
            .stderr(Stdio::null())
            .spawn()?;
        let client = Client::new(&bench.store);
        while !client.hosts().await?.iter().any(|host| host.activation.is_some()) {
            tokio::time::sleep(millis(5)).await;
        }
        Ok(Self { process, client, _folder: folder })
    }

    /// Waits until this many instances sleep, and their host has stopped.
    async fn at_rest(&self, sleepers: u64) -> Result<()> {
        let idle = Filter::default().workflow(STAMP.name()).status([Status::Idle]);
        let offers_it =
            |host: &dormouse::store::HostInfo| host.offers.iter().any(|offer| offer.workflow.name == STAMP.name());
        while self.client.count(&idle).await? < sleepers || self.client.hosts().await?.iter().any(offers_it) {
            tokio::time::sleep(millis(20)).await;
        }
        // Its process exits just after it has retired.
        tokio::time::sleep(millis(20)).await;
        Ok(())
    }
}

pub(crate) async fn wake(bench: &Bench, binary: &Binary, samples: u64) -> Result<Value> {
    let (service, mut delays) = (Service::start(bench, binary, "10ms").await?, Vec::new());
    for _ in 0..samples {
        let sleeper = service.client.start(STAMP, bench.next_id(), true).await?;
        service.at_rest(1).await?;
        let sent = SystemTime::now().into();
        sleeper.signal(EVENT, 0).await?;
        delays.push(sleeper.result().await?.since(sent));
    }
    Ok(percentiles(delays))
}

pub(crate) async fn churn(bench: &Bench, binary: &Binary, rounds: u64) -> Result<Value> {
    let (service, mut delays) = (Service::start(bench, binary, "8ms").await?, Vec::new());
    for round in 0..rounds {
        let sent = SystemTime::now().into();
        delays.push(service.client.start(STAMP, bench.next_id(), false).await?.result().await?.since(sent));
        // Tokio's timers are too coarse to walk across the idle time, the stop and the exit.
        tokio::task::spawn_blocking(move || std::thread::sleep(Duration::from_micros(round % 100 * 200))).await?;
    }
    let longest = delays.iter().max().context("there were no rounds")?.as_secs_f64() * 1e3;
    Ok(json!({"value": longest, "unit": "ms", "median_ms": percentiles(delays)["value"], "samples": rounds}))
}

/// Linux only.
pub(crate) async fn asleep(bench: &Bench, binary: &Binary, sleepers: u64) -> Result<Value> {
    let service = Service::start(bench, binary, "100ms").await?;
    let starts =
        futures::stream::iter(0..sleepers).map(|_| service.client.start(STAMP, bench.next_id(), true).into_future());
    starts.buffer_unordered(512).try_for_each(async |_| Ok(())).await?;
    service.at_rest(sleepers).await?;

    cost_at_rest(&service).await
}

/// Linux only.
pub(crate) async fn schedules(bench: &Bench, binary: &Binary, count: u64) -> Result<Value> {
    let service = Service::start(bench, binary, "100ms").await?;
    let set = async |number| {
        let yearly = Trigger::cron(format!("{} 0 29 2 *", number % 60), "Europe/Berlin")?;
        service.client.schedules().set(Schedule::new(bench.next_id(), yearly, STAMP, false)).await
    };
    futures::stream::iter(0..count).map(set).buffer_unordered(256).try_for_each(async |_| Ok(())).await?;
    cost_at_rest(&service).await
}

async fn cost_at_rest(service: &Service) -> Result<Value> {
    let pid = service.process.id().context("the service has ended")?;
    let share = share_of_a_core(pid).await?;
    Ok(json!({"value": share, "unit": "% of a core", "service_mib": peak_kibibytes(pid).map(|peak| peak / 1024.0)}))
}
