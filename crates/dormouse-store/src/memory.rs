//! A backend that keeps everything in this process.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::{Mutex, MutexGuard, watch};

use crate::backend::{
    AttributeRow, Backend, Changes, Column, Conclusion, Condition, Entry, Key, Locked, Row, Scan, Seal, Selection,
    StoredIntake, Transaction, Transfer, Value, Wanted,
};
use crate::{Clock, InstanceId, Name, OwnerId, Result, StoreError, Timestamp, Work, WorkError};

/// A store in memory, for tests and examples. Nothing outlives the process.
///
/// A clone is another handle on the same data, as a second process would have on a database.
#[derive(Debug)]
pub struct MemoryBackend {
    tables: Arc<Mutex<Tables>>,
    hints: watch::Sender<()>,
    heard: Mutex<watch::Receiver<()>>,
}

impl MemoryBackend {
    /// An empty backend.
    pub fn new() -> Self {
        let (hints, heard) = watch::channel(());
        Self { tables: Arc::default(), hints, heard: heard.into() }
    }
}

impl Default for MemoryBackend {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for MemoryBackend {
    fn clone(&self) -> Self {
        Self { tables: self.tables.clone(), hints: self.hints.clone(), heard: self.hints.subscribe().into() }
    }
}

#[derive(Debug, Default)]
struct Tables {
    rows: BTreeMap<Key, Row>,
    attributes: BTreeMap<(Name, Key), Bytes>,
    entries: BTreeMap<Bytes, Bytes>,
    by_id: HashMap<InstanceId, Key>,
    by_lane: BTreeMap<String, BTreeSet<(Timestamp, Key)>>,
    held: BTreeMap<Key, OwnerId>,
    seal: Option<Seal>,
}

impl Tables {
    fn insert(&mut self, row: Row) {
        self.by_id.insert(row.id.clone(), row.key);
        self.held.extend(row.holder.map(|holder| (row.key, holder)));
        if let (Some(lane), Some(wake_at)) = (&row.lane, row.wake_at) {
            self.by_lane.entry(lane.clone()).or_default().insert((wake_at, row.key));
        }
        self.rows.insert(row.key, row);
    }

    fn remove(&mut self, key: Key) {
        let Some(row) = self.rows.remove(&key) else { return };
        self.by_id.remove(&row.id);
        self.held.remove(&key);
        if let (Some(lane), Some(wake_at)) = (row.lane.and_then(|lane| self.by_lane.get_mut(&lane)), row.wake_at) {
            lane.remove(&(wake_at, key));
        }
    }

    fn matching<'a>(&'a self, selection: &'a Selection) -> impl Iterator<Item = &'a Row> {
        let key_of = |value: &Value| match value {
            Value::Integer(key) => Some(Key(*key)),
            Value::Text(id) => self.by_id.get(id.as_str()).copied(),
            _ => None,
        };
        let candidates: Box<dyn Iterator<Item = &Row>> = match selection.conditions.first() {
            Some(Condition::OneOf(Column::Key | Column::Id, values)) => {
                let keys: BTreeSet<_> = values.iter().filter_map(key_of).collect();
                Box::new(keys.into_iter().rev().filter_map(|key| self.rows.get(&key)))
            }
            _ => Box::new(self.rows.values().rev()),
        };
        let passes = move |row: &&Row| {
            selection.conditions.iter().all(|condition| condition.holds(row))
                && selection.attributes.iter().all(|wanted| {
                    self.attributes.get(&(wanted.name.clone(), row.key)).is_some_and(|value| wanted.holds(value))
                })
        };
        candidates.filter(passes).take(selection.limit.unwrap_or(usize::MAX))
    }

    fn apply(&mut self, changes: Changes) -> Result<()> {
        if self.conflicts_with(&changes) {
            return Err(StoreError::Conflict);
        }
        for key in changes.delete_rows {
            self.remove(key);
        }
        for row in changes.insert_rows.into_iter().chain(changes.update_rows.into_iter().map(|update| update.row)) {
            self.remove(row.key);
            self.insert(row);
        }
        for attribute in changes.delete_attributes {
            self.attributes.remove(&(attribute.name, attribute.key));
        }
        for gone in changes.sweep_attributes {
            self.attributes.retain(|(_, key), _| *key != gone);
        }
        self.attributes.extend(changes.insert_attributes.into_iter().map(|new| ((new.name, new.key), new.value)));
        for range in changes.delete_entries {
            self.entries.extract_if(range, |_, _| true).for_each(drop);
        }
        let entries = changes.insert_entries.into_iter().chain(changes.put_entries);
        self.entries.extend(entries.map(|entry| (entry.key, entry.value)));
        Ok(())
    }

