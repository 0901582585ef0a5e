//! A batch's view of the store while it is being decided.
//!
//! A read never waits. What is not locked is guessed: a row is as this handle remembers it, and anything else does not
//! exist. A guess is safe if the commit itself will check it, as it does for a row that is updated and for anything
//! that is inserted. If any other guess was made, the draft is thrown away and made again with those rows locked.

mod decision;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::decision::Decision;
use super::keys::{self, Shared};
use super::{Facts, Instance, Memory, chores, clock_step};
use crate::backend::{Changes, Entry, IntakeHead, IntakeRow, Key, column_text};
use crate::metrics::Series;
use crate::{
    Clock, Event, HostInfo, InstanceId, Message, OwnerId, Result, Status, StoreError, StoreOptions, Target, Timestamp,
    Uid, format,
};

pub(crate) struct Draft<'a> {
    pub(crate) now: Timestamp,
    pub(crate) options: &'a StoreOptions,
    clock: &'a Clock,
    facts: &'a Facts,
    memory: &'a Memory,
    guesses: Guesses,
    rows: FxHashMap<Key, RowChange>,
    /// Ids that this draft has given to a new row, or freed.
    ids: HashMap<InstanceId, Option<Key>>,
    entries: BTreeMap<Bytes, Bytes>,
    /// How many due rows of each lane the batch's claims have asked for.
    claimed: BTreeMap<String, (Timestamp, usize)>,
    intake: Option<IntakeHead>,
    /// The part of the changes that needs no further thought.
    changes: Changes,
    /// Set when the rule that is running has read data of a newer format.
    format_error: Option<StoreError>,
    /// A rule has been rejected after it may have made changes.
    must_rerun: bool,
    pub(crate) effects: Effects,
}

#[derive(Default)]
struct Guesses {
    keys: FxHashSet<Key>,
    absent_ids: BTreeSet<InstanceId>,
    absent_entries: BTreeSet<Bytes>,
    /// One of `absent_entries` is likely to exist, or has since been deleted, so that inserting it would not show that
    /// it was there.
    is_unchecked: bool,
    /// This handle's own leases, which nobody else shortens without also freeing their instances.
    owners: FxHashSet<OwnerId>,
}

struct RowChange {
    before: Option<Arc<Instance>>,
    after: Option<Arc<Instance>>,
}

/// What this process must be told once a batch is committed.
pub(crate) struct Effects {
    pub(crate) written: Vec<(Key, Option<Arc<Instance>>)>,
    pub(crate) events: Vec<(OwnerId, Event)>,
    /// Owners that were registered or renewed.
    pub(crate) leases: Vec<Arc<HostInfo>>,
    /// The earliest time at which there is something new to detect.
    pub(crate) look_at: Option<Timestamp>,
    /// The earliest time at which a chore is due.
    pub(crate) chore_at: Option<Timestamp>,
    pub(crate) samples: Vec<(Series, Duration)>,
    pub(super) last_key: Key,
    /// The time of the clock mark that the batch writes.
    pub(super) clock_mark: Option<Timestamp>,
}

/// News for a holder in another process. It is stored, so that polling finds it when a hint is lost.
#[derive(Serialize, Deserialize)]
pub(crate) enum Nudge {
    Mail(Uid, u64),
    Steered(Uid),
}

impl Nudge {
    pub(crate) fn into_event(self, message: Option<Message>) -> Event {
        match self {
            Self::Mail(uid, inbox_end) => Event::Mail { uid, inbox_end, message },
            Self::Steered(uid) => Event::Steered(uid),
        }
    }
}

