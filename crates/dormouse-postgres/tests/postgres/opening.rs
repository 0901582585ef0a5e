//! Opening a store, and being told why it cannot be opened.

use dormouse_postgres::{PostgresBackend, open, open_pool};
use dormouse_store::{StoreError, StoreOptions};
use sqlx::postgres::PgPoolOptions;
use tokio::net::TcpSocket;

use crate::place::{PGBOUNCER, POSTGRES, Place, unique_name};
use crate::samples::{assert_says, count, offer, soon, start};
use crate::server::Server;

const PASSWORD: &str = "not-the-s3cret";

#[track_caller]
fn assert_refused(error: &StoreError, words: &str) {
    assert!(matches!(error, StoreError::Open { .. }), "{error:?}");
    assert_says(error, words);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_wrong_password_is_named_and_not_printed() {
    for server in [POSTGRES, PGBOUNCER] {
        let mut place = Place::on(server);
        place.server.set_password(Some(PASSWORD)).unwrap();
        let error = place.refusal().await;
        assert_refused(&error, "authentication failed");
        assert_says(&error, "check the user and the password");
        assert!(!format!("{error} {error:?}").contains(PASSWORD));
    }
}

#[tokio::test]
async fn an_unreachable_server_is_named() {
    // The port is taken, so that nothing else can listen on it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let error = Place::at(&format!("postgres://ann:{PASSWORD}@{address}/shop")).refusal().await;
    assert!(error.is_transient(), "{error:?}");
    assert_says(&error, &format!("cannot connect to postgres://ann@{address}/shop"));
    assert!(!format!("{error} {error:?}").contains(PASSWORD));
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_up_on() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://ann:{PASSWORD}@{}/shop?connect_timeout=0.1", listener.local_addr().unwrap());
    let error = soon(Place::at(&url).refusal()).await;
    assert!(error.is_transient(), "{error:?}");
    assert_says(&error, "no answer within 100.0ms");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_missing_database_is_named() {
    let error = Place::new().with("dbname", "missing").refusal().await;
    assert_refused(&error, r#"database "missing" does not exist; create the database"#);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_database_that_cannot_hold_every_name_is_refused() {
    let (place, database) = (Place::new(), unique_name());
    place.run(&format!("CREATE DATABASE {database} TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")).await;
    assert_refused(&place.with("dbname", &database).refusal().await, "encoding is LATIN1");
    place.run(&format!("DROP DATABASE {database}")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn without_create_nothing_is_created() {
    let place = Place::new();
    let mut options = StoreOptions::default();
    options.create = false;
    assert_refused(&open(&place.url(), options.clone()).await.unwrap_err(), "holds no Dormouse store");
    assert_eq!(place.number("SELECT count(*) FROM pg_namespace WHERE nspname = '{schema}'").await, 0);

    start(&place.store().await, "a").await.unwrap();
    assert_eq!(count(&open(&place.url(), options).await.unwrap()).await.unwrap(), 1);
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn an_open_backend_prints_no_password() {
    let place = Place::new();
    let options = place.connect_options();
    let (user, host, port) = (options.get_username(), options.get_host(), options.get_port());
    let location = format!("{user}@{host}:{port}/{}?schema={}", options.get_database().unwrap(), place.schema);
    assert_eq!(format!("{:?}", place.backend().await), format!("PostgresBackend(postgres://{location})"));
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn tls_encrypts_every_connection_and_verifies_the_server() {
    let server = Server::start();
    let verifying = server.place.with("sslmode", "verify-full").with("host", "localhost");
    assert_refused(&verifying.with("sslrootcert", "system").refusal().await, "UnknownIssuer");
    let trusting = verifying.with("sslrootcert", server.file("root.crt").to_str().unwrap());
    assert_refused(&trusting.with("host", "127.0.0.1").refusal().await, "not valid for name");

    let store = trusting.store().await;
    start(&store, "a").await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 1);
    let connections = "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
        WHERE application_name = 'dormouse' AND ssl";
    assert!(server.place.number(connections).await >= 2);
    assert_eq!(server.place.number(&format!("{connections} IS FALSE")).await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_store_on_the_applications_pool_works_while_the_pool_is_drained() {
    let place = Place::new();
    let pool = PgPoolOptions::new().max_connections(1).connect_with(place.connect_options()).await.unwrap();
    let only_connection = pool.acquire().await.unwrap();
    let store = soon(open_pool(&pool, &place.schema, StoreOptions::default())).await.unwrap();
    offer(&store).await;
    start(&store, "a").await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 1);
    store.close().await;

    drop(only_connection);
    let mut connection = pool.acquire().await.expect("closing the store leaves the pool open");
    assert_eq!(place.run_on(&mut connection, "SELECT id FROM {schema}.instances").await.len(), 1);
    assert!(matches!(PostgresBackend::open_pool(&pool, "a;b", true).await, Err(StoreError::Invalid(_))));
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn two_stores_share_a_database_and_nothing_else() {
    let places = [Place::new(), Place::new()];
    let (first, second) = (places[0].store().await, places[1].store().await);
    start(&first, "a").await.unwrap();
    start(&first, "b").await.unwrap();
    start(&second, "a").await.unwrap();
    assert_eq!((count(&first).await.unwrap(), count(&second).await.unwrap()), (2, 1));
    for place in places {
        place.destroy().await;
    }
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_store_does_not_depend_on_the_runtime_that_opened_it() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (place, stalled) = (Place::new(), runtime());
    // A read on a connection of the stalled runtime would wait for this long.
    let store = stalled.block_on(place.with("reply_timeout", "3600").store());
    assert_eq!(stalled.block_on(count(&store)).unwrap(), 0);
    runtime().block_on(async {
        soon(start(&store, "a")).await.unwrap();
        assert_eq!(soon(count(&store)).await.unwrap(), 1);
        place.destroy().await;
    });
}
