//! Workflow files, through `run`, `validate`, `host` and `serve`.

mod calls;
mod crashes;
mod examples;
mod hosting;
mod idempotency;
mod manual;
mod ordering;
mod requests;
mod responses;
mod running;
mod shell;
mod short_secrets;
mod stand_in;

use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Child;

use crate::run::{DEADLINE, Printed, Run, dormouse};

/// A folder to work in, with a store and a folder `flows`.
struct Desk {
    folder: TempDir,
    url: String,
}

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("flows")).unwrap();
        Self { url: folder.path().join("store.db").display().to_string(), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Writes `flows/NAME.yaml`.
    fn flow(&self, name: &str, body: &str) {
        let header = format!("document: {{dsl: 1.0.0, namespace: tests, name: {name}, version: 1.0.0}}");
        self.write(&format!("flows/{name}.yaml"), &format!("{header}\n{body}\n"));
    }

    fn command(&self, words: &str) -> Run {
        let mut run = dormouse(words).store(&self.url);
        run.command.current_dir(self.folder.path()).env("NO_PROXY", "127.0.0.1");
        run
    }

    /// Starts a command that runs on, with its stderr in the file `log`.
    fn background(&self, words: &str) -> Child {
        let mut run = self.command(words);
        let log = std::fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        run.command.stderr(Stdio::from(log));
        run.spawn()
    }

    /// Runs a flow as a new instance, and gives its output or its error object.
    async fn outcome(&self, body: &str, input: Value) -> Result<Value, Value> {
        self.outcome_with(body, input, &[]).await
    }

    async fn outcome_with(&self, body: &str, input: Value, variables: &[(&str, &str)]) -> Result<Value, Value> {
        let id = uuid::Uuid::now_v7().to_string();
        self.flow("flow", body);
        let mut run = self.command(&format!("run flows/flow.yaml --id {id} --input")).arg(input.to_string());
        let printed = tokio::time::timeout(DEADLINE, run.command.envs(variables.iter().copied()).output())
            .await
            .unwrap()
            .unwrap();
        let stderr = String::from_utf8_lossy(&printed.stderr);
        self.write("log", &(self.read("log") + &stderr));
        match printed.status.code() {
            Some(0) => Ok(serde_json::from_slice(&printed.stdout).unwrap()),
            Some(1) => Err(self.show(&id).await["error"]["data"].clone()),
            code => panic!("exit code {code:?}: {stderr}"),
        }
    }

    /// `null` while there is no such instance.
    async fn show(&self, id: &str) -> Value {
        let printed = self.command("show --json").arg(id).command.output().await.unwrap();
        serde_json::from_slice(&printed.stdout).unwrap_or_default()
    }

    async fn reaches(&self, id: &str, key: &str, value: &str) {
        eventually(async || self.show(id).await[key] == value).await;
    }

    async fn logs(&self, words: &str) {
        eventually(async || self.read("log").contains(words)).await;
    }

    async fn result(&self, id: &str) -> Value {
        self.command("wait").arg(id).json().await
    }
}

async fn eventually(mut is_so: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !is_so().await {
            tokio::time::sleep(dormouse::millis(10)).await;
        }
    };
    tokio::time::timeout(DEADLINE, wait).await.expect("it never came to be so");
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}

async fn stop(child: Child) {
    signal(&child, Signal::TERM);
    Printed::by(child, 0).await;
}

#[track_caller]
fn assert_fault(outcome: Result<Value, Value>, kind: &str, status: u16, detail: &str) {
    let fault = outcome.unwrap_err();
    assert!(fault["type"].as_str().unwrap().ends_with(kind) && fault["status"] == status, "{fault}");
    crate::run::assert_has(fault["detail"].as_str().unwrap(), detail);
}

/// A task that waits for the signal `go`, and passes its input on.
const PAUSE: &str = "pause: {listen: {to: {one: {with: {type: go}}}}, output: {as: $input}}";
