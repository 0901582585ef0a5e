//! Catches the one way in which ordinary concurrency can replay wrongly.
//!
//! `select!` polls its branches in random order. If two `async` branches each make an operation of one name, which is
//! the first occurrence is a matter of chance, and a replay may hand each the other's result. `join_all` over `async`
//! blocks looks just the same in one poll, but is sound. So when a round has that shape, the engine polls the code
//! some more times, which is harmless while everything is pending, and watches whether the order wanders.

use std::collections::HashMap;

use super::record::{OpId, OpKey};

/// One bit of a `u64` each. Two branches of a `select!` pass for regular about once in 2^39 rounds.
pub(super) const PROBES: u32 = 64;
/// `tokio::join!` starts one branch further on at each poll, so its order repeats with the number of its branches.
const LONGEST_CYCLE: u32 = 24;
/// Of a long run of suspects, this many at each end are watched.
const WATCHED: usize = 4;

#[derive(Default)]
pub(super) struct Trace {
    /// The names that have been used since the last poll of an operation.
    unpolled: Vec<OpKey>,
    /// Each use of a name, with the operation that was polled next. That one is in the same branch.
    uses: Vec<(OpKey, OpId)>,
    /// While probing, the operations that have been polled, in order.
    polls: Option<Vec<OpId>>,
}

/// Two operations whose order must be regular for `key`'s name to be safe.
pub(super) struct Suspect {
    pub(super) key: OpKey,
    pub(super) pair: [OpId; 2],
    /// For each probe, whether the first was polled before the second.
    orders: u64,
}

fn family(key: &OpKey) -> OpKey {
    OpKey { occurrence: 0, ..key.clone() }
}

impl Trace {
    pub(super) fn made(&mut self, key: &OpKey) {
        let family = family(key);
        if self.unpolled.last() != Some(&family) {
            self.unpolled.push(family);
        }
    }

    pub(super) fn unmade(&mut self, key: &OpKey) {
        self.unpolled.pop_if(|last| *last == family(key));
    }

    pub(super) fn polled(&mut self, op: OpId) {
        self.uses.extend(self.unpolled.drain(..).map(|key| (key, op)));
        if let Some(polls) = &mut self.polls {
            polls.push(op);
        }
    }

    /// Ends a round. The suspects are the names that it used more than once with a poll in between.
    pub(super) fn suspects(&mut self) -> Vec<Suspect> {
        self.unpolled.clear();
        if self.uses.len() < 2 {
            self.uses.clear();
            return Vec::new();
        }
        let mut families = HashMap::<_, Vec<_>>::new();
        for (key, op) in self.uses.drain(..) {
            families.entry(key).or_default().push(op);
        }
        let mut suspects = Vec::new();
        for (key, mut ops) in families {
            ops.dedup();
            if ops.len() > 2 * WATCHED {
                ops.drain(WATCHED..ops.len() - WATCHED);
            }
            suspects.extend(ops.windows(2).map(|pair| Suspect {
                key: key.clone(),
                pair: [pair[0], pair[1]],
                orders: 0,
            }));
        }
        // Waking in a fixed order keeps `FuturesUnordered` regular.
        suspects.sort_by_key(|suspect| suspect.pair);
        suspects
    }

    pub(super) fn begin_probe(&mut self) {
        self.polls = Some(Vec::new());
    }

    pub(super) fn end_probe(&mut self, suspects: &mut [Suspect]) {
        let polls = self.polls.take().unwrap_or_default();
        let places: rustc_hash::FxHashMap<_, _> =
            polls.iter().enumerate().rev().map(|(place, op)| (*op, place)).collect();
        for suspect in suspects {
            let [first, second] = suspect.pair.map(|op| places.get(&op));
            suspect.orders = suspect.orders << 1 | u64::from(first < second);
        }
    }
}

impl Suspect {
    pub(super) fn is_regular(&self) -> bool {
        (1..=LONGEST_CYCLE).any(|cycle| self.orders >> cycle == self.orders & u64::MAX >> cycle)
    }
}
