//! One store's SQL, and the reading of its rows.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use dormouse_store::backend::sql::{Dialect, ROW_COLUMNS};
use dormouse_store::backend::{Entry, IntakeRow, Key, Row, Value};
use dormouse_store::{Bytes, OwnerId, Status, Timestamp};
use rusqlite::types::{self, FromSqlError, ValueRef};

use crate::location::Location;

macro_rules! queries {
    ($($name:ident),*) => {
        pub(crate) struct Queries {
            location: Location,
            $(pub(crate) $name: String,)*
        }

        impl Queries {
            pub(crate) fn new(location: &Location) -> Self {
                // The statement cache hashes the text at every use, so it is kept short.
                let load = |sql: &str| {
                    let lines: Vec<_> = sql.lines().filter(|line| !line.starts_with("--")).map(str::trim).collect();
                    location.sql(&lines.join(" ")).replace("{row}", ROW_COLUMNS)
                };
                Self { $($name: load(include_str!(concat!("../sql/", stringify!($name), ".sql"))),)* location: location.clone() }
            }
        }
    };
}

queries!(
    row_by_key,
    row_by_id,
    due_rows,
    insert_row,
    update_row,
    move_row,
    delete_row,
    insert_attribute,
    delete_attribute,
    entry_by_key,
    scan_entries,
    insert_entry,
    put_entry,
    delete_entries,
    lanes,
    holders,
    list_intake,
    intake_head,
    take_intake,
    refuse_intake,
    sweep_attributes,
    scan_attributes,
    scan_intake,
    append_intake,
    schema_state,
    set_seal,
    seal_intake,
    unseal_intake
);

impl Dialect for Queries {
    fn table(&self, name: &str) -> String {
        self.location.sql("dormouse_") + name
    }

    fn placeholder(&self, number: usize) -> String {
        format!("?{number}")
    }

    fn contains(&self, text: &str, part: &str) -> String {
        format!("instr(lower({text}), {part}) > 0")
    }

    fn unindexed(&self, column: &str) -> String {
        format!("+{column}")
    }
}

pub(crate) fn read_row(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    let text = |index| row.get_ref(index).and_then(|value| Ok(value.as_str()?));
    let optional = |index| row.get_ref(index).and_then(|value| Ok(value.as_str_or_null()?));
    Ok(Row {
        key: Key(row.get(0)?),
        revision: row.get(1)?,
        id: text(2)?.into(),
        workflow: text(3)?.into(),
        version: row.get(4)?,
        parent: optional(5)?.map(Into::into),
        status: Status::from_code(row.get(6)?).map_err(|error| FromSqlError::Other(error.into()))?,
        holder: row.get::<_, Option<i64>>(7)?.map(OwnerId),
        lane: row.get(8)?,
        wake_at: row.get::<_, Option<i64>>(9)?.map(Timestamp::from_micros),
        site: text(10)?.into(),
        application: text(11)?.into(),
        machine: optional(12)?.map(Into::into),
        step: optional(13)?.map(Into::into),
        error: row.get(14)?,
        updated_at: Timestamp::from_micros(row.get(15)?),
        detail: bytes(row, 16)?,
    })
}

pub(crate) fn read_entry(row: &rusqlite::Row) -> rusqlite::Result<Entry> {
    Ok(Entry { key: bytes(row, 0)?, value: bytes(row, 1)? })
}

/// Hashes the `instance` column, which is the second in each query of the intake table.
pub(crate) fn hash_intake_instance(row: &rusqlite::Row) -> rusqlite::Result<i64> {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(row.get_ref(1)?.as_bytes_or_null()?);
    Ok(hash.cast_signed())
}

/// A row of the intake table, with no field longer than `longest`.
pub(crate) fn read_intake(row: &rusqlite::Row, longest: usize) -> rusqlite::Result<IntakeRow> {
    let mut intake = IntakeRow { number: row.get(0)?, ..IntakeRow::default() };
    for (field, index) in intake.fields.iter_mut().zip(1..) {
        let bytes = row.get_ref(index)?.as_bytes_or_null()?;
        *field = bytes.map(|bytes| Bytes::copy_from_slice(&bytes[..bytes.len().min(longest)]));
    }
    Ok(intake)
}

pub(crate) fn bytes(row: &rusqlite::Row, index: usize) -> rusqlite::Result<Bytes> {
    Ok(Bytes::copy_from_slice(row.get_ref(index)?.as_bytes()?))
}

pub(crate) fn read_value(row: &rusqlite::Row, index: usize) -> rusqlite::Result<Value> {
    Ok(match row.get_ref(index)? {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        other => other.as_str()?.into(),
    })
}

pub(crate) fn bind(value: Value) -> types::Value {
    match value {
        Value::Null => types::Value::Null,
        Value::Integer(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => bytes.to_vec().into(),
    }
}
