//! Hosts that die.

use dormouse::store::{Save, Update};

use super::*;

cases![
    a_host_that_is_killed_at_random_moments_loses_nothing,
    an_instance_that_aborts_its_process_is_suspended_and_its_neighbours_finish,
];

const LEASE: Duration = secs(2);

async fn a_host_that_is_killed_at_random_moments_loses_nothing(bed: &Bed) -> Verdict {
    const KILLS: usize = 12;
    const EACH: usize = 20;
    let (yard, job) = (Yard::new(bed).await?, Job { steps: 4, effort: millis(2), naps: true });
    for kill in 0..KILLS {
        // New work for each life, so that each dies busy.
        let (begun, host) = (yard.runs()?.len(), yard.host(LEASE, 16)?);
        yard.start(kill * EACH..(kill + 1) * EACH, job).await?;
        yard.runs_reach(begun + fastrand::usize(EACH..3 * EACH)).await?;
        drop(host);
    }
    let _host = yard.host(LEASE, 16)?;
    yard.assert_all_done_once(KILLS * EACH).await?;
    ensure!(yard.runs()?.iter().any(|run| run.attempt > 1), "no kill cut a step off");
    Ok(())
}

async fn an_instance_that_aborts_its_process_is_suspended_and_its_neighbours_finish(bed: &Bed) -> Verdict {
    let (yard, job) = (Yard::new(bed).await?, Job { steps: 2, effort: millis(20), naps: false });
    yard.start(0..25, job).await?;
    let crasher = yard.client.start(CRASH, "crasher", ()).await?;
    let garbled = yard.client.start(WORK, "garbled", job).await?;
    let (owner, lock) = bed.seize("garbled").await?;
    let mut damage = Update::default();
    // The first byte is the current format. A higher one would leave the instance to a newer host.
    (damage.state, damage.unlock) = (Some(vec![1, 0xff, 0xff, 0xff].into()), true);
    bed.store.instances().save(Save::new(lock, damage)).await?;
    drop(owner);
    yard.start(25..50, job).await?;

    let mut host = yard.host(LEASE, 100)?;
    eventually(async || {
        if host.has_ended()? {
            host = yard.host(LEASE, 100)?;
        }
        Ok(crasher.describe().await?.summary.status == Status::Suspended)
    })
    .await?;
    assert_says(suspension(&crasher).await?, &["its host died 5 times"]);
    yard.assert_all_done_once(50).await?;
    assert_eq!(yard.runs()?.iter().filter(|run| run.id == "crasher").count(), 5);
    assert_says(suspension(&garbled).await?, &["the saved state cannot be decoded"]);
    for id in ["crasher", "garbled"] {
        yard.client.terminate(id).await?;
        yard.client.delete(id).await?;
    }
    assert_eq!(yard.client.count(&Filter::default()).await?, 50);
    host.stop().await
}
