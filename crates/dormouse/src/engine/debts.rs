//! Open handlers. Each finished step or scope that has any is a *debt*, stored apart from the instance's state.
//!
//! Debts are numbered in the order of completion, so they form a stack, and the state holds only its height. A
//! *settlement* walks down part of the stack a page at a time, and runs the handlers of one operation's debts.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use dormouse_store::{Name, Payload, Uid};
use serde::{Deserialize, Serialize};

use super::record::{Kind, OpId, OpKey, ROOT};

/// The handlers that code gave a step or scope.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HandlerSet {
    pub(crate) compensate: Option<Name>,
    pub(crate) confirm: Option<Name>,
    pub(crate) abort: Option<(Name, Payload)>,
}

impl HandlerSet {
    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.compensate.iter().chain(&self.confirm).chain(self.abort.iter().map(|(name, _)| name))
    }
}

/// What is owed for one operation. It holds all that its handlers need, so they run without the workflow's code.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Debt {
    /// The operation and the scopes around it.
    pub(super) owners: Vec<OpId>,
    pub(super) path: Vec<(OpKey, u64)>,
    pub(super) duties: Duties,
    pub(super) argument: Payload,
}

/// Which handler runs for each verdict.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Duties {
    /// [`Kind::Compensate`] or [`Kind::Abort`], and the handler.
    pub(crate) undo: Option<(Kind, Name)>,
    pub(crate) confirm: Option<Name>,
    /// In a fork, the instance in which the operation ran. Its handlers' idempotency keys are that one's.
    pub(crate) origin: Option<Uid>,
}

impl Duties {
    pub(super) fn handler(&self, confirms: bool) -> Option<(Kind, Name)> {
        if confirms { self.confirm.clone().map(|name| (Kind::Confirm, name)) } else { self.undo.clone() }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Debts {
    /// The number of the next debt.
    pub(super) height: u64,
    pub(super) open: u64,
    /// How many of the open ones have a confirm handler.
    pub(super) confirmable: u64,
    /// How many handlers have run.
    pub(super) done: u64,
    /// They are carried out one at a time, and the code gets no result meanwhile.
    pub(super) settlements: VecDeque<Settlement>,
    /// The operation of the handler that has begun.
    pub(super) handler: Option<OpId>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Settlement {
    /// Whose debts it settles. [`ROOT`] stands for all.
    pub(super) target: OpId,
    pub(super) confirms: bool,
    /// The debts that it has yet to look at are from `floor` up to, but not including, `below`.
    pub(super) floor: u64,
    pub(super) below: u64,
}

impl Settlement {
    pub(super) fn covers(&self, debt: &Debt) -> bool {
        self.target == ROOT || debt.owners.contains(&self.target)
    }

    pub(super) fn places(&self) -> RangeInclusive<u64> {
        place(self.below - 1)..=place(self.floor)
    }
}

/// Where the store keeps a debt, and the reverse. The store reads upwards, and the newest debt is wanted first.
pub(super) fn place(number: u64) -> u64 {
    !number
}
