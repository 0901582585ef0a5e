//! What a batch is decided on: rows that are locked, and rows that are remembered.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::expiry_clock::ExpiryClock;
use super::{Instance, keys};
use crate::backend::{Entry, IntakeRow, Key, Locked, Wanted};
use crate::{Clock, HostInfo, InstanceId, OwnerId, Timestamp};

/// What the open transaction has locked. `None` is a row or entry that was looked for and does not exist.
#[derive(Default)]
pub(crate) struct Facts {
    pub(super) rows: FxHashMap<Key, Option<Arc<Instance>>>,
    pub(super) ids: HashMap<InstanceId, Option<Key>>,
    pub(super) entries: HashMap<Bytes, Option<Entry>>,
    /// The lanes whose due rows are among `rows`, with how many were asked for.
    pub(super) lanes: BTreeMap<String, usize>,
    pub(super) intake: Option<Vec<IntakeRow>>,
    /// The locked rows that wait in each lane.
    pub(super) waiting: BTreeMap<String, FxHashSet<Key>>,
    /// How many more were locked in each lane, but have a newer format.
    newer_row_counts: BTreeMap<String, usize>,
    /// The locked entries that do not match their checksums.
    pub(super) corrupt_entries: Vec<Entry>,
}

impl Facts {
    pub(crate) fn learn(&mut self, wanted: Wanted, locked: Locked) {
        self.rows.extend(wanted.keys.into_iter().map(|key| (key, None)));
        self.ids.extend(wanted.ids.into_iter().map(|id| (id, None)));
        self.entries.extend(wanted.entries.into_iter().map(|key| (key, None)));
        self.lanes.extend(wanted.due.into_iter().map(|due| (due.lane, due.limit)));
        if wanted.intake.is_some() {
            self.intake = Some(locked.intake);
        }
        for row in locked.rows {
            let (lane, instance) = (row.lane.clone(), Instance::from(row));
            match lane {
                Some(lane) if instance.detail.has_newer_format => *self.newer_row_counts.entry(lane).or_default() += 1,
                Some(lane) => drop(self.waiting.entry(lane).or_default().insert(instance.key)),
                None => {}
            }
            self.ids.insert(instance.id.clone(), Some(instance.key));
            self.rows.insert(instance.key, Some(Arc::new(instance)));
        }
        self.corrupt_entries.extend(locked.entries.iter().filter(|entry| entry.checked_value().is_err()).cloned());
        self.entries.extend(locked.entries.into_iter().map(|entry| (entry.key.clone(), Some(entry))));
    }
}

/// What this handle last wrote for its own owners and the instances that they hold. It is nearly always still true, so
/// a batch can be decided on it and committed on condition that it is. The owners' limits on residents bound it.
pub(crate) struct Memory {
    pub(super) owners: FxHashMap<OwnerId, Arc<HostInfo>>,
    pub(super) rows: FxHashMap<Key, Arc<Instance>>,
    pub(super) ids: HashMap<InstanceId, Key>,
    pub(super) last_key: Key,
    pub(super) last_clock_mark: Option<Timestamp>,
    /// How many rows of a newer format the last claim met in each lane. The next reads twice that many more.
    pub(super) newer_row_counts: BTreeMap<String, usize>,
    expiry_clock: RefCell<ExpiryClock>,
}

impl Memory {
    pub(crate) fn new(clock: &Clock) -> Self {
        Self {
            owners: FxHashMap::default(),
            rows: FxHashMap::default(),
            ids: HashMap::new(),
            last_key: Key(i64::MIN),
            last_clock_mark: None,
            newer_row_counts: BTreeMap::new(),
            expiry_clock: ExpiryClock::new(clock).into(),
        }
    }

    /// The time to compare with before anything is deleted or forgotten.
    pub(crate) fn read_expiry_time(&self, clock: &Clock) -> Timestamp {
        self.expiry_clock.borrow_mut().read_time(clock)
    }

    /// Takes in what was committed.
    pub(crate) fn update(&mut self, effects: &super::Effects, locked: &Facts) {
        // A transaction step's draft can commit after a later one.
        if self.last_key < effects.last_key || self.last_key.is_far_after(effects.last_key) {
            self.last_key = effects.last_key;
        }
        self.last_clock_mark = effects.clock_mark.or(self.last_clock_mark);
        // Only a claim has counted a lane from its start. Other rules lock single rows.
        for lane in locked.lanes.keys() {
            match locked.newer_row_counts.get(lane) {
                Some(count) => self.newer_row_counts.insert(lane.clone(), *count),
                None => self.newer_row_counts.remove(lane),
            };
        }
        if !locked.entries.is_empty() {
            // Another process may have retired one. Its lease must then not be guessed to hold.
            self.owners.retain(|owner, _| locked.entries.get(&keys::owner(*owner)) != Some(&None));
        }
        self.owners.extend(effects.leases.iter().map(|host| (host.owner, host.clone())));
        for (key, row) in &locked.rows {
            self.remember(*key, row.as_ref());
        }
        for (key, row) in &effects.written {
            self.remember(*key, row.as_ref());
        }
    }

    /// While the clock stands still or is behind, keys count up one by one, so two handles that have met would meet
    /// again at every attempt. This moves on by a random distance that grows with `attempt`.
    pub(crate) fn skip_keys(&mut self, now: Timestamp, attempt: u32) {
        self.last_key = Key(self.last_key.next(now).0 + fastrand::i64(1..=64 << attempt));
    }

    pub(crate) fn forget_owner(&mut self, owner: OwnerId) {
        self.owners.remove(&owner);
        self.rows.retain(|_, row| row.holder != Some(owner));
        self.ids.retain(|_, key| self.rows.contains_key(key));
    }

    fn remember(&mut self, key: Key, row: Option<&Arc<Instance>>) {
        match row.filter(|row| row.holder.is_some_and(|holder| self.owners.contains_key(&holder))) {
            Some(row) => {
                if self.rows.insert(key, row.clone()).is_none() {
                    self.ids.insert(row.id.clone(), key);
                }
            }
            None => {
                if let Some(old) = self.rows.remove(&key).filter(|old| self.ids.get(&old.id) == Some(&key)) {
                    self.ids.remove(&old.id);
                }
            }
        }
    }
}
