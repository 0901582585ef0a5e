//! What becomes of a finished draft: changes to commit, or a list of what must be locked first.

use super::{Draft, Effects, Guesses, RowChange};
use crate::Attributes;
use crate::backend::{AttributeRow, Changes, Due, Entry, Key, RowUpdate, Wanted};
use crate::rules::measures::measure;
use crate::rules::{Instance, clock_step, keys};

#[expect(clippy::large_enum_variant, reason = "there is one for a whole batch, and it is moved once")]
pub(crate) enum Decision {
    Commit(Changes, Effects),
    Lock(Wanted),
    /// The draft holds changes of a request that has been rejected.
    Rerun,
}

impl Draft<'_> {
    /// With `cautious`, no guess is safe: the last commit found one wrong.
    pub(crate) fn finish(self, cautious: bool) -> Decision {
        if self.must_rerun {
            return Decision::Rerun;
        }
        let Guesses { keys, absent_ids, absent_entries, .. } = &self.guesses;
        let is_updated = |key| self.rows.get(key).is_some_and(|row| row.before.is_some() && row.after.is_some());
        let unread_lanes = self.claimed.iter().filter(|(lane, _)| !self.facts.lanes.contains_key(*lane));
        let due: Vec<_> = unread_lanes
            .map(|(lane, &(since, limit))| Due { lane: lane.clone(), since, until: self.now, limit })
            .collect();
        let intake = self.intake.clone().filter(|_| self.facts.intake.is_none());
        let is_safe = due.is_empty()
            && intake.is_none()
            && !self.guesses.is_unchecked
            && keys.iter().all(|key| !cautious && is_updated(key))
            && absent_ids.iter().all(|id| !cautious && self.ids.get(id).is_some_and(Option::is_some))
            && absent_entries.iter().all(|key| !cautious && self.entries.contains_key(key));
        if is_safe {
            return self.into_commit();
        }
        // Everything is locked in one sorted pass, the safe guesses too, so that batches do not deadlock.
        let Guesses { keys, absent_ids, mut absent_entries, owners, .. } = self.guesses;
        absent_entries.extend(owners.into_iter().map(keys::owner));
        let mut keys = Vec::from_iter(keys);
        keys.sort_unstable();
        Decision::Lock(Wanted {
            keys,
            ids: Vec::from_iter(absent_ids),
            due,
            entries: Vec::from_iter(absent_entries),
            intake,
        })
    }

    /// Keeps the bytes of each corrupt entry that the batch has read, and replaces or deletes.
    fn quarantine_corrupt_entries(&mut self) {
        for entry in &self.facts.corrupt_entries {
            let is_deleted = self.changes.delete_entries.iter().any(|range| range.contains(&entry.key));
            if is_deleted || self.has_written(&entry.key) {
                let prefix = keys::shared(keys::Shared::Quarantine).time(self.now).key();
                self.put_entry([&prefix[..], &entry.key].concat().into(), entry.value.clone());
            }
        }
    }

    fn into_commit(mut self) -> Decision {
        self.quarantine_corrupt_entries();
        let has_changes = !(self.rows.is_empty() && self.entries.is_empty() && self.changes.is_empty());
        if has_changes && clock_step::is_mark_due(self.memory.last_clock_mark, self.now) {
            clock_step::put_mark(&mut self);
        }
        let mut changes = self.changes;
        for (key, RowChange { before, after }) in self.rows {
            diff_attributes(&mut changes, key, before.as_deref(), after.as_deref());
            match (&before, &after) {
                (None, Some(after)) => changes.insert_rows.push(after.to_row()),
                (Some(before), Some(after)) => {
                    let moved = (before.status, before.holder) != (after.status, after.holder)
                        || before.wake_at.or(after.wake_at).is_some()
                        || after.detail.damaged.is_some();
                    changes.update_rows.push(RowUpdate { row: after.to_row(), moved });
                }
                (Some(before), None) => {
                    changes.delete_rows.push(key);
                    changes.sweep_attributes.extend(before.detail.damaged.is_some().then_some(key));
                }
                (None, None) => {}
            }
            if let Some(after) = &after {
                measure(&mut self.effects.samples, before.as_deref(), after, self.now);
            }
            self.effects.written.push((key, after));
        }
        changes.insert_rows.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        changes.update_rows.sort_unstable_by_key(|update| update.row.key);
        for (key, value) in self.entries {
            let was_absent = self.guesses.absent_entries.contains(&key) || self.facts.entries.get(&key) == Some(&None);
            let list = if was_absent { &mut changes.insert_entries } else { &mut changes.put_entries };
            list.push(Entry::with_checksum(key, value));
        }
        Decision::Commit(changes, self.effects)
    }
}

fn diff_attributes(changes: &mut Changes, key: Key, before: Option<&Instance>, after: Option<&Instance>) {
    static NONE: Attributes = Attributes::new();
    let [before, after] = [before, after].map(|row| row.map_or(&NONE, |row| &row.detail.attributes));
    if std::ptr::eq(before, after) {
        return;
    }
    let lists = [(&mut changes.delete_attributes, before, after), (&mut changes.insert_attributes, after, before)];
    for (list, these, others) in lists {
        for (name, value) in these.iter().filter(|(name, value)| others.get(*name) != Some(value)) {
            list.push(AttributeRow { name: name.clone(), key, value: value.sort_key().into() });
        }
    }
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        let rows = self.delete_rows.len() + self.insert_rows.len() + self.update_rows.len();
        let intake = self.take_intake.len() + self.refuse_intake.len();
        rows + intake + self.delete_entries.len() + self.insert_entries.len() + self.put_entries.len() == 0
    }
}
