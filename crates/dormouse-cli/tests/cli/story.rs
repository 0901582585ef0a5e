//! An operator's night on call, on each backend.

use dormouse::Status;
use dormouse_postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection};
use serde_json::json;

use crate::run::{Printed, assert_has};
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn three_commands_explain_the_stuck_orders_and_a_pipe_resumes_them() {
    stuck_orders(&Shop::open().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_is_steered_through_its_life() {
    one_life(&Shop::open().await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_same_commands_work_on_postgresql() {
    let server = std::env::var("DORMOUSE_TEST_POSTGRES_URL").expect("DORMOUSE_TEST_POSTGRES_URL is set");
    let schema = format!("test_{}", uuid::Uuid::now_v7().simple());
    let url = format!("{server}{}schema={schema}", if server.contains('?') { '&' } else { '?' });
    crate::run::dormouse("list").store(&url).fails(1, "cannot open the store").await;

    let mut shop = Shop::open_at(Some(url)).await;
    one_life(&shop).await;
    stuck_orders(&shop).await;
    shop.stop_host().await;
    shop.store.close().await;

    let mut connection = PgConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE"))).execute(&mut connection).await.unwrap();
}

async fn stuck_orders(shop: &Shop) {
    shop.take_orders(300).await;
    shop.until(300, Status::Suspended).await;

    let by_status = shop.run("count --group-by workflow,status").json_lines().await;
    assert_eq!(by_status, [json!({"workflow": "order", "status": "suspended", "count": 300})]);
    let causes = shop.run("count --status suspended --group-by step,error").json_lines().await;
    assert_eq!(
        causes,
        [
            json!({"step": "charge", "error": "gateway said 503", "count": 270}),
            json!({"step": "charge", "error": "card network timed out", "count": 30}),
        ]
    );
    assert_has(shop.run("show order-17").json().await["why"].as_str().unwrap(), "gateway said 503");

    shop.mend_gateway();
    let mut list = shop.run("list --status suspended --ids").spawn();
    let mut resume = shop.run("resume - --reason mended");
    resume.command.stdin(TryInto::<std::process::Stdio>::try_into(list.stdout.take().unwrap()).unwrap());
    assert_eq!(Printed::by(resume.spawn(), 0).await.stdout, "resumed 300 instances\n");
    Printed::by(list, 0).await;

    shop.until(300, Status::Succeeded).await;
    assert_eq!(shop.run("wait order-17").ok().await, "17\n");
    assert_eq!(shop.run("count --attr total>290").ok().await, "10\n");
    let history = shop.run("history order-17").json_lines().await;
    let reserves = history.iter().filter(|entry| entry["name"] == "reserve" && entry["event"] == "succeeded");
    assert_eq!(reserves.count(), 1);
}

async fn one_life(shop: &Shop) {
    assert_eq!(shop.run("start review --id r --attr tier=gold").ok().await, "r\n");
    shop.until(1, Status::Idle).await;
    assert_eq!(shop.run("show r").json().await["holder"]["pid"], std::process::id());
    assert_eq!(shop.run("hosts").json().await["pid"], std::process::id());

    assert_eq!(shop.run("suspend r --reason audit").ok().await, "suspended r\n");
    shop.run("wait r").fails(1, "is suspended: audit").await;
    assert_eq!(shop.run("signal r approval --data 18446744073709551615").ok().await, "sent approval to r\n");
    assert_eq!(shop.run("show r").json().await["unread_signals"], 1);
    assert_eq!(shop.run("resume r").ok().await, "resumed r\n");
    assert_eq!(shop.run("wait r --timeout 1m").ok().await, "18446744073709551615\n");
    assert_eq!(shop.run("list --attr tier=gold --status completed --ids").ok().await, "r\n");

    for (command, end) in [("cancel", "cancelled"), ("terminate", "terminated")] {
        shop.run("start review --id").arg(command).ok().await;
        shop.run(command).arg(command).arg("--reason=mistake").ok().await;
        shop.run("wait").arg(command).fails(1, &format!("was {end}: mistake")).await;
    }
    assert_eq!(shop.run("queue").ok().await + &shop.run("errors").ok().await, "");
    assert_eq!(shop.run("retention 30d").json().await, json!({"seconds": 2_592_000, "expired_count": 0}));
    assert_eq!(shop.run("delete --status completed --yes").ok().await, "deleted 3 instances\n");
    shop.run("show r").fails(1, "no instance has the id `r`").await;
}
