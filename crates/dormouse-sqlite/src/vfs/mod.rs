//! A SQLite VFS that locks the database and its `-shm` file with open file description (OFD) locks.
//!
//! SQLite's own VFS uses POSIX locks, which belong to the process: closing any descriptor of a file releases them all,
//! and two SQLite libraries in one process do not exclude each other. An OFD lock belongs to one descriptor, and
//! conflicts with POSIX locks even within a process. So each connection here takes part in SQLite's locking protocol as
//! if it were a process of its own. WALs, journals and temporary files have no locks, and stay with SQLite's VFS.

mod database_file;
mod descriptor;
#[expect(unsafe_code, reason = "SQLite's VFS interface and `pthread_atfork` are C APIs")]
mod ffi;
#[expect(unsafe_code, reason = "the standard library has no byte-range locks")]
mod system_calls;
mod wal_index;

pub(crate) use ffi::{get_file_set, register_vfs};
pub(crate) use wal_index::is_wal_index_in_use;

/// The error is a SQLite result code.
type VfsResult<T = ()> = Result<T, std::ffi::c_int>;
