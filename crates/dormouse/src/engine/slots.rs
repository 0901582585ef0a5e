//! Which of an instance's steps wait for a slot in a step queue, and which have one.

use std::collections::{BTreeMap, BTreeSet};

use dormouse_store::{Demand, Name, QueueLimits};
use rustc_hash::FxHashMap;

use super::record::OpId;
use crate::StepQueue;

#[derive(Default)]
pub(super) struct Slots {
    queues: BTreeMap<Name, Use>,
    queue_of: FxHashMap<OpId, Name>,
}

#[derive(Default)]
struct Use {
    declared: QueueLimits,
    waiting: BTreeSet<OpId>,
    running: u64,
}

impl Slots {
    pub(super) fn wait(&mut self, op: OpId, queue: &StepQueue) {
        let used = self.queues.entry(queue.name.clone()).or_default();
        if queue.limits != QueueLimits::NONE {
            used.declared = queue.limits;
        }
        used.waiting.insert(op);
        self.queue_of.insert(op, queue.name.clone());
    }

    /// Gives back a step's slot, or its place among those that wait.
    pub(super) fn release(&mut self, op: OpId) {
        let Some(queue) = self.queue_of.remove(&op) else { return };
        let Some(used) = self.queues.get_mut(&queue) else { return };
        used.running -= u64::from(!used.waiting.remove(&op));
        if used.running == 0 && used.waiting.is_empty() {
            self.queues.remove(&queue);
        }
    }

    /// Takes in how many slots the store says that the instance has. Returns the steps that get the new ones.
    pub(super) fn share_out(&mut self, slots: &[(Name, u64)]) -> Vec<OpId> {
        let mut given = Vec::new();
        for (queue, count) in slots {
            let Some(used) = self.queues.get_mut(queue) else { continue };
            while used.running < *count
                && let Some(op) = used.waiting.pop_first()
            {
                used.running += 1;
                given.push(op);
            }
        }
        given
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn demands(&self, is_ready: bool) -> Vec<Demand> {
        let demand = |(queue, used): (&Name, &Use)| {
            let mut demand = Demand::new(queue, used.declared, used.running, used.waiting.len() as u64);
            demand.is_ready = is_ready;
            demand
        };
        self.queues.iter().map(demand).collect()
    }
}
