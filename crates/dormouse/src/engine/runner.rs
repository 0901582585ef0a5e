//! The task of one resident instance: it commits what the machine decides, and runs the step bodies.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use dormouse_store::format::NEWER_FORMAT_PATCH;
use dormouse_store::metrics::Series;
use dormouse_store::{
    Create, Failure, Loaded, Lock, Outcome, Save, Saved, StoreError, Suspension, Uid, Update, WorkflowKey,
};
use futures::FutureExt;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tracing::Instrument;

use super::attempt::Finished;
use super::machine::{Bodies, Need};
use super::record::OpId;
use super::sandbox::panic_message;
use super::{Code, Machine, Trouble};
use crate::host::{Idle, Pass, Place, Session};

use crate::{Error, Retry, millis, trace};

/// The instance waits while its work batch is tried again, so this is brief.
const BATCH_RETRY: Retry = Retry::attempts(5).delay(millis(50));
const LOAD_OF_AN_OPERATION: std::time::Duration = std::time::Duration::from_micros(10);

/// An instance that is started in its host's own process, so that its creation and its first save are one commit.
pub(crate) struct Fresh {
    pub(crate) request: Create,
    pub(crate) workflow: WorkflowKey,
    pub(crate) code: Code,
    pub(crate) created: oneshot::Sender<Result<Uid, StoreError>>,
    /// Spares the starter a read, if the instance ends before it is unloaded.
    pub(crate) ended: oneshot::Sender<Outcome>,
}

pub(crate) struct Runner {
    session: Arc<Session>,
    _place: Place,
    /// Held while the instance is not idle.
    pass: Option<Pass>,
    machine: Machine,
    lock: Lock,
    bodies: JoinSet<Finished>,
    running: FxHashMap<OpId, AbortHandle>,
    ended: Option<oneshot::Sender<Outcome>>,
}

impl Runner {
    pub(crate) fn fresh(session: Arc<Session>, place: Place, pass: Pass, fresh: Fresh) -> impl Future<Output = ()> {
        let Fresh { mut request, workflow, code, created, ended } = fresh;
        let span = trace::span(&request.id, &workflow, request.trace.as_deref());
        let run = async move {
            let mut machine = match Machine::fresh(&session.host.store, &request, workflow, &code) {
                Ok(machine) => machine,
                Err(cause) => return drop(created.send(Err(StoreError::Invalid(cause)))),
            };
            machine.advance(Bodies::default());
            let update = machine.take_first_update();
            let sent = Sent::of(&update);
            request.first_save = Some((session.owner, update));
            let missed = session.missed_events();
            let reply =
                session.host.store.instances().create(request).await.inspect_err(|error| session.on_error(error));
            // The starter may have stopped waiting.
            let _ = created.send(reply.as_ref().map(|created| created.uid).map_err(Clone::clone));
            let Ok(Some((lock, standing))) = reply.map(|created| created.held) else { return };
            let mut runner = Self::new(session, place, pass, machine, lock, Some(ended));
            if runner.session.missed_events() != missed {
                runner.machine.board.mailbox.steer();
            }
            if runner.after_save(sent, &standing) {
                runner.run().await;
            }
        };
        run.instrument(span)
    }

    pub(crate) fn loaded(
        session: Arc<Session>,
        place: Place,
        pass: Option<Pass>,
        loaded: Loaded,
        code: Code,
    ) -> impl Future<Output = ()> {
        let span = trace::span(&loaded.id, &loaded.workflow, loaded.trace.as_deref());
        let run = async move {
            let pass = match pass {
                Some(pass) => pass,
                None => session.host.floor.enter().await,
            };
            let lock = loaded.lock;
            let machine = Machine::restore(&session.host.store, loaded, &code);
            // A load is always followed by a save, whose reply makes up for any event that came before this.
            Self::new(session, place, pass, machine, lock, None).run().await;
        };
        run.instrument(span)
    }

