//! The system calls that the standard library lacks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LockType {
    Read,
    Write,
}

/// Takes an OFD lock without waiting, or with no `lock_type` releases it. Returns `false` if another lock conflicts.
pub(super) fn set_lock(file: &File, lock_type: Option<LockType>, range: Range<i64>) -> io::Result<bool> {
    match run_lock_command(file, libc::F_OFD_SETLK, lock_type, range) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES | libc::EINTR)) => Ok(false),
        result => result.map(|_| true),
    }
}

/// The type of one lock within `range` that is not `file`'s own. This process's POSIX locks count too.
pub(super) fn get_lock(file: &File, range: Range<i64>) -> io::Result<Option<LockType>> {
    Ok(match run_lock_command(file, libc::F_OFD_GETLK, Some(LockType::Write), range)?.l_type.into() {
        libc::F_UNLCK => None,
        libc::F_RDLCK => Some(LockType::Read),
        _ => Some(LockType::Write),
    })
}

fn run_lock_command(
    file: &File,
    command: i32,
    lock_type: Option<LockType>,
    range: Range<i64>,
) -> io::Result<libc::flock> {
    let l_type = match lock_type {
        Some(LockType::Read) => libc::F_RDLCK,
        Some(LockType::Write) => libc::F_WRLCK,
        None => libc::F_UNLCK,
    };
    let (l_start, l_len) = (range.start, range.end - range.start);
    let mut lock = libc::flock { l_type: l_type as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
    // SAFETY: the descriptor is open, and both OFD commands take a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

/// Detaches `file` from its open file description, so that every later operation on it fails. It is async-signal-safe.
pub(super) fn invalidate_file(file: &File) {
    // SAFETY: the path is a C string, and `file`'s number stays open, so it is still valid to close.
    unsafe {
        let placeholder = libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        libc::dup3(placeholder, file.as_raw_fd(), libc::O_CLOEXEC);
        libc::close(placeholder);
    }
}
