//! The store provider, over a backend.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::watch;

use super::lineup::Line;
use super::sessions::{self, Session};
use super::{Driver, Shared};
use crate::backend::Scan;
use crate::rules::keys::{self, Owned, Shared as Kind};
use crate::rules::{Draft, Instance, Lane, create, definitions, inbox, locks, owners, save};
use crate::{
    ActivationProblem, Address, Amend, Claim, Clock, Create, Created, Departure, FanoutStatus, InstanceId, Loaded,
    Lock, Message, Name, Offer, Owner, OwnerId, Payload, Registration, Result, Save, Saved, SendSignal, StoreError,
    StoreOptions, StoreProvider, Timestamp, Topic, Uid, Work, WorkError, Worked, WorkflowKey, excerpt, format,
};

const SCOPE_PAGE: usize = 256;
/// Instances of one claim whose contents are read at once.
const LOADS_AT_ONCE: usize = 4;
const CLAIM_RETRY_DELAY: Duration = Duration::from_millis(5);
const MAX_CLAIM_BACKOFF_EXPONENT: u32 = 5;

#[async_trait]
impl StoreProvider for Driver {
    fn options(&self) -> &StoreOptions {
        &self.shared.options
    }

    fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    fn is_durable(&self) -> bool {
        self.shared.backend.is_durable()
    }

    async fn register(&self, registration: Registration) -> Result<Owner> {
        let (shared, id, lease) = (&self.shared, OwnerId::random(), registration.lease);
        shared.reap().await?;
        let alive = shared.backend.mark_alive(id)?;
        let session = Arc::new(Session::new(id, registration.clone(), shared.clock.get_elapsed()));
        let registered = shared.committer.submit_urgent(move |draft| owners::register(draft, id, &registration));
        let lease_end = registered.await.inspect_err(|_| shared.backend.forget(id))?;
        let (renewals, lease_end) = watch::channel(lease_end);
        shared.sessions.add(session.clone());
        self.runtime.spawn(sessions::keep(shared.clone(), session, renewals, alive));
        shared.alarm.set(Timestamp::MIN);
        shared.chore_alarm.set(Timestamp::MIN);
        Ok(Owner::new(id, lease_end, shared.clock.clone()).with_lease(lease))
    }

    async fn retire(&self, owner: OwnerId, departure: Departure) -> Result<()> {
        // Locks go first. Anyone who found them with no owner would take it that the host had died.
        self.shared.release_all(owner, departure).await?;
        self.shared.remove_owner(owner, false).await?;
        self.shared.end_session(owner);
        // Its instances' last events must not have to wait for the next host.
        self.shared.spread_events().await
    }

    async fn offer(&self, offers: Vec<Offer>) -> Result<()> {
        self.shared.committer.submit(0, move |draft| owners::offer(draft, &offers)).await
    }

    async fn add_offers(&self, owner: OwnerId, offers: Vec<Offer>) -> Result<()> {
        let (session, added) = (self.shared.sessions.get(owner)?, offers.clone());
        self.shared.committer.submit(0, move |draft| owners::add_offers(draft, owner, &added)).await?;
        session.add_offers(offers);
        self.shared.alarm.set(Timestamp::MIN);
        Ok(())
    }

    async fn define(&self, name: Name, definition: Payload) -> Result<u32> {
        let bytes = definition.stored_len();
        self.shared.committer.submit(bytes, move |draft| definitions::define(draft, &name, &definition)).await
    }

    async fn set_current(&self, name: Name, offer: Option<Offer>) -> Result<()> {
        self.shared.committer.submit(0, move |draft| definitions::set_current(draft, &name, offer.as_ref())).await
    }

    async fn create(&self, request: Create) -> Result<Created> {
        let offer = self.shared.resolve(&request).await?;
        let bytes = request.input.stored_len() + request.first_save.as_ref().map_or(0, |(_, update)| update.weight());
        let line = Line::Workflow(offer.workflow.name.clone());
        self.shared.committer.submit_in(line, bytes, move |draft| create::create(draft, &request, &offer)).await
    }

    async fn signal(&self, request: SendSignal) -> Result<Uid> {
        let (mut offer, mut bytes) = (None, request.signal.data.stored_len());
        if let Some(create) = &request.or_create {
            offer = Some(self.shared.resolve(create).await?);
            bytes += create.input.stored_len();
        }
        let target = request.signal.to.clone();
        let rule = move |draft: &mut Draft| inbox::signal(draft, &request, offer.as_ref());
        self.shared.blocked_targets.submit(&self.shared.committer, &target, bytes, rule).await
    }

