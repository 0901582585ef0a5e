//! One connection's database file. The locks are those of "File Locking And Concurrency" in SQLite's documentation.

use std::ffi::c_int;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rusqlite::ffi::{
    SQLITE_BUSY, SQLITE_CANTOPEN, SQLITE_FULL, SQLITE_IOERR_CHECKRESERVEDLOCK, SQLITE_IOERR_FSTAT, SQLITE_IOERR_LOCK,
    SQLITE_IOERR_READ, SQLITE_IOERR_SHORT_READ, SQLITE_IOERR_UNLOCK, SQLITE_IOERR_VNODE, SQLITE_IOERR_WRITE,
    SQLITE_LOCK_NONE, SQLITE_LOCK_PENDING, SQLITE_LOCK_RESERVED, SQLITE_LOCK_SHARED, SQLITE_OPEN_CREATE,
    SQLITE_OPEN_READWRITE, SQLITE_READONLY_CANTINIT,
};

use super::VfsResult;
use super::descriptor::{Access, Descriptor};
use super::system_calls::LockType;
use super::wal_index::WalIndex;
use crate::file_set::{FileId, FileSet, OpenFile, append_suffix};

const PENDING_BYTE: Range<i64> = 0x4000_0000..0x4000_0001;
const RESERVED_BYTE: Range<i64> = 0x4000_0001..0x4000_0002;
const SHARED_BYTES: Range<i64> = 0x4000_0002..0x4000_0200;
/// Ranges far past the end of any file, for [`lock_inode_number`].
const INODE_RANGES: [Range<i64>; 2] = [(4 << 60)..(5 << 60), (5 << 60)..(6 << 60)];
/// SQLite's default, before the umask.
const CREATE_MODE: u32 = 0o644;

pub(super) struct DatabaseFile {
    wal_index: Option<WalIndex>,
    pub(super) file: Descriptor,
    pub(super) file_set: Arc<FileSet>,
    /// One of `SQLITE_LOCK_*`.
    lock_level: c_int,
}

impl DatabaseFile {
    /// `flags` are `SQLITE_OPEN_*`. A file that cannot be written is opened for reading.
    pub(super) fn open(path: &Path, flags: c_int) -> VfsResult<Self> {
        let open = |is_writable, mode| Descriptor::open(path, Access { is_writable, is_mapped: false }, mode);
        let file = open(flags & SQLITE_OPEN_READWRITE != 0, (flags & SQLITE_OPEN_CREATE != 0).then_some(CREATE_MODE))
            .or_else(|error| if error.kind() == ErrorKind::IsADirectory { Err(error) } else { open(false, None) })
            .or(Err(SQLITE_CANTOPEN))?;
        let file_set = FileSet { database: OpenFile { path: path.to_owned(), id: file.id }, wal_and_shm: None };
        Ok(Self { wal_index: None, file, file_set: file_set.into(), lock_level: SQLITE_LOCK_NONE })
    }

    /// `buffer` must be zeroed, because SQLite expects zeros after the end of the file.
    pub(super) fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> VfsResult {
        while !buffer.is_empty() {
            match self.file.read_at(buffer, offset) {
                Ok(0) => return Err(SQLITE_IOERR_SHORT_READ),
                Ok(count) => (buffer, offset) = (&mut buffer[count..], offset + count as u64),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return Err(SQLITE_IOERR_READ),
            }
        }
        Ok(())
    }

