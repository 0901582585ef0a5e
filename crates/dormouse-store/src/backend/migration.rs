//! The check that a backend makes before a migration that excludes older hosts.

use std::ops::Range;

use bytes::Bytes;

use super::Entry;
use crate::rules::keys::{self, Shared};
use crate::{HostInfo, OwnerId, Result, StoreError, Timestamp};

/// The keys of the entries that hold hosts' leases.
pub fn get_lease_key_range() -> Range<Bytes> {
    keys::shared(Shared::Owner).all()
}

/// Fails with [`StoreError::MigrationBlocked`] if one of `leases`, the entries in [`get_lease_key_range`], ends after
/// `now` and belongs to a process that is not known to be dead. Call it in the transaction that migrates.
pub fn check_no_live_lease(leases: &[Entry], now: Timestamp, is_dead: impl Fn(OwnerId) -> bool) -> Result<()> {
    let hosts = leases.iter().filter_map(|entry| entry.decode::<HostInfo>().ok());
    let live_hosts = hosts.filter(|host| host.lease_end > now && !is_dead(host.owner));
    let descriptions = Vec::from_iter(live_hosts.map(|host| host.to_string()));
    if descriptions.is_empty() { Ok(()) } else { Err(StoreError::MigrationBlocked { hosts: descriptions.join(", ") }) }
}
