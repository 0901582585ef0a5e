//! Opening a file: the usual mistakes, the schema's version, and sharing the file.

use std::fs;

use dormouse_store::conformance::Verdict;
use dormouse_store::{Registry, Result, Store, StoreError, StoreOptions, Update};

use crate::file::{File, begin, ids, names_in, open, register, start};

tests! { "opening":
    a_file_that_is_not_a_database_is_refused_and_left_as_it_was,
    a_database_with_no_store_is_not_changed_by_one_who_only_opens,
    a_missing_file_or_folder_is_named_and_nothing_is_made,
    a_malformed_url_says_what_is_allowed,
    #[cfg(unix)]
    a_read_only_file_or_folder_is_refused_and_left_as_it_was,
    a_newer_schema_is_used_only_if_it_allows_this_code,
    a_migration_that_fails_leaves_nothing_behind,
    racing_migrations_make_one_store,
    named_stores_share_a_file_with_each_other_and_an_applications_tables,
    a_path_and_a_url_reach_the_same_store_through_a_registry,
    a_closed_store_is_one_file_in_wal_mode,
}

#[track_caller]
fn assert_cannot_open(opened: Result<Store>, parts: &[&str]) {
    let error = opened.expect_err("it should not open");
    let message = error.to_string();
    assert!(matches!(error, StoreError::Open { .. }) && parts.iter().all(|part| message.contains(part)), "{message}");
}

async fn a_file_that_is_not_a_database_is_refused_and_left_as_it_was() -> Verdict {
    for contents in ["x".to_owned(), "id,total\n".to_owned(), "17,99.50\n".repeat(2000)] {
        let file = File::new()?;
        fs::write(file.path(), &contents)?;
        for opened in [file.open().await, file.open_existing().await] {
            assert_cannot_open(opened, &["store.db", "not a SQLite database"]);
        }
        assert_eq!((fs::read_to_string(file.path())?, names_in(file.folder())?), (contents, vec!["store.db".into()]));
    }
    Ok(())
}

async fn a_database_with_no_store_is_not_changed_by_one_who_only_opens() -> Verdict {
    let file = File::new()?;
    file.sql()?.execute_batch("CREATE TABLE orders (id TEXT)")?;
    let before = fs::read(file.path())?;
    assert_cannot_open(file.open_existing().await, &["store.db", "not a Dormouse store"]);
    assert!(fs::read(file.path())? == before, "the file has changed");
    Ok(())
}

async fn a_missing_file_or_folder_is_named_and_nothing_is_made() -> Verdict {
    let file = File::new()?;
    let folder = file.folder().display();
    assert_cannot_open(file.open_existing().await, &["store.db", "no such file"]);
    assert_cannot_open(open(&format!("{folder}/absent/store.db")).await, &["absent does not exist"]);
    assert_cannot_open(open(&folder.to_string()).await, &["it is a folder"]);
    assert_eq!(names_in(file.folder())?, [""; 0]);
    Ok(())
}

async fn a_malformed_url_says_what_is_allowed() -> Verdict {
    let file = File::new()?;
    for query in ["store=", "store=Big", "store=a;b", "mode=ro"] {
        assert_cannot_open(open(&format!("sqlite://{}?{query}", file.url())).await, &["?store=NAME"]);
    }
    for url in ["", ":memory:", "sqlite://"] {
        assert_cannot_open(open(url).await, &["memory://"]);
    }
    assert_eq!(names_in(file.folder())?, [""; 0]);
    Ok(())
}

#[cfg(unix)]
async fn a_read_only_file_or_folder_is_refused_and_left_as_it_was() -> Verdict {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;
    use std::path::Path;

    use crate::roles::Player;

    const NOBODY: u32 = 65_534;
    let set_mode = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode));
    // Permissions do not bind root, so root has another user open the file, from a copy that this user may run.
    let (programs, mut program) = (File::new()?, std::env::current_exe()?);
    let is_root = programs.folder().metadata()?.uid() == 0;
    if is_root {
        // A file that this process had open for writing could be inherited by another test's child, and not run.
        assert!(std::process::Command::new("cp").arg(program).arg(programs.path()).status()?.success());
        program = programs.path();
        set_mode(programs.folder(), 0o755)?;
        set_mode(&program, 0o755)?;
    }
    let try_to_start = |file: &File| {
        Player::start_with(&program, "starter", &file.url(), |command| {
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
        })?
        .line()
    };

    for (file_mode, folder_mode) in [(Some(0o444), 0o777), (Some(0o666), 0o555), (Some(0), 0o777), (None, 0o555)] {
        let file = File::new()?;
        if let Some(mode) = file_mode {
            file.open().await?.close().await;
            set_mode(&file.path(), mode)?;
        }
        let before = names_in(file.folder())?;
        set_mode(file.folder(), folder_mode)?;
        let refusal = try_to_start(&file)?;
        set_mode(file.folder(), 0o777)?;
        assert!(refusal.contains("store.db") && refusal.contains("write access"), "{refusal}");
        assert_eq!(names_in(file.folder())?, before);

        if file_mode.is_some() {
            set_mode(&file.path(), 0o666)?;
        }
        assert_eq!(try_to_start(&file)?, "done");
    }
    Ok(())
}

