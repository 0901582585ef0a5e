//! What a test is given: an empty store, its clock, and shortcuts for the requests that most tests make.

use std::cell::RefCell;
use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::Verdict;
use super::host::Host;
use crate::{
    Address, Body, Command, CommandKind, Create, Details, FetchedCommand, Filter, Limits, ManualClock, Message,
    MessageBody, NewSignal, Note, Offer, Outcome, Payload, Record, RecordBody, RequestId, Result, SendSignal, Status,
    Store, StoreOptions, Ticket, Timestamp, Uid, Update, Waits, Wake, WorkflowKey,
};

/// The workflow that every store starts with in its catalogue.
pub(super) const ORDER: &str = "order";
pub(super) const MACHINE: &str = "alpha";
pub(super) const TICK: Duration = Duration::from_micros(1);
pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const HOUR: Duration = Duration::from_secs(3600);
/// How long a test waits, in real time, for something that must happen.
const PATIENCE: Duration = Duration::from_secs(30);

/// A [`Fixture`](super::Fixture) at one of its places.
pub(super) trait Site {
    fn open(&self, options: StoreOptions) -> BoxFuture<'_, Result<Store>>;
    fn body(&self, statement: String) -> Option<Body>;
    fn query(&self, statement: String) -> BoxFuture<'_, Result<Vec<String>>>;
}

/// It dereferences to a client: a handle that no host uses unless a test says so.
pub(super) struct Kit {
    site: Box<dyn Site>,
    client: Handle,
    opened: RefCell<Vec<Store>>,
}

impl Kit {
    pub(super) async fn new(site: Box<dyn Site>) -> Result<Self> {
        let clock = ManualClock::new("2031-05-06T07:08:09Z".parse()?);
        let store = site.open(options(&clock)).await?;
        store.instances().offer(vec![offer(ORDER)]).await?;
        Ok(Self { site, opened: vec![store.clone()].into(), client: Handle { store, clock } })
    }

    /// Another handle, as another process would have.
    pub(super) async fn open(&self) -> Result<Handle> {
        self.open_with(|_| {}).await
    }

    pub(super) async fn open_with(&self, change: impl FnOnce(&mut StoreOptions)) -> Result<Handle> {
        let mut options = options(&self.clock);
        change(&mut options);
        let store = self.site.open(options).await?;
        self.opened.borrow_mut().push(store.clone());
        Ok(Handle { store, clock: self.clock.clone() })
    }

    /// An empty store in memory, on the same clock.
    pub(super) fn elsewhere(&self) -> Result<Handle> {
        let store = Store::in_memory(options(&self.clock))?;
        self.opened.borrow_mut().push(store.clone());
        Ok(Handle { store, clock: self.clock.clone() })
    }

    /// A host of [`ORDER`] in a process of its own.
    pub(super) async fn host(&self) -> Result<Host> {
        self.open().await?.host_of([offer(ORDER)]).await
    }

    /// A body that runs a statement, if the backend has bodies. `{intake}` stands for the intake table.
    pub(super) fn body(&self, statement: &str) -> Option<Body> {
        self.site.body(self.expand(statement))
    }

    /// Runs such a statement as the application.
    pub(super) async fn sql(&self, statement: &str) -> Result<Vec<String>> {
        self.site.query(self.expand(statement)).await
    }

    fn expand(&self, statement: &str) -> String {
        statement.replace("{intake}", &self.instances().intake_table().unwrap_or_default())
    }

    pub(super) async fn close_all(self) {
        for store in self.opened.into_inner() {
            store.close().await;
        }
    }
}

impl Deref for Kit {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.client
    }
}

fn options(clock: &ManualClock) -> StoreOptions {
    StoreOptions { clock: Some(clock.clone().into()), machine: MACHINE.into(), ..StoreOptions::default() }
}

#[derive(Debug, Clone)]
pub(super) struct Handle {
    store: Store,
    clock: ManualClock,
}

impl Deref for Handle {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Handle {
    pub(super) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(super) fn advance(&self, by: Duration) {
        self.clock.advance(by);
    }

    /// Lets one detection period pass. Whatever was written before must then be found, with or without hints.
    pub(super) fn pass_a_period(&self) {
        self.advance(self.instances().options().detection_period);
    }

    /// A new request id. The clock ticks, so that requests from different handles have an order.
    pub(super) fn request(&self) -> RequestId {
        self.advance(TICK);
        RequestId::new(self.now())
    }

    /// A request for an instance of [`ORDER`], whose input is its id.
    pub(super) fn order(&self, id: &str) -> Create {
        Create::new(self.request(), id, ORDER, payload(id))
    }

    pub(super) async fn create(&self, request: Create) -> Result<Uid> {
        Ok(self.instances().create(request).await?.uid)
    }

    pub(super) async fn start(&self, id: &str) -> Result<Uid> {
        self.create(self.order(id)).await
    }

    /// A request for a signal whose data is its name.
    pub(super) fn new_signal(&self, to: &str, name: &str) -> SendSignal {
        SendSignal::new(self.request(), signal(to, name))
    }

    pub(super) async fn signal(&self, to: &str, name: &str) -> Result<Uid> {
        self.instances().signal(self.new_signal(to, name)).await
    }

    pub(super) async fn scope(&self, uid: Uid, number: u64) -> Result<Option<Bytes>> {
        Ok(self.instances().load_scopes(uid, number..=number).await?.pop().map(|(_, scope)| scope))
    }

