//! The task that fires schedules, calls instances that wait in step queues, and spreads workflows' events.

use std::sync::Arc;

use tokio::sync::Notify;

use super::Shared;
use crate::backend::{Entry, Scan};
use crate::rules::chores::{Chore, Subject};
use crate::rules::keys::{self, Shared as Kind};
use crate::rules::schedules;
use crate::{Result, StoreError, Timestamp};

const AT_ONCE: usize = 128;

pub(super) async fn run(shared: Arc<Shared>) {
    let spreading = Notify::new();
    // A long way to many subscribers holds up no schedule or queue.
    let spread = async {
        loop {
            spreading.notified().await;
            if let Err(error) = shared.spread_events().await {
                tracing::debug!(%error, "cannot spread events; the next look will try again");
            }
        }
    };
    let chores = async {
        loop {
            shared.chore_alarm.ring(&shared).await;
            spreading.notify_one();
            if let Err(error) = shared.do_chores().await {
                tracing::debug!(%error, "cannot do the store's chores; the next look will try again");
            }
        }
    };
    tokio::join!(spread, chores);
}

impl Shared {
    pub(super) async fn next_chore(&self) -> Result<Option<Timestamp>> {
        if !self.backend.scan(&Scan::page(keys::shared(Kind::Spreading).all(), 1)).await?.is_empty() {
            return Ok(Some(Timestamp::MIN));
        }
        let first = self.read_matching(keys::shared(Kind::Chore).all(), 1, |entry| self.decode_timer(entry)).await?;
        Ok(first.first().map(|chore| chore.at))
    }

    /// The key repeats the value, so a corrupt value loses nothing.
    pub(super) fn decode_timer(&self, entry: &Entry) -> Option<Chore> {
        match self.decode_or_report(entry) {
            Err(StoreError::Damaged(_)) => Chore::parse_key(&entry.key),
            decoded => decoded.ok(),
        }
    }

    /// The first chores up to a time that are this handle's to do.
    async fn first_chores(&self, until: Timestamp) -> Result<Vec<Chore>> {
        // A host of one instance would start instances that it does not run.
        let may_fire = self.sessions.all().iter().any(|session| session.registration.only.is_none());
        let convert = |entry: &Entry| self.decode_timer(entry).filter(|it| may_fire || it.subject != Subject::Schedule);
        self.read_matching(keys::shared(Kind::Chore).up_to(until), AT_ONCE, convert).await
    }

    async fn do_chores(&self) -> Result<()> {
        let now = self.clock.now();
        let mut chores = self.first_chores(now + self.options.detection_period).await?;
        let otherwise = if chores.len() < AT_ONCE { Timestamp::MAX } else { Timestamp::MIN };
        let next = chores.extract_if(.., |chore| chore.at > now).map(|chore| chore.at).min().unwrap_or(otherwise);

        let (schedule_timers, queue_timers): (Vec<_>, _) =
            chores.into_iter().partition(|chore| chore.subject == Subject::Schedule);
        let catalogue = if schedule_timers.is_empty() { Vec::new() } else { self.catalogue().await? };
        let fired = self.commit_available(0, schedule_timers, move |draft, timers| {
            timers.iter().for_each(|timer| schedules::run(draft, timer, &catalogue));
        });
        let called = futures::future::try_join_all(queue_timers.into_iter().map(|timer| self.call(timer)));
        let (fired, called) = futures::future::try_join(fired, called).await?;
        // What was skipped is still due, and waits for the next detection period.
        if next == Timestamp::MIN && (!fired.skipped.is_empty() || called.contains(&false)) {
            return Ok(());
        }
        // Only now, or a store that refuses commits would be asked again without a pause.
        self.chore_alarm.set(next);
        Ok(())
    }
}
