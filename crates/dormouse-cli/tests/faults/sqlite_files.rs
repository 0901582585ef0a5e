//! A running host whose SQLite files are copied or deleted.

use std::fs;
use std::process::Command;

use crate::rig::*;

cases![
    no_instance_is_lost_when_the_host_copies_its_database_file,
    a_host_stops_acknowledging_when_its_wal_is_deleted_and_loses_nothing,
];

const ECHO: Workflow<u32, u32> = Workflow::new("echo");

async fn start_host(site: &Site) -> Verdict<Host> {
    Ok(Host::builder(&site.open().await?, ()).register(ECHO, async |_, input| Ok(input)).start().await?)
}

async fn no_instance_is_lost_when_the_host_copies_its_database_file(site: &Site) -> Verdict {
    const COUNT_INSTANCES: &str = "import sqlite3, sys; connection = sqlite3.connect(sys.argv[1]); \
        print(connection.execute('SELECT count(*) FROM dormouse_instances').fetchone()[0]); connection.close()";
    let host = start_host(site).await?;
    for expected_count in [50, 100] {
        for index in expected_count - 50..expected_count {
            host.client().start(ECHO, index.to_string(), index).await?.result().await?;
        }
        fs::copy(&site.url, site.path("copy.db"))?;
        let mut python = Command::new("python3");
        python.args(["-c", COUNT_INSTANCES, &site.url]);
        assert_eq!(exits(0, python).await?, format!("{expected_count}\n"));
    }
    Ok(())
}

async fn a_host_stops_acknowledging_when_its_wal_is_deleted_and_loses_nothing(site: &Site) -> Verdict {
    let host = start_host(site).await?;
    host.client().start(ECHO, "before", 1).await?.result().await?;
    for suffix in ["-wal", "-shm"] {
        fs::remove_file(format!("{}{suffix}", site.url))?;
    }
    let error = host.client().start(ECHO, "after", 2).await.err().context("the start must fail")?;
    assert_says(error.to_string(), &["store.db-wal was deleted"]);
    assert_says(exits(1, site.dormouse("start echo --input 3")).await?, &["stop every process that uses the store"]);
    host.shutdown(secs(1)).await;
    site.close().await;
    assert_eq!(exits(0, site.dormouse("list --ids")).await?, "before\n");
    Ok(())
}