    async fn publish(&self, event: crate::NewEvent) -> Result<()> {
        self.shared.publish(event).await
    }

    async fn load(&self, owner: OwnerId, id: &InstanceId) -> Result<Loaded> {
        let attempt = || {
            let id = id.clone();
            self.shared.committer.submit(0, move |draft| locks::load(draft, owner, &id))
        };
        let mut taken = attempt().await;
        if matches!(taken, Err(StoreError::Held { .. })) {
            // The holder's process may be known to be dead, though its lease runs on.
            self.shared.reap().await?;
            taken = attempt().await;
        }
        self.shared.complete_load(taken?).await
    }

    async fn try_load_runnable(&self, claim: Claim) -> Result<Vec<Loaded>> {
        let shared = &self.shared;
        let session = shared.sessions.get(claim.owner)?;
        session.unknown_patches.lock().clone_from(&claim.unknown_patches);
        let taken = shared.claim(&session, &claim).await;
        // Only now, or the detector would announce the very instances that were being claimed.
        if claim.suspects { &session.suspect } else { &session.runnable }.open();
        let taken = match taken {
            Err(StoreError::LockTimeout) => Vec::new(),
            taken => taken?,
        };
        if taken.is_empty() {
            // The due rows may be locked by another transaction, which sends no hint when it ends. Polling again at
            // once would spin. The delay is real time, so that it also passes while the store's clock does not.
            let exponent = session.empty_claim_count.fetch_add(1, Relaxed).min(MAX_CLAIM_BACKOFF_EXPONENT);
            if !session.is_claim_retry_pending.swap(true, Relaxed) {
                let (shared, session) = (shared.clone(), session.clone());
                self.runtime.spawn(async move {
                    tokio::time::sleep(CLAIM_RETRY_DELAY * (1 << exponent)).await;
                    session.is_claim_retry_pending.store(false, Relaxed);
                    shared.alarm.set(Timestamp::MIN);
                });
            }
        } else {
            session.empty_claim_count.store(0, Relaxed);
            shared.alarm.set(Timestamp::MIN);
        }
        futures::stream::iter(taken)
            .map(|taken| shared.complete_load(taken))
            .buffered(LOADS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn save(&self, request: Save) -> Result<Saved> {
        let line = request.workflow.clone().map_or(Line::Other, Line::Workflow);
        // A holder can do nothing else with the instance, so it waits for as long as a foreign lock lasts.
        let (bytes, rule) = (request.update.weight(), move |draft: &mut Draft| save::save(draft, &request));
        self.shared.committer.submit_with_timeout(line, bytes, Duration::MAX, rule).await
    }

    async fn read_inbox(&self, uid: Uid, from: u64) -> Result<Vec<Message>> {
        self.shared.read_messages(uid.key, from).await
    }

    async fn load_scopes(&self, uid: Uid, numbers: RangeInclusive<u64>) -> Result<Vec<(u64, Bytes)>> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let scope = |number| keys::owned(uid.key, Owned::Scope).number(number);
        let range = scope(*numbers.start()).key()..scope(*numbers.end()).all().end;
        let entries = self.shared.backend.scan(&Scan::page(range, SCOPE_PAGE)).await?;
        let numbered = entries.iter().filter_map(|entry| Some((u64::from_be_bytes(*entry.key.last_chunk()?), entry)));
        numbered.map(|(number, entry)| Ok((number, entry.checked_value()?))).collect()
    }

    async fn transact(&self, save: Save, work: Work, amend: Amend) -> Result<Result<Worked, WorkError>> {
        super::work::transact(&self.shared, save, &work, amend).await
    }

    fn intake_table(&self) -> Option<String> {
        self.shared.backend.intake_table()
    }

    async fn query_activatable(&self, owner: OwnerId) -> Result<Vec<Address>> {
        let session = self.shared.sessions.get(owner)?;
        session.activatable.open();
        self.shared.activatable(&self.shared.lanes().await?).await
    }

    async fn report_activation(&self, site: Name, application: Name, problem: Option<String>) -> Result<()> {
        self.shared.options.limits.check_name("a site's name", &site)?;
        self.shared.options.limits.check_name("an application's name", &application)?;
        let report = move |draft: &mut Draft| {
            let machine = Name::from(&draft.options.machine);
            let key = keys::shared(Kind::Activation).name(&site).name(&application).name(&machine).key();
            let Some(message) = problem.as_ref().map(|message| excerpt(message, Instance::ERROR_BYTES)) else {
                return draft.delete_entry(key);
            };
            let (site, application) = (site.clone(), application.clone());
            draft.put_entry(
                key,
                format::encode(&ActivationProblem { site, application, machine, message, at: draft.now }),
            );
        };
        self.shared.perform(0, report).await
    }

    async fn read_fanout(&self, uid: Uid, topics: &[Topic]) -> Result<FanoutStatus> {
        self.shared.read_fanout(uid, topics).await
    }

    async fn set_retention(&self, period: Option<Duration>) -> Result<()> {
        let set = move |draft: &mut Draft| {
            let key = keys::shared(Kind::Retention).key();
            match period {
                Some(period) => draft.put_entry(key, format::encode(&period)),
                None => draft.delete_entry(key),
            }
        };
        self.shared.perform(0, set).await
    }

    async fn retention(&self) -> Result<Option<Duration>> {
        self.shared.retention().await
    }

    async fn close(&self) {
        self.shared.stop.cancel();
        self.stopped.cancelled().await;
    }
}

impl Shared {
    /// The catalogue's entry for a new instance.
    async fn resolve(self: &Arc<Self>, request: &Create) -> Result<Offer> {
        self.options.limits.check_name("the workflow's name", &request.workflow)?;
        let exact = request.version.map(|version| WorkflowKey::new(&request.workflow, version));
        if let Some(own) = exact.as_ref().and_then(|workflow| self.sessions.offer_of(workflow)) {
            return Ok(own);
        }
        let (shared, workflow) = (self.clone(), request.workflow.clone());
        let offers =
            self.resolving.join(workflow.clone(), async move { shared.offers_of(&workflow).await.map(Into::into) });
        match create::resolve(&offers.await?, request) {
            Ok(offer) => Ok(offer.clone()),
            // Only a refusal needs the whole catalogue, to list what is known.
            Err(_) => create::resolve(&self.catalogue().await?, request).cloned(),
        }
    }