    pub(super) async fn inbox(&self, uid: Uid) -> Result<Vec<Message>> {
        let mut messages: Vec<Message> = Vec::new();
        loop {
            let page = self.instances().read_inbox(uid, messages.last().map_or(0, |last| last.number + 1)).await?;
            if page.is_empty() {
                return Ok(messages);
            }
            messages.extend(page);
        }
    }

    /// The names of the unconsumed signals.
    pub(super) async fn signals(&self, uid: Uid) -> Result<Vec<String>> {
        let names = self.inbox(uid).await?.into_iter().filter_map(|message| match message.body {
            MessageBody::Signal { name, .. } => Some(name.to_string()),
            _ => None,
        });
        Ok(names.collect())
    }

    pub(super) async fn describe(&self, id: &str) -> Result<Details> {
        self.query().describe(id.into()).await
    }

    pub(super) async fn status(&self, id: &str) -> Result<Status> {
        Ok(self.describe(id).await?.summary.status)
    }

    pub(super) async fn history(&self, id: &str) -> Result<Vec<Record>> {
        let mut records: Vec<Record> = Vec::new();
        loop {
            let page = self.query().history(id.into(), records.last().map_or(0, |last| last.number + 1)).await?;
            if page.is_empty() {
                return Ok(records);
            }
            records.extend(page);
        }
    }

    pub(super) async fn notes(&self, id: &str) -> Result<Vec<Note>> {
        let notes = self.history(id).await?.into_iter().filter_map(|record| match record.body {
            RecordBody::Note(note) => Some(note),
            RecordBody::Runtime(_) => None,
        });
        Ok(notes.collect())
    }

    /// The ids that match, oldest first. It reads them in small pages, and checks that a count agrees.
    pub(super) async fn ids(&self, filter: Filter) -> Result<Vec<String>> {
        let (mut ids, mut after, mut limit) = (Vec::new(), None, 2);
        loop {
            let page = self.query().list(&filter, after, limit).await?;
            assert!(page.instances.len() <= limit, "a page is longer than its limit");
            ids.extend(page.instances.iter().map(|instance| instance.id.to_string()));
            (after, limit) = (page.next, limit * 2);
            if after.is_none() {
                break;
            }
        }
        assert_eq!(self.count(&filter).await?, ids.len() as u64, "the count and the list differ for {filter:?}");
        ids.reverse();
        Ok(ids)
    }

    pub(super) async fn all_ids(&self) -> Result<Vec<String>> {
        self.ids(Filter::default()).await
    }

    pub(super) async fn count(&self, filter: &Filter) -> Result<u64> {
        let groups = self.query().count(filter, &[]).await?;
        assert_eq!(groups.len(), 1, "a count with no grouping has one group");
        Ok(groups[0].count)
    }

    pub(super) async fn send(&self, id: &str, command: impl Into<Command>) -> Result<Ticket> {
        self.control().send(self.request(), id.into(), command.into()).await
    }

    /// The one command that a dispatcher can fetch if it reaches every host.
    pub(super) async fn fetch_one(&self) -> Result<FetchedCommand> {
        let hosts: Vec<_> = self.query().hosts().await?.iter().map(|host| host.owner).collect();
        let mut fetched = self.control().fetch(&hosts).await?;
        assert_eq!(fetched.len(), 1, "one command should be ready: {fetched:?}");
        Ok(fetched.remove(0))
    }

    /// Sends a command, and carries it out through the store.
    pub(super) async fn steer(&self, id: &str, command: impl Into<Command>) -> Result<()> {
        self.send(id, command).await?;
        self.control().apply(self.fetch_one().await?.lock).await
    }

    /// The queue, as each command's instance and kind.
    pub(super) async fn queue(&self) -> Result<Vec<(String, CommandKind)>> {
        let queue = self.control().queue(None, 1000).await?;
        Ok(queue.into_iter().map(|queued| (queued.instance.to_string(), queued.command.kind)).collect())
    }
}

/// Waits for something that must happen.
pub(super) async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for {what}"))
}

/// Waits for a change that raises no event.
pub(super) async fn until(what: &str, has_happened: impl AsyncFn() -> Result<bool>) -> Verdict {
    soon(what, async {
        while !has_happened().await? {
            tokio::task::yield_now().await;
        }
        Ok(())
    })
    .await
}

pub(super) fn payload<T: serde::Serialize + ?Sized>(value: &T) -> Payload {
    Payload::new(value, &Limits::default()).expect("a test's payload is within the limits")
}

/// Text that does not compress.
pub(super) fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| random.alphanumeric()).collect()
}

pub(super) fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub(super) fn signal(to: &str, name: &str) -> NewSignal {
    NewSignal::new(to, name, payload(name))
}

/// Version 1 of a workflow, in the application `shop`.
pub(super) fn offer(workflow: &str) -> Offer {
    Offer { workflow: WorkflowKey::new(workflow, 1), address: Address::new("main", "shop", workflow) }
}

pub(super) fn unlock() -> Update {
    Update { unlock: true, ..Update::default() }
}

/// Goes idle and unlocks.
pub(super) fn sleep(wake: Wake) -> Update {
    Update { idle: true, waits: Waits { wake, ..Waits::default() }, ..unlock() }
}

pub(super) fn at(time: Timestamp) -> Wake {
    Wake { at: Some(time), ..Wake::default() }
}

pub(super) fn on_signal(name: &str) -> Wake {
    Wake { signals: vec![name.into()], ..Wake::default() }
}

pub(super) fn end(outcome: Outcome) -> Update {
    Update { outcome: Some(outcome), ..Update::default() }
}

pub(super) fn succeed() -> Update {
    end(Outcome::Succeeded(payload("done")))
}

/// An empty list of ids or names.
pub(super) const NONE: [&str; 0] = [];
