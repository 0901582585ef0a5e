//! Requests that share a commit, and handles that write the same rows.

use futures::future::{join_all, try_join_all};

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    a_refused_request_does_not_fail_its_neighbours,
    requests_for_one_instance_that_arrive_together_each_see_the_last,
    a_start_with_a_signal_is_decided_even_if_its_batch_must_be_locked,
    a_holders_save_never_undoes_another_handles_write,
    a_handle_refuses_nothing_on_the_strength_of_a_row_that_has_since_changed,
    a_handle_accepts_nothing_on_the_strength_of_a_row_that_has_since_changed,
    handles_that_create_many_instances_at_one_instant_all_succeed,
    holders_that_signal_each_others_instances_at_once_do_not_deadlock,
];

async fn a_refused_request_does_not_fail_its_neighbours(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let ids: Vec<_> = (0..100).map(|n| format!("{n:02}")).collect();
    let locks = try_join_all(ids.iter().map(|id| host.begin(id))).await?;
    for id in ids.iter().step_by(10) {
        kit.control().delete(id.into()).await?;
    }
    let (saves, starts, signals) = tokio::join!(
        join_all(locks.iter().map(|lock| host.save(*lock, succeed()))),
        join_all(["01", "new", "nul\0", "new"].map(|id| host.start(id))),
        join_all(["unknown"; 3].map(|id| host.signal(id, "go"))),
    );
    for (n, save) in saves.into_iter().enumerate() {
        match n % 10 {
            0 => assert_refused!(save, StoreError::LockLost),
            _ => assert_eq!(save?.status, Status::Succeeded),
        }
    }
    assert_eq!(starts.iter().flatten().count(), 1);
    signals.into_iter().for_each(|signal| assert_refused!(signal, StoreError::NotFound(_)));
    assert_eq!(kit.count(&Filter::default().status([Status::Succeeded])).await?, 90);
    assert_eq!(kit.ids(Filter::default().status([Status::Executing])).await?, ["new"]);
    Ok(())
}

async fn requests_for_one_instance_that_arrive_together_each_see_the_last(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    for round in 0..10 {
        let id = round.to_string();
        let old = host.begin(&id).await?;
        let tagged = Create { attributes: [("round".into(), round.into())].into(), version: Some(1), ..kit.order(&id) };
        let anew = SendSignal { or_create: Some(tagged), ..kit.new_signal(&id, "new") };
        let (signalled, deleted, created, saved) = tokio::join!(
            biased;
            host.signal(&id, "old"),
            host.control().delete(id.as_str().into()),
            host.instances().signal(anew),
            host.save(old, succeed()),
        );
        assert_eq!((signalled?, deleted?), (old.uid, ()));
        assert_refused!(saved, StoreError::LockLost);
        assert_eq!((kit.signals(old.uid).await?, kit.signals(created?).await?), (vec![], vec!["new".into()]));
        let filter = Filter::default().attribute(AttributeFilter::new("round", Comparison::Equal, round));
        assert_eq!(kit.ids(filter).await?, [id]);
    }
    Ok(())
}

async fn a_start_with_a_signal_is_decided_even_if_its_batch_must_be_locked(kit: &Kit) -> Verdict {
    kit.start("taken").await?;
    for round in 0..20 {
        let id = format!("new-{round}");
        let send = || {
            let mut request = SendSignal { or_create: Some(kit.order(&id)), ..kit.new_signal(&id, "go") };
            request.signal.key = Some("once".into());
            kit.instances().signal(request)
        };
        // The start conflicts, and the second signal is a repeat. After either, nothing may be guessed.
        let (taken, first, second) =
            soon("the batch", async { tokio::join!(kit.start("taken"), send(), send()) }).await;
        assert_refused!(taken, StoreError::AlreadyExists(_));
        assert_eq!((kit.signals(first?).await?, kit.signals(second?).await?.len()), (vec!["go".to_owned()], 1));
    }
    Ok(())
}

async fn a_holders_save_never_undoes_another_handles_write(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    let saves = async {
        for n in 0..60 {
            host.save(lock, Update { records: vec![(kit.now(), bytes(&n.to_string()))], ..Update::default() }).await?;
        }
        Ok(())
    };
    let signals = async {
        for _ in 0..60 {
            kit.signal("a", "go").await?;
        }
        Ok::<_, StoreError>(())
    };
    tokio::try_join!(saves, signals)?;
    assert_eq!(host.save(lock, Update::default()).await?.inbox_end, 60);
    assert_eq!((kit.inbox(lock.uid).await?.len(), kit.history("a").await?.len()), (60, 60));
    Ok(())
}

async fn a_handle_refuses_nothing_on_the_strength_of_a_row_that_has_since_changed(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    host.begin("deleted").await?;
    kit.control().delete("deleted".into()).await?;
    host.start("deleted").await?;

    host.begin("replaced").await?;
    kit.control().delete("replaced".into()).await?;
    let new = kit.start("replaced").await?;
    assert_eq!(host.signal("replaced", "go").await?, new);

    host.begin("steered").await?;
    host.send("steered", CommandKind::Suspend).await?;
    kit.control().apply(host.fetch_one().await?.lock).await?;
    host.steer("steered", CommandKind::Resume).await?;
    assert_eq!(kit.status("steered").await?, Status::Executing);
    Ok(())
}

async fn a_handle_accepts_nothing_on_the_strength_of_a_row_that_has_since_changed(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    for id in ["signalled", "steered", "loaded"] {
        host.begin(id).await?;
        kit.steer(id, CommandKind::Terminate).await?;
    }
    assert_refused!(host.signal("signalled", "go").await, StoreError::Completed { .. });
    assert_refused!(host.send("steered", CommandKind::Suspend).await, StoreError::Completed { .. });
    assert_refused!(host.load("loaded").await, StoreError::Completed { .. });
    Ok(())
}

async fn handles_that_create_many_instances_at_one_instant_all_succeed(kit: &Kit) -> Verdict {
    let handles = [kit.open().await?, kit.open().await?];
    for (n, handle) in handles.iter().cycle().take(4).enumerate() {
        let request = |m| Create::new(RequestId::new(kit.now()), format!("{n}.{m}"), ORDER, payload(""));
        try_join_all((0..200).map(|m| handle.create(request(m)))).await?;
    }
    assert_eq!(kit.count(&Filter::default()).await?, 800);
    Ok(())
}

async fn holders_that_signal_each_others_instances_at_once_do_not_deadlock(kit: &Kit) -> Verdict {
    let (left, right) = (kit.host().await?, kit.host().await?);
    let (a, b) = (left.begin("a").await?, right.begin("b").await?);
    let to = |id| Update { signals: vec![signal(id, "go")], ..Update::default() };
    for _ in 0..25 {
        tokio::try_join!(left.save(a, to("b")), right.save(b, to("a")))?;
    }
    assert_eq!((kit.inbox(a.uid).await?.len(), kit.inbox(b.uid).await?.len()), (25, 25));
    Ok(())
}
