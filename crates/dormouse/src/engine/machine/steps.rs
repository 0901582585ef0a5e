//! A step's attempts: announcing them, and deciding what their ends mean.

use dormouse_store::{Failure, Name, Timestamp, Uid, excerpt};

use super::{Book, Machine, Phase};
use crate::engine::attempt::Finished;
use crate::engine::board::State;
use crate::engine::ledger::Progress;
use crate::engine::record::OpId;
use crate::engine::{Answer, Attempt, Event, Job, Kind, Plan, Run, Trouble};
use crate::{Error, ErrorKind};

/// The most of an error that is kept for each failed attempt.
const ATTEMPT_ERROR_BYTES: usize = 1024;

impl Book {
    /// Takes up a step that is new, or that was open when the instance was last saved.
    pub(super) fn start_step(
        &mut self,
        state: &mut State,
        id: OpId,
        job: Job,
        is_new: bool,
        now: Timestamp,
    ) -> Option<Job> {
        let op = &state.ledger.ops[&id];
        #[cfg(feature = "testing")]
        let job = match &self.registry.examiner {
            Some(examiner) => examiner.stubbed(&op.key.name, job),
            None => job,
        };
        // A body that panicked, or whose result could not be stored, has run too. A transaction has left nothing.
        let may_have_run =
            matches!((&op.progress, &job.run), (Progress::Begun | Progress::Failed { .. }, Run::Task(_))) && !is_new;
        if may_have_run && (op.plan == Plan::AtMostOnce || job.at_most_once) {
            let message = "it was cut off, and may or may not have taken effect; it runs at most once";
            let error = Error::of_kind(ErrorKind::Interrupted, message).into_permanent().at_step(&op.key.name);
            self.end(state, id, now, Answer::Error(error.0));
            return Some(job);
        }
        self.open.insert(id);
        self.jobs.insert(id, job);
        match op.progress {
            _ if is_new && self.jobs[&id].queue.is_some() => self.queue_up(state, id, true, now),
            _ if is_new => self.announce(id),
            Progress::Failed { retry_at: Some(at), .. } => self.agenda.set_timer(at, id),
            _ => self.announce_again(state, id, now),
        }
        None
    }

    pub(super) fn announce_again(&mut self, state: &mut State, op: OpId, now: Timestamp) {
        if self.jobs[&op].queue.is_some() {
            return self.queue_up(state, op, false, now);
        }
        self.record_event(state, op, now, Event::Attempt);
        self.announce(op);
    }

    /// Has the next attempt wait for a slot.
    fn queue_up(&mut self, state: &mut State, op: OpId, is_first: bool, now: Timestamp) {
        let Some(queue) = &self.jobs[&op].queue else { return };
        self.slots.wait(op, queue);
        let queue = queue.name.clone();
        if !matches!(&state.ledger.ops[&op].progress, Progress::Queued(recorded) if *recorded == queue) {
            self.record_event(state, op, now, Event::Queued { queue, is_first });
        }
    }

    fn announce(&mut self, op: OpId) {
        match self.jobs[&op].run {
            Run::Task(_) => self.announced.insert(op),
            Run::Sql(_) => self.transactions.insert(op),
        };
    }
}

impl Machine {
    /// The attempts whose beginning has been committed.
    pub(in crate::engine) fn take_attempts(&mut self, uid: Uid) -> Vec<(OpId, Attempt, Job)> {
        let (state, book) = (self.board.state(), &mut self.book);
        if !book.update.records.is_empty() {
            return Vec::new();
        }
        let attempts = std::mem::take(&mut book.announced).into_iter().filter_map(|id| {
            let (job, op) = (book.jobs.remove(&id)?, &state.ledger.ops[&id]);
            let (board, name, mut path) = (self.board.clone(), op.key.name.clone(), state.ledger.path(id));
            let mut uid = uid;
            if let Some((_, debt)) = book.page.front().filter(|_| op.key.kind.is_handler()) {
                uid = debt.duties.origin.unwrap_or(uid);
                path.splice(..0, debt.path.iter().cloned());
            }
            Some((id, Attempt { board, uid, name, number: op.count, path }, job))
        });
        attempts.collect()
    }

