//! Builds each save: what has happened, and what the instance now waits for.

use dormouse_store::{Demand, Handlers, Update, Wait, Waits, Wake};

use super::{Book, Machine, Phase};
use crate::engine::ledger::{Ledger, Progress};
use crate::engine::record::OpId;
use crate::engine::{Kind, Plan};

/// How many waits a save names. They are rewritten at every save.
const LISTED_WAITS: usize = 5;

/// Where an instance stands, as a save tells the store.
#[derive(PartialEq)]
pub(super) struct Report {
    pub(super) waits: Waits,
    pub(super) demands: Vec<Demand>,
    pub(super) is_idle: bool,
}

impl Machine {
    /// Whether the instance has nothing to do until a timer or a message comes.
    pub(in crate::engine) fn is_idle(&self, has_bodies: bool) -> bool {
        let book = &self.book;
        let is_over = matches!(self.phase, Phase::Ending(_)) && self.board.state().ledger.debts.settlements.is_empty();
        book.is_settled && !is_over && !has_bodies && book.announced.is_empty() && book.transactions.is_empty()
    }

    /// The save that goes with the instance's creation. Items need a transaction of their own, so with any it is empty.
    pub(in crate::engine) fn take_first_update(&mut self) -> Update {
        self.book.items.is_empty().then(|| self.take_update(false)).flatten().unwrap_or_default()
    }

    /// Whether the code could go further without waiting for anything.
    pub(in crate::engine) fn has_more_to_offer(&self) -> bool {
        self.program.is_some() && !self.book.is_settled
    }

    /// The next save, if there is a reason for one. `has_bodies` says whether any step's task is still running.
    pub(in crate::engine) fn take_update(&mut self, has_bodies: bool) -> Option<Update> {
        let (idle, now) = (self.is_idle(has_bodies), self.now());
        let book = &mut self.book;
        let mut state = self.board.state();
        // Here too, because a machine that is draining does not advance.
        book.apply_clock_step(&mut state, now);
        let demands = book.slots.demands(!matches!(self.phase, Phase::Draining));
        let mut report = Report { waits: book.waits(&state.ledger, &self.phase), demands, is_idle: idle };
        match &self.phase {
            _ if has_bodies => {}
            Phase::Draining => book.update.unlock = true,
            Phase::Ending(outcome) if state.ledger.debts.settlements.is_empty() => {
                book.update.outcome = Some(outcome.clone());
                // Success needs no handler for the rest.
                report.waits.handlers.open = 0;
            }
            _ => {}
        }
        let Update { records, attributes, consumed, scopes, suspend, outcome, unlock, .. } = &book.update;
        let has_changes = !(records.is_empty() && attributes.is_empty() && consumed.is_empty() && scopes.is_empty());
        let has_changes = has_changes || !book.update.subscriptions.is_empty();
        let has_news = suspend.is_some() || outcome.is_some() || *unlock || book.reported.as_ref() != Some(&report);
        book.offers = 0;
        if !(has_changes || has_news || book.must_sync || !book.transactions.is_empty()) {
            return None;
        }
        let mut update = std::mem::take(&mut book.update);
        if update.outcome.is_none() {
            update.state = state.ledger.compact();
        }
        update.waits = report.waits.clone();
        update.demands = report.demands.clone();
        update.idle = idle;
        update.latest_timer_start = state.ledger.timer_starts.get_latest_start();
        // A step that crashes its host is not cleared of blame by waiting its turn.
        update.progressed |= idle && book.slots.is_empty();
        update.cancelling = book.is_cancelling;
        update.inbox_seen = if book.is_cancelling { book.children_counted_at } else { book.agenda.seen };
        (book.reported, book.update_bytes) = (Some(report), 0);
        Some(update)
    }
}

impl Book {
    fn waits(&self, ledger: &Ledger, phase: &Phase) -> Waits {
        let mut waits = Waits::default();
        waits.handlers = Handlers { open: ledger.debts.open, done: ledger.debts.done };
        waits.wake = self.agenda.wake();
        waits.wake.children |= self.is_cancelling && ledger.verdict.is_none() && !matches!(phase, Phase::Ending(_));
        if !ledger.debts.settlements.is_empty() {
            // Nothing else can happen until the handlers have run.
            waits.wake = Wake::default();
            waits.wake.at = self.agenda.next_timer();
            waits.listed.extend(ledger.debts.handler.and_then(|op| self.describe(ledger, op)));
            return waits;
        }
        // A step that is failing is what an operator wants to see, however many others wait with it.
        let failing = self.agenda.first_timers().take(LISTED_WAITS).find(|op| self.jobs.contains_key(op));
        let listed = failing.into_iter().chain(self.open.iter().copied().filter(|op| Some(*op) != failing));
        waits.listed.extend(listed.take(LISTED_WAITS).filter_map(|op| self.describe(ledger, op)));
        waits.unlisted = self.open.len().saturating_sub(LISTED_WAITS) as u64;
        waits
    }

    fn describe(&self, ledger: &Ledger, id: OpId) -> Option<Wait> {
        let op = ledger.ops.get(&id)?;
        let name = op.key.name.clone();
        Some(match (op.key.kind, &op.plan, &op.progress) {
            (_, _, Progress::Failed { error, retry_at: Some(at) }) => {
                Wait::Retry { name, failures: op.failures, at: *at, error: error.clone() }
            }
            (Kind::Sleep, Plan::Until(at), _) => Wait::Timer { name, at: *at },
            (_, _, Progress::Queued(queue)) => Wait::Slot { name, queue: queue.clone() },
            (kind, plan, _) if kind.is_wait() => {
                let until = if let Plan::Until(until) = plan { Some(*until) } else { None };
                let wait = self.agenda.post.wait(id)?;
                let (topics, passed_over) = (wait.interest.topics.iter().take(LISTED_WAITS), wait.passed_over.clone());
                match kind {
                    Kind::Signal => Wait::Signal { name, until, passed_over },
                    _ => Wait::Listen { name, topics: topics.cloned().collect(), until, passed_over },
                }
            }
            (_, Plan::Child(child), _) => Wait::Child { name, id: child.clone() },
            (kind, ..) if kind.is_handler() => Wait::Handler { name, duty: kind.as_str().into() },
            _ => Wait::Step { name, attempt: op.count.max(1).try_into().unwrap_or(u32::MAX) },
        })
    }
}
