//! Real faults, on SQLite and PostgreSQL: kills, a full disk, damage, bad input and stores from earlier releases.
//! This binary is also the hosts and the client that those tests start.

/// Lists a module's tests. One that is left out is reported as dead code.
macro_rules! cases {
    ($($test:ident),* $(,)?) => { cases!(CASES: $($test),*); };
    ($list:ident: $($test:ident),* $(,)?) => {
        pub(crate) const $list: &[crate::Case] = &[$((stringify!($test), |site| Box::pin($test(site)))),*];
    };
}

mod agreement;
mod clock_steps;
mod damage;
mod disk;
mod exclusion;
mod failover;
mod fuzz;
mod limits;
mod manual;
mod read_only;
mod rig;
mod scale;
mod scenarios;
mod soak;
mod sqlite_files;
mod stored;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::process::{Command, ExitCode, Termination};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Trial};
use rig::Backend::{Postgres, Sqlite};
use rig::{Backend, Setting, Site, Verdict};

type Case = (&'static str, fn(&Site) -> LocalBoxFuture<'_, Verdict>);

const BOTH: &[Backend] = &[Sqlite, Postgres];

/// The slowest come first, so that the others fill the time beside them.
const TOPICS: &[(&str, &[Case], &[Backend], Setting)] = &[
    ("scale", scale::ON_A_SERVER, &[Postgres], Setting::OwnServer),
    ("scale", scale::CASES, BOTH, Setting::Plain),
    ("soak", soak::CASES, BOTH, Setting::OwnServer),
    ("failover", failover::CASES, &[Postgres], Setting::OwnServer),
    ("limits", limits::CASES, BOTH, Setting::Capped),
    ("limits", limits::WITH_NO_STORE, &[Sqlite], Setting::Capped),
    ("disk", disk::CASES, BOTH, Setting::SmallDisk),
    ("disk", disk::IN_A_FILE, &[Sqlite], Setting::SmallDisk),
    ("damage", damage::CASES, BOTH, Setting::Capped),
    ("damage", damage::IN_A_FILE, &[Sqlite], Setting::Capped),
    ("agreement", agreement::CASES, BOTH, Setting::Plain),
    ("fuzz", fuzz::CASES, &[Sqlite], Setting::Capped),
    ("scenarios", scenarios::CASES, BOTH, Setting::Plain),
    ("scenarios", scenarios::IN_A_FILE, &[Sqlite], Setting::Plain),
    ("scenarios", scenarios::ON_A_SERVER, &[Postgres], Setting::Plain),
    ("sqlite_files", sqlite_files::CASES, &[Sqlite], Setting::Plain),
    ("stored", stored::CASES, BOTH, Setting::Plain),
    ("clock_steps", clock_steps::CASES, &[Sqlite], Setting::Plain),
    ("exclusion", exclusion::CASES, BOTH, Setting::Plain),
    ("read_only", read_only::CASES, BOTH, Setting::Plain),
    ("manual", manual::CASES, &[Sqlite], Setting::Plain),
];

/// Set in the process that a test is run again in, to a folder for its store.
const CONFINED: &str = "DORMOUSE_TEST_CONFINED";

fn main() -> ExitCode {
    if let Some(verdict) = soak::roles::play_if_asked() {
        return verdict.report();
    }
    let mut trials = Vec::new();
    for &(topic, cases, backends, setting) in TOPICS {
        for (&(name, test), &backend) in cases.iter().flat_map(|case| backends.iter().map(move |on| (case, on))) {
            let name = format!("{backend}::{topic}::{name}");
            let trial = Trial::test(name.clone(), move || {
                let is_confined = matches!(setting, Setting::Capped | Setting::SmallDisk);
                let verdict = match std::env::var_os(CONFINED) {
                    None if is_confined => run_confined(&name, backend, setting),
                    disk => run(backend, setting, disk.map(Into::into), test),
                };
                verdict.map_err(|error| format!("{error:?}").into())
            });
            trials.push(trial.with_ignored_flag(backend == Postgres || setting == Setting::SmallDisk));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn run(
    backend: Backend,
    setting: Setting,
    disk: Option<std::path::PathBuf>,
    test: fn(&Site) -> LocalBoxFuture<'_, Verdict>,
) -> Verdict {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(async {
        let site = Site::new(backend, setting, disk).await?;
        let verdict = AssertUnwindSafe(test(&site)).catch_unwind().await;
        let cleared = site.clear().await;
        verdict.unwrap_or_else(|panic| resume_unwind(panic)).and(cleared)
    })
}

fn run_confined(name: &str, backend: Backend, setting: Setting) -> Verdict {
    let disk = tempfile::tempdir()?;
    let mut command = Command::new(rig::in_repository("scripts/small-disk"));
    command.arg(if backend == Sqlite { "32m" } else { "160m" }).arg(disk.path());
    if setting == Setting::Capped {
        command = rig::capped(512, 300 * rig::effort());
    }
    command.arg(std::env::current_exe()?).args([name, "--exact", "--include-ignored", "--nocapture"]);
    let output = command.env(CONFINED, disk.path()).output()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    anyhow::ensure!(output.status.success() && stdout.contains(" 1 passed"), "{}\n{stdout}{stderr}", output.status);
    Ok(())
}
