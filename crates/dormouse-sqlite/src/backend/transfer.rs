//! Sealing a store, and reading and writing its tables for a copy.

use std::path::Path;

use dormouse_store::backend::{AttributeRow, Changes, IntakeRow, Key, Seal, StoredIntake, Transfer};
use dormouse_store::{Bytes, Result, StoreError, async_trait};
use rusqlite::{Connection, params, params_from_iter};

use super::SqliteBackend;
use crate::backup;
use crate::connection::translate;
use crate::queries::{Queries, bytes, read_intake};
use crate::schema::SchemaState;
use crate::write::Write;

impl SqliteBackend {
    /// Commits `change` if the store's seal is `expected`, and says whether it was.
    async fn under_seal(
        &self,
        expected: Option<Seal>,
        change: impl FnOnce(&Connection, &Queries, &Write<&Connection>) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<bool> {
        let (writer, readers) = (self.writer.clone().lock_owned().await, self.readers.clone());
        let write = move || {
            let (connection, queries) = (writer.as_ref().ok_or(StoreError::Closed)?, &readers.queries);
            let write = Write::begin(connection, queries, &readers.monitor)?;
            if write.check_schema()? != expected {
                return Ok(false);
            }
            change(connection, queries, &write).map_err(translate)?;
            write.commit_and_check_files().map(|()| true)
        };
        tokio::task::spawn_blocking(write).await.map_err(StoreError::unavailable)?
    }
}

/// Applications insert with connections of their own, so only a trigger can refuse them.
fn seal_intake(connection: &Connection, queries: &Queries, seal: Option<&Seal>) -> rusqlite::Result<()> {
    connection.execute_batch(&queries.unseal_intake)?;
    let Some(seal) = seal else { return Ok(()) };
    connection.execute_batch(&queries.seal_intake.replace("{notice}", &seal.notice.replace('\'', "''")))
}

#[async_trait]
impl Transfer for SqliteBackend {
    fn location(&self) -> String {
        self.readers.location.url()
    }

    async fn seal(&self) -> Result<Option<Seal>> {
        Ok(self.read(SchemaState::read).await?.seal)
    }

    async fn replace_seal(&self, old: Option<&Seal>, new: Option<&Seal>) -> Result<bool> {
        let new = new.cloned();
        self.under_seal(old.cloned(), move |connection, queries, _| {
            connection.execute(&queries.set_seal, new.as_ref().map(|seal| (&seal.mark, &seal.notice)).unzip())?;
            seal_intake(connection, queries, new.as_ref())
        })
        .await
    }

    async fn attributes(&self, after: Option<&AttributeRow>, limit: usize) -> Result<Vec<AttributeRow>> {
        let (name, key) = after.map_or((String::new(), i64::MIN), |after| (after.name.to_string(), after.key.0));
        let read = |row: &rusqlite::Row| {
            Ok(AttributeRow { name: row.get_ref(0)?.as_str()?.into(), key: Key(row.get(1)?), value: bytes(row, 2)? })
        };
        self.read(move |connection, queries| {
            let mut select = connection.prepare_cached(&queries.scan_attributes)?;
            select.query_map(params![name, key], read)?.take(limit).collect()
        })
        .await
    }

    async fn intake(&self, after: Option<i64>, limit: usize, most_bytes: usize) -> Result<Vec<StoredIntake>> {
        self.read(move |connection, queries| {
            let mut select = connection.prepare_cached(&queries.scan_intake)?;
            let mut rows = select.query([after.unwrap_or(i64::MIN)])?;
            let (mut page, mut bytes) = (Vec::new(), 0);
            while page.len() < limit && bytes < most_bytes {
                let Some(row) = rows.next()? else { break };
                let error = row.get_ref(1 + IntakeRow::COLUMNS.len())?.as_bytes_or_null()?;
                let intake = read_intake(row, usize::MAX)?;
                bytes += intake.fields.iter().flatten().map(Bytes::len).sum::<usize>();
                page.push((intake, error.map(|error| String::from_utf8_lossy(error).into_owned())));
            }
            Ok(page)
        })
        .await
    }

    async fn write_sealed(&self, seal: &Seal, changes: Changes, intake: Vec<StoredIntake>) -> Result<bool> {
        let seal = seal.clone();
        self.under_seal(Some(seal.clone()), move |connection, queries, write| {
            write.write(&changes)?;
            if intake.is_empty() {
                return Ok(());
            }
            seal_intake(connection, queries, None)?;
            for (row, error) in &intake {
                let values = row.texts().into_iter().chain([error.as_deref()]);
                connection.prepare_cached(&queries.append_intake)?.execute(params_from_iter(values))?;
            }
            seal_intake(connection, queries, Some(&seal))
        })
        .await
    }

    async fn backup(&self, path: &Path) -> Result<()> {
        self.readers.monitor.check_before_connecting()?;
        let (location, path) = (self.readers.location.clone(), path.to_owned());
        tokio::task::spawn_blocking(move || backup::write(&location, &path)).await.map_err(StoreError::unavailable)?
    }
}
