//! Runs the `dormouse` command as an operator would: as a process of its own.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

pub(crate) struct Binary {
    path: PathBuf,
    url: String,
}

impl Binary {
    /// The one that was built with the same profile as this program.
    pub(crate) fn beside_this(url: &str) -> Result<Self> {
        let path = std::env::current_exe()?.with_file_name(format!("dormouse{}", std::env::consts::EXE_SUFFIX));
        ensure!(path.exists(), "{} is missing; build `dormouse-cli` with the same profile first", path.display());
        Ok(Self { path, url: url.into() })
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.path);
        command.args(words.split_whitespace()).env("DORMOUSE_STORE", &self.url).kill_on_drop(true);
        command
    }

    /// How long it takes from its start to its exit, and what it prints.
    pub(crate) async fn time(&self, words: &str) -> Result<(Duration, String)> {
        let began = Instant::now();
        let output = self.command(words).output().await?;
        let took = began.elapsed();
        ensure!(output.status.success(), "`dormouse {words}` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok((took, String::from_utf8(output.stdout)?))
    }

    /// How many lines it prints, and on Linux the most resident memory that it has had, in MiB.
    pub(crate) async fn stream(&self, words: &str) -> Result<(u64, Option<f64>)> {
        let mut child = self.command(words).stdout(Stdio::piped()).spawn()?;
        let pid = child.id().context("the command has no process id")?;
        let mut lines = BufReader::new(child.stdout.take().context("the command has no stdout")?).lines();
        let (mut count, mut peak) = (0_u64, None);
        while lines.next_line().await?.is_some() {
            // The kernel keeps the peak, so the last reading before the exit is the one that counts.
            if count.is_multiple_of(500) {
                peak = peak_kibibytes(pid).or(peak);
            }
            count += 1;
        }
        ensure!(child.wait().await?.success(), "`dormouse {words}` failed");
        Ok((count, peak.map(|peak| peak / 1024.0)))
    }
}

pub(crate) fn peak_kibibytes(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()
}

/// The benchmark itself, as another process on the same store.
pub(crate) fn this_program(url: &str, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).args(["--store", url]).kill_on_drop(true);
    Ok(command)
}

/// The line that it prints.
pub(crate) async fn figures(mut command: Command) -> Result<serde_json::Value> {
    let output = command.output().await?;
    ensure!(output.status.success(), "another process failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}
