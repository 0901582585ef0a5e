//! A second SQLite library in this process: the operating system's, as Python's `sqlite3` module would load it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::LazyLock;
use std::{io, ptr};

use libloading::Library;

type RowCallback = unsafe extern "C" fn(*mut c_void, c_int, *mut *mut c_char, *mut *mut c_char) -> c_int;
type Open = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> c_int;
type Exec = unsafe extern "C" fn(*mut c_void, *const c_char, RowCallback, *mut c_void, *mut *mut c_char) -> c_int;
type Close = unsafe extern "C" fn(*mut c_void) -> c_int;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: SQLite has no initialization routine with preconditions.
    unsafe { Library::new("libsqlite3.so.0") }.expect("libsqlite3.so.0 is installed")
});

/// # Safety
///
/// `F` must be the type of the function `name`.
unsafe fn get_function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller gives the type, and the library is never unloaded.
    *unsafe { LIBRARY.get::<F>(name) }.expect("the library has the function")
}

pub(crate) struct SystemConnection(*mut c_void);

// SAFETY: a connection may move between threads, and this type is not `Sync`.
unsafe impl Send for SystemConnection {}

impl SystemConnection {
    pub(crate) fn open(path: &str) -> io::Result<Self> {
        let (path, mut connection) = (CString::new(path).expect("the path has no NUL"), Self(ptr::null_mut()));
        // SAFETY: the type is that of sqlite3.h, and both pointers are valid.
        match unsafe { get_function::<Open>("sqlite3_open")(path.as_ptr(), &raw mut connection.0) } {
            0 => connection.query_value("PRAGMA busy_timeout = 60000").map(|_| connection),
            code => Err(io::Error::other(format!("sqlite3_open returned {code}"))),
        }
    }

    /// Runs `sql`, and returns the first column of the last row, or an empty string. No value may be NULL.
    /// `SQLITE_BUSY` is reported as `WouldBlock`.
    pub(crate) fn query_value(&self, sql: &str) -> io::Result<String> {
        unsafe extern "C" fn store_value(
            output: *mut c_void,
            _: c_int,
            values: *mut *mut c_char,
            _: *mut *mut c_char,
        ) -> c_int {
            // SAFETY: `output` is the string below, and the first value is a C string.
            unsafe { *output.cast::<String>() = CStr::from_ptr(*values).to_string_lossy().into_owned() };
            0
        }
        let (text, mut value) = (CString::new(sql).expect("the SQL has no NUL"), String::new());
        // SAFETY: the type is that of sqlite3.h, the connection is open, and `value` outlives the call.
        let code = unsafe {
            get_function::<Exec>("sqlite3_exec")(
                self.0,
                text.as_ptr(),
                store_value,
                (&raw mut value).cast(),
                ptr::null_mut(),
            )
        };
        match code {
            0 => Ok(value),
            rusqlite::ffi::SQLITE_BUSY => Err(io::ErrorKind::WouldBlock.into()),
            _ => Err(io::Error::other(format!("`{sql}` returned {code}"))),
        }
    }
}

impl Drop for SystemConnection {
    fn drop(&mut self) {
        // SAFETY: the type is that of sqlite3.h, and the connection is not used again.
        unsafe { get_function::<Close>("sqlite3_close")(self.0) };
    }
}
