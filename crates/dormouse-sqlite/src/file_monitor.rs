//! Stops a store's writes once its files are no longer at their paths.

use std::sync::Arc;
use std::time::Duration;

use dormouse_store::{Result, StoreError};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, MAIN_DB};

use crate::connection::{PATIENCE, translate};
use crate::file_set::{FileSet, OpenFile};
use crate::location::Location;
use crate::vfs;

/// How long the checkpoint in [`FileMonitor::preserve_commits`] waits for other connections.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct FileMonitor {
    /// The writer's files when the store was opened.
    initial_files: Arc<FileSet>,
    /// The database under the path that was given, if that leads through a symbolic link.
    linked_database: Option<OpenFile>,
}

impl FileMonitor {
    /// `writer` must have read the database, which opens its WAL.
    pub(crate) fn new(writer: &Connection, location: &Location) -> Result<Self> {
        let initial_files = match vfs::get_file_set(writer) {
            Some(files) => files,
            None => {
                let mode: String =
                    writer.pragma_query_value(None, "journal_mode", |row| row.get(0)).map_err(translate)?;
                let has_wal = mode == "wal" && !writer.is_readonly(MAIN_DB).map_err(translate)?;
                FileSet::from_path(&location.path, has_wal).map_err(StoreError::storage)?.into()
            }
        };
        let OpenFile { path, id } = &initial_files.database;
        let linked_database = (*path != location.path).then(|| OpenFile { path: location.path.clone(), id: *id });
        Ok(Self { initial_files, linked_database })
    }

    /// Fails if a new connection would open other files than the writer has.
    pub(crate) fn check_before_connecting(&self) -> Result<()> {
        self.check_files(&self.initial_files)
    }

    /// Fails if one of `writer`'s files has left its path.
    pub(crate) fn check_writer(&self, writer: &Connection) -> Result<()> {
        self.check_files(vfs::get_file_set(writer).as_ref().unwrap_or(&self.initial_files))
    }

    fn check_files(&self, files: &FileSet) -> Result<()> {
        files.check_paths()?;
        self.linked_database.iter().try_for_each(OpenFile::check_path)
    }

    /// If a file has left its path, moves the commits in the WAL into the open database file where that is safe. They
    /// would otherwise be lost with a deleted WAL, or be applied to another database that now has the path. `writer`
    /// must not be in a transaction.
    pub(crate) fn preserve_commits(&self, writer: &Connection) {
        if self.check_writer(writer).is_ok() {
            return;
        }
        // Errors are ignored because the caller already reports the moved file, or is closing the store.
        let vfs_files = vfs::get_file_set(writer);
        if vfs_files.as_ref().unwrap_or(&self.initial_files).is_wal_current() {
            let _ = writer.busy_timeout(CHECKPOINT_TIMEOUT);
            let _ = writer.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            let _ = writer.busy_timeout(PATIENCE);
        }
        if vfs_files.is_none() {
            // SQLite's own VFS would delete whatever files have the names of the WAL and its index at close.
            let _ = writer.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}
