//! Logs each piece of undecodable data once, although polling meets it again and again.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::StoreError;

const MAX_REPORTS: usize = 64;

#[derive(Default)]
pub(super) struct UnreadableLog(Mutex<HashSet<(Vec<u8>, String)>>);

impl UnreadableLog {
    /// `key` is the entry's key, or empty if that is unknown.
    pub(super) fn report(&self, key: &[u8], error: &StoreError) {
        let mut reported = self.0.lock();
        if reported.len() < MAX_REPORTS && reported.insert((key.to_vec(), error.to_string())) {
            tracing::error!(%error, key = %key.escape_ascii(), "undecodable data is skipped and left unchanged");
        }
    }
}
