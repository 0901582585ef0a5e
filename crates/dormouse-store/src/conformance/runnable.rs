//! Which instances are runnable, who may claim them, and how hosts hear of them.

use futures::future::try_join_all;

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    an_unlocked_executing_instance_is_runnable,
    an_unlocked_instance_is_runnable_from_the_moment_its_timer_is_due,
    a_timer_may_be_in_the_past_or_any_distance_away,
    an_instance_whose_lock_has_lapsed_is_runnable,
    held_waiting_suspended_and_completed_instances_are_not_runnable,
    a_claim_takes_those_that_have_waited_longest_across_its_workflows,
    a_backlog_of_one_workflow_leaves_a_share_of_each_large_claim_to_another,
    a_host_neither_hears_of_nor_claims_other_workflows_or_versions,
    the_backlog_says_since_when_unclaimed_work_has_been_ready,
    racing_claims_give_each_instance_to_one_host,
    has_runnable_is_not_raised_again_until_the_host_has_claimed,
    a_start_in_another_process_is_found_within_the_detection_period,
    a_known_timer_or_a_local_start_does_not_wait_for_the_detection_period,
    an_instance_that_needs_a_patch_is_left_to_a_host_that_knows_it,
];

async fn an_unlocked_executing_instance_is_runnable(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let attributes = Attributes::from([("total".into(), 3.into())]);
    let uid = kit.create(Create { attributes: attributes.clone(), ..kit.order("a") }).await?;
    host.hears(&Event::HasRunnable).await;
    let loaded = host.instances().try_load_runnable(Claim::new(host.id(), 10)).await?.remove(0);
    assert_eq!((loaded.lock.uid, loaded.attributes, loaded.contents?.input), (uid, attributes, payload("a")));
    assert_eq!(host.claim().await?, NONE);
    Ok(())
}

async fn an_unlocked_instance_is_runnable_from_the_moment_its_timer_is_due(kit: &Kit) -> Verdict {
    let (sleeper, host) = (kit.host().await?, kit.host().await?);
    let lock = sleeper.begin("a").await?;
    sleeper.save(lock, sleep(at(kit.now() + HOUR))).await?;
    kit.advance(HOUR - TICK);
    assert_eq!((host.claim().await?, host.heard(&Event::HasRunnable)), (vec![], 0));
    kit.advance(TICK);
    assert_eq!(host.claim().await?, ["a"]);
    assert_eq!(kit.status("a").await?, Status::Executing);
    Ok(())
}

async fn the_backlog_says_since_when_unclaimed_work_has_been_ready(kit: &Kit) -> Verdict {
    let (host, due) = (kit.host().await?, kit.now() + HOUR);
    host.begin_with("asleep", sleep(at(due))).await?;
    assert!(kit.query().backlog().await?.is_empty());
    kit.advance(2 * HOUR);
    kit.create(kit.order("new")).await?;
    assert_eq!(Vec::from_iter(kit.query().backlog().await?.into_values()), [due]);
    assert_eq!(kit.query().count_up_to(&Filter::default(), 1).await?, 1);
    assert_eq!(kit.query().count_up_to(&Filter::default(), 3).await?, 2);
    host.claim().await?;
    assert!(kit.query().backlog().await?.is_empty());
    Ok(())
}

async fn a_timer_may_be_in_the_past_or_any_distance_away(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let far = kit.now() + HOUR * 24 * 200_000;
    for (id, time) in [("now", kit.now()), ("past", Timestamp::MIN), ("far", far), ("never", Timestamp::MAX)] {
        host.begin_with(id, sleep(at(time))).await?;
    }
    assert_eq!(host.claim().await?, ["past", "now"]);
    assert_eq!(kit.describe("far").await?.waits.wake.at, Some(far));
    kit.steer("far", CommandKind::Cancel).await?;
    assert_eq!(host.claim().await?, ["far"]);
    Ok(())
}

async fn an_instance_whose_lock_has_lapsed_is_runnable(kit: &Kit) -> Verdict {
    let short = |registration: &mut Registration| registration.lease = 10 * SECOND;
    let (crashed, host) = (kit.open().await?.register(short).await?, kit.host().await?);
    crashed.begin("running").await?;
    crashed.begin_with("asleep", Update { unlock: false, ..sleep(at(kit.now() + HOUR)) }).await?;
    crashed.crash().await;
    kit.advance(10 * SECOND);
    host.hears(&Event::HasRunnable).await;
    assert_eq!(host.claim().await?, ["running"]);
    kit.advance(HOUR);
    assert_eq!(host.claim().await?, ["asleep"]);
    Ok(())
}

async fn held_waiting_suspended_and_completed_instances_are_not_runnable(kit: &Kit) -> Verdict {
    let (holder, host) = (kit.host().await?, kit.host().await?);
    let due = || sleep(at(kit.now()));
    holder.begin("held").await?;
    holder.begin_with("held and due", Update { unlock: false, ..due() }).await?;
    holder.begin_with("waiting", sleep(on_signal("go"))).await?;
    holder.begin_with("suspended", Update { suspend: Some(Suspension::default()), ..due() }).await?;
    holder.begin_with("completed", Update { outcome: Some(Outcome::Cancelled(None)), ..due() }).await?;
    host.settle().await?;
    assert_eq!((host.heard(&Event::HasRunnable), host.claim().await?), (0, vec![]));
    Ok(())
}

