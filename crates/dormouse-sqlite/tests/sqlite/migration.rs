//! Migrating the store that 0.1.0 wrote, and processes that a migration excludes.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dormouse_sqlite::SqliteBackend;
use dormouse_store::backend::migration::get_lease_key_range;
use dormouse_store::backend::{Backend, Changes, Seal, Transfer};
use dormouse_store::conformance::Verdict;
use dormouse_store::{OwnerId, Payload, Result, Save, Store, StoreError, StoreOptions, Timestamp, Update, Work};

use crate::file::{File, begin, ids, register, start};

tests! { "migration":
    a_live_lease_blocks_migration_until_its_process_is_dead,
    a_lease_that_expired_during_a_transaction_step_blocks_migration,
    a_connection_of_0_1_0_finds_a_permanent_seal_after_migration,
    a_sealed_store_stays_sealed_after_migration,
    an_unresolvable_application_view_does_not_prevent_migration,
    without_migrate_a_format_1_store_is_readable_and_unchanged,
    an_open_store_rejects_commits_after_a_migration_that_excludes_it,
}

const SCHEMA_VERSION: &str = "SELECT version FROM dormouse_schema";
/// What 0.1.0 runs in every commit. A row makes the commit fail with `seal_notice` as its error.
const SEAL_QUERY_OF_0_1_0: &str = "SELECT seal_mark, seal_notice FROM dormouse_schema WHERE seal_mark IS NOT NULL";

fn copy_format_1_fixture() -> Verdict<File> {
    let file = File::new()?;
    fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../dormouse-cli/tests/faults/stored/releases/0.1.0.sqlite"),
        file.path(),
    )?;
    Ok(file)
}

async fn open_without_migrating(file: &File) -> Result<Store> {
    let mut options = StoreOptions::default();
    (options.create, options.migrate) = (false, false);
    dormouse_sqlite::open(&file.url(), options).await
}

/// Copies a lease of one hour into `file`, from a store in which a host can register.
async fn insert_live_lease(file: &File) -> Verdict<OwnerId> {
    let source = File::new()?;
    let store = source.open().await?;
    let (owner, range, connection) = (register(&store).await?, get_lease_key_range(), file.sql()?);
    connection.execute("ATTACH ?1 AS source", [source.url()])?;
    let copy = "INSERT INTO main.dormouse_entries SELECT * FROM source.dormouse_entries WHERE key >= ?1 AND key < ?2";
    assert_eq!(connection.execute(copy, [&range.start[..], &range.end[..]])?, 1);
    Ok(owner.id())
}

async fn a_live_lease_blocks_migration_until_its_process_is_dead() -> Verdict {
    let file = copy_format_1_fixture()?;
    let owner = insert_live_lease(&file).await?;
    let owners_directory = file.folder().join("store.db-owners");
    fs::create_dir(&owners_directory)?;
    let liveness_file = fs::File::create(owners_directory.join(owner.to_string()))?;
    liveness_file.lock()?;
    let opened = file.open().await;
    assert!(matches!(opened, Err(StoreError::MigrationBlocked { .. })), "{opened:?}");
    assert_eq!(file.number(SCHEMA_VERSION)?, 1);

    liveness_file.unlock()?;
    start(&file.open().await?, "after migration").await?;
    assert_eq!(file.number(SCHEMA_VERSION)?, 2);
    Ok(())
}

async fn a_lease_that_expired_during_a_transaction_step_blocks_migration() -> Verdict {
    let file = copy_format_1_fixture()?;
    let now = Timestamp::from(SystemTime::now());
    // The fixture's own leases have expired, and have no liveness files.
    let owners_directory = file.folder().join("store.db-owners");
    fs::create_dir(&owners_directory)?;
    let stall_times = [Timestamp::from_micros(0), now + Duration::from_secs(3600)];
    fs::write(owners_directory.join("stall"), stall_times.map(|time| time.as_micros().to_be_bytes()).as_flattened())?;
    let opened = file.open().await;
    assert!(matches!(opened, Err(StoreError::MigrationBlocked { .. })), "{opened:?}");

    fs::remove_dir_all(owners_directory)?;
    file.open().await?;
    Ok(())
}

