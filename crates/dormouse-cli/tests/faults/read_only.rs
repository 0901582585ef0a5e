//! Commands that only read leave the schema of an earlier release as it is.

use crate::rig::*;
use crate::stored::restore;

cases![a_command_that_only_reads_never_migrates];

async fn get_schema_version(site: &Site) -> Verdict<String> {
    let table = if site.backend == Backend::Sqlite { "dormouse_schema" } else { "dormouse.dormouse_schema" };
    Ok(site.column(&format!("SELECT CAST(version AS text) FROM {table}")).await?.concat())
}

async fn a_command_that_only_reads_never_migrates(site: &Site) -> Verdict {
    let extension = if site.backend == Backend::Sqlite { "sqlite" } else { "sql" };
    restore(site, &in_repository(&format!("crates/dormouse-cli/tests/faults/stored/releases/0.1.0.{extension}")))
        .await?;
    let mut commands = vec![
        ("list --status suspended --ids", 0, "stuck"),
        ("count --status failed", 0, "1"),
        ("show large", 0, "idle"),
        ("history succeeded", 0, "started"),
        ("wait succeeded", 0, "old-last"),
        ("queue", 0, "cancel-queued"),
        ("errors", 0, ""),
        ("hosts", 0, ""),
        ("hosts --problems", 0, ""),
        ("schedule list", 0, "monthly"),
        ("steps list", 0, "NAME"),
        ("retention", 0, "365d"),
        ("retention 1s --dry-run", 0, "would delete"),
        ("terminate stuck --dry-run", 0, "stuck"),
        ("delete --status suspended --yes --dry-run", 0, "stuck"),
        ("delete --status suspended", 2, "add --yes"),
    ];
    commands.extend((site.backend == Backend::Sqlite).then_some(("backup backup.db", 0, "backed up")));
    for (arguments, exit_code, expected_text) in commands {
        assert_says(exits(exit_code, site.dormouse(arguments)).await.context(arguments)?, &[expected_text]);
        ensure!(get_schema_version(site).await? == "1", "`{arguments}` migrated the store");
    }

    exits(0, site.dormouse("retention 400d")).await?;
    ensure!(get_schema_version(site).await? != "1", "a write did not migrate the store");
    Ok(())
}
