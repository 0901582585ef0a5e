//! Hosts in processes of their own, which are killed, frozen and cut off. These tests run on the real clock.

pub(crate) mod crashes;
pub(crate) mod fleet;
pub(crate) mod network;
pub(crate) mod program;
pub(crate) mod sharing;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use dormouse::store::Offer;
use futures::{StreamExt, TryStreamExt, stream};
use program::{CRASH, Job, Run, Settings, WORK};

use crate::rig::*;

/// A store on the real clock, and the file in which its hosts log each body that they run.
struct Yard {
    url: String,
    client: Client,
    log: PathBuf,
}

/// It is killed when it is dropped.
struct Process(Child);

impl Yard {
    async fn new(bed: &Bed) -> Verdict<Self> {
        Self::at(bed, &bed.place.url).await
    }

    async fn at(bed: &Bed, url: &str) -> Verdict<Self> {
        bed.take_longer();
        let store = dormouse::open(url).await?;
        let offer = |name| Offer { workflow: dormouse::store::WorkflowKey::new(name, 1), address: address(name) };
        store.instances().offer(vec![offer(WORK.name()), offer(CRASH.name())]).await?;
        let log = bed.place.folder().join("runs.log");
        std::fs::write(&log, "")?;
        Ok(Self { url: url.into(), client: Client::new(&store), log })
    }

    fn host(&self, lease: Duration, max_residents: usize) -> Verdict<Process> {
        let settings = Settings { url: self.url.clone(), log: self.log.clone(), lease, max_residents };
        let mut command = Command::new(std::env::current_exe()?);
        command.env(program::SETTINGS, serde_json::to_string(&settings)?).stdin(Stdio::piped());
        // Any core dump goes with the test's folder.
        Ok(Process(command.current_dir(self.log.parent().context("the log is in a folder")?).spawn()?))
    }

    async fn start(&self, numbers: std::ops::Range<usize>, job: Job) -> Verdict {
        let start = |number| self.client.start(WORK, format!("w{number}"), job).into_future();
        Ok(stream::iter(numbers).map(start).buffer_unordered(256).try_for_each(async |_| Ok(())).await?)
    }

    fn runs(&self) -> Verdict<Vec<Run>> {
        let log = std::fs::read_to_string(&self.log)?;
        // The last line may be half written.
        log.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(Run::parse).collect()
    }

    /// Waits until this many bodies have begun, in all.
    async fn runs_reach(&self, count: usize) -> Verdict {
        eventually(async || Ok(std::fs::metadata(&self.log)?.len() >= (count * Run::BYTES) as u64)).await
    }

    /// Waits for all the work to end, and checks that there is this much and that it all succeeded.
    ///
    /// Each step's result is the number of its attempt. So a recorded step that ran again, or a late result that was
    /// accepted, shows as a run with a higher number than the result.
    async fn assert_all_done_once(&self, count: usize) -> Verdict {
        let open = Filter::default().workflow(WORK.name()).status([Status::Executing, Status::Idle]);
        eventually(async || Ok(self.client.list(open.clone()).try_next().await?.is_none())).await?;
        let result = async |number| {
            let id = format!("w{number}");
            anyhow::Ok((id.clone(), self.client.handle(WORK, id).result().await?))
        };
        let results: HashMap<_, _> = stream::iter(0..count).map(result).buffer_unordered(8).try_collect().await?;
        let (mut seen, mut recorded) = (HashSet::new(), 0);
        for run in self.runs()?.into_iter().filter(|run| run.id.starts_with('w')) {
            let result = results[&run.id][run.step];
            ensure!(run.attempt <= result, "{run:?} ran, though attempt {result} was recorded");
            ensure!(seen.insert((run.id.clone(), run.step, run.attempt)), "{run:?} ran twice");
            recorded += usize::from(run.attempt == result);
        }
        ensure!(recorded == results.values().map(Vec::len).sum::<usize>(), "a result was recorded that no body gave");
        Ok(())
    }
}

fn address(service: &str) -> dormouse::store::Address {
    dormouse::store::Address::new("default", "tests", service)
}

impl Process {
    fn id(&self) -> u32 {
        self.0.id()
    }

    fn signal(&self, name: &str) -> Verdict {
        let status = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status()?;
        ensure!(status.success(), "cannot send {name}");
        Ok(())
    }

    fn has_ended(&mut self) -> Verdict<bool> {
        Ok(self.0.try_wait()?.is_some())
    }

    /// Stops it gracefully.
    async fn stop(mut self) -> Verdict {
        drop(self.0.stdin.take());
        eventually(async || self.has_ended()).await?;
        ensure!(self.0.wait()?.success(), "the host did not stop cleanly");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
