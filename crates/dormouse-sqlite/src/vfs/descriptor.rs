//! File descriptors that hold OFD locks, and that are closed only when that releases nobody else's locks.
//!
//! Closing a descriptor releases every POSIX lock that this process has on the file, such as those of another SQLite
//! library. So a dropped descriptor stays open for reuse until no process has any lock on its file.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::system_calls::{LockType, get_lock, invalidate_file, set_lock};
use crate::file_set::FileId;

pub(super) const WHOLE_FILE: Range<i64> = 0..i64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub(super) is_writable: bool,
    /// A memory map keeps its descriptor's locks alive in a forked child, so a mapped descriptor is never locked.
    pub(super) is_mapped: bool,
}

struct PoolEntry {
    /// The entry is idle while this is the only reference.
    file: Arc<File>,
    id: FileId,
    access: Access,
}

impl PoolEntry {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.file) == 1
    }
}

/// Every open descriptor. It is a `std` mutex because a forked child can unlock one without taking other locks.
static POOL: Mutex<Vec<PoolEntry>> = Mutex::new(Vec::new());

thread_local! {
    static FORK_GUARD: Cell<Option<MutexGuard<'static, Vec<PoolEntry>>>> = const { Cell::new(None) };
}

fn lock_pool() -> MutexGuard<'static, Vec<PoolEntry>> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A descriptor for the use of one connection. Dropping it releases its locks.
pub(super) struct Descriptor {
    file: Arc<File>,
    pub(super) id: FileId,
    pub(super) is_writable: bool,
    /// Declared after `file`, so that it is dropped when the descriptor is idle.
    _cleanup: PoolCleanup,
}

impl Descriptor {
    /// With `create_mode`, a missing file is created with those permissions.
    pub(super) fn open(path: &Path, access: Access, create_mode: Option<u32>) -> io::Result<Self> {
        let existing_id = fs::metadata(path).ok().map(|metadata| FileId::from(&metadata));
        let mut pool = lock_pool();
        let is_reusable =
            |entry: &PoolEntry| Some(entry.id) == existing_id && entry.access == access && entry.is_idle();
        let index = match pool.iter().position(is_reusable) {
            Some(index) => index,
            None => {
                let mut options = File::options();
                options.read(true).write(access.is_writable).custom_flags(libc::O_NOFOLLOW);
                let mut file = options.create(create_mode.is_some()).mode(create_mode.unwrap_or(0)).open(path)?;
                if file.as_raw_fd() <= libc::STDERR_FILENO {
                    // Output to a closed standard stream would overwrite the file. A clone's number is at least 3.
                    file = file.try_clone()?;
                }
                pool.push(PoolEntry { id: FileId::from(&file.metadata()?), file: file.into(), access });
                pool.len() - 1
            }
        };
        let entry = &pool[index];
        Ok(Self { file: entry.file.clone(), id: entry.id, is_writable: access.is_writable, _cleanup: PoolCleanup })
    }

    /// Takes, upgrades or downgrades a lock without waiting. Returns `false` if another lock conflicts.
    pub(super) fn try_lock_range(&self, lock_type: LockType, range: Range<i64>) -> io::Result<bool> {
        set_lock(&self.file, Some(lock_type), range)
    }

    pub(super) fn unlock_range(&self, range: Range<i64>) -> io::Result<()> {
        set_lock(&self.file, None, range).map(drop)
    }

    /// The type of one lock that another descriptor or process has within `range`.
    pub(super) fn find_other_lock(&self, range: Range<i64>) -> io::Result<Option<LockType>> {
        get_lock(&self.file, range)
    }
}

impl Deref for Descriptor {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // Unlocking a whole file fails only for an invalid descriptor, which has no locks.
        let _ = self.unlock_range(WHOLE_FILE);
    }
}

/// When dropped, closes the descriptors of every file that nobody uses.
struct PoolCleanup;

impl Drop for PoolCleanup {
    fn drop(&mut self) {
        let mut pool = lock_pool();
        let mut idle_ids = Vec::from_iter(pool.iter().filter(|entry| entry.is_idle()).map(|entry| entry.id));
        idle_ids.retain(|id| pool.iter().all(|entry| entry.id != *id || entry.is_idle()));
        for id in idle_ids {
            let entries = pool.iter().filter(|entry| entry.id == id && !entry.access.is_mapped);
            let Some(entry) = entries.max_by_key(|entry| entry.access.is_writable) else { continue };
            // The write lock proves that there is no POSIX lock, and prevents a new one until the last close.
            let is_unlocked = match entry.access.is_writable {
                true => set_lock(&entry.file, Some(LockType::Write), WHOLE_FILE),
                false => get_lock(&entry.file, WHOLE_FILE).map(|lock| lock.is_none()),
            };
            if is_unlocked.unwrap_or(true) {
                let last_to_close = entry.file.clone();
                pool.retain(|entry| entry.id != id);
                drop(last_to_close);
            }
        }
    }
}

/// Whether a connection has a descriptor of the file at `path`.
pub(super) fn is_in_use(path: &Path) -> bool {
    let id = fs::metadata(path).ok().map(|metadata| FileId::from(&metadata));
    lock_pool().iter().any(|entry| Some(entry.id) == id && !entry.is_idle())
}

/// Whether the kernel has OFD locks. Some emulations of Linux do not.
pub(super) fn has_ofd_locks() -> bool {
    let probe = File::open("/dev/null").and_then(|file| get_lock(&file, WHOLE_FILE));
    !probe.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Keeps the pool unchanged during a `fork`.
pub(super) extern "C" fn lock_pool_before_fork() {
    let _ = FORK_GUARD.try_with(|guard| guard.set(Some(lock_pool())));
}

pub(super) extern "C" fn unlock_pool_in_parent() {
    let _ = FORK_GUARD.try_with(Cell::take);
}

/// Invalidates each inherited descriptor and empties the pool, without freeing memory. The child would
/// otherwise share the parent's locks: it could release them, and would keep them after the parent's death.
pub(super) extern "C" fn clear_pool_in_child() {
    let Ok(Some(mut pool)) = FORK_GUARD.try_with(Cell::take) else { return };
    for entry in pool.drain(..) {
        invalidate_file(&entry.file);
        std::mem::forget(entry);
    }
}
