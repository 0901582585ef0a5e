//! File locks, when other code in the store's process opens and closes the same files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, io, thread};

use dormouse_sqlite::SqliteBackend;
use dormouse_store::Store;
use dormouse_store::backend::Backend;
use dormouse_store::conformance::Verdict;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::file::{File, names_in, start};
use crate::roles::Player;
use crate::system_sqlite::SystemConnection;

tests! { "locks":
    no_commit_is_lost_after_the_process_opens_and_closes_the_files,
    two_sqlite_libraries_in_one_process_write_concurrently,
    a_connection_opened_before_the_store_writes_concurrently,
    a_write_transaction_excludes_every_kind_of_connection,
    closing_a_store_keeps_the_locks_of_another_library,
    closing_a_store_keeps_the_wal_of_a_library_that_lost_its_database_lock,
    an_application_connection_keeps_its_locks_when_the_files_are_closed,
    reopening_a_store_does_not_accumulate_descriptors,
    a_forked_child_does_not_keep_the_locks_of_its_killed_parent,
}

const COUNT_INSTANCES: &str = "SELECT count(*) FROM dormouse_instances";
const INSERT_PAYMENT: &str = "INSERT INTO payments VALUES (randomblob(9000))";

/// Releases every POSIX lock that this process has on the store's files.
fn open_and_close_files(file: &File) -> io::Result<()> {
    ["", "-wal", "-shm"].iter().try_for_each(|suffix| fs::File::open(file.url() + suffix).map(drop))
}

/// Another process reads and closes the database, and deletes the WAL if it finds no lock.
fn run_outside_query(url: &str) -> io::Result<()> {
    assert_eq!(Player::start("outside query", url)?.line()?, "done");
    Ok(())
}

/// A connection with POSIX locks, as one is that the application opened before the store.
fn connect_with_posix_locks(file: &File) -> rusqlite::Result<Connection> {
    Connection::open_with_flags_and_vfs(file.path(), OpenFlags::default(), c"unix")
}

fn is_write_locked(connection: &Connection) -> rusqlite::Result<bool> {
    connection.busy_timeout(Duration::ZERO)?;
    match connection.execute_batch("BEGIN IMMEDIATE; ROLLBACK") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(true),
        result => result.map(|()| false),
    }
}

async fn no_commit_is_lost_after_the_process_opens_and_closes_the_files() -> Verdict {
    let file = File::new()?;
    let store = file.open().await?;
    for index in 0..100 {
        if index == 50 {
            open_and_close_files(&file)?;
            run_outside_query(&file.url())?;
        }
        start(&store, &index.to_string()).await?;
    }
    assert_eq!(SystemConnection::open(&file.url())?.query_value(COUNT_INSTANCES)?, "100");
    Ok(())
}

async fn two_sqlite_libraries_in_one_process_write_concurrently() -> Verdict {
    let file = create_application_database()?;
    let (store, connection) = (file.open().await?, SystemConnection::open(&file.url())?);
    // The system's library may predate the fix of the WAL-reset bug, which is in its checkpoints.
    let version = connection.query_value("SELECT sqlite_version()")?;
    if version.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>()?.as_slice() < &[3, 51, 3] {
        connection.query_value("PRAGMA wal_autocheckpoint = 0")?;
    }
    check_concurrent_writes(&file, store, move || connection.query_value(INSERT_PAYMENT).map(drop)).await
}

async fn a_connection_opened_before_the_store_writes_concurrently() -> Verdict {
    let file = create_application_database()?;
    let connection = file.sql()?;
    connection.busy_timeout(Duration::from_secs(60))?;
    connection.execute_batch("SELECT count(*) FROM payments")?;
    let insert = move || connection.execute_batch(INSERT_PAYMENT).map_err(io::Error::other);
    check_concurrent_writes(&file, file.open().await?, insert).await
}

fn create_application_database() -> Verdict<File> {
    let file = File::new()?;
    file.sql()?.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE payments (data BLOB)")?;
    Ok(file)
}

