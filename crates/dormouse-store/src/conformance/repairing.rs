//! Resolving and forking, as the store sees them.

use super::Verdict;
use super::kit::*;
use crate::{
    Attributes, Edit, Failure, Fork, Note, Outcome, Repair, Repaired, Resolve, Result, Status, StoreError, Suspension,
    Update,
};

cases![
    a_resolve_appends_and_resumes_once,
    a_resolve_is_refused_while_the_instance_is_held_or_once_it_has_changed,
    a_fork_has_the_sources_input_and_takes_its_scopes_in_one_commit,
    of_two_forks_from_one_reading_only_the_first_is_made,
];

fn repair() -> Repair {
    Repair { step: "charge".into(), reason: Some("by hand".into()), sender: Some("ops".into()) }
}

fn edit(kit: &Kit) -> Edit {
    Edit { records: vec![(kit.now(), bytes("answer"))], scopes: vec![(7, Some(bytes("debt")))], ..Edit::default() }
}

async fn end_of(kit: &Kit, id: &str) -> Result<u64> {
    Ok(kit.history(id).await?.len() as u64)
}

async fn resolve(kit: &Kit, id: &str) -> Result<Resolve> {
    let seen = kit.query().peek(id.into()).await?.end;
    Ok(Resolve { request: kit.request(), target: id.into(), seen, repair: repair(), edit: edit(kit) })
}

async fn fork(kit: &Kit, source: &str, id: &str) -> Result<Fork> {
    let given_up = Edit { records: vec![(kit.now(), bytes("given"))], scopes: vec![(3, None)], ..Edit::default() };
    let (request, seen) = (kit.request(), end_of(kit, source).await?);
    Ok(Fork { request, source: source.into(), seen, repair: repair(), id: id.into(), kept: edit(kit), given_up })
}

fn suspend() -> Update {
    Update { suspend: Some(Suspension::default()), ..Update::default() }
}

async fn a_resolve_appends_and_resumes_once(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let uid = host.begin_with("a", Update { unlock: true, ..suspend() }).await?.uid;
    let request = resolve(kit, "a").await?;
    for _ in 0..2 {
        assert_eq!(kit.control().resolve(request.clone()).await?, Repaired::Done);
    }
    assert_eq!(kit.query().peek("a".into()).await?.records, request.edit.records);
    assert_eq!(kit.scope(uid, 7).await?, Some(bytes("debt")));
    assert_eq!(kit.notes("a").await?[1..], [Note::Resolved(repair())]);
    assert_eq!(host.claim().await?, ["a"]);
    Ok(())
}

async fn a_resolve_is_refused_while_the_instance_is_held_or_once_it_has_changed(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin_with("a", suspend()).await?;
    let request = resolve(kit, "a").await?;
    assert_refused!(kit.control().resolve(request.clone()).await, StoreError::Held { .. });
    host.save(lock, Update { records: vec![(kit.now(), bytes("ended"))], ..unlock() }).await?;
    assert_eq!(kit.control().resolve(request).await?, Repaired::Stale);
    assert_eq!((kit.status("a").await?, kit.scope(lock.uid, 7).await?), (Status::Suspended, None));

    kit.start("live").await?;
    assert_eq!(kit.control().resolve(resolve(kit, "live").await?).await?, Repaired::Stale);
    Ok(())
}

async fn a_fork_has_the_sources_input_and_takes_its_scopes_in_one_commit(kit: &Kit) -> Verdict {
    let (host, input) = (kit.host().await?, payload(&noise(5000)));
    let mut start = kit.order("a");
    (start.input, start.attributes) = (input.clone(), Attributes::from([("total".into(), 12.into())]));
    let uid = kit.create(start).await?;
    let failed = end(Outcome::Failed(Failure::new("no")));
    host.save(host.load("a").await?.lock, Update { scopes: vec![(3, Some(bytes("debt")))], ..failed }).await?;
    let ended_at = kit.describe("a").await?.summary.updated_at;

    kit.advance(HOUR);
    assert_refused!(kit.control().fork(fork(kit, "a", "a").await?).await, StoreError::AlreadyExists(_));
    let request = fork(kit, "a", "b").await?;
    for _ in 0..2 {
        assert_eq!(kit.control().fork(request.clone()).await?, Repaired::Done);
    }
    let loaded = host.load("b").await?;
    let contents = loaded.contents?;
    assert_eq!((contents.input, contents.records), (input, request.kept.records));
    assert_eq!(kit.ids(crate::Filter::default().attribute("total=12".parse()?)).await?, ["a", "b"]);
    assert_eq!((kit.scope(uid, 3).await?, kit.scope(loaded.lock.uid, 7).await?), (None, Some(bytes("debt"))));
    assert_eq!(kit.notes("a").await?, [Note::ForkedInto("b".into(), repair())]);
    assert_eq!(kit.notes("b").await?, [Note::ForkedFrom("a".into(), repair())]);
    let source = kit.describe("a").await?.summary;
    assert_eq!((source.status, source.updated_at), (Status::Failed, ended_at));
    Ok(())
}

async fn of_two_forks_from_one_reading_only_the_first_is_made(kit: &Kit) -> Verdict {
    kit.host().await?.begin_with("a", end(Outcome::Terminated(None))).await?;
    let (first, second) = (fork(kit, "a", "b").await?, fork(kit, "a", "c").await?);
    assert_eq!(kit.control().fork(first).await?, Repaired::Done);
    assert_eq!(kit.open().await?.control().fork(second).await?, Repaired::Stale);
    assert_eq!(kit.control().fork(fork(kit, "b", "d").await?).await?, Repaired::Stale, "its source is live");
    assert_eq!(kit.all_ids().await?, ["a", "b"]);
    Ok(())
}
