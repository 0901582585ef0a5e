//! The transfer and outbox examples. The tests start their own binary as the example.

#[path = "../outbox.rs"]
mod outbox;
#[path = "../transfer.rs"]
mod transfer;

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use dormouse::postgres::sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use dormouse::{Client, Filter, Status, StoreOptions, minutes, secs};
use futures::TryStreamExt;
use libtest_mimic::{Arguments, Trial};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

const AS_EXAMPLE: &str = "DORMOUSE_TEST_AS_EXAMPLE";
const POSTGRES: &str = "DORMOUSE_TEST_POSTGRES_URL";

macro_rules! trial {
    ($test:ident) => {
        Trial::test(stringify!($test), || {
            let test = async { tokio::time::timeout(minutes(10), $test()).await? };
            tokio::runtime::Runtime::new()?.block_on(test).map_err(|error| format!("{error:?}").into())
        })
    };
}

fn main() -> Result<()> {
    match std::env::var(AS_EXAMPLE).as_deref() {
        Ok("outbox") => return outbox::main(),
        Ok("transfer") => return transfer::main(),
        Ok("mortal") => return mortal(),
        _ => {}
    }
    let trials = vec![
        trial!(transfers_on_postgres_survive_kills).with_ignored_flag(true),
        trial!(transfers_on_sqlite_survive_kills),
        trial!(the_transfer_example_fails_if_a_cent_is_missing),
        trial!(the_outbox_sends_each_email_once_and_in_order),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

/// The transfers, in a process that may die with a command locked.
#[tokio::main]
async fn mortal() -> Result<()> {
    let mut options = StoreOptions::default();
    options.command_lock = secs(2);
    transfer::run(&dormouse::open_with(&std::env::args().nth(1).context("it needs a URL")?, options).await?).await
}

fn example(name: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env(AS_EXAMPLE, name).kill_on_drop(true);
    Ok(command)
}

/// Runs an example that must succeed, and gives its lines.
async fn lines_of(command: &mut Command) -> Result<Vec<String>> {
    let output = command.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.lines().map(Into::into).collect())
}

async fn assert_balanced(command: &mut Command) -> Result<()> {
    let lines = lines_of(command).await?;
    assert_eq!(lines.len(), 1001);
    assert!(lines[1000].starts_with("the books balance at 20000000 cents"), "{}", lines[1000]);
    assert!(!lines[1000].contains(" 0 "), "some ending never happened: {}", lines[1000]);
    Ok(())
}

async fn is_any_half_undone(client: &Client) -> Result<bool> {
    let mut open = client.list(Filter::default().status([Status::Executing]));
    while let Some(instance) = open.try_next().await? {
        if client.history(&instance).try_any(async |entry| entry.kind == "compensate").await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The example's audit checks the total, and that each transfer's handlers ran once and in order.
async fn transfers_survive_kills(url: &str) -> Result<()> {
    const KILLS: usize = 15;
    let (client, mut struck_compensation) = (Client::new(&dormouse::open(url).await?), false);
    for kill in 0..KILLS {
        let mut host = example("mortal")?.arg(url).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(host.stdout.take().context("its output is piped")?).lines();
        // Each life prints a line for every transfer that has ended, in it or before it.
        for _ in 0..kill * 60 + fastrand::usize(1..60) {
            lines.next_line().await?.context("the host ended by itself")?;
        }
        host.kill().await?;
        struck_compensation = struck_compensation || is_any_half_undone(&client).await?;
    }
    ensure!(struck_compensation, "no kill came during compensation");
    client.store().close().await;
    assert_balanced(example("mortal")?.arg(url)).await
}

async fn transfers_on_sqlite_survive_kills() -> Result<()> {
    let folder = tempfile::tempdir()?;
    transfers_survive_kills(&folder.path().join("bank.db").display().to_string()).await
}

async fn transfers_on_postgres_survive_kills() -> Result<()> {
    let server = std::env::var(POSTGRES).with_context(|| format!("{POSTGRES} is not set; run scripts/test"))?;
    let (mut admin, name) = (PgConnection::connect(&server).await?, format!("test_{:016x}", fastrand::u64(..)));
    admin.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await?;
    let verdict = transfers_survive_kills(url::Url::parse_with_params(&server, [("dbname", &name)])?.as_str()).await;
    // `WITH (FORCE)` is refused while autovacuum is at work there.
    let ours = format!("pg_stat_activity WHERE datname = '{name}' AND usename = current_user");
    admin.execute(AssertSqlSafe(format!("SELECT pg_terminate_backend(pid, 30000) FROM {ours}"))).await?;
    admin.execute(AssertSqlSafe(format!("DROP DATABASE {name}"))).await?;
    verdict
}

async fn the_transfer_example_fails_if_a_cent_is_missing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("bank.db");
    assert_balanced(example("transfer")?.arg(&path)).await?;
    let bank = dormouse::sqlite::rusqlite::Connection::open(&path)?;
    bank.execute("UPDATE accounts SET cents = cents - 1 WHERE id = 7", [])?;
    let failure = lines_of(example("transfer")?.arg(&path)).await.err().context("the audit passed")?;
    assert!(failure.to_string().contains("the balances are"), "{failure}");
    Ok(())
}

async fn the_outbox_sends_each_email_once_and_in_order() -> Result<()> {
    let lines = lines_of(&mut example("outbox")?).await?;
    for user in ["ada", "grace"] {
        let sent = Vec::from_iter(lines.iter().filter(|line| line.contains(user)).cloned());
        assert_eq!(sent, [format!("sent: welcome, {user}"), format!("sent: how is it going, {user}?")]);
    }
    Ok(())
}
