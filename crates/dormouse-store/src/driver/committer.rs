//! Group commit. A batch is whatever arrived during the previous commit; no timer collects it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use super::Shared;
use super::blocked::BlockedRequests;
use super::lineup::{Line, Lineup};
use crate::backend::{Changes, Transaction};
use crate::metrics::Series;
use crate::rules::{Decision, Draft, Effects, Facts};
use crate::{Result, StoreError};

/// Requests that may wait for a batch. Further senders wait for room, unless their own line is short.
const QUEUE: usize = 4096;
/// After the first conflict everything is locked, so only racing inserts and deadlocks can cause more.
const ATTEMPTS: u32 = 16;
/// A batch needs a pass for each row that leads to another, which is a few. Without a bound, a mistake in a rule would
/// keep the locks for ever.
const PASSES: u32 = 64;
/// How long a request is retried while another transaction holds a lock that it needs, unless its sender sets a time.
pub(super) const BLOCKED_TIMEOUT: Duration = Duration::from_secs(4);
const LINGER: Duration = Duration::from_micros(100);

pub(super) struct Committer {
    /// `None` once the store has stopped.
    lineup: Mutex<Option<Lineup<Box<dyn Request>>>>,
    arrival: Notify,
    room: Arc<Semaphore>,
}

/// The right to take requests. Once it is dropped, they are refused.
pub(super) struct Requests(Arc<Committer>);

impl Drop for Requests {
    fn drop(&mut self) {
        self.0.room.close();
        let waiting = self.0.lineup.lock().take();
        drop(waiting);
    }
}

impl Committer {
    pub(super) fn new() -> (Arc<Self>, Requests) {
        let room = Arc::new(Semaphore::new(QUEUE));
        let committer = Arc::new(Self { lineup: Some(Lineup::default()).into(), arrival: Notify::new(), room });
        (committer.clone(), Requests(committer))
    }

    /// Runs a rule in the next commit that has room. `bytes` is roughly what it writes.
    pub(super) async fn submit<T: Send + 'static>(&self, bytes: usize, rule: impl Rule<T>) -> Result<T> {
        self.submit_in(Line::Other, bytes, rule).await
    }

    /// Runs a rule ahead of those that wait.
    pub(super) async fn submit_urgent<T: Send + 'static>(&self, rule: impl Rule<T>) -> Result<T> {
        self.submit_in(Line::Urgent, 0, rule).await
    }

    pub(super) async fn submit_in<T: Send + 'static>(&self, line: Line, bytes: usize, rule: impl Rule<T>) -> Result<T> {
        self.submit_with_timeout(line, bytes, BLOCKED_TIMEOUT, rule).await
    }

    /// Fails with [`StoreError::LockTimeout`] once another transaction's lock has blocked it for `blocked_timeout`.
    pub(super) async fn submit_with_timeout<T: Send + 'static>(
        &self,
        line: Line,
        bytes: usize,
        blocked_timeout: Duration,
        rule: impl Rule<T>,
    ) -> Result<T> {
        let mut room = self.room.clone().try_acquire_owned().ok();
        if room.is_none() && line != Line::Urgent && !self.with(|lineup| lineup.is_short(&line))? {
            room = self.room.clone().acquire_owned().await.ok();
        }
        let (reply, answer) = oneshot::channel();
        let request =
            Box::new(Pending { rule, verdict: None, reply, permit: room, blocked_timeout, blocked_since: None });
        self.with(|lineup| lineup.join(line, request, bytes))?;
        self.arrival.notify_one();
        answer.await.map_err(|_| StoreError::Closed)?
    }

    fn with<T>(&self, change: impl FnOnce(&mut Lineup<Box<dyn Request>>) -> T) -> Result<T> {
        self.lineup.lock().as_mut().map(change).ok_or(StoreError::Closed)
    }
}

impl Shared {
    /// Commits a rule that refuses nothing.
    pub(super) async fn perform(&self, bytes: usize, rule: impl Fn(&mut Draft) + Send + 'static) -> Result<()> {
        let rule = move |draft: &mut Draft| {
            rule(draft);
            Ok(())
        };
        self.committer.submit(bytes, rule).await
    }
}

