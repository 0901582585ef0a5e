//! The rules of a store, written once for every backend. They do no I/O.
//!
//! A rule is a function from a [`Draft`] and a request to a reply. It reads through the draft and checks everything
//! before it changes anything, so a refusal leaves no trace and its neighbours in the batch go on. A rule may be run
//! several times for one request; only the run whose draft is committed counts.

pub(crate) mod chores;
pub(crate) mod clock_step;
pub(crate) mod commands;
pub(crate) mod create;
pub(crate) mod definitions;
mod draft;
pub(crate) mod ending;
pub(crate) mod events;
mod expiry_clock;
mod facts;
mod handled_times;
mod idempotency;
pub(crate) mod inbox;
mod instance;
pub(crate) mod intake;
mod journal;
pub(crate) mod keys;
mod lane;
pub(crate) mod locks;
mod measures;
pub(crate) mod owners;
mod precondition;
pub(crate) mod queues;
pub(crate) mod repair;
pub(crate) mod save;
pub(crate) mod schedules;
pub(crate) mod steering;
mod tombstones;
pub(crate) mod unread_signals;
pub(crate) mod why;

pub(crate) use draft::{Decision, Draft, Effects, Nudge};
pub(crate) use facts::{Facts, Memory};
pub(crate) use instance::{Instance, Slot};
pub(crate) use journal::Chunk;
pub(crate) use lane::Lane;
