//! A store handle that receives no notifications, and whose reads and commits a test can block.

use std::sync::Arc;

use dormouse::store::backend::{
    Backend, Changes, Column, Conclusion, Entry, Locked, Row, Scan, Selection, Transaction, Value, Wanted,
};
use dormouse::store::{Clock, OwnerId, Result, Work, WorkError, async_trait};
use dormouse::{Store, StoreError, StoreOptions, Timestamp};
use tokio::sync::watch;

use crate::rig::{Bed, Verdict, days};

// Bytes of the store's key layout.
const SUBSCRIBER_KIND: u8 = 15;
const FANOUT_INDEX_KIND: u8 = 24;
const INBOX_KIND: (usize, u8) = (9, 5);

#[derive(Default)]
pub(super) struct Settings {
    /// Listing an event's subscribers fails, so no fan-out makes progress.
    pub(super) fails_fanout: bool,
    /// Events are stored as in format 1.
    pub(super) omits_fanout_index: bool,
    pub(super) pauses_inbox_reads: bool,
    /// A commit pauses after its rules have run.
    pub(super) pauses_commits: bool,
    pub(super) pauses_transaction_replies: bool,
    has_paused: bool,
}

#[derive(Clone, Default)]
pub(super) struct Gate(watch::Sender<Settings>);

impl Gate {
    pub(super) async fn open_store(bed: &Bed) -> Verdict<(Self, Store)> {
        Self::open_store_with_clock(bed, bed.clock.clone().into()).await
    }

    pub(super) async fn open_store_with_clock(bed: &Bed, clock: Clock) -> Verdict<(Self, Store)> {
        let (gate, mut options) = (Self::default(), StoreOptions::default());
        (options.clock, options.detection_period) = (Some(clock), days(365));
        let store = Store::on_backend(Gated(gate.clone(), bed.place.connect().await?), options)?;
        Ok((gate, store))
    }

    pub(super) fn change_settings(&self, change: impl FnOnce(&mut Settings)) {
        self.0.send_modify(change);
    }

    pub(super) async fn wait_until_paused(&self) -> Verdict {
        Ok(self.0.subscribe().wait_for(|settings| settings.has_paused).await.map(drop)?)
    }

    async fn pause_while(&self, is_paused: impl Fn(&Settings) -> bool) {
        self.0.send_modify(|settings| settings.has_paused |= is_paused(settings));
        let _ = self.0.subscribe().wait_for(|settings| !is_paused(settings)).await;
    }
}

struct Gated<T>(Gate, T);

#[async_trait]
impl Backend for Gated<Box<dyn Backend>> {
    fn clock(&self) -> Clock {
        self.1.clock()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(Gated(self.0.clone(), self.1.begin().await?)))
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        self.1.select(selection).await
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        self.1.count(selection, group_by).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let start = &scan.range.start;
        if start[0] == SUBSCRIBER_KIND && scan.entries > 1 && self.0.0.borrow().fails_fanout {
            return Err(StoreError::unavailable("`fails_fanout` is set"));
        }
        if start[0] >= 128 && start.get(INBOX_KIND.0) == Some(&INBOX_KIND.1) {
            self.0.pause_while(|settings| settings.pauses_inbox_reads).await;
        }
        self.1.scan(scan).await
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        self.1.lanes().await
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        self.1.holders().await
    }

    fn mark_alive(&self, owner: OwnerId) -> Result<Box<dyn std::any::Any + Send>> {
        self.1.mark_alive(owner)
    }

    async fn transact(&self, work: &Work, conclusion: Arc<dyn Conclusion>) -> Result<Result<(), WorkError>> {
        let result = self.1.transact(work, conclusion).await;
        self.0.pause_while(|settings| settings.pauses_transaction_replies).await;
        result
    }

    async fn close(&self) {
        self.1.close().await;
    }
}

#[async_trait]
impl Transaction for Gated<Box<dyn Transaction + '_>> {
    async fn lock(&mut self, request: &Wanted) -> Result<Locked> {
        self.1.lock(request).await
    }

    async fn commit(self: Box<Self>, mut changes: Changes) -> Result<()> {
        let Gated(gate, transaction) = *self;
        gate.pause_while(|settings| settings.pauses_commits).await;
        if gate.0.borrow().omits_fanout_index {
            changes.put_entries.retain(|entry| entry.key[0] != FANOUT_INDEX_KIND);
        }
        transaction.commit(changes).await
    }
}
