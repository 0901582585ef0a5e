//! An operator's answer to a step. It is recorded as the body's own result would have been, with no need for the code.

use std::ops::RangeInclusive;

use dormouse_store::{Bytes, Edit, Name, Payload, StoreError, Timestamp, format};

use super::Book;
use crate::Error;
use crate::engine::board::State;
use crate::engine::debts::place;
use crate::engine::ledger::{Ledger, Op, Progress};
use crate::engine::record::OpId;
use crate::engine::{Answer, Record};

/// The step or handler of a suspended instance that is to be answered.
pub(crate) struct Stuck {
    ledger: Ledger,
    op: OpId,
}

impl Stuck {
    /// Finds the step that is `named`, or else the one that is `blamed` for the suspension, or else the only one.
    pub(crate) fn find(ledger: Ledger, named: Option<&Name>, blamed: Option<&Name>) -> Result<Self, String> {
        // An answer that the code has not taken, because it is of the wrong type say, can be given again.
        let is_untaken = |id: OpId, op: &Op| {
            let has_value = matches!(op.progress, Progress::Ended { answer: Answer::Value(_), .. });
            has_value && op.taken.is_none() && ledger.resolved.is_some_and(|(resolved, _)| resolved == id)
        };
        let can_be_answered = |(id, op): &(&OpId, &Op)| {
            let kind = op.key.kind;
            kind.has_attempts()
                && (op.is_open() || is_untaken(**id, op))
                && (kind.is_handler() || ledger.verdict.is_none())
        };
        let mut steps = Vec::from_iter(ledger.ops.iter().map(|(id, op)| (id, &**op)).filter(can_be_answered));
        // Of several with one name, one that has run out of attempts comes first.
        steps.sort_by_key(|(_, op)| !matches!(op.progress, Progress::Failed { retry_at: None, .. }));
        let called = |name: &Name| steps.iter().find(|(_, op)| op.key.name == *name);
        let found = match named {
            Some(name) => called(name),
            None => blamed.and_then(called).or(steps.first().filter(|_| steps.len() == 1)),
        };
        if let Some(op) = found.map(|(id, _)| **id) {
            return Ok(Self { ledger, op });
        }
        let names = super::fork::listed(steps.iter().map(|(_, op)| &op.key.name));
        Err(match named {
            _ if steps.is_empty() => "none of its steps is unfinished; mend the cause, and resume it".into(),
            Some(name) => format!("it has no unfinished step `{name}`; name one of: {names}"),
            None => format!("several of its steps are unfinished; name one of: {names}"),
        })
    }

    pub(crate) fn name(&self) -> &Name {
        &self.ledger.ops[&self.op].key.name
    }

    /// If it is a handler, the places of the stored debts. The first of them is the one that it pays.
    pub(crate) fn debts(&self) -> Option<RangeInclusive<u64>> {
        let debts = &self.ledger.debts;
        debts.settlements.front().filter(|_| debts.handler == Some(self.op)).map(|settlement| settlement.places())
    }

    /// `debt` is the first that is stored in [`Stuck::debts`].
    pub(crate) fn answer(
        self,
        result: Result<Payload, Error>,
        debt: Option<&(u64, Bytes)>,
        now: Timestamp,
    ) -> Result<Edit, StoreError> {
        let answer = result.map_err(|error| error.into_permanent().at_step(self.name())).into();
        let mut book = Book::default();
        if let Some((at, debt)) = debt {
            book.page.push_back((place(*at), format::decode("a handler's record", debt)?));
        }
        book.update.scopes.extend(self.ledger.voided_by_resolving(self.op).map(|debt| (place(debt), None)));
        let mut state = State { ledger: self.ledger, ..State::default() };
        book.record(&mut state, now, Record::Resolved(self.op));
        book.end(&mut state, self.op, now, answer);
        Ok(Edit { records: book.update.records, scopes: book.update.scopes, ..Edit::default() })
    }
}
