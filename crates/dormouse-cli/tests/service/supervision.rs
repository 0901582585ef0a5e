//! Hosts that crash, hang or will not start, and a service that is stopped or killed.

use std::time::Instant;

use dormouse::store::conformance::Verdict;
use dormouse::store::{Address, CommandKind, Offer, WorkflowKey};
use dormouse::{Status, Workflow, millis};
use futures::TryStreamExt;
use rustix::process::Signal;

use crate::host::{HANG, LETTER, NAP, SLOW};
use crate::site::{Site, application, is_running, send, until};

pub(crate) async fn a_crashed_hosts_locks_are_freed_at_once(site: &Site) -> Verdict {
    let service = site.serve().await?;
    let slow = site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;
    send(site.pids()[0], Signal::KILL)?;
    // Its lease is far longer than this waits.
    site.traces("begin", 2).await?;
    site.release()?;
    slow.result().await?;
    service.logs("its host died, with signal: 9").await
}

pub(crate) async fn sigterm_drains_every_host(site: &Site) -> Verdict {
    site.configure(&(application("shop", "", "") + &application("mail", "", "always_on = true")))?;
    let mut service = site.serve().await?;
    site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;
    until("both hosts have registered", async || Ok(site.client.hosts().await?.len() == 3)).await?;
    service.signal(Signal::TERM)?;
    site.traces("exit mail", 1).await?;
    assert!(service.process.try_wait()?.is_none(), "the service must wait for the running step");
    site.release()?;
    assert!(service.process.wait().await?.success());
    assert_eq!((site.running_hosts().await?, site.client.hosts().await?.len()), (0, 0));
    finishes_under_a_new_service(site).await
}

pub(crate) async fn a_killed_service_leaves_no_orphan_and_no_step_runs_twice(site: &Site) -> Verdict {
    let mut service = site.serve().await?;
    site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;
    service.process.kill().await?;
    // The step prints as it ends, with nobody left to read that.
    site.release()?;
    until("the host has ended", async || Ok(site.running_hosts().await? == 0)).await?;
    assert_eq!(site.traced("exit"), ["shop"]);
    finishes_under_a_new_service(site).await
}

async fn finishes_under_a_new_service(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    site.client.handle(SLOW, "a").result().await?;
    assert_eq!((site.traced("begin").len(), site.traced("finish").len()), (1, 1));
    Ok(())
}

pub(crate) async fn an_orphan_that_hangs_ends_itself(site: &Site) -> Verdict {
    site.configure(&application("shop", "", "stop_timeout = '200ms'"))?;
    let mut service = site.serve().await?;
    site.client.start(HANG, "a", ()).await?;
    site.traces("hanging", 1).await?;
    service.process.kill().await?;
    until("the host has ended", async || Ok(!is_running(site.pids()[0]).await?)).await
}

pub(crate) async fn a_host_that_hangs_on_a_command_leads_to_the_error_log(site: &Site) -> Verdict {
    site.configure(&application("shop", "", "command_timeout = '100ms'\nstop_timeout = '200ms'"))?;
    let mut service = site.serve().await?;
    site.client.start(HANG, "a", ()).await?;
    site.traces("hanging", 1).await?;
    let failure = site.client.suspend("a").await.expect_err("the host cannot answer").to_string();
    assert!(failure.contains("did not answer within 100ms") && failure.contains("5 attempts"), "{failure}");
    let errors: Vec<_> = site.client.command_errors().try_collect().await?;
    assert_eq!(
        Vec::from_iter(errors.iter().map(|error| (error.command, error.code.as_str(), error.attempts))),
        [(CommandKind::Suspend, "timeout", 5)]
    );

    service.signal(Signal::TERM)?;
    assert!(service.process.wait().await?.success());
    assert_eq!((site.running_hosts().await?, site.client.describe("a").await?.holder), (0, None));
    Ok(())
}

pub(crate) async fn a_hosts_output_is_logged_under_its_name_as_plain_text(site: &Site) -> Verdict {
    site.configure(&application("mail", "", "environment = { GREETING = 'good day' }"))?;
    let service = site.serve().await?;
    site.client.start(LETTER, "a", ()).await?;
    service.logs("[mail] hello \u{fffd}[2Jfrom mail").await?;
    service.logs("[mail] greeting: good day").await
}

pub(crate) async fn only_its_user_can_reach_a_hosts_socket(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    site.client.start(LETTER, "a", ()).await?.result().await?;
    assert_eq!(site.traced("mode"), ["700"]);
    Ok(())
}

pub(crate) async fn a_crash_loop_backs_off_and_is_shown(site: &Site) -> Verdict {
    site.configure(&application("mail", "crash", ""))?;
    let service = site.serve().await?;
    let began = Instant::now();
    let letter = site.client.start(LETTER, "a", ()).await?;
    site.traces("launch", 5).await?;
    assert!(began.elapsed() >= millis(200 + 400 + 800));
    assert!(site.dormouse(&["show", "a", "--json"]).await?.contains("`mail` fails to start"));
    let hosts = site.command(&["hosts", "--store", &site.url]).output().await?;
    assert!(String::from_utf8(hosts.stderr)?.contains("exit status: 3"));
    service.logs("[mail] it is broken").await?;

    site.configure(&application("mail", "", ""))?;
    service.signal(Signal::HUP)?;
    letter.result().await?;
    until("the problem has gone", async || Ok(site.client.store().query().activation_problems().await?.is_empty()))
        .await
}

