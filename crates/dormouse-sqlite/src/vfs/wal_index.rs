//! One connection's view of the `-shm` file. See "WAL-mode File Format" in SQLite's documentation.

use std::fs::{Metadata, Permissions};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::{io, ptr};

use memmap2::{MmapOptions, MmapRaw};
use rusqlite::ffi::{
    SQLITE_BUSY, SQLITE_CANTOPEN, SQLITE_IOERR_SHMLOCK, SQLITE_IOERR_SHMMAP, SQLITE_IOERR_SHMOPEN,
    SQLITE_IOERR_SHMSIZE, SQLITE_READONLY_CANTINIT,
};

use super::VfsResult;
use super::descriptor::{Access, Descriptor, has_ofd_locks};
use super::system_calls::LockType;

/// The offset of the first of the WAL's eight locks.
const FIRST_LOCK_BYTE: i64 = 120;
/// Every connection that uses the index has a read lock here.
const IN_USE_BYTE: Range<i64> = 128..129;
const BLOCK_SIZE: u64 = 4096;

pub(super) struct WalIndex {
    regions: Vec<MmapRaw>,
    mapped_file: Descriptor,
    pub(super) lock_file: Descriptor,
    is_attached: bool,
}

/// Whether any connection uses the index at `path`.
pub(crate) fn is_wal_index_in_use(path: &Path) -> bool {
    let open = || Descriptor::open(path, Access { is_writable: false, is_mapped: false }, None);
    has_ofd_locks() && open().and_then(|file| file.find_other_lock(IN_USE_BYTE)).is_ok_and(|lock| lock.is_some())
}

impl WalIndex {
    /// Opens or creates the file, with the permissions and owner of `database`, or else opens it for reading.
    pub(super) fn open(path: &Path, database: &Metadata) -> VfsResult<Self> {
        let mode = database.mode() & 0o777;
        let lock_file = Descriptor::open(path, Access { is_writable: true, is_mapped: false }, Some(mode))
            .or_else(|_| Descriptor::open(path, Access { is_writable: false, is_mapped: false }, None))
            .or(Err(SQLITE_CANTOPEN))?;
        let access = Access { is_writable: lock_file.is_writable, is_mapped: true };
        let mapped_file = Descriptor::open(path, access, None).ok().filter(|file| file.id == lock_file.id);
        let metadata = lock_file.metadata().or(Err(SQLITE_IOERR_SHMOPEN))?;
        // Neither the umask nor a run as root may lock the database's other users out. Only the owner can succeed.
        if metadata.len() == 0 {
            let _ = lock_file.set_permissions(Permissions::from_mode(mode));
        }
        if metadata.uid() == 0 {
            let _ = fchown(&*lock_file, Some(database.uid()), Some(database.gid()));
        }
        Ok(Self {
            regions: Vec::new(),
            mapped_file: mapped_file.ok_or(SQLITE_CANTOPEN)?,
            lock_file,
            is_attached: false,
        })
    }

    /// Registers this connection as a user of the index. The first user discards the contents, which a crash may have
    /// left inconsistent, so that SQLite rebuilds them from the WAL.
    pub(super) fn attach(&mut self) -> VfsResult {
        if self.is_attached {
            return Ok(());
        }
        match self.lock_file.find_other_lock(IN_USE_BYTE).or(Err(SQLITE_IOERR_SHMLOCK))? {
            None if !self.lock_file.is_writable => return Err(SQLITE_READONLY_CANTINIT),
            None => {
                self.lock_range(LockType::Write, IN_USE_BYTE)?;
                self.lock_file.set_len(0).or(Err(SQLITE_IOERR_SHMOPEN))?;
            }
            Some(LockType::Write) => return Err(SQLITE_BUSY),
            Some(LockType::Read) => {}
        }
        self.lock_range(LockType::Read, IN_USE_BYTE)?;
        self.is_attached = true;
        Ok(())
    }

    pub(super) fn has_other_users(&self) -> bool {
        !matches!(self.lock_file.find_other_lock(IN_USE_BYTE), Ok(None))
    }

    /// The address of region `index`, or null if the file is too short and `may_extend` is false. The address is valid
    /// until `self` is dropped.
    pub(super) fn map_region(&mut self, index: usize, size: usize, may_extend: bool) -> VfsResult<*mut u8> {
        if index >= self.regions.len() {
            let length = self.mapped_file.metadata().or(Err(SQLITE_IOERR_SHMSIZE))?.len();
            let required_length = ((index + 1) * size) as u64;
            if length < required_length && !may_extend {
                return Ok(ptr::null_mut());
            }
            // Writing to each block allocates it, so a full disk is an error here and not a SIGBUS later.
            for block in length / BLOCK_SIZE..required_length / BLOCK_SIZE {
                self.mapped_file.write_all_at(&[0], (block + 1) * BLOCK_SIZE - 1).or(Err(SQLITE_IOERR_SHMSIZE))?;
            }
            while index >= self.regions.len() {
                self.regions.push(self.map_bytes(self.regions.len() * size, size).or(Err(SQLITE_IOERR_SHMMAP))?);
            }
        }
        Ok(self.regions[index].as_mut_ptr())
    }

    fn map_bytes(&self, offset: usize, length: usize) -> io::Result<MmapRaw> {
        let (mut options, file) = (MmapOptions::new(), &self.mapped_file);
        options.offset(offset as u64).len(length);
        if file.is_writable { options.map_raw(&**file) } else { options.map_raw_read_only(&**file) }
    }

    /// Takes the WAL locks numbered `locks`, or with no `lock_type` releases them.
    pub(super) fn set_locks(&self, lock_type: Option<LockType>, locks: Range<i64>) -> VfsResult {
        let range = FIRST_LOCK_BYTE + locks.start..FIRST_LOCK_BYTE + locks.end;
        match lock_type {
            // SQLite tries write locks that a read-only connection cannot have, and continues without them.
            Some(LockType::Write) if !self.lock_file.is_writable => Err(SQLITE_BUSY),
            Some(lock_type) => self.lock_range(lock_type, range),
            None => self.lock_file.unlock_range(range).or(Err(SQLITE_IOERR_SHMLOCK)),
        }
    }

    fn lock_range(&self, lock_type: LockType, range: Range<i64>) -> VfsResult {
        let is_locked = self.lock_file.try_lock_range(lock_type, range).or(Err(SQLITE_IOERR_SHMLOCK))?;
        is_locked.then_some(()).ok_or(SQLITE_BUSY)
    }
}
