//! A statement's SQL text and its typed parameters, for both drivers. No value is ever written into the text.

use std::fmt::Write;

use dormouse_store::Bytes;
use dormouse_store::backend::Value;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Postgres};
use tokio_postgres::types::{ToSql, Type};

/// One bound value. It has no `Debug`, so that a payload cannot reach a log.
pub(crate) enum Parameter<'a> {
    /// A null whose type the server infers.
    Null,
    Integer(Option<i64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
    IntegerArray(Option<Vec<Option<i64>>>),
    TextArray(Option<Vec<Option<&'a str>>>),
    BytesArray(Option<Vec<&'a [u8]>>),
}

impl Parameter<'_> {
    /// Returns the value and its type, as `tokio-postgres` takes them.
    pub(crate) fn to_typed(&self) -> (&(dyn ToSql + Sync), Type) {
        match self {
            Self::Null => (&None::<&str>, Type::UNKNOWN),
            Self::Integer(value) => (value, Type::INT8),
            Self::Text(value) => (value, Type::TEXT),
            Self::Bytes(value) => (value, Type::BYTEA),
            Self::IntegerArray(values) => (values, Type::INT8_ARRAY),
            Self::TextArray(values) => (values, Type::TEXT_ARRAY),
            Self::BytesArray(values) => (values, Type::BYTEA_ARRAY),
        }
    }

    fn is_null(&self) -> bool {
        use Parameter::*;
        matches!(self, Null | Integer(None) | Text(None) | IntegerArray(None) | TextArray(None) | BytesArray(None))
    }

    /// Returns the approximate size on the wire.
    fn count_bytes(&self) -> usize {
        match self {
            Self::Null | Self::Integer(_) => 0,
            Self::Text(value) => value.map_or(0, str::len),
            Self::Bytes(value) => value.len(),
            Self::IntegerArray(values) => values.as_ref().map_or(0, |values| values.len() * size_of::<i64>()),
            Self::TextArray(values) => values.iter().flatten().flatten().map(|text| text.len()).sum(),
            Self::BytesArray(values) => values.iter().flatten().map(|bytes| bytes.len()).sum(),
        }
    }
}

impl<'a> From<&'a Value> for Parameter<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Integer(integer) => Self::Integer(Some(*integer)),
            Value::Text(text) => Self::Text(Some(text)),
            Value::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}

/// One request to the server. `sql` depends only on the request's shape, so it can be the key of a statement cache.
pub(crate) struct Statement<'a> {
    pub(crate) sql: String,
    /// `None` for a command, which is sent as a simple query.
    pub(crate) parameters: Option<Vec<Parameter<'a>>>,
}

impl<'a> Statement<'a> {
    /// One or more SQL commands whose rows are discarded, such as `BEGIN; SET LOCAL …`.
    pub(crate) fn new_command(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), parameters: None }
    }

    /// One SQL statement without parameters.
    pub(crate) fn new_query(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), parameters: Some(Vec::new()) }
    }

    /// One SQL statement: `prefix`, the comma-separated placeholders of what `bind` adds, and `suffix`.
    pub(crate) fn with_arguments(prefix: String, bind: impl FnOnce(&mut Arguments<'a>), suffix: &str) -> Self {
        let mut arguments = Arguments { sql: prefix, parameters: Vec::new(), separator: "" };
        bind(&mut arguments);
        Self { sql: arguments.sql + suffix, parameters: Some(arguments.parameters) }
    }

    pub(crate) fn count_bytes(&self) -> usize {
        self.sql.len() + self.parameters.iter().flatten().map(Parameter::count_bytes).sum::<usize>()
    }

    /// Returns the statement as `sqlx` takes it. The caller decides whether it is `persistent`.
    pub(crate) fn to_sqlx(&self) -> Query<'static, Postgres, PgArguments> {
        let query = sqlx::query(AssertSqlSafe(self.sql.as_str()));
        self.parameters.iter().flatten().fold(query, |query, parameter| match parameter {
            Parameter::Null => query.bind(None::<&str>),
            Parameter::Integer(value) => query.bind(value),
            Parameter::Text(value) => query.bind(value),
            Parameter::Bytes(value) => query.bind(value),
            Parameter::IntegerArray(values) => query.bind(values),
            Parameter::TextArray(values) => query.bind(values),
            Parameter::BytesArray(values) => query.bind(values),
        })
    }
}

/// The arguments of a function call. An array holds one field of each item, and is null if there are no items.
pub(crate) struct Arguments<'a> {
    sql: String,
    parameters: Vec<Parameter<'a>>,
    separator: &'static str,
}

impl<'a> Arguments<'a> {
    pub(crate) fn bind(&mut self, parameter: Parameter<'a>) -> &mut Self {
        self.parameters.push(parameter);
        let separator = std::mem::replace(&mut self.separator, ",");
        write!(self.sql, "{separator}${}", self.parameters.len()).expect("writing to a string does not fail");
        self
    }

    pub(crate) fn bind_integer(&mut self, integer: i64) -> &mut Self {
        self.bind(Parameter::Integer(Some(integer)))
    }

    pub(crate) fn bind_limit(&mut self, limit: usize) -> &mut Self {
        self.bind_integer(convert_limit(limit))
    }

    pub(crate) fn bind_text(&mut self, text: impl Into<Option<&'a str>>) -> &mut Self {
        self.bind(Parameter::Text(text.into()))
    }

    pub(crate) fn bind_integers<T, V>(&mut self, items: &'a [T], get_field: impl Fn(&'a T) -> V) -> &mut Self
    where
        V: Into<Option<i64>>,
    {
        self.bind(Parameter::IntegerArray(collect_array(items, |item| get_field(item).into())))
    }

    pub(crate) fn bind_texts<T, V>(&mut self, items: &'a [T], get_field: impl Fn(&'a T) -> V) -> &mut Self
    where
        V: Into<Option<&'a str>>,
    {
        self.bind(Parameter::TextArray(collect_array(items, |item| get_field(item).into())))
    }

    pub(crate) fn bind_byte_strings<T>(&mut self, items: &'a [T], get_field: impl Fn(&'a T) -> &'a Bytes) -> &mut Self {
        self.bind(Parameter::BytesArray(collect_array(items, |item| &get_field(item)[..])))
    }

    /// Adds a `ROW(…)` of what `bind_fields` adds, or `NULL` if every field is null, which the server parses faster.
    pub(crate) fn bind_row(&mut self, bind_fields: impl FnOnce(&mut Self)) -> &mut Self {
        self.sql.push_str(std::mem::take(&mut self.separator));
        let (sql_length, parameter_count) = (self.sql.len(), self.parameters.len());
        self.sql.push_str("ROW(");
        bind_fields(self);
        self.sql.push(')');
        if self.parameters[parameter_count..].iter().all(Parameter::is_null) {
            self.parameters.truncate(parameter_count);
            self.sql.replace_range(sql_length.., "NULL");
        }
        self.separator = ",";
        self
    }
}

/// Converts a limit to a `bigint`. One that is too large for that is no limit.
pub(crate) fn convert_limit(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}

fn collect_array<'a, T, V>(items: &'a [T], get_field: impl Fn(&'a T) -> V) -> Option<Vec<V>> {
    (!items.is_empty()).then(|| items.iter().map(get_field).collect())
}
