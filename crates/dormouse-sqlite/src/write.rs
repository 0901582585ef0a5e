//! A write transaction. It runs on the store's own thread, so it calls SQLite directly.

use std::ops::Deref;

use dormouse_store::backend::{Changes, Locked, Row, Seal, Transaction, Wanted};
use dormouse_store::{Result, StoreError, Timestamp, async_trait};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Statement, params};

use crate::connection::translate;
use crate::file_monitor::FileMonitor;
use crate::queries::{Queries, hash_intake_instance, read_entry, read_intake, read_row};
use crate::schema::SchemaState;

pub(crate) struct Write<'a, C: Deref<Target = Connection>> {
    connection: C,
    queries: &'a Queries,
    monitor: &'a FileMonitor,
}

impl<'a, C: Deref<Target = Connection>> Write<'a, C> {
    pub(crate) fn begin(connection: C, queries: &'a Queries, monitor: &'a FileMonitor) -> Result<Self> {
        run(&connection, "BEGIN IMMEDIATE").map_err(translate)?;
        Self::already_begun(connection, queries, monitor)
    }

    /// Checks the files before anything is read, since a request that is sent again is acknowledged from a read alone.
    pub(crate) fn already_begun(connection: C, queries: &'a Queries, monitor: &'a FileMonitor) -> Result<Self> {
        let write = Self { connection, queries, monitor };
        write.check_files().map(|()| write)
    }

    /// Fails and ends the transaction if a file has left its path.
    fn check_files(&self) -> Result<()> {
        self.monitor.check_writer(&self.connection).inspect_err(|_| {
            self.roll_back();
            self.monitor.preserve_commits(&self.connection);
        })
    }

    /// Commits, and then checks that the commit went into the files that the next process will open.
    pub(crate) fn commit_and_check_files(&self) -> Result<()> {
        run(&self.connection, "COMMIT").map_err(|error| match error.sqlite_error_code() {
            // Only an application's own constraints can be deferred until now.
            Some(ErrorCode::ConstraintViolation) => StoreError::Invalid(error.to_string()),
            _ => translate(error),
        })?;
        self.check_files().map_err(|error| match error {
            StoreError::Storage(cause) => StoreError::storage(format!("{cause}. This write may have been made")),
            error => error,
        })
    }

