//! `resolve` and `fork`.

use dormouse::{Status, StoreOptions};
use serde_json::json;

use crate::shop::Shop;

async fn command_in_history(shop: &Shop, id: &str) -> String {
    let history = shop.run(&format!("history {id}")).json_lines().await;
    let command = history.iter().rfind(|entry| entry["kind"] == "command").unwrap();
    let sender = format!("{}@{}", whoami::username().unwrap(), StoreOptions::default().machine);
    format!("{} {}", command["name"].as_str().unwrap(), command["detail"].as_str().unwrap()).replace(&sender, "me")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_is_resolved_with_no_host_and_the_history_says_by_whom_and_why() {
    let mut shop = Shop::open().await;
    shop.take_orders(1).await;
    shop.until(1, Status::Suspended).await;
    shop.stop_host().await;

    shop.run("resolve order-1").fails(2, "--result").await;
    shop.run("resolve order-1 --result 1 --fail no").fails(2, "cannot be used with").await;
    shop.run("resolve order-1 --result {").fails(2, "it is not JSON").await;
    shop.run("resolve order-1 --result 1 --step reserve").fails(1, "name one of: `charge`").await;
    shop.run("resolve nobody --result 1").fails(1, "no instance has the id").await;
    assert_eq!(shop.run("resolve order-1 --result 77 --reason phoned").ok().await, "resolved charge of order-1\n");
    shop.run("resolve order-1 --result 78").fails(1, "it is executing, and not suspended").await;

    shop.start_host().await;
    assert_eq!(shop.run("wait order-1").ok().await, "77\n");
    assert_eq!(command_in_history(&shop, "order-1").await, "resolve of `charge` by me: phoned");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_was_made_to_fail_is_forked_and_finishes() {
    let shop = Shop::open().await;
    shop.take_orders(1).await;
    shop.until(1, Status::Suspended).await;
    shop.run("fork order-1 --from charge").fails(1, "terminate it first").await;
    assert_eq!(shop.run("resolve order-1 --fail stolen").json().await, json!({"id": "order-1", "step": "charge"}));
    shop.run("wait order-1").fails(1, "stolen").await;

    shop.mend_gateway();
    shop.run("fork order-1 --from chrage").fails(1, "did you mean `charge`?").await;
    shop.run("fork order-1 --from charge --id order-1").fails(1, "already exists").await;
    assert_eq!(shop.run("fork order-1 --from charge --id again --reason found").ok().await, "again\n");
    assert_eq!(shop.run("wait again").ok().await, "1\n");
    assert_eq!(shop.run("show again").json().await["attributes"], json!({"total": 1}));
    assert_eq!(command_in_history(&shop, "again").await, "fork from `order-1` at `charge` by me: found");
    assert_eq!(command_in_history(&shop, "order-1").await, "fork into `again` at `charge` by me: found");
}
