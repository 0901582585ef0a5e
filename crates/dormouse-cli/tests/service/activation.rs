//! Hosts start when there is work for them, and stop when there is none.

use dormouse::store::Note;
use dormouse::store::conformance::Verdict;
use dormouse::{Filter, Status, millis};
use rustix::process::Signal;

use crate::host::{self, BROKEN, GO, LETTER, NAP, PARENT, SLOW, WAIT};
use crate::site::{Site, send, this_program, until};

pub(crate) async fn a_start_brings_up_the_right_host_and_only_that(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    assert!(site.launches().is_empty());
    // No host has ever run, so the workflow is known only from the configuration.
    site.dormouse(&["start", "letter", "--id", "a"]).await?;
    site.rests("a", Status::Succeeded).await?;
    assert_eq!(site.launches(), ["mail"]);
    assert_eq!(site.traced("exit"), ["mail"]);
    assert_eq!(site.client.describe("a").await?.summary.address.application, "mail");
    Ok(())
}

pub(crate) async fn a_due_timer_brings_up_its_host(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    let nap = site.client.start(NAP, "a", 5000).await?;
    site.rests("a", Status::Idle).await?;
    nap.result().await?;
    assert_eq!(site.launches(), ["shop", "shop"]);
    Ok(())
}

pub(crate) async fn a_schedule_brings_up_its_host(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    site.dormouse(&["schedule", "set", "post", "--workflow", "letter", "--every", "300ms"]).await?;
    let done = Filter::default().status([Status::Succeeded]).attribute("schedule=post".parse()?);
    until("it has fired twice", async || Ok(site.client.count(&done).await? >= 2)).await?;
    assert!(site.launches().iter().all(|application| application == "mail"));
    Ok(())
}

pub(crate) async fn a_signal_brings_up_its_host(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    let waiting = site.client.start(WAIT, "a", ()).await?;
    site.rests("a", Status::Idle).await?;
    waiting.signal(GO, ()).await?;
    waiting.result().await?;
    assert_eq!(site.launches(), ["shop", "shop"]);
    Ok(())
}

pub(crate) async fn a_resume_brings_up_its_host(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    let broken = site.client.start(BROKEN, "a", ()).await?;
    site.rests("a", Status::Suspended).await?;
    site.release()?;
    // Only queued, so it is the service that carries it out.
    site.client.resume("a").queue().await?;
    broken.final_result().await?;
    assert_eq!(site.launches(), ["shop", "shop"]);
    Ok(())
}

pub(crate) async fn a_cancel_brings_up_its_host(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    site.client.start(WAIT, "a", ()).await?;
    site.rests("a", Status::Idle).await?;
    site.client.cancel("a").queue().await?;
    site.rests("a", Status::Cancelled).await?;
    assert_eq!(site.launches(), ["shop", "shop"]);
    Ok(())
}

pub(crate) async fn a_lapsed_lock_brings_up_its_host(site: &Site) -> Verdict {
    let mut own = tokio::process::Command::new(this_program());
    own.args([host::ROLE, "shop", "short-lease"]).env("DORMOUSE_STORE", &site.url).current_dir(site.path(""));
    let mut own =
        own.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).kill_on_drop(true).spawn()?;
    until("the host has registered", async || Ok(!site.client.hosts().await?.is_empty())).await?;
    let slow = site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;
    let _service = site.serve().await?;
    send(site.pids()[0], Signal::KILL)?;
    own.wait().await?;
    site.release()?;
    slow.result().await?;
    assert_eq!(site.launches(), ["shop", "shop"]);
    Ok(())
}

pub(crate) async fn a_child_brings_up_another_application(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    site.client.start(PARENT, "a", ()).await?.result().await?;
    assert_eq!(site.launches()[..2], ["shop", "mail"]);
    Ok(())
}

pub(crate) async fn work_sent_at_any_point_of_an_idle_exit_is_not_lost(site: &Site) -> Verdict {
    let _service = site.serve_with(&["serve", "--idle-exit", "4ms"]).await?;
    for round in 0..150 {
        site.client.start(LETTER, format!("{round}"), ()).await?.result().await?;
        // This walks the next start across the idle time, the stop and the exit.
        tokio::time::sleep(millis(round % 30)).await;
    }
    assert_eq!(site.traced("finish"), Vec::from_iter((0..150).map(|round| round.to_string())));
    assert!(site.launches().len() > 10, "the host stopped only {} times", site.launches().len());
    Ok(())
}

pub(crate) async fn a_busy_host_is_never_stopped(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    let slow = site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;
    // Each of these outlasts the idle time.
    for id in ["b", "c", "d"] {
        site.client.start(NAP, id, 100).await?.result().await?;
    }
    site.release()?;
    slow.result().await?;
    assert_eq!((site.launches().len(), site.traced("begin").len()), (1, 1));
    Ok(())
}

pub(crate) async fn commands_reach_a_managed_host(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    site.dormouse(&["start", "slow", "--id", "a"]).await?;
    site.traces("begin", 1).await?;
    site.dormouse(&["suspend", "a", "--reason", "a check"]).await?;
    assert_eq!(site.dormouse(&["list", "--status", "suspended", "--ids"]).await?, "a\n");
    assert!(site.client.describe("a").await?.holder.is_some(), "its step is still running");
    site.dormouse(&["cancel", "a"]).await?;
    site.rests("a", Status::Cancelled).await?;
    assert_eq!((site.traced("begin").len(), site.traced("finish").len()), (1, 0));
    Ok(())
}

pub(crate) async fn two_services_run_an_instance_and_a_command_once(site: &Site) -> Verdict {
    let _services = [site.serve().await?, site.serve().await?];
    let slow = site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;
    site.client.suspend("a").queue().await?;
    site.explains("a", "it is suspended").await?;
    site.client.resume("a").await?;
    site.release()?;
    slow.final_result().await?;
    site.rests("a", Status::Succeeded).await?;

    let records = site.client.store().query().history("a".into(), 0).await?;
    let is_command =
        |record: &&dormouse::store::Record| matches!(record.body, dormouse::store::RecordBody::Note(Note::Command(_)));
    assert_eq!(records.iter().filter(is_command).count(), 2);
    assert_eq!((site.traced("begin").len(), site.traced("finish").len()), (1, 1));
    // At worst each service starts one for the start, and one for the resume.
    assert!(site.launches().len() <= 4, "{:?}", site.launches());
    assert_eq!(site.client.count(&Filter::default()).await?, 1);
    Ok(())
}
