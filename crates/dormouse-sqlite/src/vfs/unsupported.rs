//! Replaces the VFS on platforms for which it is not built. Connections then use SQLite's own.

use std::ffi::CStr;
use std::sync::Arc;

use rusqlite::Connection;

use crate::file_set::FileSet;

pub(crate) fn register_vfs() -> Option<&'static CStr> {
    None
}

pub(crate) fn get_file_set(_: &Connection) -> Option<Arc<FileSet>> {
    None
}

/// Opening the file to test its locks would release this process's POSIX locks.
pub(crate) fn is_wal_index_in_use(_: &std::path::Path) -> bool {
    false
}