impl<'a> Draft<'a> {
    pub(crate) fn new(clock: &'a Clock, options: &'a StoreOptions, facts: &'a Facts, memory: &'a Memory) -> Self {
        let last_key = memory.last_key;
        Self {
            now: clock.now(),
            clock,
            options,
            facts,
            memory,
            guesses: Guesses::default(),
            rows: FxHashMap::default(),
            ids: HashMap::new(),
            entries: BTreeMap::new(),
            claimed: BTreeMap::new(),
            intake: None,
            changes: Changes::default(),
            format_error: None,
            must_rerun: false,
            effects: Effects {
                written: Vec::new(),
                events: Vec::new(),
                leases: Vec::new(),
                look_at: None,
                samples: Vec::new(),
                chore_at: None,
                last_key,
                clock_mark: None,
            },
        }
    }

    /// Runs a request's rule for one pass, and stores its result.
    ///
    /// A rule that reads data of a newer format is rejected, whatever it makes of that data. The draft is then made
    /// again without it, so no rule can overwrite such data or take it for absent.
    pub(crate) fn run_rule<T>(&mut self, result: &mut Option<Result<T>>, rule: impl FnOnce(&mut Self) -> Result<T>) {
        if matches!(result, Some(Err(StoreError::NewerFormat(_)))) {
            return;
        }
        *result = Some(rule(self));
        if let Some(error) = self.format_error.take() {
            (*result, self.must_rerun) = (Some(Err(error)), true);
        }
    }

    pub(crate) fn by_key(&mut self, key: Key) -> Option<Arc<Instance>> {
        if let Some(change) = self.rows.get(&key) {
            return change.after.clone();
        }
        if !self.facts.rows.contains_key(&key) {
            self.guesses.keys.insert(key);
        }
        let instance = self.stored(key)?;
        if let Err(error) = instance.check_format() {
            self.format_error = Some(error);
        }
        Some(instance.clone())
    }

