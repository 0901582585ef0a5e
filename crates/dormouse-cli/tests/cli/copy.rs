//! `copy` and `unseal`.

use std::sync::Arc;

use dormouse::sqlite::rusqlite::Connection;
use dormouse::store::ManualClock;
use dormouse::{
    Client, Ctx, Error, Event, Filter, Handler, Host, Result, Retry, Signal, Status, Step, StepQueue, Store,
    StoreError, StoreOptions, Workflow, days, millis, secs,
};
use dormouse_postgres::sqlx::{self, AssertSqlSafe, Connection as _, PgConnection, Row};
use serde_json::json;

use crate::run::{DEADLINE, assert_has, dormouse};
use crate::shop::{ORDER, Shop};

const LIFE: Workflow<String, String> = Workflow::new("life");
const GO: Signal<String> = Signal::new("go");
const REFUND: Handler<String> = Handler::new("refund");
const PAID: Event<String> = Event::new("paid");
const LIVES: [&str; 8] = ["listens", "queues", "sleeps", "waits", "retries", "is suspended", "owes", "has a child"];

type Log = Arc<std::sync::Mutex<Vec<String>>>;

async fn life(ctx: Ctx<Log>, kind: String) -> Result<String> {
    let charge = ctx.step("charge", async |step| {
        step.app().lock().unwrap().push(format!("charge {}", step.instance()));
        Ok(step.idempotency_key())
    });
    charge.compensate(REFUND).await?;
    let flaky = || {
        ctx.step("call", async |step| if step.attempt() == 1 { Err(Error::new("503")) } else { Ok("called".into()) })
    };
    match kind.as_str() {
        "sleeps" => ctx.sleep(days(30)).await.map(|()| "slept".into()),
        "retries" => flaky().retry(Retry::attempts(2).delay(days(1)).max_delay(days(1))).await,
        "is suspended" => flaky().retry(Retry::attempts(1)).await,
        "listens" => ctx.event(PAID, "ref").await,
        "queues" => ctx.step("send", async |_| Ok("sent".into())).queue(StepQueue::new("mail")).await,
        "owes" => Err(Error::permanent(ctx.signal(GO).await?)),
        "has a child" => ctx.child(LIFE, "sleeps".into()).id("child").await,
        _ => ctx.signal(GO).await,
    }
}

async fn refund(step: Step<Log>, key: String) -> Result<()> {
    step.app().lock().unwrap().push(format!("refund {}: {}", step.instance(), step.original_key() == Some(key)));
    Ok(())
}

async fn host(store: &Store, log: &Log) -> Host {
    Host::builder(store, log.clone()).register(LIFE, life).handler(REFUND, refund).start().await.unwrap()
}

async fn eventually(mut is_so: impl AsyncFnMut() -> bool) {
    let mut turns = tokio::time::interval(millis(5));
    let reached = async {
        while !is_so().await {
            turns.tick().await;
        }
    };
    tokio::time::timeout(DEADLINE, reached).await.unwrap();
}

