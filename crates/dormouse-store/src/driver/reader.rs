//! Reads that need no lock.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::Shared;
use crate::backend::{Column, Entry, Key, Scan, Selection};
use crate::rules::inbox::{self, TimestampBound};
use crate::rules::keys::{self, Owned, Shared as Kind};
use crate::rules::{Chunk, Instance, Slot};
use crate::{Contents, HostInfo, Message, Name, Offer, Record, RecordBody, Result, StoreError, Target, format};

/// The most values that one condition lists.
pub(super) const LIST_LENGTH: usize = 1000;
const PAGE_ENTRIES: usize = 1024;
const INBOX_PAGE_SIZE: usize = 1024;

impl Shared {
    pub(super) async fn find(&self, target: &Target) -> Result<Instance> {
        self.options.limits.check_name("the instance's id", &target.id)?;
        let row = self.backend.select(&Selection::by(Column::Id, [target.id.as_str()])).await?.pop();
        let instance = Instance::from(row.ok_or_else(|| StoreError::NotFound(target.id.clone()))?);
        instance.check_uid(target.uid).map(|()| instance)
    }

    pub(super) async fn by_keys(&self, keys: &[Key]) -> Result<HashMap<Key, Instance>> {
        let mut found = HashMap::new();
        for keys in keys.chunks(LIST_LENGTH) {
            let rows = self.backend.select(&Selection::by(Column::Key, keys.iter().map(|key| key.0))).await?;
            found.extend(rows.into_iter().map(|row| (row.key, row.into())));
        }
        Ok(found)
    }

    /// A page of entries. It is empty only if the range is.
    pub(super) async fn read_page<T: DeserializeOwned>(&self, range: Range<Bytes>, most: usize) -> Result<Vec<T>> {
        let entries = self.backend.scan(&Scan::page(range, most)).await?;
        entries.iter().map(Entry::decode).collect()
    }

    /// A page of an instance's messages, from number `from` on.
    pub(super) async fn read_messages(&self, instance: Key, from: u64) -> Result<Vec<Message>> {
        let scan = Scan::page(keys::owned(instance, Owned::Inbox).from(from), INBOX_PAGE_SIZE);
        let (mut page, bound_range) = (self.backend.scan(&scan).await?, inbox::get_timestamp_bounds(instance).all());
        let may_have_more = scan.is_filled_by(&page);
        let mut bounds = page.split_off(page.partition_point(|entry| entry.key < bound_range.start));
        if may_have_more {
            bounds = self.backend.scan(&Scan::all(bound_range)).await?;
        }
        let mut messages = page.iter().map(Entry::decode).collect::<Result<Vec<Message>>>()?;
        for bound in bounds.iter().map(Entry::decode::<TimestampBound>) {
            let bound = bound?;
            messages.iter_mut().for_each(|message| bound.apply_to(message));
        }
        Ok(messages)
    }

    /// A page of the entries that can be decoded, with their keys. It is empty only if there are none in the range.
    pub(super) async fn read_decodable<T: DeserializeOwned>(
        &self,
        range: Range<Bytes>,
        limit: usize,
    ) -> Result<Vec<(Bytes, T)>> {
        self.read_matching(range, limit, |entry| Some((entry.key.clone(), self.decode_or_report(entry).ok()?))).await
    }

    /// Up to `limit` of the entries that `convert` accepts. Those that it rejects do not hide the ones after them.
    pub(super) async fn read_matching<T>(
        &self,
        mut range: Range<Bytes>,
        limit: usize,
        convert: impl Fn(&Entry) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut accepted = Vec::new();
        loop {
            let page = self.backend.scan(&Scan::page(range.clone(), limit)).await?;
            let expected_count = accepted.len() + page.len();
            accepted.extend(page.iter().filter_map(&convert));
            match page.last() {
                Some(last) if accepted.len() < expected_count.min(limit) => range.start = keys::after(&last.key),
                _ => break,
            }
        }
        accepted.truncate(limit);
        Ok(accepted)
    }

    pub(super) fn decode_or_report<T: DeserializeOwned>(&self, entry: &Entry) -> Result<T> {
        entry.decode().inspect_err(|error| self.unreadable_log.report(&entry.key, error))
    }

    /// A page of a kind whose keys are names.
    pub(super) async fn scan_named(&self, kind: Kind, after: Option<&Name>, most: usize) -> Result<Vec<Entry>> {
        let all = keys::shared(kind).all();
        let start = after.map_or(all.start, |after| keys::shared(kind).name(after).all().end);
        self.backend.scan(&Scan::page(start..all.end, most)).await
    }

    /// For a refusal: a name of that kind that is like the wrong one.
    pub(super) async fn suggest(&self, kind: Kind, wrong: &Name) -> String {
        let entries = self.backend.scan(&Scan::page(keys::shared(kind).all(), PAGE_ENTRIES)).await;
        Name::suggest(wrong, entries.iter().flatten().filter_map(|entry| keys::only_name(&entry.key)))
    }

