//! The command queue and its error log.

use super::Verdict;
use super::kit::*;
use crate::CommandKind::*;
use crate::*;

cases![
    commands_are_fetched_oldest_first_ten_at_a_time,
    racing_fetches_never_share_a_command,
    a_fetch_passes_over_commands_whose_holders_it_cannot_reach,
    a_command_for_a_dead_hosts_instance_can_be_fetched_by_anyone,
    a_command_comes_with_its_instances_address_and_holder,
    a_new_command_replaces_the_waiting_one_and_goes_to_the_tail,
    a_new_command_is_refused_while_the_old_is_locked_or_awaits_another_attempt,
    a_command_that_is_sent_again_is_queued_once,
    a_fetch_locks_a_command_for_65_seconds,
    a_failed_command_backs_off_briefly_and_keeps_its_place,
    the_fifth_failure_moves_a_command_to_the_error_log,
    lapsed_locks_count_as_failures,
    an_entry_of_the_error_log_goes_with_a_new_command_or_a_delete,
    the_queues_numbers_are_options,
];

const LOCK: std::time::Duration = SECOND.saturating_mul(65);

async fn start_and_send(kit: &Kit, id: &str) -> Result<Ticket> {
    kit.start(id).await?;
    kit.send(id, Suspend).await
}

async fn fetch(handle: &Handle, reachable: &[OwnerId]) -> Result<Vec<String>> {
    Ok(handle.control().fetch(reachable).await?.iter().map(|fetched| fetched.id.to_string()).collect())
}

/// Waits out any back-off, fetches the one command, and reports that it failed.
async fn fail(handle: &Handle, message: &str) -> Result<()> {
    handle.advance(10 * SECOND);
    handle.control().report(handle.fetch_one().await?.lock, Err(AttemptError::new("unreachable", message))).await
}

async fn exhaust(kit: &Kit, id: &str) -> Result<()> {
    kit.send(id, Suspend).await?;
    for _ in 0..5 {
        fail(kit, "no answer").await?;
    }
    Ok(())
}

async fn logged(kit: &Kit) -> Result<Vec<String>> {
    Ok(kit.control().errors(None, 100).await?.iter().map(|entry| entry.instance.to_string()).collect())
}

async fn commands_are_fetched_oldest_first_ten_at_a_time(kit: &Kit) -> Verdict {
    let other = kit.open().await?;
    let mut ids: Vec<_> = (0..23).map(|n| n.to_string()).collect();
    for id in &ids {
        kit.start(id).await?;
    }
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    for (id, sender) in ids.iter().zip([kit, &other].iter().cycle()) {
        sender.send(id, Suspend).await?;
    }
    for expected in [&ids[..10], &ids[10..20], &ids[20..], &[]] {
        assert_eq!(fetch(kit, &[]).await?, expected);
    }

    let (mut listed, mut after) = (Vec::new(), None);
    while let page @ [.., last] = &kit.control().queue(after, 4).await?[..] {
        assert!(page.len() <= 4 && page.iter().all(|queued| queued.is_locked(kit.now())));
        listed.extend(page.iter().map(|queued| queued.instance.to_string()));
        after = Some(last.number);
    }
    assert_eq!(listed, ids);
    Ok(())
}

async fn racing_fetches_never_share_a_command(kit: &Kit) -> Verdict {
    let dispatchers = [kit.open().await?, kit.open().await?, kit.open().await?];
    let ids: Vec<_> = (0..40).map(|n| format!("{n:02}")).collect();
    futures::future::try_join_all(ids.iter().map(|id| start_and_send(kit, id))).await?;
    let mut fetched = Vec::new();
    for _ in 0..5 {
        fetched.extend(futures::future::try_join_all(dispatchers.iter().map(|each| fetch(each, &[]))).await?.concat());
    }
    fetched.sort();
    assert_eq!(fetched, ids);
    Ok(())
}

async fn a_fetch_passes_over_commands_whose_holders_it_cannot_reach(kit: &Kit) -> Verdict {
    let (near, far) = (kit.host().await?, kit.host().await?);
    for n in 0..45 {
        far.begin(&n.to_string()).await?;
        kit.send(&n.to_string(), Suspend).await?;
    }
    near.begin("near").await?;
    kit.send("near", Suspend).await?;
    start_and_send(kit, "unheld").await?;
    assert_eq!(fetch(kit, &[near.id()]).await?, ["near", "unheld"]);
    assert_eq!(fetch(kit, &[]).await?, NONE);
    assert_eq!(fetch(kit, &[far.id()]).await?, Vec::from_iter((0..10).map(|n| n.to_string())));
    Ok(())
}

