//! Takes rows from the intake table, a page at a time. Only the rows of one instance depend on each other.

use std::collections::BTreeSet;

use super::Shared;
use crate::rules::{Draft, intake};
use crate::{Result, Timestamp};

const PAGE_ROW_COUNT: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;
/// The most instances whose locked intake rows are passed over in search of others.
const MAX_EXCLUDED_COUNT: usize = 4096;
/// The most instances that may time out on a lock. Each costs a bisection, which delays the detector's other work.
const MAX_TIMEOUT_COUNT: usize = 32;

impl Shared {
    /// Takes one page. It skips an instance if a foreign transaction has locked it or one of its intake rows.
    pub(super) async fn take_intake(&self) -> Result<()> {
        let (mut excluded_hashes, mut timeout_count) = (Vec::new(), 0);
        while excluded_hashes.len() < MAX_EXCLUDED_COUNT && timeout_count < MAX_TIMEOUT_COUNT {
            let (mut page, mut bytes) = (Vec::new(), 0);
            for row in self.backend.list_intake(PAGE_ROW_COUNT, &excluded_hashes).await? {
                if bytes >= PAGE_BYTES {
                    break;
                }
                bytes += row.bytes;
                page.push(row);
            }
            if page.is_empty() {
                break;
            }
            let hashes = Vec::from_iter(BTreeSet::from_iter(page.iter().map(|row| row.instance_hash)));
            let catalogue = self.catalogue().await?;
            let take = move |draft: &mut Draft, hashes: &[i64]| intake::take(draft, &page, hashes, &catalogue);
            let committed = self.commit_until_skipped(bytes, hashes.clone(), take, MAX_TIMEOUT_COUNT).await?;
            if committed.outputs.iter().any(|row_count| *row_count > 0) {
                self.alarm.set(Timestamp::MIN);
                break;
            }
            timeout_count += committed.skipped.len();
            excluded_hashes.extend(hashes);
        }
        Ok(())
    }
}
