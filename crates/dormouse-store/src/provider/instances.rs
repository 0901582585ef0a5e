//! The store provider: creating, loading and saving instances.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    Address, Amend, Attributes, Clock, Departure, FanoutStatus, InstanceId, Message, Name, Offer, Owner, OwnerId,
    Payload, Registration, RequestId, Result, Save, Saved, StoreOptions, Timestamp, Topic, TraceContext, Uid, Work,
    WorkError, Worked, WorkflowKey,
};

/// Keeps instances. Every write is atomic, and durable once it is acknowledged.
#[async_trait]
pub trait StoreProvider: Send + Sync {
    /// The options that this handle was opened with.
    fn options(&self) -> &StoreOptions;

    /// The store's clock.
    fn clock(&self) -> &Clock;

    /// Reports on the events of `topics` that were committed before this call, without waiting for their fan-out. An
    /// event is committed first and reaches the inboxes later, so a holder must ask before it lets a later result win.
    async fn read_fanout(&self, uid: Uid, topics: &[Topic]) -> Result<FanoutStatus>;

    /// Whether what it acknowledges outlives the process.
    fn is_durable(&self) -> bool;

    /// Registers a host. Its lease is renewed until the [`Owner`] is dropped or retired.
    async fn register(&self, registration: Registration) -> Result<Owner>;

    /// Ends an owner's lease and frees its locks.
    async fn retire(&self, owner: OwnerId, departure: Departure) -> Result<()>;

    /// Adds workflows to the catalogue, so that they can be started while no host runs.
    async fn offer(&self, offers: Vec<Offer>) -> Result<()>;

    /// Adds to the workflows that an owner runs. They do not join the catalogue.
    async fn add_offers(&self, owner: OwnerId, offers: Vec<Offer>) -> Result<()>;

    /// Keeps a workflow's definition, and gives its version. The same name and content always get the same one.
    async fn define(&self, name: Name, definition: Payload) -> Result<u32>;

    /// Makes one of a name's definitions the only one of them in the catalogue, or with `None` takes them all out.
    async fn set_current(&self, name: Name, offer: Option<Offer>) -> Result<()>;

    /// Creates an instance. An id that exists is refused, unless the request has [`Create::or_attach`].
    async fn create(&self, request: Create) -> Result<Created>;

    /// Puts a signal in an instance's inbox. An unknown or completed instance is refused.
    async fn signal(&self, request: SendSignal) -> Result<Uid>;

    /// Publishes an event to the instances that wait for it, and keeps it for those that have yet to ask.
    async fn publish(&self, event: crate::NewEvent) -> Result<()>;

    /// Locks and loads one instance. It is refused if another live owner holds it.
    async fn load(&self, owner: OwnerId, id: &InstanceId) -> Result<Loaded>;

    /// Locks and loads the runnable instances of the owner's workflows that have waited longest.
    async fn try_load_runnable(&self, claim: Claim) -> Result<Vec<Loaded>>;

    /// Saves a held instance, and unlocks or completes it if the save says so.
    async fn save(&self, save: Save) -> Result<Saved>;

    /// Reads a page of unconsumed messages, from number `from` on. It is empty only if there are none.
    async fn read_inbox(&self, uid: Uid, from: u64) -> Result<Vec<Message>>;

    /// Loads a page of the completed scopes that saves stored under these numbers, lowest first. It is empty only if
    /// there are none. Those of an instance that succeeded are gone.
    async fn load_scopes(&self, uid: Uid, numbers: RangeInclusive<u64>) -> Result<Vec<(u64, Bytes)>>;

    /// Runs an application's SQL and makes a save, in one transaction of their own: both, or neither.
    async fn transact(&self, save: Save, work: Work, amend: Amend) -> Result<Result<Worked, WorkError>>;

    /// The table that an application inserts into, to start and signal instances inside its own transaction.
    fn intake_table(&self) -> Option<String>;

    /// The distinct addresses of runnable instances that no live host on this machine can load.
    async fn query_activatable(&self, owner: OwnerId) -> Result<Vec<Address>>;

    /// Records why an application's host does not start on this machine, or with `None` that it does.
    async fn report_activation(&self, site: Name, application: Name, problem: Option<String>) -> Result<()>;

    /// Sets how long completed instances are kept. With `None`, the default, they are kept for ever.
    async fn set_retention(&self, period: Option<Duration>) -> Result<()>;

    /// How long completed instances are kept.
    async fn retention(&self) -> Result<Option<Duration>>;

    /// Stops the provider and releases its connections.
    async fn close(&self);
}

/// A request to create an instance.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Create {
    /// Sending the same request again reports the same instance as created.
    pub request: RequestId,
    /// Whether an earlier sending of this request may have been applied. If the instance that it made has since been
    /// deleted, that one is then reported, and no other is made.
    pub is_resend: bool,
    /// The new instance's id.
    pub id: InstanceId,
    /// If the id exists, reports that instance instead of an error.
    pub or_attach: bool,
    /// Its workflow, which must be in the catalogue.
    pub workflow: Name,
    /// Its version. By default, the highest in the catalogue.
    pub version: Option<u32>,
    /// Its input.
    pub input: Payload,
    /// Its first attributes.
    pub attributes: Attributes,
    /// The trace that its spans, and those of its children, continue.
    pub trace: Option<Arc<TraceContext>>,
    /// Makes this owner its holder, and applies this save in the same commit.
    pub first_save: Option<(OwnerId, crate::Update)>,
}

