//! Several hosts on one store.

use super::*;

cases![
    three_hosts_finish_ten_thousand_workflows_though_one_is_killed_and_one_frozen,
    a_dead_hosts_instances_are_free_within_its_lease_and_a_second,
    a_host_that_stops_gracefully_hands_over_at_once,
];

async fn registered(yard: &Yard, host: &Process) -> Verdict<dormouse::store::HostInfo> {
    let mut found = None;
    eventually(async || {
        found = yard.client.hosts().await?.into_iter().find(|info| info.pid == host.id());
        Ok(found.is_some())
    })
    .await?;
    found.context("the wait ended on it")
}

async fn three_hosts_finish_ten_thousand_workflows_though_one_is_killed_and_one_frozen(bed: &Bed) -> Verdict {
    let (yard, job) = (Yard::new(bed).await?, Job { steps: 2, effort: millis(20), naps: false });
    let [killed, frozen, steady] = [(); 3].map(|()| yard.host(secs(5), 200));
    let (killed, frozen, steady) = (killed?, frozen?, steady?);
    for host in [&killed, &frozen, &steady] {
        registered(&yard, host).await?;
    }
    yard.start(0..4000, job).await?;
    yard.runs_reach(8000).await?;
    let runs = yard.runs()?;
    for host in [&killed, &frozen, &steady] {
        let share = runs.iter().filter(|run| run.process == host.id()).count();
        ensure!(share >= runs.len() / 6, "a host ran only {share} of {} steps", runs.len());
    }

    // These steps are still running when their host is frozen, and end as soon as it goes on.
    let slow = yard.start(4000..4600, Job { effort: secs(2), ..job });
    let is_slow = |run: &Run| run.id[1..].parse().is_ok_and(|number: usize| number >= 4000);
    let is_busy = |host: &Process| anyhow::Ok(yard.runs()?.iter().any(|run| run.process == host.id() && is_slow(run)));
    let strike = async {
        eventually(async || is_busy(&frozen)).await?;
        frozen.signal("STOP")?;
        eventually(async || is_busy(&killed)).await?;
        killed.signal("KILL")
    };
    tokio::try_join!(slow, strike)?;
    yard.start(4600..9000, job).await?;
    let is_taken_over = || {
        let runs = yard.runs()?;
        let cut: HashSet<_> =
            runs.iter().filter(|run| run.process == frozen.id()).map(|run| (&run.id, run.step)).collect();
        anyhow::Ok(
            runs.iter().any(|run| run.attempt > 1 && run.process != frozen.id() && cut.contains(&(&run.id, run.step))),
        )
    };
    yard.runs_reach(17_000).await?;
    eventually(async || is_taken_over()).await?;
    frozen.signal("CONT")?;

    registered(&yard, &frozen).await?;
    steady.stop().await?;
    yard.start(9000..10_000, job).await?;
    yard.assert_all_done_once(10_000).await
}

/// A host in the middle of a step that never ends, and another that stands by.
async fn busy_and_spare(yard: &Yard, lease: Duration) -> Verdict<(Process, Process)> {
    let busy = yard.host(lease, 10)?;
    yard.start(0..1, Job { steps: 1, effort: days(1), naps: false }).await?;
    yard.runs_reach(1).await?;
    let spare = yard.host(days(1), 10)?;
    registered(yard, &spare).await?;
    Ok((busy, spare))
}

async fn a_dead_hosts_instances_are_free_within_its_lease_and_a_second(bed: &Bed) -> Verdict {
    const LEASE: Duration = secs(3);
    // A busy machine can only make it look slower, so the best of a few tries is the fair measure.
    let (yard, mut delays) = (Yard::new(bed).await?, Vec::new());
    while delays.last().is_none_or(|delay| *delay > LEASE + secs(1)) {
        ensure!(delays.len() < 5, "it took {delays:?}");
        std::fs::write(&yard.log, "")?;
        let (busy, spare) = busy_and_spare(&yard, LEASE).await?;
        drop(busy);
        let killed_at = std::time::Instant::now();
        yard.runs_reach(2).await?;
        delays.push(killed_at.elapsed());
        yard.assert_all_done_once(1).await?;
        spare.stop().await?;
        yard.client.delete("w0").await?;
    }
    Ok(())
}

async fn a_host_that_stops_gracefully_hands_over_at_once(bed: &Bed) -> Verdict {
    let yard = Yard::new(bed).await?;
    let (busy, spare) = busy_and_spare(&yard, days(1)).await?;
    busy.stop().await?;
    yard.assert_all_done_once(1).await?;
    assert_eq!(yard.runs()?[1].process, spare.id());
    Ok(())
}
