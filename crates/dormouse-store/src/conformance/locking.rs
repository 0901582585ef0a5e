//! Locks, leases and fencing.

use futures::FutureExt;
use futures::future::join_all;

use super::Verdict;
use super::host::Host;
use super::kit::*;
use crate::*;

cases![
    an_instance_that_a_live_owner_holds_is_refused_with_the_holders_name,
    a_save_keeps_the_lock_unless_it_says_unlock,
    racing_loads_have_one_winner,
    an_unknown_or_completed_instance_cannot_be_loaded,
    every_acquisition_raises_the_fence_and_an_older_one_is_refused,
    a_lease_lasts_ten_seconds_and_renews_itself,
    a_lease_is_renewed_while_the_callers_thread_is_blocked,
    an_owner_whose_lease_has_lapsed_is_told_and_can_write_nothing,
    a_late_save_is_refused_whole_and_its_host_can_register_again,
    a_crashed_hosts_instance_can_be_loaded_once_its_lease_is_over,
    retiring_an_owner_frees_all_of_its_locks_and_no_others,
    an_owner_can_be_retired_from_another_process,
    hosts_on_one_machine_are_separate_owners,
];

const LEASE: std::time::Duration = Registration::LEASE;

async fn host_with_default_lease(kit: &Kit) -> Result<Host> {
    let register = |registration: &mut Registration| {
        registration.offers.push(offer(ORDER));
        registration.lease = LEASE;
    };
    kit.open().await?.register(register).await
}

async fn an_instance_that_a_live_owner_holds_is_refused_with_the_holders_name(kit: &Kit) -> Verdict {
    let holder = kit.open_with(|options| options.machine = "beta".into()).await?.host_of([offer(ORDER)]).await?;
    let lock = holder.begin("a").await?;
    let names_it = |text: &str| text.contains("beta") && text.contains(&holder.id().to_string());
    for rival in [kit.host().await?, holder.host_of([offer(ORDER)]).await?] {
        assert_refused!(rival.load("a").await, StoreError::Held { holder, .. } if names_it(holder));
    }
    holder.save(lock, succeed()).await?;
    Ok(())
}

async fn a_save_keeps_the_lock_unless_it_says_unlock(kit: &Kit) -> Verdict {
    let (first, second) = (kit.host().await?, kit.host().await?);
    kit.start("a").await?;
    let lock = first.load("a").await?.lock;
    first.save(lock, Update { idle: true, ..Update::default() }).await?;
    assert_refused!(second.load("a").await, StoreError::Held { .. });
    first.save(lock, unlock()).await?;
    assert_refused!(first.save(lock, Update::default()).await, StoreError::LockLost);
    assert_eq!(second.load("a").await?.lock.owner, second.id());
    Ok(())
}

async fn racing_loads_have_one_winner(kit: &Kit) -> Verdict {
    let hosts = [kit.host().await?, kit.host().await?, kit.host().await?];
    for id in ["a", "b", "c", "d", "e"] {
        kit.start(id).await?;
        let (won, lost): (Vec<_>, _) =
            join_all(hosts.iter().map(|host| host.load(id))).await.into_iter().partition(Result::is_ok);
        assert_eq!(won.len(), 1);
        lost.into_iter().for_each(|load| assert_refused!(load, StoreError::Held { .. }));
    }
    Ok(())
}

async fn an_unknown_or_completed_instance_cannot_be_loaded(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    assert_refused!(host.load("a").await, StoreError::NotFound(_));
    host.begin_with("a", succeed()).await?;
    assert_refused!(host.load("a").await, StoreError::Completed { status: Status::Succeeded, .. });
    Ok(())
}

async fn every_acquisition_raises_the_fence_and_an_older_one_is_refused(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let created = host.begin("a").await?;
    let reloaded = host.load("a").await?.lock;
    assert_refused!(host.save(created, succeed()).await, StoreError::LockLost);
    host.save(reloaded, unlock()).await?;
    let claimed = host.instances().try_load_runnable(Claim::new(host.id(), 1)).await?[0].lock;
    assert!(created.fence < reloaded.fence && reloaded.fence < claimed.fence);
    assert_refused!(host.save(reloaded, succeed()).await, StoreError::LockLost);
    assert_eq!(host.save(claimed, Update::default()).await?.status, Status::Executing);
    Ok(())
}

async fn is_renewed(kit: &Handle) -> Result<bool> {
    Ok(kit.query().hosts().await?.first().is_some_and(|host| host.lease_end == kit.now() + LEASE))
}

async fn a_lease_lasts_ten_seconds_and_renews_itself(kit: &Kit) -> Verdict {
    let host = host_with_default_lease(kit).await?;
    assert_eq!(kit.query().hosts().await?[0].lease_end, kit.now() + 10 * SECOND);
    let lock = host.begin("a").await?;
    for _ in 0..5 {
        kit.advance(LEASE / 2);
        until("a renewal", async || is_renewed(kit).await).await?;
    }
    host.save(lock, succeed()).await?;
    assert_eq!(host.owner.lapsed().now_or_never(), None);
    Ok(())
}

