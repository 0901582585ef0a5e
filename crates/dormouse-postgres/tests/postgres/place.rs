//! A schema that only one test uses.

use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection};
use url::Url;

pub(crate) const POSTGRES: &str = "DORMOUSE_TEST_POSTGRES_URL";
pub(crate) const PGBOUNCER: &str = "DORMOUSE_TEST_PGBOUNCER_URL";

#[derive(Clone)]
pub(crate) struct Place {
    /// It has none of the store's own parameters.
    pub(crate) server: Url,
    pub(crate) schema: String,
}

impl Place {
    pub(crate) fn new() -> Self {
        Self::on(POSTGRES)
    }

    /// A place on the server that a variable names.
    pub(crate) fn on(variable: &str) -> Self {
        Self::at(&std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test")))
    }

    pub(crate) fn at(server: &str) -> Self {
        Self { server: server.parse().expect("the server's URL is sound"), schema: unique_name() }
    }

    /// The same place, with one more parameter in the server's URL.
    pub(crate) fn with(&self, name: &str, value: &str) -> Self {
        let mut place = self.clone();
        place.server.query_pairs_mut().append_pair(name, value);
        // As in libpq, `+` is not a space.
        let query = place.server.query().map(|query| query.replace('+', "%20"));
        place.server.set_query(query.as_deref());
        place
    }

    /// The store's URL.
    pub(crate) fn url(&self) -> String {
        self.with("schema", &self.schema).server.into()
    }

    pub(crate) fn connect_options(&self) -> PgConnectOptions {
        PgConnectOptions::from_url(&self.server).expect("the server's URL is sound").extra_float_digits(None)
    }

    pub(crate) async fn connect(&self) -> PgConnection {
        self.connect_options().connect().await.expect("the server accepts a connection")
    }

    /// Runs SQL in which `{schema}` stands for the schema.
    pub(crate) async fn run_on(&self, connection: &mut PgConnection, sql: &str) -> Vec<PgRow> {
        let sql = sql.replace("{schema}", &self.schema);
        connection.fetch_all(AssertSqlSafe(sql.as_str())).await.unwrap_or_else(|error| panic!("{error}, in: {sql}"))
    }

    pub(crate) async fn run(&self, sql: &str) -> Vec<PgRow> {
        self.run_on(&mut self.connect().await, sql).await
    }

    pub(crate) async fn destroy(self) {
        self.run("DROP SCHEMA IF EXISTS {schema} CASCADE").await;
    }
}

pub(crate) fn unique_name() -> String {
    format!("test_{}", uuid::Uuid::new_v4().simple())
}
