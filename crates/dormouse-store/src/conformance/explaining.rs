//! Every instance can say why it is not moving.

use super::Verdict;
use super::kit::*;
use crate::*;

cases![
    a_waiting_instance_names_its_timer_signal_child_or_retry,
    a_retry_shows_as_the_step_and_error_until_it_is_over,
    a_held_instance_names_its_step_and_its_holder_or_that_it_is_gone,
    a_runnable_instance_says_what_keeps_a_host_from_it,
    a_steered_instance_gives_the_command_and_its_reason,
    a_completed_instance_says_how_it_ended,
    a_listing_has_the_start_of_a_long_error_and_the_details_all_of_it,
];

async fn assert_why(kit: &Kit, id: &str, parts: &[&str]) -> Verdict {
    let why = kit.describe(id).await?.why;
    assert!(parts.iter().all(|part| why.contains(part)), "{why:?} does not mention all of {parts:?}");
    Ok(())
}

fn waiting(listed: Vec<Wait>) -> Update {
    Update { waits: Waits { listed, ..Waits::default() }, idle: true, ..unlock() }
}

async fn a_waiting_instance_names_its_timer_signal_child_or_retry(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let at: Timestamp = "2040-01-02T03:04:05Z".parse()?;
    let passed_over = Some("not a number".into());
    for (wait, parts) in [
        (Wait::Timer { name: "nap".into(), at }, &["timer", "nap", "2040-01-02T03:04:05Z"][..]),
        (Wait::Signal { name: "pay".into(), until: Some(at), passed_over }, &["signal", "pay", "2040", "not a number"]),
        (Wait::Child { name: "refund".into(), id: "r-1".into() }, &["child", "r-1", "refund"]),
        (
            Wait::Retry { name: "charge".into(), failures: 37, at, error: "timed out".into() },
            &["retry", "charge", "37", "2040", "timed out"],
        ),
    ] {
        let id = wait.name().clone();
        host.begin_with(&id, waiting(vec![wait.clone()])).await?;
        assert_why(kit, &id, parts).await?;
        let details = kit.describe(&id).await?;
        assert_eq!((details.summary.step, details.waits.listed), (Some(id), vec![wait]));
    }
    Ok(())
}

async fn a_retry_shows_as_the_step_and_error_until_it_is_over(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let timer = Wait::Timer { name: "nap".into(), at: Timestamp::MAX };
    let retry = Wait::Retry { name: "charge".into(), failures: 1, at: Timestamp::MAX, error: "timed out".into() };
    let mut update = waiting(vec![timer.clone(), retry]);
    update.waits.unlisted = 12;
    host.begin_with("a", update).await?;
    assert_why(kit, "a", &["nap", "charge", "12 more"]).await?;
    assert_eq!(kit.ids(Filter::default().step("charge").error("timed out")).await?, ["a"]);

    host.save(host.load("a").await?.lock, waiting(vec![timer])).await?;
    let summary = kit.describe("a").await?.summary;
    assert_eq!((summary.step, summary.error), (Some("nap".into()), None));
    Ok(())
}

async fn a_held_instance_names_its_step_and_its_holder_or_that_it_is_gone(kit: &Kit) -> Verdict {
    let host = kit.open().await?.register(|registration| registration.lease = SECOND).await?;
    let running = waiting(vec![Wait::Step { name: "charge".into(), attempt: 2 }]);
    host.begin_with("a", Update { idle: false, unlock: false, ..running }).await?;
    assert_why(kit, "a", &["charge", "running", "attempt 2", MACHINE, &host.id().to_string()]).await?;
    host.crash().await;
    kit.advance(SECOND);
    assert_why(kit, "a", &["host is gone"]).await?;
    assert_eq!(kit.describe("a").await?.holder, None);
    Ok(())
}

async fn a_runnable_instance_says_what_keeps_a_host_from_it(kit: &Kit) -> Verdict {
    kit.start("a").await?;
    assert_why(kit, "a", &["no running host offers", ORDER]).await?;
    kit.instances().report_activation("main".into(), "other".into(), Some("irrelevant".into())).await?;
    kit.instances().report_activation("main".into(), "shop".into(), Some("exit code 3".into())).await?;
    assert_why(kit, "a", &["fails to start", "shop", MACHINE, "exit code 3"]).await?;

    let host = kit.host().await?;
    assert_why(kit, "a", &["room"]).await?;
    for _ in 0..2 {
        let doomed = kit.host_of([offer(ORDER)]).await?;
        doomed.load("a").await?;
        kit.instances().retire(doomed.id(), Departure::Died).await?;
    }
    assert_why(kit, "a", &["alone"]).await?;
    host.begin_with("b", Update { needs_patch: Some("tax".into()), ..unlock() }).await?;
    assert_why(kit, "b", &["patch", "tax"]).await
}

async fn a_steered_instance_gives_the_command_and_its_reason(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    let children = vec![NewChild::new(0, "child", offer(ORDER).workflow, payload(""))];
    host.begin_with("a", Update { children, ..sleep(on_signal("go")) }).await?;
    kit.send("a", Command::from(CommandKind::Suspend).reason("audit")).await?;
    assert_why(kit, "a", &["`suspend`", "queued"]).await?;
    kit.control().apply(kit.fetch_one().await?.lock).await?;
    assert_why(kit, "a", &["suspended", "audit"]).await?;
    kit.steer("a", CommandKind::Cancel).await?;
    assert_why(kit, "a", &["being cancelled", "children"]).await?;
    kit.steer("a", Command::from(CommandKind::Terminate).reason("fraud")).await?;
    assert_why(kit, "a", &["terminated", "fraud"]).await?;

    host.begin_with("b", waiting(vec![Wait::Timer { name: "nap".into(), at: Timestamp::MAX }])).await?;
    kit.steer("b", CommandKind::Cancel).await?;
    assert_why(kit, "b", &["it is being cancelled; it waits for a host"]).await
}

async fn a_completed_instance_says_how_it_ended(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    host.begin_with("a", succeed()).await?;
    host.begin_with("b", end(Outcome::Failed(Failure::new("declined")))).await?;
    host.begin_with("c", end(Outcome::Cancelled(Some("changed mind".into())))).await?;
    assert_why(kit, "a", &["succeeded"]).await?;
    assert_why(kit, "b", &["failed", "declined"]).await?;
    assert_why(kit, "c", &["cancelled", "changed mind"]).await
}

async fn a_listing_has_the_start_of_a_long_error_and_the_details_all_of_it(kit: &Kit) -> Verdict {
    let message = "é".repeat(50_000);
    kit.host().await?.begin_with("a", end(Outcome::Failed(Failure::new(&message)))).await?;
    let details = kit.describe("a").await?;
    assert!(details.summary.error.is_some_and(|start| start.starts_with("ééé") && start.len() < 2000));
    assert!(details.failure.is_some_and(|failure| failure.message == message));
    Ok(())
}
