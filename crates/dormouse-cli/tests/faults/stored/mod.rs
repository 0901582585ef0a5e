//! Stores that earlier releases wrote, with instances in every state. Every later release must open and finish them.
//!
//! `scripts/store-fixture` writes those of this version. Once it is released, they are never written again.

pub(crate) mod programs;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use dormouse::store::ManualClock;
use dormouse::{Field, Schedule, Timestamp, Trigger};
use programs::{CASE, Era, GO, NEWS, REACT};

use crate::rig::*;

cases![a_store_that_an_earlier_release_wrote_is_opened_and_finished];

/// Each instance's id, its input, its status when it was stored, and how it must end.
pub(crate) const INSTANCES: &[(&str, &str, Status, &str)] = &[
    ("succeeded", "done", Status::Succeeded, "old-first  old-last"),
    ("failed", "fail", Status::Failed, "failed: declined"),
    ("cancelled", "timer", Status::Cancelled, "cancelled: no stock"),
    ("terminated", "timer", Status::Terminated, "terminated: fraud"),
    ("timer", "timer", Status::Idle, "old-first woke new-last"),
    ("half-signalled", "signals", Status::Idle, "old-first <early><late> new-last"),
    ("subscribed", "event", Status::Idle, "old-first <published> new-last"),
    ("parent", "child", Status::Idle, "old-first old-first woke new-last new-last"),
    ("retrying", "retry", Status::Idle, "old-first new-try new-last"),
    ("queued", "queued", Status::Idle, "old-first new-call new-last"),
    ("large", "large", Status::Idle, "old-first 6005 new-last"),
    ("looping", "loop", Status::Idle, "failed: <late>"),
    ("cancel-queued", "timer", Status::Idle, "cancelled: too late"),
    ("stuck", "stuck", Status::Suspended, "old-first new-try new-last"),
    ("compensating", "saga", Status::Suspended, "failed: old-second"),
    ("held-back", "signals", Status::Suspended, "old-first <early><late> new-last"),
    ("crashed", "running", Status::Executing, "old-first new-run new-last"),
    ("unclaimed", "event", Status::Executing, "new-first <kept> new-last"),
];

/// What only comes to be, or is only found, as the store is finished.
const OTHERS: [(&str, &str); 3] = [
    ("child", "old-first woke new-last"),
    ("from-intake", "new-first  new-last"),
    ("monthly@2027-01-15T01:30:00Z", "new-first  new-last"),
];

pub(crate) fn clock_after(day: u64) -> ManualClock {
    ManualClock::new("2027-01-01T00:00:00Z".parse::<Timestamp>().expect("it is a time") + days(day))
}

