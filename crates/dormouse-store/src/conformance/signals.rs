//! The inbox: each signal is kept until it is consumed, in order and once, and no wake-up is lost.

use futures::future::try_join_all;

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    signals_are_kept_in_order_until_each_is_consumed,
    racing_signals_all_arrive_once,
    only_a_signal_that_it_waits_for_wakes_a_held_instance,
    every_signal_wakes_an_unloaded_instance,
    a_signal_that_the_holder_has_not_seen_keeps_it_from_going_idle,
    no_wake_up_is_lost_when_a_signal_races_an_unload,
    a_suspended_instance_keeps_its_signals_and_stays_suspended,
    a_holder_learns_of_signals_from_its_own_process_and_from_others,
    of_signals_with_one_name_and_key_only_the_first_is_delivered,
    a_request_that_is_sent_again_within_the_hour_delivers_nothing_more,
    a_client_cannot_signal_an_unknown_or_completed_instance,
    a_signal_that_a_workflow_cannot_deliver_is_noted_and_its_save_goes_on,
    a_workflow_can_signal_itself,
    racing_signals_with_start_make_one_instance_with_every_signal,
    a_refused_signal_with_start_creates_nothing,
];

async fn signals_are_kept_in_order_until_each_is_consumed(kit: &Kit) -> Verdict {
    let uid = kit.start("a").await?;
    for name in ["one", "two", "three", "four"] {
        assert_eq!(kit.signal("a", name).await?, uid);
    }
    let inbox = kit.inbox(uid).await?;
    assert_eq!(Vec::from_iter(inbox.iter().map(|message| message.number)), [0, 1, 2, 3]);
    assert_eq!(inbox[1].body, MessageBody::Signal { name: "two".into(), data: payload("two"), source: None });
    assert_eq!(kit.instances().read_inbox(uid, 3).await?, inbox[3..]);

    let host = kit.host().await?;
    let Loaded { lock, standing, .. } = host.load("a").await?;
    assert_eq!((standing.inbox_end, standing.has_unread), (4, true));
    let consume = |indexes: &[usize]| Update {
        consumed: indexes.iter().map(|index| inbox[*index].id()).collect(),
        ..Update::default()
    };
    assert!(host.save(lock, consume(&[3, 0, 1])).await?.has_unread);
    assert_eq!((kit.signals(uid).await?, kit.describe("a").await?.unread_signals), (vec!["three".into()], 1));
    assert!(!host.save(lock, consume(&[2])).await?.has_unread);
    kit.signal("a", "five").await?;
    assert_eq!(Vec::from_iter(kit.inbox(uid).await?.iter().map(|message| message.number)), [4]);
    Ok(())
}

async fn racing_signals_all_arrive_once(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let (uid, other) = (host.begin("a").await?.uid, kit.open().await?);
    let senders: [&Handle; 3] = [kit, &host, &other];
    let names: Vec<_> = (0..1200).map(|n| format!("{n:04}")).collect();
    try_join_all(names.iter().zip(senders.iter().cycle()).map(|(name, sender)| sender.signal("a", name))).await?;

    let inbox = kit.inbox(uid).await?;
    assert!(inbox.iter().map(|message| message.number).eq(0..1200));
    assert!(inbox.is_sorted_by_key(|message| message.at));
    let mut arrived = kit.signals(uid).await?;
    arrived.sort();
    assert_eq!(arrived, names);
    Ok(())
}

async fn only_a_signal_that_it_waits_for_wakes_a_held_instance(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    for (id, wake) in [("named", on_signal("go")), ("any", Wake { any_signal: true, ..Wake::default() })] {
        host.begin_with(id, Update { unlock: false, ..sleep(wake) }).await?;
        kit.signal(id, "other").await?;
    }
    assert_eq!([kit.status("named").await?, kit.status("any").await?], [Status::Idle, Status::Executing]);
    kit.signal("named", "go").await?;
    assert_eq!(kit.status("named").await?, Status::Executing);
    Ok(())
}