    fn stored(&self, key: Key) -> Option<&'a Arc<Instance>> {
        self.facts.rows.get(&key).map_or_else(|| self.memory.rows.get(&key), Option::as_ref)
    }

    pub(crate) fn by_uid(&mut self, uid: Uid) -> Option<Arc<Instance>> {
        self.by_key(uid.key).filter(|instance| instance.uid() == uid)
    }

    pub(crate) fn by_id(&mut self, id: &InstanceId) -> Option<Arc<Instance>> {
        if let Some(key) = self.ids.get(id).or_else(|| self.facts.ids.get(id)) {
            return (*key).and_then(|key| self.by_key(key));
        }
        let remembered = self.memory.ids.get(id).and_then(|key| self.by_key(*key));
        if remembered.is_none() {
            self.guesses.absent_ids.insert(id.clone());
        }
        remembered
    }

    pub(crate) fn target(&mut self, target: &Target) -> Result<Arc<Instance>> {
        self.options.limits.check_name("the instance's id", &target.id)?;
        let instance = self.by_id(&target.id).ok_or_else(|| StoreError::NotFound(target.id.clone()))?;
        instance.check_uid(target.uid).map(|()| instance)
    }

    /// The instances that are due in a lane. At least `limit` are read, if there are that many.
    pub(crate) fn due(&mut self, lane: &str, since: Timestamp, limit: usize) -> Vec<Arc<Instance>> {
        let newer_row_count = self.memory.newer_row_counts.get(lane).copied().unwrap_or_default();
        let claimed = self.claimed.entry(lane.to_owned()).or_insert((since, 2 * newer_row_count));
        *claimed = (claimed.0.min(since), claimed.1.saturating_add(limit));
        let (now, waiting) = (self.now, self.facts.waiting.get(lane).into_iter().flatten());
        waiting.filter_map(|key| self.by_key(*key)).filter(|row| row.wake_at.is_some_and(|at| at <= now)).collect()
    }

    pub(crate) fn entry<T: DeserializeOwned>(&mut self, key: &Bytes) -> Result<Option<T>> {
        let stored = self.facts.entries.get(key);
        let entry = if let Some(written) = self.entries.get(key) {
            return format::decode("an entry", written).map(Some);
        } else if let Some(stored) = stored {
            stored.as_ref().filter(|_| !self.changes.delete_entries.iter().any(|range| range.contains(key)))
        } else {
            // A new instance has no entries. It gets another key on each pass, so asking for one would never end.
            if !keys::instance_of(key).is_some_and(|instance| self.is_new(instance)) {
                self.guesses.absent_entries.insert(key.clone());
            }
            None
        };
        let decoded = entry.map(Entry::decode).transpose();
        if let Err(error @ StoreError::NewerFormat(_)) = &decoded {
            self.format_error = Some(error.clone());
        }
        decoded
    }

    /// Replaces an entry whose value any process can derive, unless a newer release has written it.
    pub(crate) fn put_derived_entry<T: Serialize + DeserializeOwned>(&mut self, key: Bytes, value: &T) {
        let earlier_error = self.format_error.take();
        if !matches!(self.locked_entry::<T>(&key), Err(StoreError::NewerFormat(_))) {
            self.put_entry(key, format::encode(value));
        }
        self.format_error = earlier_error;
    }

    /// An entry that is too likely to exist for a guess.
    pub(crate) fn locked_entry<T: DeserializeOwned>(&mut self, key: &Bytes) -> Result<Option<T>> {
        self.guesses.is_unchecked |= !self.facts.entries.contains_key(key) && !self.has_written(key);
        self.entry(key)
    }

    pub(crate) fn has_written(&self, key: &Bytes) -> bool {
        self.entries.contains_key(key)
    }

    fn is_new(&self, key: Key) -> bool {
        self.rows.get(&key).is_some_and(|change| change.before.is_none())
    }

    /// The owner, if its lease holds.
    pub(crate) fn live_owner(&mut self, owner: OwnerId) -> Result<Option<Arc<HostInfo>>> {
        let key = || keys::owner(owner);
        let is_locked = !self.facts.entries.is_empty() && self.facts.entries.contains_key(&key());
        let host = match self.memory.owners.get(&owner).filter(|_| !is_locked) {
            Some(remembered) => {
                self.guesses.owners.insert(owner);
                Some(remembered.clone())
            }
            None => self.entry(&key())?,
        };
        Ok(host.filter(|host| self.is_live(host)))
    }

    pub(crate) fn is_live(&self, host: &HostInfo) -> bool {
        host.lease_end > self.now || host.lease_end > self.clock.lease_time()
    }

    /// The time to compare with before anything is deleted or forgotten. After a forward clock step it is behind `now`.
    pub(super) fn read_expiry_time(&self) -> Timestamp {
        self.memory.read_expiry_time(self.clock).min(self.now)
    }

    /// The first rows of the intake table that match. A second caller in one batch gets none.
    pub(crate) fn intake(&mut self, head: IntakeHead) -> &'a [IntakeRow] {
        match self.intake.replace(head) {
            None => self.facts.intake.as_deref().unwrap_or_default(),
            Some(_) => &[],
        }
    }

    pub(crate) fn settle_intake(&mut self, number: i64, refusal: Option<String>) {
        match refusal {
            None => self.changes.take_intake.push(number),
            Some(refusal) => self.changes.refuse_intake.push((number, column_text(&refusal))),
        }
    }

    /// A key, or a number in the command queue, above every earlier one from this handle.
    pub(crate) fn next_key(&mut self) -> Key {
        self.effects.last_key = self.effects.last_key.next(self.now);
        self.effects.last_key
    }

    /// Writes a new or changed instance, and says where it then stands.
    pub(crate) fn put(&mut self, mut instance: Instance) -> Arc<Instance> {
        if instance.detail.ties.is_some() {
            chores::loosen(self, &mut instance);
        }
        let write_time = instance.get_write_time(self.now);
        if write_time < std::mem::replace(&mut instance.updated_at, write_time) {
            clock_step::rebase_instance(self, &mut instance);
        }
        instance.wake_at = match instance.status {
            _ if instance.holder.is_some() => None,
            // One that is already waiting its turn keeps its place.
            Status::Executing => Some(instance.wake_at.map_or(self.now, |since| since.min(self.now))),
            Status::Idle => instance.detail.waits.wake.at,
            _ => None,
        };
        if let Some(wake_at) = instance.wake_at {
            self.look_at(wake_at);
        }
        // A new instance has no revision yet. Were its key taken, the commit would conflict.
        let before = self.stored(instance.key).filter(|_| instance.revision > 0).cloned();
        let change = self.rows.entry(instance.key).or_insert(RowChange { before, after: None });
        match &change.before {
            Some(before) => instance.revision = before.revision + 1,
            None if change.after.is_none() => {
                instance.revision = 1;
                self.ids.insert(instance.id.clone(), Some(instance.key));
            }
            None => {}
        }
        change.after.insert(Arc::new(instance)).clone()
    }

    pub(crate) fn remove(&mut self, instance: &Instance) {
        let before = self.stored(instance.key).cloned();
        self.rows.entry(instance.key).or_insert(RowChange { before, after: None }).after = None;
        self.ids.insert(instance.id.clone(), None);
    }

    pub(crate) fn put_entry(&mut self, key: Bytes, value: Bytes) {
        self.entries.insert(key, value);
    }

    pub(crate) fn delete_entry(&mut self, key: Bytes) {
        let end = keys::after(&key);
        self.delete_entries(key..end);
    }

    /// Deletes an entry that was read. If there was none, one that another writer is inserting now is left alone.
    pub(crate) fn remove_entry(&mut self, key: Bytes) {
        match self.facts.entries.get(&key) {
            Some(None) => drop(self.entries.remove(&key)),
            _ => self.delete_entry(key),
        }
    }

    pub(crate) fn delete_entries(&mut self, range: Range<Bytes>) {
        self.guesses.is_unchecked |= self.guesses.absent_entries.range(range.clone()).next().is_some();
        self.entries.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.changes.delete_entries.push(range);
    }

    /// Has the detection task look at `time`. Other processes are woken if their next look would be late for it.
    pub(crate) fn look_at(&mut self, time: Timestamp) {
        self.effects.look_at = Some(self.effects.look_at.map_or(time, |earlier| earlier.min(time)));
        self.changes.hint |= time < self.now + self.options.detection_period;
    }

    /// Has the chores looked at, at `time`. A handle with no owner does none, so it wakes those that do.
    pub(crate) fn chore_at(&mut self, time: Timestamp) {
        self.effects.chore_at = Some(self.effects.chore_at.map_or(time, |earlier| earlier.min(time)));
        self.changes.hint |= self.memory.owners.is_empty() && time < self.now + self.options.detection_period;
    }

    /// Wakes other processes, in which someone may be waiting for this change.
    pub(crate) fn hint(&mut self) {
        self.changes.hint = true;
    }

    /// Tells an instance's holder, if it has one, of a change that someone else made.
    pub(crate) fn nudge(&mut self, instance: &Instance, nudge: Nudge, message: Option<Message>) {
        let Some(holder) = instance.holder else { return };
        if self.memory.owners.contains_key(&holder) {
            self.effects.events.push((holder, nudge.into_event(message)));
            return;
        }
        // This may be the last instance to name a holder that is gone, and nobody would then clear its news away.
        if matches!(nudge, Nudge::Steered(_)) && matches!(self.entry::<HostInfo>(&keys::owner(holder)), Ok(None)) {
            return self.delete_entries(keys::shared(Shared::Nudge).owner(holder).all());
        }
        // The holder deletes the keys that it has read, so a newer nudge needs a key of its own.
        let revision = self.stored(instance.key).map_or(0, |stored| stored.revision) as u64;
        let kind = u64::from(matches!(nudge, Nudge::Steered(_)));
        let path = keys::shared(Shared::Nudge).owner(holder).instance(instance.key).number(revision << 1 | kind);
        self.put_entry(path.key(), format::encode(&nudge));
        self.changes.hint = true;
    }
}
