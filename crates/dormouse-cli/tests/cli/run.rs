//! Runs the binary.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_dormouse");
/// Only a test that hangs takes this long.
pub(crate) const DEADLINE: Duration = Duration::from_secs(120);

pub(crate) struct Run {
    pub(crate) command: Command,
    stdin: Vec<u8>,
}

/// The command with these words as its arguments, and nothing from the test's environment.
pub(crate) fn dormouse(words: &str) -> Run {
    let mut command = Command::new(BINARY);
    command.args(words.split_whitespace()).env_remove("DORMOUSE_STORE").env_remove("CLICOLOR_FORCE").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Run { command, stdin: Vec::new() }
}

impl Run {
    pub(crate) fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub(crate) fn store(mut self, url: impl AsRef<OsStr>) -> Self {
        self.command.env("DORMOUSE_STORE", url);
        self
    }

    pub(crate) fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    pub(crate) fn spawn(mut self) -> Child {
        self.command.spawn().unwrap()
    }

    pub(crate) async fn exits(mut self, code: i32) -> Printed {
        let (bytes, mut child) = (std::mem::take(&mut self.stdin), self.spawn());
        let mut stdin = child.stdin.take().unwrap();
        // A command that refuses its input need not read all of it.
        tokio::spawn(async move { stdin.write_all(&bytes).await.ok() });
        Printed::by(child, code).await
    }

    /// The stdout of a run that succeeds and has nothing to add on stderr.
    pub(crate) async fn ok(self) -> String {
        let Printed { stdout, stderr } = self.exits(0).await;
        assert_eq!(stderr, "");
        stdout
    }

    pub(crate) async fn lines(self) -> Vec<String> {
        self.ok().await.lines().map(Into::into).collect()
    }

    pub(crate) async fn json(self) -> Value {
        serde_json::from_str(&self.arg("--json").ok().await).unwrap()
    }

    pub(crate) async fn json_lines(self) -> Vec<Value> {
        self.arg("--json").lines().await.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks that it prints no result, and an error with these words in it.
    pub(crate) async fn fails(self, code: i32, words: &str) {
        let Printed { stdout, stderr } = self.exits(code).await;
        assert_eq!(stdout, "");
        assert_has(&stderr, words);
    }
}

pub(crate) struct Printed {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Printed {
    pub(crate) async fn by(child: Child, code: i32) -> Self {
        let output = tokio::time::timeout(DEADLINE, child.wait_with_output()).await.unwrap().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "stdout: {stdout}\nstderr: {stderr}");
        Self { stdout, stderr }
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}
