//! The host that this binary becomes when a test starts it again.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use dormouse::{Ctx, Error, Host, Result, Step, StepQueue, Workflow, millis, secs};
use serde::{Deserialize, Serialize};

use crate::rig::Verdict;

pub(super) const SETTINGS: &str = "DORMOUSE_TEST_HOST";

/// Gives the attempt of each step that was recorded.
pub(super) const WORK: Workflow<Job, Vec<u64>> = Workflow::new("work");
/// Aborts the process.
pub(super) const CRASH: Workflow<(), ()> = Workflow::new("crash");

/// Runs four steps in a queue of [`SLOTS`]. Each logs its seat in place of its number.
pub(super) const CALL: Workflow<(), Vec<()>> = Workflow::new("call");
pub(super) const SLOTS: u32 = 3;

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) url: String,
    pub(super) log: PathBuf,
    pub(super) lease: Duration,
    pub(super) max_residents: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) steps: usize,
    /// How long each step's first attempt takes.
    pub(super) effort: Duration,
    /// Whether a short durable sleep follows each step.
    pub(super) naps: bool,
}

/// One line of the log: a body that began.
#[derive(Debug)]
pub(super) struct Run {
    pub(super) id: String,
    pub(super) step: usize,
    pub(super) attempt: u64,
    pub(super) process: u32,
}

impl Run {
    /// Every line is this long, so the file's size counts them.
    pub(super) const BYTES: usize = 64;

    fn log(step: &Step<File>, number: usize) -> std::io::Result<()> {
        let line = format!("{} {number} {} {}", step.instance(), step.attempt(), std::process::id());
        step.app().write_all(format!("{line:<0$}\n", Self::BYTES - 1).as_bytes())
    }

    pub(super) fn parse(line: &str) -> Verdict<Self> {
        let [id, step, attempt, process] = Vec::from_iter(line.split_whitespace())[..].try_into()?;
        Ok(Self { id: id.into(), step: step.parse()?, attempt: attempt.parse()?, process: process.parse()? })
    }
}

async fn work(ctx: Ctx<File>, job: Job) -> Result<Vec<u64>> {
    let mut attempts = Vec::new();
    for number in 0..job.steps {
        let step = ctx.step("work", move |step| async move {
            Run::log(&step, number)?;
            if step.attempt() == 1 {
                tokio::time::sleep(job.effort).await;
            }
            Ok(step.attempt())
        });
        attempts.push(step.await?);
        if job.naps {
            ctx.sleep(millis(2)).await?;
        }
    }
    Ok(attempts)
}

/// Takes the lowest seat that no body in any process has. A seat is a file lock, so a process that dies leaves its own.
async fn sit(step: Step<File>) -> Result<()> {
    let door = File::create("door")?;
    door.lock()?;
    let mut seats = (0..).map_while(|number| Some((number, File::create(format!("seat-{number}")).ok()?)));
    let (number, _seat) = seats.find(|(_, seat)| seat.try_lock().is_ok()).ok_or(Error::permanent("no seat"))?;
    drop(door);
    Run::log(&step, number)?;
    tokio::time::sleep(millis(90)).await;
    Ok(())
}

async fn call(ctx: Ctx<File>, _: ()) -> Result<Vec<()>> {
    let queue = StepQueue::new("psp").concurrency(SLOTS);
    futures::future::try_join_all((0..4).map(|_| ctx.step("sit", sit).queue(queue.clone()))).await
}

async fn crash(step: Step<File>) -> Result<()> {
    Run::log(&step, 0)?;
    std::process::abort()
}

/// Runs until its standard input is closed, so it does not outlive a test that is killed.
#[tokio::main(worker_threads = 1)]
async fn host(settings: &str) -> Verdict {
    let Settings { url, log, lease, max_residents } = serde_json::from_str(settings)?;
    let builder = Host::builder(&dormouse::open(&url).await?, File::options().append(true).open(log)?);
    let builder = builder.register(WORK, work).register(CALL, call).register(CRASH, |ctx, ()| ctx.step("crash", crash));
    let host = builder.lease(lease).max_residents(max_residents).start().await?;
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    host.shutdown(secs(1)).await;
    Ok(())
}

pub(crate) fn run_if_asked() -> Option<ExitCode> {
    let settings = std::env::var(SETTINGS).ok()?;
    crate::rig::logs::capture();
    Some(std::process::Termination::report(host(&settings)))
}