impl Create {
    /// A request for an instance that nobody holds yet.
    pub fn new(request: RequestId, id: impl Into<InstanceId>, workflow: impl Into<Name>, input: Payload) -> Self {
        Self {
            request,
            is_resend: false,
            id: id.into(),
            or_attach: false,
            workflow: workflow.into(),
            version: None,
            input,
            attributes: Attributes::new(),
            trace: None,
            first_save: None,
        }
    }

    /// Derives the request's id from `key` and from its workflow, version, attributes and input, so that any process can
    /// repeat it. Call it after those are set.
    pub fn set_idempotency_key(&mut self, key: &str) -> Result<()> {
        // Stored instances hold the digest of these bytes, so they must not change with the storage format.
        let mut seed = vec![1];
        let input = self.input.to_json()?;
        crate::format::append(&mut seed, &(key, &self.workflow, self.version, &self.attributes, input.get()));
        self.request = RequestId::seeded(self.request.made_at, &seed);
        Ok(())
    }

    /// The entry of `catalogue` that this request starts: its version, or else the workflow's highest.
    pub fn find_offer<'a>(&self, catalogue: &'a [Offer]) -> Option<&'a Offer> {
        let is_match = |Offer { workflow, .. }: &&Offer| {
            workflow.name == self.workflow && self.version.is_none_or(|version| version == workflow.version)
        };
        catalogue.iter().filter(is_match).max_by_key(|offer| offer.workflow.version)
    }
}

/// A new instance.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Created {
    /// Its uid.
    pub uid: Uid,
    /// The lock and the reply to [`Create::first_save`]. A repeated request has none.
    pub held: Option<(Lock, Saved)>,
}

impl Created {
    /// A reply from its parts.
    pub fn new(uid: Uid, held: Option<(Lock, Saved)>) -> Self {
        Self { uid, held }
    }
}

/// A request to send a signal.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SendSignal {
    /// Sending the same request again delivers nothing more.
    pub request: RequestId,
    /// The signal, and whom it is for.
    pub signal: NewSignal,
    /// Refuses the signal if the id now belongs to another instance than this one.
    pub uid: Option<Uid>,
    /// Creates this instance in the same commit, if the id does not exist. It must have no first save.
    pub or_create: Option<Create>,
}

impl SendSignal {
    /// A request to signal an instance that exists.
    pub fn new(request: RequestId, signal: NewSignal) -> Self {
        Self { request, signal, uid: None, or_create: None }
    }
}

/// A signal to send.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NewSignal {
    /// Whom it is for.
    pub to: InstanceId,
    /// Its name.
    pub name: Name,
    /// Its data.
    pub data: Payload,
    /// Of the signals to one instance with the same name and key, only the first is delivered.
    pub key: Option<Name>,
    /// Whether a signal that has the `key` of a different one is rejected, instead of being dropped as a repeat.
    pub rejects_key_reuse: bool,
    /// Who says so.
    pub source: Option<Name>,
}

impl NewSignal {
    /// A signal with no key.
    pub fn new(to: impl Into<InstanceId>, name: impl Into<Name>, data: Payload) -> Self {
        Self { to: to.into(), name: name.into(), data, key: None, rejects_key_reuse: false, source: None }
    }

    /// Sets a `key` that only this signal and its exact repeats may have.
    pub fn set_idempotency_key(&mut self, key: impl Into<Name>) {
        (self.key, self.rejects_key_reuse) = (Some(key.into()), true);
    }
}

/// The right to write one instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lock {
    /// The instance.
    pub uid: Uid,
    /// Its holder.
    pub owner: OwnerId,
    /// Raised at every acquisition, so that a write under an earlier one is refused.
    pub fence: u64,
}

/// A request for runnable instances.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Claim {
    /// Who will hold them. Its registration says which workflows it runs.
    pub owner: OwnerId,
    /// The most to load.
    pub limit: usize,
    /// Asks only for the instances that must run alone, because hosts died under them. Otherwise they are left out.
    pub suspects: bool,
    /// Leaves out the instances that need one of these patches. It holds for the owner's events too.
    pub unknown_patches: Vec<(WorkflowKey, Name)>,
}

impl Claim {
    /// A request for up to `limit` ordinary instances.
    pub fn new(owner: OwnerId, limit: usize) -> Self {
        Self { owner, limit, suspects: false, unknown_patches: Vec::new() }
    }
}

/// An instance that the caller now holds.
#[derive(Debug, Clone)]
pub struct Loaded {
    /// The lock, for its saves.
    pub lock: Lock,
    /// Its id.
    pub id: InstanceId,
    /// Its workflow.
    pub workflow: WorkflowKey,
    /// Its attributes.
    pub attributes: Attributes,
    /// The trace that it was started in.
    pub trace: Option<Arc<TraceContext>>,
    /// Where it stands.
    pub standing: Saved,
    /// What it has stored. Damage spoils only this instance, so the holder can suspend it and go on.
    pub contents: Result<Contents>,
}

/// What a runtime needs to go on with an instance.
#[derive(Debug, Clone)]
pub struct Contents {
    /// The input.
    pub input: Payload,
    /// The state that was saved last.
    pub state: Option<Bytes>,
    /// The runtime's records since that state, oldest first.
    pub records: Vec<(Timestamp, Bytes)>,
    /// The number that the instance's next record will get.
    pub end: u64,
}
