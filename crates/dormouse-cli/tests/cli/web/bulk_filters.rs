//! A bulk command over HTTP, and instances that stop matching its filter.

use dormouse::{Filter, Signal, Status};
use serde_json::json;

use super::server::{Ask, Server};
use crate::shop::{REVIEW, Shop};

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_command_skips_an_instance_that_stops_matching_while_it_runs() {
    let shop = Shop::open().await;
    for id in ["oldest", "middle", "newest"] {
        shop.client.start(REVIEW, id, ()).await.unwrap();
    }
    shop.until(3, Status::Idle).await;
    let server = Server::start(&shop).await;
    let request = server.api("POST /bulk?status=idle").with(json!({"command": "delete", "rate": "1/5s"}));
    let job_id = request.gives(202).await.json()["id"].as_str().unwrap().to_owned();
    // The first deletion shows that the listing has been read.
    shop.until(2, Status::Idle).await;
    shop.client.signal("oldest", Signal::named("approval"), true).await.unwrap();

    let progress = server.get(&format!("/bulk/{job_id}?wait=1m")).await;
    assert_eq!(json!(["state", "done", "skipped", "refused"].map(|key| &progress[key])), json!(["finished", 2, 1, 0]));
    assert_eq!(shop.client.count(&Filter::default().ids(["oldest"])).await.unwrap(), 1);
}
