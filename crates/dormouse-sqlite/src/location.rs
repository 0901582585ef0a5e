//! Where a store is: a file, and a name within it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use dormouse_store::{Result, StoreError};

use crate::file_set::append_suffix;
use crate::vfs;

#[derive(Debug, Clone)]
pub(crate) struct Location {
    pub(crate) path: PathBuf,
    /// What the store's tables and indexes begin with.
    prefix: String,
}

impl Location {
    const PREFIX: &str = "dormouse_";

    pub(crate) fn parse(url: &str) -> Result<Self> {
        let after_scheme = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("sqlite"));
        // A bare path is only a path, even if it has a question mark in it.
        let (path, query) = after_scheme.map_or((url, ""), |(_, rest)| rest.split_once('?').unwrap_or((rest, "")));
        let is_plain =
            |name: &str| !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let prefix = match query.strip_prefix("store=") {
            None if query.is_empty() => Self::PREFIX.to_owned(),
            Some(name) if is_plain(name) => format!("{}{name}_", Self::PREFIX),
            _ => {
                return Err(StoreError::open(
                    url,
                    "the only option is `?store=NAME`, with a name made of a-z, 0-9 and _",
                ));
            }
        };
        if matches!(path, "" | ":memory:") {
            return Err(StoreError::open(
                format_args!("`{url}`"),
                "give a file's path, or use memory:// for a store in memory",
            ));
        }
        // An absolute path is not mistaken for one of SQLite's `file:` URIs, and outlasts a change of folder.
        let path = std::path::absolute(path).map_err(|error| StoreError::open(path, error))?;
        Ok(Self { path, prefix })
    }

    /// SQL that is written for the default store, made to name this one.
    pub(crate) fn sql(&self, sql: &str) -> String {
        sql.replace(Self::PREFIX, &self.prefix)
    }

    /// A URL that opens it.
    pub(crate) fn url(&self) -> String {
        match self.prefix[Self::PREFIX.len()..].strip_suffix('_') {
            Some(name) => format!("sqlite://{}?store={name}", self.path.display()),
            None => self.path.display().to_string(),
        }
    }

    /// When the file last changed, unless it has a log, as it does while a writer has it open and after a crash.
    pub(crate) fn at_rest_since(&self) -> Option<SystemTime> {
        let mut log = self.path.canonicalize().ok()?.into_os_string();
        log.push("-wal");
        self.path.metadata().and_then(|file| file.modified()).ok().filter(|_| !Path::new(&log).exists())
    }

    pub(crate) fn refusal(&self, cause: impl std::fmt::Display) -> StoreError {
        StoreError::open(self.path.display(), cause)
    }

    /// Returns the path beside which SQLite keeps the WAL. Unlike `canonicalize`, it works if that file is missing.
    fn resolve_links(&self) -> PathBuf {
        const MAX_LINK_COUNT: usize = 40;
        let follow = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
        std::iter::successors(Some(self.path.clone()), follow).take(MAX_LINK_COUNT).last().unwrap_or_default()
    }

    /// Names the usual mistakes, for all of which SQLite says only "unable to open database file".
    pub(crate) fn check(&self, create: bool) -> Result<()> {
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        // It is asked twice, because another process may create the store in between.
        let is_empty = || !self.path.metadata().is_ok_and(|file| file.len() > 0);
        if self.path.is_dir() {
            Err(self.refusal("it is a folder; give the path of a file in it"))
        } else if !folder.is_dir() {
            Err(self.refusal(format_args!("the folder {} does not exist; create it first", folder.display())))
        } else if is_empty() && vfs::is_wal_index_in_use(&append_suffix(&self.resolve_links(), "-shm")) && is_empty() {
            // SQLite deletes the WAL of an empty database, and this one has another process's latest commits.
            Err(self.refusal(
                "the file was deleted or renamed while a process had it open; undo that change, or stop every \
                 process that uses the store",
            ))
        } else if !create && !self.path.exists() {
            Err(self.refusal("there is no such file; check the path, or run a host to create the store"))
        } else if self.path.metadata().is_ok_and(|file| file.len() == 1) {
            // SQLite takes a file of one byte for an empty one, and would write over it.
            Err(self.refusal("the file is not a SQLite database; check the path"))
        } else {
            Ok(())
        }
    }
}
