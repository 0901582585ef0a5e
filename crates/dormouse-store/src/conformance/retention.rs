//! How long completed instances are kept.

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    completed_instances_are_kept_unless_a_period_is_set,
    retention_deletes_all_that_ended_before_the_period_and_nothing_else,
];

async fn completed_instances_are_kept_unless_a_period_is_set(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    assert_eq!(kit.instances().retention().await?, None);
    kit.instances().set_retention(Some(HOUR)).await?;
    assert_eq!(host.instances().retention().await?, Some(HOUR));
    kit.instances().set_retention(None).await?;
    assert_eq!(host.instances().retention().await?, None);
    host.begin_with("a", succeed()).await?;
    kit.advance(1000 * HOUR);
    host.settle().await?;
    assert_eq!(kit.all_ids().await?, ["a"]);
    Ok(())
}

async fn retention_deletes_all_that_ended_before_the_period_and_nothing_else(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let ends_late = host.begin("ends late").await?;
    kit.start("executing").await?;
    host.begin_with("idle", sleep(on_signal("go"))).await?;
    host.begin_with("suspended", Update { suspend: Some(Suspension::default()), ..unlock() }).await?;
    let outcomes = [
        Outcome::Succeeded(payload("")),
        Outcome::Failed(Failure::new("no")),
        Outcome::Cancelled(None),
        Outcome::Terminated(None),
    ];
    // More succeed than one batch deletes.
    let outcomes = outcomes.iter().chain(std::iter::repeat_n(&outcomes[0], 600)).enumerate();
    let ends = outcomes.map(async |(n, outcome)| host.begin_with(&n.to_string(), end(outcome.clone())).await);
    futures::future::try_join_all(ends).await?;
    kit.advance(HOUR);
    host.save(ends_late, succeed()).await?;

    kit.instances().set_retention(Some(HOUR)).await?;
    kit.advance(HOUR - SECOND);
    until("the old ones to go", async || Ok(kit.count(&Filter::default()).await? <= 4)).await?;
    assert_eq!(kit.all_ids().await?, ["ends late", "executing", "idle", "suspended"]);
    kit.advance(2 * SECOND);
    until("the late one to go", async || Ok(kit.count(&Filter::default()).await? <= 3)).await?;
    assert_eq!(kit.all_ids().await?, ["executing", "idle", "suspended"]);
    Ok(())
}
