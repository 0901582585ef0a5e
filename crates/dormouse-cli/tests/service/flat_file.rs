//! A backend from outside Dormouse: the whole store in one file, rewritten at every commit. It has no wake-up hints
//! and no indexes, and uses only the public API.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use dormouse::store::backend::{
    Backend, Changes, Column, Entry, Key, Locked, Row, Scan, Selection, Transaction, Value, Wanted,
};
use dormouse::store::{Bytes, Clock, Name, OwnerId, Registry, Result, async_trait, format};
use dormouse::{Store, StoreError, Timestamp};
use serde::{Deserialize, Serialize};

/// With this variable set, the test binary is the `dormouse` command.
pub(crate) const ROLE: &str = "BE_THE_COMMAND";

pub(crate) fn registry() -> Registry {
    dormouse::registry()
        .with("flat", |url, options| async move { Store::on_backend(FlatFile(url["flat://".len()..].into()), options) })
}

struct FlatFile(PathBuf);

#[derive(Default, Serialize, Deserialize)]
struct Tables {
    rows: BTreeMap<Key, Row>,
    attributes: BTreeMap<(Name, Key), Bytes>,
    entries: BTreeMap<Bytes, Bytes>,
}

impl FlatFile {
    fn read(&self) -> Result<Tables> {
        std::fs::read(&self.0).map_or_else(|_| Ok(Tables::default()), |bytes| format::decode("the file", &bytes))
    }
}

#[async_trait]
impl Backend for FlatFile {
    fn clock(&self) -> Clock {
        Clock::system()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        let lock = File::create(self.0.with_extension("lock")).and_then(|lock| lock.lock().map(|()| lock));
        Ok(Box::new(Write { _lock: lock.map_err(StoreError::storage)?, tables: self.read()?, file: self }))
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        let Tables { rows, attributes, .. } = self.read()?;
        let passes = |row: &Row| {
            let value = |name: &Name| attributes.get(&(name.clone(), row.key));
            selection.conditions.iter().all(|condition| condition.holds(row))
                && selection
                    .attributes
                    .iter()
                    .all(|wanted| value(&wanted.name).is_some_and(|value| wanted.holds(value)))
        };
        Ok(rows.into_values().rev().filter(passes).take(selection.limit.unwrap_or(usize::MAX)).collect())
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        let mut groups = BTreeMap::new();
        for row in self.select(selection).await? {
            *groups.entry(group_by.iter().map(|column| column.of(&row)).collect()).or_default() += 1;
        }
        Ok(groups.into_iter().collect())
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let entries = self.read()?.entries.into_iter().filter(|(key, _)| scan.range.contains(key));
        Ok(entries.take(scan.entries).map(|(key, value)| Entry { key, value }).collect())
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        let mut lanes: Vec<_> = self.read()?.rows.into_values().filter_map(|row| row.lane.zip(row.wake_at)).collect();
        lanes.sort();
        lanes.dedup_by(|later, first| later.0 == first.0);
        Ok(lanes)
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        let holders = self.read()?.rows.into_values().filter_map(|row| row.holder);
        Ok(std::collections::BTreeSet::from_iter(holders).into_iter().collect())
    }
}

struct Write<'a> {
    _lock: File,
    tables: Tables,
    file: &'a FlatFile,
}

#[async_trait]
impl Transaction for Write<'_> {
    async fn lock(&mut self, wanted: &Wanted) -> Result<Locked> {
        let is_due = |row: &Row| {
            wanted.due.iter().any(|due| row.lane.as_ref() == Some(&due.lane) && row.wake_at <= Some(due.until))
        };
        let rows = self
            .tables
            .rows
            .values()
            .filter(|row| wanted.keys.contains(&row.key) || wanted.ids.contains(&row.id) || is_due(row));
        let entry = |key: &Bytes| Some(Entry { key: key.clone(), value: self.tables.entries.get(key)?.clone() });
        Ok(Locked {
            rows: rows.cloned().collect(),
            entries: wanted.entries.iter().filter_map(entry).collect(),
            ..Locked::default()
        })
    }

    async fn commit(mut self: Box<Self>, changes: Changes) -> Result<()> {
        let Tables { rows, attributes, entries } = &mut self.tables;
        rows.retain(|key, _| !changes.delete_rows.contains(key));
        entries.retain(|key, _| !changes.delete_entries.iter().any(|range| range.contains(key)));
        let mut is_sound = true;
        for row in changes.insert_rows {
            is_sound &= rows.values().all(|other| other.id != row.id) && rows.insert(row.key, row).is_none();
        }
        for row in changes.update_rows.into_iter().map(|update| update.row) {
            is_sound &= rows.insert(row.key, row.clone()).is_some_and(|old| old.revision + 1 == row.revision);
        }
        for entry in changes.insert_entries {
            is_sound &= entries.insert(entry.key, entry.value).is_none();
        }
        entries.extend(changes.put_entries.into_iter().map(|entry| (entry.key, entry.value)));
        attributes
            .retain(|at, _| !changes.delete_attributes.iter().any(|gone| (&gone.name, gone.key) == (&at.0, at.1)));
        attributes.retain(|(_, key), _| !changes.sweep_attributes.contains(key));
        attributes.extend(changes.insert_attributes.into_iter().map(|new| ((new.name, new.key), new.value)));
        if !is_sound {
            return Err(StoreError::Conflict);
        }
        let draft = self.file.0.with_extension("new");
        let written =
            std::fs::write(&draft, format::encode(&self.tables)).and_then(|()| std::fs::rename(draft, &self.file.0));
        written.map_err(StoreError::storage)
    }
}