async fn a_command_for_a_dead_hosts_instance_can_be_fetched_by_anyone(kit: &Kit) -> Verdict {
    let host = kit.open().await?.register(|registration| registration.lease = SECOND).await?;
    host.begin("a").await?;
    kit.send("a", Terminate).await?;
    host.crash().await;
    kit.advance(SECOND);
    let fetched = kit.fetch_one().await?;
    assert_eq!(fetched.holder, None);
    kit.control().apply(fetched.lock).await?;
    assert_eq!(kit.status("a").await?, Status::Terminated);
    Ok(())
}

async fn a_command_comes_with_its_instances_address_and_holder(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let uid = host.begin("a").await?.uid;
    let command = Command { sender: Some("ann".into()), ..Command::from(Cancel).reason("nul \0 and all") };
    kit.send("a", command.clone()).await?;
    host.hears(&Event::HasCommands).await;
    let fetched = kit.fetch_one().await?;
    assert_eq!((fetched.id.as_str(), fetched.lock.uid, fetched.command), ("a", uid, command));
    assert_eq!((fetched.address, fetched.holder), (offer(ORDER).address, kit.query().hosts().await?.pop()));
    Ok(())
}

async fn a_new_command_replaces_the_waiting_one_and_goes_to_the_tail(kit: &Kit) -> Verdict {
    let old = start_and_send(kit, "a").await?;
    start_and_send(kit, "b").await?;
    let other = kit.open().await?;
    let (outcome, new) = tokio::try_join!(soon("the outcome", kit.control().outcome(&old)), other.send("a", Cancel))?;
    assert_eq!(outcome, CommandOutcome::Replaced);
    assert_eq!(kit.queue().await?, [("b".into(), Suspend), ("a".into(), Cancel)]);

    kit.control().apply(kit.control().fetch(&[]).await?[1].lock).await?;
    assert_eq!(kit.control().outcome(&new).await?, CommandOutcome::Done);
    assert_eq!(kit.control().outcome(&old).await?, CommandOutcome::Replaced);
    Ok(())
}

async fn a_new_command_is_refused_while_the_old_is_locked_or_awaits_another_attempt(kit: &Kit) -> Verdict {
    start_and_send(kit, "a").await?;
    let refuses = async || {
        assert_refused!(kit.send("a", Terminate).await, StoreError::CommandInProgress { command: Suspend, .. });
    };
    let fetched = kit.fetch_one().await?;
    refuses().await;
    kit.control().report(fetched.lock, Err(AttemptError::new("unreachable", "no answer"))).await?;
    refuses().await;
    kit.advance(10 * SECOND);
    kit.fetch_one().await?;
    kit.advance(LOCK);
    refuses().await;
    kit.control().apply(kit.fetch_one().await?.lock).await?;
    kit.send("a", Terminate).await?;
    Ok(())
}

async fn a_command_that_is_sent_again_is_queued_once(kit: &Kit) -> Verdict {
    kit.start("a").await?;
    let (request, other) = (kit.request(), kit.open().await?);
    let send = async |sender: &Handle| sender.control().send(request, "a".into(), Terminate.into()).await;
    let ticket = send(kit).await?;
    assert_eq!(send(&other).await?, ticket);
    kit.control().apply(kit.fetch_one().await?.lock).await?;
    assert_eq!(send(kit).await?, ticket);
    assert_eq!((kit.queue().await?, kit.control().outcome(&ticket).await?), (vec![], CommandOutcome::Done));
    Ok(())
}

async fn a_fetch_locks_a_command_for_65_seconds(kit: &Kit) -> Verdict {
    start_and_send(kit, "a").await?;
    let first = kit.fetch_one().await?.lock;
    kit.advance(LOCK - TICK);
    assert_eq!(fetch(kit, &[]).await?, NONE);
    kit.advance(TICK);
    let is_refused = async || {
        assert_refused!(kit.control().apply(first).await, StoreError::CommandLockLapsed);
        assert_refused!(kit.control().report(first, Ok(())).await, StoreError::CommandLockLapsed);
        let failure = Err(AttemptError::new("late", "too late"));
        assert_refused!(kit.control().report(first, failure).await, StoreError::CommandLockLapsed);
    };
    is_refused().await;
    let second = kit.fetch_one().await?.lock;
    is_refused().await;
    assert_eq!((kit.control().queue(None, 1).await?[0].attempts, kit.status("a").await?), (1, Status::Executing));
    kit.advance(LOCK - TICK);
    kit.control().report(second, Ok(())).await?;
    assert_eq!((kit.queue().await?, logged(kit).await?), (vec![], vec![]));
    Ok(())
}

