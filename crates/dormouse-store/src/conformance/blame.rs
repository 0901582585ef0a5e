//! Instances under which hosts keep dying: they run alone, and in the end are suspended.

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    after_two_deaths_an_instance_is_offered_only_to_run_alone,
    the_fifth_death_suspends_it_and_a_resume_clears_its_record,
    progress_clears_an_instance_of_blame,
    an_instance_that_was_idle_is_not_blamed,
    a_crash_that_several_hosts_notice_counts_once,
];

/// A host loads the instance, saves `update` and dies.
async fn die_under(kit: &Kit, id: &str, update: Update) -> Result<()> {
    let host = kit.host_of([offer(ORDER)]).await?;
    host.save(host.load(id).await?.lock, update).await?;
    kit.instances().retire(host.id(), Departure::Died).await
}

async fn die_often_under(kit: &Kit, id: &str, times: usize) -> Result<()> {
    for _ in 0..times {
        die_under(kit, id, Update::default()).await?;
    }
    Ok(())
}

async fn after_two_deaths_an_instance_is_offered_only_to_run_alone(kit: &Kit) -> Verdict {
    kit.start("twice").await?;
    die_often_under(kit, "twice", 2).await?;
    let host = kit.host().await?;
    host.settle().await?;
    assert_eq!((host.heard(&Event::HasSuspect), host.heard(&Event::HasRunnable)), (1, 0));

    kit.start("once").await?;
    die_often_under(kit, "once", 1).await?;
    assert_eq!(host.claim().await?, ["once"]);
    kit.start("sound").await?;
    assert_eq!(host.claim_with(|claim| claim.suspects = true).await?, ["twice"]);
    Ok(())
}

async fn the_fifth_death_suspends_it_and_a_resume_clears_its_record(kit: &Kit) -> Verdict {
    kit.start("a").await?;
    die_often_under(kit, "a", 4).await?;
    assert_eq!(kit.status("a").await?, Status::Executing);
    die_often_under(kit, "a", 1).await?;

    let details = kit.describe("a").await?;
    assert_eq!(details.summary.status, Status::Suspended);
    assert!(details.reason.as_ref().is_some_and(|reason| reason.contains("died 5 times")), "{details:?}");
    assert_eq!(kit.ids(Filter::default().error("died")).await?, ["a"]);
    assert_eq!(kit.notes("a").await?.iter().filter(|note| **note == Note::HostDied).count(), 5);
    let host = kit.host().await?;
    assert_eq!(host.claim_with(|claim| claim.suspects = true).await?, NONE);

    kit.steer("a", CommandKind::Resume).await?;
    assert_eq!(host.claim().await?, ["a"]);
    Ok(())
}

async fn progress_clears_an_instance_of_blame(kit: &Kit) -> Verdict {
    kit.start("a").await?;
    die_often_under(kit, "a", 4).await?;
    die_under(kit, "a", Update { progressed: true, ..Update::default() }).await?;
    assert_eq!(kit.host().await?.claim().await?, ["a"]);
    Ok(())
}

async fn an_instance_that_was_idle_is_not_blamed(kit: &Kit) -> Verdict {
    kit.start("a").await?;
    for _ in 0..5 {
        die_under(kit, "a", Update { unlock: false, ..sleep(at(kit.now())) }).await?;
    }
    assert_eq!(kit.notes("a").await?, []);
    assert_eq!(kit.host().await?.claim().await?, ["a"]);
    Ok(())
}

async fn a_crash_that_several_hosts_notice_counts_once(kit: &Kit) -> Verdict {
    let hosts = [kit.host().await?, kit.host().await?, kit.host().await?];
    let crashed = kit.open().await?.register(|registration| registration.lease = SECOND).await?;
    crashed.begin("a").await?;
    crashed.crash().await;
    kit.advance(SECOND);
    for host in &hosts {
        host.hears(&Event::HasRunnable).await;
    }
    assert_eq!(kit.notes("a").await?, [Note::HostDied]);
    Ok(())
}