pub(super) trait Rule<T>: Fn(&mut Draft) -> Result<T> + Send + 'static {}

impl<T, F: Fn(&mut Draft) -> Result<T> + Send + 'static> Rule<T> for F {}

trait Request: Send {
    fn decide(&mut self, draft: &mut Draft);
    fn answer(self: Box<Self>, commit: Result<()>);
    /// Returns how long it has been blocked, or `None` if it is not to be retried.
    fn mark_blocked(&mut self) -> Option<Duration>;
}

struct Pending<F, T> {
    rule: F,
    verdict: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
    permit: Option<OwnedSemaphorePermit>,
    blocked_timeout: Duration,
    blocked_since: Option<Instant>,
}

impl<F: Rule<T>, T: Send> Request for Pending<F, T> {
    fn decide(&mut self, draft: &mut Draft) {
        draft.run_rule(&mut self.verdict, &self.rule);
    }

    fn mark_blocked(&mut self) -> Option<Duration> {
        // Blocked requests must not use up the queue's capacity.
        self.permit = None;
        let blocked_time = self.blocked_since.get_or_insert_with(Instant::now).elapsed();
        (blocked_time < self.blocked_timeout && !self.reply.is_closed()).then_some(blocked_time)
    }

    fn answer(self: Box<Self>, commit: Result<()>) {
        let Self { verdict, reply, .. } = *self;
        let verdict = commit.and_then(|()| verdict.expect("a committed batch has been decided"));
        // The caller may have stopped waiting.
        let _ = reply.send(verdict);
    }
}

pub(super) async fn run(shared: &Shared, requests: Requests) {
    let (committer, mut batch, mut blocked) = (&*requests.0, Vec::new(), BlockedRequests::default());
    while !shared.stop.is_cancelled() {
        // A lease renewal must not share a batch that may have to be bisected.
        if blocked.is_recently_blocked()
            && committer.with(|lineup| lineup.take_urgent(&mut batch)).is_ok()
            && !batch.is_empty()
        {
            run_batch(shared, &mut batch, &mut blocked, true).await;
            continue;
        }
        if committer.with(|lineup| lineup.take(&mut batch)).is_err() {
            return;
        }
        let retried = blocked.take_due_batch();
        if batch.is_empty() && retried.is_none() {
            tokio::select! {
                biased;
                () = shared.stop.cancelled() => {}
                () = committer.arrival.notified() => {}
                Some(()) = OptionFuture::from(blocked.get_retry_time().map(tokio::time::sleep_until)) => {}
            }
            continue;
        }
        if let Some(mut retried) = retried {
            run_batch(shared, &mut retried, &mut blocked, true).await;
        }
        if !batch.is_empty() {
            run_batch(shared, &mut batch, &mut blocked, false).await;
        }
        // A backend may block this thread, so the other tasks get a turn between commits.
        tokio::task::yield_now().await;
        if shared.options.runtime.is_none() {
            linger(committer).await;
        }
    }
}

/// Empties `batch`: each request is answered, or moved to `blocked`, with `has_priority` to its front.
async fn run_batch(
    shared: &Shared,
    batch: &mut Vec<Box<dyn Request>>,
    blocked: &mut BlockedRequests<Box<dyn Request>>,
    has_priority: bool,
) {
    let (committer, began) = (&shared.committer, Instant::now());
    let commit_time = committer.with(|lineup| lineup.get_commit_time()).unwrap_or_default();
    let committed = commit(shared, batch, blocked.get_lock_timeout(commit_time)).await;
    if matches!(committed, Err(StoreError::LockTimeout)) {
        if !blocked.is_recently_blocked() {
            tracing::warn!("another transaction holds a lock in the store; the writes that need it are delayed");
        }
        if batch.len() > 1 {
            return blocked.split_batch(std::mem::take(batch), has_priority);
        }
        blocked.record_timeout(began.elapsed());
        if let Some(blocked_time) = batch[0].mark_blocked() {
            return blocked.schedule_retry(batch.remove(0), blocked_time);
        }
    }
    if let Err(error @ StoreError::SchemaTooNew { .. }) = &committed {
        let _ = shared.exclusion.set(error.clone());
    }
    // A batch that wrote no row may not have gone to the disk at all.
    if committed.as_ref().is_ok_and(|effects| !effects.written.is_empty() || !effects.leases.is_empty()) {
        let _ = committer.with(|lineup| lineup.learn(batch.len(), began.elapsed()));
    }
    for request in batch.drain(..) {
        request.answer(committed.as_ref().map(drop).map_err(Clone::clone));
    }
    if let Ok(effects) = committed {
        announce(shared, effects);
    }
}

