//! Steps of the operating system's wall clock, as libfaketime shows them to the real binary.

use std::fs;
use std::process::{Command, Stdio};

use crate::rig::*;

cases![no_work_is_stranded_when_a_forward_step_is_corrected];

const WORKFLOW: &str = "document: { dsl: '1.0.0', namespace: test, name: job, version: '1.0.0' }
do:
  - receive: { listen: { to: { one: { with: { type: go } } } } }
  - pause: { wait: { seconds: 3 } }";

fn set_clock_offset(site: &Site, seconds: i64) -> Verdict {
    fs::write(site.path("offset.new"), format!("{seconds:+}\n"))?;
    Ok(fs::rename(site.path("offset.new"), site.path("offset"))?)
}

fn build_command(site: &Site, arguments: &str) -> Command {
    let mut command = site.dormouse(arguments);
    command
        .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
        .env("FAKETIME_TIMESTAMP_FILE", site.path("offset"));
    command.envs(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "FAKETIME_DISABLE_SHM"].map(|name| (name, "1")));
    command
}

async fn no_work_is_stranded_when_a_forward_step_is_corrected(site: &Site) -> Verdict {
    fs::create_dir(site.path("workflows"))?;
    fs::write(site.path("workflows/job.yaml"), WORKFLOW)?;
    let client = Client::new(&site.open().await?);
    let start_host = || build_command(site, "host workflows").stderr(Stdio::null()).spawn().map(Process);
    let run = async |arguments| exits(0, build_command(site, arguments)).await;
    let count = async |status| client.count(&Filter::default().status([status])).await;

    set_clock_offset(site, 0)?;
    let host = start_host()?;
    until("the host has registered", async || Ok(!client.hosts().await?.is_empty())).await?;
    set_clock_offset(site, 86_400)?;
    for arguments in ["start job --id sleeping", "start job --id cancelled", "start job --id signalled"] {
        run(arguments).await?;
    }
    until("all are idle", async || Ok(count(Status::Idle).await? == 3)).await?;
    run("signal sleeping go").await?;
    let has_started_timer = async || {
        let details = client.describe("sleeping").await?;
        Ok(details.waits.wake.at.is_some() || details.summary.status.is_completed())
    };
    until("the timer has started", has_started_timer).await?;
    drop(host);
    for arguments in ["signal signalled go", "cancel cancelled --no-wait", "start job --id new", "signal new go"] {
        run(arguments).await?;
    }
    let created_at = client.describe("new").await?.summary.created_at;
    ensure!(created_at > client.store().clock().now() + secs(80_000), "the clock did not step; install libfaketime");

    set_clock_offset(site, 0)?;
    let _host = start_host()?;
    until("all have ended", async || Ok((count(Status::Succeeded).await?, count(Status::Cancelled).await?) == (3, 1)))
        .await
}
