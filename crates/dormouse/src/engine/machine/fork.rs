//! Choosing the records that a fork begins with.
//!
//! It keeps what came before the chosen step began. It also keeps the result of whatever was under way beside that step
//! and succeeded later, or that would be done twice. That goes for all that began in the same round, since which of those
//! came first is a matter of how they were polled. Its debts are those of the kept operations that are still open,
//! numbered afresh, so nothing of the source's own settling is kept.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::{Range, RangeInclusive};

use dormouse_store::{Bytes, Edit, InstanceId, Name, Payload, StoreError, Timestamp, Uid, format};

use super::settling::debt;
use crate::engine::debts::{Debt, Duties, place};
use crate::engine::ledger::{Ledger, Progress};
use crate::engine::record::{OpId, OpKey, ROOT};
use crate::engine::{Answer, Event, Kind, Record};

/// How many names a refusal offers.
const LISTED: usize = 20;

/// All that a completed instance has recorded, and what became of its debts.
#[derive(Default)]
pub(crate) struct Past {
    records: Vec<(Timestamp, Record)>,
    ledger: Ledger,
    /// By number.
    debts: Vec<Owed>,
    unsettled: BTreeSet<u64>,
    /// The debt of the handler that began last.
    paying: Option<usize>,
}

struct Owed {
    /// Where it is among the records.
    index: usize,
    op: OpId,
    key: OpKey,
    debt: Debt,
    is_stored: bool,
    fate: Fate,
}

enum Fate {
    /// No handler has run for it.
    Open,
    /// Its compensate or abort handler has begun.
    Undone(Kind),
    /// It was confirmed, or void.
    Closed,
    HandedOver(InstanceId),
}

/// Some distinct names, for a refusal.
pub(super) fn listed<'a>(names: impl Iterator<Item = &'a Name>) -> String {
    let mut seen = HashSet::new();
    let names = names.filter(|name| seen.insert(*name)).take(LISTED);
    Vec::from_iter(names.map(|name| format!("`{name}`"))).join(", ")
}

impl Past {
    /// Where the store keeps debts.
    pub(crate) const DEBTS: RangeInclusive<u64> = 0..=u64::MAX;

    /// Takes in the next record. They must come in order, from the first.
    pub(crate) fn add(&mut self, at: Timestamp, bytes: &[u8]) -> Result<(), StoreError> {
        let record: Record = format::decode("a record", bytes)?;
        self.follow_debts(&record)
            .and_then(|()| self.ledger.apply(at, record.clone()))
            .ok_or_else(|| StoreError::Damaged("a record is about an operation that never began".into()))?;
        self.records.push((at, record));
        Ok(())
    }

    /// Takes in a debt that is still stored, which may say more than its record does.
    pub(crate) fn add_stored(&mut self, at: u64, bytes: &Bytes) -> Result<(), StoreError> {
        if let Some(owed) = self.debts.get_mut(place(at) as usize) {
            (owed.debt, owed.is_stored) = (format::decode("a handler's record", bytes)?, true);
        }
        Ok(())
    }

    fn follow_debts(&mut self, record: &Record) -> Option<()> {
        let (ledger, debts) = (&self.ledger, &mut self.debts);
        let settlement = ledger.debts.settlements.front();
        match record {
            Record::Owed { op: id, duties, .. } => {
                let op = ledger.ops.get(id)?;
                let argument = match &op.progress {
                    Progress::Ended { answer: Answer::Value(result), .. } => Some(result.clone()),
                    _ => op.handlers.as_ref()?.abort.clone().map(|(_, argument)| argument),
                };
                let debt = debt(ledger, *id, duties.clone(), argument.unwrap_or_else(Payload::null));
                let (index, key) = (self.records.len(), op.key.clone());
                self.unsettled.insert(debts.len() as u64);
                debts.push(Owed { index, op: *id, key, debt, is_stored: false, fate: Fate::Open });
            }
            Record::Begun { key, .. } if key.kind.is_handler() => {
                let settlement = settlement?;
                let mut next = self.unsettled.range(..settlement.below).rev().map(|number| *number as usize);
                let number = *self.paying.insert(next.find(|number| settlement.covers(&debts[*number].debt))?);
                if key.kind != Kind::Confirm {
                    debts[number].fate = Fate::Undone(key.kind);
                }
            }
            Record::Event { kind: Kind::Confirm, event: Event::Ended(_), .. } => {
                debts[self.paying?].fate = Fate::Closed
            }
            Record::Cleared { below, .. } => {
                let settlement = settlement?;
                let is_covered = |number: &u64| settlement.covers(&debts[*number as usize].debt);
                self.unsettled.extract_if(*below..settlement.below.max(*below), is_covered).for_each(drop);
            }
            Record::Resolved(op) => {
                if let Some(void) = ledger.voided_by_resolving(*op) {
                    self.unsettled.remove(&void);
                    debts.get_mut(void as usize)?.fate = Fate::Closed;
                }
            }
            Record::HandedOver { debts: numbers, to } => {
                for number in numbers {
                    debts.get_mut(*number as usize)?.fate = Fate::HandedOver(to.clone());
                }
            }
            _ => {}
        }
        Some(())
    }

