//! The store's statements. None begins or ends a transaction, so they can run in an application's too.

use std::time::Duration;

use dormouse_store::Timestamp;
use dormouse_store::backend::sql::{self, Dialect, ROW_COLUMNS};
use dormouse_store::backend::{Changes, IntakeRow, Row, Scan, Wanted};

use crate::migration::SCHEMA_VERSION;
use crate::parameters::{Arguments, Parameter, Statement, convert_limit};
use crate::primary::SERVER_ID;
use crate::schema::Schema;

/// It outlasts a frozen client's transaction, and ends before the default reply timeout.
pub(crate) const DEFAULT_LOCK_TIMEOUT: Duration = Duration::from_secs(4);

/// How the server reports a conflict or a lock timeout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureMode {
    /// As an error, which it also logs.
    Raise,
    /// In the result. This takes a subtransaction, so a row that is locked and then written costs a multixact.
    Return,
}

impl FailureMode {
    fn get_function_prefix(self) -> &'static str {
        if self == Self::Return { "try_" } else { "" }
    }
}

/// The table whose rows a locking statement returns.
#[derive(Clone, Copy)]
pub(crate) enum LockedTable {
    Intake,
    Instances,
    Entries,
}

pub(crate) struct Statements {
    schema: Schema,
    /// Marks this handle's hints.
    sender: String,
}

impl Statements {
    pub(crate) fn new(schema: Schema, sender: String) -> Self {
        Self { schema, sender }
    }

    /// A statement that selects `columns` from a function of the schema.
    pub(crate) fn call<'a>(
        &self,
        columns: &str,
        function: &str,
        bind: impl FnOnce(&mut Arguments<'a>),
    ) -> Statement<'a> {
        Statement::with_arguments(format!("SELECT {columns} FROM {}.{function}(", self.schema), bind, ") AS i")
    }

    /// The statements that lock, in lock order. They wait for as long as the transaction's `lock_timeout`.
    pub(crate) fn lock<'a>(&self, wanted: &'a Wanted, mode: FailureMode) -> Vec<(LockedTable, Statement<'a>)> {
        let Wanted { keys, ids, due, entries, intake, .. } = wanted;
        let (prefix, mut statements) = (mode.get_function_prefix(), Vec::new());
        if let Some(head) = intake {
            let max_length = head.field_bytes.min(i32::MAX as usize);
            let fields = IntakeRow::COLUMNS.map(|column| format!("left({column}::text, {max_length})")).join(", ");
            let statement = self.call(&format!("number, {fields}"), &format!("{prefix}lock_intake_rows"), |call| {
                call.bind_limit(head.rows).bind_integer(head.last_number);
                call.bind_integers(&head.instance_hashes, |hash| *hash);
            });
            statements.push((LockedTable::Intake, statement));
        }
        if !keys.is_empty() || !ids.is_empty() {
            let statement = self.call(ROW_COLUMNS, &format!("{prefix}lock_rows"), |call| {
                call.bind_integers(keys, |key| key.0).bind_texts(ids, |id| id.as_str());
            });
            statements.push((LockedTable::Instances, statement));
        }
        if !due.is_empty() {
            let statement = self.call(ROW_COLUMNS, &format!("{prefix}lock_due"), |call| {
                call.bind_texts(due, |due| due.lane.as_str())
                    .bind_integers(due, |due| due.since.as_micros())
                    .bind_integers(due, |due| due.until.as_micros())
                    .bind_integers(due, |due| convert_limit(due.limit));
            });
            statements.push((LockedTable::Instances, statement));
        }
        if !entries.is_empty() {
            let statement = self.call("key, value", &format!("{prefix}lock_entries"), |call| {
                call.bind_byte_strings(entries, |key| key);
            });
            statements.push((LockedTable::Entries, statement));
        }
        statements
    }

    /// The statement that applies a batch. Its result is for [`decode::written`](crate::decode::written).
    pub(crate) fn write<'a>(
        &'a self,
        changes: &'a Changes,
        lock_timeout: Duration,
        mode: FailureMode,
    ) -> Statement<'a> {
        assert!(changes.update_rows.is_sorted_by_key(|update| update.row.key), "the server bisects the keys");
        let bind = |call: &mut Arguments<'a>| {
            // The server sees for itself whether a row has moved in an index.
            changing_columns(call, &changes.update_rows, |update| &update.row);
            call.bind_row(|batch| all_but_updates(batch, changes))
                .bind_text(changes.hint.then_some(self.sender.as_str()))
                .bind_integer(convert_timeout(lock_timeout));
        };
        let prefix = format!("SELECT {}.{}apply_write(", self.schema, mode.get_function_prefix());
        Statement::with_arguments(prefix, bind, &format!(",{SCHEMA_VERSION}), {SERVER_ID}"))
    }

    pub(crate) fn scan<'a>(&self, scan: &'a Scan) -> Statement<'a> {
        self.call("key, value", "scan_entries", |call| {
            call.bind(Parameter::Bytes(&scan.range.start)).bind(Parameter::Bytes(&scan.range.end));
            call.bind_limit(scan.entries).bind_limit(scan.bytes);
        })
    }

    pub(crate) fn lanes(&self) -> Statement<'static> {
        self.call("lane, wake_at", "lanes", |_| {})
    }

    pub(crate) fn list_intake<'a>(&self, row_count: usize, excluded_hashes: &'a [i64]) -> Statement<'a> {
        self.call("*", "list_intake", |call| {
            _ = call.bind_limit(row_count).bind_integers(excluded_hashes, |hash| *hash)
        })
    }

    pub(crate) fn holders(&self) -> Statement<'static> {
        self.call("*", "holders", |_| {})
    }
}

