//! The promotion of a real standby, under a running host.

use std::process::Command;

use dormouse::Sql;
use dormouse::postgres::sqlx::{self, Connection, Executor, PgConnection};
use url::Url;

use crate::rig::*;

cases![a_host_finishes_every_instance_exactly_once_after_a_standby_is_promoted];

const PAYMENT: Workflow<i32, i32> = Workflow::new("payment");
const APPROVAL: Signal<()> = Signal::new("approval");
const INSTANCE_COUNT: i32 = 20;

async fn run_payment(ctx: Ctx<()>, number: i32) -> Result<i32> {
    let insert = move |stage: &'static str| {
        Sql::postgres(move |transaction| {
            let query = sqlx::query("INSERT INTO payments VALUES ($1, $2)").bind(number).bind(stage);
            Box::pin(async move { Ok(query.execute(&mut **transaction).await.map(drop)?) })
        })
    };
    ctx.transaction("reserve", insert("reserved")).await?;
    ctx.signal(APPROVAL).await?;
    ctx.transaction("capture", insert("captured")).await?;
    Ok(number)
}

/// A standby's directory. Dropping it stops the server.
struct Standby(tempfile::TempDir);

impl Standby {
    fn build_command(&self, action: &str) -> Command {
        let mut command = Command::new(in_repository("scripts/postgres"));
        command.arg(action).arg(self.0.path());
        command
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        let _ = self.build_command("stop").output();
    }
}

async fn a_host_finishes_every_instance_exactly_once_after_a_standby_is_promoted(database: &Site) -> Verdict {
    database.run("CREATE TABLE payments (number int, stage text)").await?;
    let standby = Standby(tempfile::tempdir()?);
    let mut start_standby = standby.build_command("standby");
    start_standby.arg(database.disk.path());
    let variables = exits(0, start_standby).await?;
    let standby_url = Url::parse(variables.lines().find_map(|line| Some(line.split_once('=')?.1)).context("no URL")?)?;

    // With synchronous replication, the standby has every commit that was acknowledged.
    let mut superuser = PgConnection::connect(&format!("{}&user=postgres", database.url)).await?;
    superuser.execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await?;
    superuser.execute("SELECT pg_reload_conf()").await?;
    let is_synchronous = "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')";
    until("replication is synchronous", async || {
        Ok(sqlx::query_scalar(is_synchronous).fetch_one(&mut superuser).await?)
    })
    .await?;

    // The standby comes first in the list of hosts.
    let standby_port = standby_url.port().context("the URL has no port")?;
    let store = dormouse::open(&database.url.replace('@', &format!("@127.0.0.1:{standby_port},"))).await?;
    let host = Host::builder(&store, ()).register(PAYMENT, run_payment).start().await?;
    let client = Client::new(&store);
    for number in 0..INSTANCE_COUNT / 2 {
        client.start(PAYMENT, number.to_string(), number).await?;
    }

    database.server("crash").await?;
    let result = store.query().describe("0".into()).await;
    ensure!(matches!(result, Err(StoreError::Unavailable(_))), "it read from the standby: {result:?}");
    exits(0, standby.build_command("promote")).await?;

    for number in 0..INSTANCE_COUNT {
        let id = number.to_string();
        if number >= INSTANCE_COUNT / 2 {
            client.start(PAYMENT, &id, number).await?;
        }
        client.describe(&id).await?;
        client.signal(&id, APPROVAL, ()).await?;
    }
    let succeeded = Filter::default().status([Status::Succeeded]);
    until("every instance succeeded", async || Ok(client.count(&succeeded).await? == INSTANCE_COUNT as u64)).await?;
    let counts = sqlx::query_as("SELECT count(*)::int, count(DISTINCT (number, stage))::int FROM payments");
    let counts: (i32, i32) = counts.fetch_one(&mut PgConnection::connect(standby_url.as_str()).await?).await?;
    assert_eq!(counts, (2 * INSTANCE_COUNT, 2 * INSTANCE_COUNT));
    drop(host);
    store.close().await;
    Ok(())
}
