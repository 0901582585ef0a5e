//! Copies and seals, on a backend that has them. The other store is in memory.

use futures::future::try_join_all;

use super::Verdict;
use super::kit::*;
use crate::{
    Attributes, CommandKind, CopyProgress, Departure, Filter, Registration, Result, Status, StoreError, Update,
};

cases![
    a_store_is_the_same_after_a_copy_in_and_a_copy_out,
    a_sealed_store_refuses_hosts_and_writes_until_it_is_unsealed,
    a_host_that_wakes_after_the_seal_cannot_write_what_it_remembers,
    live_hosts_and_a_target_that_is_not_empty_are_refused_and_nothing_is_sealed,
    a_copy_that_is_cut_off_leaves_no_usable_target_and_can_be_made_again,
    a_copy_whose_source_is_unsealed_meanwhile_is_not_finished,
];

/// More than a page of each table.
const MANY: u64 = 1100;

async fn cannot_copy(kit: &Kit) -> Result<bool> {
    Ok(matches!(kit.copy_to(kit, drop).await, Err(StoreError::Unsupported(_))))
}

async fn fill(store: &Handle) -> Verdict {
    let host = store.host_of([offer(ORDER)]).await?;
    let records = vec![(store.now(), bytes(&noise(100_000))); 3];
    let scopes = vec![(1, Some(bytes("debt")))];
    host.begin_with("asleep", Update { records, scopes, ..sleep(at(store.now() + HOUR)) }).await?;
    store.instances().retire(host.id(), Departure::Orderly).await?;
    store.signal("asleep", "early").await?;
    store.send("asleep", CommandKind::Suspend).await?;
    let start = |number: u64| {
        let mut start = store.order(&format!("{number}"));
        start.input = payload(&noise(300));
        start.attributes = Attributes::from([("n".into(), (number as i64).into()), ("é".into(), true.into())]);
        store.create(start)
    };
    try_join_all((0..MANY).map(start)).await?;
    Ok(())
}

async fn a_store_is_the_same_after_a_copy_in_and_a_copy_out(kit: &Kit) -> Verdict {
    if cannot_copy(kit).await? {
        return Ok(());
    }
    let (first, last) = (kit.elsewhere()?, kit.elsewhere()?);
    fill(&first).await?;
    let copied = first.copy_to(kit, drop).await?;
    assert_eq!((copied.instances, copied.attributes), (MANY + 1, MANY * 2));
    assert_eq!(kit.copy_to(&last, drop).await?, copied);

    let uid = first.describe("asleep").await?.summary.uid;
    for store in [kit, &last] {
        assert_eq!(store.describe("asleep").await?.summary, first.describe("asleep").await?.summary);
        assert_eq!(store.history("asleep").await?, first.history("asleep").await?);
        assert_eq!(
            (store.signals(uid).await?, store.scope(uid, 1).await?),
            (vec!["early".into()], Some(bytes("debt")))
        );
        assert_eq!(store.queue().await?, [("asleep".into(), CommandKind::Suspend)]);
        assert_eq!(store.count(&Filter::default().attribute("n>=100".parse()?)).await?, MANY - 100);
    }
    last.start("new").await?;
    Ok(())
}

async fn a_sealed_store_refuses_hosts_and_writes_until_it_is_unsealed(kit: &Kit) -> Verdict {
    if cannot_copy(kit).await? {
        return Ok(());
    }
    kit.start("a").await?;
    let other = kit.open().await?;
    kit.copy_to(&*kit.elsewhere()?, drop).await?;

    assert_refused!(other.start("b").await, StoreError::Sealed(notice) if notice.contains("memory://"));
    assert_refused!(other.signal("a", "go").await, StoreError::Sealed(_));
    assert_refused!(other.send("a", CommandKind::Cancel).await, StoreError::Sealed(_));
    assert_refused!(other.control().delete("a".into()).await, StoreError::Sealed(_));
    assert_refused!(other.instances().register(Registration::new(Vec::new(), drop)).await, StoreError::Sealed(_));
    assert_refused!(other.copy_to(&*kit.elsewhere()?, drop).await, StoreError::Sealed(_));
    let (has_intake, insert) =
        (kit.instances().intake_table().is_some(), "INSERT INTO {intake} (instance, signal) VALUES ('a', 'go')");
    if has_intake {
        assert_refused!(kit.sql(insert).await, error if error.to_string().contains("copied to memory://"));
    }
    assert_eq!(other.all_ids().await?, ["a"]);

    assert_eq!((other.unseal().await?, other.unseal().await?), (true, false));
    if has_intake {
        kit.sql(insert).await?;
        assert_refused!(kit.copy_to(&*kit.elsewhere()?, drop).await, error if error.to_string().contains("intake"));
    }
    kit.start("b").await?;
    assert_eq!(kit.host().await?.claim().await?, ["a", "b"]);
    Ok(())
}

