//! Compensation: running up debts as operations end, and settling them.

use dormouse_store::{Bytes, Outcome, Payload, Timestamp, format};

use super::{Book, Machine, Need, Phase};
use crate::engine::board::State;
use crate::engine::debts::{Debt, Duties, place};
use crate::engine::ledger::Ledger;
use crate::engine::record::{OpId, OpKey, ROOT};
use crate::engine::{Answer, Event, Job, Kind, Plan, Record, registry};

/// All that is written when an operation succeeds, but for its result. A transaction commits this with its own SQL.
pub(super) struct Success {
    op: OpId,
    key: OpKey,
    then: Option<Box<Consequence>>,
}

enum Consequence {
    /// It has handlers.
    Owes(u64, Debt),
    /// It is a handler.
    Pays { number: u64, was_confirmable: bool },
}

impl Success {
    pub(super) fn records(&self, result: &Payload) -> impl Iterator<Item = Record> + use<> {
        let (op, OpKey { kind, name, .. }) = (self.op, self.key.clone());
        let then = self.then.as_deref().map(|then| match *then {
            Consequence::Owes(_, ref debt) => Record::Owed { op, name: name.clone(), duties: debt.duties.clone() },
            Consequence::Pays { number, was_confirmable } => {
                Record::Cleared { below: number, closed: 1, confirmable: was_confirmable.into() }
            }
        });
        std::iter::once(Record::Event { op, kind, name, event: Event::Ended(Answer::Value(result.clone())) })
            .chain(then)
    }

    /// The debt to store or to remove.
    pub(super) fn scope(&self, result: &Payload) -> Option<(u64, Option<Bytes>)> {
        Some(match self.then.as_deref()? {
            Consequence::Owes(number, debt) => {
                (place(*number), Some(format::encode(&Debt { argument: result.clone(), ..debt.clone() })))
            }
            Consequence::Pays { number, .. } => (place(*number), None),
        })
    }
}

pub(super) fn debt(ledger: &Ledger, op: OpId, duties: Duties, argument: Payload) -> Debt {
    Debt { owners: ledger.lineage(op).map(|(id, _)| id).collect(), path: ledger.path(op), duties, argument }
}

/// What an operation owes if it finishes, with no argument yet.
fn debt_of_success(ledger: &Ledger, op: OpId) -> Option<Debt> {
    let handlers = ledger.ops[&op].handlers.as_ref()?;
    let duties = Duties {
        undo: handlers.compensate.clone().map(|name| (Kind::Compensate, name)),
        confirm: handlers.confirm.clone(),
        origin: None,
    };
    (duties.undo.is_some() || duties.confirm.is_some()).then(|| debt(ledger, op, duties, Payload::null()))
}

impl Book {
    pub(super) fn success(&self, ledger: &Ledger, op: OpId) -> Success {
        let then = match self.page.front().filter(|_| ledger.debts.handler == Some(op)) {
            Some((number, debt)) => {
                Some(Consequence::Pays { number: *number, was_confirmable: debt.duties.confirm.is_some() })
            }
            None => debt_of_success(ledger, op).map(|debt| Consequence::Owes(ledger.debts.height, debt)),
        };
        Success { op, key: ledger.ops[&op].key.clone(), then: then.map(Box::new) }
    }

    pub(super) fn succeed(&mut self, state: &mut State, op: OpId, at: Timestamp, result: &Payload) {
        let success = self.success(&state.ledger, op);
        success.records(result).for_each(|record| self.record(state, at, record));
        self.update.progressed = true;
        if let Some(scope) = success.scope(result) {
            self.store_debt(scope);
        }
    }

    fn store_debt(&mut self, (place, debt): (u64, Option<Bytes>)) {
        self.update_bytes += debt.as_ref().map_or(0, Bytes::len);
        self.update.scopes.push((place, debt));
    }

    /// Owes the abort of an operation that began and will not finish. If its body `may_yet_finish`, a place is kept
    /// for its compensation too.
    pub(super) fn owe_abort(&mut self, state: &mut State, op: OpId, may_yet_finish: bool, now: Timestamp) {
        let ledger = &state.ledger;
        let abort = ledger.ops[&op].handlers.as_ref().and_then(|handlers| handlers.abort.clone());
        let late = debt_of_success(ledger, op).filter(|late| may_yet_finish && late.duties.undo.is_some());
        if abort.is_none() && late.is_none() {
            return;
        }
        let (name, argument) = abort.unzip();
        let duties = Duties { undo: name.map(|name| (Kind::Abort, name)), confirm: None, origin: None };
        let (number, owed) =
            (ledger.debts.height, debt(ledger, op, duties.clone(), argument.unwrap_or_else(Payload::null)));
        self.stopping.extend(late.map(|late| (op, (number, late))));
        self.store_debt((place(number), Some(format::encode(&owed))));
        self.record(state, now, Record::Owed { op, name: ledger.ops[&op].key.name.clone(), duties });
    }

    /// A dropped step's body finished before it could be stopped, so it is compensated and not aborted.
    pub(super) fn finished_after_all(&mut self, op: OpId, result: Payload) {
        if let Some((number, mut debt)) = self.stopping.remove(&op) {
            (debt.argument, debt.duties.confirm) = (result, None);
            self.store_debt((place(number), Some(format::encode(&debt))));
        }
    }

