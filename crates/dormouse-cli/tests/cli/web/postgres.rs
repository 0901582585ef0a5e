//! What reaches the database in a way of its own, on PostgreSQL.

use dormouse::Status;
use dormouse::postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection};
use serde_json::json;

use super::server::{Ask, Server};
use crate::run::assert_has;
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn repeats_large_inputs_pages_and_metrics_work_on_postgresql() {
    let database = std::env::var("DORMOUSE_TEST_POSTGRES_URL").expect("DORMOUSE_TEST_POSTGRES_URL is set");
    let schema = format!("test_{}", uuid::Uuid::now_v7().simple());
    let url = format!("{database}{}schema={schema}", if database.contains('?') { '&' } else { '?' });
    let mut shop = Shop::open_at(Some(url)).await;
    let server = Server::start(&shop).await;

    let repeat = || server.api("POST /instances?wait=1m").header("idempotency-key", "k");
    let racing = (0..10).map(|_| repeat().with(json!({"workflow": "refuse", "input": "a\0b"})).gives(201));
    for answer in futures::future::join_all(racing).await {
        assert_eq!(answer.json()["error"]["message"], "a\0b");
    }
    let large = |mebibytes: usize| {
        let body = format!(r#"{{"workflow":"echo","input":"{}"}}"#, "x".repeat(mebibytes << 20));
        server.api("POST /instances?wait=2m").body(body)
    };
    large(17).refuses(413, "16 MiB").await;
    assert_eq!(large(15).gives(201).await.json()["output"].as_str().unwrap().len(), 15 << 20);
    shop.take_orders(60).await;
    shop.until(60, Status::Suspended).await;
    for (path, words) in [
        ("/", "62 started"),
        ("/instances?attr=total>5", "55 instances"),
        ("/instances?error=a%00b", "1 instance"),
        ("/instances/order-1", "gateway said 503"),
        ("/metrics", "dormouse_suspended_instances{workflow=\"order\"} 60"),
    ] {
        assert_has(&server.page(path).await, words);
    }

    drop(server);
    shop.stop_host().await;
    shop.store.close().await;
    let mut connection = PgConnection::connect(&database).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE"))).execute(&mut connection).await.unwrap();
}
