//! What a process measures. It all goes to the recorder of the [`metrics`] facade, if there is one.
//!
//! The only labels are a workflow's name and a word from a fixed set, so none grows with the instances.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::time::Duration;

use metrics::{Key, Label, Level, Metadata, Unit};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Name, Status};

const STARTED: &str = "dormouse_instances_started_total";
const ENDED: &str = "dormouse_instances_ended_total";
const STEP: &str = "dormouse_step_seconds";
const COMMIT: &str = "dormouse_commit_seconds";
const WAIT: &str = "dormouse_runnable_wait_seconds";

static METADATA: Metadata = Metadata::new("dormouse", Level::INFO, Some(module_path!()));
const KEPT_KEYS: usize = 1024;
/// Past this many different samples between two [`Relay::take`]s, new ones are lost.
const RELAYED_SAMPLES: usize = 16_384;

thread_local! {
    /// Making a key allocates, which a process with no recorder should not pay for at every sample.
    static KEYS: RefCell<FxHashMap<Series, Key>> = RefCell::default();
}

static RELAY: OnceLock<Relay> = OnceLock::new();

/// Gives the installed recorder each metric's help text.
pub fn describe() {
    metrics::describe_counter!(STARTED, "Instances that a host has begun to run.");
    metrics::describe_counter!(ENDED, "Instances that have completed.");
    metrics::describe_histogram!(STEP, Unit::Seconds, "How long an attempt of a step, transaction or handler took.");
    metrics::describe_histogram!(COMMIT, Unit::Seconds, "How long a commit to the store took, with its sync.");
    metrics::describe_histogram!(WAIT, Unit::Seconds, "How long an instance was runnable before a host took it.");
}

/// A metric, with its labels. The name in each is a workflow's.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Series {
    /// A host took an instance for the first time. It is counted there, since a start may come from any process.
    Started(Name),
    /// An instance completed.
    Ended(Name, Status),
    /// An attempt of a step ended, with a result or without.
    Step(Name, bool),
    /// A commit was made.
    Commit,
    /// A host took an instance that was runnable.
    Wait(Name),
}

impl Series {
    /// Records one event. A counter ignores how long it `took`.
    pub fn record(&self, took: Duration) {
        self.record_many(took, 1);
        RELAY.get().inspect(|relay| relay.add(self, took));
    }

    fn record_many(&self, took: Duration, count: u64) {
        KEYS.with_borrow_mut(|keys| {
            if keys.len() >= KEPT_KEYS {
                keys.clear();
            }
            let key = keys.entry(self.clone()).or_insert_with(|| self.key());
            metrics::with_recorder(|recorder| match self {
                Self::Started(_) | Self::Ended(..) => recorder.register_counter(key, &METADATA).increment(count),
                _ => recorder.register_histogram(key, &METADATA).record_many(took, count as usize),
            });
        });
    }

    fn key(&self) -> Key {
        let (name, workflow, other) = match self {
            Self::Started(workflow) => (STARTED, Some(workflow), None),
            Self::Ended(workflow, status) => (ENDED, Some(workflow), Some(("status", status.as_str()))),
            Self::Step(workflow, true) => (STEP, Some(workflow), Some(("outcome", "succeeded"))),
            Self::Step(workflow, false) => (STEP, Some(workflow), Some(("outcome", "failed"))),
            Self::Commit => (COMMIT, None, None),
            Self::Wait(workflow) => (WAIT, Some(workflow), None),
        };
        let workflow = workflow.map(|workflow| Label::new("workflow", workflow.to_string()));
        Key::from_parts(
            name,
            Vec::from_iter(workflow.into_iter().chain(other.map(|(key, value)| Label::new(key, value)))),
        )
    }
}

/// Keeps what this process records, for another process's recorder. A managed host sends it to its service.
#[derive(Debug, Default)]
pub struct Relay(Mutex<Samples>);

impl Relay {
    /// The process's relay, which keeps everything from the first call on.
    pub fn get() -> &'static Self {
        RELAY.get_or_init(Self::default)
    }

    /// What has been recorded since the last call, if anything has.
    pub fn take(&self) -> Option<Samples> {
        Some(std::mem::take(&mut *self.0.lock())).filter(|samples| !samples.0.is_empty())
    }

    fn add(&self, series: &Series, took: Duration) {
        let (sample, samples) = ((series.clone(), rounded_micros(took)), &mut self.0.lock().0);
        if samples.len() < RELAYED_SAMPLES || samples.contains_key(&sample) {
            *samples.entry(sample).or_default() += 1;
        }
    }
}

/// How often each series had each duration, in microseconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples(FxHashMap<(Series, u64), u64>);

impl Samples {
    /// Records them in this process.
    pub fn record(&self) {
        for ((series, micros), count) in &self.0 {
            series.record_many(Duration::from_micros(*micros), *count);
        }
    }
}

/// Rounds up to three digits, so that samples merge, and yet none crosses a bucket's bound.
fn rounded_micros(took: Duration) -> u64 {
    let micros = u64::try_from(took.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX);
    let step = 10_u64.pow(micros.checked_ilog10().unwrap_or(0).saturating_sub(2));
    micros.div_ceil(step).saturating_mul(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relay_merges_close_samples_and_stays_bounded() {
        let micros = [0, 999, 25_000, 25_001, 25_099].map(|micros| rounded_micros(Duration::from_micros(micros)));
        assert_eq!(micros, [0, 999, 25_000, 25_100, 25_100]);

        let relay = Relay::default();
        for workflow in 0..RELAYED_SAMPLES + 10 {
            relay.add(&Series::Commit, Duration::from_millis(3));
            relay.add(&Series::Started(workflow.to_string().into()), Duration::ZERO);
        }
        let Samples(samples) = relay.take().unwrap();
        assert_eq!((samples.len(), samples[&(Series::Commit, 3000)]), (RELAYED_SAMPLES, RELAYED_SAMPLES as u64 + 10));
        assert_eq!(relay.take(), None);
    }
}
