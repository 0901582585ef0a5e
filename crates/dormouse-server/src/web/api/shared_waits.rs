//! Lets requests for one instance share a wait, since each wait loads the instance's output when it ends.

use std::collections::HashMap;
use std::sync::Arc;

use dormouse::store::Uid;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

#[derive(Default)]
pub(in crate::web) struct SharedWaits(Mutex<HashMap<Uid, Arc<OnceCell<()>>>>);

/// Removes the entry of a wait that has ended, or that has no other request.
struct EntryGuard<'a> {
    waits: &'a SharedWaits,
    uid: Uid,
    /// `None` only during the drop.
    cell: Option<Arc<OnceCell<()>>>,
}

impl Drop for EntryGuard<'_> {
    fn drop(&mut self) {
        let mut waits = self.waits.0.lock();
        self.cell = None;
        if waits.get(&self.uid).is_some_and(|cell| cell.initialized() || Arc::strong_count(cell) == 1) {
            waits.remove(&self.uid);
        }
    }
}

impl SharedWaits {
    /// Awaits `wait`, unless another request is waiting for `uid`: then it returns `None` when that wait ends. If that
    /// request is cancelled, another takes over.
    pub(super) async fn join_wait<T>(&self, uid: Uid, wait: impl Future<Output = T>) -> Option<T> {
        let cell = self.0.lock().entry(uid).or_default().clone();
        let (guard, mut output) = (EntryGuard { waits: self, uid, cell: Some(cell) }, None);
        guard.cell.as_ref()?.get_or_init(|| async { output = Some(wait.await) }).await;
        output
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn one_request_waits_at_a_time_and_another_takes_over_if_it_is_cancelled() {
        let (waits, uid) = (SharedWaits::default(), Uid::from_bytes([1; 16]));
        let (sender, receiver) = oneshot::channel();
        let mut first = waits.join_wait(uid, std::future::pending::<()>()).boxed();
        let mut second = waits.join_wait(uid, receiver).boxed();
        let mut third = waits.join_wait(uid, async {}).boxed();
        assert!((&mut first).now_or_never().is_none());
        assert!((&mut second).now_or_never().is_none());
        assert!((&mut third).now_or_never().is_none());

        drop(first);
        sender.send(7).unwrap();
        assert_eq!((second.await, third.await), (Some(Ok(7)), None));
        assert!(waits.0.lock().is_empty());
    }
}