/// Keeps the store's own thread awake for a moment, since waking it takes longer than a quick step does.
async fn linger(committer: &Committer) {
    let until = std::time::Instant::now() + LINGER;
    while committer.with(|lineup| lineup.is_empty()).unwrap_or(false) && std::time::Instant::now() < until {
        // Whoever was just answered may need this very core.
        std::thread::yield_now();
        tokio::task::yield_now().await;
    }
}

async fn commit(shared: &Shared, batch: &mut [Box<dyn Request>], lock_timeout: Duration) -> Result<Effects> {
    for attempt in 0..ATTEMPTS {
        match try_commit(shared, batch, attempt > 0, lock_timeout).await {
            Err(StoreError::Conflict) => {}
            done => return done,
        }
        // The first conflict is most often a stale guess. A later one may be over a new instance's key.
        if attempt >= 1 {
            shared.memory.lock().skip_keys(shared.clock.now(), attempt);
        }
        if attempt >= 2 {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=4 << attempt.min(6)))).await;
        }
    }
    Err(StoreError::Conflict)
}

async fn try_commit(
    shared: &Shared,
    batch: &mut [Box<dyn Request>],
    cautious: bool,
    lock_timeout: Duration,
) -> Result<Effects> {
    let mut transaction = shared.backend.begin().await?;
    transaction.set_lock_timeout(lock_timeout);
    let rules = |draft: &mut Draft| batch.iter_mut().for_each(|request| request.decide(draft));
    decide(shared, &mut *transaction, cautious, rules).await?.commit(shared, transaction).await
}

/// What the rules have decided, and the rows that they decided it on.
pub(super) struct Decided {
    changes: Changes,
    effects: Effects,
    facts: Facts,
}

/// Runs the rules until they need nothing more locked.
pub(super) async fn decide(
    shared: &Shared,
    transaction: &mut dyn Transaction,
    cautious: bool,
    mut rules: impl FnMut(&mut Draft),
) -> Result<Decided> {
    let mut facts = Facts::default();
    for _ in 0..PASSES {
        let decision = {
            let memory = shared.memory.lock();
            let mut draft = Draft::new(&shared.clock, &shared.options, &facts, &memory);
            rules(&mut draft);
            draft.finish(cautious)
        };
        match decision {
            Decision::Lock(wanted) => {
                let locked = transaction.lock(&wanted).await?;
                facts.learn(wanted, locked);
            }
            Decision::Rerun => {}
            Decision::Commit(changes, effects) => return Ok(Decided { changes, effects, facts }),
        }
    }
    Err(StoreError::storage("the rules kept asking for more rows; this is a bug in Dormouse"))
}

impl Decided {
    pub(super) async fn commit(self, shared: &Shared, transaction: Box<dyn Transaction + '_>) -> Result<Effects> {
        if !self.changes.is_empty() {
            let began = Instant::now();
            transaction.commit(self.changes).await?;
            Series::Commit.record(began.elapsed());
            // Before anyone is answered, so that whoever has seen an instance end finds it counted.
            self.effects.samples.iter().for_each(|(series, took)| series.record(*took));
        }
        shared.memory.lock().update(&self.effects, &self.facts);
        Ok(self.effects)
    }
}

pub(super) fn announce(shared: &Shared, effects: Effects) {
    shared.watchers.observe(&effects.written);
    for (owner, event) in effects.events {
        shared.sessions.raise(owner, event);
    }
    if let Some(time) = effects.look_at {
        shared.alarm.set(time);
    }
    if let Some(time) = effects.chore_at {
        shared.chore_alarm.set(time);
    }
}