    fn roll_back(&self) {
        if !self.connection.is_autocommit() {
            // If this fails too, the next BEGIN reports it.
            let _ = run(&self.connection, "ROLLBACK");
        }
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Fails if this build must not write the schema's version, and otherwise returns the store's seal.
    pub(crate) fn check_schema(&self) -> Result<Option<Seal>> {
        let state = SchemaState::read(&self.connection, self.queries).map_err(translate)?;
        state.check_writable().map(|()| state.seal)
    }

    fn read(&self, wanted: &Wanted) -> rusqlite::Result<Locked> {
        let (queries, mut locked) = (self.queries, Locked::default());
        self.each(&queries.row_by_key, &wanted.keys, |select, key| {
            select.query_row([key.0], read_row).optional().map(|row| locked.rows.extend(row))
        })?;
        self.each(&queries.row_by_id, &wanted.ids, |select, id| {
            select.query_row([id.as_str()], read_row).optional().map(|row| locked.rows.extend(row))
        })?;
        self.each(&queries.due_rows, &wanted.due, |select, due| {
            let mut rows = select.query_map(params![due.lane, due.until.as_micros()], read_row)?.take(due.limit);
            rows.try_for_each(|row| row.map(|row| locked.rows.push(row)))
        })?;
        self.each(&queries.entry_by_key, &wanted.entries, |select, key| {
            select.query_row([&key[..]], read_entry).optional().map(|entry| locked.entries.extend(entry))
        })?;
        self.each(&queries.intake_head, &wanted.intake, |select, head| {
            let mut rows = select.query([head.last_number])?;
            while let Some(row) = rows.next()?.filter(|_| locked.intake.len() < head.rows) {
                if head.instance_hashes.binary_search(&hash_intake_instance(row)?).is_ok() {
                    locked.intake.push(read_intake(row, head.field_bytes)?);
                }
            }
            Ok(())
        })?;
        Ok(locked)
    }

    /// Says whether every updated row had the revision that it should.
    pub(crate) fn write(&self, changes: &Changes) -> rusqlite::Result<bool> {
        let queries = self.queries;
        self.each(&queries.delete_row, &changes.delete_rows, |delete, key| delete.execute([key.0]))?;
        // In key order, rows are appended and their pages stay full.
        let mut new_rows: Vec<_> = changes.insert_rows.iter().collect();
        new_rows.sort_unstable_by_key(|row| row.key);
        self.each(&queries.insert_row, new_rows, write_row)?;
        let mut updated = 0;
        for (sql, moved) in [(&queries.update_row, false), (&queries.move_row, true)] {
            let updates = changes.update_rows.iter().filter(|update| update.moved == moved);
            self.each(sql, updates, |statement, update| write_row(statement, &update.row).map(|rows| updated += rows))?;
        }
        self.each(&queries.delete_attribute, &changes.delete_attributes, |delete, old| {
            delete.execute(params![old.name.as_str(), old.key.0])
        })?;
        self.each(&queries.sweep_attributes, &changes.sweep_attributes, |delete, key| delete.execute([key.0]))?;
        self.each(&queries.insert_attribute, &changes.insert_attributes, |insert, new| {
            insert.execute(params![new.name.as_str(), new.key.0, &new.value[..]])
        })?;
        self.each(&queries.delete_entries, &changes.delete_entries, |delete, range| {
            delete.execute([&range.start[..], &range.end[..]])
        })?;
        for (sql, entries) in
            [(&queries.insert_entry, &changes.insert_entries), (&queries.put_entry, &changes.put_entries)]
        {
            self.each(sql, entries, |insert, entry| insert.execute([&entry.key[..], &entry.value[..]]))?;
        }
        self.each(&queries.take_intake, &changes.take_intake, |delete, number| delete.execute([number]))?;
        self.each(&queries.refuse_intake, &changes.refuse_intake, |update, (number, error)| {
            update.execute(params![number, error])
        })?;
        Ok(updated == changes.update_rows.len())
    }

    /// Runs one statement for each item, and does not prepare it if there are none.
    fn each<T, R>(
        &self,
        sql: &str,
        items: impl IntoIterator<Item = T>,
        mut run: impl FnMut(&mut Statement, T) -> rusqlite::Result<R>,
    ) -> rusqlite::Result<()> {
        let mut items = items.into_iter().peekable();
        if items.peek().is_none() {
            return Ok(());
        }
        let mut statement = self.connection.prepare_cached(sql)?;
        items.try_for_each(|item| run(&mut statement, item).map(drop))
    }
}

/// The three statements that write a row number their values alike, and each takes as many as it needs.
fn write_row(statement: &mut Statement, row: &Row) -> rusqlite::Result<usize> {
    let values = params![
        row.key.0,
        row.revision,
        row.site.as_str(),
        row.application.as_str(),
        row.machine.as_deref(),
        row.step.as_deref(),
        row.error,
        row.updated_at.as_micros(),
        &row.detail[..],
        row.status.code(),
        row.holder.map(|holder| holder.0),
        row.lane,
        row.wake_at.map(Timestamp::as_micros),
        row.id.as_str(),
        row.workflow.as_str(),
        row.version,
        row.parent.as_deref(),
    ];
    statement.execute(&values[..statement.parameter_count()])
}

fn run(connection: &Connection, sql: &str) -> rusqlite::Result<()> {
    connection.prepare_cached(sql)?.execute([]).map(drop)
}

#[async_trait]
impl<C: Deref<Target = Connection> + Send> Transaction for Write<'_, C> {
    async fn lock(&mut self, wanted: &Wanted) -> Result<Locked> {
        // A query may fail because the schema has another version, which is the more useful error.
        self.read(wanted).or_else(|error| self.check_schema().and(Err(translate(error))))
    }

    async fn commit(self: Box<Self>, changes: Changes) -> Result<()> {
        if let Some(seal) = self.check_schema()? {
            return Err(StoreError::Sealed(seal.notice));
        }
        if !self.write(&changes).map_err(translate)? {
            return Err(StoreError::Conflict);
        }
        self.commit_and_check_files()
    }
}

impl<C: Deref<Target = Connection>> Drop for Write<'_, C> {
    fn drop(&mut self) {
        self.roll_back();
    }
}