async fn a_lease_is_renewed_while_the_callers_thread_is_blocked(kit: &Kit) -> Verdict {
    let host = host_with_default_lease(kit).await?;
    let (observer, runtime) = (Handle::clone(kit), tokio::runtime::Handle::current());
    kit.advance(LEASE / 2);
    let watch = move || runtime.block_on(until("a renewal", async || is_renewed(&observer).await));
    std::thread::spawn(watch).join().expect("the lease was renewed")?;
    kit.advance(LEASE / 2);
    host.begin("a").await?;
    Ok(())
}

async fn an_owner_whose_lease_has_lapsed_is_told_and_can_write_nothing(kit: &Kit) -> Verdict {
    kit.start("waiting").await?;
    let host = host_with_default_lease(kit).await?;
    let lock = host.begin("held").await?;
    kit.advance(LEASE);
    soon("the owner to be told", host.owner.lapsed()).await;

    assert_refused!(host.save(lock, succeed()).await, StoreError::LeaseLapsed);
    assert_refused!(host.load("waiting").await, StoreError::LeaseLapsed);
    assert_refused!(host.claim().await, StoreError::LeaseLapsed);
    assert_refused!(host.begin("new").await, StoreError::LeaseLapsed);
    assert_eq!(kit.query().hosts().await?, []);
    assert_eq!(kit.ids(Filter::default().status([Status::Executing])).await?, ["waiting", "held"]);
    Ok(())
}

async fn a_late_save_is_refused_whole_and_its_host_can_register_again(kit: &Kit) -> Verdict {
    let (late, rival) = (host_with_default_lease(kit).await?, kit.host().await?);
    let bystander = rival.begin("bystander").await?.uid;
    let lock = late.begin("a").await?;
    kit.advance(3 * LEASE);
    let taken = rival.load("a").await?.lock;
    assert!(taken.fence > lock.fence);

    let update = Update {
        records: vec![(kit.now(), bytes("late"))],
        signals: vec![signal("bystander", "late")],
        children: vec![NewChild::new(0, "child", offer(ORDER).workflow, payload(""))],
        ..succeed()
    };
    assert_refused!(late.save(lock, update).await, StoreError::LeaseLapsed | StoreError::LockLost);
    assert_eq!(kit.query().peek("a".into()).await?.records, []);
    assert_eq!(kit.signals(bystander).await?, NONE);
    assert_eq!(kit.all_ids().await?, ["bystander", "a"]);

    late.instances().retire(late.id(), Departure::Orderly).await?;
    rival.save(taken, succeed()).await?;
    let again = late.host_of([offer(ORDER)]).await?;
    kit.start("new").await?;
    assert_eq!(again.claim().await?, ["new"]);
    Ok(())
}

async fn a_crashed_hosts_instance_can_be_loaded_once_its_lease_is_over(kit: &Kit) -> Verdict {
    let (crashed, rival) = (host_with_default_lease(kit).await?, kit.host().await?);
    let records = vec![(kit.now(), bytes("saved"))];
    crashed.begin_with("a", Update { records: records.clone(), ..Update::default() }).await?;
    crashed.crash().await;
    kit.advance(LEASE);
    assert_eq!(rival.load("a").await?.contents?.records, records);
    assert_eq!(kit.notes("a").await?, [Note::HostDied]);
    Ok(())
}

async fn retiring_an_owner_frees_all_of_its_locks_and_no_others(kit: &Kit) -> Verdict {
    let leaving = kit.host().await?;
    let staying = leaving.host_of([offer(ORDER)]).await?;
    let kept = staying.begin("kept").await?;
    let ids: Vec<_> = (0..300).map(|n| format!("{n:03}")).collect();
    futures::future::try_join_all(ids.iter().map(|id| leaving.begin(id))).await?;
    leaving.instances().retire(leaving.id(), Departure::Orderly).await?;
    soon("the owner to be told", leaving.owner.lapsed()).await;

    let mut claimed = kit.host().await?.claim().await?;
    claimed.sort();
    assert_eq!(claimed, ids);
    assert_eq!(kit.notes("000").await?, []);
    staying.save(kept, succeed()).await?;
    Ok(())
}

async fn an_owner_can_be_retired_from_another_process(kit: &Kit) -> Verdict {
    let host = host_with_default_lease(kit).await?;
    let lock = host.begin("a").await?;
    kit.instances().retire(host.id(), Departure::Died).await?;
    assert_refused!(host.save(lock, succeed()).await, StoreError::LeaseLapsed | StoreError::LockLost);
    assert_refused!(host.begin("b").await, StoreError::LeaseLapsed);
    assert_eq!(kit.host().await?.claim().await?, ["a"]);
    kit.advance(LEASE / 2);
    soon("its renewal to be refused", host.owner.lapsed()).await;
    Ok(())
}

async fn hosts_on_one_machine_are_separate_owners(kit: &Kit) -> Verdict {
    let (mut hosts, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        kit.advance(SECOND);
        let host = kit.host().await?;
        expected.push((host.id(), MACHINE.into(), vec![offer(ORDER)], kit.now()));
        hosts.push(host);
    }
    let listed = kit.query().hosts().await?.into_iter();
    assert_eq!(Vec::from_iter(listed.map(|host| (host.owner, host.machine, host.offers, host.started_at))), expected);
    Ok(())
}
