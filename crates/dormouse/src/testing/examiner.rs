//! The test kit's side of a host: it stubs bodies, replays instances, and says when to crash.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use dormouse_store::{InstanceId, Name, OwnerId, StoreError, Target, Uid, Update, WorkflowKey};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::TestError;
use crate::engine::{Code, Job, Machine, Run};
use crate::{Data, Result, Step, ctx};

/// Code that goes one of two ways at random gets past this many replays once in 256 commits.
const REPLAYS: usize = 8;
/// A replay costs as much as there are live operations. Each commit pays for this many, so past that some are skipped.
const OPERATIONS_A_COMMIT: usize = 16;

#[derive(Default)]
pub(crate) struct Examiner {
    pub(super) committed: Notify,
    /// Each instance crashes once, beside the commit that has its record of this number. Commits are not
    /// counted, since how many a run makes is a matter of timing.
    pub(super) crash_at: OnceLock<(Side, usize)>,
    pub(super) crashes: Mutex<Vec<Crash>>,
    /// The patches that hosts have found their code to lack.
    pub(crate) declined: Mutex<Vec<(OwnerId, WorkflowKey, Name)>>,
    commits_begun: AtomicU64,
    stubs: Mutex<HashMap<Name, Box<dyn Fn() -> Run + Send>>>,
    instances: Mutex<HashMap<Uid, Counts>>,
    /// The first instance that replayed differently, and how.
    stray: OnceLock<(InstanceId, String)>,
}

#[derive(Default)]
struct Counts {
    /// Those of its latest commit.
    records: Range<usize>,
    commits_since_replay: usize,
}

pub(super) struct Crash {
    pub(super) words: String,
    /// The first record of the instance's next commit.
    pub(super) next_record: usize,
}

/// A commit has a point on each side.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Before,
    After,
}

impl Examiner {
    pub(super) fn stub<T: Data>(&self, name: Name, body: impl Fn(&Step<()>) -> Result<T> + Send + Sync + 'static) {
        let body = Arc::new(body);
        let run = move || {
            let body = body.clone();
            ctx::task(Arc::new(()), move |step| std::future::ready(body(&step)))
        };
        self.stubs.lock().insert(name, Box::new(run));
    }

    /// The job, with its stub for a body if it has one.
    pub(crate) fn stubbed(&self, name: &Name, job: Job) -> Job {
        match self.stubs.lock().get(name) {
            Some(stub) => Job { run: stub(), ..job },
            None => job,
        }
    }

    pub(super) fn commits_begun(&self) -> u64 {
        self.commits_begun.load(SeqCst)
    }

    pub(super) fn verdict(&self) -> Result<(), TestError> {
        self.stray.get().cloned().map_or(Ok(()), |(id, reason)| Err(TestError::NotDeterministic { id, reason }))
    }

    /// Fails the test, unless an earlier difference between a run and its replay has.
    pub(crate) fn report_difference(&self, id: &InstanceId, reason: String) {
        self.stray.get_or_init(|| (id.clone(), reason));
    }

    /// Replays what is about to be committed.
    pub(crate) async fn replay(&self, machine: &mut Machine, uid: Uid, code: &Code) -> Result<(), StoreError> {
        {
            let mut instances = self.instances.lock();
            let commits = &mut instances.entry(uid).or_default().commits_since_replay;
            *commits += 1;
            if !machine.has_returned() && *commits * OPERATIONS_A_COMMIT < machine.live_operations() {
                return Ok(());
            }
            *commits = 0;
        }
        let (id, store) = (machine.board.id.clone(), machine.board.store.clone());
        let input = match store.query().describe(Target { id: id.clone(), uid: Some(uid) }).await {
            Err(StoreError::NotFound(_)) => return Err(StoreError::LockLost),
            details => details?.input,
        };
        if let Err(reason) = (0..REPLAYS).try_for_each(|_| machine.rehearse(code, &input)) {
            self.report_difference(&id, reason);
        }
        Ok(())
    }

    /// Says whether the instance crashes just before it commits `update`.
    pub(crate) fn crashes_before(&self, update: &Update, machine: &Machine, uid: Uid) -> bool {
        self.commits_begun.fetch_add(1, SeqCst);
        let mut instances = self.instances.lock();
        let records = &mut instances.entry(uid).or_default().records;
        *records = records.end..records.end + machine.progress_in(update);
        self.strikes(Side::Before, records, machine)
    }

    /// Says whether it crashes now that the commit is made.
    pub(crate) fn crashes_after(&self, machine: &Machine, uid: Uid) -> bool {
        self.committed.notify_one();
        self.strikes(Side::After, &self.instances.lock().entry(uid).or_default().records, machine)
    }

    fn strikes(&self, side: Side, records: &Range<usize>, machine: &Machine) -> bool {
        let is_due = self.crash_at.get().is_some_and(|(at, record)| *at == side && records.contains(record));
        if is_due {
            let side = if side == Side::Before { "before" } else { "after" };
            let words = format!("of `{}` just {side} a commit ({})", machine.board.id, machine.whereabouts());
            self.crashes.lock().push(Crash { words, next_record: records.end });
        }
        is_due
    }
}