    /// Queues the settlement of what an operation and those inside it owe.
    pub(super) fn settle(&mut self, state: &mut State, target: OpId, confirms: bool, now: Timestamp) {
        if state.ledger.ops.get(&target).is_some_and(|op| op.debts > 0) {
            self.record(state, now, Record::Settle { target, confirms });
        }
    }

    /// Takes the next debt of the settlement under way off the page, until one has a handler to run.
    fn next_handler(&mut self, state: &mut State, now: Timestamp) -> Option<(Kind, dormouse_store::Name)> {
        let settlement = *state.ledger.debts.settlements.front()?;
        let (mut below, mut closed, mut confirmable, mut handler) = (settlement.below, 0, 0, None);
        while let Some((number, debt)) = self.page.front() {
            // It may have been paid since the page was read.
            if *number < below && settlement.covers(debt) {
                handler = debt.duties.handler(settlement.confirms);
                if handler.is_some() {
                    break;
                }
                (closed, confirmable) = (closed + 1, confirmable + u64::from(debt.duties.confirm.is_some()));
                self.update.scopes.push((place(*number), None));
            }
            below = below.min(*number);
            self.page.pop_front();
        }
        if below < settlement.below {
            self.record(state, now, Record::Cleared { below, closed, confirmable });
        }
        handler
    }
}

/// How far settling has got.
pub(super) enum Settling {
    Done,
    /// A handler is running or waits for its retry, or a dropped body has yet to stop.
    Waiting,
    /// A page that was read now would lack a new debt, or hold one that has been paid.
    Unsaved,
    Needs(Need),
}

impl Machine {
    /// Gets on with the queued settlements.
    pub(super) fn settle(&mut self, has_stopping_bodies: bool, now: Timestamp) -> Result<Settling, String> {
        let book = &mut self.book;
        loop {
            let mut state = self.board.state();
            let debts = &state.ledger.debts;
            let Some(settlement) = debts.settlements.front().copied() else { return Ok(Settling::Done) };
            if book.page_is_for != Some((settlement.target, settlement.floor)) {
                book.page.clear();
            }
            if has_stopping_bodies
                || !book.abandoned.is_empty()
                || debts.handler.is_some_and(|op| book.open.contains(&op))
            {
                return Ok(Settling::Waiting);
            }
            book.stopping.clear();
            if book.page.is_empty() {
                book.page_is_for = Some((settlement.target, settlement.floor));
                return Ok(match book.update.scopes.is_empty() {
                    true => Settling::Needs(Need::Debts(settlement.places())),
                    false => Settling::Unsaved,
                });
            }
            let Some((kind, name)) = book.next_handler(&mut state, now) else { continue };
            drop(state);

            let (code, (_, debt)) = (book.registry.handler(&name)?, &book.page[0]);
            let job = Job {
                retry: book.registry.handler_retry,
                queue: book.registry.handler_queues.get(&name).cloned().map(Box::new),
                ..registry::call("handler", &name, || code(&debt.argument))?
            };
            let mut state = self.board.state();
            let begun = state.ledger.debts.handler;
            let op = begun.unwrap_or_else(|| {
                state.last_op += 1;
                let (op, key) = (state.last_op, OpKey { scope: ROOT, kind, name, occurrence: 0 });
                book.record(&mut state, now, Record::Begun { op, key, plan: Plan::None, handlers: None });
                op
            });
            book.start_step(&mut state, op, job, begun.is_none(), now);
        }
    }

    /// Takes in the page that [`Need::Debts`] asked for.
    pub(in crate::engine) fn read_debts(&mut self, page: Vec<(u64, Bytes)>) -> Result<(), dormouse_store::StoreError> {
        let (now, mut state) = (self.now(), self.board.state());
        if let (true, Some(settlement)) = (page.is_empty(), state.ledger.debts.settlements.front()) {
            let cleared = Record::Cleared { below: settlement.floor, closed: 0, confirmable: 0 };
            self.book.record(&mut state, now, cleared);
        }
        let debts = page.iter().map(|(at, debt)| Ok((place(*at), format::decode("a handler's record", debt)?)));
        debts.collect::<Result<_, _>>().map(|page| self.book.page = page)
    }

    /// Ends the instance with `outcome`, once its handlers have run. If there are any, the verdict is recorded first.
    pub(super) fn conclude(&mut self, outcome: Outcome) {
        let (now, confirms) = (self.now(), matches!(outcome, Outcome::Succeeded(_)));
        // A handler that is under way goes on.
        (self.program, self.phase) = (None, Phase::Ending(outcome.clone()));
        let mut state = self.board.state();
        let debts = &state.ledger.debts;
        let is_owed = if confirms { debts.confirmable > 0 } else { debts.open > 0 };
        if is_owed || !debts.settlements.is_empty() {
            self.book.record(&mut state, now, Record::Verdict(outcome));
        }
        if is_owed {
            self.book.record(&mut state, now, Record::Settle { target: ROOT, confirms });
        }
    }

    /// Ends a cancelled instance whose steps and children have ended. What began and did not finish is aborted.
    pub(super) fn conclude_cancelled(&mut self) {
        let (now, mut state) = (self.now(), self.board.state());
        let began = |op: &crate::engine::ledger::Op| op.count > 0 || !op.key.kind.has_attempts();
        let unfinished = state.ledger.ops.iter().filter(|(_, op)| op.handlers.is_some() && op.is_open() && began(op));
        for op in Vec::from_iter(unfinished.map(|(id, _)| *id)) {
            self.book.owe_abort(&mut state, op, false, now);
        }
        drop(state);
        self.conclude(Outcome::Cancelled(None));
    }
}
