//! What each command does, and when it is legal.

use super::Verdict;
use super::kit::*;
use crate::CommandKind::*;
use crate::*;

cases![
    each_command_takes_a_live_or_suspended_instance_to_the_right_status,
    every_command_for_a_completed_or_unknown_instance_is_refused_when_sent,
    suspending_again_replaces_the_reason_and_keeps_the_error_until_a_resume,
    suspending_again_keeps_all_of_a_long_error,
    a_timer_that_comes_due_during_a_suspension_waits_for_the_resume,
    a_holder_is_told_of_a_suspension_and_can_still_record_its_running_steps,
    a_termination_takes_the_lock_from_the_holder_at_once,
    a_cancel_is_a_stored_flag_that_no_crash_unload_or_suspension_loses,
    a_holders_save_applies_removes_and_receipts_a_command_in_one_commit,
    a_late_report_does_not_touch_the_next_command,
    a_save_with_a_lapsed_command_lock_stands_and_leaves_the_command_queued,
    a_command_fails_if_its_instance_ends_first,
    a_delete_is_immediate_and_takes_all_that_belongs_to_the_instance,
];

fn suspended() -> Update {
    let failure = Failure { step: Some("charge".into()), ..Failure::new("declined") };
    Update { suspend: Some(Suspension { reason: "out of retries".into(), failure: Some(failure) }), ..unlock() }
}

async fn each_command_takes_a_live_or_suspended_instance_to_the_right_status(kit: &Kit) -> Verdict {
    use Status::*;
    let host = kit.host().await?;
    for (command, after) in [
        (Suspend, [Suspended, Suspended, Suspended]),
        (Resume, [Executing, Idle, Executing]),
        (Cancel, [Executing, Executing, Executing]),
        (Terminate, [Terminated, Terminated, Terminated]),
    ] {
        for (before, after) in [unlock(), sleep(on_signal("go")), suspended()].into_iter().zip(after) {
            host.begin_with("a", before).await?;
            let case = format!("{command} when {}", kit.status("a").await?);
            let is_moot = command == Resume && kit.status("a").await? != Suspended;
            let outcome = if is_moot { CommandOutcome::NothingToDo } else { CommandOutcome::Done };
            let ticket = kit.send("a", command).await?;
            kit.control().apply(kit.fetch_one().await?.lock).await?;
            assert_eq!((kit.status("a").await?, kit.queue().await?), (after, vec![]), "{case}");
            assert_eq!(kit.control().outcome(&ticket).await?, outcome, "{case}");
            let claimed = host.instances().try_load_runnable(Claim::new(host.id(), 1)).await?.pop();
            let expected = (after == Executing).then_some(command == Cancel);
            assert_eq!(claimed.map(|loaded| loaded.standing.cancelling), expected, "{case}");
            kit.control().delete("a".into()).await?;
        }
    }
    Ok(())
}

async fn every_command_for_a_completed_or_unknown_instance_is_refused_when_sent(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let failed = Outcome::Failed(Failure::new("no"));
    for outcome in [Outcome::Succeeded(payload("")), failed, Outcome::Cancelled(None), Outcome::Terminated(None)] {
        let ended = outcome.status();
        host.begin_with(ended.as_str(), end(outcome)).await?;
        for command in [Suspend, Resume, Cancel, Terminate] {
            let sent = kit.send(ended.as_str(), command).await;
            assert_refused!(sent, StoreError::Completed { status, .. } if *status == ended);
            assert_refused!(kit.send("unknown", command).await, StoreError::NotFound(_));
        }
    }
    assert_eq!(kit.queue().await?, []);
    Ok(())
}

async fn suspending_again_replaces_the_reason_and_keeps_the_error_until_a_resume(kit: &Kit) -> Verdict {
    kit.host().await?.begin_with("a", suspended()).await?;
    let before = kit.describe("a").await?;
    kit.steer("a", Command::from(Suspend).reason("ticket 12")).await?;
    let after = kit.describe("a").await?;
    assert_eq!((after.reason.as_deref(), after.failure), (Some("ticket 12"), before.failure));
    assert_eq!(kit.ids(Filter::default().step("charge").error("declined")).await?, ["a"]);

    kit.steer("a", Resume).await?;
    let resumed = kit.describe("a").await?;
    assert_eq!((resumed.reason, resumed.failure, resumed.summary.error), (None, None, None));
    Ok(())
}

