//! Saves that share a database transaction with the application's SQL: transaction steps, and the work batch.

use std::sync::Arc;
use std::time::Duration;

use dormouse_store::{Amend, Failure, Name, Payload, Timestamp, Update, Work, WorkError, format};
use parking_lot::Mutex;

use super::Machine;
use crate::engine::attempt::{Finished, Run};
use crate::engine::record::OpId;
use crate::engine::{Record, Trouble, registry};
use crate::{Error, secs};

/// How long a transaction may take, unless its step says otherwise.
const LIMIT: Duration = secs(5);

fn same_participant(a: &(Name, Payload), b: &(Name, Payload)) -> bool {
    a.0 == b.0
}

impl Machine {
    pub(in crate::engine) fn has_sql(&self) -> bool {
        !(self.book.items.is_empty() && self.book.transactions.is_empty())
    }

    /// The transaction step to run with `update`, if one waits and nothing in the update should be on disk before it.
    pub(in crate::engine) fn transaction(
        &self,
        update: &Update,
        recorded_at: Arc<Mutex<Timestamp>>,
    ) -> Option<(OpId, Work, Amend)> {
        let book = &self.book;
        let op = *book.transactions.first()?;
        let has_effects = update.has_external_effects();
        let job = book
            .jobs
            .get(&op)
            .filter(|_| !(has_effects || book.is_urgent || book.must_sync) && book.announced.is_empty())?;
        let Run::Sql(body) = &job.run else { return None };
        let (success, clock) = (book.success(&self.board.state().ledger, op), self.board.store.clock().clone());
        let amend = move |update: &mut Update, result: &Payload| {
            let now = clock.now();
            *recorded_at.lock() = now;
            update.later_records.extend(success.records(result).map(|record| (now, format::encode(&record))));
            update.scopes.extend(success.scope(result));
            update.progressed = true;
        };
        Some((op, Work::new(vec![body.clone()], job.timeout.unwrap_or(LIMIT)), Arc::new(amend)))
    }

    /// Takes in how a transaction step went. If it failed, `update` was not saved. Otherwise `recorded_at` is the
    /// time of its record, which orders its result here as it would after a reload.
    pub(in crate::engine) fn finish_transaction(
        &mut self,
        op: OpId,
        update: Update,
        result: Result<Payload, WorkError>,
        recorded_at: Timestamp,
    ) {
        self.book.transactions.remove(&op);
        let Some(job) = self.book.jobs.remove(&op) else { return };
        let is_committed = result.is_ok();
        if !is_committed {
            self.take_back(update);
        }
        let at = if is_committed { recorded_at } else { self.now() };
        self.finish_attempt(Finished { op, job, result: result.map_err(Trouble::from), at });
        if is_committed {
            // What that has just recorded is what the transaction committed.
            (self.book.update, self.book.update_bytes) = (Update::default(), 0);
        }
    }

    /// The SQL of the queued items, in order.
    pub(in crate::engine) fn batch(&self) -> Option<Result<Work, Trouble>> {
        let (board, book) = (&self.board, &self.book);
        let body = |items: &[(Name, Payload)]| {
            let participant = book.registry.participant(&items[0].0)?;
            registry::call("participant", &items[0].0, || participant.write(&board.id, items, board.store.limits()))
        };
        let bodies = (!book.items.is_empty())
            .then(|| book.items.chunk_by(same_participant).map(body).collect::<Result<_, _>>())?;
        Some(bodies.map(|bodies| Work::new(bodies, LIMIT)).map_err(Trouble::Fault))
    }

    /// Tells the participants how their items fared.
    pub(in crate::engine) fn report_batch(&mut self, result: Result<(), &Error>) {
        for items in self.book.items.chunk_by(same_participant) {
            let name = &items[0].0;
            let told = self.book.registry.participant(name).and_then(|participant| {
                registry::call("participant", name, || participant.completed(&self.board.id, items, result))
            });
            told.unwrap_or_else(|cause| tracing::warn!(%cause, "a participant was not told of its items"));
        }
        if result.is_ok() {
            self.book.items.clear();
        }
    }

    /// Suspends the instance with its items kept in its state, so that the rest of `update` can be saved without them.
    pub(in crate::engine) fn keep_batch(&mut self, update: Update, error: &Error) {
        self.take_back(update);
        let (now, items) = (self.now(), std::mem::take(&mut self.book.items));
        self.book.record(&mut self.board.state(), now, Record::Kept(items));
        self.suspend(format!("its work batch cannot be committed: {error}"), Failure::new(error.message()));
    }

    /// Makes an update that was not saved the start of the next.
    fn take_back(&mut self, mut update: Update) {
        // These are decided afresh for each save.
        (update.state, update.outcome, update.unlock) = (None, None, false);
        (self.book.update, self.book.reported) = (update, None);
    }
}
