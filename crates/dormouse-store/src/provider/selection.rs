//! Converts a filter to the conditions that a backend evaluates.

use bytes::Bytes;

use crate::backend::{Access, AttributeRange, Column, Condition, Key, Selection, column_text};
use crate::rules::keys;
use crate::{AttributeFilter, Comparison, Filter};

impl Filter {
    /// Every condition except `ids` and `statuses`.
    pub(crate) fn to_base_selection(&self) -> Selection {
        let texts = [
            (Column::Workflow, self.workflow.as_deref()),
            (Column::Site, self.site.as_deref()),
            (Column::Application, self.application.as_deref()),
            (Column::Machine, self.machine.as_deref()),
            (Column::Parent, self.parent.as_deref()),
            (Column::Step, self.step.as_deref()),
        ];
        let others = [
            self.version.map(|version| Condition::OneOf(Column::Version, vec![i64::from(version).into()])),
            self.error.as_ref().map(|part| Condition::Contains(Column::Error, column_text(&part.to_ascii_lowercase()))),
            self.created_after.map(|time| Condition::AtLeast(Column::Key, Key::first_at(time).0)),
            self.created_before.map(|time| Condition::Below(Column::Key, Key::first_at(time).0)),
            self.updated_after.map(|time| Condition::AtLeast(Column::UpdatedAt, time.as_micros())),
            self.updated_before.map(|time| Condition::Below(Column::UpdatedAt, time.as_micros())),
        ];
        let texts = texts.map(|(column, text)| text.map(|text| Condition::OneOf(column, vec![text.into()])));
        Selection {
            conditions: texts.into_iter().chain(others).flatten().collect(),
            attributes: self.attributes.iter().map(get_attribute_range).collect(),
            access: Access::Column(Column::Key),
            limit: None,
        }
    }
}

fn get_attribute_range(filter: &AttributeFilter) -> AttributeRange {
    let value = Bytes::from(filter.value.sort_key());
    let (first, end, next) = (value.slice(..1), Bytes::from(vec![value[0] + 1]), keys::after(&value));
    let except = (filter.comparison == Comparison::NotEqual).then(|| value.clone());
    let range = match filter.comparison {
        Comparison::Equal => value..next,
        Comparison::NotEqual => first..end,
        Comparison::Less => first..value,
        Comparison::LessOrEqual => first..next,
        Comparison::Greater => next..end,
        Comparison::GreaterOrEqual => value..end,
    };
    AttributeRange { name: filter.name.clone(), range, except }
}