pub(crate) async fn a_missing_program_is_reported_and_stops_no_other(site: &Site) -> Verdict {
    let missing = "[[application]]\nname = 'mail'\ncommand = './nowhere'\nworkflows = ['letter']\n";
    site.configure(&(application("shop", "", "") + missing))?;
    let _service = site.serve().await?;
    site.client.start(LETTER, "a", ()).await?;
    site.explains("a", "nowhere: No such file").await?;
    Ok(site.client.start(NAP, "b", 0).await?.result().await?)
}

pub(crate) async fn an_address_that_is_not_configured_is_reported_and_never_run(site: &Site) -> Verdict {
    let _service = site.serve().await?;
    // An application's name that would start a host, were it taken for a command.
    let address = Address::new("default", format!("{} be-a-host shop", crate::site::this_program().display()), "stray");
    site.client.store().instances().offer(vec![Offer { workflow: WorkflowKey::new("stray", 1), address }]).await?;
    site.client.start(Workflow::<(), ()>::new("stray"), "a", ()).await?;
    site.explains("a", "configuration has no such application").await?;
    site.client.start(LETTER, "b", ()).await?.result().await?;
    assert_eq!(site.launches(), ["mail"]);
    Ok(())
}

pub(crate) async fn a_workflow_that_its_host_lacks_is_reported_and_starts_no_loop(site: &Site) -> Verdict {
    site.configure(&application("mail", "", "").replace("'letter'", "'letter', { name = 'letter', version = 2 }"))?;
    let _service = site.serve().await?;
    site.client.start(Workflow::<(), ()>::versioned("letter", 2), "a", ()).await?;
    site.explains("a", "does not offer `letter v2`").await?;
    // A host exits after 20 ms here, so on a busy machine the service may need more than one launch to see its offers.
    let launch_count = site.launches().len();
    site.rests("a", Status::Executing).await?;
    site.client.start(LETTER, "b", ()).await?;
    site.rests("b", Status::Succeeded).await?;
    assert_eq!(site.launches()[launch_count..], ["mail"]);
    Ok(())
}

pub(crate) async fn a_host_on_another_store_is_refused(site: &Site) -> Verdict {
    site.configure(&application("mail", "astray", ""))?;
    let service = site.serve().await?;
    site.client.start(LETTER, "a", ()).await?;
    site.explains("a", "fails to start").await?;
    service.logs("open the one that the variable DORMOUSE_STORE names").await
}

pub(crate) async fn a_program_that_starts_no_host_is_killed(site: &Site) -> Verdict {
    site.configure(&application("mail", "stall", "start_timeout = '500ms'"))?;
    let mut service = site.serve().await?;
    site.client.start(LETTER, "a", ()).await?;
    site.explains("a", "did not start a host within 500ms").await?;
    service.signal(Signal::TERM)?;
    service.process.wait().await?;
    assert_eq!(site.running_hosts().await?, 0);
    Ok(())
}

pub(crate) async fn a_frozen_host_is_replaced(site: &Site) -> Verdict {
    site.configure(&application("shop", "short-lease", "stop_timeout = '200ms'"))?;
    let service = site.serve().await?;
    let slow = site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;
    send(site.pids()[0], Signal::STOP)?;
    site.release()?;
    slow.result().await?;
    assert!(!is_running(site.pids()[0]).await?);
    service.logs("its host hung, and was killed").await
}

pub(crate) async fn what_a_crashed_host_started_is_killed_with_it(site: &Site) -> Verdict {
    site.configure(&application("shop", "spawn", ""))?;
    let _service = site.serve().await?;
    site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;
    send(site.pids()[0], Signal::KILL)?;
    site.release()?;
    site.rests("a", Status::Succeeded).await?;
    for spawned in site.traced("spawned") {
        until("what a host started has ended", async || Ok(!is_running(spawned.parse()?).await?)).await?;
    }
    assert_eq!(site.traced("spawned").len(), 2);
    Ok(())
}

pub(crate) async fn a_host_that_stops_as_it_starts_is_backed_off(site: &Site) -> Verdict {
    site.configure(&application("mail", "quit", "always_on = true"))?;
    let began = Instant::now();
    let service = site.serve().await?;
    site.traces("launch", 5).await?;
    assert!(began.elapsed() >= millis(200 + 400 + 800));
    service.logs("its host stopped unasked").await
}

pub(crate) async fn a_program_that_never_calls_run_still_gives_way(site: &Site) -> Verdict {
    site.configure(&application("mail", "deaf", "stop_timeout = '2s'"))?;
    let _service = site.serve().await?;
    for id in ["a", "b"] {
        site.client.start(LETTER, id, ()).await?;
        site.rests(id, Status::Succeeded).await?;
    }
    assert_eq!(site.launches(), ["mail", "mail"]);
    Ok(())
}