    fn new(
        session: Arc<Session>,
        mut place: Place,
        pass: Pass,
        machine: Machine,
        lock: Lock,
        ended: Option<oneshot::Sender<Outcome>>,
    ) -> Self {
        place.settle(lock.uid, &machine.board.mailbox);
        Self {
            session,
            _place: place,
            pass: Some(pass),
            machine,
            lock,
            bodies: JoinSet::new(),
            running: FxHashMap::default(),
            ended,
        }
    }

    async fn run(&mut self) {
        let mailbox = self.machine.board.mailbox.clone();
        // Whatever goes wrong here, the instance must not be left locked and unattended.
        let served = async {
            match AssertUnwindSafe(self.serve()).catch_unwind().await {
                Ok(served) => served,
                Err(panic) => Err(StoreError::Invalid(format!("the engine panicked: {}", panic_message(&*panic)))),
            }
        };
        match mailbox.evicted.run_until_cancelled(served).await {
            None | Some(Ok(())) => {}
            Some(Err(StoreError::LockLost)) => tracing::debug!("the instance was ended, deleted or taken over"),
            Some(Err(error @ (StoreError::Invalid(_) | StoreError::OverLimit { .. } | StoreError::Damaged(_)))) => {
                Box::pin(self.give_up(&error)).await;
            }
            Some(Err(error @ StoreError::NewerFormat(_))) => Box::pin(self.leave_to_newer_host(&error)).await,
            Some(Err(error)) => self.session.abandon(&error),
        }
    }

    /// Unlocks the instance with nothing more saved, and stops claiming it.
    async fn leave_to_newer_host(&mut self, error: &StoreError) {
        tracing::error!(%error, "the instance is left to a newer host");
        let mut update = Update::default();
        update.needs_patch = Some(NEWER_FORMAT_PATCH.into());
        self.session.host.decline(self.machine.board.workflow.clone(), NEWER_FORMAT_PATCH.into());
        self.unlock_with(update).await;
    }

    /// Suspends an instance whose own data the store refuses, which would happen again in any host.
    async fn give_up(&mut self, error: &StoreError) {
        let mut update = Update::default();
        update.suspend = Some(Suspension { reason: error.to_string(), failure: Some(Failure::new(error.to_string())) });
        self.unlock_with(update).await;
    }

    async fn unlock_with(&mut self, mut update: Update) {
        self.bodies.shutdown().await;
        update.unlock = true;
        // Or the store would take the suspension for out of date, and hand the instance straight back.
        update.cancelling = self.machine.board.cancelled.is_cancelled();
        match self.session.host.store.instances().save(Save::new(self.lock, update)).await {
            Ok(_) | Err(StoreError::LockLost) => {}
            Err(error) => self.session.abandon(&error),
        }
    }

    async fn serve(&mut self) -> Result<(), StoreError> {
        let board = self.machine.board.clone();
        let store = board.store.instances();
        let mut unload_at = None;
        loop {
            let news = board.mailbox.take();
            self.collect_bodies();
            if news.must_unload {
                self.machine.drain();
            }
            if self.pass.is_none() && !news.must_unload {
                self.pass = Some(self.session.host.floor.enter().await);
            }
            if let Some(inbox_end) = news.inbox_end {
                self.machine.mail(inbox_end, news.messages);
            }
            // Orders come first, so that no step begins after one has arrived.
            if news.is_steered || news.command.is_some() {
                self.machine.sync();
            } else {
                while let Some(need) = self.advance_machine() {
                    match need {
                        Need::Inbox(from) => self.machine.read_inbox(store.read_inbox(self.lock.uid, from).await?),
                        Need::Fanout(topics) => {
                            self.machine.apply_fanout_status(store.read_fanout(self.lock.uid, &topics).await?)
                        }
                        Need::Debts(places) => {
                            self.machine.read_debts(store.load_scopes(self.lock.uid, places).await?)?
                        }
                    }
                }
            }
            for body in self.machine.take_abandoned().iter().filter_map(|op| self.running.remove(op)) {
                body.abort();
            }

            let Some(update) = self.machine.take_update(!self.bodies.is_empty()) else {
                self.wait(&mut unload_at).await;
                continue;
            };
            #[cfg(feature = "testing")]
            if self.is_crashed(Some(&update)).await? {
                return Ok(());
            }
            unload_at = None;
            let sent = Sent::of(&update);
            if let Some(patch) = &update.needs_patch {
                self.session.host.decline(board.workflow.clone(), patch.clone());
            }
            let mut save = Save::new(self.lock, update);
            save.workflow = Some(board.workflow.name.clone());
            save.command = news.command.as_ref().map(|(lock, _)| *lock);
            let Some(standing) = self.commit(save).await? else {
                if let Some(command) = news.command {
                    board.mailbox.put_back(command);
                }
                continue;
            };
            if let Some((_, applied)) = news.command {
                let _ = applied.send(());
            }
            #[cfg(feature = "testing")]
            if self.is_crashed(None).await? {
                return Ok(());
            }
            if !self.after_save(sent, &standing) {
                return Ok(());
            }
        }
    }

