//! Children: each starts once, its result comes back once, and its parent's cancel and termination reach it.

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    a_child_starts_with_its_parents_save_and_its_result_wakes_the_parent,
    a_held_parent_hears_of_its_childs_end,
    children_that_end_together_on_several_hosts_each_report_once,
    a_child_whose_id_is_taken_comes_back_as_failed_and_disturbs_nothing,
    a_terminated_or_deleted_child_reports_once_as_terminated,
    a_new_instance_with_a_deleted_parents_id_has_nothing_to_do_with_its_children,
    a_termination_reaches_every_generation_with_no_host_whatever_is_queued,
    a_cancel_reaches_attached_children_and_their_holders,
    a_cancel_reaches_a_child_that_the_holder_started_before_it_knew,
    a_cascade_reaches_any_number_of_children_even_after_the_parent_is_deleted,
    a_parent_can_cancel_only_its_own_child,
    a_trace_is_kept_through_saves_and_passed_to_children,
];

fn child(token: u64, id: &str) -> NewChild {
    NewChild::new(token, id, offer(ORDER).workflow, payload(id))
}

/// Starts children, and sleeps until one ends.
fn start(children: impl IntoIterator<Item = NewChild>) -> Update {
    Update { children: children.into_iter().collect(), ..sleep(Wake { children: true, ..Wake::default() }) }
}

async fn results(kit: &Kit, parent: Lock) -> Result<Vec<(u64, Outcome)>> {
    let results = kit.inbox(parent.uid).await?.into_iter().map(|message| match message.body {
        MessageBody::ChildEnded { token, outcome } => (token, outcome),
        other => panic!("unexpected message: {other:?}"),
    });
    Ok(results.collect())
}

async fn cascade(kit: &Kit) -> Verdict {
    until("the cascade to end", async || Ok(!kit.control().cascade().await?)).await
}

async fn is_cancelling(kit: &Kit, id: &str) -> Result<bool> {
    let notes = kit.notes(id).await?;
    Ok(notes.iter().any(|note| matches!(note, Note::Command(Command { kind: CommandKind::Cancel, .. }))))
}

async fn a_child_starts_with_its_parents_save_and_its_result_wakes_the_parent(kit: &Kit) -> Verdict {
    let (host, other) = (kit.host().await?, kit.host().await?);
    let attributes = Attributes::from([("line".into(), 1.into())]);
    let parent = host.begin("parent").await?;
    let saved = host.save(parent, start([NewChild { attributes: attributes.clone(), ..child(7, "child") }])).await?;
    assert_eq!((saved.status, saved.open_children), (Status::Idle, 1));
    let details = kit.describe("child").await?;
    assert_eq!((details.summary.parent, details.summary.attributes), (Some("parent".into()), attributes));
    assert_eq!((details.summary.address, details.input), (offer(ORDER).address, payload("child")));

    let lock = other.instances().try_load_runnable(Claim::new(other.id(), 10)).await?[0].lock;
    other.save(lock, succeed()).await?;
    assert_eq!(results(kit, parent).await?, [(7, Outcome::Succeeded(payload("done")))]);
    assert_eq!(host.claim().await?, ["parent"]);
    assert_eq!(host.load("parent").await?.standing.open_children, 0);

    kit.control().delete("child".into()).await?;
    assert_eq!(results(kit, parent).await?.len(), 1);
    Ok(())
}

async fn a_held_parent_hears_of_its_childs_end(kit: &Kit) -> Verdict {
    let (host, other) = (kit.host().await?, kit.host().await?);
    let parent = host.begin_with("parent", Update { unlock: false, ..start([child(0, "child")]) }).await?;
    other.save(other.load("child").await?.lock, succeed()).await?;
    kit.pass_a_period();
    let tells = |event: &Event| matches!(event, Event::Mail { uid, inbox_end: 1, .. } if *uid == parent.uid);
    host.wait_for("news of the child", |events| events.iter().any(tells)).await;
    assert_eq!(host.save(parent, start([])).await?.status, Status::Executing);
    Ok(())
}

