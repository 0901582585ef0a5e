//! A host, played by a test.

use std::ops::Deref;
use std::time::Duration;

use tokio::sync::watch;

use super::kit::{HOUR, Handle, offer, soon};
use crate::{Claim, Create, Event, Loaded, Lock, Offer, Owner, OwnerId, Registration, Result, Save, Saved, Update};

/// No test moves the clock far enough to need this renewed.
const LONG_LEASE: Duration = HOUR.saturating_mul(24 * 365);

/// It dereferences to the handle that it registered through.
#[derive(Debug)]
pub(super) struct Host {
    handle: Handle,
    pub(super) owner: Owner,
    events: watch::Receiver<Vec<Event>>,
}

impl Deref for Host {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Handle {
    pub(super) async fn host_of(&self, offers: impl IntoIterator<Item = Offer>) -> Result<Host> {
        self.register(|registration| registration.offers.extend(offers)).await
    }

    pub(super) async fn register(&self, change: impl FnOnce(&mut Registration)) -> Result<Host> {
        let (log, events) = watch::channel(Vec::new());
        let mut registration = Registration::new(Vec::new(), move |event| log.send_modify(|log| log.push(event)));
        registration.lease = LONG_LEASE;
        change(&mut registration);
        Ok(Host { owner: self.instances().register(registration).await?, handle: self.clone(), events })
    }
}

impl Host {
    pub(super) fn id(&self) -> OwnerId {
        self.owner.id()
    }

    /// Creates an order that this host holds.
    pub(super) async fn begin(&self, id: &str) -> Result<Lock> {
        self.begin_with(id, Update::default()).await
    }

    pub(super) async fn begin_with(&self, id: &str, update: Update) -> Result<Lock> {
        let request = Create { first_save: Some((self.id(), update)), ..self.order(id) };
        Ok(self.instances().create(request).await?.held.expect("a create with a first save returns the lock").0)
    }

    pub(super) async fn load(&self, id: &str) -> Result<Loaded> {
        self.instances().load(self.id(), &id.into()).await
    }

    pub(super) async fn save(&self, lock: Lock, update: Update) -> Result<Saved> {
        self.instances().save(Save::new(lock, update)).await
    }

    /// The ids of every ordinary instance that it can claim, which it then holds.
    pub(super) async fn claim(&self) -> Result<Vec<String>> {
        self.claim_with(|_| {}).await
    }

    pub(super) async fn claim_with(&self, change: impl FnOnce(&mut Claim)) -> Result<Vec<String>> {
        let mut claim = Claim::new(self.id(), 1000);
        change(&mut claim);
        Ok(self.instances().try_load_runnable(claim).await?.iter().map(|loaded| loaded.id.to_string()).collect())
    }

    /// Ends its process, as far as the store can tell: nothing is unlocked or retired.
    pub(super) async fn crash(self) {
        self.handle.close().await;
    }

    /// How often it has been told of `event`.
    pub(super) fn heard(&self, event: &Event) -> usize {
        times(&self.events.borrow(), event)
    }

    /// Waits until its events so far pass a test. The clock stands still.
    pub(super) async fn wait_for(&self, what: &str, test: impl Fn(&[Event]) -> bool) {
        let mut events = self.events.clone();
        soon(what, events.wait_for(|events| test(events))).await.expect("the store keeps a live owner's listener");
    }

    /// Lets a detection period pass, and waits until it has been told of `event`.
    pub(super) async fn hears(&self, event: &Event) {
        self.hears_again(event, 0).await;
    }

    /// The same, when it has been told `heard` times before.
    pub(super) async fn hears_again(&self, event: &Event, heard: usize) {
        self.pass_a_period();
        self.wait_for(&format!("{event:?}"), |events| times(events, event) > heard).await;
    }

    /// Waits until its handle has looked at everything written so far, so that a test can say what was not raised.
    pub(super) async fn settle(&self) -> Result<()> {
        // The first probe is found by a look that began after now. The second shows that that look has ended.
        for _ in 0..2 {
            let name = format!("probe-{}", self.now());
            let probe = self.host_of([offer(&name)]).await?;
            self.create(Create { workflow: name.as_str().into(), ..self.order(&name) }).await?;
            probe.hears(&Event::HasRunnable).await;
            self.control().delete(name.into()).await?;
            // A look that is under way may still see the instance, so its host must stay live until the handle closes.
            std::mem::forget(probe.owner);
        }
        Ok(())
    }
}

fn times(events: &[Event], event: &Event) -> usize {
    events.iter().filter(|heard| *heard == event).count()
}
