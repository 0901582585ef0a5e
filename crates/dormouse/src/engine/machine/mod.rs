//! Decides what happens next to one instance. It does no I/O: it collects the next save, and the bodies to run after.

mod fork;
mod intents;
mod loading;
mod news;
mod recording;
#[cfg(feature = "testing")]
mod rehearsal;
mod report;
mod resolve;
mod settling;
mod steps;
mod work;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::RangeInclusive;
use std::sync::Arc;

use dormouse_store::{Failure, Name, Outcome, Payload, Suspension, Timestamp, Topic, Update};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::fork::Past;
pub(crate) use self::resolve::Stuck;
use self::settling::Settling;
use super::agenda::{Agenda, Next};
use super::board::NOT_DURABLE;
use super::debts::Debt;
use super::ledger::Progress;
use super::post::Match;
use super::program::Program;
use super::record::OpId;
use super::slots::Slots;
use super::{Answer, Board, Halt, Job, Registry};

/// After this many results or bytes without a commit, the code waits for one. That bounds memory, and lets a loop that
/// awaits nothing hear commands.
const RESULTS_A_COMMIT: usize = 2048;
const BYTES_A_COMMIT: usize = 4 << 20;
/// The same, for code that computes for a long time between results.
const TIME_A_COMMIT: std::time::Duration = crate::millis(250);

pub(crate) struct Machine {
    pub(crate) board: Arc<Board>,
    /// The code, while it is to be run.
    program: Option<Program>,
    phase: Phase,
    /// Boxed, since a machine is moved from one future into the next.
    book: Box<Book>,
}

enum Phase {
    Running,
    /// It starts nothing new, records running steps as they end, and unlocks.
    Draining,
    /// It waits for its running steps and its children, and then ends as cancelled.
    Cancelling,
    /// It ends once its handlers have run, and the bodies that it dropped have stopped.
    Ending(Outcome),
}

/// The state of an instance's step tasks.
#[derive(Clone, Copy, Default)]
pub(super) struct Bodies {
    pub(super) any: bool,
    /// Whether one that was dropped is still running.
    pub(super) are_stopping: bool,
    /// If any is running, when the finished ones were last collected. No later timer may fire before they are again.
    pub(super) collected_at: Option<Timestamp>,
}

/// What must be read from the store before the machine can go on.
pub(super) enum Need {
    /// The messages from this number on.
    Inbox(u64),
    Debts(RangeInclusive<u64>),
    /// The progress of the events of these topics.
    Fanout(Vec<Topic>),
}

/// The engine's own bookkeeping, which workflow code never touches.
#[derive(Default)]
struct Book {
    registry: Arc<Registry>,
    agenda: Agenda,
    /// The steps, sleeps, signals and children that have yet to end.
    open: BTreeSet<OpId>,
    /// The steps that are between attempts.
    jobs: FxHashMap<OpId, Job>,
    /// The steps whose bodies may run once the next save is committed.
    announced: BTreeSet<OpId>,
    slots: Slots,
    /// The transactions that are ready to run.
    transactions: BTreeSet<OpId>,
    /// The running steps that the code has dropped.
    abandoned: Vec<OpId>,
    /// What each of those would owe if its body finished before it is stopped, and the number of its debt.
    stopping: FxHashMap<OpId, (u64, Debt)>,
    /// The next debts of the settlement under way, and that settlement's target and floor.
    page: VecDeque<(u64, Debt)>,
    page_is_for: Option<(OpId, u64)>,
    /// The loops that wait to begin their next round.
    yielded: FxHashSet<OpId>,
    /// The children whose result is their id, until the code takes it.
    spawned: FxHashSet<OpId>,
    /// The work batch.
    items: Vec<(Name, Payload)>,
    /// Whether a step has ended since the last save.
    is_urgent: bool,
    attributes: HashSet<Name>,
    update: Update,
    update_bytes: usize,
    offers: usize,
    /// Whether the code has had everything that there is for it.
    is_settled: bool,
    /// Whether the store must be asked where the instance stands, even with nothing to save.
    must_sync: bool,
    is_cancelling: bool,
    /// A child has ended as cancelled since the last save. The cause may be a cancel of this instance, which the holder
    /// has yet to hear of, and then the code must not get that result as an error.
    may_be_cancelling: bool,
    open_children: u64,
    /// Where the inbox ended when `open_children` was true.
    children_counted_at: u64,
    /// What the store was last told, to tell whether there is anything new to say.
    reported: Option<report::Report>,
}

impl Machine {
    fn now(&self) -> Timestamp {
        self.board.store.clock().now()
    }

    /// A body has ended, which may be what a handler or a cancel waited for. A drain does not look, so the instance
    /// must not be left as idle.
    pub(super) fn unsettle(&mut self) {
        self.book.is_settled = false;
    }

    /// Starts nothing more, so that the instance can be unlocked.
    pub(super) fn drain(&mut self) {
        let is_all_but_over = matches!(self.phase, Phase::Ending(_)) && self.board.state().ledger.verdict.is_none();
        if !is_all_but_over || self.book.update.suspend.is_some() {
            self.stop_code(Phase::Draining);
        }
    }

    fn stop_code(&mut self, next: Phase) {
        self.program = None;
        self.phase = next;
        self.withdraw_attempts();
    }

