//! Several hosts, `target_session_attrs` and failover.

use std::collections::BTreeSet;
use std::net::TcpListener;

use dormouse_postgres::PostgresBackend;

use super::fixture::{Fixture, describe_session, query_in_transaction};
use crate::samples::soon;

const SELECT_PORT: &str = "SELECT inet_server_port()::text";

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_host_is_selected_by_target_session_attrs_and_follows_a_failover() {
    let fixture = Fixture::start().await;
    fixture.prepare_query("").assert_connects("port={port}");
    let standby = fixture.server.start_standby();
    let standby_port = standby.place.server.port().unwrap();
    let url = format!("postgres://scram:{{password}}@localhost:{standby_port},localhost:{{port}}/dormouse");

    fixture.prepare_url(&url).skip_libpq().assert_connects("port={port}");
    for target in ["read-write", "primary"] {
        let attempt = fixture.prepare_url(&url).set_variable("PGTARGETSESSIONATTRS", target);
        attempt.require_libpq(14).assert_connects("port={port}");
        let attempt = fixture.prepare_query(&format!("port={standby_port}&target_session_attrs={target}"));
        attempt.assert_fails("does not match `target_session_attrs`");
    }
    // The store cannot write on the standby that these select.
    for target in ["read-only", "standby", "prefer-standby"] {
        let query = format!("host=localhost,localhost&port={{port}},{standby_port}&target_session_attrs={target}");
        fixture.prepare_query(&query).skip_libpq().assert_fails("connect to the primary");
    }
    fixture.prepare_query("target_session_attrs=prefer-standby").require_libpq(14).assert_connects("port={port}");
    fixture.prepare_query("target_session_attrs=standby").assert_fails("the server is not a standby");

    let url = fixture.expand(&format!("{url}?sslmode=require&channel_binding=require"));
    let backend = PostgresBackend::open(&url, true).await.unwrap();
    assert_eq!(query_in_transaction(&backend, SELECT_PORT).await.unwrap(), fixture.port.to_string());
    fixture.server.crash();
    standby.promote();
    assert_eq!(soon(query_in_transaction(&backend, SELECT_PORT)).await.unwrap(), standby_port.to_string());
    assert!(describe_session(&backend).await.unwrap().contains("tls=TLS"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn an_unreachable_host_is_skipped_but_an_authentication_failure_is_final() {
    let (fixture, other) = (Fixture::start().await, Fixture::start().await);
    let unresponsive = TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = format!("port={},{{port}},{{port}}", unresponsive.local_addr().unwrap().port());
    let query = format!("host=127.0.0.1,{{home}}/none,localhost&{ports}&connect_timeout=2");
    fixture.prepare_query(&query).assert_connects("port={port}");

    let query = format!("user=md5&host=localhost,localhost&port={},{{port}}", other.port);
    let url = fixture.expand(&format!("postgres:///dormouse?{query}&password={{password}}&load_balance_hosts=random"));
    let mut ports = BTreeSet::new();
    for fixture in [&fixture, &other] {
        fixture.prepare_query("").assert_connects("port={port}");
    }
    // The servers are unrelated, so a handle may reject the one that its transaction reaches.
    soon(async {
        while ports.len() < 2 {
            ports.extend(query_in_transaction(&PostgresBackend::open(&url, true).await.unwrap(), SELECT_PORT).await);
        }
    })
    .await;

    other.server.connect_as_superuser().run("ALTER ROLE md5 PASSWORD 'changed'").await;
    fixture.prepare_query(&query).assert_fails(&format!("localhost:{}: password authentication failed", other.port));
}
