//! The conformance kit, on PostgreSQL directly and through PgBouncer.

#[path = "postgres/place.rs"]
#[expect(dead_code, reason = "the other test binary uses the rest")]
mod place;

use std::process::ExitCode;

use dormouse_store::conformance::{self, Fixture, Suite};
use dormouse_store::{Body, Payload, Result, Store, StoreError, StoreOptions, async_trait};
use sqlx::{AssertSqlSafe, Executor, Row};

use self::place::{PGBOUNCER, POSTGRES, Place};

/// The server that a variable names.
struct Server(&'static str);

#[async_trait]
impl Fixture for Server {
    type Place = Place;

    async fn create(&self) -> Result<Place> {
        Ok(Place::on(self.0))
    }

    async fn open(&self, place: &Place, options: StoreOptions) -> Result<Store> {
        dormouse_postgres::open(&place.url(), options).await
    }

    fn body(&self, statement: String) -> Option<Body> {
        Some(dormouse_postgres::body(move |transaction| {
            let ran = transaction.execute(AssertSqlSafe(statement.clone()));
            Box::pin(async move { ran.await.map(|_| Payload::null()).map_err(|error| Box::new(error) as _) })
        }))
    }

    async fn query(&self, place: &Place, statement: String) -> Result<Vec<String>> {
        let rows = place.connect().await.fetch_all(AssertSqlSafe(statement)).await.map_err(StoreError::storage)?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn destroy(&self, place: Place) -> Result<()> {
        place.destroy().await;
        Ok(())
    }
}

fn main() -> ExitCode {
    if [POSTGRES, PGBOUNCER].iter().all(|variable| std::env::var_os(variable).is_none()) {
        return conformance::skip("these tests need PostgreSQL; run scripts/test");
    }
    Suite::new().conformance("direct::", Server(POSTGRES)).conformance("pgbouncer::", Server(PGBOUNCER)).run()
}
