//! Reading and changing step queues, and calling the instances that wait in them.

use bytes::Bytes;

use super::Shared;
use crate::backend::{Entry, Scan};
use crate::rules::Draft;
use crate::rules::chores::Chore;
use crate::rules::keys::{self, Shared as Kind};
use crate::rules::queues::{self, Queue};
use crate::{Name, QueueChange, QueueInfo, Result, StoreError};

/// The queue's own entry may be what is unavailable, and then no waiter can be called.
const MAX_SKIPPED_PAGES: usize = 16;

impl Shared {
    /// Returns whether anything was committed. An instance that is unavailable is skipped, and keeps its position.
    pub(super) async fn call(&self, chore: Chore) -> Result<bool> {
        let queue = match self.read_queue(&chore.name).await {
            Err(StoreError::NewerFormat(_)) => return Ok(false),
            queue => queue?.unwrap_or_default(),
        };
        let mut range = keys::shared(Kind::Line).name(&chore.name).all();
        let (limit, revision) = (queue.callable(self.clock.now()).max(1), queue.revision);
        for page_index in 0..MAX_SKIPPED_PAGES {
            let page = self.backend.scan(&Scan::page(range.clone(), limit)).await?;
            let (chore, waiters) = (chore.clone(), Vec::from_iter(page.into_iter().map(|entry| entry.key)));
            let Some(last) = waiters.last() else {
                if page_index == 0 {
                    self.perform(0, move |draft| queues::call(draft, &chore, &[], revision)).await?;
                }
                return Ok(page_index == 0);
            };
            range.start = keys::after(last);
            let call = move |draft: &mut Draft, waiters: &[Bytes]| queues::call(draft, &chore, waiters, revision);
            if !self.commit_available(0, waiters, call).await?.outputs.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn read_queue(&self, name: &Name) -> Result<Option<Queue>> {
        let key = queues::entry(name);
        let entries = self.backend.scan(&Scan::page(key.clone()..keys::after(&key), 1)).await?;
        entries.first().map(|entry| self.decode_queue(entry)).transpose()
    }

    fn decode_queue(&self, entry: &Entry) -> Result<Queue> {
        match self.decode_or_report(entry) {
            Err(StoreError::Damaged(_)) => Ok(Queue::make_corrupt(&keys::only_name(&entry.key).unwrap_or("?").into())),
            decoded => decoded,
        }
    }

    pub(super) async fn step_queues(&self, after: Option<&Name>, limit: usize) -> Result<Vec<QueueInfo>> {
        let entries = self.scan_named(Kind::Queue, after, limit).await?;
        entries.iter().map(|entry| Ok(self.decode_queue(entry)?.info())).collect()
    }

    pub(super) async fn change_step_queue(&self, name: Name, change: QueueChange) -> Result<QueueInfo> {
        let queue = name.clone();
        match self.committer.submit(0, move |draft| queues::change(draft, &queue, change)).await? {
            Some(info) => Ok(info),
            None => Err(StoreError::UnknownStepQueue { suggestion: self.suggest(Kind::Queue, &name).await, name }),
        }
    }
}
