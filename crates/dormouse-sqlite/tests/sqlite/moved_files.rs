//! Files that are deleted, renamed or replaced while a store has them open.

use std::fmt::Debug;
use std::fs;

use dormouse_sqlite::SqliteBackend;
use dormouse_store::backend::{Backend, Changes};
use dormouse_store::conformance::Verdict;
use dormouse_store::{Result, Store, StoreError};

use crate::file::{File, ids, open, order, start};

tests! { "moved_files":
    a_deleted_renamed_or_replaced_file_stops_acknowledgements,
    a_file_that_is_deleted_during_a_transaction_fails_its_commit,
    a_repeated_request_is_not_acknowledged_from_a_deleted_file,
    writes_resume_when_a_renamed_directory_is_restored,
    #[cfg(unix)]
    a_deleted_or_redirected_symbolic_link_stops_acknowledgements,
    #[cfg(unix)]
    a_symbolic_link_in_place_of_a_moved_database_stops_acknowledgements,
    closing_does_not_touch_the_store_that_now_has_the_path,
    #[cfg(unix)]
    acknowledged_commits_survive_the_deletion_of_the_wal,
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    a_renamed_database_keeps_its_commits_and_its_replacement_gets_none,
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    a_store_does_not_open_while_another_connection_has_its_former_files,
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    a_rejected_open_leaves_the_wal_of_a_renamed_database_unchanged,
}

const SUFFIXES: [&str; 3] = ["", "-wal", "-shm"];

#[track_caller]
fn assert_file_error(result: Result<impl Debug>, expected_text: &str) {
    let is_expected = matches!(&result, Err(StoreError::Storage(cause)) if cause.to_string().contains(expected_text));
    assert!(is_expected, "expected `{expected_text}` in {result:?}");
}

async fn open_store_with_one_instance() -> Verdict<(File, Store)> {
    let file = File::new()?;
    let store = file.open().await?;
    start(&store, "before").await?;
    Ok((file, store))
}

async fn a_deleted_renamed_or_replaced_file_stops_acknowledgements() -> Verdict {
    for suffix in SUFFIXES {
        for change in ["deleted", "renamed", "replaced"] {
            let (file, store) = open_store_with_one_instance().await?;
            let (path, other_path) = (file.url() + suffix, file.folder().join("other"));
            match change {
                "deleted" => fs::remove_file(&path)?,
                "renamed" => fs::rename(&path, other_path)?,
                _ => fs::copy(&path, &other_path).and_then(|_| fs::rename(other_path, &path))?,
            }
            let cause = if change == "replaced" { "replaced" } else { "deleted or renamed" };
            for id in ["first", "second"] {
                assert_file_error(start(&store, id).await, &format!("store.db{suffix} was {cause}"));
            }
            assert_file_error(store.backup(file.folder().join("backup.db")).await, cause);
        }
    }
    Ok(())
}

async fn a_file_that_is_deleted_during_a_transaction_fails_its_commit() -> Verdict {
    for suffix in SUFFIXES {
        let file = File::new()?;
        let backend = SqliteBackend::open(&file.url(), true)?;
        let transaction = backend.begin().await?;
        fs::remove_file(file.url() + suffix)?;
        assert_file_error(transaction.commit(Changes::default()).await, "was deleted");
    }
    Ok(())
}

async fn a_repeated_request_is_not_acknowledged_from_a_deleted_file() -> Verdict {
    let (file, store) = open_store_with_one_instance().await?;
    let request = order(&store, "repeated");
    store.instances().create(request.clone()).await?;
    fs::remove_dir_all(file.folder())?;
    assert_file_error(store.instances().create(request).await, "was deleted");
    Ok(())
}

#[cfg(unix)]
async fn a_deleted_or_redirected_symbolic_link_stops_acknowledgements() -> Verdict {
    let (file, other, link) = (File::new()?, File::new()?, File::new()?);
    for target in [&file, &other] {
        target.open().await?.close().await;
    }
    std::os::unix::fs::symlink(file.path(), link.path())?;
    let store = link.open().await?;
    start(&store, "before").await?;
    fs::remove_file(link.path())?;
    assert_file_error(start(&store, "rejected").await, "was deleted or renamed");
    std::os::unix::fs::symlink(other.path(), link.path())?;
    assert_file_error(start(&store, "rejected").await, "was replaced");
    store.close().await;
    assert_eq!(ids(&file.open().await?).await?, ["before"]);
    Ok(())
}

