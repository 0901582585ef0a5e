//! The C interface of the VFS. It only converts arguments and results.
//!
//! SQLite's contract for `sqlite3_vfs` and `sqlite3_io_methods` is the precondition of every callback: each pointer is
//! valid for its documented length, and a file's methods are called only between `xOpen` and `xClose`, one at a time.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use rusqlite::Connection;
use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use super::VfsResult;
use super::database_file::DatabaseFile;
use super::descriptor;
use super::system_calls::LockType;
use crate::file_set::FileSet;

/// A file control that writes to an `Option<Arc<FileSet>>`. SQLite's own opcodes are small numbers.
const GET_FILE_SET: c_int = 0x446f_726d;
const SECTOR_SIZE: c_int = 4096;

/// Registers the VFS once, and returns its name, or `None` if the kernel has no OFD locks.
///
/// If SQLite's own VFS is the default, a second one replaces it. That one differs only for a database that a store has
/// open, so that the application's connections to it cannot lose their locks either.
pub(crate) fn register_vfs() -> Option<&'static CStr> {
    const NAME: &CStr = c"dormouse";
    static IS_REGISTERED: OnceLock<bool> = OnceLock::new();
    // SAFETY: `sqlite3_vfs_find` returns null or a static VFS, which is only read. The registered copies are leaked, so
    // they outlive every connection. The unix VFS's other methods do not depend on the VFS that they are passed. The
    // fork handlers are valid for the life of the process, and the child's makes only async-signal-safe calls.
    let register = || unsafe {
        let unix_vfs = ffi::sqlite3_vfs_find(c"unix".as_ptr());
        if unix_vfs.is_null() || !descriptor::has_ofd_locks() {
            return false;
        }
        let register_copy = |name: &'static CStr, open: OpenMethod, is_default: bool| {
            let mut vfs = *unix_vfs;
            (vfs.zName, vfs.xOpen, vfs.pAppData) = (name.as_ptr(), Some(open), unix_vfs.cast());
            vfs.szOsFile = vfs.szOsFile.max(size_of::<FileHandle>() as c_int);
            ffi::sqlite3_vfs_register(Box::leak(Box::new(vfs)), is_default.into()) == ffi::SQLITE_OK
        };
        libc::pthread_atfork(
            Some(descriptor::lock_pool_before_fork),
            Some(descriptor::unlock_pool_in_parent),
            Some(descriptor::clear_pool_in_child),
        );
        if ffi::sqlite3_vfs_find(ptr::null()) == unix_vfs {
            register_copy(c"dormouse-default", open_file::<true>, true);
        }
        register_copy(NAME, open_file::<false>, false)
    };
    IS_REGISTERED.get_or_init(register).then_some(NAME)
}

/// The files that `connection` has open, or `None` if it uses another VFS.
pub(crate) fn get_file_set(connection: &Connection) -> Option<Arc<FileSet>> {
    let mut file_set: Option<Arc<FileSet>> = None;
    // SAFETY: the handle is open and not used by another thread while `connection` is borrowed. Only `control_file`
    // knows the opcode, and it expects this type.
    unsafe { ffi::sqlite3_file_control(connection.handle(), ptr::null(), GET_FILE_SET, (&raw mut file_set).cast()) };
    file_set
}

/// What this VFS keeps in the memory that SQLite allocates for a file.
#[repr(C)]
struct FileHandle {
    base: sqlite3_file,
    /// From `Box::into_raw`.
    database: *mut DatabaseFile,
}

type OpenMethod = unsafe extern "C" fn(*mut sqlite3_vfs, *const c_char, *mut sqlite3_file, c_int, *mut c_int) -> c_int;