/// Begins each of the lives in the first store, copies from each store to the next, and ends them in the last.
async fn travel(urls: &[&str]) {
    let (log, store) = (Log::default(), dormouse::open(urls[0]).await.unwrap());
    let (first, client) = (host(&store, &log).await, Client::new(&store));
    for words in ["steps set mail --concurrency 1", "steps pause mail"] {
        dormouse(words).store(urls[0]).ok().await;
    }
    for kind in LIVES {
        client.start(LIFE, kind, kind.into()).attribute("kind", kind).await.unwrap();
    }
    let at_rest = Filter::default().status([Status::Idle, Status::Suspended]);
    eventually(async || client.count(&at_rest).await.unwrap() == 9).await;
    dormouse("copy").arg(urls[1]).store(urls[0]).fails(1, "the source has live hosts").await;
    first.shutdown(secs(10)).await;
    client.signal("owes", GO, "returned".into()).await.unwrap();
    client.resume("is suspended").queue().await.unwrap();
    let intake = format!("INSERT INTO {} (instance, signal, data) VALUES", store.instances().intake_table().unwrap());
    sql(urls[0], &format!(r#"{intake} ('waits', 'go', '"first"'), ('waits', 'go', '"second"')"#)).await.unwrap();

    let shown =
        async |url| (dormouse("list").store(url).json_lines().await, dormouse("history owes").store(url).ok().await);
    let before = shown(urls[0]).await;
    for pair in urls.windows(2) {
        let copied = dormouse("copy").arg(pair[1]).store(pair[0]).json().await;
        assert_eq!((&copied["instances"], &copied["attributes"], &copied["intake"]), (&json!(9), &json!(8), &json!(2)));
        assert_eq!(shown(pair[1]).await, before);
        let refusal = dormouse("signal waits go").store(pair[0]).exits(1).await.stderr;
        assert_has(&refusal, "this store is sealed");
        assert_has(&refusal, pair[1].rsplit(['/', '=']).next().unwrap());
        assert!(password(pair[1]).is_none_or(|password| !refusal.contains(password)), "{refusal}");
    }
    let refused = Host::builder(&store, log.clone()).register(LIFE, life).start().await;
    assert!(matches!(refused, Err(StoreError::Sealed(_))));

    let mut options = StoreOptions::default();
    options.clock = Some(ManualClock::new(store.clock().now() + days(31)).into());
    let last = dormouse::open_with(urls[urls.len() - 1], options).await.unwrap();
    let (host, mut results) = (host(&last, &log).await, Vec::new());
    host.client().publish(PAID, "ref", "paid".into()).await.unwrap();
    host.client().step_queues().resume("mail").await.unwrap();
    for kind in LIVES {
        let result = tokio::time::timeout(DEADLINE, host.client().handle(LIFE, kind).final_result()).await.unwrap();
        results.push(result.unwrap_or_else(|error| error.to_string()));
    }
    assert_eq!(
        results,
        ["paid", "sent", "slept", "first", "called", "called", "instance `owes` failed: returned", "slept"]
    );
    let log = log.lock().unwrap().clone();
    assert_eq!(log[9..], ["refund owes: true"], "each charge was made once: {log:?}");
    host.shutdown(secs(10)).await;
    futures::join!(store.close(), last.close());
}

fn password(url: &str) -> Option<&str> {
    Some(url.split_once('@')?.0.rsplit_once(':')?.1)
}

fn server() -> String {
    std::env::var("DORMOUSE_TEST_POSTGRES_URL").expect("DORMOUSE_TEST_POSTGRES_URL is set")
}

/// A new schema's name, and its store's URL.
pub(crate) fn new_schema() -> (String, String) {
    let (server, schema) = (server(), format!("test_{}", uuid::Uuid::now_v7().simple()));
    (schema.clone(), format!("{server}{}schema={schema}", if server.contains('?') { '&' } else { '?' }))
}

/// Runs statements in a store's database, as an application would.
pub(crate) async fn sql(url: &str, sql: &str) -> Result<(), String> {
    if !url.starts_with("postgres") {
        return Connection::open(url).unwrap().execute_batch(sql).map_err(|error| error.to_string());
    }
    let mut connection = PgConnection::connect(&server()).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.map(drop).map_err(|error| error.to_string())
}

fn files<const N: usize>(folder: &tempfile::TempDir, names: [&str; N]) -> [String; N] {
    names.map(|name| folder.path().join(name).display().to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn instances_of_every_kind_finish_in_another_file() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = files(&folder, ["old.db", "it's new.db"]);
    travel(&[&old, &new]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn instances_of_every_kind_finish_in_postgresql_and_after_coming_back() {
    let folder = tempfile::tempdir().unwrap();
    let ([a, b, c], (first, there), (second, between)) =
        (files(&folder, ["a.db", "b.db", "c.db"]), new_schema(), new_schema());
    travel(&[&a, &there]).await;
    travel(&[&b, &between, &c]).await;
    dormouse("backup").arg(&a).store(&there).fails(1, "pg_dump").await;
    sql(&there, &format!("DROP SCHEMA {first}, {second} CASCADE")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_target_is_refused_and_a_seal_holds_until_it_is_undone() {
    let (shop, other) = (Shop::closed().await, Shop::closed().await);
    futures::join!(shop.take_orders(2), other.take_orders(1));
    shop.run("copy").arg(&other.url).fails(1, "is not empty").await;
    shop.run("copy").arg(&shop.url).fails(1, "is not empty").await;
    shop.run("copy memory://").fails(2, "would end with this command").await;
    assert_eq!(shop.run("unseal").ok().await, "nothing to do: the store is not sealed\n");

    let new = format!("{}.new", shop.url);
    assert_eq!(shop.run("copy").arg(&new).ok().await, "copied and verified 2 instances; the source is sealed\n");
    shop.run("copy").arg(format!("{new}er")).fails(1, &format!("it was copied to {new}")).await;
    shop.run("serve").fails(1, "this store is sealed").await;
    let mut connection = Connection::open(&shop.url).unwrap();
    let refusal = shop.client.start(ORDER, "late", 1).start_in(&mut connection.transaction().unwrap());
    assert!(matches!(refusal, Err(dormouse::ClientError::Store(StoreError::Sealed(_)))), "{refusal:?}");
    assert_eq!(shop.run("count").ok().await, "2\n");

    assert_eq!(shop.run("unseal").json().await, json!({"was_sealed": true}));
    shop.run("start order --input 3").ok().await;
}

/// Kills a copy whose target holds it up once it `has_instances`, and checks both stores.
async fn kill_a_copy(shop: &Shop, target: &str, has_instances: impl AsyncFnMut() -> bool) {
    let mut copy = shop.run("copy").arg(target).spawn();
    eventually(has_instances).await;
    copy.kill().await.unwrap();
    for words in ["count", "start order", "unseal", "serve"] {
        dormouse(words).store(target).fails(1, "is an unfinished copy of").await;
    }
    assert!(matches!(dormouse::open(target).await, Err(StoreError::Sealed(_))));
    shop.run("start order").fails(1, "this store is sealed").await;
}

async fn copy_again(shop: &Shop, target: &str) {
    assert_eq!(shop.run("copy").arg(target).json().await["instances"], 20);
    let mut moved = Shop::open_at(Some(target.into())).await;
    moved.until(20, Status::Suspended).await;
    moved.stop_host().await;
    moved.store.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_to_a_file_that_is_killed_cannot_be_used_until_it_is_made_again() {
    let shop = Shop::closed().await;
    shop.take_orders(20).await;
    let target = format!("{}.new", shop.url);
    dormouse::open(&target).await.unwrap().close().await;
    let stall = "CREATE TRIGGER stall BEFORE INSERT ON dormouse_entries BEGIN \
        SELECT count(*) FROM (WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n); END";
    sql(&target, stall).await.unwrap();
    let look = Connection::open(&target).unwrap();
    let has_rows =
        async || look.query_row("SELECT count(*) > 0 FROM dormouse_instances", [], |row| row.get(0)).unwrap();
    kill_a_copy(&shop, &target, has_rows).await;
    sql(&target, "DROP TRIGGER stall").await.unwrap();
    copy_again(&shop, &target).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_copy_to_postgresql_that_is_killed_cannot_be_used_until_it_is_made_again() {
    let (shop, (schema, target)) = (Shop::closed().await, new_schema());
    shop.take_orders(20).await;
    // Its last look for work may still be under way, and would take the rows below.
    shop.store.close().await;
    // PostgreSQL can hold neither of these rows as it is.
    let odd =
        "INSERT INTO dormouse_intake (instance, workflow, version) VALUES (x'61ff00', 'order', 1), ('b', 'order', 'x')";
    sql(&shop.url, odd).await.unwrap();
    dormouse::open(&target).await.unwrap().close().await;
    let (mut look, gate) = (PgConnection::connect(&server()).await.unwrap(), format!("hashtext('{schema}')"));
    let stall = format!(
        "CREATE FUNCTION {schema}.stall() RETURNS trigger LANGUAGE plpgsql \
            AS 'BEGIN PERFORM pg_advisory_xact_lock(hashtext(TG_TABLE_SCHEMA)); RETURN NULL; END';
        CREATE TRIGGER stall BEFORE INSERT ON {schema}.entries EXECUTE FUNCTION {schema}.stall();"
    );
    let mut query = async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut look).await.unwrap();
    query(format!("{stall} SELECT pg_advisory_lock({gate})")).await;
    kill_a_copy(&shop, &target, async || !query(format!("SELECT FROM {schema}.instances")).await.is_empty()).await;
    query(format!("SELECT pg_advisory_unlock({gate})")).await;
    copy_again(&shop, &target).await;

    let errors = query(format!("SELECT error FROM {schema}.intake ORDER BY number")).await;
    let expected =
        ["column `instance`: it is not UTF-8 text without NUL", "column `version`: it is not a whole number"];
    assert_eq!(Vec::from_iter(errors.iter().map(|row| row.get::<&str, _>(0))), expected);
    query(format!("DROP SCHEMA {schema} CASCADE")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_seal_waits_for_an_applications_open_insert_and_refuses_one_with_an_older_snapshot() {
    let ((schema, url), folder) = (new_schema(), tempfile::tempdir().unwrap());
    dormouse::open(&url).await.unwrap().close().await;
    let (server, insert) = (server(), format!("INSERT INTO {schema}.intake (instance, signal) VALUES ('a', 'go')"));
    let run =
        async |connection: &mut PgConnection, sql: &str| sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await;
    let (mut early, mut late) =
        futures::try_join!(PgConnection::connect(&server), PgConnection::connect(&server)).unwrap();
    run(&mut early, &format!("BEGIN; {insert}")).await.unwrap();
    run(&mut late, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();

    let commit = async {
        let waiting = format!("SELECT FROM pg_locks WHERE NOT granted AND relation = '{schema}.intake'::regclass");
        eventually(async || !run(&mut early, &waiting).await.unwrap().is_empty()).await;
        run(&mut early, "COMMIT").await.unwrap();
    };
    let (copied, ()) = futures::join!(dormouse("copy").arg(folder.path().join("new.db")).store(&url).json(), commit);
    assert_eq!(copied["intake"], 1);
    assert_has(&run(&mut late, &insert).await.unwrap_err().to_string(), "could not serialize");
    drop(late);
    run(&mut early, &format!("DROP SCHEMA {schema} CASCADE")).await.unwrap();
}
