//! The examples on the page on the HTTP API.

use dormouse::{Ctx, Host, Status, Workflow};
use serde_json::Value;

use super::server::{Ask, Server, serve};
use crate::shop::Shop;
use crate::transcript::examples;

const PAGE: &str = include_str!("../../../../../docs/http-api.md");

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs curl; run scripts/test"]
async fn each_request_in_the_manual_gets_the_answer_that_it_shows() {
    let (shop, folder) = (Shop::open().await, tempfile::tempdir().unwrap());
    let greet = async |_: Ctx<()>, name: String| Ok(format!("hello, {name}"));
    let _host = Host::builder(&shop.store, ()).register(Workflow::new("greet"), greet).start().await.unwrap();
    shop.take_orders(3).await;
    shop.until(3, Status::Suspended).await;
    shop.mend_gateway();
    let server = Server::run(serve(&shop, folder.path(), "--listen 127.0.0.1:0")).await;
    for mut example in examples(PAGE) {
        assert!(example.command.contains("http://127.0.0.1:7667/"));
        example.command = example.command.replace("http://127.0.0.1:7667", &server.url);
        example.check(&shop.url, folder.path()).await;
    }
    shop.until(4, Status::Succeeded).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_error_in_the_manual_is_a_real_one() {
    let shop = Shop::closed().await;
    let shown: Value = PAGE.split("```json").nth(1).unwrap().split("```").next().unwrap().parse().unwrap();
    assert_eq!(Server::start(&shop).await.api("GET /instances?limit=0").gives(400).await.json(), shown);
}
