//! What a save stores, and what a load gives back.

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    a_load_gives_the_last_state_and_the_records_since,
    states_of_every_size_replace_each_other,
    a_save_applies_all_of_its_parts_or_none,
    completed_scopes_are_stored_replaced_and_removed_one_by_one,
    completed_scopes_are_loaded_in_pages_and_go_with_success,
    later_records_follow_the_state_of_their_save,
    each_outcome_completes_unlocks_and_reaches_those_who_wait,
    a_suspension_ends_only_the_waits_that_ask_for_it,
    a_later_save_does_not_lift_a_suspension,
    stored_times_come_from_the_stores_clock,
    nul_and_64_bit_integers_come_back_exact,
];

async fn a_load_gives_the_last_state_and_the_records_since(kit: &Kit) -> Verdict {
    let (first, second) = (kit.host().await?, kit.host().await?);
    let record = |text| (kit.now() - HOUR, bytes(text));
    let lock = first.begin_with("a", Update { records: vec![record("1")], ..Update::default() }).await?;
    first.save(lock, Update { records: vec![record("2")], state: Some(bytes("1+2")), ..Update::default() }).await?;
    first.save(lock, Update { records: vec![record("3"), record("")], ..unlock() }).await?;

    let loaded = second.load("a").await?;
    assert_eq!((loaded.id.as_str(), loaded.lock.uid, loaded.workflow), ("a", lock.uid, offer(ORDER).workflow));
    for contents in [loaded.contents?, kit.query().peek("a".into()).await?] {
        assert_eq!((contents.input, contents.state), (payload("a"), Some(bytes("1+2"))));
        assert_eq!(contents.records, [record("3"), record("")]);
    }
    Ok(())
}

async fn states_of_every_size_replace_each_other(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let mut lock = host.begin("a").await?;
    for size in [10, 100_000, 300, 0, 3_000_000, 256, 257, 1] {
        let state = Bytes::from_iter((0..size).map(|n: usize| (n * size) as u8));
        host.save(lock, Update { state: Some(state.clone()), ..unlock() }).await?;
        let loaded = host.load("a").await?;
        assert!(loaded.contents?.state == Some(state), "a state of {size} bytes came back changed");
        lock = loaded.lock;
    }
    Ok(())
}

fn everything(kit: &Kit, consumed: MessageId) -> Update {
    Update {
        records: vec![(kit.now(), bytes("record"))],
        state: Some(bytes("state")),
        attributes: vec![("total".into(), Some(5.into()))],
        scopes: vec![(1, Some(bytes("scope")))],
        consumed: vec![consumed],
        inbox_seen: 1,
        signals: vec![signal("other", "hello")],
        children: vec![NewChild::new(0, "child", offer(ORDER).workflow, payload(""))],
        ..sleep(on_signal("next"))
    }
}

async fn a_save_applies_all_of_its_parts_or_none(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let (other, lock) = (kit.start("other").await?, host.begin("a").await?);
    kit.signal("a", "first").await?;
    let consumed = kit.inbox(lock.uid).await?[0].id();
    let with_total = || Filter::default().attribute(AttributeFilter::new("total", Comparison::Equal, 5));

    let before = kit.describe("a").await?;
    let mut spoilt = everything(kit, consumed);
    spoilt.children.push(NewChild::new(1, "", offer(ORDER).workflow, payload("")));
    assert_refused!(host.save(lock, spoilt).await, StoreError::Invalid(_));
    assert_eq!(kit.describe("a").await?, before);
    assert_eq!((kit.history("a").await?, kit.query().peek("a".into()).await?.state), (vec![], None));
    assert_eq!(kit.ids(with_total()).await?, NONE);
    assert_eq!(kit.scope(lock.uid, 1).await?, None);
    assert_eq!(kit.signals(lock.uid).await?, ["first"]);
    assert_eq!(kit.signals(other).await?, NONE);
    assert_eq!(kit.all_ids().await?, ["other", "a"]);

    host.save(lock, everything(kit, consumed)).await?;
    let after = kit.describe("a").await?;
    assert_eq!((after.summary.status, after.holder, after.waits.wake), (Status::Idle, None, on_signal("next")));
    assert_eq!((kit.history("a").await?.len(), kit.query().peek("a".into()).await?.state), (1, Some(bytes("state"))));
    assert_eq!(kit.ids(with_total()).await?, ["a"]);
    assert_eq!(kit.scope(lock.uid, 1).await?, Some(bytes("scope")));
    assert_eq!(kit.signals(lock.uid).await?, NONE);
    assert_eq!(kit.signals(other).await?, ["hello"]);
    assert_eq!(kit.all_ids().await?, ["other", "a", "child"]);
    Ok(())
}

async fn completed_scopes_are_stored_replaced_and_removed_one_by_one(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let scopes = |scopes: &[(u64, Option<&str>)]| Update {
        scopes: scopes.iter().map(|(number, text)| (*number, text.map(bytes))).collect(),
        ..Update::default()
    };
    let lock = host.begin_with("a", scopes(&[(0, Some("zero")), (1, Some("one")), (u64::MAX, Some("last"))])).await?;
    let other = host.begin("b").await?;
    host.save(lock, scopes(&[(0, None), (1, Some("uno")), (2, Some("brief")), (2, None), (3, Some(""))])).await?;
    for (number, text) in [(0, None), (1, Some("uno")), (2, None), (3, Some("")), (u64::MAX, Some("last"))] {
        assert_eq!(kit.scope(lock.uid, number).await?, text.map(bytes), "scope {number}");
    }
    assert_eq!(kit.scope(other.uid, 1).await?, None);
    Ok(())
}

