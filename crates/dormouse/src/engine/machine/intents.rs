//! Turns what the code did in a round into records and effects.

use dormouse_store::{Limits, Timestamp};

use super::Book;
use crate::engine::board::State;
use crate::engine::ledger::Progress;
use crate::engine::post::Match;
use crate::engine::record::OpId;
use crate::engine::{Answer, Event, Intent, Job, Kind, Plan, Record, Start};

impl Book {
    /// Applies the round's intents, or none of them. Returns the steps' closures that are no longer needed.
    pub(super) fn apply_round(
        &mut self,
        state: &mut State,
        limits: &Limits,
        now: Timestamp,
        mut message: Option<Match>,
    ) -> Result<Vec<Job>, String> {
        self.check(state, limits)?;
        let (mut intents, mut leftovers) = (std::mem::take(&mut state.intents), Vec::new());
        for intent in intents.drain(..) {
            match intent {
                Intent::Start(op, key, handlers, start) => {
                    let is_new = !state.ledger.ops.contains_key(&op);
                    if is_new {
                        self.record(state, now, Record::Begun { op, key, plan: start.plan(), handlers });
                    }
                    leftovers.extend(self.start(state, op, start, is_new, now));
                }
                Intent::Listen(op) => self.listen(state, op),
                Intent::Take(op) => self.take(state, op, message.take(), now),
                Intent::Drop(op) => leftovers.extend(self.abandon(state, op, now)),
                Intent::End(op, answer) => {
                    if matches!(answer, Answer::Value(_)) {
                        self.end_of_round(state, op, now);
                    }
                    self.end(state, op, now, answer);
                }
                Intent::Yield(op) => {
                    self.end_of_round(state, op, now);
                    self.yielded.insert(op);
                    self.agenda.immediate.insert(op);
                }
                Intent::Round(op, carried) => {
                    self.yielded.remove(&op);
                    self.record_event(state, op, now, Event::Round(carried));
                }
                Intent::Patch(scope, name, answer) => self.record(state, now, Record::Patch { scope, name, answer }),
                Intent::Attribute(name, value) => self.update.attributes.push((name, value)),
                Intent::Enqueue(participant, item) => {
                    self.update_bytes += item.stored_len();
                    self.record(state, now, Record::Queued(participant.clone()));
                    self.items.push((participant, item));
                }
            }
        }
        state.intents = intents;
        Ok(leftovers)
    }

    /// Finds what would go wrong later: too many attributes, for which the store would refuse the whole save, and a
    /// handler that is missing, which is better known before the step that needs it has run.
    fn check(&mut self, state: &State, limits: &Limits) -> Result<(), String> {
        for intent in &state.intents {
            match intent {
                Intent::Attribute(name, Some(_)) => drop(self.attributes.insert(name.clone())),
                Intent::Attribute(name, None) => drop(self.attributes.remove(name)),
                Intent::Start(_, key, _, Start::Step(Job { queue: Some(queue), .. }))
                    if let Err(cause) = limits.check_name("its queue's name", &queue.name) =>
                {
                    return Err(format!("{key} cannot be used: {cause}"));
                }
                Intent::Enqueue(participant, _) => self.registry.participant(participant).map(drop)?,
                Intent::Start(op, _, Some(handlers), _) if !state.ledger.ops.contains_key(op) => {
                    handlers.names().try_for_each(|name| self.registry.handler(name).map(drop))?;
                }
                _ => {}
            }
        }
        limits.check_attribute_count(self.attributes.len()).map_err(|error| error.to_string())
    }

    fn end_of_round(&mut self, state: &mut State, op: OpId, now: Timestamp) {
        if state.ledger.ops[&op].plan == Plan::ConfirmEachRound {
            self.settle(state, op, true, now);
        }
    }