    /// The operations of workflow code, each with the place of its first record.
    fn operations(&self) -> impl DoubleEndedIterator<Item = (usize, OpId, &OpKey)> {
        self.records.iter().enumerate().filter_map(|(index, (_, record))| match record {
            Record::Begun { op, key, .. } if !key.kind.is_handler() => Some((index, *op, key)),
            _ => None,
        })
    }

    /// Where the last operation of this name began.
    fn find(&self, step: &Name) -> Result<usize, String> {
        self.operations().rfind(|(.., key)| key.name == *step).map(|(index, ..)| index).ok_or_else(|| {
            let names = || self.operations().map(|(.., key)| &key.name);
            let suggestion = Name::suggest(step, names().map(Name::as_str));
            match names().next() {
                Some(_) => format!("it has no step `{step}`; {suggestion}name one of: {}", listed(names())),
                None => "it began no step, so start a new instance instead".into(),
            }
        })
    }

    /// The records from the last result that the code got before `cut`, up to the next.
    fn round_around(&self, cut: usize) -> Range<usize> {
        let is_turn = |(_, record): &(Timestamp, Record)| {
            matches!(record, Record::Taken(_) | Record::Event { event: Event::Round(_), .. })
        };
        let (before, after) = self.records.split_at(cut);
        before.iter().rposition(is_turn).unwrap_or(0)..cut + after.iter().position(is_turn).unwrap_or(after.len())
    }

    /// Where each operation last ended, if a fork at `cut` can keep that, and whether it had a value.
    fn ends(&self, cut: usize) -> HashMap<OpId, (usize, bool)> {
        let mut ends = HashMap::new();
        for (index, (_, record)) in self.records.iter().enumerate() {
            let Record::Event { op, kind, event: event @ (Event::Ended(_) | Event::Dropped), .. } = record else {
                continue;
            };
            let has_value = matches!(event, Event::Ended(Answer::Value(_)));
            let is_success = has_value || matches!(event, Event::Ended(Answer::Elapsed));
            // A scope's end would fold away the very step that is to run again.
            if index < cut || (is_success && !matches!(kind, Kind::Scope | Kind::Repeat)) {
                ends.insert(*op, (index, has_value));
            } else if ends.get(op).is_some_and(|(end, _)| *end >= cut) {
                ends.remove(op);
            }
        }
        ends
    }

    /// The operations that a fork at `cut` keeps, each with the place of its end if that is kept too.
    fn choose(&self, cut: usize, round: &Range<usize>) -> HashMap<OpId, Option<usize>> {
        let undone = self.debts.iter().filter(|owed| matches!(owed.fate, Fate::Undone(_)));
        let (undone, ends) = (HashSet::<_>::from_iter(undone.map(|owed| owed.op)), self.ends(cut));
        let mut chosen = HashMap::from([(ROOT, None)]);
        for (index, op, key) in self.operations().take_while(|(index, ..)| *index < round.end) {
            let end = ends.get(&op);
            let keeps = match key.kind {
                _ if index == cut || !chosen.contains_key(&key.scope) => false,
                // A child reports only to the instance that started it, so one without a result must be started anew.
                Kind::Child => end.is_some(),
                _ if index < round.start => true,
                // A time limit on the chosen step must begin afresh with it.
                Kind::Sleep => false,
                kind if kind.is_wait() => end.is_some_and(|(_, has_value)| *has_value),
                _ if index < cut => true,
                _ if undone.contains(&op) => false,
                Kind::Scope | Kind::Repeat => true,
                Kind::Settle => false,
                _ => end.is_some(),
            };
            chosen.extend(keeps.then_some((op, end.map(|(index, _)| *index))));
        }
        chosen
    }