async fn suspending_again_keeps_all_of_a_long_error(kit: &Kit) -> Verdict {
    let failure = Failure { message: noise(5000), step: Some("charge".into()), data: Some(payload(&402)) };
    let suspension = Suspension { reason: "out of retries".into(), failure: Some(failure.clone()) };
    let host = kit.host().await?;
    host.begin_with("a", Update { suspend: Some(suspension), ..Update::default() }).await?;
    for (sender, reason) in [(&*host, noise(4000)), (kit, "ticket 12".to_owned())] {
        sender.steer("a", Command::from(Suspend).reason(reason)).await?;
        assert!(kit.describe("a").await?.failure.as_ref() == Some(&failure), "the failure has changed");
    }
    Ok(())
}

async fn a_timer_that_comes_due_during_a_suspension_waits_for_the_resume(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    host.begin_with("a", sleep(at(kit.now() + SECOND))).await?;
    kit.steer("a", Suspend).await?;
    kit.advance(HOUR);
    assert_eq!(host.claim().await?, NONE);
    kit.steer("a", Resume).await?;
    assert_eq!(host.claim().await?, ["a"]);
    Ok(())
}

async fn a_holder_is_told_of_a_suspension_and_can_still_record_its_running_steps(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    kit.steer("a", Suspend).await?;
    host.hears(&Event::Steered(lock.uid)).await;
    let records = vec![(kit.now(), bytes("drained"))];
    assert_eq!(host.save(lock, Update { records: records.clone(), ..unlock() }).await?.status, Status::Suspended);
    assert_eq!(kit.query().peek("a".into()).await?.records, records);
    assert_eq!(host.claim().await?, NONE);
    Ok(())
}

async fn a_termination_takes_the_lock_from_the_holder_at_once(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    kit.steer("a", Command::from(Terminate).reason("fraud")).await?;
    host.hears(&Event::Steered(lock.uid)).await;
    assert_refused!(host.save(lock, succeed()).await, StoreError::LockLost);
    let ending = kit.query().wait("a".into(), Until::Completed).await?;
    assert_eq!(ending, Reached::Completed(Outcome::Terminated(Some("fraud".into()))));
    Ok(())
}

async fn a_cancel_is_a_stored_flag_that_no_crash_unload_or_suspension_loses(kit: &Kit) -> Verdict {
    let (first, second) = (kit.host().await?, kit.host().await?);
    let lock = first.begin("a").await?;
    kit.steer("a", Command::from(Cancel).reason("changed mind")).await?;
    let saved = first.save(lock, Update { unlock: false, ..sleep(on_signal("go")) }).await?;
    assert_eq!((saved.status, saved.cancelling), (Status::Executing, true));
    kit.instances().retire(first.id(), Departure::Died).await?;
    kit.steer("a", Suspend).await?;
    kit.steer("a", Resume).await?;

    let loaded = second.load("a").await?;
    assert!(loaded.standing.cancelling);
    let winding_down = Update { cancelling: true, unlock: false, ..sleep(on_signal("go")) };
    assert_eq!(second.save(loaded.lock, winding_down).await?.status, Status::Idle);
    second.save(loaded.lock, end(Outcome::Cancelled(None))).await?;
    assert_eq!(kit.describe("a").await?.reason.as_deref(), Some("changed mind"));
    Ok(())
}

