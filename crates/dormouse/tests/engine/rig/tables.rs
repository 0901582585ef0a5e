//! The application's own tables, beside the store's.

use anyhow::Context;
use dormouse::Sql;
use dormouse::postgres::sqlx::{self, AssertSqlSafe, Connection, Executor, PgConnection, Row};
use dormouse::sqlite::rusqlite;

use super::*;

/// In the SQL that it is given, `{app}` goes before a table's name, and `{intake}` is the intake table.
#[derive(Clone)]
pub(crate) struct Tables {
    /// The database's URL or path, with no parameter of the store's.
    pub(crate) address: String,
    pub(crate) is_file: bool,
    prefix: String,
    intake: String,
}

/// The statement that adds a row to [`Tables::notes`].
pub(crate) fn note(text: &str) -> String {
    format!("INSERT INTO {{app}}notes (note) VALUES ('{text}');")
}

impl Tables {
    pub(crate) async fn new(bed: &Bed) -> Verdict<Self> {
        let intake = bed.store.instances().intake_table().context("the store has no tables")?;
        let (address, prefix, serial) = match &bed.place.server {
            Some((server, schema)) => (server.clone(), format!("{schema}."), "serial"),
            None => (bed.place.url.clone(), String::new(), "INTEGER"),
        };
        let tables = Self { address, is_file: prefix.is_empty(), prefix, intake };
        tables.run(&format!("CREATE TABLE {{app}}notes (number {serial} PRIMARY KEY, note text)")).await?;
        Ok(tables)
    }

    pub(crate) fn expand(&self, sql: &str) -> String {
        sql.replace("{app}", &self.prefix).replace("{intake}", &self.intake)
    }

    pub(crate) fn file(&self) -> Verdict<rusqlite::Connection> {
        let connection = rusqlite::Connection::open(&self.address)?;
        connection.busy_timeout(minutes(1))?;
        Ok(connection)
    }

    pub(crate) async fn server(&self) -> Verdict<PgConnection> {
        // PgBouncer rejects a client that sets this.
        let options = self.address.parse::<sqlx::postgres::PgConnectOptions>()?.extra_float_digits(None);
        Ok(PgConnection::connect_with(&options).await?)
    }

    pub(crate) async fn run(&self, sql: &str) -> Verdict {
        let sql = self.expand(sql);
        match self.is_file {
            true => self.file()?.execute_batch(&sql)?,
            false => self.server().await?.execute(AssertSqlSafe(sql)).await.map(drop)?,
        }
        Ok(())
    }

    /// The first column of a query, which must be text.
    pub(crate) async fn column(&self, sql: &str) -> Verdict<Vec<String>> {
        let sql = self.expand(sql);
        if self.is_file {
            return Ok(self.file()?.prepare(&sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?);
        }
        Ok(self.server().await?.fetch_all(AssertSqlSafe(sql)).await?.iter().map(|row| row.get(0)).collect())
    }

    pub(crate) async fn notes(&self) -> Verdict<Vec<String>> {
        self.column("SELECT note FROM {app}notes ORDER BY number").await
    }

    /// A body that runs these statements.
    pub(crate) fn sql(&self, sql: &str) -> Sql<()> {
        self.sql_then(sql, |ran| ran)
    }

    /// The same, but `then` decides its result. It may block.
    pub(crate) fn sql_then<T: dormouse::Data>(
        &self,
        sql: &str,
        then: impl Fn(Result<()>) -> Result<T> + Clone + Send + Sync + 'static,
    ) -> Sql<T> {
        let sql = self.expand(sql);
        if self.is_file {
            return Sql::sqlite(move |tx| then(tx.execute_batch(&sql).map_err(Error::from)));
        }
        Sql::postgres(move |tx| {
            let (sql, then) = (sqlx::raw_sql(AssertSqlSafe(sql.clone())), then.clone());
            Box::pin(async move {
                let ran = tx.execute(sql).await.map(drop).map_err(Error::from);
                tokio::task::block_in_place(|| then(ran))
            })
        })
    }
}
