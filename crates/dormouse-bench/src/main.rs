//! The benchmark. It uses the public API with default settings, and prints one line of JSON.

mod attributes;
mod binary;
mod files;
mod fleet;
mod measure;
mod operate;
mod reload;
mod saga;
mod service;
mod shop;
mod slots;
mod standard;
mod steer;
mod web;
mod wide;
mod workflows;

use std::time::Instant;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use serde_json::json;

use crate::binary::Binary;
use crate::wide::{at_two_sizes, crowd, fairness, one, remote, retention};
use crate::workflows::Bench;

/// Runs one workload and prints its result as a line of JSON.
#[derive(Parser)]
struct Arguments {
    workload: Workload,
    /// An empty store. By default, a SQLite file in a temporary folder.
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// The size of a workload that has one, in place of its usual size: a number of instances, items, samples or seconds.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    size: Option<u64>,
    /// Shares `throughput` among this many processes.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=256))]
    hosts: Option<u64>,
    /// Makes this one of those processes.
    #[arg(long, hide = true)]
    member: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// Three sequential steps, 256 workflows in flight, for 10 s.
    Throughput,
    /// The same workflow, one at a time.
    Latency,
    /// One workflow of 1,000 sequential steps.
    Chain,
    /// One workflow of 5,000 sequential steps.
    Chain5000,
    /// One workflow of 1,000 parallel steps.
    Fanout,
    /// From sending a signal to the result of the workflow that waits for it.
    Signal,
    /// Loading an instance after a million rounds of `repeat`, over loading one after ten.
    Reload,
    /// The `dormouse` command's queries on a large store, while workflows run. The value is the slowest indexed one.
    Operate,
    /// `dormouse suspend` on an idle system. The value is for an instance that a host in another process holds.
    Command,
    /// `dormouse resume` for thousands of suspended instances.
    Resume,
    /// Throughput with three indexed attributes an instance, over that with none.
    Attributes,
    /// Under `dormouse serve`: from a signal's commit to the next step's body in a host that was stopped.
    Wake,
    /// Under `dormouse serve`: the longest that work takes when it is sent at every point of a host's idle exit.
    Churn,
    /// The share of a core, and the memory, that `dormouse serve` takes while many instances sleep.
    Asleep,
    /// Loading an instance with many open handlers, over loading one with ten; and the time to compensate them.
    Handlers,
    /// A transaction step, over the same SQL and one insert in a bare transaction.
    Transaction,
    /// The share of a core that `dormouse serve` takes with many schedules that are not due.
    Schedules,
    /// How fast a step queue hands out slots with many steps waiting, over that with 100.
    Slots,
    /// A workflow that passes 1 KiB, 100 KiB or 10 MiB through a step. The value is for the largest.
    Payloads,
    /// One parent with 100,000 children.
    Children,
    /// One workflow of 100,000 parallel steps.
    Steps,
    /// 100,000 signals to one instance.
    Signals,
    /// How late the last of a million instances ends, whose timers are due together.
    Timers,
    /// Throughput beside a million sleeping instances, over that with none; and what an idle host then takes.
    Sleepers,
    /// Finishing 100,000 instances whose host was killed in the middle of their steps.
    Recovery,
    /// How far behind retention falls in 600 s of `throughput`, and how large the store and its log get.
    Retention,
    /// `throughput` and `latency` for a client in another process than the host.
    Remote,
    /// 100,000 three-step workflows, from one `INSERT` into the intake table.
    Intake,
    /// `dormouse start` and `dormouse wait`, as whole processes.
    Start,
    /// One workflow's 99th percentile beside 2,560 of another in flight, over that with none.
    Fairness,
    #[value(hide = true)]
    Idle,
    #[value(hide = true)]
    Doomed,
    #[value(hide = true)]
    RemoteClient,
    /// `throughput`, with each workflow started and awaited in one request to `dormouse serve`, and to a mounted router.
    Http,
    /// The dashboard's pages on a large store. The value is the slowest.
    Pages,
    /// `dormouse run` of a small workflow file, as a whole process.
    FileRun,
    /// The time that a file's `for` takes an item over a long list, over that with a tenth of it; and the same for bytes.
    FileLoop,
    /// Throughput of a file with three HTTP calls on loopback, over that of the same workflow in Rust.
    FileCalls,
    /// The host that `dormouse serve` starts for the workloads above.
    #[value(hide = true)]
    ManagedHost,
}

