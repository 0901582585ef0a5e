//! Callers who wait for an instance to change. This handle's own commits tell them at once; others' are polled for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use super::{Shared, rest_after};
use crate::backend::Key;
use crate::rules::Instance;
use crate::{Result, StoreError, Target};

/// Waiters look this often at least, since not every change is hinted.
const LONGEST_POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Watchers {
    table: Mutex<Table>,
    is_occupied: watch::Sender<bool>,
    /// Some watched row may have changed.
    poll: Notify,
    /// There is a watcher whose row has yet to be read.
    newcomer: Notify,
}

#[derive(Default)]
struct Table {
    /// By instance, and a number that tells its watchers apart.
    watchers: BTreeMap<(Key, u64), Watcher>,
    next_number: u64,
    is_closed: bool,
}

struct Watcher {
    is_reached: Box<dyn Fn(&Instance) -> bool + Send>,
    /// Gets `None` if the instance is deleted.
    reply: oneshot::Sender<Result<Option<Arc<Instance>>>>,
}

/// Removes a watcher whose caller has stopped waiting.
struct Place<'a>(&'a Watchers, (Key, u64));

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut table = self.0.table.lock();
        table.watchers.remove(&self.1);
        self.0.is_occupied.send_replace(!table.watchers.is_empty());
    }
}

impl Watchers {
    pub(super) fn observe(&self, rows: &[(Key, Option<Arc<Instance>>)]) {
        self.observe_up_to(rows, u64::MAX);
    }

    /// Tells only the watchers up to number `last`.
    fn observe_up_to(&self, rows: &[(Key, Option<Arc<Instance>>)], last: u64) {
        let mut table = self.table.lock();
        if table.watchers.is_empty() {
            return;
        }
        for (key, row) in rows {
            let is_done = |_: &_, watcher: &mut Watcher| row.as_ref().is_none_or(|row| (watcher.is_reached)(row));
            for (_, watcher) in table.watchers.extract_if((*key, 0)..=(*key, last), is_done) {
                let _ = watcher.reply.send(Ok(row.clone()));
            }
        }
    }

    /// Waits until somebody is watching.
    pub(super) async fn any(&self) {
        let _ = self.is_occupied.subscribe().wait_for(|occupied| *occupied).await;
    }

    pub(super) fn poll_soon(&self) {
        self.poll.notify_one();
    }

    pub(super) fn close(&self) {
        *self.table.lock() = Table { is_closed: true, ..Table::default() };
    }
}

impl Shared {
    /// Waits until the instance passes `is_reached`. It is not found if it is deleted first.
    pub(super) async fn watch(
        &self,
        target: &Target,
        is_reached: impl Fn(&Instance) -> bool + Send + 'static,
    ) -> Result<Arc<Instance>> {
        let uid = match target.uid {
            Some(uid) => uid,
            None => self.find(target).await?.uid(),
        };
        let is_reached = Box::new(move |instance: &Instance| instance.uid() != uid || is_reached(instance));
        let (reply, reached) = oneshot::channel();
        let _place = {
            let mut table = self.watchers.table.lock();
            if table.is_closed {
                return Err(StoreError::Closed);
            }
            table.next_number += 1;
            let place = (uid.key, table.next_number);
            table.watchers.insert(place, Watcher { is_reached, reply });
            self.watchers.is_occupied.send_replace(true);
            Place(&self.watchers, place)
        };
        // Its row is read after it has a place, so no change falls in between. Many newcomers share one read.
        self.watchers.newcomer.notify_one();
        let reached = reached.await.map_err(|_| StoreError::Closed)??;
        let instance = reached.ok_or_else(|| StoreError::NotFound(target.id.clone()))?;
        match instance.check_uid(Some(uid)) {
            Err(StoreError::NotFound(_)) => Err(StoreError::NotFound(target.id.clone())),
            checked => checked.map(|()| instance),
        }
    }
}

pub(super) async fn run(shared: Arc<Shared>) {
    tokio::join!(read_newcomers(&shared), read_all(&shared));
}

async fn read_newcomers(shared: &Shared) {
    let mut last = 0;
    loop {
        shared.watchers.newcomer.notified().await;
        last = read_after(shared, last).await;
    }
}

async fn read_all(shared: &Shared) {
    let watchers = &shared.watchers;
    loop {
        watchers.any().await;
        let _ = tokio::time::timeout(shared.options.detection_period.min(LONGEST_POLL), watchers.poll.notified()).await;
        let began = Instant::now();
        read_after(shared, 0).await;
        rest_after(began).await;
    }
}

/// Reads the rows of the watchers that came after number `first`, and returns the number of the last.
async fn read_after(shared: &Shared, first: u64) -> u64 {
    let watchers = &shared.watchers;
    let (places, last): (Vec<_>, _) = {
        let table = watchers.table.lock();
        (table.watchers.keys().copied().filter(|(_, number)| *number > first).collect(), table.next_number)
    };
    let mut keys = Vec::from_iter(places.iter().map(|(key, _)| *key));
    keys.dedup();
    match shared.by_keys(&keys).await {
        Ok(mut found) => {
            // These rows may be older than a watcher that came during the read: suspended, say, but since resumed.
            let rows = Vec::from_iter(keys.iter().map(|key| (*key, found.remove(key).map(Arc::new))));
            watchers.observe_up_to(&rows, last);
        }
        Err(error) if error.is_transient() => {
            tracing::debug!(%error, "cannot read the instances that callers wait for")
        }
        Err(error) => {
            let mut table = watchers.table.lock();
            for watcher in places.iter().filter_map(|place| table.watchers.remove(place)) {
                let _ = watcher.reply.send(Err(error.clone()));
            }
        }
    }
    last
}
