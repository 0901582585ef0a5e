//! Commands that take effect only if their instance still matches a filter.

use std::sync::Arc;

use super::Verdict;
use super::kit::*;
use crate::CommandKind::*;
use crate::*;

cases![
    a_precondition_matches_the_same_instances_as_its_filter,
    a_command_whose_precondition_fails_is_not_queued_and_replaces_nothing,
    a_queued_command_is_skipped_if_its_instance_no_longer_matches,
    a_holders_save_checks_the_precondition_after_its_update,
    queueing_a_command_does_not_fail_its_own_updated_before_filter,
    a_precondition_does_not_apply_to_the_next_command,
];

async fn send_if_matching(kit: &Kit, id: &str, kind: CommandKind, filter: &Filter) -> Result<Option<Ticket>> {
    kit.control().send_if_matching(kit.request(), id.into(), kind.into(), Arc::new(filter.into())).await
}

async fn apply_command(kit: &Kit, ticket: &Ticket) -> Result<CommandOutcome> {
    kit.control().apply(kit.fetch_one().await?.lock).await?;
    kit.control().outcome(ticket).await
}

fn create_idle_filter() -> Filter {
    Filter::default().status([Status::Idle])
}

async fn a_precondition_matches_the_same_instances_as_its_filter(kit: &Kit) -> Verdict {
    let (host, all) = (kit.host().await?, Filter::default);
    let failure = Failure { step: Some("charge".into()), ..Failure::new("Card declined") };
    let filters = [
        (all().status([Status::Idle, Status::Succeeded]), 2),
        (all().ids(["failed", "unknown"]), 1),
        (all().step("charge").error("card DECL"), 1),
        (all().attribute("total>=10".parse()?), 1),
        (all().attribute("total!=10".parse()?), 1),
        (all().attribute("total=\"10\"".parse()?), 0),
        (all().workflow("unknown"), 0),
        (all().updated_before(kit.now()), 0),
        (all().created_after(kit.now()), 3),
    ];
    for (filter, expected_count) in filters {
        let set_total = |total: i64| vec![("total".into(), Some(total.into()))];
        host.begin_with("idle", Update { attributes: set_total(10), ..sleep(on_signal("go")) }).await?;
        host.begin_with("succeeded", Update { attributes: set_total(9), ..succeed() }).await?;
        host.begin_with("failed", end(Outcome::Failed(failure.clone()))).await?;
        let matching_ids = kit.ids(filter.clone()).await?;
        assert_eq!(matching_ids.len(), expected_count, "{filter:?}");
        for id in kit.all_ids().await? {
            let is_deleted = kit.control().delete_if_matching(id.as_str().into(), Arc::new((&filter).into())).await?;
            assert_eq!(is_deleted, matching_ids.contains(&id), "{id} with {filter:?}");
            assert_eq!(kit.control().delete(id.into()).await.is_err(), is_deleted);
        }
    }
    Ok(())
}

async fn a_command_whose_precondition_fails_is_not_queued_and_replaces_nothing(kit: &Kit) -> Verdict {
    kit.start("a").await?;
    kit.send("a", Suspend).await?;
    assert_eq!(send_if_matching(kit, "a", Terminate, &create_idle_filter()).await?, None);
    assert_eq!(kit.queue().await?, [("a".into(), Suspend)]);
    Ok(())
}

async fn a_queued_command_is_skipped_if_its_instance_no_longer_matches(kit: &Kit) -> Verdict {
    kit.host().await?.begin_with("a", sleep(on_signal("go"))).await?;
    let ticket = send_if_matching(kit, "a", Terminate, &create_idle_filter()).await?.expect("the command is queued");
    kit.signal("a", "go").await?;
    assert_eq!(apply_command(kit, &ticket).await?, CommandOutcome::NoLongerMatches);
    assert_eq!(
        (kit.status("a").await?, kit.queue().await?, kit.notes("a").await?),
        (Status::Executing, vec![], vec![])
    );
    Ok(())
}

async fn a_holders_save_checks_the_precondition_after_its_update(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let lock = host.begin("a").await?;
    let filter = Filter::default().status([Status::Executing]);
    let ticket = send_if_matching(kit, "a", Terminate, &filter).await?.expect("the command is queued");
    let command = kit.control().fetch(&[host.id()]).await?.pop().expect("the command is fetched").lock;
    let save = Save { command: Some(command), ..Save::new(lock, sleep(on_signal("go"))) };
    assert_eq!(host.instances().save(save).await?.status, Status::Idle);
    kit.control().report(command, Ok(())).await?;
    assert_eq!(kit.control().outcome(&ticket).await?, CommandOutcome::NoLongerMatches);
    Ok(())
}

async fn queueing_a_command_does_not_fail_its_own_updated_before_filter(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    host.begin_with("unchanged", sleep(on_signal("go"))).await?;
    host.begin_with("signalled", sleep(on_signal("go"))).await?;
    kit.advance(HOUR);
    let filter = Filter::default().updated_before(kit.now() - SECOND);
    let ticket = send_if_matching(kit, "unchanged", Terminate, &filter).await?.expect("the command is queued");
    assert_eq!(apply_command(kit, &ticket).await?, CommandOutcome::Done);

    let ticket = send_if_matching(kit, "signalled", Terminate, &filter).await?.expect("the command is queued");
    kit.signal("signalled", "other").await?;
    assert_eq!(apply_command(kit, &ticket).await?, CommandOutcome::NoLongerMatches);
    Ok(())
}

async fn a_precondition_does_not_apply_to_the_next_command(kit: &Kit) -> Verdict {
    kit.host().await?.begin_with("a", sleep(on_signal("go"))).await?;
    send_if_matching(kit, "a", Terminate, &create_idle_filter()).await?.expect("the command is queued");
    let ticket = kit.send("a", Suspend).await?;
    kit.signal("a", "go").await?;
    assert_eq!(apply_command(kit, &ticket).await?, CommandOutcome::Done);
    Ok(())
}
