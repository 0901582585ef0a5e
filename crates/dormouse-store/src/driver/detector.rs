//! The detection task: it finds what this handle's owners must hear of.
//!
//! It looks once a detection period, and sooner for a known timer or a hint. Looking alone is correct.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;
use tokio::time::Instant;

use super::sessions::Session;
use super::{Shared, rest_after};
use crate::backend::{Entry, Scan};
use crate::rules::keys::{self, Shared as Kind};
use crate::rules::{Draft, Lane, Nudge};
use crate::{Address, Event, Result, Timestamp};

const NUDGES_AT_ONCE: usize = 1024;

/// When the next look is due.
pub(super) struct Alarm(watch::Sender<Timestamp>);

impl Default for Alarm {
    fn default() -> Self {
        Self(watch::Sender::new(Timestamp::MIN))
    }
}

impl Alarm {
    /// Brings the next look forward to `time`, unless it is due sooner.
    pub(super) fn set(&self, time: Timestamp) {
        self.0.send_if_modified(|due| time < std::mem::replace(due, time.min(*due)));
    }

    /// Waits until a look is due and this handle has an owner, and sets the next for a detection period later.
    pub(super) async fn ring(&self, shared: &Shared) {
        let mut alarm = self.0.subscribe();
        // The due time is on the wall clock, which may step back.
        let mut period = std::pin::pin!(shared.clock.sleep(shared.options.detection_period));
        loop {
            shared.sessions.any().await;
            let due = *alarm.borrow_and_update();
            tokio::select! {
                biased;
                () = shared.clock.sleep_until(due) => break,
                () = &mut period => break,
                _ = alarm.changed() => {}
            }
        }
        self.0.send_replace(shared.clock.now() + shared.options.detection_period);
    }
}

pub(super) async fn run(shared: Arc<Shared>) {
    loop {
        shared.alarm.ring(&shared).await;
        let began = Instant::now();
        if let Err(error) = look(&shared).await {
            tracing::debug!(%error, "cannot look for work; the next look will try again");
        }
        rest_after(began).await;
    }
}

async fn look(shared: &Shared) -> Result<()> {
    let sessions = shared.sessions.all();
    find_runnable(shared, &sessions).await?;
    for session in &sessions {
        deliver_nudges(shared, session).await?;
    }
    for kind in [Kind::Command, Kind::Cascade] {
        if !shared.backend.scan(&Scan::page(keys::shared(kind).all(), 1)).await?.is_empty() {
            sessions.iter().for_each(|session| session.raise(Event::HasCommands));
            break;
        }
    }
    shared.take_intake().await
}

async fn find_runnable(shared: &Shared, sessions: &[Arc<Session>]) -> Result<()> {
    let now = shared.clock.now();
    let lanes = shared.lanes().await?;
    for session in sessions {
        let is_generic = session.registration.activation.is_some();
        let mut family = None;
        if let Some(root) = &session.registration.only
            && lanes.iter().any(|(lane, _)| session.can_load(lane))
        {
            let waiting = shared.waiting_in_family(session, root).await?;
            family = Some(Vec::from_iter(waiting.into_iter().map(|(_, lane, wake_at)| (lane, wake_at))));
        }
        let own_lanes = family.as_ref().unwrap_or(&lanes);
        if !own_lanes.iter().any(|(lane, wake_at)| *wake_at <= now && session.can_load(lane)) {
            session.empty_claim_count.store(0, Relaxed);
        }
        for (lane, wake_at) in own_lanes {
            let can_load = session.can_load(lane);
            if *wake_at > now && (can_load || is_generic) {
                shared.alarm.set(*wake_at);
            } else if can_load && lane.suspect {
                session.raise_once(&session.suspect, Event::HasSuspect);
            } else if can_load {
                session.raise_once(&session.runnable, Event::HasRunnable);
            }
        }
        if is_generic && session.activatable.is_open() && !shared.activatable(&lanes).await?.is_empty() {
            session.raise_once(&session.activatable, Event::HasActivatable);
        }
    }
    Ok(())
}

async fn deliver_nudges(shared: &Shared, session: &Session) -> Result<()> {
    let range = keys::shared(Kind::Nudge).owner(session.owner).all();
    let nudges = shared.backend.scan(&Scan::page(range, NUDGES_AT_ONCE)).await?;
    if nudges.is_empty() {
        return Ok(());
    }
    if nudges.len() == NUDGES_AT_ONCE {
        shared.alarm.set(Timestamp::MIN);
    }
    for entry in &nudges {
        match shared.decode_or_report::<Nudge>(entry) {
            Ok(nudge) => session.raise(nudge.into_event(None)),
            // A notification only says that a row has changed, and the holder's next save learns how.
            Err(_) => {
                let instances = shared.by_keys(keys::get_notified_instance(&entry.key).as_slice()).await?;
                instances.values().for_each(|instance| session.raise(Event::Steered(instance.uid())));
            }
        }
    }
    let delete = |draft: &mut Draft, nudges: &[Entry]| nudges.iter().for_each(|it| draft.delete_entry(it.key.clone()));
    shared.commit_available(0, nudges, delete).await.map(drop)
}

impl Shared {
    pub(super) async fn lanes(&self) -> Result<Vec<(Lane, Timestamp)>> {
        let (now, began) = (self.clock.now(), Instant::now());
        let lanes = self.backend.lanes().await?.into_iter();
        let lanes = Vec::from_iter(lanes.filter_map(|(lane, wake_at)| Some((Lane::decode(&lane)?, wake_at))));
        self.heads.lock().note(&lanes, now, began.elapsed());
        Ok(lanes)
    }

    /// The addresses of the lanes that are due, and that no live host on this machine serves.
    pub(super) async fn activatable(&self, lanes: &[(Lane, Timestamp)]) -> Result<Vec<Address>> {
        let now = self.clock.now();
        let mut due: Vec<_> = lanes.iter().filter(|(_, wake_at)| *wake_at <= now).map(|(lane, _)| lane).collect();
        if !due.is_empty() {
            let hosts = self.live_hosts().await?;
            let here = hosts.iter().filter(|host| host.machine == self.options.machine.as_str());
            due.retain(|lane| !here.clone().any(|host| host.serves(&lane.workflow)));
        }
        let mut addresses = Vec::new();
        for lane in due {
            if lane.address.application.is_empty() {
                // This child was started before its workflow was in the catalogue.
                let offers = self.offers_of(&lane.workflow.name).await?.into_iter();
                addresses.extend(offers.filter(|offer| offer.workflow == lane.workflow).map(|offer| offer.address));
            } else {
                addresses.push(lane.address.clone());
            }
        }
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }
}