/// Converts `timeout` to the milliseconds of a server setting. It rounds up, since 0 would disable the timeout.
pub(crate) fn convert_timeout(timeout: Duration) -> i64 {
    timeout.as_nanos().div_ceil(1_000_000).clamp(1, i32::MAX as u128) as i64
}

/// The SQL that sets a timeout until the end of the transaction.
pub(crate) fn format_timeout(setting: &str, timeout: Duration) -> String {
    format!("SET LOCAL {setting} = {};", convert_timeout(timeout))
}

/// Binds the fields of the schema's type `write_batch`.
fn all_but_updates<'a>(batch: &mut Arguments<'a>, changes: &'a Changes) {
    batch
        .bind_integers(&changes.take_intake, |number| *number)
        .bind_integers(&changes.refuse_intake, |(number, _)| *number)
        .bind_texts(&changes.refuse_intake, |(_, error)| error.as_str())
        .bind_integers(&changes.delete_rows, |key| key.0);
    changing_columns(batch, &changes.insert_rows, |row| row);
    batch
        .bind_texts(&changes.insert_rows, |row| row.id.as_str())
        .bind_texts(&changes.insert_rows, |row| row.workflow.as_str())
        .bind_integers(&changes.insert_rows, |row| row.version)
        .bind_texts(&changes.insert_rows, |row| row.parent.as_deref())
        .bind_integers(&changes.sweep_attributes, |key| key.0)
        .bind_texts(&changes.delete_attributes, |attribute| attribute.name.as_str())
        .bind_integers(&changes.delete_attributes, |attribute| attribute.key.0)
        .bind_texts(&changes.insert_attributes, |attribute| attribute.name.as_str())
        .bind_integers(&changes.insert_attributes, |attribute| attribute.key.0)
        .bind_byte_strings(&changes.insert_attributes, |attribute| &attribute.value)
        .bind_byte_strings(&changes.delete_entries, |range| &range.start)
        .bind_byte_strings(&changes.delete_entries, |range| &range.end)
        .bind_byte_strings(&changes.insert_entries, |entry| &entry.key)
        .bind_byte_strings(&changes.insert_entries, |entry| &entry.value)
        .bind_byte_strings(&changes.put_entries, |entry| &entry.key)
        .bind_byte_strings(&changes.put_entries, |entry| &entry.value);
}

fn changing_columns<'a, T>(batch: &mut Arguments<'a>, items: &'a [T], row: impl Fn(&'a T) -> &'a Row) {
    batch
        .bind_integers(items, |item| row(item).key.0)
        .bind_integers(items, |item| row(item).revision)
        .bind_integers(items, |item| row(item).status.code())
        .bind_integers(items, |item| row(item).holder.map(|holder| holder.0))
        .bind_texts(items, |item| row(item).lane.as_deref())
        .bind_integers(items, |item| row(item).wake_at.map(Timestamp::as_micros))
        .bind_texts(items, |item| row(item).site.as_str())
        .bind_texts(items, |item| row(item).application.as_str())
        .bind_texts(items, |item| row(item).machine.as_deref())
        .bind_texts(items, |item| row(item).step.as_deref())
        .bind_texts(items, |item| row(item).error.as_deref())
        .bind_integers(items, |item| row(item).updated_at.as_micros())
        .bind_byte_strings(items, |item| &row(item).detail);
}

impl<'a> From<&'a sql::Statement> for Statement<'a> {
    fn from(query: &'a sql::Statement) -> Self {
        Self { sql: query.sql.clone(), parameters: Some(query.values.iter().map(Parameter::from).collect()) }
    }
}

impl Dialect for Statements {
    fn table(&self, name: &str) -> String {
        format!("{}.{name}", self.schema)
    }

    fn placeholder(&self, number: usize) -> String {
        format!("${number}")
    }

    fn contains(&self, text: &str, part: &str) -> String {
        // In the columns' collation, `lower` changes only ASCII letters.
        format!("strpos(lower({text}), {part}) > 0")
    }

    fn unindexed(&self, column: &str) -> String {
        format!("greatest({column})")
    }

    fn leading(&self, column: &str, value: &str) -> String {
        // A list of one is taken for `=`.
        format!("{column} IN ({value}, {value})")
    }
}
