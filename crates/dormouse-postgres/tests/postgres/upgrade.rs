//! The migration from format 1, which 0.1.0 wrote, to format 2.

use dormouse_postgres::{migration_sql, open};
use dormouse_store::backend::Backend;
use dormouse_store::{Registration, Result, Store, StoreError, StoreOptions};
use futures::join;
use sqlx::{AssertSqlSafe, Executor};

use crate::migrating::{destroy_with_role, new_role};
use crate::place::{PGBOUNCER, POSTGRES, Place, unique_name};
use crate::samples::{assert_says, commit, count, inserting, keys, offer, row, start};
use crate::server::Server;
use crate::transactions::run_transaction;

const VERSION: &str = "SELECT version::bigint FROM {schema}.dormouse_schema";
const BLOCKED_COUNT: &str = "SELECT count(*) FROM pg_locks JOIN pg_class ON oid = relation \
    WHERE NOT granted AND relnamespace = '{schema}'::regnamespace";
/// The statement with which 0.1.0 deletes an instance.
const FORMAT_1_WRITE: &str = "SELECT {schema}.write(NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,\
    ROW('{1}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,\
    NULL,NULL,NULL,NULL,NULL,NULL,NULL),NULL)";

async fn create_format_1(database: &Place) {
    database.run(&migration_sql(&database.schema).unwrap().replace("stored_version < 2", "false")).await;
    assert_eq!(database.number(VERSION).await, 1);
}

/// Returns SQL that inserts a lease of format 1, which is live for ten minutes.
async fn build_lease_insert() -> String {
    let source = Place::new();
    let (store, mut registration) = (source.store().await, Registration::new(Vec::new(), |_| {}));
    registration.lease *= 60;
    let _owner = store.instances().register(registration).await.unwrap();
    let rows = source.run(r"SELECT key, value FROM {schema}.entries WHERE key < '\x02'").await;
    let (key, mut value): (Vec<u8>, Vec<u8>) = (sqlx::Row::get(&rows[0], 0), sqlx::Row::get(&rows[0], 1));
    // Format 1 lacks the last field, the lease's duration, which takes 3 bytes here. The checksum takes 4.
    value.truncate(value.len() - 7);
    value.extend(crc32fast::hash(&[&key[..], &value].concat()).to_le_bytes());
    let [key, value] = [key, value].map(|bytes| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))));
    store.close().await;
    source.destroy().await;
    format!("INSERT INTO {{schema}}.entries VALUES (decode('{key}', 'hex'), decode('{value}', 'hex'))")
}

async fn get_sql_error(database: &Place, sql: &str) -> String {
    let sql = sql.replace("{schema}", &database.schema);
    database.connect().await.execute(AssertSqlSafe(sql)).await.unwrap_err().to_string()
}

