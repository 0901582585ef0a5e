//! An instance as the rules see it: a row, decoded.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::commands::Commands;
use super::journal::Journal;
use super::keys::{self, Owned};
use super::{Draft, Lane};
use crate::backend::{Key, Row, column_text};
use crate::clock::MAX_CLOCK_SKEW;
use crate::{
    Address, Attributes, InstanceId, Name, OwnerId, RequestId, Result, Saved, Status, StoreError, Summary, Suspension,
    Timestamp, TraceContext, Uid, Waits, WorkflowKey, excerpt, format,
};

/// After this many hosts have died under it without progress, an instance runs alone.
const SUSPECT_AFTER: u8 = 2;

#[derive(Debug, Clone)]
pub(crate) struct Instance {
    pub(crate) key: Key,
    pub(crate) revision: i64,
    pub(crate) id: InstanceId,
    pub(crate) workflow: WorkflowKey,
    pub(crate) address: Address,
    pub(crate) parent: Option<InstanceId>,
    pub(crate) status: Status,
    pub(crate) holder: Option<OwnerId>,
    /// When it becomes runnable. [`Draft::put`] derives it.
    pub(crate) wake_at: Option<Timestamp>,
    pub(crate) machine: Option<Name>,
    pub(crate) step: Option<Name>,
    pub(crate) error: Option<String>,
    pub(crate) updated_at: Timestamp,
    pub(crate) detail: Detail,
}

/// What no query looks at. The row is rewritten at every save, so whatever can be large is in a [`Slot`] or an entry.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Detail {
    pub(crate) nonce: u64,
    /// The microseconds from when its start was asked for until its creation.
    request_age: i64,
    /// The last part of its address, unless that is the workflow's name.
    service: Option<Name>,
    pub(crate) link: Option<ParentLink>,
    pub(crate) attributes: Arc<Attributes>,
    pub(crate) fence: u64,
    /// Hosts that died under it since it last made progress.
    pub(crate) deaths: u8,
    pub(crate) needs_patch: Option<Name>,
    /// Whether it was created with no holder, so that its starter may wait for it in another process.
    pub(crate) started_remotely: bool,
    pub(crate) input: Slot,
    pub(crate) state: Slot,
    /// Its `Outcome` once it is completed, and its `Suspension` while it is suspended.
    pub(crate) ending: Slot,
    pub(crate) waits: Waits,
    pub(crate) inbox: Inbox,
    pub(crate) open_children: u64,
    pub(crate) has_scopes: bool,
    pub(crate) commands: Option<Box<Commands>>,
    pub(crate) ties: Option<Box<super::chores::Ties>>,
    pub(crate) journal: Journal,
    /// A detail that could not be decoded, kept in case someone can mend it.
    pub(crate) damaged: Option<Bytes>,
    /// The row is intact, but has a newer format. Such a detail is never stored.
    #[serde(skip)]
    pub(crate) has_newer_format: bool,
    /// It is stored after the rest, so that it takes no byte when there is none.
    #[serde(skip)]
    pub(crate) trace: Option<Arc<TraceContext>>,
}

