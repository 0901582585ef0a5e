//! Step queues: their limits, how they are changed, and where they stand.

use serde::{Deserialize, Serialize};

use crate::{Name, Rate, Result, StoreError};

/// What a step queue lets through, across all hosts. The default is everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueLimits {
    /// How many attempts may run at once.
    pub concurrency: Option<u32>,
    /// How often one may begin.
    pub rate: Option<Rate>,
}

impl QueueLimits {
    /// No limits.
    pub const NONE: Self = Self { concurrency: None, rate: None };

    pub(crate) fn check(&self, queue: &str) -> Result<()> {
        if self.concurrency == Some(0) {
            let advice = "give it at least 1, or pause it";
            return Err(StoreError::Invalid(format!("step queue `{queue}` cannot have a concurrency of 0; {advice}")));
        }
        Ok(())
    }
}

/// A change to a step queue. Attempts that are running go on in any case.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum QueueChange {
    /// Makes the queue if it is new, and overrules the limits in the code. An outer `None` leaves a limit as it is,
    /// and an inner one lifts it.
    Set {
        /// How many attempts may run at once.
        concurrency: Option<Option<u32>>,
        /// How often one may begin.
        rate: Option<Option<Rate>>,
    },
    /// Goes back to the limits in the code.
    Reset,
    /// Lets no attempt begin.
    Pause,
    /// Lets attempts begin again.
    Resume,
}

/// A step queue, and where it stands.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name.
    pub name: Name,
    /// The limits that hold.
    pub limits: QueueLimits,
    /// Whether those were set by an operator, in place of the code's.
    pub is_overruled: bool,
    /// Whether it is paused.
    pub is_paused: bool,
    /// How many steps have a slot.
    pub running: u64,
    /// How many wait for one. Those of suspended instances do not count.
    pub waiting: u64,
}

/// What an instance needs of one step queue, as a save reports it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Demand {
    /// The queue.
    pub queue: Name,
    /// The limits that the code gives it.
    pub declared: QueueLimits,
    /// How many of the slots that it was given it still has.
    pub running: u64,
    /// How many more it wants.
    pub waiting: u64,
    /// Whether it would use them now. If not, it only keeps its place in the line.
    pub is_ready: bool,
}

impl Demand {
    /// A demand for `waiting` slots, now.
    pub fn new(queue: impl Into<Name>, declared: QueueLimits, running: u64, waiting: u64) -> Self {
        Self { queue: queue.into(), declared, running, waiting, is_ready: true }
    }
}
