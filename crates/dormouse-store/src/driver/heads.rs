//! Where each lane began at the last look, so that a claim need not look again while looking is slow.
//!
//! PostgreSQL keeps the index entries of instances that have left a lane until vacuum clears them, which any long
//! transaction prevents, and a search from the start of the lane steps over them all. Only the detector must make that
//! search. What a claim misses by starting further on, the next look finds.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::Timestamp;
use crate::rules::Lane;

/// A look takes well under this on a store in good health.
const SLOW: Duration = Duration::from_millis(2);
/// So many slow looks in a row are no accident.
const LOOKS: usize = 6;
/// An instance can come into a lane with an earlier time than a look that missed it: its commit was under way.
const MARGIN: Duration = Duration::from_millis(250);
const MOST_EMPTY_LANES: usize = 64;

#[derive(Default)]
pub(super) struct Heads {
    slow_looks: usize,
    looked_at: Timestamp,
    /// The lanes that were not empty, by their stored names.
    found: BTreeMap<String, (Lane, Timestamp)>,
    /// The latest to have emptied, which are likely to fill again.
    emptied: VecDeque<Lane>,
}

impl Heads {
    pub(super) fn note(&mut self, lanes: &[(Lane, Timestamp)], looked_at: Timestamp, took: Duration) {
        self.slow_looks = if took < SLOW { 0 } else { self.slow_looks.saturating_add(1) };
        if self.slow_looks == 0 {
            return;
        }
        let found = BTreeMap::from_iter(lanes.iter().map(|(lane, head)| (lane.encode(), (lane.clone(), *head))));
        let before = std::mem::replace(&mut self.found, found);
        self.emptied.extend(before.into_values().map(|(lane, _)| lane));
        self.emptied.retain(|lane| !self.found.contains_key(&lane.encode()));
        self.emptied.drain(..self.emptied.len().saturating_sub(MOST_EMPTY_LANES));
        self.looked_at = looked_at;
    }

    /// The lanes that are known, each with a time before which nothing is likely to be in it. None while looks are quick.
    pub(super) fn guess(&self) -> Vec<(Lane, Timestamp)> {
        if self.slow_looks < LOOKS {
            return Vec::new();
        }
        let newcomers = self.looked_at - MARGIN;
        let found = self.found.values().map(|(lane, head)| (lane.clone(), newcomers.min(*head)));
        found.chain(self.emptied.iter().map(|lane| (lane.clone(), newcomers))).collect()
    }
}
