//! Requests for an instance that a foreign transaction has locked.
//!
//! Each blocked request costs its batch a bisection, so a stream of them would delay all other writes. They queue here
//! instead, and the committer has one at a time until that one commits.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::committer::{BLOCKED_TIMEOUT, Committer};
use super::lineup::Line;
use crate::rules::Draft;
use crate::{InstanceId, Result, StoreError};

/// Each queue has one permit. It lasts while a request waits in it, and is closed once the lock has ended.
#[derive(Default)]
pub(super) struct BlockedTargets(Mutex<HashMap<InstanceId, Weak<Semaphore>>>);

impl BlockedTargets {
    /// [`Committer::submit`], for a rule that writes the instance `target`.
    pub(super) async fn submit<T: Send + 'static>(
        &self,
        committer: &Committer,
        target: &InstanceId,
        bytes: usize,
        rule: impl Fn(&mut Draft) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let rule = Arc::new(rule);
        let submit = |timeout| {
            let rule = rule.clone();
            committer.submit_with_timeout(Line::Other, bytes, timeout, move |draft: &mut Draft| rule(draft))
        };
        if find_open_queue(&self.0.lock(), target).is_none() {
            match submit(Duration::ZERO).await {
                Err(StoreError::LockTimeout) => {}
                result => return result,
            }
        }
        let (queue, deadline) = (self.get_or_create_queue(target), Instant::now() + BLOCKED_TIMEOUT);
        // There is no permit once the queue is closed, and then all of its requests are submitted concurrently.
        let _permit = timeout_at(deadline, queue.acquire()).await.or(Err(StoreError::LockTimeout))?;
        let result = submit(deadline.saturating_duration_since(Instant::now())).await;
        if !matches!(result, Err(StoreError::LockTimeout)) {
            queue.close();
        }
        result
    }

    fn get_or_create_queue(&self, target: &InstanceId) -> Arc<Semaphore> {
        let mut queues = self.0.lock();
        find_open_queue(&queues, target).unwrap_or_else(|| {
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = Arc::new(Semaphore::new(1));
            queues.insert(target.clone(), Arc::downgrade(&queue));
            queue
        })
    }
}

fn find_open_queue(queues: &HashMap<InstanceId, Weak<Semaphore>>, target: &InstanceId) -> Option<Arc<Semaphore>> {
    queues.get(target)?.upgrade().filter(|queue| !queue.is_closed())
}
