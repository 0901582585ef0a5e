//! Taking up runnable instances.

use std::sync::Arc;
use std::time::Duration;

use dormouse_store::{Claim, Loaded, StoreError};
use tokio::sync::{OwnedRwLockWriteGuard, OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Pass, Session};
use crate::engine::Runner;

/// Instances in one claim. Hosts take turns at a backlog in pieces of this size.
const CLAIM: usize = 128;
/// The longest that other work is held up while the floor is cleared for a suspect, and again while it runs.
const SOLITUDE: Duration = Duration::from_secs(3);

/// Claims until `stop`. A claim under way is finished, so that nothing is left locked and not running.
pub(super) async fn run(session: &Arc<Session>, stop: &CancellationToken) -> Result<(), StoreError> {
    // Suspects go first, while there is nobody to wait for.
    let mut suspects = Suspects { session, stop, crowded_until: None };
    let first = suspects.start_first().await?;
    // A host is often started for work that is already there.
    session.events.runnable.notify_one();
    tokio::try_join!(ordinary(session, stop), suspects.run(first)).map(drop)
}

async fn ordinary(session: &Arc<Session>, stop: &CancellationToken) -> Result<(), StoreError> {
    while stop.run_until_cancelled(session.events.runnable.notified()).await.is_some() {
        let Some(mut room) = make_room(session, CLAIM, stop).await else { break };
        // Nothing is claimed while a suspect runs, or a crash would be blamed on it too.
        let Some(_pass) = stop.run_until_cancelled(session.host.floor.enter()).await else { break };
        let claimed = claim(session, room.num_permits(), false).await?;
        // There is likely to be more, so the store's word for it is not waited for, unless claims are outrunning the work.
        if claimed.len() == room.num_permits() && session.residents() < 8 * CLAIM {
            session.events.runnable.notify_one();
        }
        for loaded in claimed {
            spawn(session, room.split(1).expect("no more is loaded than was asked for"), None, loaded);
        }
        session.host.has_claimed.store(true, std::sync::atomic::Ordering::Relaxed);
    }
    Ok(())
}

struct Suspects<'a> {
    session: &'a Arc<Session>,
    stop: &'a CancellationToken,
    /// After the floor could not be cleared, it is not tried again for a while, so that long steps stall nobody.
    crowded_until: Option<Instant>,
}

/// A suspect's turn: the floor, if it could be had, and the end of the suspicion.
type Turn = (Option<OwnedRwLockWriteGuard<()>>, oneshot::Receiver<()>);

impl Suspects<'_> {
    async fn run(&mut self, mut turn: Option<Turn>) -> Result<(), StoreError> {
        loop {
            let next_is_due = async {
                if let Some((floor, mut cleared)) = turn {
                    let is_cleared = tokio::time::timeout(SOLITUDE, &mut cleared).await.is_ok();
                    drop(floor);
                    // However long it takes, two suspects never run together.
                    if !is_cleared {
                        let _ = cleared.await;
                    }
                }
                self.session.events.suspect.notified().await;
            };
            if self.stop.run_until_cancelled(next_is_due).await.is_none() {
                return Ok(());
            }
            turn = self.start_next().await?;
        }
    }

    /// There is seldom one, so nothing is held up until one has been found.
    async fn start_first(&mut self) -> Result<Option<Turn>, StoreError> {
        let Some(loaded) = claim(self.session, 1, true).await?.pop() else { return Ok(None) };
        let Some(room) = make_room(self.session, 1, self.stop).await else { return Ok(None) };
        let floor = self.clear_floor().await;
        Ok(Some(self.begin_turn(room, floor, loaded)))
    }

    /// It is claimed only once the floor is clear, or a crash meanwhile would be blamed on it too.
    async fn start_next(&mut self) -> Result<Option<Turn>, StoreError> {
        let Some(room) = make_room(self.session, 1, self.stop).await else { return Ok(None) };
        let floor = self.clear_floor().await;
        Ok(claim(self.session, 1, true).await?.pop().map(|loaded| self.begin_turn(room, floor, loaded)))
    }

    async fn clear_floor(&mut self) -> Option<OwnedRwLockWriteGuard<()>> {
        if self.crowded_until.is_some_and(|until| Instant::now() < until) {
            return None;
        }
        let floor = self.session.host.floor.clear(SOLITUDE).await;
        self.crowded_until = floor.is_none().then(|| Instant::now() + SOLITUDE * 10);
        floor
    }

    fn begin_turn(&self, room: OwnedSemaphorePermit, floor: Option<OwnedRwLockWriteGuard<()>>, loaded: Loaded) -> Turn {
        let (turn, cleared) = oneshot::channel();
        spawn(self.session, room, Some(Pass::Suspect(Some(turn))), loaded);
        (floor, cleared)
    }
}

/// Room for at least one more instance, and at most `most`.
async fn make_room(session: &Session, most: usize, stop: &CancellationToken) -> Option<OwnedSemaphorePermit> {
    let host = &session.host;
    if host.room.available_permits() == 0 {
        (0..most).for_each(|_| host.crowding.notify_one());
    }
    let mut room = stop.run_until_cancelled(host.room.clone().acquire_owned()).await?.ok()?;
    let more = host.room.available_permits().min(most - 1);
    host.room.clone().try_acquire_many_owned(more as u32).into_iter().for_each(|more| room.merge(more));
    Some(room)
}

async fn claim(session: &Session, limit: usize, suspects: bool) -> Result<Vec<Loaded>, StoreError> {
    let mut claim = Claim::new(session.owner, limit);
    claim.suspects = suspects;
    claim.unknown_patches = session.host.unknown_patches.lock().clone();
    session.host.store.instances().try_load_runnable(claim).await
}

fn spawn(session: &Arc<Session>, room: OwnedSemaphorePermit, pass: Option<Pass>, loaded: Loaded) {
    let code = session.host.code(&loaded.workflow).expect("a host claims only what it has offered");
    tokio::spawn(Runner::loaded(session.clone(), session.place(room), pass, loaded, code));
}