    /// What the fork `id` of the instance `source` begins with, and what the source gives up.
    pub(crate) fn fork(&self, step: &Name, source: Uid, id: &InstanceId, now: Timestamp) -> Result<[Edit; 2], String> {
        let cut = self.find(step)?;
        let round = self.round_around(cut);
        let chosen = self.choose(cut, &round);
        let (is_kept, end_of) = (|op: &OpId| chosen.contains_key(op), |op: &OpId| chosen.get(op).copied().flatten());
        self.check(round.end, is_kept)?;

        let mut debts = self.debts.iter().enumerate().peekable();
        let (mut ledger, mut kept, mut given_up, mut numbers) =
            (Ledger::default(), Edit::default(), Edit::default(), Vec::new());
        for (index, (at, record)) in self.records.iter().enumerate() {
            let mut record = record.clone();
            let keeps = match &mut record {
                Record::Begun { op, .. } => is_kept(op),
                Record::Taken(op) | Record::TimerRestarted(op, _) => index < cut && is_kept(op),
                Record::Event { op, .. } => is_kept(op) && (index < cut || end_of(op) == Some(index)),
                Record::Heard(op, event) if end_of(op).is_some() => {
                    kept.heard.push(*event);
                    true
                }
                Record::Patch { scope, .. } => index < round.end && is_kept(scope),
                Record::Queued(_) => index < cut,
                Record::Settle { target, .. } => index < cut && ledger.ops.get(target).is_some_and(|op| op.debts > 0),
                Record::Owed { op, duties, .. } => {
                    let (number, owed) = debts.next_if(|(_, owed)| owed.index == index).expect("each was followed");
                    let keeps = matches!(owed.fate, Fate::Open) && (index < cut || end_of(op).is_some());
                    if keeps {
                        *duties = Duties { origin: duties.origin.or(Some(source)), ..owed.debt.duties.clone() };
                        let debt = format::encode(&Debt { duties: duties.clone(), ..owed.debt.clone() });
                        kept.scopes.push((place(ledger.debts.height), Some(debt)));
                        given_up.scopes.extend(owed.is_stored.then_some((place(number as u64), None)));
                        numbers.push(number as u64);
                    }
                    keeps
                }
                _ => false,
            };
            if keeps {
                kept.records.push((*at, format::encode(&record)));
                ledger.apply(*at, record).ok_or("its records do not fit together")?;
            }
        }
        if !numbers.is_empty() {
            given_up.records.push((now, format::encode(&Record::HandedOver { debts: numbers, to: id.clone() })));
        }
        Ok([kept, given_up])
    }

    /// Refuses a fork that would count on something that no longer stands. It replays the records up to `end`.
    fn check(&self, end: usize, is_kept: impl Fn(&OpId) -> bool) -> Result<(), String> {
        // The earliest is named, since a fork from there keeps none of the others.
        let mut debts = Vec::from_iter(self.debts.iter().filter(|owed| is_kept(&owed.op)));
        debts.sort_by_key(|owed| owed.op);
        for Owed { key, fate, .. } in debts {
            let what = match fate {
                Fate::Open | Fate::Closed => continue,
                Fate::Undone(Kind::Abort) => "which was aborted".to_owned(),
                Fate::Undone(_) => "which was compensated".to_owned(),
                Fate::HandedOver(to) => format!("whose handlers the fork `{to}` has taken over"),
            };
            return Err(format!("the fork would keep {key}, {what}; fork from `{}` or earlier", key.name));
        }
        let has_queued = self.records[..end].iter().any(|(_, record)| matches!(record, Record::Queued(_)));
        match self.ledger.kept.first().filter(|_| has_queued) {
            Some((participant, _)) => Err(format!("its items for `{participant}` were never committed")),
            None => Ok(()),
        }
    }
}
