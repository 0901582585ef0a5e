//! Skipping time. Whether everything waits is read from the store, so it does not matter what a running body awaits.

use std::time::{Duration, Instant};

use dormouse_store::{Filter, HostInfo, Status, Summary, Timestamp};
use futures::TryStreamExt;

use super::{Test, TestError};
use crate::{millis, secs};

/// After this long without a commit, a running body may be waiting for its timeout, so the clock runs.
const PATIENCE: Duration = secs(1);

/// What happens next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    /// Something is under way.
    Now,
    At(Timestamp),
    Never,
}

impl Test {
    /// Skips from timer to timer until `is_done`, or until everything waits for later than `limit`.
    pub(super) async fn run_until(
        &self,
        limit: Timestamp,
        is_done: impl AsyncFn() -> Result<bool, TestError>,
    ) -> Result<(), TestError> {
        let mut runs_from = Instant::now() + PATIENCE;
        while !is_done().await? {
            self.examiner.verdict()?;
            match self.next().await? {
                Next::Now => {}
                // It may have ended while the store was being read.
                _ if is_done().await? => break,
                Next::At(time) if time <= limit => self.jump(time.since(self.now())),
                Next::At(_) | Next::Never => break,
            }
            // Not all that ends a wait is a commit of an instance, so this also looks again soon.
            if tokio::time::timeout(millis(1), self.examiner.committed.notified()).await.is_ok() {
                runs_from = Instant::now() + PATIENCE;
            } else if let Some(span) = Instant::now().checked_duration_since(runs_from) {
                self.jump(span);
                runs_from += span;
            }
        }
        self.examiner.verdict()
    }

    /// The store is not read at one instant. But work in instances and in the store's own lists can only pass to what is
    /// read later here, unless an instance begins a commit meanwhile.
    async fn next(&self) -> Result<Next, TestError> {
        let (commits, hosts) = (self.examiner.commits_begun(), self.client.hosts().await?);
        if hosts.is_empty() {
            return Ok(Next::Never);
        }
        let offered = async |statuses: &[Status]| {
            let listed: Vec<_> = self.client.list(Filter::default().status(statuses.to_vec())).try_collect().await?;
            let mut instances = Vec::new();
            for instance in listed {
                if self.can_run(&instance, &hosts).await? {
                    instances.push(instance);
                }
            }
            Ok::<_, TestError>(instances)
        };
        if !offered(&[Status::Executing]).await?.is_empty() {
            return Ok(Next::Now);
        }
        let waiting = offered(&[Status::Idle, Status::Suspended]).await?;
        let next = self.next_of(waiting).await?.min(self.next_of_store().await?);
        let is_still = offered(&[Status::Executing]).await?.is_empty() && self.examiner.commits_begun() == commits;
        Ok(if is_still { next } else { Next::Now })
    }

    /// Whether some host offers the instance's workflow, and is not known to lack a patch that it needs.
    async fn can_run(&self, instance: &Summary, hosts: &[HostInfo]) -> Result<bool, TestError> {
        let mut patch = None;
        if !self.examiner.declined.lock().is_empty() {
            patch = match self.client.describe(instance).await {
                Err(error) if error.is_not_found() => None,
                details => details?.needs_patch,
            };
        }
        let (workflow, declined) = (&instance.workflow, self.examiner.declined.lock());
        let lacks_patch =
            |owner| patch.clone().is_some_and(|patch| declined.contains(&(owner, workflow.clone(), patch)));
        Ok(hosts
            .iter()
            .any(|host| host.offers.iter().any(|offer| offer.workflow == *workflow) && !lacks_patch(host.owner)))
    }

    fn at(&self, time: Timestamp) -> Next {
        if time <= self.now() { Next::Now } else { Next::At(time) }
    }

    async fn next_of(&self, instances: Vec<Summary>) -> Result<Next, TestError> {
        let mut next = Next::Never;
        for instance in &instances {
            let details = match self.client.describe(instance).await {
                Err(error) if error.is_not_found() => continue,
                details => details?,
            };
            next = next.min(match details.summary.status {
                Status::Idle => details.waits.wake.at.map_or(Next::Never, |time| self.at(time)),
                // One that is still held has bodies that are running to their end.
                Status::Suspended if details.holder.is_none() => Next::Never,
                _ => Next::Now,
            });
        }
        Ok(next)
    }

    /// What the store has yet to pass on to instances.
    async fn next_of_store(&self) -> Result<Next, TestError> {
        let commands: Vec<_> = self.client.command_queue().try_collect().await?;
        if self.has_intake()? || self.store().control().cascade().await? {
            return Ok(Next::Now);
        }
        let times = commands.iter().map(|command| command.due_at).chain(self.store().query().next_chore().await?);
        Ok(times.min().map_or(Next::Never, |time| self.at(time)))
    }

    fn has_intake(&self) -> Result<bool, TestError> {
        #[cfg(feature = "sqlite")]
        if let Some(table) = self.store().instances().intake_table() {
            let query = format!("SELECT EXISTS (SELECT 1 FROM {table} WHERE error IS NULL)");
            return Ok(self.sqlite()?.query_row(&query, [], |row| row.get(0)).map_err(crate::StoreError::storage)?);
        }
        Ok(false)
    }
}
