//! A snapshot of a file that is in use. It is written beside its place, and moved there once it is whole.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use dormouse_store::{BoxError, Result, StoreError};
use rusqlite::backup::{Backup, StepResult};

use crate::connection::{connect, translate};
use crate::file_set::append_suffix;
use crate::location::Location;

pub(crate) fn write(source: &Location, path: &Path) -> Result<()> {
    let refusal = |cause| StoreError::NotCopied(format!("cannot back up to {}: {cause}", path.display()));
    std::path::absolute(path).map_err(BoxError::from).and_then(|path| place(source, &path)).map_err(refusal)
}

fn check_free(path: &Path) -> Result<(), BoxError> {
    // SQLite would apply a log that it finds there to the new file.
    let names = ["", "-wal", "-journal"].map(|suffix| append_suffix(path, suffix));
    match names.iter().find(|name| name.symlink_metadata().is_ok()) {
        Some(taken) => Err(format!("{} exists; give the path of a new file", taken.display()).into()),
        None => Ok(()),
    }
}

fn place(source: &Location, path: &Path) -> Result<(), BoxError> {
    check_free(path)?;
    let mut partial = source.clone();
    partial.path = append_suffix(path, ".partial");
    let file = File::options().create(true).truncate(false).write(true).open(&partial.path)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => BoxError::from("another backup to that path is under way"),
        TryLockError::Error(error) => error.into(),
    })?;
    // The lock's last holder may have moved this very file into place.
    check_free(path)?;
    let placed = fill(source, &partial, &file).and_then(|()| {
        check_free(path)?;
        Ok(fs::rename(&partial.path, path)?)
    });
    if placed.is_err() {
        let _ = fs::remove_file(&partial.path);
    }
    placed?;
    #[cfg(unix)]
    File::open(path.parent().unwrap_or(path))?.sync_all()?;
    Ok(())
}

fn fill(source: &Location, partial: &Location, file: &File) -> Result<(), BoxError> {
    // SQLite throws away the journal or log of an empty file, so nothing of an attempt that was cut off is left.
    file.set_len(0)?;
    file.set_permissions(source.path.metadata()?.permissions())?;
    let (from, mut to) = (connect(source, false).map_err(translate)?, connect(partial, false).map_err(translate)?);
    // One step is one read transaction, which holds up no writer. Several would start again at every commit.
    if Backup::new(&from, &mut to).and_then(|backup| backup.step(-1)).map_err(translate)? != StepResult::Done {
        return Err("another process keeps the file locked; try again".into());
    }
    let verdict: String = to.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(translate)?;
    if verdict != "ok" {
        return Err(format!("the snapshot is damaged, and the store may be too: {verdict}").into());
    }
    to.close().map_err(|(_, error)| translate(error))?;
    Ok(file.sync_all()?)
}