async fn a_newer_schema_is_used_only_if_it_allows_this_code() -> Verdict {
    let file = File::new()?;
    file.open().await?.close().await;
    let compatible = "ALTER TABLE dormouse_instances ADD COLUMN extra TEXT; UPDATE dormouse_schema SET version = 90";
    file.sql()?.execute_batch(compatible)?;
    start(&file.open().await?, "a").await?;
    assert_eq!(file.number("SELECT version FROM dormouse_schema")?, 90);

    file.sql()?.execute_batch("UPDATE dormouse_schema SET oldest_code = 80")?;
    for opened in [file.open().await, file.open_existing().await] {
        assert!(matches!(opened, Err(StoreError::SchemaTooNew { found: 90, needs: 80, .. })), "{opened:?}");
    }
    Ok(())
}

async fn a_migration_that_fails_leaves_nothing_behind() -> Verdict {
    let file = File::new()?;
    file.sql()?.execute_batch("CREATE TABLE dormouse_entries (mine TEXT)")?;
    assert_cannot_open(file.open().await, &["dormouse_entries"]);
    assert_eq!(file.number("SELECT count(*) FROM sqlite_schema")?, 1);
    Ok(())
}

async fn racing_migrations_make_one_store() -> Verdict {
    for round in 0..10 {
        let (file, mut racers) = (File::new()?, tokio::task::JoinSet::new());
        if round % 2 == 1 {
            file.sql()?.execute_batch("CREATE TABLE orders (id TEXT)")?;
        }
        for n in 0..8 {
            let url = file.url();
            racers.spawn(async move { start(&open(&url).await?, &n.to_string()).await });
        }
        racers.join_all().await.into_iter().collect::<Result<()>>()?;
        assert_eq!(ids(&file.open().await?).await?.len(), 8);
        assert_eq!(file.number("SELECT count(*) FROM dormouse_schema")?, 1);
    }
    Ok(())
}

async fn named_stores_share_a_file_with_each_other_and_an_applications_tables() -> Verdict {
    let file = File::new()?;
    let application = file.sql()?;
    application.execute_batch(
        "CREATE TABLE instances (id TEXT); INSERT INTO instances VALUES ('mine'); PRAGMA user_version = 7",
    )?;
    let mut stores = Vec::new();
    for query in ["", "?store=eu", "?store=dormouse_instances"] {
        let store = open(&format!("sqlite://{}{query}", file.url())).await?;
        let owner = register(&store).await?;
        begin(&store, &owner, "shared id", Update::default()).await?;
        start(&store, &format!("own{query}")).await?;
        stores.push((store, owner, query));
    }
    application.execute_batch("INSERT INTO instances VALUES ('also mine')")?;
    for (store, _, query) in &stores {
        assert_eq!(ids(store).await?, ["shared id".to_owned(), format!("own{query}")]);
        assert_eq!(store.query().hosts().await?.len(), 1);
        store.control().delete("shared id".into()).await?;
    }
    assert_eq!((file.number("SELECT count(*) FROM instances")?, file.number("PRAGMA user_version")?), (2, 7));
    Ok(())
}

async fn a_path_and_a_url_reach_the_same_store_through_a_registry() -> Verdict {
    let file = File::new()?;
    start(&file.open().await?, "a").await?;
    let registry = Registry::new().with("sqlite", async |url, options| dormouse_sqlite::open(&url, options).await);
    for url in [file.url(), format!("sqlite://{}", file.url()), format!("SQLite://{}", file.url())] {
        assert_eq!(ids(&registry.open(&url, StoreOptions::default()).await?).await?, ["a"]);
    }
    let unknown = registry.open("mysql://ann:secret@db/orders", StoreOptions::default()).await;
    assert!(unknown.as_ref().is_err_and(|error| !error.to_string().contains("secret")), "{unknown:?}");
    assert_cannot_open(unknown, &["mysql://", "memory://, sqlite://"]);
    Ok(())
}

async fn a_closed_store_is_one_file_in_wal_mode() -> Verdict {
    let file = File::new()?;
    let store = file.open().await?;
    start(&store, "a").await?;
    assert_eq!(ids(&store).await?, ["a"]);
    store.close().await;
    assert_eq!(names_in(file.folder())?, ["store.db"]);
    assert_eq!(file.sql()?.query_row("PRAGMA journal_mode", [], |row| row.get::<_, String>(0))?, "wal");
    Ok(())
}