    fn start(&mut self, state: &mut State, id: OpId, start: Start, is_new: bool, now: Timestamp) -> Option<Job> {
        let op = &state.ledger.ops[&id];
        if let Start::Child(_, Some(_)) = start {
            self.spawned.insert(id);
        }
        if let Progress::Ended { at, .. } = op.progress {
            self.schedule_result(op.key.kind, id, at);
        }
        // The recorded plan holds, so a sleep does not begin afresh.
        let until = if let Plan::Until(until) = op.plan { Some(until) } else { None };
        match start {
            Start::Step(job) if !op.is_open() => return Some(job),
            _ if !op.is_open() => {}
            Start::Scope(_) => {}
            Start::Settle { target, confirms } => {
                self.settle(state, target, confirms, now);
                self.end(state, id, now, Answer::Elapsed);
            }
            Start::Step(job) => return self.start_step(state, id, job, is_new, now),
            Start::Value(value) => self.end(state, id, now, Answer::Value(value)),
            Start::Send(signal) => {
                self.update_bytes += signal.data.stored_len();
                self.update.signals.push(signal);
                self.end(state, id, now, Answer::Elapsed);
            }
            Start::Publish(event) => {
                self.update_bytes += event.data.stored_len();
                self.update.events.push(*event);
                self.end(state, id, now, Answer::Elapsed);
            }
            Start::Sleep(_) | Start::Listen(..) => {
                self.open.insert(id);
                until.into_iter().for_each(|until| self.agenda.set_timer(until, id));
                let Start::Listen(_, interest) = start else { return None };
                for topic in self.agenda.post.begin(id, until, interest) {
                    self.agenda.events.add_topic(&topic);
                    self.update.subscriptions.push((topic, true));
                }
            }
            Start::Child(mut child, answer) => {
                if is_new {
                    child.token = id;
                    self.update_bytes += child.input.stored_len();
                    self.update.children.push(*child);
                }
                self.open.insert(id);
                self.agenda.awaited_children += 1;
                answer.into_iter().for_each(|answer| self.end(state, id, now, Answer::Value(answer)));
            }
        }
        None
    }

    /// Puts back on the agenda whatever the operation has passed up.
    fn listen(&mut self, state: &State, id: OpId) {
        let Some(op) = state.ledger.ops.get(&id) else { return };
        match (&op.progress, &op.plan) {
            (Progress::Ended { at, .. }, _) => self.schedule_result(op.key.kind, id, *at),
            _ if self.yielded.contains(&id) => self.agenda.immediate.insert(id),
            (Progress::Begun, Plan::Until(until)) => {
                self.agenda.unset(*until, id);
                self.agenda.set_timer(*until, id);
            }
            _ => {}
        }
        if op.key.kind.is_wait() {
            self.agenda.post.set_listening(id, true);
        }
    }

    /// A sleep or a signal gets its result only as it is taken, so a wait that is dropped has taken nothing.
    fn take(&mut self, state: &mut State, op: OpId, message: Option<Match>, now: Timestamp) {
        if state.ledger.ops[&op].is_open() {
            self.close(state, op, message.as_ref().map(|message| message.number));
            self.update.consumed.extend(message.as_ref().map(|message| message.id));
            let heard = message.as_ref().and_then(|message| message.id.event());
            let answer = message.map_or(Answer::Elapsed, |message| Answer::Value(message.value));
            self.record_event(state, op, now, Event::Ended(answer));
            heard.into_iter().for_each(|event| self.record(state, now, Record::Heard(op, event)));
        }
        self.spawned.remove(&op);
        self.record(state, now, Record::Taken(op));
    }

    fn abandon(&mut self, state: &mut State, id: OpId, now: Timestamp) -> Option<Job> {
        let op = state.ledger.ops.get(&id)?;
        self.spawned.remove(&id);
        if let Progress::Ended { at, .. } = op.progress {
            self.agenda.unset(at, id);
        }
        if !op.is_open() {
            self.settle(state, id, false, now);
            return None;
        }
        if let Plan::Child(child) = &op.plan {
            self.update.cancelled_children.push((child.clone(), id));
        }
        if self.yielded.remove(&id) {
            self.agenda.unset(now, id);
        }
        let job = self.jobs.remove(&id);
        let is_running = op.key.kind == Kind::Step && job.is_none();
        if is_running {
            self.abandoned.push(id);
        }
        let was_waiting = self.transactions.remove(&id) || self.announced.contains(&id);
        let has_begun = !op.key.kind.has_attempts() || op.count > u64::from(was_waiting);
        self.close(state, id, None);
        self.record_event(state, id, now, Event::Dropped);
        if has_begun {
            self.owe_abort(state, id, is_running, now);
        }
        self.settle(state, id, false, now);
        job
    }
}

impl Start {
    fn plan(&self) -> Plan {
        match self {
            Self::Sleep(plan) | Self::Listen(plan, _) | Self::Scope(plan) => plan.clone(),
            Self::Child(child, _) => Plan::Child(child.id.clone()),
            Self::Step(job) if job.at_most_once => Plan::AtMostOnce,
            _ => Plan::None,
        }
    }
}
