//! Shows whether an owner's process lives, by a lock on a file that the operating system frees when it dies.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use dormouse_store::OwnerId;

/// The folder beside the database that holds one file for each owner.
pub(crate) struct Liveness(PathBuf);

/// Keeps an owner's file locked.
pub(crate) struct Alive {
    _file: File,
}

impl Liveness {
    pub(crate) fn beside(database: &Path) -> io::Result<Self> {
        // Every process must find the same folder, whichever link it reached the database through.
        let mut folder = database.canonicalize()?.into_os_string();
        folder.push("-owners");
        Ok(Self(folder.into()))
    }

    fn path(&self, owner: OwnerId) -> PathBuf {
        self.file(&owner.to_string())
    }

    /// The path of another file that the hosts on a database share.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Must be called before the owner is registered, or it could be taken for dead.
    pub(crate) fn mark(&self, owner: OwnerId) -> io::Result<Alive> {
        fs::create_dir_all(&self.0)?;
        let file = File::create(self.path(owner))?;
        file.lock()?;
        Ok(Alive { _file: file })
    }

    /// With no file there is no proof, as in a copy of the database, and the owner's lease decides.
    pub(crate) fn is_dead(&self, owner: OwnerId) -> bool {
        File::open(self.path(owner)).is_ok_and(|file| file.try_lock_shared().is_ok())
    }

    /// Removes the file of an owner that is no longer registered.
    pub(crate) fn forget(&self, owner: OwnerId) {
        // Another process may have been first.
        let _ = fs::remove_file(self.path(owner));
    }
}
