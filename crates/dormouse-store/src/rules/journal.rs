//! An instance's records. The newest are in its row, so a short workflow is one row; the rest are in chunks.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::keys::{self, Owned};
use super::{Draft, Instance};
use crate::backend::Key;
use crate::{Note, Record, RecordBody, Result, Timestamp, format};

/// The most bytes of records that a save rewrites with the row.
const MOST_IN_ROW: usize = 512;
/// A large save is cut into chunks of about this size, so that history can be trimmed and read in pieces.
const CHUNK_BYTES: usize = 64 << 10;
/// History is trimmed in steps of this fraction of what is kept.
const TRIM_STEPS: u64 = 8;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// The newest records.
    pub(crate) tail: Chunk,
    /// The saved state stands for every record below this number.
    pub(crate) state_end: u64,
    /// The bytes of every chunk so far.
    chunk_bytes: u64,
    /// Places where history can be cut, oldest first, as (record number, `chunk_bytes` there).
    marks: Vec<(u64, u64)>,
    /// Chunks up to this record number are deleted.
    trimmed_to: u64,
}

/// Consecutive records. Each is its time, counted from the instance's creation, and its body.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) start: u64,
    count: u64,
    records: Bytes,
}

impl Chunk {
    pub(crate) fn end(&self) -> u64 {
        self.start + self.count
    }

    /// Its records from number `from` on.
    pub(crate) fn decode(&self, instance: Key, from: u64) -> Result<Vec<Record>> {
        let (mut records, mut rest) = (Vec::new(), &self.records[..]);
        for number in self.start..self.end() {
            let (offset, body): (i64, RecordBody);
            ((offset, body), rest) =
                postcard::take_from_bytes(rest).map_err(|error| format::classify_error("a record", error))?;
            if number >= from {
                let at = Timestamp::from_micros(instance.created_at().as_micros().saturating_add(offset));
                records.push(Record { number, at, body });
            }
        }
        Ok(records)
    }
}

impl Instance {
    pub(crate) fn note(&mut self, draft: &mut Draft, note: Note) {
        self.append(draft, [(draft.now, RecordBody::Note(note))]);
    }

    pub(crate) fn append(&mut self, draft: &mut Draft, records: impl IntoIterator<Item = (Timestamp, RecordBody)>) {
        let journal = &mut self.detail.journal;
        let mut bytes = Vec::with_capacity(journal.tail.records.len() + 64);
        bytes.extend_from_slice(&journal.tail.records);
        for (at, body) in records {
            format::append(&mut bytes, &(at.as_micros() - self.key.created_at().as_micros(), body));
            journal.tail.count += 1;
            if bytes.len() >= CHUNK_BYTES {
                journal.spill(draft, self.key, std::mem::take(&mut bytes));
            }
        }
        if bytes.len() > MOST_IN_ROW {
            journal.spill(draft, self.key, bytes);
        } else {
            journal.tail.records = bytes.into();
        }
    }

    /// Replaces the state, which then stands for every record so far.
    pub(crate) fn set_state(&mut self, draft: &mut Draft, state: Option<Bytes>) {
        self.detail.state.set(draft, self.key, Owned::State, state);
        self.detail.journal.state_end = self.detail.journal.tail.end();
        self.detail.journal.trim(draft, self.key);
    }
}

impl Journal {
    fn spill(&mut self, draft: &mut Draft, instance: Key, records: Vec<u8>) {
        let end = self.tail.end();
        self.chunk_bytes += records.len() as u64;
        let full = std::mem::replace(&mut self.tail, Chunk { start: end, ..Chunk::default() });
        let key = keys::owned(instance, Owned::Records).number(end).key();
        draft.put_entry(key, format::encode(&Chunk { records: records.into(), ..full }));

        let limits = &draft.options.limits;
        let is_over = |(number, bytes): (u64, u64), fraction: u64| {
            end - number >= limits.history_records / fraction
                || self.chunk_bytes - bytes >= limits.history_bytes / fraction
        };
        if self.marks.is_empty() {
            self.marks.push((0, 0));
        }
        if self.marks.last().is_some_and(|last| is_over(*last, TRIM_STEPS)) {
            self.marks.push((end, self.chunk_bytes));
        }
        // The first mark is where history begins: the newest one with a full history after it.
        while self.marks.len() > 1 && is_over(self.marks[1], 1) {
            self.marks.remove(0);
        }
    }

    /// Deletes the chunks that neither a load nor the history needs.
    fn trim(&mut self, draft: &mut Draft, instance: Key) {
        let cut = self.marks.first().map_or(0, |(number, _)| *number).min(self.state_end);
        if cut > self.trimmed_to {
            let chunk = |end| keys::owned(instance, Owned::Records).number(end).key();
            draft.delete_entries(chunk(self.trimmed_to)..chunk(cut + 1));
            self.trimmed_to = cut;
        }
    }
}
