//! A filter that the store checks in a command's own commits.

use serde::{Deserialize, Serialize};

use crate::backend::{AttributeRange, Column, Condition, Row, Value};
use crate::{Attributes, Filter};

/// What an instance must match for a command to take effect. The store checks it in the commit that queues the command
/// and again in the commit that applies it.
///
/// ```
/// use dormouse_store::{Filter, Precondition, Status};
///
/// let filter = Filter::default().status([Status::Suspended]);
/// let precondition = Precondition::from(&filter).require_step_and_error(Some("charge"), None);
/// ```
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Precondition {
    conditions: Vec<Condition>,
    attributes: Vec<AttributeRange>,
}

impl From<&Filter> for Precondition {
    fn from(filter: &Filter) -> Self {
        let mut selection = filter.to_base_selection();
        let ids = filter.ids.as_ref().map(|ids| ids.iter().map(|id| id.as_str().into()).collect());
        let codes = filter.statuses.as_ref().map(|all| all.iter().map(|status| status.code().into()).collect());
        selection.conditions.extend(ids.map(|ids| Condition::OneOf(Column::Id, ids)));
        selection.conditions.extend(codes.map(|codes| Condition::OneOf(Column::Status, codes)));
        Self { conditions: selection.conditions, attributes: selection.attributes }
    }
}

impl Precondition {
    /// Also requires exactly this `step` and this `error`. `None` requires that the instance has none.
    #[must_use]
    pub fn require_step_and_error(mut self, step: Option<&str>, error: Option<&str>) -> Self {
        for (column, text) in [(Column::Step, step), (Column::Error, error)] {
            self.conditions.push(Condition::OneOf(column, vec![text.map_or(Value::Null, Value::from)]));
        }
        self
    }

    /// A copy for an instance that has already matched. It omits the list of ids, which may be long.
    pub(crate) fn to_stored(&self) -> Self {
        let conditions = self.conditions.iter().filter(|it| !matches!(it, Condition::OneOf(Column::Id, _)));
        Self { conditions: conditions.cloned().collect(), attributes: self.attributes.clone() }
    }

    pub(crate) fn is_satisfied_by(&self, row: &Row, attributes: &Attributes) -> bool {
        let is_in_range = |range: &AttributeRange| {
            attributes.get(&range.name).is_some_and(|value| range.holds(&value.sort_key().into()))
        };
        self.conditions.iter().all(|condition| condition.holds(row)) && self.attributes.iter().all(is_in_range)
    }
}