pub(crate) async fn write(site: &Site) -> Verdict {
    let store = site.open_on(&clock_after(0)).await?;
    let (host, client) = (Era::new("old").host(&store, days(1)).await?, Client::new(&store));
    let rests = async |id: &str, status, step: &str| {
        until(&format!("{id} is {status}"), async || {
            let Ok(found) = client.describe(id).await else { return Ok(false) };
            Ok(found.summary.status == status && (step.is_empty() || found.summary.step.as_deref() == Some(step)))
        })
        .await
    };
    client.step_queues().set_concurrency("psp", Some(2)).await?;
    client.step_queues().pause("psp").await?;
    let start = async |&(id, input, ..): &(&str, &str, Status, &str)| {
        let input = input.to_owned() + &if id == "large" { " noise".repeat(1000) } else { String::new() };
        client.start(CASE, id, input).attribute("tier", "gold").attribute("length", id.len() as i64).await
    };
    let (unclaimed, claimed) = INSTANCES.split_last().context("there are instances")?;
    for instance @ &(id, input, status, _) in claimed {
        start(instance).await?;
        match input {
            "timer" | "signals" => rests(id, Status::Idle, "").await?,
            "running" => rests(id, status, "run").await?,
            _ => rests(id, status, "").await?,
        }
    }
    rests("child", Status::Idle, "").await?;
    client.cancel("cancelled").reason("no stock").await?;
    client.terminate("terminated").reason("fraud").await?;
    client.suspend("held-back").reason("audit").await?;
    for id in ["half-signalled", "held-back"] {
        client.signal(id, GO, "<early>".into()).key("early").await?;
    }
    for &(id, _, status, _) in claimed.iter().filter(|(id, ..)| *id != "crashed") {
        rests(id, status, "").await?;
        host.unload(id).await?;
    }
    host.unload("child").await?;
    // Closing the store under the host is a crash, as far as the store can tell.
    site.close().await;

    let client = Client::new(&site.open_on(&clock_after(0)).await?);
    client.start(CASE, unclaimed.0, unclaimed.1.into()).attribute("tier", "gold").await?;
    client.publish(NEWS, unclaimed.0, "<kept>".into()).keep(days(60)).await?;
    client.cancel("cancel-queued").reason("too late").queue().await?;
    let monthly = Trigger::cron("30 2 15 * *", "Europe/Berlin")?;
    client.schedules().set(Schedule::new("monthly", monthly, CASE, "done".into())).await?;
    client.schedules().set(Schedule::new("paused", Trigger::every(days(1))?, CASE, "done".into())).await?;
    client.schedules().pause("paused").await?;
    client.schedules().set(Schedule::on_event("react", NEWS, REACT)).await?;
    client.store().instances().set_retention(Some(days(365))).await?;
    site.close().await;
    let row = r#"(instance, workflow, input) VALUES ('from-intake', 'case', '"done"')"#;
    site.run(&format!("INSERT INTO {}intake {row}", site.prefix())).await
}

/// Gives every instance what it waits for, and goes on past whatever is refused.
pub(crate) async fn release(client: &Client) -> Vec<ClientError> {
    // The first is a repeat, which the stored key must drop.
    let mut results = vec![client.signal("held-back", GO, "<again>".into()).key("early").await.map(drop)];
    results.push(client.signal("half-signalled", GO, "<early>".into()).idempotency_key("early").await);
    for id in ["half-signalled", "held-back", "looping"] {
        results.push(client.signal(id, GO, "<late>".into()).await.map(drop));
    }
    for id in ["stuck", "compensating", "held-back"] {
        results.push(client.resume(id).queue().await);
    }
    results.push(client.publish(NEWS, "subscribed", "<published>".into()).await);
    results.push(client.step_queues().resume("psp").await.map(drop));
    results.into_iter().filter_map(Result::err).collect()
}

/// How an instance has ended, in the words of [`INSTANCES`], if it has.
pub(crate) async fn ending(client: &Client, id: &str) -> Result<Option<String>, ClientError> {
    if !client.describe(id).await?.summary.status.is_completed() {
        return Ok(None);
    }
    Ok(Some(match client.handle(CASE, id).result().await {
        Ok(output) => output,
        Err(ClientError::Failed { error, .. }) => format!("failed: {error}"),
        Err(ClientError::Cancelled { reason, .. }) => format!("cancelled: {}", reason.unwrap_or_default()),
        Err(ClientError::Terminated { reason, .. }) => format!("terminated: {}", reason.unwrap_or_default()),
        Err(error) => return Err(error),
    }))
}

