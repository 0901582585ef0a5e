//! The owners that registered through this handle: their leases, and which events they are ready for.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Shared;
use crate::rules::{Lane, owners};
use crate::{Event, Name, Offer, OwnerId, Registration, Result, StoreError, Timestamp, WorkflowKey};

#[derive(Default)]
pub(super) struct Sessions(watch::Sender<BTreeMap<OwnerId, Arc<Session>>>);

pub(super) struct Session {
    pub(super) owner: OwnerId,
    pub(super) registration: Registration,
    /// Every workflow that it runs, listed or not.
    offers: RwLock<BTreeMap<WorkflowKey, Offer>>,
    pub(super) unknown_patches: Mutex<Vec<(WorkflowKey, Name)>>,
    pub(super) runnable: Gate,
    pub(super) suspect: Gate,
    pub(super) activatable: Gate,
    /// Consecutive claims that took nothing, although an instance was due.
    pub(super) empty_claim_count: AtomicU32,
    pub(super) is_claim_retry_pending: AtomicBool,
    /// Monotonic time, which keeps renewals going after the wall clock has stepped back.
    created_at: Duration,
    retired: CancellationToken,
}

/// Closes when its event is raised, and opens when the owner answers.
#[derive(Default)]
pub(super) struct Gate(AtomicBool);

impl Gate {
    pub(super) fn is_open(&self) -> bool {
        !self.0.load(SeqCst)
    }

    pub(super) fn open(&self) {
        self.0.store(false, SeqCst);
    }
}

impl Session {
    pub(super) fn new(owner: OwnerId, registration: Registration, created_at: Duration) -> Self {
        let offers = registration.offers.iter().chain(&registration.unlisted);
        Self {
            owner,
            offers: RwLock::new(offers.map(|offer| (offer.workflow.clone(), offer.clone())).collect()),
            registration,
            unknown_patches: Mutex::default(),
            runnable: Gate::default(),
            suspect: Gate::default(),
            activatable: Gate::default(),
            empty_claim_count: 0.into(),
            is_claim_retry_pending: false.into(),
            created_at,
            retired: CancellationToken::new(),
        }
    }

    pub(super) fn add_offers(&self, offers: Vec<Offer>) {
        self.offers.write().extend(offers.into_iter().map(|offer| (offer.workflow.clone(), offer)));
    }

    pub(super) fn can_load(&self, lane: &Lane) -> bool {
        let is_unknown = |patch: &Name| self.unknown_patches.lock().contains(&(lane.workflow.clone(), patch.clone()));
        self.offers.read().contains_key(&lane.workflow) && !lane.patch.as_ref().is_some_and(is_unknown)
    }

    pub(super) fn raise(&self, event: Event) {
        (self.registration.listener)(event);
    }

    pub(super) fn raise_once(&self, gate: &Gate, event: Event) {
        if !gate.0.swap(true, SeqCst) {
            self.raise(event);
        }
    }
}

impl Sessions {
    pub(super) fn add(&self, session: Arc<Session>) {
        self.0.send_modify(|sessions| drop(sessions.insert(session.owner, session)));
    }

    pub(super) fn get(&self, owner: OwnerId) -> Result<Arc<Session>> {
        self.0.borrow().get(&owner).cloned().ok_or(StoreError::LeaseLapsed)
    }

    pub(super) fn all(&self) -> Vec<Arc<Session>> {
        self.0.borrow().values().cloned().collect()
    }

    /// How an owner of this handle offers a workflow, if one does.
    pub(super) fn offer_of(&self, workflow: &WorkflowKey) -> Option<Offer> {
        self.0.borrow().values().find_map(|session| session.offers.read().get(workflow).cloned())
    }

    /// Waits until there is a session.
    pub(super) async fn any(&self) {
        let _ = self.0.subscribe().wait_for(|sessions| !sessions.is_empty()).await;
    }

    pub(super) fn raise(&self, owner: OwnerId, event: Event) {
        if let Ok(session) = self.get(owner) {
            session.raise(event);
        }
    }
}

impl Shared {
    pub(super) fn end_session(&self, owner: OwnerId) {
        self.sessions.0.send_modify(|sessions| sessions.remove(&owner).iter().for_each(|gone| gone.retired.cancel()));
        self.memory.lock().forget_owner(owner);
    }
}

/// Renews a lease until it lapses, and keeps the session until its `Owner` is dropped or retired. While the session
/// lasts, this handle knows that the host has not died.
pub(super) async fn keep(
    shared: Arc<Shared>,
    session: Arc<Session>,
    lease_end: watch::Sender<Timestamp>,
    _alive: Box<dyn Any + Send>,
) {
    let renewal = async {
        renew(&shared, &session, &lease_end).await;
        lease_end.send_replace(Timestamp::MIN);
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = shared.stop.cancelled() => {}
        () = lease_end.closed() => {}
        () = session.retired.cancelled() => {}
        () = renewal => {}
    }
    shared.end_session(session.owner);
}

async fn renew(shared: &Shared, session: &Session, lease_end: &watch::Sender<Timestamp>) {
    let (owner, lease) = (session.owner, session.registration.lease);
    let mut renewed_at = session.created_at;
    loop {
        // Two thirds of the lease are left for a slow or failed renewal.
        let due = *lease_end.borrow() - lease / 3 * 2;
        tokio::select! {
            biased;
            () = shared.clock.sleep_until(due) => {}
            () = shared.clock.sleep_until_elapsed(renewed_at.saturating_add(lease / 3)) => {}
        }
        let sent_at = shared.clock.get_elapsed();
        match shared.committer.submit_urgent(move |draft| owners::renew(draft, owner)).await {
            Ok(end) => {
                renewed_at = sent_at;
                lease_end.send_replace(end);
            }
            Err(StoreError::LeaseLapsed | StoreError::SchemaTooNew { .. }) => return,
            Err(_) if shared.clock.lease_time() >= *lease_end.borrow() => return,
            Err(error) => {
                tracing::warn!(%owner, %error, "cannot renew the lease; trying again");
                tokio::time::sleep((lease / 20).min(Duration::from_millis(500))).await;
            }
        }
    }
}
