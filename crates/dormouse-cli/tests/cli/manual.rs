//! The commands, SQL and settings on the manual's pages. Their paths and URLs are replaced by the test's own.

use std::path::Path;

use dormouse::{Ctx, Host, Signal, Status, StepQueue, Workflow};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::copy::{new_schema, sql};
use crate::run::{DEADLINE, assert_has, dormouse};
use crate::shop::Shop;
use crate::transcript::{block, examples};

const DEPLOYING: &str = include_str!("../../../../docs/deploying.md");

/// `cargo` and the scripts are left to `scripts/check-installed` and the examples' tests.
async fn follow(page: &str, store: &str, folder: &Path) {
    let commands = Vec::from_iter(examples(page).into_iter().filter(|it| it.command.starts_with("dormouse ")));
    assert!(!commands.is_empty());
    for example in commands {
        example.check_end(store, folder).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_readmes_commands_resume_what_is_stuck() {
    let (shop, folder) = (Shop::open().await, tempfile::tempdir().unwrap());
    shop.take_orders(17).await;
    shop.until(17, Status::Suspended).await;
    shop.mend_gateway();
    follow(include_str!("../../../../README.md"), &shop.url, folder.path()).await;
    shop.until(17, Status::Succeeded).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_quick_starts_first_commands_find_the_order() {
    let (shop, folder) = (Shop::open().await, tempfile::tempdir().unwrap());
    shop.run("start order --id order-2dc5777e --input 1").ok().await;
    let (first_part, _) = include_str!("../../../../docs/quick-start.md").split_once("## Your own program").unwrap();
    follow(first_part, &shop.url, folder.path()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_on_the_page_on_scheduling_set_a_schedule_and_steer_a_queue() {
    const BILL: Workflow<(), ()> = Workflow::new("bill");
    let (shop, folder) = (Shop::closed().await, tempfile::tempdir().unwrap());
    let bill = |ctx: Ctx<()>, ()| ctx.step("charge", async |_| Ok(())).queue(StepQueue::new("psp").concurrency(5));
    let host = Host::builder(&shop.store, ()).register(BILL, bill).start().await.unwrap();
    host.client().start(BILL, "bill-1", ()).await.unwrap().result().await.unwrap();

    follow(include_str!("../../../../docs/scheduling.md"), &shop.url, folder.path()).await;
    assert_eq!(shop.run("schedule list").json().await["zone"], "Europe/Berlin");
    let queue = shop.run("steps list").json().await;
    assert_eq!(json!([queue["concurrency"], queue["paused"]]), json!([2, true]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_commands_on_the_page_on_deploying_back_up_and_move_a_store() {
    let (folder, (schema, url)) = (tempfile::tempdir().unwrap(), new_schema());
    let mut shop = Shop::open_at(Some(folder.path().join("orders.db").display().to_string())).await;
    shop.take_orders(2).await;
    shop.stop_host().await;

    let page = DEPLOYING.replace("/backups/", "").replace("postgres://app@db/shop", &format!("'{url}'"));
    assert!(!page.contains("copy postgres:"), "the page names another server");
    follow(&page, &shop.url, folder.path()).await;
    assert_eq!(dormouse("count").store(folder.path().join("orders-0131.db")).ok().await, "2\n");
    assert_eq!(dormouse("count").store(&url).ok().await, "2\n");
    sql(&url, &format!("DROP SCHEMA {schema} CASCADE")).await.unwrap();
}

#[tokio::test]
async fn the_systemd_units_command_serves_the_manuals_configuration() {
    let folder = tempfile::tempdir().unwrap();
    let configuration = block(DEPLOYING, "toml").replace("\"/var/lib/dormouse/", "\"").replace("\"/opt/", "\"");
    assert!(!configuration.contains("\"/"), "the page names another path");
    std::fs::write(folder.path().join("dormouse.toml"), configuration).unwrap();
    let start = block(DEPLOYING, "ini").lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/dormouse"));
    let mut serve = dormouse(&start.unwrap().replace("/etc/dormouse/", "")).arg("--listen=127.0.0.1:0");
    serve.command.current_dir(folder.path());

    let mut service = serve.spawn();
    let mut log = BufReader::new(service.stderr.take().unwrap()).lines();
    let serving = async { while !log.next_line().await.unwrap().unwrap().contains("serving") {} };
    tokio::time::timeout(DEADLINE, serving).await.unwrap();
    dormouse("start order --version 2").store(folder.path().join("orders.db")).ok().await;
    kill_process(Pid::from_raw(service.id().unwrap().cast_signed()).unwrap(), rustix::process::Signal::TERM).unwrap();
    assert!(service.wait().await.unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_sql_on_the_page_on_transactions_starts_and_approves_an_order() {
    const ORDER: Workflow<Value, Value> = Workflow::new("order");
    let (schema, url) = new_schema();
    let store = dormouse::open(&url).await.unwrap();
    let order = async |ctx: Ctx<()>, order| Ok(json!([order, ctx.signal(Signal::<bool>::new("approval")).await?]));
    let host = Host::builder(&store, ()).register(ORDER, order).start().await.unwrap();

    let statements = block(include_str!("../../../../docs/transactions.md"), "sql");
    sql(&url, &statements.replace("dormouse.intake", &format!("{schema}.intake"))).await.unwrap();
    let taken = async {
        while host.client().describe("order-17").await.is_err() {
            tokio::time::sleep(dormouse::millis(10)).await;
        }
        host.client().handle(ORDER, "order-17").result().await.unwrap()
    };
    assert_eq!(tokio::time::timeout(DEADLINE, taken).await.unwrap(), json!([{"total": 42}, true]));
    host.shutdown(DEADLINE).await;
    store.close().await;
    sql(&url, &format!("DROP SCHEMA {schema} CASCADE")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_script_on_the_page_on_postgresql_gives_a_server() {
    let folder = tempfile::tempdir().unwrap();
    let script = block(include_str!("../../../../docs/postgres.md"), "sh").replace("/tmp/scratch", "\"$FOLDER\"");
    let script = format!("trap 'scripts/postgres stop \"$FOLDER\"' EXIT\necho 'SELECT 6 * 7' | {{{script}}}");
    let mut shell = Command::new("sh");
    shell.args(["-euc", &script]).env("FOLDER", folder.path()).env_remove("DORMOUSE_TEST_POSTGRES_URL");
    let output = shell.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_has(str::from_utf8(&output.stdout).unwrap(), "42");
}
