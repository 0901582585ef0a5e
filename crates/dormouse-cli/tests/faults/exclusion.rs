//! A newer release migrates the store while this one's processes are running.

use std::fs;

use crate::rig::*;

cases![running_processes_exit_when_a_migration_excludes_them];

const SLEEPER: &str = "document: { dsl: '1.0.0', namespace: test, name: sleeper, version: '1.0.0' }
do: [{ pause: { wait: { days: 1 } } }]";

async fn running_processes_exit_when_a_migration_excludes_them(site: &Site) -> Verdict {
    fs::create_dir(site.path("workflows"))?;
    fs::write(site.path("workflows/sleeper.yaml"), SLEEPER)?;
    let client = Client::new(&site.open().await?);
    let migrate = async {
        until("all three have registered", async || Ok(client.hosts().await?.len() >= 3)).await?;
        let table = if site.backend == Backend::Sqlite { "dormouse_schema" } else { "dormouse.dormouse_schema" };
        site.run(&format!("UPDATE {table} SET version = 99, oldest_code = 99")).await
    };
    let commands = ["host workflows", "serve --listen 0", "run workflows/sleeper.yaml"];
    let processes = futures::future::try_join_all(commands.map(|arguments| exits(1, site.dormouse(arguments))));
    let (logs, ()) = tokio::time::timeout(secs(150), futures::future::try_join(processes, migrate)).await??;
    for log in logs {
        assert_says(log.lines().last().unwrap_or_default(), &["version 99", "upgrade Dormouse"]);
    }
    Ok(())
}