/// Writes through `store`, `insert_payment` and a new connection at once, while other stores and processes open and
/// close the database.
async fn check_concurrent_writes(
    file: &File,
    store: Store,
    insert_payment: impl Fn() -> io::Result<()> + Send + 'static,
) -> Verdict {
    const WRITE_COUNT: usize = 300;
    let (connection, is_finished) = (file.sql()?, Arc::new(AtomicBool::new(false)));
    connection.busy_timeout(Duration::from_secs(60))?;
    let writers = [
        thread::spawn(move || (0..WRITE_COUNT).try_for_each(|_| insert_payment())),
        thread::spawn(move || {
            (0..WRITE_COUNT).try_for_each(|_| connection.execute_batch(INSERT_PAYMENT)).map_err(io::Error::other)
        }),
    ];
    let (url, should_stop) = (file.url(), is_finished.clone());
    let outside_reader = thread::spawn(move || {
        while !should_stop.load(Relaxed) {
            run_outside_query(&url)?;
        }
        io::Result::Ok(())
    });
    for index in 0..WRITE_COUNT {
        start(&store, &index.to_string()).await?;
        if index % 20 == 0 {
            file.open_existing().await?.close().await;
            fs::File::open(file.path())?;
        }
    }
    for writer in writers {
        writer.join().expect("the thread does not panic")?;
    }
    is_finished.store(true, Relaxed);
    outside_reader.join().expect("the thread does not panic")?;
    store.close().await;

    let connection = SystemConnection::open(&file.url())?;
    assert_eq!(connection.query_value("PRAGMA integrity_check")?, "ok");
    assert_eq!(connection.query_value(COUNT_INSTANCES)?, WRITE_COUNT.to_string());
    assert_eq!(connection.query_value("SELECT count(*) FROM payments")?, (2 * WRITE_COUNT).to_string());
    Ok(())
}

async fn a_write_transaction_excludes_every_kind_of_connection() -> Verdict {
    let file = File::new()?;
    let backend = SqliteBackend::open(&file.url(), true)?;
    let transaction = backend.begin().await?;
    open_and_close_files(&file)?;
    assert!(is_write_locked(&file.sql()?)? && is_write_locked(&connect_with_posix_locks(&file)?)?);
    let begin = || SystemConnection::open(&file.url())?.query_value("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE");
    assert!(begin().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
    drop(transaction);
    begin()?;
    Ok(())
}

async fn closing_a_store_keeps_the_locks_of_another_library() -> Verdict {
    let file = File::new()?;
    let store = file.open().await?;
    let connection = SystemConnection::open(&file.url())?;
    connection.query_value("BEGIN IMMEDIATE; CREATE TABLE payments (id)")?;
    store.close().await;
    assert!(is_write_locked(&Connection::open_with_flags_and_vfs(file.path(), OpenFlags::default(), c"dormouse")?)?);
    connection.query_value("COMMIT")?;
    run_outside_query(&file.url())?;
    assert!(fs::exists(file.url() + "-wal")?);
    Ok(())
}

async fn closing_a_store_keeps_the_wal_of_a_library_that_lost_its_database_lock() -> Verdict {
    let file = File::new()?;
    let store = file.open().await?;
    let connection = SystemConnection::open(&file.url())?;
    connection.query_value(COUNT_INSTANCES)?;
    fs::File::open(file.path())?;
    store.close().await;
    assert!(fs::exists(file.url() + "-wal")?);
    Ok(())
}

async fn an_application_connection_keeps_its_locks_when_the_files_are_closed() -> Verdict {
    let file = File::new()?;
    let (_store, connection) = (file.open().await?, file.sql()?);
    connection.execute_batch("BEGIN IMMEDIATE")?;
    open_and_close_files(&file)?;
    let begin = SystemConnection::open(&file.url())?.query_value("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE");
    assert!(begin.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
    Ok(())
}

async fn reopening_a_store_does_not_accumulate_descriptors() -> Verdict {
    let file = File::new()?;
    let directory = file.folder().canonicalize()?;
    let count_descriptors = || {
        let targets = fs::read_dir("/proc/self/fd")?.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        io::Result::Ok(targets.filter(|target| target.starts_with(&directory)).count())
    };
    let backend = SqliteBackend::open(&file.url(), true)?;
    drop(SqliteBackend::open(&file.url(), false)?);
    let expected_count = count_descriptors()?;
    for _ in 0..20 {
        drop(SqliteBackend::open(&file.url(), false)?);
    }
    assert_eq!(count_descriptors()?, expected_count);
    drop(backend);
    assert_eq!((count_descriptors()?, names_in(file.folder())?), (0, vec!["store.db".to_owned()]));
    Ok(())
}

/// Forks a child that does not call `exec`, and that exits when its standard input is closed.
#[expect(unsafe_code, reason = "the standard library has no `fork`")]
pub(crate) fn fork_idle_child() {
    // SAFETY: the child makes only async-signal-safe calls, with a valid buffer.
    unsafe {
        let process_id = libc::fork();
        if process_id == 0 {
            libc::close(libc::STDOUT_FILENO);
            libc::read(libc::STDIN_FILENO, [0u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
        assert!(process_id > 0, "fork failed");
    }
}

async fn a_forked_child_does_not_keep_the_locks_of_its_killed_parent() -> Verdict {
    let file = File::new()?;
    // The child lives until `_input` is dropped.
    let (input_reader, _input) = io::pipe()?;
    let mut parent = Player::start_with(&std::env::current_exe()?, "forking writer", &file.url(), |command| {
        command.stdin(input_reader);
    })?;
    assert_eq!(parent.line()?, "ready");
    assert!(is_write_locked(&file.sql()?)?);
    parent.kill()?;
    assert!(!is_write_locked(&file.sql()?)?);
    Ok(())
}