async fn a_claim_takes_those_that_have_waited_longest_across_its_workflows(kit: &Kit) -> Verdict {
    let host = kit.open().await?.host_of([offer(ORDER), offer("refund")]).await?;
    host.begin_with("fourth", sleep(at(kit.now() + SECOND))).await?;
    host.begin_with("fifth", sleep(on_signal("go"))).await?;
    kit.start("first").await?;
    kit.create(Create { workflow: "refund".into(), ..kit.order("second") }).await?;
    kit.start("third").await?;
    kit.advance(2 * SECOND);
    kit.signal("fifth", "go").await?;
    // A message for one that is already waiting does not send it to the back.
    kit.signal("first", "go").await?;
    for expected in [&["first", "second"][..], &["third", "fourth"], &["fifth"], &[]] {
        assert_eq!(host.claim_with(|claim| claim.limit = 2).await?, expected);
    }
    Ok(())
}

async fn a_backlog_of_one_workflow_leaves_a_share_of_each_large_claim_to_another(kit: &Kit) -> Verdict {
    let host = kit.open().await?.host_of([offer(ORDER), offer("refund")]).await?;
    try_join_all((0..100).map(|number| kit.create(kit.order(&number.to_string())))).await?;
    kit.create(Create::new(kit.request(), "late", "refund", payload("late"))).await?;
    let claimed = host.claim_with(|claim| claim.limit = 32).await?;
    assert_eq!((claimed.len(), claimed.last().map(String::as_str)), (32, Some("late")));
    Ok(())
}

async fn a_host_neither_hears_of_nor_claims_other_workflows_or_versions(kit: &Kit) -> Verdict {
    let second_version = Offer { workflow: WorkflowKey::new(ORDER, 2), ..offer(ORDER) };
    let (old, new) = (kit.host().await?, kit.open().await?.host_of([second_version]).await?);
    kit.instances().offer(vec![offer("orders")]).await?;
    kit.create(Create { workflow: "orders".into(), ..kit.order("other") }).await?;
    kit.start("new").await?;
    old.settle().await?;
    assert_eq!((old.heard(&Event::HasRunnable), old.claim().await?), (0, vec![]));
    assert_eq!(new.claim().await?, ["new"]);
    Ok(())
}

async fn racing_claims_give_each_instance_to_one_host(kit: &Kit) -> Verdict {
    let hosts = [kit.host().await?, kit.host().await?, kit.host().await?];
    let ids: Vec<_> = (0..150).map(|n| format!("{n:03}")).collect();
    try_join_all(ids.iter().map(|id| kit.start(id))).await?;
    let mut claimed = Vec::new();
    while claimed.len() < ids.len() {
        let claims = hosts.iter().chain(&hosts).map(|host| host.claim_with(|claim| claim.limit = 7));
        let round = try_join_all(claims).await?.concat();
        assert!(!round.is_empty(), "instances are left that nobody can claim");
        claimed.extend(round);
    }
    claimed.sort();
    assert_eq!(claimed, ids);
    Ok(())
}

async fn has_runnable_is_not_raised_again_until_the_host_has_claimed(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let neighbour = host.host_of([offer(ORDER)]).await?;
    kit.start("a").await?;
    host.hears(&Event::HasRunnable).await;
    kit.start("b").await?;
    host.settle().await?;
    assert_eq!((host.heard(&Event::HasRunnable), neighbour.heard(&Event::HasRunnable)), (1, 1));

    assert_eq!(host.claim_with(|claim| claim.limit = 1).await?, ["a"]);
    host.settle().await?;
    assert_eq!((host.heard(&Event::HasRunnable), neighbour.heard(&Event::HasRunnable)), (2, 1));
    Ok(())
}

async fn a_start_in_another_process_is_found_within_the_detection_period(kit: &Kit) -> Verdict {
    let quick = kit.open_with(|options| options.detection_period = SECOND / 100).await?;
    let host = quick.host_of([offer(ORDER)]).await?;
    host.settle().await?;
    kit.start("a").await?;
    kit.advance(SECOND / 100);
    host.wait_for("the start", |events| events.contains(&Event::HasRunnable)).await;
    Ok(())
}

async fn a_known_timer_or_a_local_start_does_not_wait_for_the_detection_period(kit: &Kit) -> Verdict {
    let slow = kit.open_with(|options| options.detection_period = 24 * HOUR).await?;
    let host = slow.host_of([offer(ORDER), offer("refund")]).await?;
    let refunds = slow.host_of([offer("refund")]).await?;
    host.settle().await?;
    host.begin_with("timer", sleep(at(kit.now() + SECOND))).await?;
    kit.advance(SECOND);
    host.wait_for("the timer", |events| events.contains(&Event::HasRunnable)).await;
    slow.create(Create { workflow: "refund".into(), ..kit.order("start") }).await?;
    refunds.wait_for("the start", |events| events.contains(&Event::HasRunnable)).await;
    Ok(())
}

async fn an_instance_that_needs_a_patch_is_left_to_a_host_that_knows_it(kit: &Kit) -> Verdict {
    let old = kit.host().await?;
    let unaware = |claim: &mut Claim| claim.unknown_patches.push((offer(ORDER).workflow, "tax".into()));
    let needing = |patch: &str| Update { needs_patch: Some(patch.into()), ..unlock() };
    assert_eq!(old.claim_with(unaware).await?, NONE);
    old.begin_with("a", needing("tax")).await?;
    old.settle().await?;
    assert_eq!(old.heard(&Event::HasRunnable), 0);
    old.begin_with("b", needing("other")).await?;
    kit.start("c").await?;
    assert_eq!(old.claim_with(unaware).await?, ["b", "c"]);

    let new = kit.host().await?;
    new.hears(&Event::HasRunnable).await;
    assert_eq!(new.claim().await?, ["a"]);
    Ok(())
}