    pub(super) fn write_at(&self, buffer: &[u8], offset: u64) -> VfsResult {
        self.file.write_all_at(buffer, offset).map_err(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::WriteZero => SQLITE_FULL,
            _ => SQLITE_IOERR_WRITE,
        })
    }

    /// Raises the lock to `level`: shared, reserved or exclusive.
    pub(super) fn raise_lock(&mut self, level: c_int) -> VfsResult {
        match level {
            _ if level <= self.lock_level => return Ok(()),
            SQLITE_LOCK_SHARED => {
                self.lock_range(LockType::Read, PENDING_BYTE)?;
                let locked = self.lock_range(LockType::Read, SHARED_BYTES);
                self.unlock_range(PENDING_BYTE).and(locked)?;
            }
            SQLITE_LOCK_RESERVED => self.lock_range(LockType::Write, RESERVED_BYTE)?,
            _ => {
                // With this lock, SQLite checkpoints the WAL and deletes the files that have the names of the WAL and
                // its index. Those may be other files by now, or have a user that has lost its POSIX lock on this one.
                let is_in_use = |index: &WalIndex| index.has_other_users() || self.file_set.check_paths().is_err();
                if self.wal_index.as_ref().is_some_and(is_in_use) {
                    return Err(SQLITE_BUSY);
                }
                if self.lock_level == SQLITE_LOCK_RESERVED {
                    self.lock_range(LockType::Write, PENDING_BYTE)?;
                    self.lock_level = SQLITE_LOCK_PENDING;
                }
                self.lock_range(LockType::Write, SHARED_BYTES)?;
            }
        }
        self.lock_level = level;
        Ok(())
    }

    /// Lowers the lock to `level`: shared or none.
    pub(super) fn lower_lock(&mut self, level: c_int) -> VfsResult {
        match level {
            _ if level >= self.lock_level => return Ok(()),
            SQLITE_LOCK_SHARED => {
                self.lock_range(LockType::Read, SHARED_BYTES).or(Err(SQLITE_IOERR_UNLOCK))?;
                self.unlock_range(PENDING_BYTE.start..RESERVED_BYTE.end)?;
            }
            _ => self.unlock_range(PENDING_BYTE.start..SHARED_BYTES.end)?,
        }
        self.lock_level = level;
        Ok(())
    }

    /// Whether any connection has a reserved lock.
    pub(super) fn is_reserved(&self) -> VfsResult<bool> {
        let other_lock = self.file.find_other_lock(RESERVED_BYTE).or(Err(SQLITE_IOERR_CHECKRESERVEDLOCK))?;
        Ok(self.lock_level > SQLITE_LOCK_SHARED || other_lock.is_some())
    }

    fn lock_range(&self, lock_type: LockType, range: Range<i64>) -> VfsResult {
        self.file.try_lock_range(lock_type, range).or(Err(SQLITE_IOERR_LOCK))?.then_some(()).ok_or(SQLITE_BUSY)
    }

    fn unlock_range(&self, range: Range<i64>) -> VfsResult {
        self.file.unlock_range(range).or(Err(SQLITE_IOERR_UNLOCK))
    }

    pub(super) fn get_wal_index(&self) -> Option<&WalIndex> {
        self.wal_index.as_ref()
    }

    /// Returns the index, and opens it first if necessary. SQLite has opened the WAL by then.
    pub(super) fn attach_wal_index(&mut self) -> VfsResult<&mut WalIndex> {
        let mut index = match self.wal_index.take() {
            Some(index) => index,
            None => self.open_wal_index().inspect_err(|_| self.close_wal_index(false))?,
        };
        match index.attach() {
            // After this error SQLite reads the WAL without the index, but still takes its locks.
            attached @ (Ok(()) | Err(SQLITE_READONLY_CANTINIT)) => attached.and(Ok(self.wal_index.insert(index))),
            Err(code) => {
                self.close_wal_index(false);
                Err(code)
            }
        }
    }

    /// Fails with `SQLITE_IOERR_VNODE` if another connection uses one of the three files together with different
    /// others, as it does after one was deleted, renamed or replaced. Each side would overwrite the other's commits.
    fn open_wal_index(&mut self) -> VfsResult<WalIndex> {
        let database = self.file_set.database.clone();
        let wal = OpenFile::from_path(append_suffix(&database.path, "-wal")).or(Err(SQLITE_CANTOPEN))?;
        let shm_path = append_suffix(&database.path, "-shm");
        let index = WalIndex::open(&shm_path, &self.file.metadata().or(Err(SQLITE_IOERR_FSTAT))?)?;
        let shm = OpenFile { path: shm_path, id: index.lock_file.id };
        let [first_range, second_range] = INODE_RANGES;
        lock_inode_number(&self.file, first_range.clone(), wal.id)?;
        lock_inode_number(&self.file, second_range, shm.id)?;
        lock_inode_number(&index.lock_file, first_range, database.id)?;
        self.file_set = FileSet { database, wal_and_shm: Some([wal, shm]) }.into();
        Ok(index)
    }

    pub(super) fn close_wal_index(&mut self, delete_file: bool) {
        let wal_and_shm = Arc::make_mut(&mut self.file_set).wal_and_shm.take();
        // Both errors are harmless: the next first user resets the index, and closing the file releases its locks.
        if let Some([_, shm]) = wal_and_shm.filter(|_| delete_file) {
            let _ = fs::remove_file(shm.path);
        }
        let _ = self.file.unlock_range(INODE_RANGES[0].start..INODE_RANGES[1].end);
        self.wal_index = None;
    }
}

/// Publishes that `file` is used together with `companion`, by a read lock on the byte of `range` that its inode number
/// selects. Fails if another connection has published a different number.
fn lock_inode_number(file: &Descriptor, range: Range<i64>, companion: FileId) -> VfsResult {
    // The bytes on both sides must not be empty ranges, which mean "to the end of the file".
    let byte = range.start + 1 + (companion.inode % (range.end - range.start - 2) as u64) as i64;
    let has_conflict = || -> io::Result<bool> {
        Ok(file.find_other_lock(range.start..byte)?.or(file.find_other_lock(byte + 1..range.end)?).is_some())
    };
    if !file.try_lock_range(LockType::Read, byte..byte + 1).or(Err(SQLITE_IOERR_LOCK))? {
        return Err(SQLITE_BUSY);
    }
    if has_conflict().or(Err(SQLITE_IOERR_LOCK))? { Err(SQLITE_IOERR_VNODE) } else { Ok(()) }
}