async fn a_holders_save_applies_removes_and_receipts_a_command_in_one_commit(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    for (command, status) in
        [(Suspend, Status::Suspended), (Cancel, Status::Executing), (Terminate, Status::Terminated)]
    {
        let id = command.to_string();
        let lock = host.begin(&id).await?;
        let ticket = kit.send(&id, command).await?;
        let fetched = kit.fetch_one().await?.lock;
        let update = Update { records: vec![(kit.now(), bytes("last"))], ..Update::default() };
        let save = host.instances().save(Save { command: Some(fetched), ..Save::new(lock, update) });
        let (outcome, saved) = tokio::try_join!(soon("the outcome", kit.control().outcome(&ticket)), save)?;
        assert_eq!((outcome, saved.status, saved.cancelling), (CommandOutcome::Done, status, command == Cancel));
        let history = Vec::from_iter(kit.history(&id).await?.into_iter().map(|record| record.body));
        assert_eq!(history, [RecordBody::Runtime(bytes("last")), RecordBody::Note(Note::Command(command.into()))]);
        assert_eq!(kit.queue().await?, []);
        kit.control().report(fetched, Ok(())).await?;
    }
    Ok(())
}

async fn a_late_report_does_not_touch_the_next_command(kit: &Kit) -> Verdict {
    kit.start("a").await?;
    kit.send("a", Suspend).await?;
    let first = kit.fetch_one().await?.lock;
    kit.control().apply(first).await?;
    kit.send("a", Resume).await?;
    kit.fetch_one().await?;
    let queue = kit.control().queue(None, 10).await?;
    kit.control().report(first, Ok(())).await?;
    kit.control().report(first, Err(AttemptError::new("timeout", "the reply was lost"))).await?;
    assert_refused!(kit.control().apply(first).await, StoreError::CommandLockLapsed);
    assert_eq!(kit.control().queue(None, 10).await?, queue);
    Ok(())
}

async fn a_save_with_a_lapsed_command_lock_stands_and_leaves_the_command_queued(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    kit.send("a", Terminate).await?;
    let command = Some(kit.fetch_one().await?.lock);
    kit.advance(HOUR);
    let saved = host.instances().save(Save { command, ..Save::new(lock, sleep(on_signal("go"))) }).await?;
    assert_eq!((saved.status, kit.queue().await?), (Status::Idle, vec![("a".into(), Terminate)]));
    Ok(())
}

async fn a_command_fails_if_its_instance_ends_first(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    let ticket = kit.send("a", Cancel).await?;
    host.save(lock, succeed()).await?;
    assert!(matches!(kit.control().outcome(&ticket).await?, CommandOutcome::Failed(why) if why.contains("succeeded")));
    assert_eq!((kit.queue().await?, kit.control().errors(None, 10).await?), (vec![], vec![]));
    Ok(())
}

async fn a_delete_is_immediate_and_takes_all_that_belongs_to_the_instance(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let update = Update { scopes: vec![(0, Some(bytes("scope")))], ..Update::default() };
    let (lock, neighbour) = (host.begin_with("a", update.clone()).await?, host.begin_with("b", update).await?);
    kit.signal("a", "go").await?;
    let ticket = kit.send("a", Suspend).await?;
    let fetched = kit.fetch_one().await?.lock;

    let other = kit.open().await?;
    let (ending, outcome, deleted) = tokio::join!(
        soon("the wait to end", other.query().wait("a".into(), Until::Completed)),
        soon("the outcome", other.control().outcome(&ticket)),
        kit.control().delete("a".into()),
    );
    deleted?;
    assert_refused!(ending, StoreError::NotFound(_));
    assert!(matches!(outcome?, CommandOutcome::Failed(_)));
    assert_eq!((kit.all_ids().await?, kit.queue().await?), (vec!["b".into()], vec![]));
    assert_eq!((kit.inbox(lock.uid).await?, kit.scope(lock.uid, 0).await?), (vec![], None));
    assert_eq!(kit.scope(neighbour.uid, 0).await?, Some(bytes("scope")));
    assert_refused!(kit.history("a").await, StoreError::NotFound(_));
    assert_refused!(kit.control().delete("a".into()).await, StoreError::NotFound(_));

    host.hears(&Event::Steered(lock.uid)).await;
    assert_refused!(host.save(lock, Update::default()).await, StoreError::LockLost);
    kit.control().report(fetched, Err(AttemptError::new("gone", "it was deleted"))).await?;
    assert_eq!(kit.control().errors(None, 10).await?, []);
    Ok(())
}