async fn children_that_end_together_on_several_hosts_each_report_once(kit: &Kit) -> Verdict {
    let hosts = [kit.host().await?, kit.host().await?, kit.host().await?];
    let children: Vec<_> = (0..60).map(|n| child(n, &n.to_string())).collect();
    let parent = hosts[0].begin_with("parent", Update { unlock: false, ..start(children.clone()) }).await?;
    let ends = children.iter().zip(hosts.iter().cycle());
    let ends = ends.map(async |(child, host)| host.save(host.load(&child.id).await?.lock, succeed()).await);
    futures::future::try_join_all(ends).await?;

    let mut tokens: Vec<_> = results(kit, parent).await?.into_iter().map(|(token, _)| token).collect();
    tokens.sort_unstable();
    assert_eq!(tokens, Vec::from_iter(0..60));
    assert_eq!(hosts[0].save(parent, Update::default()).await?.open_children, 0);
    Ok(())
}

async fn a_child_whose_id_is_taken_comes_back_as_failed_and_disturbs_nothing(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    kit.start("taken").await?;
    let before = kit.describe("taken").await?;
    let children = [child(0, "taken"), child(1, "parent"), child(2, "new"), child(3, "new")];
    let parent = host.begin_with("parent", start(children)).await?;

    let failed = results(kit, parent).await?.into_iter().map(|(token, outcome)| (token, outcome.status()));
    assert_eq!(Vec::from_iter(failed), [0, 1, 3].map(|token| (token, Status::Failed)));
    assert_eq!(kit.describe("taken").await?, before);
    assert_eq!(kit.status("parent").await?, Status::Executing);
    assert_eq!(host.load("parent").await?.standing.open_children, 1);
    Ok(())
}

async fn a_terminated_or_deleted_child_reports_once_as_terminated(kit: &Kit) -> Verdict {
    let parent = kit.host().await?.begin_with("parent", start([child(0, "ended"), child(1, "deleted")])).await?;
    kit.steer("ended", Command::from(CommandKind::Terminate).reason("stuck")).await?;
    kit.control().delete("deleted".into()).await?;
    kit.control().delete("ended".into()).await?;
    let results = results(kit, parent).await?;
    assert!(
        matches!(&results[..], [(0, Outcome::Terminated(Some(why))), (1, Outcome::Terminated(_))] if why == "stuck")
    );
    assert_eq!(kit.status("parent").await?, Status::Executing);
    Ok(())
}

async fn a_new_instance_with_a_deleted_parents_id_has_nothing_to_do_with_its_children(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    host.begin_with("parent", start([child(0, "finishing"), child(1, "orphan")])).await?;
    kit.control().delete("parent".into()).await?;
    let heir = host.begin_with("parent", start([child(0, "own")])).await?;
    host.save(host.load("finishing").await?.lock, succeed()).await?;
    assert_eq!(results(kit, heir).await?, []);

    kit.steer("parent", CommandKind::Terminate).await?;
    cascade(kit).await?;
    assert_eq!((kit.status("own").await?, kit.status("orphan").await?), (Status::Terminated, Status::Executing));
    Ok(())
}

async fn a_termination_reaches_every_generation_with_no_host_whatever_is_queued(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let detached = NewChild { detached: true, ..child(1, "detached") };
    host.begin_with("parent", start([child(0, "child"), detached, child(2, "done")])).await?;
    host.save(host.load("child").await?.lock, start([child(0, "grandchild")])).await?;
    host.save(host.load("done").await?.lock, succeed()).await?;
    host.instances().retire(host.id(), Departure::Orderly).await?;
    let in_the_way = kit.send("child", CommandKind::Suspend).await?;
    let fetched = kit.fetch_one().await?;

    kit.steer("parent", Command::from(CommandKind::Terminate).reason("fraud")).await?;
    cascade(kit).await?;
    assert_eq!(kit.ids(Filter::default().status([Status::Terminated])).await?, ["parent", "child", "grandchild"]);
    assert_eq!(kit.describe("grandchild").await?.reason.as_deref(), Some("fraud"));
    assert_eq!((kit.status("detached").await?, kit.status("done").await?), (Status::Executing, Status::Succeeded));
    assert!(matches!(kit.control().outcome(&in_the_way).await?, CommandOutcome::Failed(_)));
    kit.control().report(fetched.lock, Err(AttemptError::new("gone", "it has ended"))).await?;
    assert_eq!((kit.queue().await?, kit.control().errors(None, 10).await?), (vec![], vec![]));
    Ok(())
}

