//! Turns a filter into selections, and chooses the index that each starts from.

use std::collections::BTreeSet;

use super::Shared;
use super::reader::LIST_LENGTH;
use crate::backend::{Access, Column, Condition, Selection, Value};
use crate::{Filter, Result, Status};

/// Up to this many matches of an attribute are quicker to sort than to look for in key order.
const FEW: usize = 5000;

impl Shared {
    /// Selections that match no row twice, and between them match what the filter does.
    pub(super) async fn plan(&self, filter: &Filter) -> Result<Vec<Selection>> {
        let mut base = filter.to_base_selection();
        let statuses = possible_statuses(filter);
        if statuses.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Vec::new());
        }
        // Nearly every instance ends up succeeded, so any other status narrows a search best.
        let is_rare_status = statuses.as_ref().is_some_and(|wanted| !wanted.contains(&Status::Succeeded));
        let has_few = filter.ids.is_some() || filter.parent.is_some() || self.put_narrowest_first(&mut base).await?;
        base.access = match () {
            () if filter.ids.is_some() => Access::Column(Column::Id),
            () if filter.parent.is_some() => Access::Column(Column::Parent),
            () if has_few => Access::AttributeValue,
            () if is_rare_status => Access::Column(Column::Status),
            () if base.attributes.first().is_some_and(|first| first.only_value().is_some()) => Access::AttributeValue,
            () if !base.attributes.is_empty() => Access::AttributeKey,
            () if filter.workflow.is_some() => Access::Column(Column::Workflow),
            () if statuses.is_some() => Access::Column(Column::Status),
            () => Access::Column(Column::Key),
        };

        let codes = statuses.map(|statuses| statuses.iter().map(|status| status.code().into()).collect());
        base.conditions.extend(codes.map(|codes| Condition::OneOf(Column::Status, codes)));
        let Some(ids) = &filter.ids else { return Ok(vec![base]) };
        let ids = Vec::from_iter(BTreeSet::from_iter(ids.iter().map(|id| Value::from(id.as_str()))));
        let with_ids = |ids: &[Value]| {
            let mut selection = base.clone();
            selection.conditions.insert(0, Condition::OneOf(Column::Id, ids.to_vec()));
            selection
        };
        Ok(ids.chunks(LIST_LENGTH).map(with_ids).collect())
    }

    /// Moves an attribute that few instances match to the front, and says whether there is one.
    async fn put_narrowest_first(&self, selection: &mut Selection) -> Result<bool> {
        for index in 0..selection.attributes.len() {
            let attributes = vec![selection.attributes[index].clone()];
            let probe =
                Selection { conditions: Vec::new(), attributes, access: Access::AttributeValue, limit: Some(FEW) };
            if self.backend.count(&probe, &[]).await?.iter().all(|(_, count)| *count < FEW as u64) {
                selection.attributes.swap(0, index);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The statuses that a match can have, unless it can have any.
fn possible_statuses(filter: &Filter) -> Option<Vec<Status>> {
    // These columns have no index. But an instance that ends in any way but failure has neither.
    let needs_step_or_error = filter.step.is_some() || filter.error.is_some();
    let is_possible = |status: &Status| {
        filter.statuses.as_ref().is_none_or(|wanted| wanted.contains(status))
            && !(needs_step_or_error && status.is_completed() && *status != Status::Failed)
    };
    (filter.statuses.is_some() || needs_step_or_error).then(|| Status::ALL.into_iter().filter(is_possible).collect())
}
