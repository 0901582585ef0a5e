//! Creating instances, and the catalogue.

use futures::future::join_all;

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    a_new_instance_is_executing_unheld_and_as_it_was_asked_for,
    starting_an_id_that_exists_changes_nothing_and_says_so,
    fifty_racing_starts_make_one_instance,
    a_start_that_is_sent_again_reports_the_same_instance,
    an_id_that_is_used_again_gets_a_new_uid_and_nothing_of_the_old_instance,
    ids_differ_by_case_spaces_and_accents,
    a_first_save_shares_the_commit_of_the_start,
    a_refused_first_save_creates_nothing,
    an_unknown_workflow_is_refused_with_the_known_ones,
    a_start_takes_the_highest_version_unless_it_names_one,
    the_catalogue_outlasts_the_hosts_that_filled_it,
    acknowledged_writes_outlast_every_handle,
    a_closed_handle_refuses_writes_and_ends_waits,
];

async fn a_new_instance_is_executing_unheld_and_as_it_was_asked_for(kit: &Kit) -> Verdict {
    let attributes = Attributes::from([("total".into(), 12.into())]);
    let uid = kit.create(Create { attributes: attributes.clone(), ..kit.order("a") }).await?;

    let details = kit.open().await?.describe("a").await?;
    let expected = Summary {
        id: "a".into(),
        uid,
        workflow: offer(ORDER).workflow,
        address: offer(ORDER).address,
        status: Status::Executing,
        created_at: kit.now(),
        updated_at: kit.now(),
        attributes,
        parent: None,
        machine: None,
        step: None,
        error: None,
    };
    assert_eq!(details.summary, expected);
    assert_eq!((details.input, details.holder), (payload("a"), None));
    assert_eq!(kit.query().list(&Filter::default(), None, 10).await?.instances, [expected]);
    Ok(())
}

async fn starting_an_id_that_exists_changes_nothing_and_says_so(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    kit.start("live").await?;
    host.begin("held").await?;
    host.begin_with("ended", succeed()).await?;
    for id in ["live", "held", "ended"] {
        let before = kit.describe(id).await?;
        for handle in [&**kit, &*host] {
            let again = handle.create(Create { input: payload("other"), ..kit.order(id) }).await;
            assert_refused!(again, StoreError::AlreadyExists(existing) if *existing == id);
        }
        assert_eq!(kit.describe(id).await?, before);
    }
    Ok(())
}

async fn fifty_racing_starts_make_one_instance(kit: &Kit) -> Verdict {
    let handles = [kit.open().await?, kit.open().await?, kit.open().await?];
    let starts = (0..50).map(|n| handles[n % 3].create(Create { input: payload(&n), ..kit.order("a") }));
    let mut winners = Vec::new();
    for (n, start) in join_all(starts).await.into_iter().enumerate() {
        match start {
            Ok(uid) => winners.push((uid, payload(&n))),
            refusal => assert_refused!(refusal, StoreError::AlreadyExists(_)),
        }
    }
    let stored = kit.describe("a").await?;
    assert_eq!(winners, [(stored.summary.uid, stored.input)]);
    assert_eq!(kit.all_ids().await?, ["a"]);
    Ok(())
}

async fn a_start_that_is_sent_again_reports_the_same_instance(kit: &Kit) -> Verdict {
    let request = kit.order("a");
    let uid = kit.create(request.clone()).await?;
    kit.advance(SECOND);
    assert_eq!(kit.create(request.clone()).await?, uid);
    assert_eq!(kit.open().await?.create(request).await?, uid);
    assert_eq!(kit.all_ids().await?, ["a"]);
    Ok(())
}

async fn an_id_that_is_used_again_gets_a_new_uid_and_nothing_of_the_old_instance(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let old = host.begin("a").await?;
    kit.signal("a", "old").await?;
    kit.control().delete("a".into()).await?;
    let new = kit.start("a").await?;
    assert_ne!(new, old.uid);

    assert_refused!(host.save(old, succeed()).await, StoreError::LockLost);
    let signal = SendSignal { uid: Some(old.uid), ..kit.new_signal("a", "late") };
    assert_refused!(kit.instances().signal(signal).await, StoreError::NotFound(_));
    let target = Target { id: "a".into(), uid: Some(old.uid) };
    let command = kit.control().send(kit.request(), target.clone(), CommandKind::Terminate.into()).await;
    assert_refused!(command, StoreError::NotFound(_));
    assert_refused!(kit.control().delete(target.clone()).await, StoreError::NotFound(_));
    assert_refused!(kit.query().describe(target.clone()).await, StoreError::NotFound(_));
    assert_refused!(kit.query().wait(target, Until::Completed).await, StoreError::NotFound(_));

    assert_eq!(kit.signals(new).await?, NONE);
    assert_eq!(kit.status("a").await?, Status::Executing);
    Ok(())
}

