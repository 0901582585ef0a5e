//! Holds what the store says at the end against what was seen from outside.

use std::collections::BTreeMap;

use dormouse::Filter;
use dormouse::store::backend::{Backend, Scan};
use dormouse::store::{Bytes, Target};
use futures::TryStreamExt;

use crate::program::FORK;
use crate::stored::Stored;
use crate::witness::{STAYS_GONE, Seen};
use crate::world::{Verdict, World, ensure};
use crate::{calm, commons, retention};

pub(crate) async fn run(world: &World) -> Verdict {
    let mut stored = BTreeMap::new();
    for summary in world.auditor.list(Filter::default().workflow("order")).try_collect::<Vec<_>>().await? {
        let instance = Stored::read(world, Target::from(&summary)).await?;
        world.count(summary.status.as_str());
        let twin = stored.insert(instance.name.clone(), instance);
        ensure!(twin.is_none(), "a start makes one instance", "{} has a twin", summary.id);
    }
    let (seen, nothing) = (std::mem::take(&mut world.witness().instances), Seen::default());
    for (name, seen) in &seen {
        let found = stored.get(name).map(|instance| instance.details.summary.uid);
        ensure!(seen.deleted != Some(true) || found.is_none(), STAYS_GONE, "{name} is back");
        if let (Some(started), None) = (&seen.started, seen.deleted) {
            let is_kept = found.is_some_and(|uid| started.uid.is_none_or(|started| started == uid));
            let is_expired = world.witness().deletions.is_expired(started);
            ensure!(
                is_kept || is_expired,
                "an acknowledged start is never lost",
                "{name} was {started:?}, and is {found:?}"
            );
        }
    }
    for (name, instance) in &stored {
        let seen_of = |name: &str| seen.get(name).unwrap_or(&nothing);
        instance.check_ending(seen_of(name))?;
        commons::check_events(world, instance)?;
        if let Some(source) = name.strip_suffix(FORK) {
            instance.check_fork(seen_of(name), seen_of(source))?;
            continue;
        }
        instance.check_signals(world, seen_of(name))?;
        instance.check_report(&stored)?;
        instance.check_handlers(world, seen_of(name), &instance.check_steps(world, seen_of(name))?)?;
    }
    commons::check_echoes(world, &stored).await?;
    retention::expire_everything(world).await?;
    // News for a dead host stays until its lease has lapsed.
    calm::patiently(|| check_leftovers(world)).await
}

/// Nothing that belonged to a deleted instance is left. Entries name their instance by its key, made unsigned.
async fn check_leftovers(world: &World) -> Verdict {
    /// Subscriptions to events, the index of unread signals, and their reviews. They lapse within a day.
    const LINGERING: [u8; 3] = [15, 17, 25];
    let everything = Scan::page(Bytes::new()..Bytes::from_static(&[u8::MAX]), usize::MAX);
    let mut entries = world.database.scan(&everything).await?;
    entries.retain(|entry| !LINGERING.contains(&entry.key[0]));
    for key in &world.witness().deleted {
        let bytes = (key.0 as u64 ^ 1 << 63).to_be_bytes();
        let left = entries.iter().find(|entry| entry.key.windows(8).any(|part| part == bytes));
        ensure!(left.is_none(), STAYS_GONE, "{key:?} has left {left:?}");
    }
    Ok(())
}
