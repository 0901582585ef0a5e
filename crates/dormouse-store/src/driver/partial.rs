//! Background work on many independent items, of which some may be unavailable for now.

use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::lineup::Line;
use crate::rules::Draft;
use crate::{Result, StoreError};

/// The result of [`Shared::commit_available`].
pub(super) struct PartialCommit<I, T> {
    /// The rule's output for each group of items that was committed, in the items' order.
    pub(super) outputs: Vec<T>,
    pub(super) skipped: Vec<I>,
}

impl Shared {
    /// Commits `rule` for `items`, in one request if possible. It skips an item that needs a lock which another
    /// transaction holds, or data of a newer format, so that the other items are not delayed.
    pub(super) async fn commit_available<I: Send + Sync + 'static + Clone, T: Send + 'static>(
        &self,
        bytes: usize,
        items: Vec<I>,
        rule: impl Fn(&mut Draft, &[I]) -> T + Send + Sync + 'static,
    ) -> Result<PartialCommit<I, T>> {
        self.commit_until_skipped(bytes, items, rule, usize::MAX).await
    }

    /// The same, but it leaves the remaining items untried once it has skipped `max_skipped_count`.
    pub(super) async fn commit_until_skipped<I: Send + Sync + 'static + Clone, T: Send + 'static>(
        &self,
        bytes: usize,
        items: Vec<I>,
        rule: impl Fn(&mut Draft, &[I]) -> T + Send + Sync + 'static,
        max_skipped_count: usize,
    ) -> Result<PartialCommit<I, T>> {
        let mut result = PartialCommit { outputs: Vec::new(), skipped: Vec::new() };
        let mut ranges = Vec::from_iter((!items.is_empty()).then_some(0..items.len()));
        let work = Arc::new((items, rule));
        while let Some(range) = ranges.pop().filter(|_| result.skipped.len() < max_skipped_count) {
            let (own_work, own_range) = (work.clone(), range.clone());
            let rule = move |draft: &mut Draft| Ok((own_work.1)(draft, &own_work.0[own_range.clone()]));
            match self.committer.submit_with_timeout(Line::Other, bytes, Duration::ZERO, rule).await {
                Ok(output) => result.outputs.push(output),
                Err(StoreError::LockTimeout | StoreError::NewerFormat(_)) if range.len() > 1 => {
                    let middle = range.start.midpoint(range.end);
                    ranges.extend([middle..range.end, range.start..middle]);
                }
                Err(error @ (StoreError::LockTimeout | StoreError::NewerFormat(_))) => {
                    if !error.is_transient() {
                        self.unreadable_log.report(&[], &error);
                    }
                    result.skipped.push(work.0[range.start].clone());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(result)
    }
}
