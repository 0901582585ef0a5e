//! Hosts that share a schedule and a step queue.

use dormouse::{Missed, Overlap, Schedule, Trigger};
use program::{CALL, SLOTS};

use super::*;

cases![each_firing_makes_one_instance_and_no_limit_is_passed_though_a_host_is_killed];

async fn each_firing_makes_one_instance_and_no_limit_is_passed_though_a_host_is_killed(bed: &Bed) -> Verdict {
    const PERIOD: Duration = millis(100);
    let (yard, lease) = (Yard::new(bed).await?, secs(3));
    let mut hosts = vec![yard.host(lease, 50)?, yard.host(lease, 50)?, yard.host(lease, 50)?];
    eventually(async || Ok(yard.client.hosts().await?.len() == 3)).await?;
    let schedule = Schedule::new("tick", Trigger::every(PERIOD)?, CALL, ()).overlap(Overlap::Allow).missed(Missed::All);
    let first = yard.client.schedules().set(schedule).await?.next.context("it fires by time")?;

    yard.runs_reach(20).await?;
    let busy = yard.runs()?.pop().context("bodies have run")?.process;
    hosts.retain(|host| host.id() != busy);
    hosts.push(yard.host(lease, 50)?);
    yard.runs_reach(100).await?;
    let (last, _) = yard.client.schedules().remove("tick").await?.last_started.context("it has fired")?;

    let mut instances: Vec<_> = yard.client.list(Filter::default()).try_collect().await?;
    instances.sort_by_key(|instance| instance.id.scheduled_for());
    let firings = std::iter::successors(Some(first), |at| Some(*at + PERIOD).filter(|next| *next <= last));
    assert_eq!(
        Vec::from_iter(instances.iter().flat_map(|instance| instance.id.scheduled_for())),
        Vec::from_iter(firings)
    );
    for instance in &instances {
        yard.client.handle(CALL, &instance.id).result().await?;
    }
    let runs = yard.runs()?;
    assert_eq!(runs.iter().map(|run| run.step).max(), Some(SLOTS as usize - 1), "the highest seat that was taken");
    ensure!(HashSet::<u32>::from_iter(runs.iter().map(|run| run.process)).len() > 1, "one host did all the work");
    let queue = yard.client.step_queues().list().try_next().await?.context("the queue was used")?;
    assert_eq!((queue.running, queue.waiting), (0, 0));
    Ok(())
}
