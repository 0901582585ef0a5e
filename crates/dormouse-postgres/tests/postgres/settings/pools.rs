//! The connections that applications' transactions run on.

use dormouse_postgres::PostgresBackend;

use super::fixture::{Fixture, POOL_VARIABLE, describe_session, query_in_transaction};
use crate::samples::{assert_says, soon};

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_transactions_new_connection_is_held_to_the_urls_settings() {
    let fixture = Fixture::start().await;
    let url = fixture.expand("postgres://scram:{password}@localhost:{port}/dormouse?channel_binding=require");
    let backend = PostgresBackend::open(&url, true).await.unwrap();
    let large_value = query_in_transaction(&backend, "SELECT repeat('x', 5000000)").await.unwrap();
    assert_eq!(large_value.len(), 5_000_000);

    fixture.configure("ssl = off");
    assert_says(&soon(describe_session(&backend)).await.unwrap_err(), "`channel_binding` is `require`");
    fixture.configure("ssl = on");
    assert!(soon(describe_session(&backend)).await.unwrap().contains("tls=TLS"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn an_application_pools_settings_have_the_meaning_of_libpq_or_are_rejected_by_name() {
    let fixture = Fixture::start().await;
    fixture.create_certificate("other", "other", "");
    fixture.issue_certificate("client", "certified", "basicConstraints=CA:FALSE");
    let prepare = |query: &str| fixture.prepare_query(query).set_variable(POOL_VARIABLE, "1").skip_libpq();
    prepare("user=scram&host={home}").assert_connects("user=scram port=socket");
    let files = "sslrootcert={home}/root.crt&sslcert={home}/client.crt&sslkey={home}/client.key";
    prepare(&format!("user=certified&sslmode=verify-full&{files}")).assert_connects("client=/CN=certified");

    let prepare_trusted = |query: &str| prepare(query).set_variable("SSL_CERT_FILE", "{home}/root.crt");
    prepare_trusted("sslmode=verify-full").assert_connects("tls=TLS");
    prepare_trusted("sslmode=verify-full&sslrootcert={home}/other.crt").assert_fails("UnknownIssuer");
    for mode in ["require", "verify-ca"] {
        prepare(&format!("sslmode={mode}&sslrootcert={{home}}/root.crt")).assert_connects("tls=TLS");
        prepare_trusted(&format!("sslmode={mode}&sslrootcert={{home}}/other.crt")).assert_fails("UnknownIssuer");
    }
    let prepare_bound = |query| prepare(query).set_variable("PGCHANNELBINDING", "require");
    prepare_bound("user=scram").assert_connects("tls=TLS");
    prepare_bound("user=scram&sslmode=disable").assert_fails("`channel_binding` is `require`");
    prepare("user=scram").set_variable("PGREQUIREAUTH", "none").assert_fails("`require_auth`");
    prepare("").set_variable("PGTARGETSESSIONATTRS", "standby").assert_fails("`target_session_attrs`");
    for (variable, value) in [("PGSSLMODE", "verify_full"), ("PGREQUIRESSL", "1"), ("PGSERVICE", "shop")] {
        prepare("").set_variable(variable, value).assert_fails(&format!(" in {variable} "));
    }
}
