//! The workflow's future: polling it in rounds, and replaying it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use dormouse_store::{Name, Outcome, Payload};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::board::{NOT_DURABLE, State};
use super::hazard::PROBES;
use super::ledger::Progress;
use super::record::{OpId, ROOT};
use super::{Answer, Board, Registry, sandbox};

/// Code that wakes itself this often in one round is spinning on something that is not durable.
const MOST_POLLS: u32 = 1 << 20;

/// Decodes an input, and gives the future to run. That ends in `None` after a fault.
pub(crate) type Entry =
    dyn Fn(Arc<Board>, &Payload) -> Result<BoxFuture<'static, Option<Outcome>>, String> + Send + Sync;

/// A registered workflow, and the rest of its host's code.
#[derive(Clone)]
pub(crate) struct Code {
    pub(crate) run: Arc<Entry>,
    pub(crate) registry: Arc<Registry>,
}

/// Why the code cannot go on in this host.
#[derive(Debug)]
pub(crate) enum Halt {
    /// The instance must be suspended, for this reason.
    Fault(String),
    /// Newer code has taken the instance through this patch.
    UnknownPatch(Name),
}

pub(super) struct Program {
    board: Arc<Board>,
    waker: Waker,
    future: Option<BoxFuture<'static, Option<Outcome>>>,
    /// What the code returned.
    pub(super) verdict: Option<Outcome>,
    #[cfg(feature = "testing")]
    pub(super) lockstep: Option<Box<super::lockstep::Lockstep>>,
}

impl Program {
    pub(super) fn new(board: &Arc<Board>, future: BoxFuture<'static, Option<Outcome>>) -> Self {
        Self {
            board: board.clone(),
            waker: board.clone().into(),
            future: Some(future),
            verdict: None,
            #[cfg(feature = "testing")]
            lockstep: None,
        }
    }

    /// Offers one result, runs a round, and says whether the code took it. If it did not, it was not listening.
    pub(super) fn offer(&mut self, op: OpId, answer: Answer) -> Result<bool, String> {
        #[cfg(feature = "testing")]
        if let Some(mut lockstep) = self.lockstep.take_if(|_| !self.board.is_replaying()) {
            let is_taken = lockstep.deliver_result(self, &self.board.clone(), op, answer);
            self.lockstep = Some(lockstep);
            return is_taken;
        }
        let mut state = self.board.state();
        let Some(waiter) = state.waiters.get_mut(&op) else { return Ok(false) };
        waiter.offer = Some(answer);
        let waker = waiter.waker.take();
        state.listening -= usize::from(waker.is_some());
        drop(state);
        self.round(waker.as_slice())?;
        Ok(self.board.state().waiters.get_mut(&op).is_none_or(|waiter| waiter.offer.take().is_none()))
    }

    /// Wakes some operations, and polls until nothing more happens.
    pub(super) fn round(&mut self, wakers: &[Waker]) -> Result<(), String> {
        let mut state = self.board.state();
        state.round += 1;
        state.spare_keys.clear();
        drop(state);
        self.settle(wakers)?;
        let mut suspects = self.board.state().trace.suspects();
        if suspects.is_empty() || self.future.is_none() {
            return Ok(());
        }
        for _ in 0..PROBES {
            let mut state = self.board.state();
            state.trace.begin_probe();
            let watched = suspects.iter().flat_map(|suspect| suspect.pair);
            let wakers: Vec<_> = watched.filter_map(|op| state.waiters.get(&op)?.waker.clone()).collect();
            drop(state);
            self.settle(&wakers)?;
            self.board.state().trace.end_probe(&mut suspects);
        }
        // A round that is replayed passed this the first time. It is probed all the same, to be polled as it was then.
        let is_new = self.board.state().replay.is_none();
        suspects.iter().find(|suspect| is_new && !suspect.is_regular()).map_or(Ok(()), |suspect| {
            Err(format!(
                "two branches of a `select!` each make {}, and as it polls them in random order a replay could give \
                 each the other's result; rename one (a sleep with `.named`), or give each branch a scope",
                suspect.key
            ))
        })
    }

    fn settle(&mut self, wakers: &[Waker]) -> Result<(), String> {
        let Some(future) = &mut self.future else { return Ok(()) };
        let (board, mut cx) = (&self.board, Context::from_waker(&self.waker));
        let mut polls = || {
            wakers.iter().for_each(Waker::wake_by_ref);
            for _ in 0..MOST_POLLS {
                board.woken.store(false, Relaxed);
                // Tokio's budget would make `select!` and channels yield at moments that a replay does not repeat.
                let poll = tokio::task::unconstrained(&mut *future).poll_unpin(&mut cx);
                if poll.is_ready() || !board.woken.load(Relaxed) {
                    return Ok(poll);
                }
            }
            Err(NOT_DURABLE.to_owned())
        };
        let poll = board.within(ROOT, || sandbox::run(&mut polls));
        if let Some(fault) = board.state().fault.clone() {
            return Err(fault);
        }
        if let Poll::Ready(verdict) = poll?? {
            (self.future, self.verdict) = (None, verdict);
        }
        Ok(())
    }

