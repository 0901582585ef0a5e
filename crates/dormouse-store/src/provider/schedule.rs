//! Schedules: what they are, how they are changed, and where they stand.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Attributes, InstanceId, Name, Payload, RequestId, Result, StoreError, Timestamp, Trigger};

/// What a schedule starts, and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleSpec {
    /// Its name, with which the ids of its instances begin.
    pub name: Name,
    /// What sets it off.
    pub trigger: Trigger,
    /// The workflow that it starts, which must be in the catalogue.
    pub workflow: Name,
    /// The workflow's version. By default, the highest in the catalogue at each firing.
    pub version: Option<u32>,
    /// Each instance's input.
    pub input: Payload,
    /// Each instance's attributes, beside `schedule`, which holds the name.
    pub attributes: Attributes,
    /// What a firing does while the last instance is still open.
    pub overlap: Overlap,
    /// What becomes of the firings that came while no host or service ran.
    pub missed: Missed,
}

impl ScheduleSpec {
    /// A schedule with the default policies.
    pub fn new(name: impl Into<Name>, trigger: Trigger, workflow: impl Into<Name>, input: Payload) -> Self {
        Self {
            name: name.into(),
            trigger,
            workflow: workflow.into(),
            version: None,
            input,
            attributes: Attributes::new(),
            overlap: Overlap::default(),
            missed: Missed::default(),
        }
    }
}

macro_rules! policy {
    ($(#[$doc:meta])* $type:ident, $what:literal, { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)*
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }

        impl FromStr for $type {
            type Err = StoreError;

            fn from_str(typed: &str) -> Result<Self> {
                Name::choose(typed, $what, [$(($word, Self::$variant)),*])
            }
        }
    };
}

policy! {
    /// What a firing does while the schedule's last instance is open. An event starts an instance in any case.
    Overlap, "an overlap policy", {
        /// It starts nothing.
        #[default]
        Skip = "skip",
        /// It starts another beside it.
        Allow = "allow",
        /// It starts one as soon as the last ends. Further firings meanwhile start nothing.
        QueueOne = "queue-one",
    }
}

policy! {
    /// What becomes of a firing that is more than a minute late, or so late that the next is due too.
    Missed, "a policy for missed firings", {
        /// It starts nothing.
        Skip = "skip",
        /// Only the latest starts an instance.
        #[default]
        Latest = "latest",
        /// Each starts one, oldest first: together if overlap is allowed, and otherwise one after another.
        All = "all",
    }
}

/// A change to a schedule.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum ScheduleChange {
    /// Makes or replaces it. It stays paused if it was, and keeps its next firing unless its trigger is new.
    Set(Box<ScheduleSpec>),
    /// Keeps it from firing.
    Pause(Name),
    /// Lets it fire again. What would have fired meanwhile is not made up for.
    Resume(Name),
    /// Starts an instance now, even if it is paused or its last is open. The same request again starts no other.
    Fire(Name, RequestId),
    /// Removes it. Its instances go on.
    Remove(Name),
}

impl ScheduleChange {
    pub(crate) fn name(&self) -> &Name {
        match self {
            Self::Set(spec) => &spec.name,
            Self::Pause(name) | Self::Resume(name) | Self::Fire(name, _) | Self::Remove(name) => name,
        }
    }
}

/// A schedule, and where it stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// What it starts, and when.
    pub spec: ScheduleSpec,
    /// Whether it is paused.
    pub is_paused: bool,
    /// Its next firing, if that is known.
    pub next: Option<Timestamp>,
    /// A firing that waits for the last instance to end.
    pub queued: Option<Timestamp>,
    /// The last firing by time or by hand that started an instance, and that instance.
    pub last_started: Option<(Timestamp, InstanceId)>,
    /// The last firing that started none, and why not.
    pub last_skipped: Option<(Timestamp, String)>,
}

impl ScheduleInfo {
    /// Its firings from the next on, as far as they are known.
    pub fn upcoming(&self) -> impl Iterator<Item = Timestamp> + use<> {
        let series = self.spec.trigger.series().ok();
        std::iter::successors(self.next, move |firing| series.as_ref()?.after(*firing))
    }
}

impl InstanceId {
    /// The id of the instance that a schedule starts for a firing: `nightly@2027-01-02T01:30:00Z`.
    pub(crate) fn of_firing(schedule: &str, at: Timestamp) -> Self {
        format!("{schedule}@{}", jiff::Timestamp::from(at)).into()
    }

    /// If a schedule's firing by time or by hand gave an instance this id, the time of that firing.
    pub fn scheduled_for(&self) -> Option<Timestamp> {
        self.rsplit_once('@')?.1.parse().ok()
    }
}
