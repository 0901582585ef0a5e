//! Recording what happens to operations, and keeping the agenda in step with that.

use dormouse_store::{Timestamp, format};

use super::Book;
use crate::engine::board::State;
use crate::engine::ledger::Progress;
use crate::engine::record::OpId;
use crate::engine::{Answer, Event, Kind, Plan, Record};

impl Book {
    pub(super) fn record(&mut self, state: &mut State, at: Timestamp, record: Record) {
        let bytes = format::encode(&record);
        self.update_bytes += bytes.len();
        self.update.records.push((at, bytes));
        state.ledger.apply(at, record).expect("the engine records only what has begun");
    }

    pub(super) fn record_event(&mut self, state: &mut State, op: OpId, at: Timestamp, event: Event) {
        self.update.progressed |=
            !matches!(event, Event::Attempt | Event::Withdrawn | Event::Queued { .. } | Event::Admitted);
        let key = &state.ledger.ops[&op].key;
        let record = Record::Event { op, kind: key.kind, name: key.name.clone(), event };
        self.record(state, at, record);
    }

    /// Records an operation's result, which then waits to be offered.
    pub(super) fn end(&mut self, state: &mut State, op: OpId, at: Timestamp, answer: Answer) {
        self.close(state, op, None);
        self.schedule_result(state.ledger.ops[&op].key.kind, op, at);
        match answer {
            Answer::Value(result) => self.succeed(state, op, at, &result),
            Answer::Elapsed => self.record_event(state, op, at, Event::Ended(answer)),
            // What failed is undone before the code hears of it.
            Answer::Error(_) => {
                self.record_event(state, op, at, Event::Ended(answer));
                self.owe_abort(state, op, false, at);
                self.settle(state, op, false, at);
            }
        }
        self.is_settled = false;
    }

    /// Queues for delivery the result that was recorded at `at`. Its position follows from the records alone, so it is
    /// the same after a reload.
    pub(super) fn schedule_result(&mut self, kind: Kind, op: OpId, at: Timestamp) {
        if kind.has_immediate_result() || self.spawned.contains(&op) {
            self.agenda.immediate.insert(op);
        } else if !kind.is_handler() {
            self.agenda.set_ready(at, op);
        }
    }

    /// Stops waiting for an operation. `message` is the number of the one that it took.
    pub(super) fn close(&mut self, state: &State, id: OpId, message: Option<u64>) {
        let op = &state.ledger.ops[&id];
        if !self.open.remove(&id) {
            return;
        }
        match (&op.plan, &op.progress) {
            (Plan::Until(at), _) | (_, Progress::Failed { retry_at: Some(at), .. }) => self.agenda.unset(*at, id),
            (Plan::Child(_), _) => self.agenda.awaited_children -= 1,
            _ => {}
        }
        if op.key.kind.is_wait() {
            let left = self.agenda.post.end(id, message);
            self.update.subscriptions.extend(left.into_iter().map(|topic| (topic, false)));
        }
        self.slots.release(id);
    }

    /// Records and sets the deadlines that a clock step has changed.
    pub(super) fn apply_clock_step(&mut self, state: &mut State, now: Timestamp) {
        for (op, deadline) in state.ledger.timer_starts.find_new_deadlines(now) {
            let old_deadline = state.ledger.ops.get_mut(&op).and_then(|op| op.get_deadline_mut().copied());
            let Some(old_deadline) = old_deadline else { continue };
            self.record(state, now, Record::TimerRestarted(op, deadline));
            self.agenda.move_timer(op, old_deadline, deadline);
        }
    }

    pub(super) fn take_due_timers(&mut self, state: &mut State, now: Timestamp, until: Timestamp) {
        while let Some((at, op)) = self.agenda.pop_due(until) {
            match self.jobs.contains_key(&op) {
                true => self.announce_again(state, op, now),
                false => self.agenda.set_ready(at, op),
            }
        }
    }
}
