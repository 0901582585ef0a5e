//! The schema: who makes it, and who may use it.

use std::process::Stdio;

use dormouse_postgres::{migration_sql, open};
use dormouse_store::{StoreError, StoreOptions};
use tokio::process::Command;

use crate::place::{Place, unique_name};
use crate::samples::{assert_says, count, signal, soon, start};

/// Makes a role with no privileges, and returns its name and the place as it reaches it.
pub(crate) async fn new_role(place: &Place) -> (String, Place) {
    let (role, password) = (unique_name(), unique_name());
    place.run(&format!("CREATE ROLE {role} LOGIN PASSWORD '{password}'")).await;
    (role.clone(), place.with("user", &role).with("password", &password))
}

pub(crate) async fn destroy_with_role(place: Place, role: &str) {
    place.clone().destroy().await;
    place.run(&format!("DROP ROLE {role}")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_role_is_told_each_privilege_that_it_lacks_and_needs_no_more() {
    let place = Place::new();
    let (role, as_role) = new_role(&place).await;
    let error = as_role.refusal().await;
    assert!(matches!(error, StoreError::Open { .. }), "{error:?}");
    assert_says(&error, "permission denied for database");

    place.run(&migration_sql(&place.schema).unwrap()).await;
    place.run("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {schema} FROM PUBLIC").await;
    for (lack, grant) in [
        ("permission denied for schema", "USAGE ON SCHEMA {schema}"),
        ("permission denied for table dormouse_schema", "SELECT ON ALL TABLES IN SCHEMA {schema}"),
        ("UPDATE on table instances", "INSERT, UPDATE, DELETE ON {schema}.instances, {schema}.entries"),
        ("INSERT on table attributes", "INSERT, UPDATE, DELETE ON {schema}.attributes"),
        ("DELETE on table intake", "INSERT, UPDATE, DELETE ON {schema}.intake"),
        ("EXECUTE on function apply_write", "EXECUTE ON ALL FUNCTIONS IN SCHEMA {schema}"),
    ] {
        assert_says(&as_role.refusal().await, lack);
        place.run(&format!("GRANT {grant} TO {role}")).await;
    }
    let store = as_role.store().await;
    let uid = start(&store, "a").await.unwrap();
    store.instances().signal(signal(&store, "a")).await.unwrap();
    assert_eq!(store.instances().read_inbox(uid, 0).await.unwrap().len(), 1);
    destroy_with_role(place, &role).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_role_that_may_only_read_can_query_and_is_told_why_it_cannot_write() {
    let place = Place::new();
    start(&place.store().await, "a").await.unwrap();
    let (role, as_role) = new_role(&place).await;
    place.run(&format!("GRANT USAGE ON SCHEMA {{schema}} TO {role}")).await;
    place.run(&format!("GRANT SELECT ON ALL TABLES IN SCHEMA {{schema}} TO {role}")).await;
    let mut options = StoreOptions::default();
    options.create = false;
    let store = open(&as_role.url(), options).await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 1);
    let error = start(&store, "b").await.unwrap_err();
    assert!(matches!(error, StoreError::Storage(_)), "{error:?}");
    assert_says(&error, "permission denied for table");
    destroy_with_role(place, &role).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_role_that_may_create_only_in_its_schema_can_migrate_it() {
    let place = Place::new();
    let (role, as_role) = new_role(&place).await;
    place.run(&format!("CREATE SCHEMA {{schema}}; GRANT USAGE, CREATE ON SCHEMA {{schema}} TO {role}")).await;
    let store = as_role.store().await;
    start(&store, "a").await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 1);
    destroy_with_role(place, &role).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn applying_the_migration_again_changes_nothing() {
    let place = Place::new();
    let store = place.store().await;
    start(&store, "a").await.unwrap();
    place.run(&migration_sql(&place.schema).unwrap()).await;
    assert_eq!(count(&store).await.unwrap(), 1);
    assert_eq!(place.number("SELECT count(*) FROM {schema}.dormouse_schema").await, 1);
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_migration_that_fails_leaves_nothing() {
    let place = Place::new();
    place.run("CREATE SCHEMA {schema}; CREATE TABLE {schema}.entries ()").await;
    assert_says(&place.refusal().await, r#"relation "entries" already exists"#);
    assert_eq!(place.number("SELECT count(*) FROM pg_tables WHERE schemaname = '{schema}'").await, 1);
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_newer_schema_is_used_until_it_says_that_it_needs_newer_code() {
    let place = Place::new();
    place.backend().await;
    place.run("UPDATE {schema}.dormouse_schema SET version = 99; ALTER TABLE {schema}.instances ADD later text").await;
    let store = place.store().await;
    start(&store, "a").await.unwrap();
    store.instances().signal(signal(&store, "a")).await.unwrap();

    place.run("UPDATE {schema}.dormouse_schema SET oldest_code = 98").await;
    let error = place.refusal().await;
    assert!(matches!(error, StoreError::SchemaTooNew { found: 99, needs: 98, .. }), "{error:?}");
    place.destroy().await;
}

/// The test runs itself as each of the processes, which find the server through the `PG*` variables.
#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn eight_processes_migrate_an_empty_database_at_once() {
    const CHILD: &str = "DORMOUSE_TEST_MIGRATING_PROCESS";
    if let Ok(id) = std::env::var(CHILD) {
        let place = Place { schema: dormouse_postgres::DEFAULT_SCHEMA.into(), ..Place::at("postgres://") };
        start(&place.store().await, &id).await.unwrap();
        return;
    }
    let (server, database) = (Place::new(), unique_name());
    server.run(&format!("CREATE DATABASE {database}")).await;
    let (place, options) = (server.with("dbname", &database), server.connect_options());

    // Until this is rolled back it holds up the first process, and so the other seven.
    let mut barrier = place.connect().await;
    place.run_on(&mut barrier, "BEGIN; CREATE SCHEMA dormouse").await;
    let spawn = |number: u8| {
        Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "--ignored", "migrating::eight_processes_migrate_an_empty_database_at_once"])
            .env(CHILD, number.to_string())
            .env("PGHOST", options.get_host())
            .env("PGPORT", options.get_port().to_string())
            .env("PGUSER", options.get_username())
            .env("PGPASSWORD", server.server.password().unwrap_or_default())
            .env("PGDATABASE", &database)
            .env("PGOPTIONS", "-c default_transaction_isolation=serializable")
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    };
    let processes = Vec::from_iter((0..8).map(spawn));
    let waiting = "SELECT count(*) / 8 FROM pg_stat_activity WHERE datname = current_database() \
        AND wait_event_type = 'Lock'";
    place.until_some(waiting).await;
    drop(barrier);

    for process in processes {
        let output = soon(process.wait_with_output()).await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    assert_eq!(place.number("SELECT count(*) FROM dormouse.instances").await, 8);
    assert_eq!(place.number("SELECT count(*) FROM dormouse.dormouse_schema").await, 1);
    server.run(&format!("DROP DATABASE {database}")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_grants_in_the_manual_are_enough() {
    let page = include_str!("../../../../docs/postgres.md");
    let grants = page.split("```sql").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let place = Place::new();
    let (role, as_role) = new_role(&place).await;
    place.run(&migration_sql(&place.schema).unwrap()).await;
    place.run("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {schema} FROM PUBLIC").await;
    place.run(&grants.replace("orders", "{schema}").replace("TO app", &format!("TO {role}"))).await;
    let store = as_role.store().await;
    start(&store, "a").await.unwrap();
    store.instances().signal(signal(&store, "a")).await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 1);
    destroy_with_role(place, &role).await;
}