    fn halt(&mut self, halt: Halt) {
        match halt {
            Halt::Fault(reason) => self.suspend(reason.clone(), Failure::new(reason)),
            Halt::UnknownPatch(name) => {
                self.book.update.needs_patch = Some(name);
                self.book.is_settled = false;
                self.drain();
            }
        }
    }

    pub(super) fn suspend(&mut self, reason: String, failure: Failure) {
        tracing::warn!(%reason, "the instance is suspended");
        self.book.update.suspend.get_or_insert(Suspension { reason, failure: Some(failure) });
        self.book.is_settled = false;
        self.drain();
    }

    /// Does all that can be done now: handlers first, and then every result that the code can have.
    pub(super) fn advance(&mut self, bodies: Bodies) -> Option<Need> {
        let fault = self.board.state().fault.take();
        if let Some(reason) = fault.filter(|_| self.program.is_some()) {
            self.halt(Halt::Fault(reason));
        }
        let pause_at = self.now() + TIME_A_COMMIT;
        while !matches!(self.phase, Phase::Draining)
            && self.book.offers < RESULTS_A_COMMIT
            && self.book.update_bytes < BYTES_A_COMMIT
        {
            self.book.is_settled = false;
            match self.next_move(bodies) {
                Ok(Continue(())) if self.now() > pause_at => break,
                Ok(Continue(())) => self.book.offers += 1,
                Ok(Break(need)) => return need,
                Err(reason) => self.halt(Halt::Fault(reason)),
            }
        }
        None
    }

    fn next_move(&mut self, bodies: Bodies) -> Result<ControlFlow<Option<Need>>, String> {
        let now = self.now();
        self.book.agenda.events.unblock();
        let mut state = self.board.state();
        self.book.apply_clock_step(&mut state, now);
        self.book.take_due_timers(&mut state, now, bodies.collected_at.unwrap_or(now));
        drop(state);
        match (self.settle(bodies.are_stopping, now)?, &self.phase) {
            (Settling::Needs(need), _) => return Ok(Break(Some(need))),
            (Settling::Unsaved, _) => return Ok(Break(None)),
            (Settling::Done, Phase::Cancelling) if !bodies.any && self.book.open_children == 0 => {
                self.conclude_cancelled()
            }
            (Settling::Done, Phase::Running) if self.book.may_be_cancelling => return Ok(self.request_save()),
            (Settling::Done, Phase::Running) => match self.book.agenda.next(now)? {
                Next::ReadInbox => return Ok(Break(Some(Need::Inbox(self.book.agenda.seen)))),
                Next::Save => return Ok(self.request_save()),
                Next::SaveWithFence => {
                    self.book.update.fenced_topics = self.book.agenda.post.get_event_topics().cloned().collect();
                    self.book.agenda.events.request_fence(&self.book.update.fenced_topics);
                    return Ok(self.request_save());
                }
                Next::ReadFanout => return Ok(Break(Some(Need::Fanout(self.book.agenda.events.get_topics())))),
                Next::Nothing if self.board.state().listening == 0 => return Err(NOT_DURABLE.to_owned()),
                Next::Nothing => return Ok(self.rest(now)),
                Next::Ready(at, op) => self.offer_ready(at, op)?,
                Next::Message(found) => self.offer_message(found)?,
            },
            (Settling::Done | Settling::Waiting, _) => return Ok(self.rest(now)),
        }
        Ok(Continue(()))
    }

    fn request_save(&mut self) -> ControlFlow<Option<Need>> {
        self.book.must_sync = true;
        Break(None)
    }

    fn rest(&mut self, now: Timestamp) -> ControlFlow<Option<Need>> {
        // A timer that is due here waits for the store to confirm that no message came before it.
        let has_due_timer = self.book.agenda.next_timer().is_some_and(|at| at <= now);
        self.book.must_sync |= has_due_timer;
        self.book.is_settled = !has_due_timer;
        Break(None)
    }

    fn offer_ready(&mut self, at: Timestamp, op: OpId) -> Result<(), String> {
        self.book.agenda.immediate.count_delivery(op);
        self.book.agenda.unset(at, op);
        let answer = match self.board.state().ledger.ops.get(&op).map(|op| &op.progress) {
            Some(Progress::Ended { answer, .. }) => answer.clone(),
            _ => Answer::Elapsed,
        };
        let program = self.program.as_mut().expect("results are offered only to running code");
        program.offer(op, answer)?;
        self.end_round(None)
    }

    fn offer_message(&mut self, found: Match) -> Result<(), String> {
        self.book.agenda.immediate.reset_budget();
        let program = self.program.as_mut().expect("results are offered only to running code");
        if !program.offer(found.op, Answer::Value(found.value.clone()))? {
            self.book.agenda.post.set_listening(found.op, false);
        }
        self.end_round(Some(found))
    }

    /// Makes a sound round count. `message` is the one that it was offered, if it was.
    fn end_round(&mut self, message: Option<Match>) -> Result<(), String> {
        let now = self.now();
        let leftovers = self.book.apply_round(&mut self.board.state(), self.board.store.limits(), now, message)?;
        // These are users' closures, so they are dropped outside the lock.
        drop(leftovers);
        if let Some(verdict) = self.program.as_mut().and_then(|program| program.verdict.take()) {
            self.conclude(verdict);
        }
        Ok(())
    }

    /// When to call [`Machine::advance`] again, if nothing else happens.
    pub(super) fn next_timer(&self) -> Option<Timestamp> {
        self.book.agenda.next_timer().filter(|_| !matches!(self.phase, Phase::Draining))
    }
}