    /// Every entry of a kind that has few.
    pub(super) async fn read_all<T: DeserializeOwned>(&self, range: Range<Bytes>) -> Result<Vec<T>> {
        let entries = self.backend.scan(&Scan::all(range)).await?;
        entries.iter().map(Entry::decode).collect()
    }

    /// The same, of a kind that hosts write again. One that is damaged is left out, so that it holds up nothing else.
    pub(super) async fn read_sound<T: DeserializeOwned>(&self, range: Range<Bytes>) -> Result<Vec<T>> {
        let entries = self.backend.scan(&Scan::all(range)).await?;
        Ok(entries.iter().filter_map(|entry| self.decode_or_report(entry).ok()).collect())
    }

    pub(super) async fn read_one(&self, key: Bytes) -> Result<Option<Bytes>> {
        let end = keys::after(&key);
        self.backend.scan(&Scan::page(key..end, 1)).await?.first().map(Entry::checked_value).transpose()
    }

    pub(super) async fn live_hosts(&self) -> Result<Vec<HostInfo>> {
        let mut hosts: Vec<HostInfo> = self.read_sound(keys::shared(Kind::Owner).all()).await?;
        let now = self.clock.lease_time();
        hosts.retain(|host| host.lease_end > now && !self.backend.is_dead(host.owner));
        hosts.sort_by_key(|host| (host.started_at, host.owner));
        Ok(hosts)
    }

    pub(super) async fn catalogue(&self) -> Result<Vec<Offer>> {
        self.read_sound(keys::shared(Kind::Catalogue).all()).await
    }

    /// The catalogue's entries for one workflow, lowest version first.
    pub(super) async fn offers_of(&self, workflow: &Name) -> Result<Vec<Offer>> {
        self.read_all(keys::shared(Kind::Catalogue).name(workflow).all()).await
    }

    /// The bytes of a slot. If they are apart and gone, the instance has changed since its row was read.
    pub(super) async fn read_slot(&self, instance: &Instance, slot: &Slot, kind: Owned) -> Result<Option<Bytes>> {
        match slot {
            Slot::Empty => Ok(None),
            Slot::Inline(bytes) => Ok(Some(bytes.clone())),
            Slot::Apart => {
                let bytes = self.read_one(keys::owned(instance.key, kind).key()).await?;
                Ok(Some(bytes.ok_or_else(|| format::damaged("a large value", "its entry is missing"))?))
            }
        }
    }

    /// Runs a read of several parts of an instance again if it failed because the instance changed under it.
    pub(super) async fn steadily<T, F>(&self, mut instance: Instance, read: impl Fn(Instance) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let (target, revision) = (Target { id: instance.id.clone(), uid: Some(instance.uid()) }, instance.revision);
            let result = read(instance).await;
            if !matches!(result, Err(StoreError::Damaged(_))) {
                return result;
            }
            instance = self.find(&target).await?;
            if instance.revision == revision {
                return result;
            }
        }
    }

    /// A page of the records that the row knows of, from number `from` on, or from the oldest that is still kept.
    pub(super) async fn read_records(&self, instance: &Instance, from: u64) -> Result<Vec<Record>> {
        let tail = &instance.detail.journal.tail;
        let mut chunks: Vec<Chunk> = Vec::new();
        if from < tail.start {
            let chunk = |end| keys::owned(instance.key, Owned::Records).number(end).key();
            chunks = self.read_page(chunk(from + 1)..chunk(tail.start + 1), PAGE_ENTRIES).await?;
        }
        let reaches_tail = chunks.last().is_none_or(|last| last.end() == tail.start);
        let mut records = Vec::new();
        for chunk in chunks.iter().chain(reaches_tail.then_some(tail)) {
            records.extend(chunk.decode(instance.key, from)?);
        }
        Ok(records)
    }

    pub(super) async fn read_input(&self, instance: &Instance) -> Result<crate::Payload> {
        let input = self.read_slot(instance, &instance.detail.input, Owned::Input).await?;
        format::decode("the input", &input.unwrap_or_default())
    }

    pub(super) async fn read_contents(&self, instance: &Instance) -> Result<Contents> {
        instance.check_format()?;
        if instance.detail.damaged.is_some() {
            return Err(format::damaged("the instance's row", "it can only be terminated or deleted"));
        }
        let input = self.read_input(instance).await?;
        let state = self.read_slot(instance, &instance.detail.state, Owned::State).await?;
        let journal = &instance.detail.journal;
        let (mut records, mut next) = (Vec::new(), journal.state_end);
        while next < journal.tail.end() {
            let page = self.read_records(instance, next).await?;
            // A load with a gap would run recorded steps again.
            if page.is_empty() || page.iter().zip(next..).any(|(record, number)| record.number != number) {
                return Err(format::damaged("the records", format_args!("some from number {next} on are missing")));
            }
            next += page.len() as u64;
            records.extend(page.into_iter().filter_map(|record| match record.body {
                RecordBody::Runtime(bytes) => Some((record.at, bytes)),
                RecordBody::Note(_) => None,
            }));
        }
        Ok(Contents { input, state, records, end: next })
    }
}