    /// Announces the steps for which the store has just given slots. Any that are not used go back with the next save.
    pub(super) fn admit(&mut self, slots: &[(Name, u64)]) {
        let (now, mut state, book) = (self.now(), self.board.state(), &mut *self.book);
        for reported in book.reported.iter_mut().flat_map(|reported| &mut reported.demands) {
            reported.running = slots.iter().find(|(queue, _)| *queue == reported.queue).map_or(0, |(_, count)| *count);
        }
        if matches!(self.phase, Phase::Draining) {
            return;
        }
        for op in book.slots.share_out(slots) {
            book.record_event(&mut state, op, now, Event::Admitted);
            book.announce(op);
        }
    }

    /// The running steps that the code has dropped since the last call.
    pub(in crate::engine) fn take_abandoned(&mut self) -> Vec<OpId> {
        std::mem::take(&mut self.book.abandoned)
    }

    /// Records that the announced bodies did not begin after all, so that none is later taken for cut off. A cancel
    /// also ends every wait, and leaves a handler alone.
    pub(super) fn withdraw_attempts(&mut self) {
        let (now, is_cancel) = (self.now(), matches!(self.phase, Phase::Cancelling));
        let (mut state, book) = (self.board.state(), &mut *self.book);
        let spared = state.ledger.debts.handler.filter(|_| is_cancel);
        let waiting = [&mut book.announced, &mut book.transactions]
            .map(|ops| Vec::from_iter(ops.extract_if(.., |op| Some(*op) != spared)));
        for op in waiting.concat() {
            if book.jobs.contains_key(&op) {
                book.record_event(&mut state, op, now, Event::Withdrawn);
                book.slots.release(op);
                book.is_settled = false;
            }
        }
        if is_cancel {
            let is_running = |op: &OpId| state.ledger.ops[op].key.kind == Kind::Step && !book.jobs.contains_key(op);
            for op in Vec::from_iter(book.open.iter().copied().filter(|op| !is_running(op) && Some(*op) != spared)) {
                book.close(&state, op, None);
            }
        }
    }

    pub(in crate::engine) fn finish_attempt(&mut self, Finished { op, job, result, at }: Finished) {
        if !self.book.open.contains(&op) {
            return result.map_or((), |result| self.book.finished_after_all(op, result));
        }
        self.book.slots.release(op);
        self.book.is_urgent |= matches!(job.run, Run::Task(_));
        let mut state = self.board.state();
        let (name, failures) =
            (state.ledger.ops[&op].key.name.clone(), state.ledger.ops[&op].failures.saturating_add(1));
        let kind = state.ledger.ops[&op].key.kind;
        let what = || format!("{}{} `{name}`", kind.as_str(), if kind.is_handler() { " handler" } else { "" });
        // A step that gives up because it was told to must not hold up the cancel.
        let is_moot = self.book.is_cancelling && !kind.is_handler();
        let (failure, reason) = match result {
            Ok(value) => return self.book.end(&mut state, op, at, Answer::Value(value)),
            Err(Trouble::Fault(cause)) => (Failure::new(&cause), format!("{} cannot be completed: {cause}", what())),
            Err(Trouble::Error(error)) => {
                let is_final = error.is_permanent() || job.at_most_once;
                let delay = job.retry.delay_after(failures).filter(|_| !is_final && !is_moot);
                if let Some(delay) = delay.map(|delay| error.0.retry_after.unwrap_or(delay)) {
                    tracing::info!(step = %name, %error, ?delay, "a step failed and will be retried");
                    let (error, retry_at) = (excerpt(error.message(), ATTEMPT_ERROR_BYTES), at + delay);
                    self.book.record_event(&mut state, op, at, Event::Failed { error, retry_at: Some(retry_at) });
                    self.book.agenda.set_timer(retry_at, op);
                    self.book.jobs.insert(op, job);
                    return;
                }
                // Nobody is there to catch a handler's error, and its work must not be lost.
                if (is_final || !job.retry.suspends) && !kind.is_handler() {
                    return self.book.end(&mut state, op, at, Answer::Error(error.into_permanent().at_step(&name).0));
                }
                let attempts =
                    if failures == 1 { "its only attempt".to_owned() } else { format!("all {failures} attempts") };
                let reason = format!("{} failed {attempts}: {}", what(), excerpt(error.message(), ATTEMPT_ERROR_BYTES));
                (error.0.failure, reason)
            }
        };
        let error = excerpt(&failure.message, ATTEMPT_ERROR_BYTES);
        self.book.record_event(&mut state, op, at, Event::Failed { error, retry_at: None });
        if is_moot {
            self.book.close(&state, op, None);
        }
        drop(state);
        if !is_moot {
            let mut failure = failure;
            failure.step = Some(name);
            self.suspend(reason, failure);
        }
    }
}
