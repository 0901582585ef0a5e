//! The subscription example, killed and replaced by its next release. The test starts its own binary as the example.

#[path = "../subscription/main.rs"]
mod example;

use std::path::Path;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use dormouse::{Client, ClientError, millis, minutes};
use example::billing::{END_TRIAL, Plan, SUBSCRIPTION};
use libtest_mimic::{Arguments, Trial};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

const AS_EXAMPLE: &str = "DORMOUSE_TEST_AS_EXAMPLE";

fn main() -> Result<ExitCode> {
    if std::env::var_os(AS_EXAMPLE).is_some() {
        return example::main();
    }
    let trial = Trial::test("the_second_release_goes_on_with_what_the_first_left_asleep", || {
        let test = async {
            tokio::time::timeout(minutes(2), the_second_release_goes_on_with_what_the_first_left_asleep()).await?
        };
        tokio::runtime::Runtime::new()?.block_on(test).map_err(|error| format!("{error:?}").into())
    });
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit()
}

struct Program {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Program {
    fn start(folder: &Path, arguments: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments.split(' ')).env(AS_EXAMPLE, "1").current_dir(folder);
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        Ok(Self { lines: BufReader::new(process.stdout.take().context("its output is piped")?).lines(), process })
    }

    async fn prints(&mut self, line: &str) -> Result<()> {
        assert_eq!(self.lines.next_line().await?.as_deref(), Some(line));
        Ok(())
    }
}

async fn until_it_waits_for(client: &Client, id: &str, wait: &str) -> Result<()> {
    while client.describe(id).await?.summary.step.as_deref() != Some(wait) {
        tokio::time::sleep(millis(10)).await;
    }
    Ok(())
}

async fn the_second_release_goes_on_with_what_the_first_left_asleep() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut first = Program::start(folder.path(), "1")?;
    first.prints("release 1 is running").await?;
    let client = Client::new(&dormouse::open(&folder.path().join("dormouse.db").to_string_lossy()).await?);
    let subscribe = |id| client.start(SUBSCRIPTION, id, Plan { cents: 900, zone: "Europe/London".into() });
    let (ada, grace) = (subscribe("ada").await?, subscribe("grace").await?);
    ada.signal(END_TRIAL, ()).await?;
    first.prints("ada: charge 900 for month 1").await?;
    until_it_waits_for(&client, "ada", "renewal").await?;
    until_it_waits_for(&client, "grace", "end-trial").await?;
    first.process.kill().await?;

    let mut dry_run = Program::start(folder.path(), "2 --dry-run")?;
    dry_run.prints("release 2 fits every open instance").await?;
    assert!(dry_run.process.wait().await?.success());

    let mut second = Program::start(folder.path(), "2")?;
    second.prints("release 2 is running").await?;
    client.cancel(&ada).await?;
    second.prints("ada: refund month 1").await?;
    assert!(matches!(ada.result().await, Err(ClientError::Cancelled { .. })));
    grace.signal(END_TRIAL, ()).await?;
    second.prints("grace: charge 900 for month 1").await?;
    second.prints("grace: receipt for month 1").await?;

    let mut rollback = Program::start(folder.path(), "1 --dry-run")?;
    rollback.prints("grace would not go on: it has been through patch `receipts`, which the code lacks").await?;
    assert!(!rollback.process.wait().await?.success());
    Ok(())
}
