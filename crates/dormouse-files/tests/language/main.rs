//! The language, tested through the library on the memory store. What needs a process is in the command's tests.
#![expect(clippy::unwrap_used, reason = "a fixture that fails should fail its test")]

mod dsl_versions;
mod durations;
mod errors;
mod events;
mod expressions;
mod fork_exports;
mod hosts;
mod loops;
mod tasks;
mod validation;

use dormouse::{Client, ClientError, Status, Store, millis, secs};
use dormouse_files::{Run, Running, WorkflowFile};
use futures::TryStreamExt;
use serde_json::Value;

const HEADER: &str = "document: {dsl: 1.0.0, namespace: tests, name: flow, version: 1.0.0}\n";
const IT: &str = "it";

fn file(body: &str) -> WorkflowFile {
    WorkflowFile::parse("flow.yaml", format!("{HEADER}{body}").as_bytes()).unwrap_or_else(|invalid| panic!("{invalid}"))
}

struct Flow {
    store: Store,
    client: Client,
    file: WorkflowFile,
    running: Running,
}

impl Flow {
    async fn start(body: &str, input: Value) -> Self {
        Self::start_on(dormouse::open("memory://").await.unwrap(), file(body), input).await
    }

    async fn start_on(store: Store, file: WorkflowFile, input: Value) -> Self {
        let input = serde_json::value::to_raw_value(&input).unwrap();
        let running = Run::new(file.clone(), IT).start(&store, input).await.unwrap();
        Self { client: Client::new(&store), store, file, running }
    }

    /// Has another host replay the instance, once it is idle.
    async fn reloaded(self) -> Self {
        self.idle().await;
        self.running.stop(secs(5)).await;
        Self::start_on(self.store, self.file, Value::Null).await
    }

    async fn idle(&self) {
        let idle = async {
            while self.client.describe(IT).await.unwrap().summary.status != Status::Idle {
                tokio::time::sleep(millis(2)).await;
            }
        };
        tokio::time::timeout(secs(60), idle).await.unwrap();
    }

    async fn signal(&self, name: &str, data: Value) {
        self.client.signal(IT, dormouse::Signal::named(name), data).await.unwrap();
    }

    /// The output, or the error object.
    async fn outcome(&self) -> Result<Value, Value> {
        match tokio::time::timeout(secs(120), self.running.instance().result()).await.unwrap() {
            Ok(output) => Ok(serde_json::from_str(output.get()).unwrap()),
            Err(ClientError::Failed { error, .. }) => Err(error.data().unwrap()),
            Err(other) => panic!("{other}"),
        }
    }

    /// The tasks that have begun, in order.
    async fn tasks(&self) -> Vec<String> {
        let history: Vec<_> = self.client.history(IT).try_collect().await.unwrap();
        let begun = history.into_iter().filter(|entry| (entry.kind, entry.event) == ("scope", "begun"));
        begun.map(|entry| entry.name.to_string()).collect()
    }
}

async fn output(body: &str, input: Value) -> Value {
    Flow::start(body, input).await.outcome().await.unwrap()
}

async fn fault(body: &str, input: Value) -> Value {
    Flow::start(body, input).await.outcome().await.unwrap_err()
}

#[track_caller]
fn assert_fault(fault: &Value, kind: &str, detail: &str) {
    assert_eq!(fault["type"], format!("https://open-workflow-specification.org/spec/1.0.0/errors/{kind}"), "{fault}");
    assert!(fault["detail"].as_str().unwrap().contains(detail), "{detail:?} is not in {fault}");
}
