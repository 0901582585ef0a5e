//! One registration of a host, and the instances that it holds under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use dormouse_store::{
    AttemptError, CommandLock, Event, FetchedCommand, Owner, OwnerId, Registration, StoreError, Uid, async_trait,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Shared;
use crate::dispatch::Endpoints;
use crate::engine::Mailbox;

/// While less than one part in this many of a host's room is free, each instance that comes in makes an idle one leave.
const SPARE_ROOM: usize = 8;

pub(crate) struct Session {
    pub(crate) host: Arc<Shared>,
    pub(crate) owner: OwnerId,
    pub(super) events: Arc<Events>,
    /// Counts the instances that hold a [`Place`].
    pub(super) places: TaskTracker,
    /// Set when the host cannot tell what it holds.
    pub(super) broken: CancellationToken,
}

/// Where the store's events go.
#[derive(Default)]
pub(super) struct Events {
    pub(super) runnable: Notify,
    pub(super) suspect: Notify,
    pub(super) commands: Notify,
    residents: Mutex<Residents>,
    /// How many events were for an instance that is not resident. It may have been about to be.
    missed: AtomicU64,
}

#[derive(Default)]
struct Residents {
    mailboxes: FxHashMap<Uid, Arc<Mailbox>>,
    /// What every resident is told, those that come later too.
    standing_order: Option<fn(&Mailbox)>,
}

/// An instance's room in the host.
pub(crate) struct Place {
    events: Arc<Events>,
    resident: Option<(Uid, Arc<Mailbox>)>,
    _room: OwnedSemaphorePermit,
    _counted: TaskTrackerToken,
}

impl Session {
    /// Registers a new owner, and makes it the one that takes new work.
    pub(super) async fn register(host: &Arc<Shared>) -> Result<(Arc<Self>, Owner), StoreError> {
        let events = Arc::<Events>::default();
        let listener = events.clone();
        let mut registered = host.roster.registration.lock().await;
        let offers = host.workflows.keys().map(|workflow| host.home.offer(workflow)).collect();
        let mut registration = Registration::new(offers, move |event| listener.route(event));
        registration.unlisted.extend(host.roster.entries.read().keys().map(|workflow| host.home.offer(workflow)));
        if host.only.is_some() {
            registration.unlisted.append(&mut registration.offers);
        }
        registration.only = host.only.clone();
        registration.lease = host.lease;
        let owner = host.store.instances().register(registration).await?;
        *registered = Some((owner.id(), host.home.clone()));
        let (places, broken) = (TaskTracker::new(), CancellationToken::new());
        let session = Arc::new(Self { host: host.clone(), owner: owner.id(), events, places, broken });
        *host.latest.lock() = Arc::downgrade(&session);
        host.session.send_replace(Some(session.clone()));
        Ok((session, owner))
    }

    pub(super) fn place(&self, room: OwnedSemaphorePermit) -> Place {
        self.host.admitted.fetch_add(1, SeqCst);
        // Room is made before it runs out, or a flood would wait for each unload.
        if self.host.room.available_permits() < self.host.max_residents / SPARE_ROOM {
            self.host.crowding.notify_one();
        }
        Place { events: self.events.clone(), resident: None, _room: room, _counted: self.places.token() }
    }

    pub(super) fn residents(&self) -> usize {
        self.places.len()
    }

    pub(super) fn mailbox(&self, uid: Uid) -> Option<Arc<Mailbox>> {
        self.events.mailbox(uid)
    }

    pub(crate) fn missed_events(&self) -> u64 {
        self.events.missed.load(SeqCst)
    }

    /// Ends this registration if the error leaves it in doubt what the host holds.
    pub(crate) fn on_error(&self, error: &StoreError) {
        use StoreError::{Closed, Conflict, LeaseLapsed, SchemaTooNew, Storage, Unavailable};
        if matches!(error, SchemaTooNew { .. } | LeaseLapsed | Unavailable(_) | Storage(_) | Conflict | Closed) {
            self.abandon(error);
        }
    }

    /// Ends this registration, which frees whatever it holds.
    pub(crate) fn abandon(&self, error: &StoreError) {
        if !self.broken.is_cancelled() {
            tracing::warn!(%error, "the host drops what it holds, and will register again");
            self.broken.cancel();
        }
    }

    /// The host's control endpoint: the instance's next save applies the command.
    pub(super) async fn apply(&self, lock: CommandLock) -> Result<(), AttemptError> {
        if let Some(mailbox) = self.mailbox(lock.uid)
            && let Some(Ok(())) = mailbox.evicted.run_until_cancelled(mailbox.command(lock)).await
        {
            return Ok(());
        }
        // The instance has been unloaded since the command was fetched.
        crate::dispatch::apply(&self.host.store, lock).await
    }

    pub(super) fn tell_all(&self, order: fn(&Mailbox)) {
        let mut residents = self.events.residents.lock();
        residents.standing_order = Some(order);
        residents.mailboxes.values().for_each(|mailbox| order(mailbox));
    }
}

impl Events {
    fn mailbox(&self, uid: Uid) -> Option<Arc<Mailbox>> {
        self.residents.lock().mailboxes.get(&uid).cloned()
    }

    fn route(&self, event: Event) {
        let deliver = |uid, post: &mut dyn FnMut(&Mailbox)| match self.residents.lock().mailboxes.get(&uid) {
            Some(mailbox) => post(mailbox),
            None => drop(self.missed.fetch_add(1, SeqCst)),
        };
        match event {
            Event::HasRunnable => self.runnable.notify_one(),
            Event::HasSuspect => self.suspect.notify_one(),
            Event::HasCommands => self.commands.notify_one(),
            Event::Mail { uid, inbox_end, mut message } => {
                deliver(uid, &mut |mailbox| mailbox.mail(inbox_end, message.take()))
            }
            Event::Steered(uid) => deliver(uid, &mut Mailbox::steer),
            _ => {}
        }
    }
}

impl Place {
    /// From now on the instance's events reach its mailbox.
    pub(crate) fn settle(&mut self, uid: Uid, mailbox: &Arc<Mailbox>) {
        let mut residents = self.events.residents.lock();
        residents.standing_order.inspect(|order| order(mailbox));
        // An earlier load of the instance may not have left yet.
        residents.mailboxes.insert(uid, mailbox.clone());
        self.resident = Some((uid, mailbox.clone()));
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Some((uid, mailbox)) = self.resident.take() else { return };
        let mailboxes = &mut self.events.residents.lock().mailboxes;
        if mailboxes.get(&uid).is_some_and(|current| Arc::ptr_eq(current, &mailbox)) {
            mailboxes.remove(&uid);
        }
        mailbox.evicted.cancel();
    }
}

#[async_trait]
impl Endpoints for Session {
    fn reachable(&self) -> Vec<OwnerId> {
        vec![self.owner]
    }

    async fn call(&self, command: &FetchedCommand) -> Result<(), AttemptError> {
        self.apply(command.lock).await
    }
}
