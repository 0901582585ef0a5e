//! A database that only one test uses, and a folder for its files.

use std::fmt;
use std::sync::Mutex;

use dormouse::postgres::sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use dormouse::sqlite::rusqlite;
use dormouse::store::ManualClock;
use dormouse::{StoreOptions, minutes};
use tempfile::TempDir;

use super::*;

const SERVER: &str = "DORMOUSE_TEST_POSTGRES_URL";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Backend {
    Sqlite,
    Postgres,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Setting {
    Plain,
    /// On PostgreSQL, with a server of its own.
    OwnServer,
    /// In a process with a cap on its memory and time.
    Capped,
    /// With the whole database on a small disk.
    SmallDisk,
}

pub(crate) struct Site {
    pub(crate) backend: Backend,
    pub(crate) url: String,
    /// Where the database is, unless it is on the shared server.
    pub(crate) disk: TempDir,
    folder: TempDir,
    /// The shared server, and this test's database on it.
    shared: Option<(String, String)>,
    opened: Mutex<Vec<Store>>,
}

impl Site {
    pub(crate) async fn new(backend: Backend, setting: Setting, disk: Option<PathBuf>) -> Verdict<Self> {
        let disk = disk.filter(|_| setting == Setting::SmallDisk).map_or_else(TempDir::new, TempDir::new_in)?;
        let url = disk.path().join("store.db").display().to_string();
        let mut site = Self { backend, url, disk, folder: TempDir::new()?, shared: None, opened: Mutex::default() };
        if backend == Backend::Postgres && matches!(setting, Setting::OwnServer | Setting::SmallDisk) {
            let variables = site.server("start").await?;
            let url = variables.lines().find_map(|line| line.strip_prefix(SERVER)?.strip_prefix('='));
            site.url = url.context("the script prints the server's URL")?.into();
        } else if backend == Backend::Postgres {
            let server = std::env::var(SERVER).with_context(|| format!("{SERVER} is not set; run scripts/test"))?;
            let name = format!("test_{:016x}", fastrand::u64(..));
            PgConnection::connect(&server).await?.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await?;
            let mut url = url::Url::parse(&server)?;
            url.set_path(&name);
            (site.url, site.shared) = (url.into(), Some((server, name)));
        }
        Ok(site)
    }

    pub(crate) async fn clear(self) -> Verdict {
        self.close().await;
        match &self.shared {
            Some((server, name)) => {
                // `WITH (FORCE)` is refused while autovacuum is at work there.
                let ours = format!("pg_stat_activity WHERE datname = '{name}' AND usename = current_user");
                let mut admin = PgConnection::connect(server).await?;
                admin.execute(AssertSqlSafe(format!("SELECT pg_terminate_backend(pid, 30000) FROM {ours}"))).await?;
                admin.execute(AssertSqlSafe(format!("DROP DATABASE {name}"))).await?;
            }
            None if self.backend == Backend::Postgres => drop(self.server("stop").await?),
            None => {}
        }
        Ok(())
    }

    /// Has `scripts/postgres` act on this test's own server.
    pub(crate) async fn server(&self, action: &str) -> Verdict<String> {
        let mut script = Command::new(in_repository("scripts/postgres"));
        script.arg(action).arg(self.disk.path());
        exits(0, script).await
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) async fn open(&self) -> Verdict<Store> {
        Ok(self.open_with(StoreOptions::default()).await?)
    }

    pub(crate) async fn open_on(&self, clock: &ManualClock) -> Result<Store, StoreError> {
        let mut options = StoreOptions::default();
        (options.clock, options.machine) = (Some(clock.clone().into()), "test".into());
        self.open_with(options).await
    }

    async fn open_with(&self, options: StoreOptions) -> Result<Store, StoreError> {
        let store = dormouse::open_with(&self.url, options).await?;
        self.opened.lock().expect("no push panics").push(store.clone());
        Ok(store)
    }

    /// Closes every store that it has opened.
    pub(crate) async fn close(&self) {
        let opened = std::mem::take(&mut *self.opened.lock().expect("no push panics"));
        for store in opened {
            store.close().await;
        }
    }

    /// Makes a command run in this folder and on this store.
    pub(crate) fn here(&self, mut command: Command) -> Command {
        command.current_dir(self.folder.path()).env("DORMOUSE_STORE", &self.url);
        command
    }

    pub(crate) fn dormouse(&self, words: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(words.split_whitespace());
        self.here(command)
    }

    /// What the names of the store's tables begin with.
    pub(crate) fn prefix(&self) -> &'static str {
        if self.backend == Backend::Sqlite { "dormouse_" } else { "dormouse." }
    }

    fn file(&self) -> Verdict<rusqlite::Connection> {
        let connection = rusqlite::Connection::open(&self.url)?;
        connection.busy_timeout(minutes(1))?;
        Ok(connection)
    }

    pub(crate) async fn run(&self, sql: &str) -> Verdict {
        match self.backend {
            Backend::Sqlite => self.file()?.execute_batch(sql)?,
            Backend::Postgres => _ = PgConnection::connect(&self.url).await?.execute(AssertSqlSafe(sql)).await?,
        }
        Ok(())
    }

    /// The first column of a query, which must be text.
    pub(crate) async fn column(&self, sql: &str) -> Verdict<Vec<String>> {
        if self.backend == Backend::Sqlite {
            return Ok(self.file()?.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?);
        }
        let rows = PgConnection::connect(&self.url).await?.fetch_all(AssertSqlSafe(sql)).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}