async fn a_cancel_reaches_attached_children_and_their_holders(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let detached = NewChild { detached: true, ..child(2, "detached") };
    host.begin_with("parent", start([child(0, "held"), child(1, "asleep"), detached])).await?;
    let held = host.load("held").await?.lock;
    host.save(host.load("asleep").await?.lock, start([child(0, "grandchild")])).await?;
    kit.steer("parent", CommandKind::Cancel).await?;
    host.hears(&Event::HasCommands).await;
    cascade(kit).await?;

    host.hears(&Event::Steered(held.uid)).await;
    assert!(host.save(held, Update::default()).await?.cancelling);
    assert_eq!(kit.status("asleep").await?, Status::Executing);
    for (id, cancelling) in [("asleep", true), ("grandchild", true), ("detached", false)] {
        assert_eq!(host.load(id).await?.standing.cancelling, cancelling, "{id}");
    }
    assert_eq!(host.load("parent").await?.standing.open_children, 2);
    Ok(())
}

async fn a_cancel_reaches_a_child_that_the_holder_started_before_it_knew(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let parent = host.begin("parent").await?;
    kit.steer("parent", CommandKind::Cancel).await?;
    let detached = NewChild { detached: true, ..child(1, "detached") };
    host.save(parent, Update { unlock: false, ..start([child(0, "unaware"), detached]) }).await?;
    cascade(kit).await?;
    host.save(parent, Update { cancelling: true, ..start([child(2, "clean-up")]) }).await?;
    cascade(kit).await?;
    for (id, cancelling) in [("unaware", true), ("detached", false), ("clean-up", false)] {
        assert_eq!(is_cancelling(kit, id).await?, cancelling, "{id}");
    }
    Ok(())
}

async fn a_cascade_reaches_any_number_of_children_even_after_the_parent_is_deleted(kit: &Kit) -> Verdict {
    kit.host().await?.begin_with("parent", start((0..700).map(|n| child(n, &n.to_string())))).await?;
    kit.steer("parent", CommandKind::Cancel).await?;
    kit.control().cascade().await?;
    kit.steer("parent", CommandKind::Terminate).await?;
    kit.control().delete("parent".into()).await?;
    let other = kit.open().await?;
    tokio::try_join!(kit.control().cascade(), other.control().cascade())?;
    cascade(kit).await?;
    assert_eq!(kit.count(&Filter::default().status([Status::Terminated])).await?, 700);
    Ok(())
}

async fn a_parent_can_cancel_only_its_own_child(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    host.begin_with("stranger", start([child(1, "theirs")])).await?;
    let parent = host.begin_with("parent", Update { unlock: false, ..start([child(0, "a"), child(1, "b")]) }).await?;
    let cancelled_children = [("a", 0), ("b", 9), ("theirs", 1), ("unknown", 2)].map(|(id, token)| (id.into(), token));
    host.save(parent, Update { cancelled_children: cancelled_children.into(), ..unlock() }).await?;
    for (id, cancelling) in [("a", true), ("b", false), ("theirs", false)] {
        assert_eq!(is_cancelling(kit, id).await?, cancelling, "{id}");
    }
    Ok(())
}

async fn a_trace_is_kept_through_saves_and_passed_to_children(kit: &Kit) -> Verdict {
    let (host, mut traced) = (kit.host().await?, kit.order("parent"));
    let trace = crate::TraceContext::new(u128::MAX, 7, 1).map(|trace| trace.with_state("vendor=1").into());
    traced.trace.clone_from(&trace);
    kit.create(traced).await?;
    kit.start("plain").await?;
    host.save(host.load("parent").await?.lock, start([child(1, "child")])).await?;
    let other = kit.host().await?;
    for (id, expected) in [("parent", &trace), ("child", &trace), ("plain", &None)] {
        assert_eq!(other.load(id).await?.trace, *expected, "{id}");
    }
    Ok(())
}
