//! `channel_binding` and `require_auth`.

use dormouse_postgres::PostgresBackend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::fixture::{Fixture, PASSWORD};
use crate::samples::{assert_says, soon};

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn required_channel_binding_needs_tls_and_scram() {
    let fixture = Fixture::start().await;
    fixture.prepare_query("user=scram&sslmode=require&channel_binding=require").assert_connects("user=scram");
    fixture.prepare_query("user=scram&sslmode=require&channel_binding=disable").assert_connects("user=scram");
    fixture.prepare_query("user=scram&password=s3cret-wrong").assert_fails("check the user and the password");
    for query in ["user=scram&sslmode=disable", "user=scram&host={home}", "user=md5", "user=cleartext", "user=trusted"]
    {
        fixture.prepare_query(query).assert_connects("user=");
        let attempt = fixture.prepare_query(query).set_variable("PGCHANNELBINDING", "require");
        attempt.assert_fails("`channel_binding` is `require`");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn require_auth_allows_only_the_listed_methods() {
    let fixture = Fixture::start().await;
    for (user, method) in [("trusted", "none"), ("cleartext", "password"), ("md5", "md5"), ("scram", "scram-sha-256")] {
        let prepare = |list: &str| {
            fixture.prepare_query(&format!("user={user}")).set_variable("PGREQUIREAUTH", list).require_libpq(16)
        };
        let error = format!("method is `{method}`, which `require_auth` does not allow");
        prepare(&format!("gss,{method}")).assert_connects(user);
        prepare("!gss,!sspi").assert_connects(user);
        prepare("gss").assert_fails(&error);
        prepare(&format!("!{method}")).assert_fails(&error);
    }
}

async fn skip_message(stream: &mut TcpStream) {
    let length = stream.read_u32().await.unwrap();
    stream.read_exact(&mut vec![0; length as usize - 4]).await.unwrap();
}

/// Opens a store on a mock server that sends `reply` to the startup message. Returns the error and what the client sent.
async fn open_on_mock(query: &str, reply: &[u8]) -> (dormouse_store::StoreError, Vec<u8>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://ann:{PASSWORD}@{}/shop?sslmode=disable&{query}", listener.local_addr().unwrap());
    let serve = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        skip_message(&mut stream).await;
        stream.write_all(reply).await.unwrap();
        let mut received = Vec::new();
        // The client resets the connection if it leaves a part of `reply` unread.
        let _ = stream.read_to_end(&mut received).await;
        received
    };
    let (opened, received) = soon(async { tokio::join!(PostgresBackend::open(&url, true), serve) }).await;
    (opened.unwrap_err(), received)
}

#[tokio::test]
async fn the_password_is_not_sent_for_a_method_that_is_not_allowed() {
    for query in ["require_auth=scram-sha-256", "channel_binding=require"] {
        let (error, received) = open_on_mock(query, b"R\0\0\0\x08\0\0\0\x03").await;
        assert_says(&error, "method is `password`");
        assert_eq!(received, b"");
    }
}

#[tokio::test]
async fn a_server_that_does_not_complete_scram_is_rejected() {
    let reply = b"R\0\0\0\x17\0\0\0\x0aSCRAM-SHA-256\0\0R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";
    assert_says(&open_on_mock("require_auth=scram-sha-256", reply).await.0, "not valid in PostgreSQL's protocol");
}

#[tokio::test]
async fn a_server_of_another_protocol_is_reported() {
    assert_says(&open_on_mock("", b"HTTP/1.1 400 Bad Request\r\n\r\n").await.0, "check `host` and `port`");
}
