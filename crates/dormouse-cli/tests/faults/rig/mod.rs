//! What the tests share. Each starts with `use crate::rig::*`.

mod site;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

pub(crate) use anyhow::{Context, bail, ensure};
pub(crate) use dormouse::{
    Client, ClientError, Ctx, Error, Filter, Host, Result, Signal, Status, Store, StoreError, Workflow, days, millis,
    secs,
};
pub(crate) use futures::{StreamExt, TryStreamExt, stream};
pub(crate) use site::{Backend, Setting, Site};

pub(crate) type Verdict<T = ()> = anyhow::Result<T>;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_dormouse");

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub(crate) fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

/// How many times their usual number of seeds the seeded tests try.
pub(crate) fn effort() -> u64 {
    number_in("DORMOUSE_EFFORT").unwrap_or(1)
}

/// Runs its arguments with this much memory and processor time, which a busy machine does not use up as it does a deadline.
pub(crate) fn capped(mebibytes: u64, seconds: u64) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!(r#"ulimit -d {} && ulimit -t {seconds} && exec "$@""#, mebibytes << 10)).arg("sh");
    command
}

/// Waits for something that must happen.
pub(crate) async fn until(what: &str, mut has_happened: impl AsyncFnMut() -> Verdict<bool>) -> Verdict {
    let (began, mut pause) = (Instant::now(), millis(1));
    while !has_happened().await? {
        ensure!(began.elapsed() < secs(150), "it never came about that {what}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(millis(25));
    }
    Ok(())
}

#[track_caller]
pub(crate) fn assert_says(text: impl std::fmt::Display, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:.2000} does not say all of {parts:?}");
}

/// Runs a command, and gives its stdout if it is meant to succeed, or else its stderr.
pub(crate) async fn exits(code: i32, command: Command) -> Verdict<String> {
    let output = tokio::process::Command::from(command).stdin(Stdio::null()).kill_on_drop(true).output().await?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    ensure!(output.status.code() == Some(code), "{}, and not {code}: {stdout:.2000}{stderr:.2000}", output.status);
    Ok(if code == 0 { stdout } else { stderr })
}

/// It is killed, as by `kill -9`, when it is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
