//! The live part of an instance's records: what a replay needs, and nothing else.
//!
//! Applying the records in order builds it, on the first run and on a load alike. It is also the saved state.

use std::collections::BTreeMap;

use dormouse_store::{Bytes, Contents, Name, Outcome, Payload, StoreError, Timestamp, format};
use serde::{Deserialize, Serialize};

use super::debts::{Debts, HandlerSet, Settlement};
use super::record::{Answer, Event, OpId, OpKey, Plan, ROOT, Record};
use super::timer_starts::TimerStarts;

/// Roughly the bytes of a record with no payload.
const RECORD_BYTES: usize = 24;
/// Past this, a state is not worth writing in one piece, and the records serve instead.
const LARGEST_STATE: usize = 128 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// Boxed, or the first operation of every instance would pay for a node of eleven.
    pub(crate) ops: BTreeMap<OpId, Box<Op>>,
    /// By scope and name.
    pub(crate) patches: BTreeMap<(OpId, Name), Patch>,
    pub(crate) debts: Debts,
    pub(crate) verdict: Option<Outcome>,
    /// Items of the work batch that could not be committed.
    pub(crate) kept: Vec<(Name, Payload)>,
    /// Whether the code has queued an item, which it must not do again even if it has begun no operation.
    pub(crate) has_queued: bool,
    /// The step that an operator answered last, and the number of the debt that it may have got.
    pub(crate) resolved: Option<(OpId, u64)>,
    pub(crate) last_op: OpId,
    /// Orders the results taken and the patches asked for.
    last_turn: u64,
    /// Roughly the bytes of this ledger.
    live_bytes: usize,
    /// Roughly the bytes of the saved state and the records since, which is what a load would read.
    #[serde(skip)]
    stored_bytes: usize,
    /// When each open timer that counts a duration was started.
    #[serde(deserialize_with = "format::decode_final_field")]
    pub(crate) timer_starts: TimerStarts,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Op {
    pub(crate) key: OpKey,
    pub(crate) plan: Plan,
    pub(crate) progress: Progress,
    /// A step's attempts so far, or a loop's finished rounds.
    pub(crate) count: u64,
    /// A step's failed attempts since it last got a fresh budget.
    pub(crate) failures: u32,
    /// The turn at which its result was taken.
    pub(crate) taken: Option<u64>,
    pub(crate) handlers: Option<Box<HandlerSet>>,
    /// How many debts it and the operations inside it have, for which no settlement is queued.
    pub(crate) debts: u64,
    /// None of those debts is below this number.
    floor: u64,
    /// A scope's operations.
    members: Vec<OpId>,
    bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Progress {
    /// For a step, its body may be running.
    Begun,
    Withdrawn,
    Failed {
        error: String,
        retry_at: Option<Timestamp>,
    },
    Round(Payload),
    Ended {
        at: Timestamp,
        answer: Answer,
    },
    Dropped,
    /// A step waits for a slot in this queue.
    Queued(Name),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Patch {
    pub(crate) answer: bool,
    pub(crate) turn: u64,
}

impl Op {
    pub(crate) fn is_open(&self) -> bool {
        !matches!(self.progress, Progress::Ended { .. } | Progress::Dropped)
    }

    /// The end of a sleep, a wait's timeout, or the time of a step's next attempt.
    pub(crate) fn get_deadline_mut(&mut self) -> Option<&mut Timestamp> {
        match (&mut self.plan, &mut self.progress) {
            (Plan::Until(deadline), _) | (_, Progress::Failed { retry_at: Some(deadline), .. }) => Some(deadline),
            _ => None,
        }
    }
}

impl Ledger {
    pub(crate) fn load(contents: &Contents) -> Result<Self, StoreError> {
        let state = contents.state.as_ref().map(|state| format::decode("the saved state", state));
        let mut ledger: Self = state.transpose()?.unwrap_or_default();
        ledger.stored_bytes = ledger.live_bytes;
        for (at, bytes) in &contents.records {
            ledger
                .apply(*at, format::decode("a record", bytes)?)
                .ok_or_else(|| StoreError::Damaged("a record is about an operation that never began".into()))?;
        }
        Ok(ledger)
    }

    /// `None` if the record names an operation that is not here.
    pub(crate) fn apply(&mut self, at: Timestamp, record: Record) -> Option<()> {
        match record {
            Record::Begun { op, key, mut plan, handlers } => {
                if let Plan::RelativeDeadline(deadline) = plan {
                    self.timer_starts.insert(op, at, deadline);
                    plan = Plan::Until(deadline);
                }
                if key.kind.is_handler() {
                    self.debts.handler = Some(op);
                }
                if key.scope != ROOT {
                    self.ops.get_mut(&key.scope)?.members.push(op);
                }
                let (count, bytes) = (u64::from(key.kind.has_attempts()), RECORD_BYTES);
                let new = Op {
                    key,
                    plan,
                    progress: Progress::Begun,
                    count,
                    failures: 0,
                    taken: None,
                    handlers,
                    debts: 0,
                    floor: self.debts.height,
                    members: Vec::new(),
                    bytes,
                };
                self.ops.insert(op, Box::new(new));
                self.last_op = self.last_op.max(op);
                self.live_bytes += bytes;
                self.stored_bytes += bytes;
            }
            Record::Event { op, event, .. } => self.advance(op, at, event)?,
            Record::Taken(op) => {
                self.last_turn += 1;
                self.ops.get_mut(&op)?.taken = Some(self.last_turn);
            }
            Record::Patch { scope, name, answer } => {
                self.last_turn += 1;
                self.patches.insert((scope, name), Patch { answer, turn: self.last_turn });
            }
            Record::Owed { op, duties, .. } => {
                self.debts.height += 1;
                self.debts.open += 1;
                self.debts.confirmable += u64::from(duties.confirm.is_some());
                self.change_debts(op, |debts| debts + 1);
            }
            Record::Settle { target, confirms } => {
                let (mut floor, below) = (0, self.debts.height);
                if target != ROOT {
                    let op = self.ops.get_mut(&target)?;
                    floor = std::mem::replace(&mut op.floor, below);
                    let queued = op.debts;
                    self.change_debts(target, |debts| debts.saturating_sub(queued));
                }
                self.debts.settlements.push_back(Settlement { target, confirms, floor, below });
            }
            Record::Cleared { below, closed, confirmable } => {
                let debts = &mut self.debts;
                debts.open = debts.open.checked_sub(closed)?;
                debts.confirmable = debts.confirmable.checked_sub(confirmable)?;
                debts.settlements.front_mut()?.below = below;
                debts.settlements.pop_front_if(|settlement| settlement.below <= settlement.floor);
                if let Some(handler) = debts.handler.take_if(|op| self.ops.get(op).is_some_and(|op| !op.is_open())) {
                    debts.done += 1;
                    self.live_bytes -= self.ops.remove(&handler)?.bytes;
                }
                self.stored_bytes += RECORD_BYTES;
            }
            Record::Verdict(outcome) => self.verdict = Some(outcome),
            Record::Queued(_) => {
                self.has_queued = true;
                self.stored_bytes += RECORD_BYTES;
            }
            Record::Kept(items) => self.kept = items,
            Record::Resolved(id) => {
                if self.voided_by_resolving(id).is_some() {
                    let confirms = self.ops.get(&id)?.handlers.as_ref()?.confirm.is_some();
                    self.debts.open = self.debts.open.checked_sub(1)?;
                    self.debts.confirmable = self.debts.confirmable.checked_sub(confirms.into())?;
                    self.change_debts(id, |debts| debts.saturating_sub(1));
                }
                self.resolved = Some((id, self.debts.height));
            }
            Record::HandedOver { .. } => {}
            Record::Heard(..) => self.stored_bytes += RECORD_BYTES,
            Record::TimerRestarted(op, deadline) => {
                *self.ops.get_mut(&op)?.get_deadline_mut()? = deadline;
                self.timer_starts.set_deadline(op, deadline);
                self.stored_bytes += RECORD_BYTES;
            }
        }
        Some(())
    }

    /// The debt of an operator's earlier answer to this step, if it has one.
    pub(crate) fn voided_by_resolving(&self, id: OpId) -> Option<u64> {
        let is_in_debt = self.ops.get(&id).is_some_and(|op| op.debts > 0);
        self.resolved.filter(|(op, _)| *op == id && is_in_debt).map(|(_, debt)| debt)
    }

    fn change_debts(&mut self, mut id: OpId, change: impl Fn(u64) -> u64) {
        while let Some(op) = self.ops.get_mut(&id) {
            (op.debts, id) = (change(op.debts), op.key.scope);
        }
    }

    fn advance(&mut self, id: OpId, at: Timestamp, event: Event) -> Option<()> {
        let op = self.ops.get_mut(&id)?;
        if matches!(
            (&event, &op.progress),
            (Event::Attempt | Event::Queued { .. }, Progress::Failed { retry_at: None, .. })
        ) {
            op.failures = 0;
        }
        let (payload_bytes, progress) = match event {
            Event::Attempt | Event::Admitted => {
                op.count += 1;
                (0, Progress::Begun)
            }
            Event::Queued { queue, is_first } => {
                op.count = op.count.saturating_sub(is_first.into());
                (0, Progress::Queued(queue))
            }
            Event::Withdrawn => {
                op.count = op.count.saturating_sub(1);
                (0, Progress::Withdrawn)
            }
            Event::Failed { error, retry_at } => {
                op.failures = op.failures.saturating_add(1);
                (error.len(), Progress::Failed { error, retry_at })
            }
            Event::Round(carried) => {
                op.count += 1;
                (carried.stored_len(), Progress::Round(carried))
            }
            Event::Ended(answer) => (answer.bytes(), Progress::Ended { at, answer }),
            Event::Dropped => (0, Progress::Dropped),
        };
        match progress {
            Progress::Failed { retry_at: Some(deadline), .. } => self.timer_starts.insert(id, at, deadline),
            _ => self.timer_starts.remove(id),
        }
        op.progress = progress;
        // The beginning and the latest event are live. Earlier events no longer are.
        let bytes = 2 * RECORD_BYTES + payload_bytes;
        self.live_bytes = self.live_bytes + bytes - std::mem::replace(&mut op.bytes, bytes);
        self.stored_bytes += RECORD_BYTES + payload_bytes;
        // Every event of a scope ends a round of it, and all that happened in the round folds into the event.
        let mut folded = std::mem::take(&mut op.members);
        self.forget_patches(id);
        while let Some(member) = folded.pop() {
            let gone = self.ops.remove(&member)?;
            self.forget_patches(member);
            self.timer_starts.remove(member);
            self.live_bytes -= gone.bytes;
            folded.extend(gone.members);
        }
        Some(())
    }

    /// The patches whose answer was `true`, in the order of their turns.
    pub(crate) fn patches_in_force(&self) -> Vec<(u64, Name)> {
        let in_force = self.patches.iter().filter(|(_, patch)| patch.answer);
        let mut patches = Vec::from_iter(in_force.map(|((_, name), patch)| (patch.turn, name.clone())));
        patches.sort_unstable();
        patches
    }

    fn forget_patches(&mut self, scope: OpId) {
        self.patches.extract_if((scope, Name::default())..(scope + 1, Name::default()), |_, _| true).for_each(drop);
    }

    /// The state to save, once half of what a load would read is dead. So loading costs at most twice what is live,
    /// and states cost no more to write than the records did.
    pub(crate) fn compact(&mut self) -> Option<Bytes> {
        let is_due = self.stored_bytes > 2 * self.live_bytes && self.live_bytes <= LARGEST_STATE;
        is_due.then(|| {
            self.stored_bytes = self.live_bytes;
            format::encode(self)
        })
    }

    /// An operation and the scopes around it, from the inside out.
    pub(crate) fn lineage(&self, op: OpId) -> impl Iterator<Item = (OpId, &Op)> {
        let find = |id: OpId| Some((id, &**self.ops.get(&id)?));
        std::iter::successors(find(op), move |(_, op)| find(op.key.scope))
    }

    /// Where an operation is, from the outermost scope in: each key with the round that it is in.
    pub(crate) fn path(&self, op: OpId) -> Vec<(OpKey, u64)> {
        let round = |op: &Op| if op.key.kind == super::Kind::Repeat { op.count } else { 0 };
        let mut path: Vec<_> = self.lineage(op).map(|(_, op)| (op.key.clone(), round(op))).collect();
        path.reverse();
        path
    }
}
