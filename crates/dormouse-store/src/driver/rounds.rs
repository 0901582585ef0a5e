//! Lets callers who want the same work done share one round of it, as writers share a commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture, Shared, WeakShared};
use parking_lot::Mutex;

/// The latest round for each key.
pub(super) struct Rounds<K, T>(Mutex<BTreeMap<K, Round<T>>>);

struct Round<T> {
    result: WeakShared<BoxFuture<'static, T>>,
    has_begun: Arc<AtomicBool>,
}

impl<K, T> Default for Rounds<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, T: Clone + Send + Sync + 'static> Rounds<K, T> {
    /// The result of a round that begins after this call, so it is never stale. Any caller drives it, so one that is
    /// dropped, or not polled, holds up no other.
    pub(super) fn join(&self, key: K, work: impl Future<Output = T> + Send + 'static) -> Shared<BoxFuture<'static, T>> {
        let mut rounds = self.0.lock();
        let running =
            match rounds.get(&key).and_then(|last| Some((last.result.upgrade()?, last.has_begun.load(SeqCst)))) {
                Some((waiting, false)) => return waiting,
                last => last.map(|(running, _)| running),
            };
        let has_begun = Arc::<AtomicBool>::default();
        let begins = has_begun.clone();
        let round = async move {
            OptionFuture::from(running).await;
            begins.store(true, SeqCst);
            work.await
        };
        let round = round.boxed().shared();
        rounds.retain(|_, other| other.result.upgrade().is_some());
        rounds.extend(round.downgrade().map(|result| (key, Round { result, has_begun })));
        round
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn those_who_come_during_a_round_share_the_next_though_its_first_caller_has_stopped_polling() {
        let rounds = Rounds::default();
        let mut first = rounds.join("a", tokio::task::yield_now().map(|()| 1));
        assert_eq!((&mut first).now_or_never(), None);
        let later = [("a", 2), ("a", 3), ("b", 4)].map(|(key, result)| rounds.join(key, async move { result }));
        assert_eq!(futures::future::join_all(later).await, [2, 2, 4]);
        assert_eq!(first.await, 1);
    }
}