async fn a_host_that_wakes_after_the_seal_cannot_write_what_it_remembers(kit: &Kit) -> Verdict {
    if cannot_copy(kit).await? {
        return Ok(());
    }
    // On its own clock the lease holds, so it writes without reading first.
    let frozen = crate::ManualClock::new(kit.now());
    let handle = kit.open_with(|options| options.clock = Some(frozen.into())).await?;
    let host = handle.host_of([offer(ORDER)]).await?;
    let lock = host.begin("a").await?;
    kit.advance(HOUR * 24 * 366);
    let target = kit.elsewhere()?;
    kit.copy_to(&target, drop).await?;

    assert_refused!(handle.start("b").await, StoreError::Sealed(_));
    // Its handle's first look around may have been late enough to find the lease gone.
    assert_refused!(host.begin("b").await, StoreError::Sealed(_) | StoreError::LeaseLapsed);
    assert_refused!(host.save(lock, succeed()).await, StoreError::Sealed(_) | StoreError::LeaseLapsed);
    assert_eq!((kit.all_ids().await?, kit.status("a").await?), (vec!["a".into()], Status::Executing));
    assert_eq!(target.host_of([offer(ORDER)]).await?.claim().await?, ["a"]);
    Ok(())
}

async fn live_hosts_and_a_target_that_is_not_empty_are_refused_and_nothing_is_sealed(kit: &Kit) -> Verdict {
    if cannot_copy(kit).await? {
        return Ok(());
    }
    let says = |words: &'static str| move |cause: &String| cause.contains(words);
    assert_refused!(kit.copy_to(&*kit.open().await?, drop).await, StoreError::NotCopied(why) if says("same store")(why));
    let (other, host) = (kit.elsewhere()?, kit.host().await?);
    assert_refused!(kit.copy_to(&other, drop).await, StoreError::NotCopied(why) if says("source has live hosts")(why));
    assert_refused!(other.copy_to(kit, drop).await, StoreError::NotCopied(why) if says("target has live hosts")(why));
    kit.start("a").await?;
    host.instances().retire(host.id(), Departure::Orderly).await?;
    assert_refused!(other.copy_to(kit, drop).await, StoreError::NotCopied(why) if says("not empty")(why));
    assert_eq!((kit.seal_notice().await?, other.seal_notice().await?), (None, None));
    assert_eq!(kit.all_ids().await?, ["a"]);
    Ok(())
}

/// Gives up a copy at its first report of reading back, when all is written.
async fn cut_off(source: &Handle, target: &Handle) {
    let (cut, has_been_cut) = tokio::sync::oneshot::channel::<()>();
    let mut cut = Some(cut);
    let copy = source.copy_to(target, |report| drop(cut.take_if(|_| matches!(report, CopyProgress::Verified { .. }))));
    tokio::select! {
        biased;
        _ = has_been_cut => {}
        copied = copy => panic!("the copy was not cut off: {copied:?}"),
    }
}

async fn a_copy_that_is_cut_off_leaves_no_usable_target_and_can_be_made_again(kit: &Kit) -> Verdict {
    if cannot_copy(kit).await? {
        return Ok(());
    }
    let source = kit.elsewhere()?;
    fill(&source).await?;
    cut_off(&source, kit).await;
    assert_refused!(kit.host().await, StoreError::Sealed(notice) if notice.contains("unfinished"));
    assert_refused!(kit.unseal().await, StoreError::Sealed(_));
    assert_refused!(kit.copy_to(&*kit.elsewhere()?, drop).await, StoreError::Sealed(_));
    assert_refused!(source.start("late").await, StoreError::Sealed(_));

    // What the first attempt left must not outlive a change in the source.
    source.unseal().await?;
    source.control().delete("7".into()).await?;
    cut_off(&source, kit).await;
    assert_eq!(source.copy_to(kit, drop).await?.instances, MANY);
    assert_eq!(kit.ids(Filter::default().attribute("n=7".parse()?)).await?, NONE);
    kit.start("7").await?;
    Ok(())
}

async fn a_copy_whose_source_is_unsealed_meanwhile_is_not_finished(kit: &Kit) -> Verdict {
    if cannot_copy(kit).await? {
        return Ok(());
    }
    let source = kit.elsewhere()?;
    fill(&source).await?;
    let has_begun = tokio::sync::Notify::new();
    let unseal = async {
        has_begun.notified().await;
        source.unseal().await
    };
    let (copied, unsealed) = tokio::join!(source.copy_to(kit, |_| has_begun.notify_one()), unseal);
    assert!(unsealed?);
    assert_refused!(copied, StoreError::NotCopied(why) if why.contains("unsealed"));
    assert_refused!(kit.start("a").await, StoreError::Sealed(_));
    Ok(())
}
