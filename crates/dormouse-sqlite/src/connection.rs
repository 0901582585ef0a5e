//! Opening connections, and translating SQLite's errors.

use std::path::Path;
use std::time::Duration;

use dormouse_store::StoreError;
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, ffi};

use crate::location::Location;
use crate::vfs;

/// About how long a connection waits for another process's write before it gives up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
const NAP: Duration = Duration::from_micros(250);

/// Without `create`, a file that this user may only read is opened for reading.
pub(crate) fn connect(location: &Location, create: bool) -> rusqlite::Result<Connection> {
    let is_forbidden = |error: &rusqlite::Error| {
        matches!(error.sqlite_error_code(), Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen))
    };
    match connect_to_write(location, create) {
        Err(error) if !create && is_forbidden(&error) => connect_to_read(location),
        connected => connected,
    }
}

/// A reader shares the log's files with the writers, but cannot make them. While there are none, it is told that the
/// file does not change, and whoever reads must check that it did not.
fn connect_to_read(location: &Location) -> rusqlite::Result<Connection> {
    let escaped = location.path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}"));
    let uri = format!("file:{}?immutable={}", String::from_iter(escaped), location.at_rest_since().is_some());
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = open_connection(uri, flags)?;
    connection.busy_handler(Some(nap))?;
    Ok(connection)
}

fn connect_to_write(location: &Location, create: bool) -> rusqlite::Result<Connection> {
    let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
    let mut connection = open_connection(&location.path, flags)?;
    // SQLite falls back to reading without a word. Even a read would then leave a read-only log beside the file.
    if connection.is_readonly(MAIN_DB)? {
        return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_READONLY), None));
    }
    connection.busy_handler(Some(nap))?;
    connection.set_prepared_statement_cache_capacity(64);
    // On macOS only `fullfsync` reaches the disk. The log is cut back after a large write.
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864")?;
    Ok(connection)
}

fn open_connection(path: impl AsRef<Path>, flags: OpenFlags) -> rusqlite::Result<Connection> {
    match vfs::register_vfs() {
        Some(name) => Connection::open_with_flags_and_vfs(path, flags, name),
        None => Connection::open_with_flags(path, flags),
    }
}

/// SQLite's own handler sleeps ever longer, so those who have waited longest lose to a busy writer most often. Short,
/// even naps give every process the same chance at each gap between commits.
pub(crate) fn nap(naps: i32) -> bool {
    std::thread::sleep(NAP.mul_f32(0.5 + fastrand::f32()));
    NAP * naps.unsigned_abs() < PATIENCE
}

pub(crate) fn translate(error: rusqlite::Error) -> StoreError {
    if error.sqlite_error().is_some_and(|error| i32::from(error.extended_code) == ffi::SQLITE_IOERR_VNODE) {
        return StoreError::storage(
            "the database, its -wal or its -shm file was deleted, renamed or replaced while another connection had it \
             open; stop every process that uses the store, then try again",
        );
    }
    match error.sqlite_error_code() {
        // The only constraints that a row can break are the unique ones.
        Some(ErrorCode::ConstraintViolation) => StoreError::Conflict,
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => StoreError::unavailable(
            "another process has kept the file's write lock for a minute; find it and end its transaction",
        ),
        Some(ErrorCode::ReadOnly) => {
            StoreError::storage("the file or its folder is read-only; give this user write access to both")
        }
        Some(ErrorCode::CannotOpen) => StoreError::storage(format!(
            "the file cannot be opened ({error}); check that this user has read and write access to it and its folder"
        )),
        Some(ErrorCode::DiskFull) => StoreError::storage("the disk is full; free some space, and work will go on"),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => StoreError::storage(format!(
            "the file is not a SQLite database, or is damaged ({error}); check the path, or restore a backup"
        )),
        // A full disk also shows as this, when the log's index cannot grow.
        Some(ErrorCode::SystemIoFailure) => {
            StoreError::storage(format!("{error}; check whether the disk is full, or is failing"))
        }
        _ => StoreError::storage(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_commit_is_synced_even_in_wal_mode() {
        const FULL: i64 = 2;
        let folder = tempfile::tempdir().unwrap();
        let location = Location::parse(folder.path().join("store.db").to_str().unwrap()).unwrap();
        let mut connection = connect(&location, true).unwrap();
        crate::schema::prepare(&mut connection, &location, &Default::default()).unwrap();
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0)).unwrap();
        assert_eq!((pragma("synchronous"), pragma("fullfsync")), (FULL, 1));
    }
}