async fn every_signal_wakes_an_unloaded_instance(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    for (id, wake) in [("named", on_signal("go")), ("parent", Wake { children: true, ..Wake::default() })] {
        host.begin_with(id, sleep(wake)).await?;
        kit.signal(id, "other").await?;
        assert_eq!(host.claim().await?, [id]);
    }
    Ok(())
}

async fn a_signal_that_the_holder_has_not_seen_keeps_it_from_going_idle(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    kit.signal("a", "go").await?;
    let saved = host.save(lock, sleep(on_signal("go"))).await?;
    assert_eq!((saved.status, saved.inbox_end), (Status::Executing, 1));

    let lock = host.instances().try_load_runnable(Claim::new(host.id(), 1)).await?[0].lock;
    assert_eq!(host.save(lock, Update { inbox_seen: 1, ..sleep(on_signal("next")) }).await?.status, Status::Idle);
    Ok(())
}

async fn no_wake_up_is_lost_when_a_signal_races_an_unload(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    for n in 0..40 {
        let id = n.to_string();
        let lock = host.begin(&id).await?;
        tokio::try_join!(host.save(lock, sleep(on_signal("go"))), kit.signal(&id, "go"))?;
        assert_eq!(host.claim().await?, [id]);
    }
    Ok(())
}

async fn a_suspended_instance_keeps_its_signals_and_stays_suspended(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let uid = host.begin_with("a", sleep(on_signal("go"))).await?.uid;
    kit.steer("a", CommandKind::Suspend).await?;
    kit.signal("a", "go").await?;
    assert_eq!((kit.status("a").await?, host.claim().await?), (Status::Suspended, vec![]));
    kit.steer("a", CommandKind::Resume).await?;
    assert_eq!(host.claim().await?, ["a"]);
    assert_eq!(kit.signals(uid).await?, ["go"]);
    Ok(())
}

async fn a_holder_learns_of_signals_from_its_own_process_and_from_others(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let uid = host.begin("a").await?.uid;
    for (count, sender) in (1..).zip([&*host, kit, kit, &*host]) {
        sender.signal("a", "go").await?;
        kit.pass_a_period();
        let newest = kit.inbox(uid).await?.pop();
        let tells = |event: &Event| {
            matches!(event, Event::Mail { uid: to, inbox_end, message }
                if (*to, *inbox_end) == (uid, count) && (message.is_none() || *message == newest))
        };
        host.wait_for("news of the signal", |events| events.iter().any(tells)).await;
    }
    Ok(())
}

async fn of_signals_with_one_name_and_key_only_the_first_is_delivered(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let (lock, other) = (host.begin("a").await?, host.begin("b").await?.uid);
    let keyed = async |sender: &Handle, to: &str, name: &str, key: &str| {
        let signal = NewSignal { key: Some(key.into()), ..signal(to, name) };
        sender.instances().signal(SendSignal::new(kit.request(), signal)).await
    };
    tokio::try_join!(keyed(kit, "a", "pay", "1"), keyed(&host, "a", "pay", "1"), keyed(&host, "a", "pay", "1"))?;
    assert_eq!(kit.signals(lock.uid).await?, ["pay"]);

    host.save(lock, Update { consumed: vec![kit.inbox(lock.uid).await?[0].id()], ..Update::default() }).await?;
    kit.advance(100 * HOUR);
    for (to, name, key) in [("a", "pay", "1"), ("a", "pay", "2"), ("a", "pa", "y1"), ("b", "pay", "1")] {
        keyed(&host, to, name, key).await?;
    }
    assert_eq!(kit.signals(lock.uid).await?, ["pay", "pa"]);
    assert_eq!(kit.signals(other).await?, ["pay"]);

    host.save(lock, succeed()).await?;
    assert_eq!(keyed(kit, "a", "pay", "1").await?, lock.uid);
    assert_refused!(keyed(kit, "a", "pay", "3").await, StoreError::Completed { .. });
    Ok(())
}

