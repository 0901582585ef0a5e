//! Real processes that share a file, and die.

use std::sync::mpsc;
use std::time::Duration;

use dormouse_store::conformance::Verdict;
use dormouse_store::{Claim, Departure, Event, Field, Filter, Status, StoreError, Update};

use crate::file::{File, begin, ids, names_in, register, registration, start};
use crate::roles::{ORDERS, Player};

tests! { "processes":
    a_killed_hosts_locks_are_free_at_once,
    a_waiting_host_is_told_of_a_killed_hosts_instances,
    a_host_whose_lock_file_is_missing_keeps_its_locks_for_its_lease,
    no_lock_file_outlasts_its_owner,
    every_acknowledged_write_survives_a_kill,
    sixteen_writers_and_a_reader_never_find_the_file_locked,
}

/// A process that holds the instance `held`, on a lease of an hour.
fn holder(file: &File) -> Verdict<Player> {
    let mut holder = Player::start("holder", &file.url())?;
    assert_eq!(holder.line()?, "ready");
    Ok(holder)
}

async fn a_killed_hosts_locks_are_free_at_once() -> Verdict {
    let file = File::new()?;
    let mut holder = holder(&file)?;
    let store = file.open().await?;
    let owner = register(&store).await?;
    let refusal = store.instances().load(owner.id(), &"held".into()).await;
    assert!(matches!(refusal, Err(StoreError::Held { .. })), "{refusal:?}");
    assert_eq!(store.query().hosts().await?.len(), 2);

    holder.kill()?;
    assert_eq!(store.query().hosts().await?.len(), 1);
    assert_eq!(store.instances().load(owner.id(), &"held".into()).await?.lock.fence, 2);
    Ok(())
}

async fn a_waiting_host_is_told_of_a_killed_hosts_instances() -> Verdict {
    let file = File::new()?;
    let (mut holder, store, (tell, events)) = (holder(&file)?, file.open().await?, mpsc::channel());
    let owner = store.instances().register(registration(move |event| drop(tell.send(event)))).await?;
    holder.kill()?;
    assert_eq!(events.recv_timeout(Duration::from_secs(30))?, Event::HasRunnable);
    assert_eq!(store.instances().try_load_runnable(Claim::new(owner.id(), 10)).await?[0].id, "held");
    Ok(())
}

async fn a_host_whose_lock_file_is_missing_keeps_its_locks_for_its_lease() -> Verdict {
    let file = File::new()?;
    let _holder = holder(&file)?;
    std::fs::remove_dir_all(file.folder().join("store.db-owners"))?;
    let store = file.open().await?;
    let refusal = store.instances().load(register(&store).await?.id(), &"held".into()).await;
    assert!(matches!(refusal, Err(StoreError::Held { .. })), "{refusal:?}");
    Ok(())
}

async fn no_lock_file_outlasts_its_owner() -> Verdict {
    let file = File::new()?;
    holder(&file)?.kill()?;
    let store = file.open().await?;
    let mut refused = registration(drop);
    refused.activation = Some("container".into());
    assert!(store.instances().register(refused).await.is_err());
    let (leaving, staying) = (register(&store).await?, register(&store).await?);
    begin(&store, &leaving, "a", Update::default()).await?;
    store.instances().retire(leaving.id(), Departure::Orderly).await?;
    assert_eq!(names_in(&file.folder().join("store.db-owners"))?, [staying.id().to_string()]);
    Ok(())
}

async fn every_acknowledged_write_survives_a_kill() -> Verdict {
    let (file, mut acknowledged) = (File::new()?, Vec::new());
    for writes in [1, 7, 30, 90] {
        let mut starter = Player::start("endless starter", &file.url())?;
        for _ in 0..writes {
            acknowledged.push(starter.line()?);
        }
        acknowledged.extend(starter.kill()?);
    }
    let store = file.open_existing().await?;
    let found = store.query().count(&Filter::default().ids(&acknowledged), &[]).await?;
    assert_eq!(found[0].count, acknowledged.len() as u64);
    assert_eq!(file.sql()?.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))?, "ok");
    Ok(())
}

async fn sixteen_writers_and_a_reader_never_find_the_file_locked() -> Verdict {
    let file = File::new()?;
    let store = file.open().await?;
    start(&store, "tally").await?;
    store.close().await;
    let mut writers = (0..16).map(|_| Player::start("writer", &file.url())).collect::<Result<Vec<_>, _>>()?;
    for writer in &mut writers {
        assert_eq!(writer.line()?, "ready");
    }
    writers.iter_mut().for_each(Player::cue);

    let mut seen = 0;
    while let Some(writer) = writers.last_mut() {
        // Each round opens the file anew, as a command does.
        let reader = file.open_existing().await?;
        let listed = ids(&reader).await?.len() as u64;
        let groups = reader.query().count(&Filter::default(), &[Field::Status]).await?;
        let counted = groups.iter().map(|group| group.count).sum();
        assert!(seen <= listed && listed <= counted, "instances went missing: {seen}, {listed}, then {counted}");
        seen = counted;
        reader.close().await;
        if writer.has_ended()? {
            assert_eq!(writer.line()?, "done");
            writers.pop();
        }
    }
    let store = file.open_existing().await?;
    let succeeded = store.query().count(&Filter::default().status([Status::Succeeded]), &[]).await?;
    let tally = store.query().describe("tally".into()).await?.unread_signals;
    assert_eq!([succeeded[0].count, tally], [16 * ORDERS as u64; 2]);
    Ok(())
}