/// Opens a main database as a [`DatabaseFile`], and passes any other file to the unix VFS. With `ONLY_STORES`, it also
/// passes on a database that is not open as a `DatabaseFile` already.
unsafe extern "C" fn open_file<const ONLY_STORES: bool>(
    vfs: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    output_flags: *mut c_int,
) -> c_int {
    // SAFETY: `name` is null or a C string, `file` has `szOsFile` aligned bytes, `output_flags` is null or valid, and
    // `register_vfs` set `pAppData` to the unix VFS.
    unsafe {
        let is_database = flags & ffi::SQLITE_OPEN_MAIN_DB != 0 && !name.is_null();
        let path = is_database.then(|| Path::new(OsStr::from_bytes(CStr::from_ptr(name).to_bytes())));
        let Some(path) = path.filter(|path| !ONLY_STORES || descriptor::is_in_use(path)) else {
            let unix_vfs = (*vfs).pAppData.cast::<sqlite3_vfs>();
            return (*unix_vfs)
                .xOpen
                .map_or(ffi::SQLITE_CANTOPEN, |open| open(unix_vfs, name, file, flags, output_flags));
        };
        // SQLite calls `xClose` after a failure unless this is null.
        (*file).pMethods = ptr::null();
        to_result_code(DatabaseFile::open(path, flags).map(|database| {
            let read_only_flags =
                flags & !(ffi::SQLITE_OPEN_READWRITE | ffi::SQLITE_OPEN_CREATE) | ffi::SQLITE_OPEN_READONLY;
            if !output_flags.is_null() {
                output_flags.write(if database.file.is_writable { flags } else { read_only_flags });
            }
            let (base, database) = (sqlite3_file { pMethods: &METHODS }, Box::into_raw(Box::new(database)));
            file.cast::<FileHandle>().write(FileHandle { base, database });
        }))
    }
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close_file),
    xRead: Some(read_file),
    xWrite: Some(write_file),
    xTruncate: Some(truncate_file),
    xSync: Some(sync_file),
    xFileSize: Some(get_file_size),
    xLock: Some(lock_file),
    xUnlock: Some(unlock_file),
    xCheckReservedLock: Some(check_reserved_lock),
    xFileControl: Some(control_file),
    xSectorSize: Some(get_sector_size),
    xDeviceCharacteristics: Some(get_device_characteristics),
    xShmMap: Some(map_shm),
    xShmLock: Some(lock_shm),
    xShmBarrier: Some(order_shm_accesses),
    xShmUnmap: Some(unmap_shm),
    xFetch: None,
    xUnfetch: None,
};

fn to_result_code(result: VfsResult) -> c_int {
    result.err().unwrap_or(ffi::SQLITE_OK)
}

/// # Safety
///
/// `file` must be open with [`METHODS`], and the reference must not outlive the callback.
unsafe fn get_database<'a>(file: *mut sqlite3_file) -> &'a mut DatabaseFile {
    // SAFETY: `open_file` wrote the handle, and no other callback for this file is running.
    unsafe { &mut *(*file.cast::<FileHandle>()).database }
}

unsafe extern "C" fn close_file(file: *mut sqlite3_file) -> c_int {
    // SAFETY: the pointer came from `Box::into_raw`, and SQLite closes a file once.
    drop(unsafe { Box::from_raw((*file.cast::<FileHandle>()).database) });
    ffi::SQLITE_OK
}

unsafe extern "C" fn read_file(file: *mut sqlite3_file, buffer: *mut c_void, length: c_int, offset: i64) -> c_int {
    // SAFETY: `buffer` has `length` writable bytes, which are initialized here before they are borrowed.
    let (database, buffer) = unsafe {
        buffer.cast::<u8>().write_bytes(0, length as usize);
        (get_database(file), slice::from_raw_parts_mut(buffer.cast(), length as usize))
    };
    to_result_code(database.read_at(buffer, offset as u64))
}

unsafe extern "C" fn write_file(file: *mut sqlite3_file, buffer: *const c_void, length: c_int, offset: i64) -> c_int {
    // SAFETY: `buffer` has `length` readable bytes.
    let (database, buffer) = unsafe { (get_database(file), slice::from_raw_parts(buffer.cast(), length as usize)) };
    to_result_code(database.write_at(buffer, offset as u64))
}

unsafe extern "C" fn truncate_file(file: *mut sqlite3_file, length: i64) -> c_int {
    // SAFETY: `file` is open.
    to_result_code(unsafe { get_database(file) }.file.set_len(length as u64).or(Err(ffi::SQLITE_IOERR_TRUNCATE)))
}