async fn completed_scopes_are_loaded_in_pages_and_go_with_success(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let all = Vec::from_iter((u64::MAX - 1999..=u64::MAX).map(|number| (number, bytes(&number.to_string()))));
    let scopes = all.iter().map(|(number, scope)| (*number, Some(scope.clone()))).collect();
    let lock = host.begin_with("a", Update { scopes, ..Update::default() }).await?;
    let (mut read, mut from) = (Vec::new(), all[1].0);
    loop {
        let page = kit.instances().load_scopes(lock.uid, from..=u64::MAX - 1).await?;
        assert!(page.len() <= 1024, "a page has {} scopes", page.len());
        let Some((last, _)) = page.last() else { break };
        from = last + 1;
        read.extend(page);
    }
    assert!(read == all[1..1999], "the pages differ from what was saved");
    host.save(lock, succeed()).await?;
    assert_eq!(kit.instances().load_scopes(lock.uid, 0..=u64::MAX).await?, []);
    Ok(())
}

async fn later_records_follow_the_state_of_their_save(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let (lock, record) = (host.begin("a").await?, |text| vec![(kit.now(), bytes(text))]);
    let state = Some(bytes("state"));
    host.save(lock, Update { records: record("1"), state: state.clone(), later_records: record("2"), ..unlock() })
        .await?;
    let contents = host.load("a").await?.contents?;
    assert_eq!((contents.state, contents.records), (state, record("2")));
    assert_eq!(kit.history("a").await?.len(), 2);
    Ok(())
}

async fn each_outcome_completes_unlocks_and_reaches_those_who_wait(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let failure = Failure { message: noise(5000), step: Some("charge".into()), data: Some(payload(&402)) };
    for (id, outcome) in [
        ("small", Outcome::Succeeded(payload(&1))),
        ("large", Outcome::Succeeded(payload(&noise(100_000)))),
        ("failed", Outcome::Failed(failure)),
        ("cancelled", Outcome::Cancelled(Some("asked to".into()))),
        ("terminated", Outcome::Terminated(None)),
    ] {
        let lock = host.begin(id).await?;
        let wait = async |handle: &Handle| soon("the end", handle.query().wait(id.into(), Until::Completed)).await;
        let (near, far, saved) = tokio::try_join!(wait(&host), wait(kit), host.save(lock, end(outcome.clone())))?;
        assert_eq!(saved.status, outcome.status());
        for reached in [near, far, wait(kit).await?] {
            assert_eq!(reached, Reached::Completed(outcome.clone()));
        }
        assert_eq!(kit.describe(id).await?.holder, None);
        assert_refused!(host.save(lock, Update::default()).await, StoreError::LockLost);
    }
    assert_eq!(kit.describe("small").await?.output, Some(payload(&1)));
    assert_eq!(host.claim().await?, NONE);
    Ok(())
}

async fn a_suspension_ends_only_the_waits_that_ask_for_it(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    let suspension = Suspension { reason: noise(1000), failure: Some(Failure::new("declined")) };
    let completed = soon("the end", kit.query().wait("a".into(), Until::Completed));
    let steer = async {
        let stopped = soon("the suspension", kit.query().wait("a".into(), Until::Stopped));
        let suspend = Update { suspend: Some(suspension.clone()), ..unlock() };
        assert_eq!(tokio::try_join!(stopped, host.save(lock, suspend))?.0, Reached::Suspended(suspension.clone()));
        kit.steer("a", CommandKind::Terminate).await
    };
    assert_eq!(tokio::try_join!(completed, steer)?.0, Reached::Completed(Outcome::Terminated(None)));
    Ok(())
}

async fn a_later_save_does_not_lift_a_suspension(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let suspension = Suspension { reason: "it panicked".into(), failure: None };
    let lock = host.begin_with("a", Update { suspend: Some(suspension), ..Update::default() }).await?;
    assert_eq!(host.save(lock, sleep(at(kit.now()))).await?.status, Status::Suspended);
    assert_eq!(host.load("a").await?.standing.status, Status::Suspended);
    assert_eq!(kit.notes("a").await?, [Note::Suspended { reason: "it panicked".into() }]);
    Ok(())
}

async fn stored_times_come_from_the_stores_clock(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    let created_at = kit.now();
    kit.advance(HOUR);
    assert_eq!(host.save(lock, Update::default()).await?.at, kit.now());
    let summary = kit.describe("a").await?.summary;
    assert_eq!((summary.created_at, summary.updated_at), (created_at, kit.now()));
    kit.signal("a", "go").await?;
    assert_eq!(kit.inbox(lock.uid).await?[0].at, kit.now());
    assert_eq!(kit.clock().now(), kit.now());
    Ok(())
}

async fn nul_and_64_bit_integers_come_back_exact(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let value = ("a\0b".to_owned(), u64::MAX, i64::MIN);
    let failure = Failure::new("bad byte \0 here");
    kit.create(Create { input: payload(&value), ..kit.order("a") }).await?;
    let loaded = host.load("a").await?;
    assert_eq!(loaded.contents?.input.decode::<(String, u64, i64)>()?, value);
    tokio::try_join!(host.save(loaded.lock, end(Outcome::Failed(failure.clone()))), host.begin("neighbour"))?;
    assert_eq!(kit.describe("a").await?.failure, Some(failure));
    for part in ["byte \0 h", "here"] {
        assert_eq!(kit.ids(Filter::default().error(part)).await?, ["a"]);
    }
    Ok(())
}
