//! What only a look inside the file can stage or show: damaged rows, and what a delete leaves behind.

use std::time::{Duration, SystemTime};

use dormouse_store::conformance::Verdict;
use dormouse_store::{
    Claim, CommandKind, Departure, ManualClock, NewSignal, Payload, RequestId, Result, SendSignal, Status, Store,
    StoreError, StoreOptions, Update,
};

use crate::file::{File, begin, ids, register, start};

tests! { "damage":
    a_damaged_row_blocks_nobody_and_can_be_terminated_and_deleted,
    missing_records_spoil_the_load_of_that_instance_only,
    a_delete_leaves_nothing_of_an_instance_in_the_file,
    the_tombstones_of_instances_that_were_deleted_young_do_not_pile_up,
}

/// Every entry that belongs to an instance has a key from here on.
const OWNED: &str = "x'80'";

async fn steer(store: &Store, id: &str, command: CommandKind) -> Result<()> {
    store.control().send(RequestId::new(store.clock().now()), id.into(), command.into()).await?;
    store.control().apply(store.control().fetch(&[]).await?[0].lock).await
}

/// An unlock with too much in it for the instance's row.
fn large(store: &Store) -> Update {
    let mut update = Update::default();
    update.records = vec![(store.clock().now(), vec![7; 100_000].into()); 3];
    update.attributes = vec![("total".into(), Some(12.into()))];
    update.scopes = vec![(0, Some("scope".into()))];
    update.unlock = true;
    update
}

async fn a_damaged_row_blocks_nobody_and_can_be_terminated_and_deleted() -> Verdict {
    let file = File::new()?;
    let store = file.open().await?;
    for id in ["bad", "sound"] {
        start(&store, id).await?;
    }
    file.sql()?.execute_batch("UPDATE dormouse_instances SET detail = x'01ff' WHERE id = 'bad'")?;
    let owner = register(&store).await?;
    let claimed = store.instances().try_load_runnable(Claim::new(owner.id(), 10)).await?;
    assert_eq!(Vec::from_iter(claimed.iter().map(|loaded| loaded.id.as_str())), ["sound"]);
    assert_eq!(file.number("SELECT count(*) FROM dormouse_instances WHERE lane IS NOT NULL")?, 0);

    let details = store.query().describe("bad".into()).await?;
    assert!(details.summary.status == Status::Suspended && details.why.contains("damaged"), "{details:?}");
    steer(&store, "bad", CommandKind::Terminate).await?;
    assert_eq!(store.query().describe("bad".into()).await?.summary.status, Status::Terminated);
    store.control().delete("bad".into()).await?;
    assert_eq!(ids(&store).await?, ["sound"]);
    Ok(())
}

async fn missing_records_spoil_the_load_of_that_instance_only() -> Verdict {
    let file = File::new()?;
    let store = file.open().await?;
    let owner = register(&store).await?;
    for id in ["bad", "sound"] {
        begin(&store, &owner, id, large(&store)).await?;
    }
    let second_chunk = format!("SELECT key FROM dormouse_entries WHERE key > {OWNED} ORDER BY key LIMIT 1 OFFSET 1");
    file.sql()?.execute_batch(&format!("DELETE FROM dormouse_entries WHERE key = ({second_chunk})"))?;

    let claimed = store.instances().try_load_runnable(Claim::new(owner.id(), 10)).await?;
    let records: Vec<_> =
        claimed.into_iter().map(|loaded| loaded.contents.map(|contents| contents.records.len())).collect();
    assert!(matches!(records[..], [Err(StoreError::Damaged(_)), Ok(3)]), "{records:?}");
    Ok(())
}

/// Without the clock marks, which belong to no instance.
const COUNT_ENTRIES: &str = "SELECT count(*) FROM dormouse_entries WHERE substr(key, 1, 1) <> x'28'";

async fn a_delete_leaves_nothing_of_an_instance_in_the_file() -> Verdict {
    let file = File::new()?;
    let (store, client) = (file.open().await?, file.open().await?);
    let rows = || {
        let queries =
            ["SELECT count(*) FROM dormouse_instances", "SELECT count(*) FROM dormouse_attributes", COUNT_ENTRIES];
        queries.map(|query| file.number(query).expect("it can be counted"))
    };
    let before = rows();
    let owner = register(&store).await?;
    let mut update = large(&store);
    (update.state, update.unlock) = (Some(vec![1; 5000].into()), false);
    begin(&store, &owner, "a", update).await?;
    let mut signal = NewSignal::new("a", "go", Payload::null());
    signal.key = Some("key".into());
    client.instances().signal(SendSignal::new(RequestId::new(client.clock().now()), signal)).await?;
    client.control().send(RequestId::new(client.clock().now()), "a".into(), CommandKind::Suspend.into()).await?;
    assert!(rows().iter().zip(before).all(|(now, before)| *now > before));

    hours_later(&file, 1).await?.control().delete("a".into()).await?;
    store.instances().retire(owner.id(), Departure::Orderly).await?;
    assert_eq!(rows(), before);
    Ok(())
}

async fn the_tombstones_of_instances_that_were_deleted_young_do_not_pile_up() -> Verdict {
    let file = File::new()?;
    let _offered = file.open().await?;
    let entries = || file.number(COUNT_ENTRIES);
    let before = entries()?;
    let store = file.open().await?;
    // More than are cleared in one commit.
    for deleted in 1..=300 {
        start(&store, "a").await?;
        store.control().delete("a".into()).await?;
        assert_eq!(entries()?, before + deleted);
    }
    let later = hours_later(&file, 1).await?;
    let _owner = register(&later).await?;
    while entries()? > before + 1 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// A handle whose clock is ahead.
async fn hours_later(file: &File, hours: u64) -> Result<Store> {
    let (mut options, now) = (StoreOptions::default(), SystemTime::now() + Duration::from_hours(hours));
    options.clock = Some(ManualClock::new(now.into()).into());
    dormouse_sqlite::open(&file.url(), options).await
}