#[cfg(unix)]
async fn a_symbolic_link_in_place_of_a_moved_database_stops_acknowledgements() -> Verdict {
    let ((file, store), moved) = (open_store_with_one_instance().await?, File::new()?);
    fs::rename(file.path(), moved.path())?;
    std::os::unix::fs::symlink(moved.path(), file.path())?;
    assert_file_error(start(&store, "rejected").await, "was replaced");
    store.close().await;
    assert_eq!(ids(&file.open().await?).await?, ["before"]);
    Ok(())
}

async fn writes_resume_when_a_renamed_directory_is_restored() -> Verdict {
    let ((file, store), other) = (open_store_with_one_instance().await?, File::new()?);
    fs::rename(file.folder(), other.path())?;
    assert_file_error(start(&store, "rejected").await, "was deleted or renamed");
    fs::rename(other.path(), file.folder())?;
    start(&store, "after").await?;
    store.close().await;
    assert_eq!(ids(&file.open().await?).await?, ["before", "after"]);
    Ok(())
}

async fn closing_does_not_touch_the_store_that_now_has_the_path() -> Verdict {
    let ((file, old_store), other) = (open_store_with_one_instance().await?, File::new()?);
    fs::rename(file.folder(), other.path())?;
    fs::create_dir(file.folder())?;
    let new_store = file.open().await?;
    start(&new_store, "first").await?;
    old_store.close().await;
    start(&new_store, "second").await?;
    assert_eq!(ids(&file.open().await?).await?, ["first", "second"]);
    assert_eq!(ids(&open(&(other.url() + "/store.db")).await?).await?, ["before"]);
    Ok(())
}

#[cfg(unix)]
async fn acknowledged_commits_survive_the_deletion_of_the_wal() -> Verdict {
    for suffixes in [&["-wal"][..], &["-shm"], &["-wal", "-shm"]] {
        let (file, store) = open_store_with_one_instance().await?;
        suffixes.iter().try_for_each(|suffix| fs::remove_file(file.url() + suffix))?;
        store.close().await;
        assert_eq!(ids(&file.open().await?).await?, ["before"], "{suffixes:?}");
    }

    // The first rejected write already checkpoints, so the process may be killed after it.
    let ((file, store), copy) = (open_store_with_one_instance().await?, File::new()?);
    fs::remove_file(file.url() + "-wal")?;
    assert_file_error(start(&store, "rejected").await, "was deleted");
    fs::copy(file.path(), copy.path())?;
    assert_eq!(ids(&copy.open().await?).await?, ["before"]);
    Ok(())
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
async fn a_renamed_database_keeps_its_commits_and_its_replacement_gets_none() -> Verdict {
    let ((file, store), renamed, backup) = (open_store_with_one_instance().await?, File::new()?, File::new()?);
    store.backup(backup.path()).await?;
    start(&store, "after the backup").await?;
    fs::rename(file.path(), renamed.path())?;
    fs::rename(backup.path(), file.path())?;
    store.close().await;
    assert_eq!(ids(&renamed.open().await?).await?, ["before", "after the backup"]);
    assert_eq!(ids(&file.open().await?).await?, ["before"]);
    Ok(())
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
async fn a_store_does_not_open_while_another_connection_has_its_former_files() -> Verdict {
    for suffixes in [&[""][..], &["-wal"], &["-shm"], &["-wal", "-shm"]] {
        let (file, store) = open_store_with_one_instance().await?;
        suffixes.iter().try_for_each(|suffix| fs::remove_file(file.url() + suffix))?;
        let message = file.open().await.expect_err("the store must not open").to_string();
        assert!(message.contains("stop every process that uses the store"), "{suffixes:?}: {message}");
        store.close().await;
        let expected_ids: &[&str] = if suffixes == [""] { &[] } else { &["before"] };
        assert_eq!(ids(&file.open().await?).await?, expected_ids, "{suffixes:?}");
    }
    Ok(())
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
async fn a_rejected_open_leaves_the_wal_of_a_renamed_database_unchanged() -> Verdict {
    let (file, store) = open_store_with_one_instance().await?;
    let (other_path, wal) = (file.folder().join("other"), fs::read(file.url() + "-wal")?);
    fs::rename(file.path(), &other_path)?;
    let link = File::new()?;
    std::os::unix::fs::symlink(file.path(), link.path())?;
    for opened in [&file, &link] {
        let message = opened.open().await.expect_err("the store must not open").to_string();
        assert!(message.contains("undo that change") && !file.path().exists(), "{message}");
    }
    assert_eq!(fs::read(file.url() + "-wal")?, wal);
    fs::rename(other_path, file.path())?;
    start(&store, "after").await?;
    assert_eq!(ids(&file.open().await?).await?, ["before", "after"]);
    Ok(())
}
