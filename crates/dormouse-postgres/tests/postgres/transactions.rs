//! An application's SQL in the store's transaction.

use std::sync::Arc;
use std::time::Duration;

use dormouse_postgres::PostgresBackend;
use dormouse_store::backend::{Backend, Changes, Conclusion, Transaction};
use dormouse_store::{Payload, Result, StoreError, Work, WorkError, async_trait};
use futures::future::join_all;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgPool};

use crate::place::{PGBOUNCER, POSTGRES, Place};
use crate::samples::{commit, inserting, keys, row, soon, updating};

const INSERT: &str = "INSERT INTO {intake} (instance) VALUES ('a')";
const ROW_COUNT: &str = "SELECT count(*) FROM {schema}.intake";

/// Locks the row with key 1 and commits a batch.
struct CommitBatch(Changes);

#[async_trait]
impl Conclusion for CommitBatch {
    async fn conclude<'t>(&self, _: Payload, mut transaction: Box<dyn Transaction + 't>) -> Result<()> {
        transaction.lock(&keys([1])).await?;
        transaction.commit(self.0.clone()).await
    }
}

/// Runs a body that sends each of `queries` and ignores its errors, then commits `batch`.
pub(crate) async fn run_transaction(
    backend: &PostgresBackend,
    queries: &[&str],
    batch: Changes,
) -> Result<Result<(), WorkError>> {
    let queries = Vec::from_iter(queries.iter().map(|sql| sql.replace("{intake}", &backend.intake_table().unwrap())));
    let body = dormouse_postgres::body(move |transaction| {
        let queries = queries.clone();
        Box::pin(async move {
            for sql in queries {
                let _ = transaction.execute(AssertSqlSafe(sql)).await;
            }
            Ok(Payload::null())
        })
    });
    backend.transact(&Work::new(vec![body], Duration::from_secs(30)), Arc::new(CommitBatch(batch))).await
}

async fn assert_no_effect(database: &Place, backend: &PostgresBackend, queries: &[&str]) {
    let result = run_transaction(backend, queries, inserting([row(1)])).await;
    assert!(matches!(result, Ok(Err(WorkError::Escaped))), "{queries:?}: {result:?}");
    assert_eq!(database.number(ROW_COUNT).await, 0, "{queries:?} took effect");
    assert_eq!(database.number("SELECT count(*) FROM {schema}.instances").await, 0, "{queries:?}");
}

