//! Keeps a start that is sent again after a lost reply from bringing back an instance that was deleted meanwhile.
//!
//! An instance's row is what remembers the request that made it. So one that is deleted young leaves a tombstone. They are
//! filed by the request's time, so that they are written and cleared away in order, however many there are.

use std::time::Duration;

use super::events::Lapse;
use super::keys::{self, Shared};
use super::{Draft, Instance};
use crate::{Bytes, Create, RequestId, Result, Uid, format};

/// Far longer than a client sends a request again for.
const MEMORY: Duration = Duration::from_secs(300);

fn entry(request: RequestId) -> Bytes {
    keys::shared(Shared::Lapse).time(request.made_at + MEMORY).number(request.nonce).key()
}

pub(super) fn leave(draft: &mut Draft, deleted: &Instance) {
    let request = deleted.request();
    if deleted.parent.is_none() && request.made_at + MEMORY > draft.now {
        draft.put_entry(entry(request), format::encode(&Lapse::Tombstone(deleted.uid())));
    }
}

/// The instance that an earlier sending of this request made, if that has been deleted.
pub(super) fn find(draft: &mut Draft, create: &Create) -> Result<Option<Uid>> {
    // Looking takes a lock, which a first sending is spared.
    if !create.is_resend {
        return Ok(None);
    }
    Ok(match draft.entry(&entry(create.request))? {
        Some(Lapse::Tombstone(uid)) => Some(uid),
        _ => None,
    })
}
