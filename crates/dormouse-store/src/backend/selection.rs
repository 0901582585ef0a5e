//! A query, reduced to comparisons on columns.
//!
//! A [`Precondition`](crate::Precondition) stores conditions, so add enum variants only at the end.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Row;
use crate::Name;

/// The rows that meet every condition.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Selection {
    /// Conditions on the row.
    pub conditions: Vec<Condition>,
    /// Conditions on its attributes.
    pub attributes: Vec<AttributeRange>,
    /// The index that is best to start from. It does not change the answer.
    pub access: Access,
    /// The most rows to return or count.
    pub limit: Option<usize>,
}

impl Selection {
    /// The rows in which an indexed column has one of `values`.
    pub(crate) fn by(column: Column, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        let conditions = vec![Condition::OneOf(column, values.into_iter().map(Into::into).collect())];
        Self { conditions, attributes: Vec::new(), access: Access::Column(column), limit: None }
    }

    pub(crate) fn and(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    pub(crate) fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }
}

/// Where a query starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// From this column's index.
    Column(Column),
    /// From the index on the first attribute's value: few rows match, or they come in key order.
    AttributeValue,
    /// From the first attribute's rows in key order: so many match that a page fills soon.
    AttributeKey,
}

/// A comparison on one column. A null passes none.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Condition {
    /// The column has one of these values. There is at least one, and there are at most a thousand.
    OneOf(Column, Vec<Value>),
    /// The column is at least this.
    AtLeast(Column, i64),
    /// The column is below this.
    Below(Column, i64),
    /// The column holds this text once its ASCII letters are in lower case.
    Contains(Column, String),
}

impl Condition {
    /// Whether a row passes.
    pub fn holds(&self, row: &Row) -> bool {
        match self {
            Self::OneOf(column, values) => values.contains(&column.of(row)),
            Self::AtLeast(column, bound) => matches!(column.of(row), Value::Integer(value) if value >= *bound),
            Self::Below(column, bound) => matches!(column.of(row), Value::Integer(value) if value < *bound),
            Self::Contains(column, part) => {
                matches!(column.of(row), Value::Text(text) if text.to_ascii_lowercase().contains(part))
            }
        }
    }
}

/// A condition on one attribute: the row has it, and its bytes are in a range.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AttributeRange {
    /// The attribute.
    pub name: Name,
    /// The values that pass.
    pub range: Range<Bytes>,
    /// One value in the range that does not.
    pub except: Option<Bytes>,
}

impl AttributeRange {
    /// Whether a value passes.
    pub fn holds(&self, value: &Bytes) -> bool {
        self.range.contains(value) && self.except.as_ref() != Some(value)
    }

    /// The one value that passes, if the range is that narrow.
    pub fn only_value(&self) -> Option<&Bytes> {
        (self.range.end.strip_suffix(&[0]) == Some(&self.range.start)).then_some(&self.range.start)
    }
}

/// A column of [`Row`] that a query can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is the field of `Row` with its name")]
pub enum Column {
    Key,
    Id,
    Workflow,
    Version,
    Parent,
    Status,
    Holder,
    Site,
    Application,
    Machine,
    Step,
    Error,
    UpdatedAt,
}

impl Column {
    /// The name of the field of [`Row`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Id => "id",
            Self::Workflow => "workflow",
            Self::Version => "version",
            Self::Parent => "parent",
            Self::Status => "status",
            Self::Holder => "holder",
            Self::Site => "site",
            Self::Application => "application",
            Self::Machine => "machine",
            Self::Step => "step",
            Self::Error => "error",
            Self::UpdatedAt => "updated_at",
        }
    }

    /// Whether its values are integers. The others are text.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Key | Self::Version | Self::Status | Self::Holder | Self::UpdatedAt)
    }

    /// Its value in a row.
    pub fn of(self, row: &Row) -> Value {
        let text = |text: Option<&str>| text.map_or(Value::Null, Value::from);
        match self {
            Self::Key => row.key.0.into(),
            Self::Id => text(Some(&row.id)),
            Self::Workflow => text(Some(&row.workflow)),
            Self::Version => row.version.into(),
            Self::Parent => text(row.parent.as_deref()),
            Self::Status => row.status.code().into(),
            Self::Holder => row.holder.map_or(Value::Null, |owner| owner.0.into()),
            Self::Site => text(Some(&row.site)),
            Self::Application => text(Some(&row.application)),
            Self::Machine => text(row.machine.as_deref()),
            Self::Step => text(row.step.as_deref()),
            Self::Error => text(row.error.as_deref()),
            Self::UpdatedAt => row.updated_at.as_micros().into(),
        }
    }
}

/// A column's value. Statuses are their codes, and times are microseconds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Value {
    /// No value.
    Null,
    /// An integer.
    Integer(i64),
    /// Text with no NUL.
    Text(String),
    /// Bytes.
    Bytes(Bytes),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(column_text(text))
    }
}

/// Not every database can keep NUL in text. The exact text is in the row's detail.
pub(crate) fn column_text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
