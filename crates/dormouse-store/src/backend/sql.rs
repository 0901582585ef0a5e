//! Writes a [`Selection`] as SQL, for backends whose columns are named as [`Row`](super::Row)'s fields are.

use super::{Access, AttributeRange, Column, Condition, Selection, Value};

/// The columns of a row, in the order of its fields. Every statement here returns them in this order.
pub const ROW_COLUMNS: &str = "i.key, i.revision, i.id, i.workflow, i.version, i.parent, i.status, i.holder, i.lane, \
    i.wake_at, i.site, i.application, i.machine, i.step, i.error, i.updated_at, i.detail";

/// What differs between databases.
pub trait Dialect {
    /// The full name of the `instances` or `attributes` table.
    fn table(&self, name: &str) -> String;

    /// The placeholder for the value with this number, from 1.
    fn placeholder(&self, number: usize) -> String;

    /// A test that `text`, with its ASCII letters in lower case, holds `part`.
    fn contains(&self, text: &str, part: &str) -> String;

    /// An expression with the value of `column` that the planner will not use an index for.
    fn unindexed(&self, column: &str) -> String;

    /// A test that a column has a value, in a form that does not let the planner drop the column from an ORDER BY.
    fn leading(&self, column: &str, value: &str) -> String {
        format!("{column} = {value}")
    }
}

/// SQL, and the values to bind to it.
#[derive(Debug, Clone)]
pub struct Statement {
    /// The text. Nothing from a user is in it.
    pub sql: String,
    /// The values, in the order of their placeholders' numbers.
    pub values: Vec<Value>,
}

/// The statement for [`Backend::select`](super::Backend::select).
pub fn select(dialect: &dyn Dialect, selection: &Selection) -> Statement {
    let mut writer = Writer { dialect, values: Vec::new() };
    let parts = one_for_each_status(selection);
    let sql = if parts.is_empty() {
        writer.select(selection)
    } else {
        let parts: Vec<_> = parts.iter().map(|part| format!("SELECT * FROM ({}) AS i", writer.select(part))).collect();
        format!("{} ORDER BY 1 DESC{}", parts.join(" UNION ALL "), writer.limit(selection))
    };
    Statement { sql, values: writer.values }
}

/// The index on status is in key order only within one status, so several are read apart and merged. That is done in
/// one statement, or a row that moved from one status to another could be missed.
fn one_for_each_status(selection: &Selection) -> Vec<Selection> {
    let mut parts = Vec::new();
    for (index, condition) in selection.conditions.iter().enumerate() {
        if let (Condition::OneOf(Column::Status, statuses), Access::Column(Column::Status)) =
            (condition, selection.access)
            && statuses.len() > 1
        {
            parts.extend(statuses.iter().map(|status| {
                let mut part = selection.clone();
                part.conditions[index] = Condition::OneOf(Column::Status, vec![status.clone()]);
                part
            }));
        }
    }
    parts
}

/// The statement for [`Backend::count`](super::Backend::count). It returns the columns, then the count.
pub fn count(dialect: &dyn Dialect, selection: &Selection, group_by: &[Column]) -> Statement {
    let mut writer = Writer { dialect, values: Vec::new() };
    let source = writer.source(selection, !group_by.is_empty());
    let limit = writer.limit(selection);
    let sql = if !group_by.is_empty() {
        // To spare a sort, a planner would rather read all of a grouped column's index than only the rows that match.
        let is_narrowed = !selection.conditions.is_empty() || !selection.attributes.is_empty();
        let grouped = |column: &Column| match is_narrowed && selection.access != Access::Column(*column) {
            true => dialect.unindexed(&format!("i.{}", column.name())),
            false => format!("i.{}", column.name()),
        };
        let columns = group_by.iter().map(grouped).collect::<Vec<_>>().join(", ");
        format!("SELECT {columns}, count(*) {source} GROUP BY {columns}")
    } else if limit.is_empty() {
        format!("SELECT count(*) {source}")
    } else {
        format!("SELECT count(*) FROM (SELECT 1 {source}{limit}) AS matches")
    };
    Statement { sql, values: writer.values }
}

/// Whether a condition picks one run of the index that is read, within which rows are in key order.
fn leads(condition: &Condition, access: Access) -> bool {
    matches!(condition, Condition::OneOf(column @ (Column::Status | Column::Workflow | Column::Parent), values)
        if values.len() == 1 && access == Access::Column(*column))
}

struct Writer<'a> {
    dialect: &'a dyn Dialect,
    values: Vec<Value>,
}