async fn a_failed_command_backs_off_briefly_and_keeps_its_place(kit: &Kit) -> Verdict {
    start_and_send(kit, "a").await?;
    fail(kit, "no answer").await?;
    assert_eq!(fetch(kit, &[]).await?, NONE);
    start_and_send(kit, "b").await?;
    let queued = kit.control().queue(None, 1).await?.remove(0);
    assert_eq!((queued.attempts, queued.locked_until), (1, None));
    kit.advance(SECOND);
    assert_eq!(fetch(kit, &[]).await?, ["a", "b"]);
    Ok(())
}

async fn the_fifth_failure_moves_a_command_to_the_error_log(kit: &Kit) -> Verdict {
    let ticket = start_and_send(kit, "a").await?;
    for _ in 0..4 {
        fail(kit, "an earlier failure").await?;
    }
    assert_eq!((kit.queue().await?.len(), logged(kit).await?), (1, vec![]));
    let beta = kit.open_with(|options| options.machine = "beta".into()).await?;
    let (outcome, ()) =
        tokio::try_join!(soon("the outcome", kit.control().outcome(&ticket)), fail(&beta, "no \0 reply"))?;
    assert!(matches!(outcome, CommandOutcome::Failed(why) if why.contains("no \0 reply")));

    let entry = CommandError {
        command: Suspend,
        instance: "a".into(),
        uid: ticket.uid,
        code: "unreachable".into(),
        message: "no \0 reply".into(),
        last_attempt_at: kit.now(),
        machine: "beta".into(),
        attempts: 5,
    };
    assert_eq!(kit.control().errors(None, 10).await?, [entry]);
    assert_eq!((kit.queue().await?, kit.status("a").await?), (vec![], Status::Executing));
    Ok(())
}

async fn lapsed_locks_count_as_failures(kit: &Kit) -> Verdict {
    start_and_send(kit, "a").await?;
    fail(kit, "no answer").await?;
    let mut last = None;
    for _ in 0..4 {
        kit.advance(LOCK);
        last = Some(kit.fetch_one().await?.lock);
    }
    kit.advance(LOCK);
    assert_eq!(fetch(kit, &[]).await?, NONE);
    let entry = kit.control().errors(None, 10).await?.remove(0);
    assert_eq!((entry.code.as_str(), entry.attempts, kit.queue().await?), ("lock_lapsed", 5, vec![]));
    let last = last.expect("it was fetched");
    assert_refused!(kit.control().report(last, Ok(())).await, StoreError::CommandLockLapsed);
    Ok(())
}

async fn an_entry_of_the_error_log_goes_with_a_new_command_or_a_delete(kit: &Kit) -> Verdict {
    for id in ["a", "b", "c"] {
        kit.start(id).await?;
        exhaust(kit, id).await?;
    }
    exhaust(kit, "a").await?;
    assert_eq!(logged(kit).await?, ["a", "b", "c"]);
    let first = kit.control().errors(None, 1).await?.remove(0);
    assert_eq!(kit.control().errors(Some(first.uid), 1).await?[0].instance, "b");

    kit.signal("a", "go").await?;
    kit.send("b", Resume).await?;
    assert_eq!(logged(kit).await?, ["a", "c"]);
    kit.control().delete("c".into()).await?;
    assert_eq!(logged(kit).await?, ["a"]);
    Ok(())
}

async fn the_queues_numbers_are_options(kit: &Kit) -> Verdict {
    let hasty = |options: &mut StoreOptions| {
        (options.command_batch, options.command_lock, options.command_attempts) = (2, SECOND, 1);
    };
    let dispatcher = kit.open_with(hasty).await?;
    for id in ["a", "b", "c"] {
        start_and_send(kit, id).await?;
    }
    assert_eq!(fetch(&dispatcher, &[]).await?, ["a", "b"]);
    kit.advance(SECOND);
    assert_eq!([fetch(&dispatcher, &[]).await?, fetch(&dispatcher, &[]).await?].concat(), ["c"]);
    assert_eq!(logged(kit).await?, ["a", "b"]);
    Ok(())
}
