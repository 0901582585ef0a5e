//! Definitions: workflows that are data, kept so that an instance outlives the file that it came from.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::keys::{self, Shared};
use super::{Draft, owners};
use crate::{Bytes, Name, Offer, Payload, Result, StoreError, WorkflowKey, format};

/// What is known of all the definitions of one name. Every change goes through it, which puts rivals in order.
#[derive(Default, Serialize, Deserialize)]
struct Series {
    last: u32,
    /// The one that is in the catalogue.
    current: Option<u32>,
}

fn series_key(name: &Name) -> Bytes {
    keys::shared(Shared::Series).name(name).key()
}

fn listing_key(name: &Name, version: u32) -> Bytes {
    keys::shared(Shared::Catalogue).workflow(&WorkflowKey::new(name, version)).key()
}

pub(crate) fn key(workflow: &WorkflowKey) -> Bytes {
    keys::shared(Shared::Definition).workflow(workflow).key()
}

/// Returns the definition's version.
pub(crate) fn define(draft: &mut Draft, name: &Name, definition: &Payload) -> Result<u32> {
    draft.options.limits.check_name("a workflow's name", name)?;
    let (high, low) = Uuid::new_v5(&Uuid::nil(), definition.to_json()?.get().as_bytes()).as_u64_pair();
    let by_content = keys::shared(Shared::Series).name(name).number(high).number(low).key();
    let mut series: Series = draft.entry(&series_key(name))?.unwrap_or_default();
    if let Some(version) = draft.entry(&by_content)? {
        return Ok(version);
    }
    series.last += 1;
    // A program may offer a workflow of this name, and its hosts must not take these instances for their own.
    while draft.entry::<Offer>(&listing_key(name, series.last))?.is_some() {
        series.last += 1;
    }
    draft.put_entry(key(&WorkflowKey::new(name, series.last)), format::encode(definition));
    draft.put_entry(by_content, format::encode(&series.last));
    draft.put_entry(series_key(name), format::encode(&series));
    Ok(series.last)
}

pub(crate) fn set_current(draft: &mut Draft, name: &Name, offer: Option<&Offer>) -> Result<()> {
    draft.options.limits.check_name("a workflow's name", name)?;
    let series: Option<Series> = draft.entry(&series_key(name))?;
    if let Some(Offer { workflow, .. }) = offer {
        if workflow.name != *name || draft.entry::<Payload>(&key(workflow))?.is_none() {
            return Err(StoreError::Invalid(format!("`{workflow}` is not a stored definition of `{name}`")));
        }
        owners::offer(draft, offer.cloned().as_slice())?;
    }
    let Some(mut series) = series else { return Ok(()) };
    let version = offer.map(|offer| offer.workflow.version);
    if let Some(former) = std::mem::replace(&mut series.current, version).filter(|former| Some(*former) != version) {
        draft.delete_entry(listing_key(name, former));
    }
    draft.put_entry(series_key(name), format::encode(&series));
    Ok(())
}
