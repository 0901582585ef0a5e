//! The part that every durable future has in common.

use std::sync::Arc;
use std::task::{Context, Poll};

use dormouse_store::{Name, Payload, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::board::{Frame, State, Waiter, misplaced};
use super::debts::HandlerSet;
use super::ledger::Progress;
use super::record::{OpId, OpKey, ROOT};
use super::{Answer, Board, Intent, Kind, Start};
use crate::Error;

pub(crate) struct Operation {
    pub(crate) board: Arc<Board>,
    key: OpKey,
    handlers: Option<Box<HandlerSet>>,
    stage: Stage,
    /// The round in which it got its key.
    made_in: u64,
}

#[derive(Clone, Copy)]
enum Stage {
    Made,
    Begun {
        op: OpId,
        round: u64,
    },
    /// Its result was taken, or it is at fault. It stays pending.
    Over,
}

impl Operation {
    /// Gives the operation its key. Nothing else happens until it is polled.
    pub(crate) fn new(board: &Arc<Board>, kind: Kind, name: Name) -> Self {
        let key = OpKey { scope: ROOT, kind, name, occurrence: 0 };
        let mut operation = Self { board: board.clone(), key, handlers: None, stage: Stage::Made, made_in: 0 };
        operation.enrol();
        operation
    }

    fn enrol(&mut self) {
        let (board, key) = (&self.board, &mut self.key);
        let named = board.store.limits().check_name("its name", &key.name);
        let scope = board
            .check(named, || format!("a {} cannot be used", key.kind.as_str()))
            .and_then(|()| board.scope_for(&key));
        let Some(scope) = scope else { return self.stage = Stage::Over };
        let mut state = board.state();
        let made = state.frames.entry(scope).or_default().made.entry((key.kind, key.name.clone())).or_default();
        (key.scope, key.occurrence) = (scope, *made);
        *made += 1;
        state.trace.made(key);
        self.made_in = state.round;
    }

    /// Gives it another name, and gives back its place among those of the old one.
    pub(crate) fn rename(&mut self, name: Name) {
        if !matches!(self.stage, Stage::Made) {
            return;
        }
        self.give_back_key(&mut self.board.state());
        self.key.name = name;
        self.enrol();
    }

    /// Lets the next operation of its name have its key, if it got that in this round.
    fn give_back_key(&self, state: &mut State) {
        let frame = state.frames.get_mut(&self.key.scope).filter(|_| self.made_in == state.round);
        let Some(made) = frame.and_then(|frame| frame.made.get_mut(&(self.key.kind, self.key.name.clone()))) else {
            return;
        };
        if *made != self.key.occurrence + 1 {
            state.spare_keys.insert(self.key.clone());
            return;
        }
        *made -= 1;
        while *made > 0 && state.spare_keys.remove(&OpKey { occurrence: *made - 1, ..self.key.clone() }) {
            *made -= 1;
        }
        state.trace.unmade(&self.key);
    }

    pub(crate) fn handlers(&mut self) -> &mut HandlerSet {
        self.handlers.get_or_insert_default()
    }

    /// The latest operation of this scope with this name whose result the code has had. `None` after a fault.
    pub(crate) fn finished_sibling(&self, name: &Name) -> Option<OpId> {
        let found = self.board.state().frames.get(&self.key.scope).and_then(|frame| frame.finished.get(name).copied());
        let missing = "no step, transaction or scope of that name has finished in this scope";
        self.board.check(found.ok_or(missing), || format!("`{name}` cannot be settled"))
    }

    /// Begins the operation if this is its first poll, and returns its number unless it is over.
    ///
    /// `start` returns `None` after a fault.
    pub(crate) fn begin(&mut self, start: impl FnOnce(&Self) -> Option<Start>) -> Option<OpId> {
        // It could never be ready there, and the instance could not be unloaded while a body waited for it.
        let Some(scope) = self.board.scope_for(&self.key) else { panic!("{}", misplaced(&self.key)) };
        if matches!(self.stage, Stage::Over) {
            return None;
        }
        if scope != self.key.scope {
            self.board.fault(format!(
                "{} was made in one scope and awaited in another; a scope can only pass on its result",
                self.key
            ));
            return None;
        }
        if let Stage::Begun { op, .. } = self.stage {
            return Some(op);
        }
        self.stage = Stage::Over;
        let start = start(self)?;
        let mut state = self.board.state();
        let recorded = if state.unclaimed.is_empty() { None } else { state.unclaimed.remove(&self.key) };
        let op = recorded.unwrap_or_else(|| {
            state.last_op += 1;
            state.last_op
        });
        state.waiters.insert(op, Waiter { key: self.key.clone(), waker: None, offer: None });
        state.frames.entry(self.key.scope).or_default().waiters += 1;
        self.stage = Stage::Begun { op, round: state.round };
        let was_taken = recorded.is_some() && state.ledger.ops[&op].taken.is_some();
        if !was_taken {
            state.intents.push(Intent::Start(op, self.key.clone(), self.handlers.take(), start));
        }
        // A step's closure is the user's, so if it is not needed it is dropped after the lock.
        drop(state);
        Some(op)
    }

    /// Takes the engine's offer, or else listens for one.
    fn poll_offer(state: &mut State, op: OpId, cx: &Context) -> Poll<Answer> {
        state.trace.polled(op);
        let Some(waiter) = state.waiters.get_mut(&op) else { return Poll::Pending };
        if let Some(answer) = waiter.offer.take() {
            return Poll::Ready(answer);
        }
        if let Some(waker) = &mut waiter.waker {
            waker.clone_from(cx.waker());
        } else {
            waiter.waker = Some(cx.waker().clone());
            state.listening += 1;
            state.intents.extend(state.replay.is_none().then_some(Intent::Listen(op)));
        }
        Poll::Pending
    }

    pub(crate) fn poll(&mut self, cx: &Context, start: impl FnOnce(&Self) -> Option<Start>) -> Poll<Answer> {
        let Some(op) = self.begin(start) else { return Poll::Pending };
        let mut state = self.board.state();
        let answer = std::task::ready!(Self::poll_offer(&mut state, op, cx));
        self.stop_waiting(&mut state, op);
        if matches!(self.key.kind, Kind::Step | Kind::Transaction | Kind::Scope | Kind::Repeat) {
            state.frames.entry(self.key.scope).or_default().finished.insert(self.key.name.clone(), op);
        }
        if state.replay.is_none() {
            state.intents.push(Intent::Take(op));
        }
        self.stage = Stage::Over;
        Poll::Ready(answer)
    }

    /// [`Operation::poll`], for a result that is a value or an error. Both are decoded from what is stored, so the
    /// first run sees what a replay would.
    pub(crate) fn poll_result<T: DeserializeOwned>(
        &mut self,
        cx: &Context,
        start: impl FnOnce(&Self) -> Option<Start>,
    ) -> Poll<Result<T, Error>> {
        match std::task::ready!(self.poll(cx, start)) {
            Answer::Error(error) => Poll::Ready(Err(Error(error))),
            Answer::Value(value) => self.decode(&value).map(Ok),
            Answer::Elapsed => self.decode(&Payload::null()).map(Ok),
        }
    }

    /// Pending for ever, after a fault, if the value is not a `T`.
    pub(crate) fn decode<T: DeserializeOwned>(&self, value: &Payload) -> Poll<T> {
        let what = || {
            format!(
                "the stored result of {} is not the `{}` that the code expects",
                self.key,
                std::any::type_name::<T>()
            )
        };
        self.board.check(value.decode(), what).map_or(Poll::Pending, Poll::Ready)
    }

    pub(crate) fn encode<T: Serialize>(&self, value: &T) -> Option<Payload> {
        self.stored(Payload::new(value, self.board.store.limits()))
    }

    /// [`Operation::encode`], for a value that another instance will decode.
    pub(crate) fn encode_deliverable<T: Serialize>(&self, value: &T) -> Option<Payload> {
        self.stored(Payload::new_deliverable(value, self.board.store.limits()))
    }

    /// What was encoded, or `None` after a fault.
    pub(crate) fn stored<T>(&self, encoded: Result<T, StoreError>) -> Option<T> {
        self.board.check(encoded, || format!("the value of {} cannot be stored", self.key))
    }

    /// Opens a scope that has just begun. `None` if it ended or was dropped before, and otherwise the value carried
    /// into its current round, if that is not its first.
    pub(crate) fn open_scope(&self, op: OpId) -> Option<Option<Payload>> {
        let mut state = self.board.state();
        let carried = match state.ledger.ops.get(&op).map(|op| &op.progress) {
            Some(Progress::Ended { .. } | Progress::Dropped) => return None,
            Some(Progress::Round(carried)) => Some(carried.clone()),
            _ => None,
        };
        state.frames.insert(op, Frame { parent: Some(self.key.scope), ..Frame::default() });
        Some(carried)
    }

    pub(crate) fn end_scope(&self, op: OpId, answer: Answer) {
        let mut state = self.board.state();
        self.check_nothing_escaped(&mut state, op);
        state.frames.remove(&op);
        state.intents.push(Intent::End(op, answer));
    }

    /// Asks for a turn in which to begin a loop's next round. Going through the engine lets it commit, and lets a
    /// loop that awaits nothing be stopped.
    pub(crate) fn end_round(&self, op: OpId) {
        let mut state = self.board.state();
        self.check_nothing_escaped(&mut state, op);
        state.intents.push(Intent::Yield(op));
    }

    /// A scope's records are about to fold away, so none of its operations may live on.
    fn check_nothing_escaped(&self, state: &mut State, scope: OpId) {
        if state.frames.get(&scope).is_some_and(|frame| frame.waiters > 0) {
            state
                .fault
                .get_or_insert(format!("an operation outlives {}; a scope can only pass on its result", self.key));
        }
    }

    fn stop_waiting(&self, state: &mut State, op: OpId) {
        let waiter = state.waiters.remove(&op);
        state.listening -= usize::from(waiter.is_some_and(|waiter| waiter.waker.is_some()));
        if let Some(frame) = state.frames.get_mut(&self.key.scope) {
            frame.waiters = frame.waiters.saturating_sub(1);
        }
    }

    pub(crate) fn poll_next_round(&self, op: OpId, cx: &Context, carried: &Payload) -> Poll<()> {
        let mut state = self.board.state();
        std::task::ready!(Self::poll_offer(&mut state, op, cx));
        state.frames.insert(op, Frame { parent: Some(self.key.scope), ..Frame::default() });
        state.intents.push(Intent::Round(op, carried.clone()));
        Poll::Ready(())
    }
}

/// What is dropped in the round in which it appeared leaves no trace. A `select!` with a branch that is ready at once
/// reaches its other branches only by chance, so a replay may reach more of them, or fewer.
impl Drop for Operation {
    fn drop(&mut self) {
        let (op, round) = match self.stage {
            Stage::Begun { op, round } => (op, round),
            Stage::Made if self.board.scope().is_some() => return self.give_back_key(&mut self.board.state()),
            Stage::Made | Stage::Over => return,
        };
        if self.board.state().is_closed || self.board.scope_for(&self.key).is_none() {
            return;
        }
        let mut state = self.board.state();
        self.stop_waiting(&mut state, op);
        self.check_nothing_escaped(&mut state, op);
        state.frames.remove(&op);
        if round != state.round {
            return state.intents.push(Intent::Drop(op));
        }
        self.give_back_key(&mut state);
        if state.ledger.ops.contains_key(&op) {
            state.unclaimed.insert(self.key.clone(), op);
        }
        let withdrawn: Vec<_> = state.intents.extract_if(.., |intent| intent.is_about(op)).collect();
        // A step's closure is the user's, so it is dropped after the lock.
        drop((state, withdrawn));
    }
}
