//! The intake table, through which an application starts and signals instances inside its own transaction.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{AttributeValue, Create, Payload, Result, SendSignal, StoreError, TraceContext};

/// A row of the intake table. Anyone may have written anything in it, so its fields are bytes until the rules have
/// read them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IntakeRow {
    /// Rows are taken in this order. The database gives it.
    pub number: i64,
    /// The values of [`IntakeRow::COLUMNS`].
    pub fields: [Option<Bytes>; 9],
}

/// The JSON object in the `options` column. Its keys are part of the table's documented form.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct IntakeOptions {
    pub(crate) or_attach: bool,
    pub(crate) idempotency_key: Option<String>,
    pub(crate) uid: Option<String>,
    pub(crate) source: Option<String>,
    pub(crate) traceparent: Option<String>,
    pub(crate) tracestate: Option<String>,
}

impl IntakeRow {
    /// The columns that an application writes.
    pub const COLUMNS: [&str; 9] =
        ["instance", "workflow", "version", "input", "attributes", "signal", "data", "key", "options"];

    /// The row that asks for a start, a signal, or both. `start_key` is the start's idempotency key.
    pub fn new(create: Option<&Create>, signal: Option<&SendSignal>, start_key: Option<&str>) -> Result<Self> {
        let (uid, signal) = (signal.and_then(|request| request.uid), signal.map(|request| &request.signal));
        let (plain_key, signal_key) = match signal {
            Some(signal) if signal.rejects_key_reuse => (None, signal.key.as_deref()),
            _ => (signal.and_then(|signal| signal.key.as_deref()), None),
        };
        let trace = create.and_then(|create| create.trace.as_deref());
        let options = IntakeOptions {
            or_attach: create.is_some_and(|create| create.or_attach),
            idempotency_key: start_key.or(signal_key).map(Into::into),
            uid: uid.map(|uid| uid.to_string()),
            source: signal.and_then(|signal| signal.source.as_deref()).map(Into::into),
            traceparent: trace.map(TraceContext::format_traceparent),
            tracestate: trace.map(|trace| trace.state().into()),
        };
        let options = (options != IntakeOptions::default()).then(|| serde_json::to_string(&options));
        let json = |payload: &Payload| payload.to_json().map(|json| json.get().to_owned());
        let attribute = |value: &AttributeValue| match value {
            AttributeValue::Time(time) => json!({"time": time}),
            other => other.to_json(),
        };
        let attributes = create.filter(|create| !create.attributes.is_empty()).map(|create| {
            serde_json::Value::from_iter(
                create.attributes.iter().map(|(name, value)| (name.as_str(), attribute(value))),
            )
        });
        let fields = [
            create.map(|create| &create.id).or(signal.map(|signal| &signal.to)).map(ToString::to_string),
            create.map(|create| create.workflow.to_string()),
            create.and_then(|create| create.version).map(|version| version.to_string()),
            create.map(|create| json(&create.input)).transpose()?,
            attributes.map(|attributes| attributes.to_string()),
            signal.map(|signal| signal.name.to_string()),
            signal.map(|signal| json(&signal.data)).transpose()?,
            plain_key.map(Into::into),
            options.transpose().map_err(StoreError::storage)?,
        ];
        Ok(Self { number: 0, fields: fields.map(|field| field.map(Bytes::from)) })
    }

    /// Its fields as text, to bind to [`IntakeRow::insert`]. One that is not UTF-8 is null.
    pub fn texts(&self) -> [Option<&str>; 9] {
        self.fields.each_ref().map(|field| std::str::from_utf8(field.as_ref()?).ok())
    }

    /// The statement that inserts a row into `table`.
    pub fn insert(table: &str) -> String {
        let columns = Self::COLUMNS.join(", ");
        format!("INSERT INTO {table} ({columns}) VALUES ($1, $2, CAST($3 AS bigint), $4, $5, $6, $7, $8, $9)")
    }
}

/// What [`Backend::list_intake`](super::Backend::list_intake) returns for a row that has no `error`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IntakeSummary {
    /// Its [`IntakeRow::number`].
    pub number: i64,
    /// Any hash of the `instance` column, null included. Rows with the same hash are taken in order.
    pub instance_hash: i64,
    /// Roughly its size.
    pub bytes: usize,
}

/// Which rows of the intake table to lock: the first ones that have no `error` and match. A backend may skip a row
/// that another transaction has locked, but then also skips the later rows of its instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IntakeHead {
    /// The most rows.
    pub rows: usize,
    /// The highest [`IntakeRow::number`] that matches.
    pub last_number: i64,
    /// Each [`IntakeSummary::instance_hash`] that matches, sorted.
    pub instance_hashes: Vec<i64>,
    /// A longer field may be cut short, to no less than this.
    pub field_bytes: usize,
}