async fn finish(site: &Site) -> Verdict {
    let clock = clock_after(2);
    let (store, era) = (site.open_on(&clock).await?, Era::new("new"));
    let client = Client::new(&store);
    for &(id, _, status, _) in INSTANCES {
        assert_eq!(client.describe(id).await?.summary.status, status, "{id}");
        ensure!(!client.history(id).try_collect::<Vec<_>>().await?.is_empty(), "{id} has no history");
    }
    let gold = Filter::default().attribute("tier=gold".parse()?);
    assert_eq!(client.count_by(&gold, &[Field::Status]).await?.len(), 7, "there is one in every status");
    assert_eq!(store.instances().retention().await?, Some(days(365)));
    let queue = client.step_queues().list().try_next().await?.context("the queue is gone")?;
    assert_eq!((queue.is_paused, queue.limits.concurrency, queue.waiting), (true, Some(2), 1));

    let refusals = release(&client).await;
    ensure!(refusals.is_empty(), "{refusals:?}");
    let _host = era.host(&store, days(365)).await?;
    until("the queued cancel was carried out", async || Ok(ending(&client, "cancel-queued").await?.is_some())).await?;
    clock.advance(days(20));
    for (id, expected) in INSTANCES.iter().map(|&(id, .., expected)| (id, expected)).chain(OTHERS) {
        until(&format!("{id} ended"), async || {
            clock.advance(secs(1));
            Ok(ending(&client, id).await.is_ok_and(|ending| ending.is_some()))
        })
        .await?;
        assert_eq!(ending(&client, id).await?.as_deref(), Some(expected), "{id}");
    }
    let (rounds, others): (Vec<_>, _) = era.undone().into_iter().partition(|undone| undone.starts_with("looping"));
    assert_eq!(rounds, Vec::from_iter((1..=30).rev().map(|round| format!("looping old-round{round}"))));
    assert_eq!(others, ["compensating old-first"]);
    let reaction = client.list(Filter::default().workflow(REACT.name())).try_next().await?.context("no reaction")?;
    assert_eq!(client.handle(REACT, reaction.id).result().await?, "<published>");
    assert_eq!(client.count(&Filter::default()).await?, (INSTANCES.len() + OTHERS.len() + 1) as u64);
    Ok(())
}

/// Copies the closed store into a file.
pub(crate) async fn dump(site: &Site, file: &Path) -> Verdict {
    if site.backend == Backend::Sqlite {
        return Ok(fs::copy(&site.url, file).map(drop)?);
    }
    let mut dump = Command::new("pg_dump");
    dump.args(["--schema=dormouse", "--no-owner", "--no-privileges", "--inserts", &site.url]);
    let sql = exits(0, dump).await?;
    // What is left out is for `psql`, or for one version of the server.
    let is_portable = |line: &&str| !line.is_empty() && !["--", "\\", "SET "].iter().any(|it| line.starts_with(it));
    Ok(fs::write(file, String::from_iter(sql.lines().filter(is_portable).flat_map(|line| [line, "\n"])))?)
}

/// Replaces the store with what [`dump`] wrote.
pub(crate) async fn restore(site: &Site, file: &Path) -> Verdict {
    site.close().await;
    if site.backend == Backend::Sqlite {
        fs::remove_dir_all(site.disk.path())?;
        fs::create_dir(site.disk.path())?;
        return Ok(fs::write(&site.url, fs::read(file)?)?);
    }
    let fresh = "SET check_function_bodies = off; DROP SCHEMA IF EXISTS dormouse CASCADE;";
    site.run(&format!("{fresh}{}", fs::read_to_string(file)?)).await
}

async fn a_store_that_an_earlier_release_wrote_is_opened_and_finished(site: &Site) -> Verdict {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults/stored/releases");
    let kind = if site.backend == Backend::Sqlite { "sqlite" } else { "sql" };
    if std::env::var_os("DORMOUSE_WRITE_FIXTURE").is_some() {
        write(site).await?;
        dump(site, &releases.join(format!("{}.{kind}", env!("CARGO_PKG_VERSION")))).await?;
    }
    let files: Vec<PathBuf> = fs::read_dir(releases)?.map(|file| Ok(file?.path())).collect::<Verdict<_>>()?;
    let files = Vec::from_iter(files.iter().filter(|file| file.extension().is_some_and(|found| found == kind)));
    ensure!(!files.is_empty(), "there is no stored fixture");
    for file in files {
        restore(site, file).await?;
        finish(site).await.with_context(|| file.display().to_string())?;
    }
    Ok(())
}
