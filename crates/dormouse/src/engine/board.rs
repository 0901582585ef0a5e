//! Where workflow code and the engine meet.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};

use dormouse_store::{AttributeValue, InstanceId, Name, NewChild, NewSignal, Payload, Store, WorkflowKey};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use tokio_util::sync::CancellationToken;

use super::debts::HandlerSet;
use super::hazard::Trace;
use super::ledger::Ledger;
use super::record::{Answer, Kind, OpId, OpKey, Plan};
use super::{Job, Mailbox};

pub(super) const NOT_DURABLE: &str = "the workflow awaits something that is not durable, such as a channel, a task or \
    a `tokio::time::sleep`; do that inside `ctx.step`, or use `ctx.sleep`";

pub(super) fn misplaced(what: impl std::fmt::Display) -> String {
    format!(
        "{what} was used inside a step's body or a spawned task, where it cannot be recorded; use it in the workflow's \
         own code"
    )
}

thread_local! {
    /// The board whose code this thread is polling, and the scope that it is in.
    static CURRENT: Cell<(*const Board, OpId)> = const { Cell::new((std::ptr::null(), 0)) };
}

pub(crate) struct Board {
    pub(crate) id: InstanceId,
    pub(crate) workflow: WorkflowKey,
    pub(crate) store: Store,
    pub(crate) mailbox: Arc<Mailbox>,
    /// Tells running steps that the instance is being cancelled.
    pub(crate) cancelled: CancellationToken,
    pub(super) woken: AtomicBool,
    state: Mutex<State>,
}

/// No user code runs while this is locked.
#[derive(Default)]
pub(super) struct State {
    pub(super) ledger: Ledger,
    /// Recorded operations that the code has yet to reach again.
    pub(super) unclaimed: HashMap<OpKey, OpId>,
    pub(super) last_op: OpId,
    pub(super) frames: FxHashMap<OpId, Frame>,
    pub(super) waiters: FxHashMap<OpId, Waiter>,
    /// How many waiters have a waker.
    pub(super) listening: usize,
    pub(super) intents: Vec<Intent>,
    pub(super) trace: Trace,
    /// Counts the rounds.
    pub(super) round: u64,
    /// Keys that this round has given back, but that have a later occurrence after them.
    pub(super) spare_keys: HashSet<OpKey>,
    /// During a replay, how many results it has yet to offer.
    pub(super) replay: Option<usize>,
    /// The patches that the code has asked for during the replay.
    pub(super) known_patches: HashSet<Name>,
    /// What the code did wrong. The round that did it is thrown away.
    pub(super) fault: Option<String>,
    /// The code is being torn down, so what it drops is not dropped by its own choice.
    pub(super) is_closed: bool,
    /// This is the test kit's second copy of a resident, so the code must always see it as a replay.
    pub(super) is_lockstep_replay: bool,
}

/// What one round of a scope has made so far.
#[derive(Default)]
pub(super) struct Frame {
    pub(super) parent: Option<OpId>,
    pub(super) made: HashMap<(Kind, Name), u64>,
    pub(super) patches: Vec<(Name, bool)>,
    /// The latest step or scope of each name whose result was taken.
    pub(super) finished: HashMap<Name, OpId>,
    /// How many of its operations have a waiter.
    pub(super) waiters: usize,
}

/// An operation that has begun, and whose result the code may still take.
pub(super) struct Waiter {
    pub(super) key: OpKey,
    /// `None` if the code has not polled it since it last passed up an offer.
    pub(super) waker: Option<Waker>,
    pub(super) offer: Option<Answer>,
}

/// Something that the code did in a round.
pub(crate) enum Intent {
    Start(OpId, OpKey, Option<Box<HandlerSet>>, Start),
    /// It polled an operation again that had passed up an offer.
    Listen(OpId),
    Take(OpId),
    Drop(OpId),
    /// A scope's body returned its result.
    End(OpId, Answer),
    /// A loop's round is over, and it waits for its turn to go on.
    Yield(OpId),
    Round(OpId, Payload),
    Patch(OpId, Name, bool),
    Attribute(Name, Option<AttributeValue>),
    Enqueue(Name, Payload),
}

impl Intent {
    pub(super) fn is_about(&self, op: OpId) -> bool {
        match self {
            Self::Start(about, ..) | Self::End(about, _) | Self::Round(about, _) | Self::Patch(about, ..) => {
                *about == op
            }
            Self::Listen(about) | Self::Take(about) | Self::Drop(about) | Self::Yield(about) => *about == op,
            Self::Attribute(..) | Self::Enqueue(..) => false,
        }
    }
}

