//! A store that only one test uses.

use std::fmt;
use std::path::Path;

use anyhow::Context;
use dormouse::postgres::{PostgresBackend, sqlx};
use dormouse::sqlite::SqliteBackend;
use dormouse::store::MemoryBackend;
use dormouse::store::backend::Backend;
use sqlx::{Connection, Executor};
use tempfile::TempDir;
use url::Url;

use super::Verdict;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Memory,
    Sqlite,
    Postgres,
    PgBouncer,
}

impl Kind {
    /// The variable that names its server.
    pub(crate) fn variable(self) -> Option<&'static str> {
        match self {
            Self::Memory | Self::Sqlite => None,
            Self::Postgres => Some("DORMOUSE_TEST_POSTGRES_URL"),
            Self::PgBouncer => Some("DORMOUSE_TEST_PGBOUNCER_URL"),
        }
    }

    pub(crate) fn needs_server(self) -> bool {
        self.variable().is_some()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub(crate) struct Place {
    pub(crate) kind: Kind,
    /// How another process opens the store, unless it is in memory.
    pub(crate) url: String,
    folder: TempDir,
    memory: MemoryBackend,
    /// The server's own URL, and the store's schema in it.
    pub(super) server: Option<(String, String)>,
}

impl Place {
    pub(super) fn new(kind: Kind) -> Verdict<Self> {
        let folder = TempDir::new()?;
        let (mut url, mut server) = (folder.path().join("store.db").display().to_string(), None);
        if let Some(variable) = kind.variable() {
            let base = std::env::var(variable).with_context(|| format!("{variable} is not set; run scripts/test"))?;
            let schema = format!("test_{:016x}", fastrand::u64(..));
            url = Url::parse_with_params(&base, [("schema", &schema)])?.into();
            server = Some((base, schema));
        }
        Ok(Self { kind, url, folder, memory: MemoryBackend::new(), server })
    }

    /// A folder for the test's own files.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) async fn connect(&self) -> Verdict<Box<dyn Backend>> {
        Ok(match self.kind {
            Kind::Memory => Box::new(self.memory.clone()),
            Kind::Sqlite => Box::new(SqliteBackend::open(&self.url, true)?),
            Kind::Postgres | Kind::PgBouncer => Box::new(PostgresBackend::open(&self.url, true).await?),
        })
    }

    pub(super) async fn destroy(self) -> Verdict {
        if let Some((server, schema)) = self.server {
            let drop = sqlx::AssertSqlSafe(format!("DROP SCHEMA IF EXISTS {schema} CASCADE"));
            let options = server.parse::<sqlx::postgres::PgConnectOptions>()?.extra_float_digits(None);
            sqlx::PgConnection::connect_with(&options).await?.execute(drop).await?;
        }
        Ok(())
    }
}
