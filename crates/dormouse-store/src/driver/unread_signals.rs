//! Wakes the unloaded instances whose unread signals the newest host of their workflow has not examined.

use std::ops::Range;

use bytes::Bytes;

use super::Shared;
use crate::rules::keys::{self, Shared as Kind};
use crate::rules::unread_signals;
use crate::{Result, Uid, WorkflowKey};

/// The most instances of one workflow that one call wakes, so that a host's start does not delay other work.
const WAKE_BATCH_SIZE: usize = 256;

impl Shared {
    pub(super) async fn wake_for_unread_signals(&self) -> Result<()> {
        let (mut range, mut hosts) = (keys::shared(Kind::UnreadSignals).all(), None);
        while let Some(first) = self.read_first_entry(range.clone()).await? {
            let Ok((workflow, _)) = first.decode::<(WorkflowKey, Uid)>() else {
                range.start = keys::after(&first.key);
                continue;
            };
            range.start = unread_signals::get_index(&workflow).all().end;
            let hosts = match &hosts {
                Some(hosts) => hosts,
                None => hosts.insert(self.live_hosts().await?),
            };
            let newest_start = hosts.iter().filter(|host| host.serves(&workflow)).map(|host| host.started_at).max();
            let Some(newest_start) = newest_start else { continue };
            let index = unread_signals::get_index(&workflow).all();
            let examined = unread_signals::get_index(&workflow).time(newest_start).all();
            // A host that started even later has stopped, and may have had older code.
            for range in [index.start..examined.start, examined.end..index.end] {
                self.wake_indexed_instances(range).await?;
            }
        }
        Ok(())
    }

    async fn wake_indexed_instances(&self, range: Range<Bytes>) -> Result<()> {
        let page = self.read_decodable::<(WorkflowKey, Uid)>(range, WAKE_BATCH_SIZE).await?;
        let entries = page.into_iter().map(|(key, (_, uid))| (key, uid)).collect();
        self.commit_available(0, entries, unread_signals::wake_instances).await.map(drop)
    }
}