async fn ids_differ_by_case_spaces_and_accents(kit: &Kit) -> Verdict {
    let ids = ["e", "E", "e ", " e", "\u{e9}", "e\u{301}", "1", "01", "1.0", "🐭"];
    for id in ids {
        kit.start(id).await?;
    }
    for id in ids {
        assert_eq!(kit.describe(id).await?.input, payload(id));
    }
    assert_eq!(kit.all_ids().await?, ids);
    Ok(())
}

async fn a_first_save_shares_the_commit_of_the_start(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let records = vec![(kit.now(), bytes("begun"))];
    let lock = host.begin_with("a", Update { records: records.clone(), ..Update::default() }).await?;
    assert_eq!(kit.describe("a").await?.holder.map(|holder| holder.owner), Some(host.id()));
    assert_eq!(kit.query().peek("a".into()).await?.records, records);
    assert_eq!(kit.host().await?.claim().await?, NONE);
    assert_eq!(host.save(lock, succeed()).await?.status, Status::Succeeded);
    Ok(())
}

async fn a_refused_first_save_creates_nothing(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let bad = Update { attributes: vec![("ratio".into(), Some(f64::NAN.into()))], ..Update::default() };
    assert_refused!(host.begin_with("a", bad).await, StoreError::Invalid(_));
    host.instances().retire(host.id(), Departure::Orderly).await?;
    assert_refused!(host.begin("b").await, StoreError::LeaseLapsed);
    assert_eq!(kit.all_ids().await?, NONE);
    Ok(())
}

async fn an_unknown_workflow_is_refused_with_the_known_ones(kit: &Kit) -> Verdict {
    for (workflow, version) in [("ordr", None), ("orde", None), (ORDER, Some(2))] {
        let start = kit.create(Create { workflow: workflow.into(), version, ..kit.order("a") }).await;
        assert_refused!(start, StoreError::UnknownWorkflow { known, .. } if *known == [ORDER]);
    }
    assert_eq!(kit.all_ids().await?, NONE);
    Ok(())
}

async fn a_start_takes_the_highest_version_unless_it_names_one(kit: &Kit) -> Verdict {
    let version = |version| Offer { workflow: WorkflowKey::new(ORDER, version), ..offer(ORDER) };
    kit.instances().offer(vec![version(256), version(9)]).await?;
    kit.start("newest").await?;
    kit.create(Create { version: Some(9), ..kit.order("pinned") }).await?;
    assert_eq!(kit.describe("newest").await?.summary.workflow.version, 256);
    assert_eq!(kit.describe("pinned").await?.summary.workflow.version, 9);
    Ok(())
}

async fn the_catalogue_outlasts_the_hosts_that_filled_it(kit: &Kit) -> Verdict {
    let moved = Offer { address: Address::new("east", "billing", "refunds"), ..offer("refund") };
    for refund in [offer("refund"), moved.clone()] {
        let host = kit.open().await?.host_of([refund]).await?;
        host.instances().retire(host.id(), Departure::Orderly).await?;
    }
    assert_eq!(kit.query().hosts().await?, []);
    assert_eq!(kit.query().catalogue().await?, [offer(ORDER), moved.clone()]);
    kit.create(Create { workflow: "refund".into(), ..kit.order("a") }).await?;
    assert_eq!(kit.describe("a").await?.summary.address, moved.address);
    Ok(())
}

async fn acknowledged_writes_outlast_every_handle(kit: &Kit) -> Verdict {
    let uid = kit.start("a").await?;
    kit.signal("a", "go").await?;
    kit.send("a", CommandKind::Suspend).await?;
    kit.instances().set_retention(Some(HOUR)).await?;
    let before = kit.describe("a").await?;
    kit.close().await;

    let later = kit.open().await?;
    assert_eq!(later.describe("a").await?, before);
    assert_eq!(later.signals(uid).await?, ["go"]);
    assert_eq!(later.queue().await?, [("a".into(), CommandKind::Suspend)]);
    assert_eq!(later.instances().retention().await?, Some(HOUR));
    Ok(())
}

async fn a_closed_handle_refuses_writes_and_ends_waits(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    host.begin("a").await?;
    let wait = soon("the wait to end", host.query().wait("a".into(), Until::Completed));
    assert_refused!(tokio::join!(wait, host.close()).0, StoreError::Closed);
    assert_refused!(host.start("b").await, StoreError::Closed);
    soon("the owner to learn that its lease is lost", host.owner.lapsed()).await;
    assert_eq!(kit.all_ids().await?, ["a"]);
    Ok(())
}
