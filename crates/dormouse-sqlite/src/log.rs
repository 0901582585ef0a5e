//! Keeps the write-ahead log cheap: it is given its usual size ahead of time, and is not folded into the file too often.

use std::fs::File;
use std::io::{self, Write};

use rusqlite::Connection;

/// A process that has made this many commits is likely to make many more.
const RESERVE_AT_COMMIT: u64 = 32;
const PAGE: [u8; 4096] = [0; 4096];
/// A checkpoint holds up every writer, so it is kept short.
const USUAL_PAGES: u32 = 1000;
/// But commits that scatter over an index fill that many at once, with pages that the next ones will change again. So
/// the usual limit holds only for one commit in [`CHECKPOINT_PERIOD`], and this one for the rest.
const MOST_PAGES: u32 = 8000;
const CHECKPOINT_PERIOD: u64 = 48;
/// Room for the usual pages with their headers, and for a period of small commits.
const BYTES: u64 = 1280 * PAGE.len() as u64;

/// Prepares for a connection's commit with this number. It must have the write lock.
pub(crate) fn tend(writer: &Connection, commit: u64) -> rusqlite::Result<()> {
    if commit == RESERVE_AT_COMMIT {
        // It only saves time, and a full disk is reported by the commit that meets it.
        let _ = reserve(writer);
    }
    match commit % CHECKPOINT_PERIOD {
        0 => writer.pragma_update(None, "wal_autocheckpoint", USUAL_PAGES),
        1 => writer.pragma_update(None, "wal_autocheckpoint", MOST_PAGES),
        _ => Ok(()),
    }
}

/// A commit that makes the log longer must sync the file system's journal too, which about doubles its time. SQLite
/// deletes the log at the last close, so each run would pay that for its first several hundred commits.
///
/// This appends zeros, which SQLite reads as the end of the log. Under the write lock nobody else is writing or
/// truncating it. SQLite keeps no file lock on the log, so closing it here frees none.
fn reserve(writer: &Connection) -> io::Result<()> {
    let mut log = File::options().append(true).open(format!("{}-wal", writer.path().unwrap_or_default()))?;
    let missing = BYTES.saturating_sub(log.metadata()?.len()) / PAGE.len() as u64;
    (0..missing).try_for_each(|_| log.write_all(&PAGE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_log_stops_growing_and_is_recovered_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let writer = Connection::open(path("a")).unwrap();
        writer.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE t (n); BEGIN IMMEDIATE").unwrap();
        reserve(&writer).unwrap();
        writer.execute_batch("INSERT INTO t VALUES (0); COMMIT").unwrap();
        let reserved = path("a-wal").metadata().unwrap().len();
        (1..100).for_each(|number| assert_eq!(writer.execute("INSERT INTO t VALUES (?1)", [number]), Ok(1)));
        assert_eq!(path("a-wal").metadata().unwrap().len(), reserved);

        // These are the files as a crash would leave them.
        for suffix in ["", "-wal"] {
            std::fs::copy(path(&format!("a{suffix}")), path(&format!("b{suffix}"))).unwrap();
        }
        let count = Connection::open(path("b")).unwrap().query_row("SELECT count(*) FROM t", [], |row| row.get(0));
        assert_eq!(count, Ok(100));
    }

    #[test]
    fn the_log_stays_small_under_small_commits_and_bounded_under_large_ones() {
        let folder = tempfile::tempdir().unwrap();
        let writer = Connection::open(folder.path().join("a")).unwrap();
        writer.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE t (n)").unwrap();
        let pages_after = |commits: u64, pages: u32| {
            for commit in 0..commits {
                writer.execute_batch("BEGIN IMMEDIATE; DELETE FROM t").unwrap();
                tend(&writer, commit).unwrap();
                writer.execute("INSERT INTO t VALUES (randomblob(?1))", [pages * 4000]).unwrap();
                writer.execute_batch("COMMIT").unwrap();
            }
            folder.path().join("a-wal").metadata().unwrap().len() / PAGE.len() as u64
        };
        assert!(pages_after(3000, 1) <= 1280);
        assert!((8000..8600).contains(&pages_after(60, 400)));
    }
}
