//! An application's SQL and a save, in one transaction.
//!
//! The bodies write to the intake table, the one table whose form the kit knows. A row with an `error` is left alone.

use std::sync::Arc;

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    work_and_its_amended_save_are_committed_together,
    work_that_fails_commits_neither,
    a_refused_save_takes_its_work_with_it,
    work_in_no_form_that_the_backend_knows_is_refused,
];

fn note(kit: &Kit, text: &str) -> Option<Body> {
    kit.body(&format!("INSERT INTO {{intake}} (error) VALUES ('{text}')"))
}

async fn notes(kit: &Kit) -> Result<Vec<String>> {
    kit.sql("SELECT error FROM {intake} ORDER BY number").await
}

/// Saves one record with the bodies, and another once they have run.
async fn transact(host: &Handle, lock: Lock, bodies: Vec<Body>) -> Result<Result<Worked, WorkError>> {
    let now = host.now();
    let save = Save::new(lock, Update { records: vec![(now, bytes("before"))], ..Update::default() });
    let amend: Amend = Arc::new(move |update, _| update.later_records.push((now, bytes("after"))));
    host.instances().transact(save, Work::new(bodies, HOUR), amend).await
}

async fn work_and_its_amended_save_are_committed_together(kit: &Kit) -> Verdict {
    let (Some(first), Some(second)) = (note(kit, "first"), note(kit, "second")) else { return Ok(()) };
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    // The holder's memory of the row is now out of date.
    kit.signal("a", "go").await?;
    let worked = transact(&host, lock, vec![first, second]).await??;
    assert_eq!((worked.output, worked.saved.inbox_end), (Payload::null(), 1));
    assert_eq!(notes(kit).await?, ["first", "second"]);
    let records = kit.query().peek("a".into()).await?.records;
    assert_eq!(Vec::from_iter(records.into_iter().map(|(_, record)| record)), ["before", "after"]);
    Ok(())
}

async fn work_that_fails_commits_neither(kit: &Kit) -> Verdict {
    let Some(note) = note(kit, "first") else { return Ok(()) };
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    let then = |statement| Vec::from_iter([note.clone()].into_iter().chain(kit.body(statement)));
    assert_refused!(transact(&host, lock, then("DELETE FROM no_such_table")).await?, WorkError::Failed(_));
    for ending in ["COMMIT", "ROLLBACK"] {
        assert_refused!(transact(&host, lock, then(ending)).await?, WorkError::Escaped);
    }
    assert_eq!((notes(kit).await?, kit.history("a").await?), (vec![], vec![]));
    host.save(lock, succeed()).await?;
    Ok(())
}

async fn a_refused_save_takes_its_work_with_it(kit: &Kit) -> Verdict {
    let Some(note) = note(kit, "first") else { return Ok(()) };
    let host = kit.host().await?;
    let (superseded, deleted) = (host.begin_with("a", unlock()).await?, host.begin("b").await?);
    host.load("a").await?;
    kit.control().delete("b".into()).await?;
    for lock in [superseded, deleted] {
        assert_refused!(transact(&host, lock, vec![note.clone()]).await, StoreError::LockLost);
    }
    assert_eq!((notes(kit).await?, kit.history("a").await?), (vec![], vec![]));
    Ok(())
}

async fn work_in_no_form_that_the_backend_knows_is_refused(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    assert_refused!(transact(&host, lock, vec![Body::new(())]).await?, WorkError::Unsupported(_));
    assert_eq!(kit.history("a").await?, []);
    Ok(())
}