unsafe extern "C" fn sync_file(file: *mut sqlite3_file, _flags: c_int) -> c_int {
    // SAFETY: `file` is open.
    to_result_code(unsafe { get_database(file) }.file.sync_all().or(Err(ffi::SQLITE_IOERR_FSYNC)))
}

unsafe extern "C" fn get_file_size(file: *mut sqlite3_file, size: *mut i64) -> c_int {
    // SAFETY: `file` is open, and `size` is writable.
    unsafe {
        let metadata = get_database(file).file.metadata().or(Err(ffi::SQLITE_IOERR_FSTAT));
        to_result_code(metadata.map(|metadata| size.write(metadata.len() as i64)))
    }
}

unsafe extern "C" fn lock_file(file: *mut sqlite3_file, level: c_int) -> c_int {
    // SAFETY: `file` is open.
    to_result_code(unsafe { get_database(file) }.raise_lock(level))
}

unsafe extern "C" fn unlock_file(file: *mut sqlite3_file, level: c_int) -> c_int {
    // SAFETY: `file` is open.
    to_result_code(unsafe { get_database(file) }.lower_lock(level))
}

unsafe extern "C" fn check_reserved_lock(file: *mut sqlite3_file, output: *mut c_int) -> c_int {
    // SAFETY: `file` is open, and `output` is writable.
    unsafe { to_result_code(get_database(file).is_reserved().map(|is_reserved| output.write(is_reserved.into()))) }
}

unsafe extern "C" fn control_file(file: *mut sqlite3_file, opcode: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: `file` is open, and `argument` points to the type that the opcode specifies.
    unsafe {
        let file_set = &get_database(file).file_set;
        match opcode {
            GET_FILE_SET => *argument.cast::<Option<Arc<FileSet>>>() = Some(file_set.clone()),
            ffi::SQLITE_FCNTL_HAS_MOVED => {
                argument.cast::<c_int>().write(file_set.database.check_path().is_err().into())
            }
            _ => return ffi::SQLITE_NOTFOUND,
        }
    }
    ffi::SQLITE_OK
}

extern "C" fn get_sector_size(_: *mut sqlite3_file) -> c_int {
    SECTOR_SIZE
}

/// The same as the unix VFS's defaults.
extern "C" fn get_device_characteristics(_: *mut sqlite3_file) -> c_int {
    ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE | ffi::SQLITE_IOCAP_SUBPAGE_READ
}

unsafe extern "C" fn map_shm(
    file: *mut sqlite3_file,
    region: c_int,
    size: c_int,
    may_extend: c_int,
    address: *mut *mut c_void,
) -> c_int {
    // SAFETY: `file` is open, and `address` is writable. SQLite does not use a region after `xShmUnmap`.
    unsafe {
        address.write(ptr::null_mut());
        to_result_code(get_database(file).attach_wal_index().and_then(|index| {
            address.write(index.map_region(region as usize, size as usize, may_extend != 0)?.cast());
            if index.lock_file.is_writable { Ok(()) } else { Err(ffi::SQLITE_READONLY) }
        }))
    }
}

unsafe extern "C" fn lock_shm(file: *mut sqlite3_file, first: c_int, count: c_int, flags: c_int) -> c_int {
    let lock_type = if flags & ffi::SQLITE_SHM_SHARED != 0 { LockType::Read } else { LockType::Write };
    let lock_type = (flags & ffi::SQLITE_SHM_LOCK != 0).then_some(lock_type);
    // SAFETY: `file` is open.
    let index = unsafe { get_database(file) }.get_wal_index().ok_or(ffi::SQLITE_IOERR_SHMLOCK);
    to_result_code(index.and_then(|index| index.set_locks(lock_type, first.into()..(first + count).into())))
}

extern "C" fn order_shm_accesses(_: *mut sqlite3_file) {
    fence(Ordering::SeqCst);
}

unsafe extern "C" fn unmap_shm(file: *mut sqlite3_file, delete_file: c_int) -> c_int {
    // SAFETY: `file` is open.
    unsafe { get_database(file) }.close_wal_index(delete_file != 0);
    ffi::SQLITE_OK
}