impl Detail {
    fn encode(&self) -> Bytes {
        let bytes = format::encode(self);
        let Some(trace) = &self.trace else { return bytes };
        let mut bytes = Vec::from(bytes);
        format::append(&mut bytes, trace);
        bytes.into()
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (detail, trace) = format::decode_start("the instance's row", bytes)?;
        Ok(Self { trace: postcard::from_bytes(trace).ok(), ..detail })
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ParentLink {
    pub(crate) parent: Uid,
    pub(crate) token: u64,
    pub(crate) detached: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Inbox {
    /// The number of the next message.
    pub(crate) end: u64,
    pub(crate) unread: u64,
    pub(crate) unread_signals: u64,
    /// When old request ids were last forgotten.
    pub(crate) swept_at: Option<Timestamp>,
}

/// Bytes that are in the row while they are small, and otherwise in an entry of their own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Slot {
    #[default]
    Empty,
    Inline(Bytes),
    Apart,
}

impl Slot {
    const MOST_INLINE: usize = 256;

    pub(crate) fn set(&mut self, draft: &mut Draft, instance: Key, kind: Owned, bytes: Option<Bytes>) {
        let path = || keys::owned(instance, kind);
        if *self == Self::Apart {
            draft.delete_entries(path().all());
        }
        *self = match bytes {
            None => Self::Empty,
            Some(bytes) if bytes.len() <= Self::MOST_INLINE => Self::Inline(bytes),
            Some(bytes) => {
                draft.put_entry(path().key(), bytes);
                Self::Apart
            }
        };
    }
}

impl Instance {
    /// The most of an error that filters and listings see.
    pub(crate) const ERROR_BYTES: usize = 1024;

    pub(crate) fn uid(&self) -> Uid {
        Uid { key: self.key, nonce: self.detail.nonce }
    }

    pub(crate) fn check_format(&self) -> Result<()> {
        match self.detail.has_newer_format {
            true => Err(StoreError::NewerFormat(format!("instance `{}`", self.id))),
            false => Ok(()),
        }
    }

    /// Checks that this is the instance with `uid`, if one is given. An undecodable row has lost part of its uid, and
    /// must not be reported as absent for that.
    pub(crate) fn check_uid(&self, uid: Option<Uid>) -> Result<()> {
        self.check_format()?;
        match uid.filter(|uid| *uid != self.uid()) {
            None => Ok(()),
            Some(uid) if uid.key == self.key && self.detail.damaged.is_some() => {
                Err(format::damaged("the instance's row", "it can only be terminated or deleted, by its id"))
            }
            Some(_) => Err(StoreError::NotFound(self.id.clone())),
        }
    }

    /// The time of a write at `now`. Clock skew between processes does not take it below that of the previous write,
    /// but a clock step does.
    pub(crate) fn get_write_time(&self, now: Timestamp) -> Timestamp {
        if self.updated_at > now + MAX_CLOCK_SKEW { now } else { self.updated_at.max(now) }
    }

    /// The request that made it.
    pub(super) fn request(&self) -> RequestId {
        let made_at = self.key.created_at().as_micros().saturating_sub(self.detail.request_age);
        RequestId { made_at: Timestamp::from_micros(made_at), nonce: self.detail.nonce }
    }

    pub(super) fn set_request(&mut self, request: RequestId) {
        self.detail.nonce = request.nonce;
        self.detail.request_age = self.key.created_at().as_micros().saturating_sub(request.made_at.as_micros());
    }

    /// Whether it is neither suspended nor completed.
    pub(crate) fn is_live(&self) -> bool {
        matches!(self.status, Status::Executing | Status::Idle)
    }

    pub(crate) fn is_cancelling(&self) -> bool {
        self.detail.commands.as_ref().is_some_and(|commands| commands.cancel.is_some())
    }

    pub(crate) fn set_address(&mut self, address: &Address) {
        self.detail.service = (address.service != self.workflow.name).then(|| address.service.clone());
        self.address = address.clone();
    }

    pub(crate) fn set_error(&mut self, message: Option<&str>) {
        self.error = message.map(|message| column_text(&excerpt(message, Self::ERROR_BYTES)));
    }

    pub(crate) fn lane(&self) -> Option<Lane> {
        self.wake_at.map(|_| Lane {
            workflow: self.workflow.clone(),
            address: self.address.clone(),
            suspect: self.detail.deaths >= SUSPECT_AFTER,
            patch: self.detail.needs_patch.clone(),
        })
    }

    pub(crate) fn standing(&self) -> Saved {
        Saved {
            at: self.updated_at,
            status: self.status,
            inbox_end: self.detail.inbox.end,
            has_unread: self.detail.inbox.unread > 0,
            cancelling: self.is_cancelling(),
            open_children: self.detail.open_children,
            slots: self.tickets().iter().map(|ticket| (ticket.queue.clone(), ticket.running)).collect(),
        }
    }

    pub(crate) fn summary(&self) -> Summary {
        Summary {
            id: self.id.clone(),
            uid: self.uid(),
            workflow: self.workflow.clone(),
            address: self.address.clone(),
            status: self.status,
            created_at: self.key.created_at(),
            updated_at: self.updated_at,
            attributes: Attributes::clone(&self.detail.attributes),
            parent: self.parent.clone(),
            machine: self.machine.clone(),
            step: self.step.clone(),
            error: self.error.clone(),
        }
    }

    pub(crate) fn to_row(&self) -> Row {
        Row {
            key: self.key,
            revision: self.revision,
            id: self.id.clone(),
            workflow: self.workflow.name.clone(),
            version: self.workflow.version.into(),
            parent: self.parent.clone(),
            status: self.status,
            holder: self.holder,
            lane: self.lane().map(|lane| lane.encode()),
            wake_at: self.wake_at,
            site: self.address.site.clone(),
            application: self.address.application.clone(),
            machine: self.machine.clone(),
            step: self.step.clone(),
            error: self.error.clone(),
            updated_at: self.updated_at,
            detail: self.detail.encode(),
        }
        .with_checksum()
    }
}

/// A corrupt row reads as suspended, so that it blocks nobody and can be terminated or deleted. One of a newer format
/// can only be listed.
impl From<Row> for Instance {
    fn from(row: Row) -> Self {
        let detail = row.checked_detail().and_then(|detail| Detail::decode(&detail));
        let (mut status, mut error) = (row.status, row.error);
        let detail = detail.unwrap_or_else(|damage| {
            error = Some(damage.to_string());
            if matches!(damage, StoreError::NewerFormat(_)) {
                return Detail { has_newer_format: true, ..Detail::default() };
            }
            let mut detail = Detail { damaged: Some(row.detail.clone()), ..Detail::default() };
            if !status.is_completed() {
                status = Status::Suspended;
                detail.ending = Slot::Inline(format::encode(&Suspension { reason: damage.to_string(), failure: None }));
            }
            detail
        });
        let service = detail.service.clone().unwrap_or_else(|| row.workflow.clone());
        Self {
            key: row.key,
            revision: row.revision,
            id: row.id,
            workflow: WorkflowKey::new(row.workflow, row.version as u32),
            address: Address { site: row.site, application: row.application, service },
            parent: row.parent,
            status,
            holder: row.holder,
            wake_at: row.wake_at,
            machine: row.machine,
            step: row.step,
            error,
            updated_at: row.updated_at,
            detail,
        }
    }
}
