//! Runs one instance.
//!
//! Workflow code and the engine meet at a [`Board`]. An operation that is polled never has its result at once: it
//! leaves an [`Intent`] and returns `Pending`. The engine polls until nothing wakes itself, which is one *round*. It
//! then turns the round's intents into [`Record`]s, offers exactly one waiting result, and polls again. The order in
//! which results were taken is recorded, and a replay offers them in that order, so any way of combining futures
//! comes out the same.
//!
//! | module | job |
//! |---|---|
//! | `record`, `ledger`, `debts` | what is stored, and the live part of it |
//! | `board`, `operation` | the side that workflow code touches |
//! | `program`, `sandbox`, `hazard` | polling that code safely, and replaying it |
//! | `lockstep` | the test kit's comparison of that code with a replay |
//! | `machine`, `slots`, `attempt`, `registry` | deciding what happens next, with no I/O |
//! | `agenda`, `post`, `immediate`, `event_watermark` | the order in which results are delivered |
//! | `runner`, `mailbox` | commits, step tasks, timers and unloading |

mod agenda;
mod attempt;
mod board;
mod debts;
mod event_watermark;
mod hazard;
mod immediate;
mod ledger;
#[cfg(feature = "testing")]
mod lockstep;
mod machine;
mod mailbox;
mod operation;
mod post;
mod program;
mod record;
mod registry;
mod runner;
mod sandbox;
mod slots;
mod timer_starts;

pub(crate) use attempt::{Attempt, Job, Run, Trouble};
pub(crate) use board::{Board, Intent, Start};
pub(crate) use ledger::Ledger;
pub(crate) use machine::{Machine, Past, Stuck};
pub(crate) use mailbox::Mailbox;
pub(crate) use operation::Operation;
pub(crate) use post::Interest;
pub(crate) use program::{Code, Entry, Halt};
pub(crate) use record::{Answer, Event, Kind, Plan, Record};
pub(crate) use registry::{HandlerCode, RegisteredHandler, Registry};
pub(crate) use runner::{Fresh, Runner};
#[cfg(feature = "testing")]
pub(crate) use sandbox::panic_message;
