//! Owners' leases, and the catalogue.

use std::sync::Arc;

use super::Draft;
use super::keys::{self, Shared};
use crate::{HostInfo, MAX_CLOCK_SKEW, Offer, OwnerId, Registration, Result, StoreError, Timestamp, format};

const ACTIVATION_TYPES: [&str; 1] = ["process"];

/// Returns the end of the first lease.
pub(crate) fn register(draft: &mut Draft, owner: OwnerId, request: &Registration) -> Result<Timestamp> {
    if let Some(unknown) = request.activation.as_deref().filter(|kind| !ACTIVATION_TYPES.contains(kind)) {
        let known = ACTIVATION_TYPES.join(", ");
        return Err(StoreError::Unsupported(format!("the activation type `{unknown}` is not supported; use: {known}")));
    }
    if request.lease.is_zero() {
        return Err(StoreError::Invalid("a host's lease must be longer than zero".into()));
    }
    check(draft, &request.unlisted)?;
    offer(draft, &request.offers)?;
    let host = HostInfo {
        owner,
        machine: draft.options.machine.as_str().into(),
        pid: std::process::id(),
        offers: [&request.offers[..], &request.unlisted].concat(),
        only: request.only.clone(),
        activation: request.activation.clone(),
        started_at: draft.now,
        lease_end: draft.now,
        lease: request.lease,
    };
    Ok(extend(draft, host))
}

/// Returns the new end of the lease. One that has lapsed stays lapsed, since others may have acted on that.
pub(crate) fn renew(draft: &mut Draft, owner: OwnerId) -> Result<Timestamp> {
    let host = draft.entry::<HostInfo>(&keys::owner(owner))?.filter(|host| draft.is_live(host));
    Ok(extend(draft, host.ok_or(StoreError::LeaseLapsed)?))
}

pub(crate) fn add_offers(draft: &mut Draft, owner: OwnerId, offers: &[Offer]) -> Result<()> {
    check(draft, offers)?;
    let host = draft.entry::<HostInfo>(&keys::owner(owner))?.filter(|host| draft.is_live(host));
    let mut host = host.ok_or(StoreError::LeaseLapsed)?;
    host.offers.retain(|offer| !offers.contains(offer));
    host.offers.extend_from_slice(offers);
    put(draft, host);
    Ok(())
}

fn extend(draft: &mut Draft, mut host: HostInfo) -> Timestamp {
    let lease_end = draft.now + host.lease;
    host.lease_end = lease_end;
    put(draft, host);
    lease_end
}

fn put(draft: &mut Draft, host: HostInfo) {
    draft.put_entry(keys::owner(host.owner), format::encode(&host));
    draft.effects.leases.push(Arc::new(host));
}

/// Shortens a lease that was renewed before the clock stepped back.
pub(crate) fn rebase_lease(draft: &mut Draft, owner: OwnerId) {
    let Ok(Some(mut host)) = draft.locked_entry::<HostInfo>(&keys::owner(owner)) else { return };
    host.lease_end = host.lease_end.min(draft.now + host.lease + MAX_CLOCK_SKEW);
    host.started_at = host.started_at.min(draft.now);
    draft.put_entry(keys::owner(owner), format::encode(&host));
}

/// Ends an owner's lease; with `only_if_lapsed`, not if a renewal got in first. Says whether the owner is now gone.
pub(crate) fn remove(draft: &mut Draft, owner: OwnerId, only_if_lapsed: bool) -> bool {
    let host = draft.entry::<HostInfo>(&keys::owner(owner)).ok().flatten();
    if only_if_lapsed && host.is_some_and(|host| draft.is_live(&host)) {
        return false;
    }
    draft.delete_entry(keys::owner(owner));
    draft.delete_entries(keys::shared(Shared::Nudge).owner(owner).all());
    // What it could have loaded may now need another host.
    draft.look_at(draft.now);
    true
}

fn check(draft: &Draft, offers: &[Offer]) -> Result<()> {
    let limits = &draft.options.limits;
    for Offer { workflow, address } in offers {
        limits.check_name("a workflow's name", &workflow.name)?;
        limits.check_name("a site's name", &address.site)?;
        limits.check_name("an application's name", &address.application)?;
        limits.check_name("a service's name", &address.service)?;
    }
    Ok(())
}

pub(crate) fn offer(draft: &mut Draft, offers: &[Offer]) -> Result<()> {
    check(draft, offers)?;
    for offer in offers {
        draft.put_derived_entry(keys::shared(Shared::Catalogue).workflow(&offer.workflow).key(), offer);
    }
    Ok(())
}