impl Writer<'_> {
    fn bind(&mut self, value: impl Into<Value>) -> String {
        self.values.push(value.into());
        self.dialect.placeholder(self.values.len())
    }

    fn limit(&mut self, selection: &Selection) -> String {
        let limit = selection.limit.map(|limit| i64::try_from(limit).unwrap_or(i64::MAX));
        limit.map(|limit| format!(" LIMIT {}", self.bind(limit))).unwrap_or_default()
    }

    fn select(&mut self, selection: &Selection) -> String {
        let source = self.source(selection, true);
        let order = match (selection.access, selection.attributes.first()) {
            (Access::AttributeValue, Some(first)) if first.only_value().is_none() => self.dialect.unindexed("a.key"),
            (Access::AttributeValue | Access::AttributeKey, _) => "a.key".to_owned(),
            (Access::Column(Column::Id | Column::Holder), _) => self.dialect.unindexed("i.key"),
            // Only the column's own index has this order. With stale statistics the primary key would look as good.
            (Access::Column(column), _) if selection.conditions.iter().any(|it| leads(it, selection.access)) => {
                format!("i.{} DESC, i.key", column.name())
            }
            (Access::Column(_), _) => "i.key".to_owned(),
        };
        let limit = self.limit(selection);
        format!("SELECT {ROW_COLUMNS} {source} ORDER BY {order} DESC{limit}")
    }

    /// The FROM and WHERE clauses.
    fn source(&mut self, selection: &Selection, reads_columns: bool) -> String {
        let (instances, attributes) = (self.dialect.table("instances"), self.dialect.table("attributes"));
        let mut tests = Vec::new();
        let mut probes = selection.attributes.as_slice();
        let (mut tables, mut key) = (format!("{instances} AS i"), "i.key");
        if let (Access::AttributeValue | Access::AttributeKey, [first, rest @ ..]) = (selection.access, probes) {
            let value = match selection.access {
                Access::AttributeKey => self.dialect.unindexed("a.value"),
                _ => "a.value".to_owned(),
            };
            tests.push(self.attribute("a", &value, first));
            (probes, key) = (rest, "a.key");
            tables = format!("{attributes} AS a");
            if reads_columns || !selection.conditions.is_empty() {
                tables += &format!(" CROSS JOIN {instances} AS i");
                tests.push("i.key = a.key".to_owned());
            }
        }
        for condition in &selection.conditions {
            tests.push(self.condition(condition, selection.access, key));
        }
        for probe in probes {
            let test = self.attribute("p", &self.dialect.unindexed("p.value"), probe);
            tests.push(format!("EXISTS (SELECT 1 FROM {attributes} AS p WHERE p.key = {key} AND {test})"));
        }
        if tests.is_empty() { format!("FROM {tables}") } else { format!("FROM {tables} WHERE {}", tests.join(" AND ")) }
    }

    fn condition(&mut self, condition: &Condition, access: Access, key: &str) -> String {
        let (Condition::OneOf(column, _)
        | Condition::AtLeast(column, _)
        | Condition::Below(column, _)
        | Condition::Contains(column, _)) = *condition;
        // Statistics may be missing or stale, so the choice of index is not left to the planner.
        let column = match column {
            Column::Key => key.to_owned(),
            _ if access == Access::Column(column) => format!("i.{}", column.name()),
            _ => self.dialect.unindexed(&format!("i.{}", column.name())),
        };
        match condition {
            Condition::OneOf(_, values) if leads(condition, access) => {
                let value = self.bind(values[0].clone());
                self.dialect.leading(&column, &value)
            }
            Condition::OneOf(_, values) => {
                let values: Vec<_> = values.iter().map(|value| self.bind(value.clone())).collect();
                format!("{column} IN ({})", values.join(", "))
            }
            Condition::AtLeast(_, bound) => format!("{column} >= {}", self.bind(*bound)),
            Condition::Below(_, bound) => format!("{column} < {}", self.bind(*bound)),
            Condition::Contains(_, part) => {
                let part = self.bind(part.as_str());
                self.dialect.contains(&column, &part)
            }
        }
    }

    fn attribute(&mut self, table: &str, value: &str, attribute: &AttributeRange) -> String {
        let comparisons = match attribute.only_value() {
            Some(only) => vec![("=", only)],
            None => vec![(">=", &attribute.range.start), ("<", &attribute.range.end)],
        };
        let mut test = format!("{table}.name = {}", self.bind(attribute.name.as_str()));
        for (sign, bytes) in comparisons.into_iter().chain(attribute.except.iter().map(|except| ("<>", except))) {
            test += &format!(" AND {value} {sign} {}", self.bind(Value::Bytes(bytes.clone())));
        }
        test
    }
}