/// Returns a pool of one connection for `database`.
fn create_pool(database: &Place) -> PgPool {
    PgPoolOptions::new().max_connections(1).connect_lazy_with(database.connect_options())
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn nothing_after_a_bodys_own_rollback_or_commit_takes_effect() {
    for (server, uses_pool) in [(POSTGRES, false), (POSTGRES, true), (PGBOUNCER, false), (PGBOUNCER, true)] {
        let database = Place::on(server);
        let backend = match uses_pool {
            true => PostgresBackend::open_pool(&create_pool(&database), &database.schema, true).await.unwrap(),
            false => database.backend().await,
        };
        for end in ["ROLLBACK", "ROLLBACK AND CHAIN", "abort", "COMMIT", "CLOSE ALL; END"] {
            for queries in [
                &[INSERT, end, INSERT][..],
                &["SELECT 1 / 0", end, INSERT, "COMMIT"],
                &[end, "BEGIN READ WRITE", INSERT, "COMMIT"],
                &[end, "RESET ALL", INSERT],
                &[&format!("{INSERT}; {end}; BEGIN READ WRITE; {INSERT}; COMMIT")],
            ] {
                assert_no_effect(&database, &backend, queries).await;
            }
        }

        // The same in the extended protocol. The body gets the error at once.
        let body = dormouse_postgres::body(|transaction| {
            Box::pin(async move {
                let error = transaction.execute(sqlx::query("ROLLBACK").persistent(false)).await.unwrap_err();
                assert!(error.to_string().contains("only Dormouse may commit or roll back"), "{error}");
                Err(Box::new(error) as _)
            })
        });
        let work = Work::new(vec![body], Duration::from_secs(30));
        let result = backend.transact(&work, Arc::new(CommitBatch(inserting([])))).await;
        assert!(matches!(result, Ok(Err(WorkError::Escaped))), "{result:?}");

        let with_savepoint = ["SAVEPOINT a", "SELECT 1 / 0", "ROLLBACK TO a", "SELECT '; COMMIT'", INSERT];
        run_transaction(&backend, &with_savepoint, inserting([row(1)])).await.unwrap().unwrap();
        assert_eq!(database.number(ROW_COUNT).await, 1);
        database.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn transactions_have_the_hooks_and_the_size_of_a_drained_application_pool() {
    let database = Place::new();
    let options = PgPoolOptions::new().max_connections(1).after_connect(|connection, _| {
        Box::pin(async { connection.execute("SET TIME ZONE 'Asia/Tokyo'").await.map(drop) })
    });
    let pool = options.connect_lazy_with(database.connect_options());
    let _only_connection = pool.acquire().await.unwrap();
    let backend = PostgresBackend::open_pool(&pool, &database.schema, true).await.unwrap();
    let queries = ["INSERT INTO {intake} (instance, key) VALUES (current_setting('TimeZone'), pg_backend_pid())"];
    let transactions = (1..=4).map(|key| run_transaction(&backend, &queries, inserting([row(key)])));
    soon(join_all(transactions)).await.into_iter().for_each(|result| result.unwrap().unwrap());
    assert_eq!(database.number(&format!("{ROW_COUNT} WHERE instance = 'Asia/Tokyo'")).await, 4);
    assert_eq!(database.number("SELECT count(DISTINCT key) FROM {schema}.intake").await, 1);
    backend.close().await;
    let is_closed = "SELECT (count(*) = 0)::int::bigint FROM pg_stat_activity, {schema}.intake WHERE pid::text = key";
    database.until_some(is_closed).await;
    database.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_connection_is_reused_after_a_failed_transaction_and_replaced_after_a_cancelled_one() {
    let database = Place::new();
    let backend = PostgresBackend::open_pool(&create_pool(&database), &database.schema, true).await.unwrap();
    database.run("CREATE TABLE {schema}.numbers (number int UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    let insert_process_id = ["INSERT INTO {intake} (instance) VALUES (pg_backend_pid())"];

    run_transaction(&backend, &insert_process_id, inserting([row(1)])).await.unwrap().unwrap();
    for sql in ["SELECT 1 / 0", &format!("INSERT INTO {}.numbers VALUES (1), (1)", database.schema)] {
        let result = run_transaction(&backend, &[sql], inserting([row(2)])).await;
        assert!(matches!(result, Ok(Err(WorkError::Refused(_)))), "{sql}: {result:?}");
    }
    run_transaction(&backend, &insert_process_id, inserting([row(2)])).await.unwrap().unwrap();
    assert_eq!(database.number("SELECT count(DISTINCT instance) FROM {schema}.intake").await, 1);

    let mut foreign = database.connect().await;
    database.run_on(&mut foreign, "BEGIN; LOCK {schema}.intake").await;
    let blocked_count = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = '{schema}.intake'::regclass";
    tokio::select! {
        result = run_transaction(&backend, &[INSERT], inserting([row(3)])) => panic!("it was not blocked: {result:?}"),
        () = database.until_some(blocked_count) => drop(foreign),
    }
    soon(run_transaction(&backend, &[INSERT], inserting([row(3)]))).await.unwrap().unwrap();
    assert_eq!(database.number(ROW_COUNT).await, 3, "the cancelled transaction is rolled back");
    database.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_body_caches_no_statement_if_the_application_pool_has_no_cache() {
    let database = Place::new();
    let pool = PgPoolOptions::new().connect_lazy_with(database.connect_options().statement_cache_capacity(0));
    let backend = PostgresBackend::open_pool(&pool, &database.schema, true).await.unwrap();
    let body = dormouse_postgres::body(|transaction| {
        Box::pin(async move {
            transaction.execute(sqlx::query("SELECT $1").bind(1)).await.unwrap();
            assert_eq!(transaction.cached_statements_size(), 0);
            Ok(Payload::null())
        })
    });
    let work = Work::new(vec![body], Duration::from_secs(30));
    backend.transact(&work, Arc::new(CommitBatch(inserting([row(1)])))).await.unwrap().unwrap();
    database.destroy().await;
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn transactions_do_not_depend_on_the_runtime_of_an_earlier_one() {
    let build_runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (database, main_runtime) = (Place::new(), build_runtime());
    let backend = main_runtime.block_on(database.backend());
    // The first runtime then stays idle, and each of the others shuts down.
    let run_insert = async |key| soon(run_transaction(&backend, &[INSERT], inserting([row(key)]))).await;
    main_runtime.block_on(run_insert(1)).unwrap().unwrap();
    for key in [2, 3] {
        build_runtime().block_on(run_insert(key)).unwrap().unwrap();
    }
    assert_eq!(main_runtime.block_on(database.number(ROW_COUNT)), 3);
    main_runtime.block_on(database.destroy());
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_lock_timeout_after_the_body_rolls_the_body_back() {
    for server in [POSTGRES, PGBOUNCER] {
        let database = Place::on(server);
        let (backend, mut foreign) = (database.backend().await, database.connect().await);
        commit(&backend, inserting([row(1), row(2)])).await.unwrap();
        // The first blocks `lock`, and the second `commit`.
        for key in [1, 2] {
            let lock_row = format!("BEGIN; SELECT FROM {{schema}}.instances WHERE key = {key} FOR UPDATE");
            database.run_on(&mut foreign, &lock_row).await;
            let result = run_transaction(&backend, &[INSERT], updating([row(2)])).await;
            assert!(matches!(result, Err(StoreError::LockTimeout)), "{result:?}");
            database.run_on(&mut foreign, "ROLLBACK").await;
        }
        assert_eq!(database.number(ROW_COUNT).await, 0);
        database.destroy().await;
    }
}