    /// Shows the test kit a commit: its `update` before it is made, and `None` after. If the kit crashes the instance
    /// there, it is unlocked with nothing more saved.
    #[cfg(feature = "testing")]
    async fn is_crashed(&mut self, update: Option<&Update>) -> Result<bool, StoreError> {
        let (Some(examiner), host) = (self.machine.examiner(), &self.session.host) else { return Ok(false) };
        let is_crashed = match update {
            Some(update) => {
                let code = &host.code(&self.machine.board.workflow).expect("a host runs only what it has offered");
                Box::pin(examiner.replay(&mut self.machine, self.lock.uid, code)).await?;
                if let Some(patch) = &update.needs_patch {
                    examiner.declined.lock().push((
                        self.lock.owner,
                        self.machine.board.workflow.clone(),
                        patch.clone(),
                    ));
                }
                examiner.crashes_before(update, &self.machine, self.lock.uid)
            }
            None => examiner.crashes_after(&self.machine, self.lock.uid),
        };
        if is_crashed {
            self.bodies.shutdown().await;
            let mut unlock = Update::default();
            unlock.unlock = true;
            host.store.instances().save(Save::new(self.lock, unlock)).await?;
        }
        Ok(is_crashed)
    }

    fn collect_bodies(&mut self) {
        while let Some(joined) = self.bodies.try_join_next() {
            self.finish(joined);
        }
    }

    /// A body that finished while this task waited may precede a timer or a message, so it is collected first.
    fn advance_machine(&mut self) -> Option<Need> {
        let collected_at = (!self.bodies.is_empty()).then(|| self.machine.board.store.clock().now());
        self.collect_bodies();
        let (any, are_stopping) = (!self.bodies.is_empty(), self.bodies.len() > self.running.len());
        self.machine.advance(Bodies { any, are_stopping, collected_at: collected_at.filter(|_| any) })
    }

    /// Saves, together with the work batch or a transaction step if there is one. `None` if their SQL failed, in which
    /// case nothing was saved and the machine has taken the update back.
    async fn commit(&mut self, save: Save) -> Result<Option<Saved>, StoreError> {
        if self.machine.has_sql() {
            // Boxed, or its state would be part of every instance's task.
            return Box::pin(self.commit_with_sql(save)).await;
        }
        self.session.host.store.instances().save(save).await.map(Some)
    }