async fn a_request_that_is_sent_again_within_the_hour_delivers_nothing_more(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    kit.signal("a", "early").await?;
    kit.advance(HOUR / 2);
    let request = kit.new_signal("a", "once");
    kit.instances().signal(request.clone()).await?;
    kit.advance(HOUR - SECOND);
    // This one comes late enough for old requests to be forgotten.
    kit.signal("a", "late").await?;
    host.instances().signal(request.clone()).await?;
    assert_eq!(kit.signals(lock.uid).await?, ["early", "once", "late"]);

    host.save(lock, succeed()).await?;
    assert_eq!(kit.instances().signal(request).await?, lock.uid);
    Ok(())
}

async fn a_client_cannot_signal_an_unknown_or_completed_instance(kit: &Kit) -> Verdict {
    assert_refused!(kit.signal("a", "go").await, StoreError::NotFound(id) if *id == "a");
    kit.host().await?.begin_with("a", succeed()).await?;
    assert_refused!(kit.signal("a", "go").await, StoreError::Completed { status: Status::Succeeded, .. });
    Ok(())
}

async fn a_signal_that_a_workflow_cannot_deliver_is_noted_and_its_save_goes_on(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    host.begin_with("ended", succeed()).await?;
    let live = host.begin_with("live", sleep(on_signal("go"))).await?.uid;
    let signals = ["unknown", "ended", "nul\0", "live"].map(|to| signal(to, "go")).into();
    assert_eq!(host.save(host.begin("a").await?, Update { signals, ..succeed() }).await?.status, Status::Succeeded);

    assert_eq!((kit.signals(live).await?, kit.status("live").await?), (vec!["go".into()], Status::Executing));
    let undelivered = kit.notes("a").await?.into_iter().map(|note| match note {
        Note::Undelivered { to, .. } => to,
        other => panic!("unexpected note: {other:?}"),
    });
    assert_eq!(Vec::from_iter(undelivered), ["unknown", "ended", "nul\0"]);
    Ok(())
}

async fn a_workflow_can_signal_itself(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let uid = host.begin_with("a", Update { signals: vec![signal("a", "go")], ..sleep(on_signal("go")) }).await?.uid;
    assert_eq!(kit.signals(uid).await?, ["go"]);
    assert_eq!(host.claim().await?, ["a"]);
    Ok(())
}

fn with_start(kit: &Kit, name: &str) -> SendSignal {
    SendSignal { or_create: Some(kit.order("a")), ..kit.new_signal("a", name) }
}

async fn racing_signals_with_start_make_one_instance_with_every_signal(kit: &Kit) -> Verdict {
    let handles = [kit.open().await?, kit.open().await?];
    let requests: Vec<_> = (0..10).map(|_| with_start(kit, "go")).collect();
    let twice =
        handles.iter().flat_map(|handle| requests.iter().map(|request| handle.instances().signal(request.clone())));
    let uids = try_join_all(twice).await?;
    assert_eq!(uids, [kit.describe("a").await?.summary.uid; 20]);
    assert_eq!(kit.signals(uids[0]).await?, ["go"; 10]);
    Ok(())
}

async fn a_refused_signal_with_start_creates_nothing(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let gone = kit.start("a").await?;
    kit.control().delete("a".into()).await?;
    let send = async |request| kit.instances().signal(request).await;
    let creating = |create| SendSignal { or_create: Some(create), ..kit.new_signal("a", "go") };

    assert_refused!(send(with_start(kit, "")).await, StoreError::Invalid(_));
    assert_refused!(send(creating(kit.order("b"))).await, StoreError::Invalid(_));
    let ends_at_once = Create { first_save: Some((host.id(), succeed())), ..kit.order("a") };
    assert_refused!(send(creating(ends_at_once)).await, StoreError::Invalid(_));
    assert_refused!(send(SendSignal { uid: Some(gone), ..with_start(kit, "go") }).await, StoreError::NotFound(_));
    assert_eq!(kit.all_ids().await?, NONE);
    Ok(())
}