async fn a_connection_of_0_1_0_finds_a_permanent_seal_after_migration() -> Verdict {
    let file = copy_format_1_fixture()?;
    let connection = file.sql()?;
    let mut seal_query = connection.prepare(SEAL_QUERY_OF_0_1_0)?;
    assert!(!seal_query.exists([])?);

    let store = file.open().await?;
    let unseal = connection.execute("UPDATE dormouse_schema SET seal_mark = NULL, seal_notice = NULL", []);
    let reseal = connection.execute("UPDATE dormouse_schema SET seal_mark = 'copy', seal_notice = 'copied'", []);
    assert!(unseal.is_err() && reseal.is_err());
    let message: String = seal_query.query_row([], |row| row.get(1))?;
    assert!(message.contains("upgrade this program to 0.2.0"), "{message}");

    assert_eq!(store.seal_notice().await?, None);
    assert_eq!(connection.execute("INSERT INTO dormouse_intake (instance, workflow) VALUES ('a', 'order')", [])?, 1);
    Ok(())
}

async fn a_sealed_store_stays_sealed_after_migration() -> Verdict {
    let file = copy_format_1_fixture()?;
    let create_trigger = include_str!("../../sql/seal_intake.sql").replace("{notice}", "copied");
    file.sql()?.execute_batch("UPDATE dormouse_schema SET seal_mark = 'copy', seal_notice = 'copied'")?;
    file.sql()?.execute_batch(&create_trigger)?;
    let expected = Some("copied".to_owned());
    assert_eq!(open_without_migrating(&file).await?.seal_notice().await?, expected);

    let store = file.open_existing().await?;
    assert_eq!((file.number(SCHEMA_VERSION)?, store.seal_notice().await?), (2, expected));
    let write = store.instances().set_retention(Some(Duration::from_secs(77))).await;
    assert!(matches!(&write, Err(StoreError::Sealed(message)) if message == "copied"), "{write:?}");
    assert!(file.sql()?.execute("INSERT INTO dormouse_intake (instance) VALUES ('a')", []).is_err());
    Ok(())
}

async fn an_unresolvable_application_view_does_not_prevent_migration() -> Verdict {
    let file = copy_format_1_fixture()?;
    file.sql()?.execute_batch("CREATE VIEW totals AS SELECT application_function(total) FROM dropped_table")?;
    start(&file.open().await?, "after migration").await?;
    Ok(())
}

async fn without_migrate_a_format_1_store_is_readable_and_unchanged() -> Verdict {
    let file = copy_format_1_fixture()?;
    let (original_bytes, backup) = (fs::read(file.path())?, File::new()?);
    let store = open_without_migrating(&file).await?;
    let instance_ids = ids(&store).await?;
    assert_eq!(instance_ids.len() as i64, file.number("SELECT count(*) FROM dormouse_instances")?);
    store.query().describe(instance_ids[0].as_str().into()).await?;
    store.query().hosts().await?;
    store.backup(&backup.path()).await?;
    assert_eq!(backup.number(SCHEMA_VERSION)?, 1);
    let write = store.instances().set_retention(Some(Duration::from_secs(77))).await;
    assert!(matches!(write, Err(StoreError::SchemaTooOld { found: 1, known: 2 })), "{write:?}");
    store.close().await;
    assert!(fs::read(file.path())? == original_bytes, "the file has changed");

    // The same handle can write once another process has migrated.
    let store = open_without_migrating(&file).await?;
    file.open().await?;
    assert_eq!(store.seal_notice().await?, None);
    start(&store, "after migration").await?;
    Ok(())
}

async fn an_open_store_rejects_commits_after_a_migration_that_excludes_it() -> Verdict {
    let file = File::new()?;
    let (store, backend) = (file.open().await?, SqliteBackend::open(&file.url(), false)?);
    file.sql()?.execute_batch("UPDATE dormouse_schema SET version = 4")?;
    let owner = register(&store).await?;
    let save = Save::new(begin(&store, &owner, "compatible", Update::default()).await?, Update::default());
    let body = dormouse_sqlite::body(|transaction| {
        transaction
            .execute_batch("CREATE TABLE payments (id)")
            .map(|()| Payload::null())
            .map_err(|error| Box::new(error) as _)
    });
    let work = Work::new(vec![body], Duration::from_secs(60));

    file.sql()?.execute_batch("UPDATE dormouse_schema SET oldest_code = 3")?;
    let seal = Seal { mark: "copy".into(), notice: "copied".into() };
    for result in [
        start(&store, "excluded").await,
        store.instances().transact(save, work, Arc::new(|_, _| ())).await.map(drop),
        backend.begin().await?.commit(Changes::default()).await,
        backend.replace_seal(None, Some(&seal)).await.map(drop),
        backend.write_sealed(&seal, Changes::default(), Vec::new()).await.map(drop),
    ] {
        assert!(matches!(result, Err(StoreError::SchemaTooNew { found: 4, needs: 3, known: 2 })), "{result:?}");
    }
    assert_eq!(ids(&store).await?, ["compatible"]);
    assert_eq!(file.number("SELECT count(*) FROM sqlite_schema WHERE name = 'payments'")?, 0);
    Ok(())
}
