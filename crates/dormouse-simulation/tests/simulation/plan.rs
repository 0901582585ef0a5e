//! A random workflow, as data. It is the input of the one workflow that the hosts run.

use std::collections::BTreeSet;

use dormouse::secs;
use serde::{Deserialize, Serialize};

use crate::world::{chance, one_of, span};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    /// No other instance has it. A child's is its parent's, a slash, and its place there.
    pub(crate) name: String,
    pub(crate) plan: Plan,
    /// Whether it ends in an error.
    pub(crate) fails: bool,
    /// The id of a parent to signal, and the data to send.
    pub(crate) reports_to: Option<(String, u64)>,
    pub(crate) is_detached: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Plan {
    Step(StepPlan),
    Sleep(u64),
    Signal {
        timeout: Option<u64>,
    },
    Event {
        timeout: Option<u64>,
    },
    Publish,
    Sequence(Vec<Plan>),
    Join(Vec<Plan>),
    Race(Box<[Plan; 2]>),
    Repeat {
        rounds: usize,
        confirms: bool,
        body: Box<Plan>,
    },
    /// A scope that fails at its end, and whose error is caught.
    Abandoned(Box<Plan>),
    /// A step that the code then confirms or compensates itself.
    Settled {
        step: StepPlan,
        confirms: bool,
    },
    /// A step that only the later builds have, under a patch.
    Patched(StepPlan),
    Child {
        fails: bool,
        is_detached: bool,
        plan: Box<Plan>,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StepPlan {
    pub(crate) millis: u64,
    /// How many of its first attempts fail. With enough, the instance is suspended.
    pub(crate) failures: u64,
    /// Whether its first attempt runs past its timeout.
    pub(crate) hangs: bool,
    pub(crate) at_most_once: bool,
    pub(crate) has_handlers: bool,
    pub(crate) is_queued: bool,
}

fn moment(most: u64) -> u64 {
    span(secs(most)).as_millis() as u64
}

impl StepPlan {
    fn random() -> Self {
        let failures = one_of(&[0, 0, 0, 0, 0, 0, 1, 1, 3]);
        Self {
            millis: moment(1),
            failures,
            hangs: chance(0.1),
            at_most_once: chance(0.15),
            has_handlers: chance(0.5),
            is_queued: chance(0.4),
        }
    }
}

impl Plan {
    pub(crate) fn random(depth: u32) -> Self {
        let part = || Self::random(depth - fastrand::u32(1..=depth.min(2)));
        let parts = || (0..fastrand::usize(2..=3)).map(|_| part()).collect();
        match if depth == 0 { fastrand::u8(0..14) } else { fastrand::u8(14..24) } {
            0..5 => Self::Step(StepPlan::random()),
            5 => Self::Patched(StepPlan::random()),
            6 => Self::Sleep(moment(2)),
            7 | 8 => Self::Signal { timeout: None },
            9 => Self::Signal { timeout: Some(moment(2)) },
            10 => Self::Settled { step: StepPlan { has_handlers: true, ..StepPlan::random() }, confirms: chance(0.5) },
            11 | 12 => Self::Event { timeout: chance(0.3).then(|| moment(2)) },
            13 => Self::Publish,
            14..16 => Self::Sequence(parts()),
            16 | 17 => Self::Join(parts()),
            18 | 19 => Self::Race([part(), part()].into()),
            20 => Self::Repeat { rounds: fastrand::usize(2..=3), confirms: chance(0.3), body: part().into() },
            21 => Self::Abandoned(part().into()),
            _ => Self::Child { fails: chance(0.2), is_detached: chance(0.2), plan: part().into() },
        }
    }

    /// The names of the signals and events that it waits for. Each branch of a race has its own, as the engine demands.
    pub(crate) fn signals(&self, name: &str) -> BTreeSet<String> {
        match self {
            Self::Signal { .. } | Self::Event { .. } => [name.to_owned()].into(),
            Self::Sequence(parts) | Self::Join(parts) => parts.iter().flat_map(|part| part.signals(name)).collect(),
            Self::Race(parts) => (0..2).flat_map(|side| parts[side].signals(&format!("{name}{side}"))).collect(),
            Self::Repeat { body, .. } | Self::Abandoned(body) => body.signals(name),
            _ => BTreeSet::new(),
        }
    }
}
