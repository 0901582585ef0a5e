//! Reads the server's replies, from either driver.

use dormouse_store::backend::{Column, Entry, IntakeRow, IntakeSummary, Key, Locked, Row, Value};
use dormouse_store::{Bytes, OwnerId, Result, Status, StoreError, Timestamp};
use sqlx::postgres::PgRow;
use sqlx::{Decode, Postgres, Row as _, Type};
use tokio_postgres::types::FromSql;

use crate::primary::ServerId;
use crate::statements::LockedTable;

/// What `try_apply_write` returns in place of the server's time.
const CONFLICT: i64 = -1;
const LOCK_TIMEOUT: i64 = -2;

/// A type that both drivers decode.
pub(crate) trait Field<'r>: FromSql<'r> + Decode<'r, Postgres> + Type<Postgres> {}

impl<'r, T: FromSql<'r> + Decode<'r, Postgres> + Type<Postgres>> Field<'r> for T {}

/// A row of a reply.
pub(crate) trait ReplyRow {
    fn decode_field<'r, T: Field<'r>>(&'r self, index: usize) -> Result<T>;
}

impl ReplyRow for tokio_postgres::Row {
    fn decode_field<'r, T: Field<'r>>(&'r self, index: usize) -> Result<T> {
        self.try_get(index).map_err(StoreError::storage)
    }
}

impl ReplyRow for PgRow {
    fn decode_field<'r, T: Field<'r>>(&'r self, index: usize) -> Result<T> {
        self.try_get(index).map_err(StoreError::storage)
    }
}

pub(crate) fn get<'r, T: Field<'r>>(row: &'r impl ReplyRow, index: usize) -> Result<T> {
    row.decode_field(index)
}

/// The row of a query that always returns one.
pub(crate) fn only<R>(rows: &[R]) -> Result<&R> {
    match rows {
        [row] => Ok(row),
        _ => Err(StoreError::Damaged(format!("the server returned {} rows where there should be one", rows.len()))),
    }
}

pub(crate) fn row(row: &impl ReplyRow) -> Result<Row> {
    let text = |index| get::<&str>(row, index);
    let optional = |index| get::<Option<&str>>(row, index);
    Ok(Row {
        key: Key(get(row, 0)?),
        revision: get(row, 1)?,
        id: text(2)?.into(),
        workflow: text(3)?.into(),
        version: get(row, 4)?,
        parent: optional(5)?.map(Into::into),
        status: Status::from_code(get(row, 6)?)?,
        holder: get::<Option<i64>>(row, 7)?.map(OwnerId),
        lane: get(row, 8)?,
        wake_at: get::<Option<i64>>(row, 9)?.map(Timestamp::from_micros),
        site: text(10)?.into(),
        application: text(11)?.into(),
        machine: optional(12)?.map(Into::into),
        step: optional(13)?.map(Into::into),
        error: get(row, 14)?,
        updated_at: Timestamp::from_micros(get(row, 15)?),
        detail: bytes(row, 16)?,
    })
}

pub(crate) fn entry(row: &impl ReplyRow) -> Result<Entry> {
    Ok(Entry { key: bytes(row, 0)?, value: bytes(row, 1)? })
}

/// Adds the reply to a locking statement to `locked`. A row with a null key reports a lock timeout.
pub(crate) fn add_locked(locked: &mut Locked, table: LockedTable, reply: &[impl ReplyRow]) -> Result<()> {
    for found in reply {
        match table {
            LockedTable::Entries if get::<Option<&[u8]>>(found, 0)?.is_some() => locked.entries.push(entry(found)?),
            LockedTable::Instances if get::<Option<i64>>(found, 0)?.is_some() => locked.rows.push(row(found)?),
            LockedTable::Intake if get::<Option<i64>>(found, 0)?.is_some() => locked.intake.push(intake(found)?),
            _ => return Err(StoreError::LockTimeout),
        }
    }
    Ok(())
}

pub(crate) fn read_intake_summary(row: &impl ReplyRow) -> Result<IntakeSummary> {
    Ok(IntakeSummary { number: get(row, 0)?, instance_hash: get(row, 1)?, bytes: get::<i64>(row, 2)? as usize })
}

pub(crate) fn intake(row: &impl ReplyRow) -> Result<IntakeRow> {
    let mut intake = IntakeRow { number: get(row, 0)?, ..IntakeRow::default() };
    for (field, index) in intake.fields.iter_mut().zip(1..) {
        *field = get::<Option<String>>(row, index)?.map(Bytes::from);
    }
    Ok(intake)
}

/// The server's time and id, from the reply to a write.
pub(crate) fn written(reply: &[impl ReplyRow]) -> Result<(Timestamp, ServerId)> {
    let row = only(reply)?;
    match get(row, 0)? {
        CONFLICT => Err(StoreError::Conflict),
        LOCK_TIMEOUT => Err(StoreError::LockTimeout),
        micros => Ok((Timestamp::from_micros(micros), ServerId(get(row, 1)?))),
    }
}

pub(crate) fn group(row: &impl ReplyRow, columns: &[Column]) -> Result<(Vec<Value>, u64)> {
    let value = |(index, column): (usize, &Column)| {
        let value = if column.is_integer() {
            get::<Option<i64>>(row, index)?.map(Value::Integer)
        } else {
            get::<Option<String>>(row, index)?.map(Value::Text)
        };
        Ok(value.unwrap_or(Value::Null))
    };
    let values = columns.iter().enumerate().map(value).collect::<Result<_>>()?;
    Ok((values, get::<i64>(row, columns.len())?.unsigned_abs()))
}

pub(crate) fn bytes(row: &impl ReplyRow, index: usize) -> Result<Bytes> {
    get(row, index).map(Bytes::copy_from_slice)
}
