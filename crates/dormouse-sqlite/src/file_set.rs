//! Detects that a database's open files were deleted, renamed or replaced, by comparing inodes with their paths.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use dormouse_store::{Result, StoreError};

/// Identifies a file. An inode number is not reused while the file is open.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FileId {
    device: u64,
    pub(crate) inode: u64,
}

impl From<&Metadata> for FileId {
    #[cfg(unix)]
    fn from(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { device: metadata.dev(), inode: metadata.ino() }
    }

    /// Windows does not allow a file that SQLite has open to be deleted or renamed.
    #[cfg(not(unix))]
    fn from(_: &Metadata) -> Self {
        Self::default()
    }
}

impl FileId {
    /// Asks for no timestamp. Since Linux 6.13, reading one makes the next write update the inode, and so makes each
    /// commit's sync wait for the file system's journal.
    #[cfg(target_os = "linux")]
    fn read(path: &Path, follows_link: bool) -> io::Result<Self> {
        use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
        let flags = if follows_link { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        match statx(CWD, path, flags, StatxFlags::INO) {
            Ok(status) => {
                Ok(Self { device: makedev(status.stx_dev_major, status.stx_dev_minor), inode: status.stx_ino })
            }
            Err(rustix::io::Errno::NOSYS) => Self::read_metadata(path, follows_link),
            Err(error) => Err(error.into()),
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn read(path: &Path, follows_link: bool) -> io::Result<Self> {
        Self::read_metadata(path, follows_link)
    }

    fn read_metadata(path: &Path, follows_link: bool) -> io::Result<Self> {
        Ok(Self::from(&if follows_link { fs::metadata(path) } else { fs::symlink_metadata(path) }?))
    }
}

/// An open file, and the path at which other processes expect it.
#[derive(Debug, Clone)]
pub(crate) struct OpenFile {
    pub(crate) path: PathBuf,
    pub(crate) id: FileId,
}

impl OpenFile {
    /// The file that is at `path` now.
    pub(crate) fn from_path(path: PathBuf) -> io::Result<Self> {
        Ok(Self { id: FileId::read(&path, true)?, path })
    }

    pub(crate) fn check_path(&self) -> Result<()> {
        self.compare_with_path(true)
    }

    fn compare_with_path(&self, follows_link: bool) -> Result<()> {
        let cause = match FileId::read(&self.path, follows_link) {
            Ok(id) if id == self.id => return Ok(()),
            Ok(_) => "was replaced while the store was open".to_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                "was deleted or renamed while the store was open".to_owned()
            }
            Err(error) => format!("is no longer accessible ({error})"),
        };
        Err(StoreError::storage(format!(
            "{} {cause}, so a write could be lost; undo that change, or stop every process that uses the store and \
             start them again",
            self.path.display()
        )))
    }
}

/// The files that one connection has open.
#[derive(Debug, Clone)]
pub(crate) struct FileSet {
    pub(crate) database: OpenFile,
    /// The `-wal` and `-shm` files, in WAL mode.
    pub(crate) wal_and_shm: Option<[OpenFile; 2]>,
}

impl FileSet {
    /// The files that are at the paths of the database at `path` now.
    pub(crate) fn from_path(path: &Path, has_wal: bool) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let get_file = |suffix| OpenFile::from_path(append_suffix(&path, suffix));
        let wal_and_shm = if has_wal { Some([get_file("-wal")?, get_file("-shm")?]) } else { None };
        Ok(Self { database: get_file("")?, wal_and_shm })
    }

    /// Fails unless every file is still at its path. It costs one `stat` for each.
    pub(crate) fn check_paths(&self) -> Result<()> {
        // A link that has replaced the database would lead other processes to a WAL beside its target.
        self.database.compare_with_path(false)?;
        self.wal_and_shm.iter().flatten().try_for_each(OpenFile::check_path)
    }

    /// Whether the open WAL still holds the latest commits, although a file has left its path. If not, another process
    /// may have committed through another WAL or index, and a checkpoint could overwrite its pages.
    pub(crate) fn is_wal_current(&self) -> bool {
        let Some([wal, shm]) = &self.wal_and_shm else { return false };
        match fs::metadata(&wal.path) {
            Ok(metadata) if FileId::from(&metadata) == wal.id => shm.check_path().is_ok(),
            Ok(metadata) => metadata.len() == 0,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }
}

pub(crate) fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