    async fn commit_with_sql(&mut self, save: Save) -> Result<Option<Saved>, StoreError> {
        let store = self.session.host.store.instances().clone();
        for failures in 0.. {
            let trouble = match self.machine.batch() {
                None => break,
                Some(Err(trouble)) => trouble,
                Some(Ok(work)) => match store.transact(save.clone(), work, Arc::new(|_, _| {})).await? {
                    Err(failure) => failure.into(),
                    Ok(worked) => {
                        self.machine.report_batch(Ok(()));
                        return Ok(Some(worked.saved));
                    }
                },
            };
            let error = match trouble {
                Trouble::Error(error) => error,
                Trouble::Fault(cause) => Error::permanent(cause),
            };
            self.machine.report_batch(Err(&error));
            let Some(delay) = BATCH_RETRY.delay_after(failures + 1).filter(|_| !error.is_permanent()) else {
                self.machine.keep_batch(save.update, &error);
                return Ok(None);
            };
            tokio::time::sleep(delay).await;
        }
        let recorded_at = Arc::default();
        let Some((op, work, amend)) = self.machine.transaction(&save.update, Arc::clone(&recorded_at)) else {
            return store.save(save).await.map(Some);
        };
        let began = tokio::time::Instant::now();
        let (result, saved) = match store.transact(save.clone(), work, amend).await? {
            Ok(worked) => (Ok(worked.output), Some(worked.saved)),
            Err(failure) => (Err(failure), None),
        };
        Series::Step(self.machine.board.workflow.name.clone(), result.is_ok()).record(began.elapsed());
        self.machine.finish_transaction(op, save.update, result, *recorded_at.lock());
        Ok(saved)
    }

    /// Acts on a committed save, and says whether the instance is still held.
    fn after_save(&mut self, sent: Sent, standing: &Saved) -> bool {
        if let (Some(outcome @ (Outcome::Succeeded(_) | Outcome::Failed(_))), Some(ended)) =
            (sent.outcome, self.ended.take_if(|_| standing.status.is_completed()))
        {
            let _ = ended.send(outcome);
        }
        if sent.unlock || standing.status.is_completed() {
            return false;
        }
        if let Some(pass) = self.pass.as_mut().filter(|_| sent.progressed) {
            pass.clear_suspicion();
        }
        self.machine.hear(standing);
        for (op, attempt, job) in self.machine.take_attempts(self.lock.uid) {
            self.running.insert(op, self.bodies.spawn(attempt.run(op, job)));
        }
        true
    }

    fn finish(&mut self, joined: Result<Finished, JoinError>) {
        self.machine.unsettle();
        // Panics are caught inside the task, so an error is a body that was aborted.
        if let Ok(finished) = joined {
            self.running.remove(&finished.op);
            self.machine.finish_attempt(finished);
        }
    }

    async fn wait(&mut self, unload_at: &mut Option<std::time::Duration>) {
        let (host, board) = (self.session.host.clone(), self.machine.board.clone());
        let (clock, timer) = (host.store.clock(), self.machine.next_timer());
        let is_idle = self.machine.is_idle(!self.bodies.is_empty());
        if is_idle {
            self.pass = None;
            unload_at.get_or_insert_with(|| {
                let idle = Idle::new(&board.id, &board.workflow, timer.map(|at| at.since(clock.now())));
                clock.get_elapsed().saturating_add(host.keep_for(&idle))
            });
        } else if self.bodies.is_empty() || self.machine.has_more_to_offer() {
            // The code was stopped for a commit that turned out to have nothing in it.
            return tokio::task::yield_now().await;
        }
        // One that is costly to load again makes room only once it has been idle for about as long as that takes. So a
        // parent is not pushed out again and again by its own children.
        let crowded = async {
            let load = LOAD_OF_AN_OPERATION * board.state().ledger.ops.len() as u32;
            if load >= millis(1) {
                tokio::time::sleep(load).await;
            }
            host.crowding.notified().await;
        };
        tokio::select! {
            biased;
            Some(joined) = self.bodies.join_next() => self.finish(joined),
            () = board.mailbox.rung() => {}
            () = clock.sleep_until_some(timer) => {}
            () = clock.sleep_until_elapsed(unload_at.unwrap_or_default()), if is_idle => board.mailbox.unload(),
            () = crowded, if is_idle => board.mailbox.unload(),
        }
    }
}

/// What must be remembered of a save until it is committed.
struct Sent {
    outcome: Option<Outcome>,
    unlock: bool,
    progressed: bool,
}

impl Sent {
    fn of(update: &Update) -> Self {
        Self { outcome: update.outcome.clone(), unlock: update.unlock, progressed: update.progressed }
    }
}
