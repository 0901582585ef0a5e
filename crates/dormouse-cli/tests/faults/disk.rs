//! A disk that is really full.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use crate::rig::*;
use crate::soak::Town;

cases![a_full_disk_is_named_and_work_goes_on_when_space_returns];
cases![IN_A_FILE: a_store_on_a_full_disk_is_refused_and_left_whole];

/// Takes whatever space is free.
fn fill(site: &Site) -> Verdict {
    let mut ballast = File::options().create(true).append(true).open(site.disk.path().join("ballast"))?;
    let error = std::iter::repeat_with(|| ballast.write_all(&[0; 1 << 16])).find_map(Result::err);
    ensure!(error.as_ref().is_some_and(|error| error.kind() == ErrorKind::StorageFull), "{error:?}");
    Ok(())
}

fn free(site: &Site) -> Verdict {
    Ok(fs::remove_file(site.disk.path().join("ballast"))?)
}

async fn a_full_disk_is_named_and_work_goes_on_when_space_returns(site: &Site) -> Verdict {
    let mut town = Town::open(site).await?;
    // No spare page or log has room for this.
    let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(8 << 20));
    fs::write(site.path("large.json"), format!("{noise:?}"))?;
    for _ in 0..2 {
        town.makes_progress(60).await?;
        let complaints = |town: &Town| {
            town.log().lines().filter(|line| line.contains("the host drops") && line.contains("disk is full")).count()
        };
        let before = complaints(&town);
        town.until("a host said that the disk is full", async |town| fill(site).map(|()| complaints(town) > before))
            .await?;
        assert_says(exits(1, site.dormouse("start nap --id large --input-file large.json")).await?, &["disk is full"]);
        assert_says(exits(0, site.dormouse("show order-0")).await?, &["order-0"]);
        free(site)?;
    }
    town.makes_progress(60).await?;
    assert_says(exits(1, site.dormouse("show large")).await?, &["no instance"]);
    town.close_and_audit().await.map(drop)
}

async fn a_store_on_a_full_disk_is_refused_and_left_whole(site: &Site) -> Verdict {
    const IDLE: Workflow<(), ()> = Workflow::new("idle");
    fill(site)?;
    assert_says(site.open().await.err().context("a store was made")?, &["store.db", "disk is full"]);
    free(site)?;
    let host = Host::builder(&site.open().await?, ()).register(IDLE, async |_, ()| Ok(())).start().await?;
    host.client().start(IDLE, "before", ()).await?.result().await?;
    host.shutdown(secs(1)).await;
    site.close().await;

    fill(site)?;
    assert_says(exits(1, site.dormouse("start idle --id during")).await?, &["disk is full"]);
    free(site)?;
    exits(0, site.dormouse("start idle --id after")).await?;
    assert_eq!(exits(0, site.dormouse("list --ids")).await?, "after\nbefore\n");
    Ok(())
}
