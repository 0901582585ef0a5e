//! Creating an instance.

use std::sync::Arc;

use super::instance::{Detail, ParentLink};
use super::keys::Owned;
use super::{Draft, Instance, inbox, locks, save};
use crate::{
    Address, Attributes, Create, Created, Failure, InstanceId, MessageBody, NewChild, Offer, Outcome, Payload, Result,
    Status, StoreError, WorkflowKey, format, model,
};

/// The catalogue's entry for a new instance.
pub(crate) fn resolve<'a>(catalogue: &'a [Offer], request: &Create) -> Result<&'a Offer> {
    request.find_offer(catalogue).ok_or_else(|| StoreError::UnknownWorkflow {
        name: WorkflowKey::new(&request.workflow, request.version.unwrap_or(1)).to_string(),
        known: catalogue.iter().map(|offer| offer.workflow.to_string()).collect(),
    })
}

/// `offer` is the catalogue's entry for the request's workflow.
pub(crate) fn create(draft: &mut Draft, request: &Create, offer: &Offer) -> Result<Created> {
    draft.options.limits.check_instance(&request.id, &request.attributes)?;
    if let Some(deleted) = super::tombstones::find(draft, request)? {
        return Ok(Created::new(deleted, None));
    }
    if let Some(existing) = draft.by_id(&request.id) {
        return match request.or_attach || existing.detail.nonce == request.request.nonce {
            true => Ok(Created::new(existing.uid(), None)),
            false => Err(StoreError::AlreadyExists(request.id.clone())),
        };
    }
    let first_save = request.first_save.as_ref().map(|(owner, update)| {
        save::check(&draft.options.limits, &request.attributes, update)?;
        Ok((locks::lease(draft, *owner)?, update))
    });
    let first_save = first_save.transpose()?;

    let mut instance = new(draft, &request.id, &offer.workflow, &offer.address, &request.input, &request.attributes);
    instance.set_request(request.request);
    instance.detail.trace.clone_from(&request.trace);
    let Some((host, update)) = first_save else {
        instance.detail.started_remotely = true;
        return Ok(Created::new(draft.put(instance).uid(), None));
    };
    let lock = locks::take(&mut instance, &host);
    Ok(Created::new(lock.uid, Some((lock, save::apply(draft, instance, &host, update).standing()))))
}

/// Starts a child of `parent`, which the caller goes on to put.
pub(super) fn child(draft: &mut Draft, parent: &mut Instance, child: &NewChild, address: &Address) {
    if child.id == parent.id || draft.by_id(&child.id).is_some() {
        let outcome = Outcome::Failed(Failure::new(StoreError::AlreadyExists(child.id.clone()).to_string()));
        inbox::append(draft, parent, MessageBody::ChildEnded { token: child.token, outcome });
        return;
    }
    let mut instance = new(draft, &child.id, &child.workflow, address, &child.input, &child.attributes);
    instance.detail.nonce = model::nonce();
    instance.parent = Some(parent.id.clone());
    instance.detail.trace.clone_from(&parent.detail.trace);
    instance.detail.link = Some(ParentLink { parent: parent.uid(), token: child.token, detached: child.detached });
    parent.detail.open_children += u64::from(!child.detached);
    draft.put(instance);
}

fn new(
    draft: &mut Draft,
    id: &InstanceId,
    workflow: &WorkflowKey,
    address: &Address,
    input: &Payload,
    attributes: &Attributes,
) -> Instance {
    let key = draft.next_key();
    let mut detail = Detail::default();
    detail.attributes = Arc::new(attributes.clone());
    detail.input.set(draft, key, Owned::Input, Some(format::encode(input)));
    let mut instance = Instance {
        key,
        revision: 0,
        id: id.clone(),
        workflow: workflow.clone(),
        address: Address::default(),
        parent: None,
        status: Status::Executing,
        holder: None,
        wake_at: None,
        machine: None,
        step: None,
        error: None,
        updated_at: key.created_at(),
        detail,
    };
    instance.set_address(address);
    instance
}