    /// Runs the code up to where the ledger ends. What it did on the way is left in the board's intents.
    pub(super) fn catch_up(&mut self) -> Result<(), Halt> {
        let mut state = self.board.state();
        if state.ledger.ops.is_empty() && state.ledger.patches.is_empty() && !state.ledger.has_queued {
            drop(state);
            return self.round(&[]).map_err(Halt::Fault);
        }
        let of_the_code = state.ledger.ops.iter().filter(|(_, op)| !op.key.kind.is_handler());
        state.unclaimed = of_the_code.map(|(id, op)| (op.key.clone(), *id)).collect();
        let mut turns: Vec<_> = state.ledger.ops.iter().filter_map(|(id, op)| Some((op.taken?, *id))).collect();
        turns.sort_unstable();
        state.replay = Some(turns.len());
        drop(state);
        sandbox::silently(|| self.replay(&turns))?;

        let mut state = self.board.state();
        state.replay = None;
        if let Some(missing) = state.unclaimed.values().min() {
            return Err(self.mismatch(&state, *missing, "has begun"));
        }
        let is_dropped =
            |op: &&OpId| matches!(state.ledger.ops.get(op).map(|op| &op.progress), Some(Progress::Dropped));
        state.waiters.keys().find(is_dropped).map_or(Ok(()), |op| Err(self.mismatch(&state, *op, "was dropped")))
    }

    fn replay(&mut self, turns: &[(u64, OpId)]) -> Result<(), Halt> {
        let mut patches = self.board.state().ledger.patches_in_force().into_iter().peekable();
        // The code must have asked for each patch by the turn at which the first run had.
        let mut check_patches = |board: &Board, turn: u64| {
            let mut due = std::iter::from_fn(|| patches.next_if(|(asked_at, _)| *asked_at < turn));
            let unknown = due.find(|(_, name)| !board.state().known_patches.contains(name));
            unknown.map_or(Ok(()), |(_, name)| Err(Halt::UnknownPatch(name)))
        };
        let mut last_round = self.round(&[]);
        for (done, &(turn, op)) in turns.iter().enumerate() {
            check_patches(&self.board, turn)?;
            last_round.map_err(Halt::Fault)?;
            let mut state = self.board.state();
            state.replay = Some(turns.len() - done - 1);
            let answer = match &state.ledger.ops[&op].progress {
                Progress::Ended { answer, .. } if state.waiters.contains_key(&op) => answer.clone(),
                _ => return Err(self.mismatch(&state, op, "comes next")),
            };
            drop(state);
            last_round = match self.offer(op, answer) {
                Ok(false) => return Err(self.mismatch(&self.board.state(), op, "comes next")),
                taken => taken.map(drop),
            };
        }
        check_patches(&self.board, u64::MAX)?;
        last_round.map_err(Halt::Fault)
    }

    fn mismatch(&self, state: &State, op: OpId, recorded: &str) -> Halt {
        let mut waiting: Vec<_> = state.waiters.iter().filter(|(_, waiter)| waiter.waker.is_some()).collect();
        waiting.sort_unstable_by_key(|(op, _)| **op);
        let waiting: Vec<_> = waiting.iter().take(3).map(|(_, waiter)| waiter.key.to_string()).collect();
        let code = match &waiting[..] {
            _ if self.future.is_none() => "has returned".to_owned(),
            [] => "waits for nothing durable".to_owned(),
            _ => format!("waits for {}", waiting.join(" and ")),
        };
        Halt::Fault(format!(
            "the code no longer matches the records: they say that {} {recorded}, but the code {code}; restore the \
             code, or make the change under `ctx.patch` or as a new version",
            state.ledger.ops[&op].key
        ))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let mut state = self.board.state();
        state.is_closed = true;
        // Wakers and steps' closures lead back to the board, and would keep it alive.
        let leftovers = (std::mem::take(&mut state.waiters), std::mem::take(&mut state.intents), self.future.take());
        drop(state);
        if catch_unwind(AssertUnwindSafe(|| drop(leftovers))).is_err() {
            tracing::warn!("a value in the workflow panicked when it was dropped");
        }
    }
}
