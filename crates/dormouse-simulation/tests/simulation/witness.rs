//! What was seen from outside the store: each commit, each run of a body, and what each customer was told.

use std::collections::{BTreeMap, BTreeSet};

use dormouse::store::backend::{Changes, Key, Row};
use dormouse::store::{CommandKind, InstanceId, Name, Target};

use crate::process::Process;
use crate::program::{Fate, MARK};
use crate::retention::Deletions;
use crate::world::{Verdict, ensure};

pub(crate) const STEPS_ONCE: &str = "a recorded step never runs again";
pub(crate) const STAYS_GONE: &str = "a deleted instance stays gone";

/// Far more than any sound run makes.
const MOST_REQUESTS: u64 = 200_000;

#[derive(Default)]
pub(crate) struct Witness {
    /// By the name in its input, which no other instance has even if it has its id.
    pub(crate) instances: BTreeMap<String, Seen>,
    pub(crate) deleted: BTreeSet<Key>,
    pub(crate) deletions: Deletions,
    /// The workflow and id of every row that was ever inserted.
    pub(crate) created: Vec<(Name, InstanceId)>,
    /// The data of signals that were sent with a start, and so to an id and not to one instance.
    pub(crate) strays: BTreeSet<u64>,
    /// By name and key, the data of each event that a customer sent, in order, and whether that was acknowledged.
    pub(crate) events: BTreeMap<(String, String), Vec<(u64, bool)>>,
    /// The queued bodies that are running, each with the lock that it began under.
    pub(crate) slots: BTreeMap<u64, (Key, u64)>,
    pub(crate) rows: BTreeMap<Key, Written>,
    last_number: u64,
    requests: u64,
}

/// What was last written of a row that exists.
pub(crate) struct Written {
    pub(crate) row: Row,
    /// Changes whenever its holder does.
    pub(crate) lock: u64,
}

/// One instance.
#[derive(Default)]
pub(crate) struct Seen {
    /// Set once its start has been acknowledged.
    pub(crate) started: Option<Target>,
    /// The data of each signal that was sent to it, in order, and whether that was acknowledged.
    pub(crate) signals: Vec<(u64, bool)>,
    /// The commands that were reported as done.
    pub(crate) commands: Vec<CommandKind>,
    /// Whether a delete that was sent was acknowledged.
    pub(crate) deleted: Option<bool>,
    pub(crate) runs: Vec<Run>,
    /// The results that an operator gave its steps.
    pub(crate) answers: BTreeSet<u64>,
}

/// One run of a step's or handler's body.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    pub(crate) number: u64,
    /// The name of its step or handler.
    pub(crate) path: String,
    pub(crate) key: String,
    pub(crate) attempt: u64,
    pub(crate) body: Body,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Body {
    Step { at_most_once: bool, is_queued: bool, fate: Option<Fate> },
    Handler { duty: &'static str, of: String, argument: u64 },
}

impl Witness {
    /// One that nothing else in the run has.
    pub(crate) fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(crate) fn of(&mut self, name: &str) -> &mut Seen {
        self.instances.entry(name.into()).or_default()
    }

    pub(crate) fn list_created(&self, workflow: &str) -> Vec<InstanceId> {
        self.created.iter().filter(|(name, _)| *name == workflow).map(|(_, id)| id.clone()).collect()
    }

    pub(crate) fn request(&mut self) -> Verdict {
        self.requests += 1;
        ensure!(self.requests < MOST_REQUESTS, "nothing spins", "the database has had {MOST_REQUESTS} requests");
        Ok(())
    }

    /// An attempt's number is committed before its body runs, so no two runs share one.
    pub(crate) fn run(&mut self, name: &str, run: Run) -> Verdict {
        let runs = &mut self.of(name).runs;
        for earlier in runs.iter().filter(|earlier| earlier.key == run.key) {
            ensure!(earlier.attempt != run.attempt, STEPS_ONCE, "{name} made one attempt twice: {earlier:?}, {run:?}");
            let is_repeatable = !matches!(run.body, Body::Step { at_most_once: true, .. });
            ensure!(is_repeatable, "an at-most-once step runs at most once", "{name}: {earlier:?}, {run:?}");
        }
        runs.push(run);
        Ok(())
    }

    pub(crate) fn commit(&mut self, process: &Process, changes: &Changes) -> Verdict {
        let world = &process.world;
        world.count("commit");
        self.request()?;
        // Workflow code changes its mark whenever it gets further, so a commit that changes one is a holder's save.
        for mark in changes.insert_attributes.iter().filter(|attribute| attribute.name == MARK) {
            let Some(holder) = self.rows.get(&mark.key).map(|written| written.row.holder) else { continue };
            let is_holder = holder.is_some_and(|holder| process.owners.lock().contains(&holder));
            ensure!(is_holder, "an instance has one writer", "{process} saved {:?}, held by {holder:?}", mark.key);
        }
        for row in changes.insert_rows.iter().chain(changes.update_rows.iter().map(|update| &update.row)) {
            let (id, revision, status, holder, step) = (&row.id, row.revision, row.status, row.holder, &row.step);
            world.log(format_args!("{process} writes {id} r{revision}: {status} at {step:?}, held by {holder:?}"));
            ensure!(!self.deleted.contains(&row.key), STAYS_GONE, "{process} wrote {id}");
            let (before, lock) = self.rows.get(&row.key).map_or((None, 0), |last| (last.row.holder, last.lock));
            self.rows.insert(row.key, Written { row: row.clone(), lock: lock + u64::from(before != holder) });
            if holder.is_none() && before.is_some_and(|before| !process.owners.lock().contains(&before)) {
                world.count("takeover");
            }
        }
        self.created.extend(changes.insert_rows.iter().map(|row| (row.workflow.clone(), row.id.clone())));
        for written in changes.delete_rows.iter().filter_map(|key| self.rows.get(key)) {
            world.log(format_args!("{process} deletes {}", written.row.id));
            self.deletions.check_deletion(world, &written.row)?;
        }
        self.deleted.extend(&changes.delete_rows);
        self.rows.retain(|key, _| !changes.delete_rows.contains(key));
        world.commons.check_overlap(self)
    }
}
