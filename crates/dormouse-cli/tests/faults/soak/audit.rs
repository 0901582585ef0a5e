//! Holds the store against the evidence that the workflows and the client left outside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::RangeInclusive;

use dormouse::Timestamp;

use super::roles::id;
use super::shop::{Attempts, Fate, ORDER, SHIP, TICK, TICK_PERIOD};
use crate::rig::*;

#[derive(Debug)]
#[expect(dead_code, reason = "it is printed")]
pub(crate) struct Findings {
    orders: u64,
    instances: u64,
    pub(super) interrupted_steps: usize,
}

/// An event is spread a moment after the workflow that published it has ended.
pub(super) async fn receipts_are_started(client: &Client) -> Verdict<bool> {
    let succeeded = |name| Filter::default().workflow(name).status([Status::Succeeded]);
    Ok(client.count(&succeeded("receipt")).await? >= client.count(&succeeded(SHIP.name())).await?)
}

pub(super) async fn audit(
    site: &Site,
    client: &Client,
    orders: u64,
    ticks: RangeInclusive<Timestamp>,
) -> Verdict<Findings> {
    let effects = site.column("SELECT effect FROM effects").await?;
    let mut left = BTreeSet::new();
    for effect in effects {
        ensure!(left.insert(effect.clone()), "`{effect}` took effect twice");
    }
    let log = fs::read_to_string(site.path("runs"))?;
    let mut runs = BTreeMap::<&str, BTreeSet<u64>>::new();
    for (step, attempt) in log.lines().filter_map(|line| line.rsplit_once(' ')) {
        ensure!(runs.entry(step).or_default().insert(attempt.parse()?), "attempt {attempt} of `{step}` ran twice");
    }

    ensure!(client.count(&Filter::default().workflow(ORDER.name())).await? == orders, "there are not {orders} orders");
    for order in 0..orders {
        let (id, fate) = (id(order), Fate::of(order));
        let attempts: Attempts = match (fate, client.handle(ORDER, id.as_str()).result().await) {
            (Fate::Succeeds, Ok(attempts)) => attempts,
            (Fate::Fails, Err(ClientError::Failed { error, .. })) => error.data().context(error.to_string())?,
            (Fate::IsCancelled, Err(ClientError::Cancelled { .. })) => Attempts::new(),
            (_, result) => bail!("{id}, which {fate:?}, ended with {result:?}"),
        };
        for (step, recorded) in attempts {
            let last = runs.get(step.as_str()).and_then(BTreeSet::last);
            ensure!(last == Some(&recorded), "attempt {recorded} of `{step}` was recorded, but the last was {last:?}");
        }
        let all = ["debit", "book", "refund", "mail", "ship", "receipt"];
        let had = Vec::from_iter(all.into_iter().filter(|what| left.remove(&format!("{id} {what}"))));
        let is_released = runs.contains_key(format!("{id} release").as_str());
        let is_right = match fate {
            Fate::Succeeds => had == ["debit", "book", "mail", "ship", "receipt"] && !is_released,
            Fate::Fails => had == ["debit", "refund", "mail", "ship", "receipt"] && is_released,
            // It got as far as it got. A child that is cancelled can have shipped, and published nothing.
            Fate::IsCancelled => {
                had.is_empty()
                    || ["debit", "refund", "ship", "receipt"].starts_with(&had) && had.len() > 1 && is_released
            }
        };
        ensure!(is_right, "{id}, which {fate:?}, had the effects {had:?}; released: {is_released}");
    }

    let mut fired: Vec<_> = client.list(Filter::default().workflow(TICK.name())).try_collect().await?;
    fired.sort_by_key(|tick| tick.id.scheduled_for());
    let due = std::iter::successors(Some(*ticks.start()), |at| Some(*at + TICK_PERIOD).filter(|at| at <= ticks.end()));
    ensure!(fired.iter().map(|tick| tick.id.scheduled_for()).eq(due.map(Some)), "the firings have gaps: {fired:?}");
    for tick in fired {
        ensure!(left.remove(&format!("{} tick", tick.id)), "{} had no effect", tick.id);
    }
    ensure!(left.is_empty(), "nothing accounts for {left:?}");

    ensure!(!site.path("breaches").exists(), "{}", fs::read_to_string(site.path("breaches"))?);
    let queue = client.step_queues().list().try_next().await?.context("the queue was never used")?;
    ensure!((queue.running, queue.waiting) == (0, 0), "slots have leaked: {queue:?}");
    let stranded: Vec<_> = client.command_queue().try_collect().await?;
    ensure!(stranded.is_empty(), "commands are left over: {stranded:?}");
    if site.backend == Backend::Sqlite {
        assert_eq!(site.column("PRAGMA integrity_check").await?, ["ok"]);
    }
    let interrupted_steps = runs.values().filter(|attempts| attempts.last() > Some(&1)).count();
    Ok(Findings { orders, instances: client.count(&Filter::default()).await?, interrupted_steps })
}
