//! Large stores. Times here are only compared with each other, in one run, so a slow machine changes no verdict.

use std::time::{Duration, Instant};

use dormouse::postgres::sqlx::{Connection, Executor, PgConnection};
use dormouse::store::{Address, Claim, Offer, Outcome, Payload, Registration, Save, Update, WorkflowKey};
use dormouse::{Field, Retry};

use crate::rig::*;

cases![a_million_completed_instances_hide_no_suspended_one_and_stall_no_writer];
cases![ON_A_SERVER: claims_stay_quick_while_vacuum_is_held_back];

/// It is suspended if its input says so.
const JOB: Workflow<bool, ()> = Workflow::new("job");

async fn host(store: &Store) -> Verdict<Host> {
    let job = |ctx: Ctx<()>, fails: bool| {
        ctx.step("work", move |_| async move { if fails { Err(Error::new("down")) } else { Ok(()) } })
            .retry(Retry::attempts(1))
    };
    Ok(Host::builder(store, ()).lease(days(1)).register(JOB, job).start().await?)
}

/// A busy machine only ever adds time, so the best of several is the fair measure.
async fn timed<T>(best: &mut Duration, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let result = work.await;
    *best = began.elapsed().min(*best);
    result
}

async fn a_million_completed_instances_hide_no_suspended_one_and_stall_no_writer(site: &Site) -> Verdict {
    let host = host(&site.open().await?).await?;
    let client = host.client();
    for number in 0..100 {
        ensure!(client.start(JOB, format!("stuck-{number}"), true).await?.result().await.is_err());
    }
    // Statistics from now on say that every instance is suspended.
    site.run("ANALYZE").await?;
    // To run a million would take minutes, and nothing below reads more of them than these columns. They are the newest,
    // so a search from the top that used no index would meet them all first.
    let (table, succeeded) = (format!("{}instances", site.prefix()), Status::Succeeded.code());
    site.run(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1000001 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2000000)
         INSERT INTO {table} (key, revision, id, workflow, version, status, site, application, updated_at, detail)
         SELECT n + (SELECT max(key) FROM {table}), 1, 'done-' || n, 'old', 1, {succeeded}, 's', 'a', 0, '' FROM numbers"
    ))
    .await?;

    let operator = Client::new(&site.open().await?);
    let groups = operator.count_by(&Filter::default(), &[Field::Status]).await?;
    assert_eq!(Vec::from_iter(groups.iter().map(|group| group.count)), [1_000_000, 100]);
    let (mut search, mut scan, mut write, mut written) = (Duration::MAX, Duration::MAX, Duration::MAX, 0);
    let mut overtaken = false;
    for _ in 0..3 {
        let suspended = operator.list(Filter::default().status([Status::Suspended])).try_collect::<Vec<_>>();
        assert_eq!(timed(&mut search, suspended).await?.len(), 100);
        let (everything, before) = (Filter::default().workflow("old"), written);
        let writing = async {
            loop {
                let run = async {
                    client.start(JOB, format!("new-{written}-{}", fastrand::u64(..)), false).await?.result().await
                };
                timed(&mut write, run).await?;
                written += 1;
            }
        };
        tokio::select! {
            groups = timed(&mut scan, client.count_by(&everything, &[Field::Step, Field::Error])) => {
                assert_eq!(groups?[0].count, 1_000_000);
            }
            failed = writing => return failed,
        }
        overtaken |= written >= before + 3;
    }
    ensure!(search * 10 < scan, "the suspended ones took {search:?} to find, and all {scan:?} to read");
    ensure!(overtaken, "only {written} workflows ran, in {write:?} at best, during counts of {scan:?}");
    Ok(())
}

async fn claims_stay_quick_while_vacuum_is_held_back(site: &Site) -> Verdict {
    const INSTANCES: usize = 50_000;
    let worn = site.open().await?;
    let mut report = PgConnection::connect(&site.url).await?;
    report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM dormouse.instances").await?;
    worn.instances().set_retention(Some(millis(1))).await?;
    // A client with no host, so that each instance waits in its lane and is claimed.
    let (host, client) = (host(&worn).await?, Client::new(&worn));
    let started = stream::iter(0..INSTANCES).map(|number| client.start(JOB, format!("n{number}"), false).into_future());
    started.buffer_unordered(512).try_for_each(async |_| Ok(())).await?;
    // Retention deletes only what has ended, and these end in no other way than success.
    let mut left = INSTANCES as u64;
    while left > 0 {
        let before = left;
        until("more had ended and been deleted", async || {
            tokio::time::sleep(secs(1)).await;
            left = client.count(&Filter::default()).await?;
            Ok(left < before)
        })
        .await?;
    }
    host.shutdown(secs(1)).await;
    worn.instances().set_retention(None).await?;

    let fresh = dormouse::open(url::Url::parse_with_params(&site.url, [("schema", "fresh")])?.as_str()).await?;
    let mut stores = Vec::new();
    for store in [fresh, worn] {
        let offer = Offer { workflow: WorkflowKey::new(JOB.name(), 1), address: Address::new("default", "a", "job") };
        stores.push((store.instances().register(Registration::new(vec![offer], drop)).await?, store, Duration::MAX));
    }
    for number in 0..100 {
        for (owner, store, best) in &mut stores {
            Client::new(store).start(JOB, format!("last-{number}"), false).await?;
            let claimed = timed(best, store.instances().try_load_runnable(Claim::new(owner.id(), 100))).await?;
            let [loaded] = &claimed[..] else { bail!("{} were claimed", claimed.len()) };
            let mut update = Update::default();
            update.outcome = Some(Outcome::Succeeded(Payload::null()));
            store.instances().save(Save::new(loaded.lock, update)).await?;
        }
    }
    let (fresh, worn) = (stores[0].2, stores[1].2);
    eprintln!("a claim takes {fresh:?} on a fresh store, and {worn:?} on the worn one");
    ensure!(worn <= fresh * 3, "a claim takes {worn:?}, and on a fresh store {fresh:?}");
    Ok(())
}