    async fn claim(&self, session: &Session, claim: &Claim) -> Result<Vec<(Lock, Arc<Instance>)>> {
        let guess = self.heads.lock().guess();
        match self.claim_in(guess, session, claim).await? {
            taken if taken.is_empty() => self.claim_in(self.lanes().await?, session, claim).await,
            taken => Ok(taken),
        }
    }

    /// Each lane comes with the time at which it begins.
    async fn claim_in(
        &self,
        mut lanes: Vec<(Lane, Timestamp)>,
        session: &Session,
        claim: &Claim,
    ) -> Result<Vec<(Lock, Arc<Instance>)>> {
        let (owner, limit, now) = (claim.owner, claim.limit, self.clock.now());
        lanes.retain(|(lane, wake_at)| *wake_at <= now && lane.suspect == claim.suspects && session.can_load(lane));
        if lanes.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(root) = &session.registration.only {
            let waiting = self.waiting_in_family(session, root).await?.into_iter();
            let due = waiting.filter(|(_, lane, wake_at)| *wake_at <= now && lane.suspect == claim.suspects);
            let keys: Vec<_> = due.map(|(key, ..)| key).take(limit).collect();
            return self.committer.submit(0, move |draft| locks::claim_keys(draft, owner, &keys)).await;
        }
        let lanes: Vec<_> = lanes.iter().map(|(lane, since)| (lane.encode(), *since)).collect();
        self.committer.submit(0, move |draft| locks::claim(draft, owner, &lanes, limit)).await
    }

    /// Reads what the row leaves out. The lock keeps it still, so this holds up no commit.
    async fn complete_load(&self, (lock, instance): (Lock, Arc<Instance>)) -> Result<Loaded> {
        let contents = match self.read_contents(&instance).await {
            Err(error) if !matches!(error, StoreError::Damaged(_) | StoreError::NewerFormat(_)) => return Err(error),
            contents => contents,
        };
        Ok(Loaded {
            lock,
            id: instance.id.clone(),
            workflow: instance.workflow.clone(),
            attributes: crate::Attributes::clone(&instance.detail.attributes),
            trace: instance.detail.trace.clone(),
            standing: instance.standing(),
            contents,
        })
    }
}