#[tokio::main]
async fn main() -> Result<()> {
    let began = Instant::now();
    let Arguments { workload, store, size, hosts, member } = Arguments::parse();
    if matches!(workload, Workload::ManagedHost) {
        return service::host().await;
    }
    let folder = tempfile::tempdir()?;
    let url = store.unwrap_or_else(|| folder.path().join("store.db").display().to_string());
    if matches!(workload, Workload::RemoteClient) {
        measure::print(json!({}), remote::run_client(&url).await?);
        return Ok(());
    }
    let memory = measure::PeakMemory::watch();

    let bench = Bench::start(&url, member).await?;
    bench.chain(3).await?;
    let startup = began.elapsed();
    let binary = || Binary::beside_this(&url);
    let size = |usual| size.unwrap_or(usual);
    let mut result = match workload {
        Workload::Throughput => fleet::throughput(&bench, &url, hosts.unwrap_or(1), member.is_some()).await?,
        Workload::Latency => standard::latency(&bench).await?,
        Workload::Chain => standard::chain(&bench, 1000).await?,
        Workload::Chain5000 => standard::chain(&bench, 5000).await?,
        Workload::Fanout => standard::fanout(&bench).await?,
        Workload::Signal => standard::signal(&bench).await?,
        Workload::Reload => reload::ratio(&bench).await?,
        Workload::Operate => operate::run(&bench, &binary()?, size(1_000_000)).await?,
        Workload::Command => steer::command(&bench, &binary()?, size(50)).await?,
        Workload::Resume => steer::resume(&bench, &binary()?, size(10_000)).await?,
        Workload::Attributes => attributes::ratio(&bench).await?,
        Workload::Wake => service::wake(&bench, &binary()?, size(50)).await?,
        Workload::Churn => service::churn(&bench, &binary()?, size(1000)).await?,
        Workload::Asleep => service::asleep(&bench, &binary()?, size(100_000)).await?,
        Workload::Handlers => saga::handlers(&bench, size(100_000)).await?,
        Workload::Transaction => saga::transaction(&bench, &url).await?,
        Workload::Schedules => service::schedules(&bench, &binary()?, size(10_000)).await?,
        Workload::FileRun => files::run(&binary()?, size(50)).await?,
        Workload::FileLoop => files::long_loop(&bench, size(100_000)).await?,
        Workload::FileCalls => files::calls(&bench).await?,
        Workload::Slots => slots::ratio(&bench, size(100_000)).await?,
        Workload::Payloads => one::payloads(&bench).await?,
        Workload::Children => at_two_sizes(size(100_000), async |size| one::children(&bench, size).await).await?,
        Workload::Steps => at_two_sizes(size(100_000), async |size| one::steps(&bench, size).await).await?,
        Workload::Signals => at_two_sizes(size(100_000), async |size| one::signals(&bench, size).await).await?,
        Workload::Timers => at_two_sizes(size(1_000_000), async |size| crowd::timers(&bench, size).await).await?,
        Workload::Sleepers => crowd::sleepers(&bench, &url, size(1_000_000)).await?,
        Workload::Recovery => {
            at_two_sizes(size(100_000), async |size| crowd::recovery(&bench, &url, size).await).await?
        }
        Workload::Retention => retention::run(&bench, &url, size(600)).await?,
        Workload::Remote => remote::client(&url).await?,
        Workload::Intake => at_two_sizes(size(100_000), async |size| remote::intake(&bench, &url, size).await).await?,
        Workload::Start => remote::command_line(&bench, &binary()?, size(100)).await?,
        Workload::Fairness => fairness::ratio(&bench, size(2560)).await?,
        Workload::Idle => crowd::idle().await?,
        Workload::Doomed => crowd::doomed(&bench, size(1)).await?,
        Workload::Http => web::throughput(&bench, &binary()?).await?,
        Workload::Pages => web::pages(&bench, &binary()?, size(1_000_000)).await?,
        Workload::RemoteClient | Workload::ManagedHost => unreachable!("it needs no store of the benchmark's"),
    };
    let (workflows, peak) = (bench.started(), memory.mebibytes());
    bench.stop().await;

    let store = url.split_once("://").map_or("sqlite", |(scheme, _)| scheme.trim_end_matches("ql"));
    result["workflows"] = workflows.into();
    result["startup_s"] = startup.as_secs_f64().into();
    result["peak_pss_mib"] = peak.into();
    if let (Workload::Throughput, None, Some(bytes)) = (workload, hosts, measure::stored_bytes(&url).await) {
        result["bytes_per_workflow"] = (bytes / workflows).into();
    }
    let name = workload.to_possible_value().map(|value| value.get_name().to_owned());
    measure::print(json!({"peer": "dormouse", "store": store, "workload": name, "fsync": store != "memory"}), result);
    Ok(())
}