/// What an operation needs in order to begin.
pub(crate) enum Start {
    Step(Job),
    Sleep(Plan),
    Listen(Plan, super::Interest),
    Publish(Box<dormouse_store::NewEvent>),
    Send(NewSignal),
    /// With an answer, the parent does not wait for the child.
    Child(Box<NewChild>, Option<Payload>),
    Scope(Plan),
    Settle {
        target: OpId,
        confirms: bool,
    },
    Value(Payload),
}

impl Board {
    pub(super) fn new(id: InstanceId, workflow: WorkflowKey, store: Store, ledger: Ledger) -> Self {
        let state = State { last_op: ledger.last_op, ledger, ..State::default() };
        let (mailbox, cancelled) = (Arc::default(), CancellationToken::new());
        Self { id, workflow, store, mailbox, cancelled, woken: false.into(), state: state.into() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Runs workflow code in a scope.
    pub(crate) fn within<T>(&self, scope: OpId, code: impl FnOnce() -> T) -> T {
        struct Restore((*const Board, OpId));
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _restore = Restore(CURRENT.replace((self, scope)));
        code()
    }

    /// The scope that the caller is in, unless it is not this instance's workflow code.
    pub(super) fn scope(&self) -> Option<OpId> {
        let (board, scope) = CURRENT.get();
        std::ptr::eq(board, self).then_some(scope)
    }

    /// The scope that the caller is in. From anywhere but workflow code, using `what` is a fault.
    pub(super) fn scope_for(&self, what: impl std::fmt::Display) -> Option<OpId> {
        let scope = self.scope();
        if scope.is_none() {
            self.fault(misplaced(what));
        }
        scope
    }

    /// Suspends the instance, for the first reason given.
    pub(crate) fn fault(&self, reason: String) {
        let mut state = self.state();
        if !state.is_closed {
            state.fault.get_or_insert(reason);
            self.mailbox.ring();
        }
    }

    /// The value, or else a fault that says what could not be done.
    pub(crate) fn check<T>(
        &self,
        result: Result<T, impl std::fmt::Display>,
        what: impl FnOnce() -> String,
    ) -> Option<T> {
        result.map_err(|cause| self.fault(format!("{}: {cause}", what()))).ok()
    }

    pub(crate) fn is_replaying(&self) -> bool {
        let state = self.state();
        state.replay.is_some() || state.is_lockstep_replay
    }

    pub(crate) fn patch(&self, name: Name) -> bool {
        let Some(scope) = self.scope_for(format_args!("patch `{name}`")) else { return false };
        self.check(self.store.limits().check_name("its name", &name), || "a patch cannot be used".into());
        let mut state = self.state();
        let asked = |frame: &Frame| frame.patches.iter().find(|(asked, _)| *asked == name).map(|(_, answer)| *answer);
        if let Some(answer) = asked(state.frames.entry(scope).or_default()) {
            return answer;
        }
        // Outside a replay, what the ledger holds may be of a loop's last round.
        let recorded = state.replay.and_then(|_| {
            state.known_patches.insert(name.clone());
            state.ledger.patches.get(&(scope, name.clone())).map(|patch| patch.answer)
        });
        let answer = recorded.unwrap_or_else(|| {
            let mut outer = std::iter::successors(state.frames.get(&scope), |frame| state.frames.get(&frame.parent?));
            // If anything recorded lies ahead, code without the patch has already been past this point.
            let is_new_ground = state.replay.is_none_or(|left| left == 0 && state.unclaimed.is_empty());
            let answer = outer.find_map(asked).unwrap_or(is_new_ground);
            state.intents.push(Intent::Patch(scope, name.clone(), answer));
            answer
        });
        state.frames.entry(scope).or_default().patches.push((name, answer));
        answer
    }

    pub(crate) fn set_attribute(&self, name: Name, value: Option<AttributeValue>) {
        let checked = value.as_ref().map_or(Ok(()), |value| value.check(&name, self.store.limits()));
        self.effect("attribute", &name, checked.map(|()| Intent::Attribute(name.clone(), value)));
    }

    pub(crate) fn enqueue(&self, participant: Name, item: &impl serde::Serialize) {
        let item = Payload::new(item, self.store.limits());
        self.effect("an item for", &participant, item.map(|item| Intent::Enqueue(participant.clone(), item)));
    }

    /// Something that the code does with no future. A round's effects are committed together, so those of a round that
    /// is replayed are in the store already.
    fn effect(&self, what: &str, name: &Name, intent: Result<Intent, dormouse_store::StoreError>) {
        let intent = self
            .scope_for(format_args!("{what} `{name}`"))
            .and(self.check(intent, || format!("{what} `{name}` cannot be stored")));
        let mut state = self.state();
        if state.replay.is_none() {
            state.intents.extend(intent);
        }
    }
}

/// The waker of the workflow's future. Only the engine and the code itself have any business waking it.
impl Wake for Board {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match self.scope() {
            Some(_) => self.woken.store(true, Relaxed),
            None => self.fault(NOT_DURABLE.into()),
        }
    }
}
