//! A store that makes a host unload its instance after each save.
//!
//! It replies that the instance is suspended, so the host drains and unlocks it. It is not, so it is loaded again.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use dormouse::store::*;

pub(super) fn over(store: &Store) -> Store {
    let restless = Restless { inner: store.instances().clone(), is_owed_a_turn: false.into() };
    Store::new(Arc::new(restless), store.query().clone(), store.control().clone())
}

struct Restless {
    inner: Arc<dyn StoreProvider>,
    /// A save that only announces steps is let through the second time, or no body would ever run.
    is_owed_a_turn: AtomicBool,
}

#[async_trait]
impl StoreProvider for Restless {
    async fn read_fanout(&self, uid: Uid, topics: &[Topic]) -> Result<FanoutStatus> {
        self.inner.read_fanout(uid, topics).await
    }

    async fn save(&self, save: Save) -> Result<Saved> {
        let interrupts = !save.update.unlock && (save.update.progressed || !self.is_owed_a_turn.fetch_not(SeqCst));
        let mut saved = self.inner.save(save).await?;
        if interrupts && !saved.status.is_completed() {
            saved.status = Status::Suspended;
        }
        Ok(saved)
    }

    fn options(&self) -> &StoreOptions {
        self.inner.options()
    }

    fn is_durable(&self) -> bool {
        self.inner.is_durable()
    }

    fn intake_table(&self) -> Option<String> {
        self.inner.intake_table()
    }

    fn clock(&self) -> &Clock {
        self.inner.clock()
    }

    async fn register(&self, registration: Registration) -> Result<Owner> {
        self.inner.register(registration).await
    }

    async fn retire(&self, owner: OwnerId, departure: Departure) -> Result<()> {
        self.inner.retire(owner, departure).await
    }

    async fn publish(&self, event: dormouse::store::NewEvent) -> Result<()> {
        self.inner.publish(event).await
    }

    async fn add_offers(&self, owner: OwnerId, offers: Vec<Offer>) -> Result<()> {
        self.inner.add_offers(owner, offers).await
    }

    async fn define(&self, name: Name, definition: dormouse::store::Payload) -> Result<u32> {
        self.inner.define(name, definition).await
    }

    async fn set_current(&self, name: Name, offer: Option<Offer>) -> Result<()> {
        self.inner.set_current(name, offer).await
    }

    async fn offer(&self, offers: Vec<Offer>) -> Result<()> {
        self.inner.offer(offers).await
    }

    async fn create(&self, request: Create) -> Result<Created> {
        self.inner.create(request).await
    }

    async fn signal(&self, request: SendSignal) -> Result<Uid> {
        self.inner.signal(request).await
    }

    async fn load(&self, owner: OwnerId, id: &InstanceId) -> Result<Loaded> {
        self.inner.load(owner, id).await
    }

    async fn try_load_runnable(&self, claim: Claim) -> Result<Vec<Loaded>> {
        self.inner.try_load_runnable(claim).await
    }

    async fn read_inbox(&self, uid: Uid, from: u64) -> Result<Vec<Message>> {
        self.inner.read_inbox(uid, from).await
    }

    async fn load_scopes(&self, uid: Uid, numbers: RangeInclusive<u64>) -> Result<Vec<(u64, Bytes)>> {
        self.inner.load_scopes(uid, numbers).await
    }

    async fn transact(&self, save: Save, work: Work, amend: Amend) -> Result<Result<Worked, WorkError>> {
        self.inner.transact(save, work, amend).await
    }

    async fn query_activatable(&self, owner: OwnerId) -> Result<Vec<Address>> {
        self.inner.query_activatable(owner).await
    }

    async fn report_activation(&self, site: Name, application: Name, problem: Option<String>) -> Result<()> {
        self.inner.report_activation(site, application, problem).await
    }

    async fn set_retention(&self, period: Option<Duration>) -> Result<()> {
        self.inner.set_retention(period).await
    }

    async fn retention(&self) -> Result<Option<Duration>> {
        self.inner.retention().await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