    fn conflicts_with(&self, changes: &Changes) -> bool {
        let stays = |key: &Key| self.rows.contains_key(key) && !changes.delete_rows.contains(key);
        let entry_stays = |key: &Bytes| {
            self.entries.contains_key(key) && !changes.delete_entries.iter().any(|gone| gone.contains(key))
        };
        let mut updated = changes.update_rows.iter().map(|update| &update.row);
        changes.insert_rows.iter().any(|row| stays(&row.key) || self.by_id.get(&row.id).is_some_and(stays))
            || changes.insert_entries.iter().any(|entry| entry_stays(&entry.key))
            || updated.any(|row| self.rows.get(&row.key).is_none_or(|stored| stored.revision + 1 != row.revision))
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    fn clock(&self) -> Clock {
        Clock::system()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(Write { tables: self.tables.lock().await, hints: &self.hints }))
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        Ok(self.tables.lock().await.matching(selection).cloned().collect())
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        let mut groups = BTreeMap::from_iter(group_by.is_empty().then(|| (Vec::new(), 0)));
        for row in self.tables.lock().await.matching(selection) {
            *groups.entry(group_by.iter().map(|column| column.of(row)).collect()).or_default() += 1;
        }
        Ok(groups.into_iter().collect())
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let tables = self.tables.lock().await;
        let mut bytes = 0;
        let entries = tables.entries.range(scan.range.clone()).take(scan.entries).take_while(|(_, value)| {
            bytes += value.len();
            bytes - value.len() < scan.bytes
        });
        Ok(entries.map(|(key, value)| Entry { key: key.clone(), value: value.clone() }).collect())
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        let tables = self.tables.lock().await;
        Ok(tables.by_lane.iter().filter_map(|(lane, waiting)| Some((lane.clone(), waiting.first()?.0))).collect())
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        Ok(self.tables.lock().await.held.values().copied().collect::<BTreeSet<_>>().into_iter().collect())
    }

    fn is_durable(&self) -> bool {
        false
    }

    async fn transact(&self, _: &Work, _: Arc<dyn Conclusion>) -> Result<Result<(), WorkError>> {
        Ok(Err(WorkError::Unsupported("the memory store cannot run SQL transactions; use SQLite or PostgreSQL".into())))
    }

    async fn hint(&self) {
        // `self` holds a sender, so the channel cannot close.
        let _ = self.heard.lock().await.changed().await;
    }

    fn transfer(&self) -> Option<&dyn Transfer> {
        Some(self)
    }
}

#[async_trait]
impl Transfer for MemoryBackend {
    fn location(&self) -> String {
        "memory://".into()
    }

    async fn seal(&self) -> Result<Option<Seal>> {
        Ok(self.tables.lock().await.seal.clone())
    }

    async fn replace_seal(&self, old: Option<&Seal>, new: Option<&Seal>) -> Result<bool> {
        let mut tables = self.tables.lock().await;
        let is_as_expected = tables.seal.as_ref() == old;
        if is_as_expected {
            tables.seal = new.cloned();
        }
        Ok(is_as_expected)
    }

    async fn attributes(&self, after: Option<&AttributeRow>, limit: usize) -> Result<Vec<AttributeRow>> {
        let start = after.map_or(Unbounded, |after| Excluded((after.name.clone(), after.key)));
        let tables = self.tables.lock().await;
        let page = tables.attributes.range((start, Unbounded)).take(limit);
        Ok(page
            .map(|((name, key), value)| AttributeRow { name: name.clone(), key: *key, value: value.clone() })
            .collect())
    }

    async fn write_sealed(&self, seal: &Seal, changes: Changes, _: Vec<StoredIntake>) -> Result<bool> {
        let mut tables = self.tables.lock().await;
        if tables.seal.as_ref() != Some(seal) {
            return Ok(false);
        }
        tables.apply(changes).map(|()| true)
    }
}

struct Write<'a> {
    tables: MutexGuard<'a, Tables>,
    hints: &'a watch::Sender<()>,
}

#[async_trait]
impl Transaction for Write<'_> {
    async fn lock(&mut self, wanted: &Wanted) -> Result<Locked> {
        let tables = &*self.tables;
        let by_id = wanted.ids.iter().filter_map(|id| tables.by_id.get(id));
        let due = wanted.due.iter().flat_map(|due| {
            let waiting = tables.by_lane.get(&due.lane).into_iter().flatten();
            waiting.take_while(|(wake_at, _)| *wake_at <= due.until).take(due.limit).map(|(_, key)| key)
        });
        let entry = |key: &Bytes| Some(Entry { key: key.clone(), value: tables.entries.get(key)?.clone() });
        Ok(Locked {
            rows: wanted.keys.iter().chain(by_id).chain(due).filter_map(|key| tables.rows.get(key)).cloned().collect(),
            entries: wanted.entries.iter().filter_map(entry).collect(),
            intake: Vec::new(),
        })
    }

    async fn commit(mut self: Box<Self>, changes: Changes) -> Result<()> {
        let tables = &mut *self.tables;
        if let Some(seal) = &tables.seal {
            return Err(StoreError::Sealed(seal.notice.clone()));
        }
        let hint = changes.hint;
        tables.apply(changes)?;
        if hint {
            self.hints.send_replace(());
        }
        Ok(())
    }
}