pub(crate) async fn open_without_migrating(database: &Place) -> Result<Store> {
    let mut options = StoreOptions::default();
    (options.create, options.migrate) = (false, false);
    open(&database.url(), options).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_live_lease_rejects_the_migration_without_waiting_for_a_lock() {
    for server in [POSTGRES, PGBOUNCER] {
        let database = Place::on(server);
        create_format_1(&database).await;
        database.run(&build_lease_insert().await).await;
        // A host is in the middle of a write.
        let mut host = database.connect().await;
        database.run_on(&mut host, &format!("BEGIN; {FORMAT_1_WRITE}")).await;

        let error = database.refusal().await;
        assert!(matches!(error, StoreError::MigrationBlocked { .. }), "{error:?}");
        assert_says(&error, &format!("process {}", std::process::id()));
        let error = get_sql_error(&database, &migration_sql(&database.schema).unwrap()).await;
        assert!(error.contains("hosts of Dormouse 0.1.0 have live leases"), "{error}");
        database.run_on(&mut host, "COMMIT").await;
        assert_eq!(database.number(VERSION).await, 1);

        // A lease that fails its checksum belongs to no host.
        database.run("UPDATE {schema}.entries SET value = set_byte(value, 3, get_byte(value, 3) # 1)").await;
        database.backend().await;
        assert_eq!(database.number(VERSION).await, 2);
        database.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_registration_that_commits_during_the_migration_rejects_it() {
    let database = Place::new();
    create_format_1(&database).await;
    let mut host = database.connect().await;
    database.run_on(&mut host, &format!("BEGIN; {}", build_lease_insert().await)).await;
    let serializable = database.setting("default_transaction_isolation", "serializable");
    let error = get_sql_error(&serializable, &migration_sql(&database.schema).unwrap()).await;
    assert!(error.contains("apply this migration after BEGIN ISOLATION LEVEL READ COMMITTED"), "{error}");

    let (error, ()) = join!(serializable.refusal(), async {
        database.until_some(BLOCKED_COUNT).await;
        database.run_on(&mut host, "COMMIT").await;
    });
    assert_says(&error, "older hosts have live leases: 1 host(s), whose last lease ends at");
    assert_eq!(database.number(VERSION).await, 1);
    database.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_write_of_format_1_is_rejected_even_if_it_began_before_the_migration_committed() {
    const EXPECTED: &str = "which Dormouse 0.1.0 cannot write; upgrade this program";
    for (isolation, expected) in [("read\\ committed", EXPECTED), ("serializable", "could not serialize")] {
        let database = Place::new();
        create_format_1(&database).await;
        let mut administrator = database.connect().await;
        database.run_on(&mut administrator, &format!("BEGIN; {}", migration_sql(&database.schema).unwrap())).await;
        let old_process = database.setting("default_transaction_isolation", isolation);
        let (error, ()) = join!(get_sql_error(&old_process, FORMAT_1_WRITE), async {
            database.until_some(BLOCKED_COUNT).await;
            database.run_on(&mut administrator, "COMMIT").await;
        });
        assert!(error.contains(expected), "{error}");

        for sql in [FORMAT_1_WRITE, "SELECT {schema}.replace_seal(NULL, 'mark', 'notice')"] {
            assert!(get_sql_error(&old_process, sql).await.contains(EXPECTED), "{sql}");
        }
        old_process.run("INSERT INTO {schema}.intake (instance) VALUES ('a')").await;
        database.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn grants_that_were_made_for_format_1_are_enough_after_the_migration() {
    let database = Place::new();
    let (role, as_role) = new_role(&database).await;
    create_format_1(&database).await;
    let grants = format!(
        "REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {{schema}} FROM PUBLIC;
        GRANT USAGE ON SCHEMA {{schema}} TO {role};
        GRANT SELECT ON {{schema}}.dormouse_schema TO {role};
        GRANT SELECT, INSERT, UPDATE, DELETE
            ON {{schema}}.instances, {{schema}}.attributes, {{schema}}.entries, {{schema}}.intake TO {role};
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {{schema}} TO {role}"
    );
    database.run(&grants).await;
    assert_says(&as_role.refusal().await, "an administrator can also apply the migration SQL");

    database.run(&migration_sql(&database.schema).unwrap()).await;
    start(&as_role.store().await, "a").await.unwrap();
    let insert = "INSERT INTO {intake} (instance) VALUES ('a')";
    run_transaction(&as_role.backend().await, &[insert], inserting([row(1)])).await.unwrap().unwrap();
    let public_count = "SELECT count(*) FROM pg_proc \
        WHERE pronamespace = '{schema}'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')";
    assert_eq!(database.number(public_count).await, 0);
    destroy_with_role(database, &role).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_fixture_of_format_1_is_read_without_migrating_and_written_once_it_is_migrated() {
    let (server, name) = (Place::new(), unique_name());
    server.run(&format!("CREATE DATABASE {name}")).await;
    let database = Place { schema: "dormouse".into(), ..server.with("dbname", &name) };
    let fixture = include_str!("../../../dormouse-cli/tests/faults/stored/releases/0.1.0.sql");
    database.run(&format!("SET check_function_bodies = off; {fixture}")).await;

    let store = open_without_migrating(&database).await.unwrap();
    let instance_count = count(&store).await.unwrap();
    assert!(instance_count > 10);
    assert_eq!(store.query().describe("timer".into()).await.unwrap().summary.id.as_str(), "timer");
    let error = store.control().delete("timer".into()).await.unwrap_err();
    assert!(matches!(error, StoreError::SchemaTooOld { found: 1, known: 2 }), "{error:?}");
    database.run("UPDATE {schema}.dormouse_schema SET seal_mark = 'mark', seal_notice = 'it has moved'").await;
    assert_eq!(store.seal_notice().await.unwrap().as_deref(), Some("it has moved"));
    assert!(matches!(store.unseal().await, Err(StoreError::SchemaTooOld { .. })));
    assert_eq!(database.number(VERSION).await, 1);

    // The fixture's lease has expired. The migration keeps the seal.
    let backend = database.backend().await;
    assert_says(&commit(&backend, inserting([row(1)])).await.unwrap_err(), "it has moved");
    assert!(store.unseal().await.unwrap());
    offer(&store).await;
    start(&store, "a").await.unwrap();
    assert_eq!(count(&store).await.unwrap(), instance_count + 1);
    store.close().await;
    backend.close().await;
    server.run(&format!("DROP DATABASE {name}")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn every_commit_fails_after_a_migration_that_excludes_this_build() {
    let database = Place::new();
    let (backend, store) = (database.backend().await, database.store().await);
    let mut locking = backend.begin().await.unwrap();
    locking.lock(&keys([1])).await.unwrap();
    database.run("UPDATE {schema}.dormouse_schema SET version = 4, oldest_code = 3").await;

    let target = Place::new();
    for error in [
        locking.commit(inserting([row(1)])).await.unwrap_err(),
        commit(&backend, inserting([row(1)])).await.unwrap_err(),
        run_transaction(&backend, &[], inserting([row(1)])).await.unwrap_err(),
        store.copy_to(&open(&target.url(), StoreOptions::default()).await.unwrap(), |_| {}).await.unwrap_err(),
    ] {
        assert!(matches!(error, StoreError::SchemaTooNew { found: 4, needs: 3, known: 2 }), "{error:?}");
    }
    assert_eq!(database.number("SELECT count(*) FROM {schema}.instances").await, 0);
    database.run("INSERT INTO {schema}.intake (instance) VALUES ('a')").await;
    database.destroy().await;
    target.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_store_is_migrated_and_copied_under_a_publication_for_all_tables() {
    let server = Server::start();
    server.connect_as_superuser().run("CREATE PUBLICATION everything FOR ALL TABLES").await;
    create_format_1(&server.place).await;
    let source = server.place.store().await;
    start(&source, "a").await.unwrap();

    let target = Place { schema: unique_name(), ..server.place.clone() };
    let target = open(&target.url(), StoreOptions::default()).await.unwrap();
    source.copy_to(&target, |_| {}).await.unwrap();
    assert_eq!(count(&target).await.unwrap(), 1);
    assert!(source.unseal().await.unwrap());
}
