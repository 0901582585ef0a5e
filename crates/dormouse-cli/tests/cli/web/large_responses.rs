//! Many concurrent reads of large payloads.

use dormouse::{Signal, Status};
use futures::future::join_all;
use serde_json::{Value, json};

use super::server::{Ask, Server};
use crate::shop::{REVIEW, Shop};

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn stalled_readers_of_a_large_instance_use_bounded_memory_and_delay_no_small_read() {
    use futures::StreamExt;
    use futures::stream::FuturesUnordered;

    const PAYLOAD_BYTES: usize = 15_000_000;
    let shop = Shop::open().await;
    let payload = serde_json::value::to_raw_value(&"x".repeat(PAYLOAD_BYTES)).unwrap();
    let instance = shop.client.start(REVIEW, "large", ()).await.unwrap();
    instance.signal(Signal::named("approval"), payload).await.unwrap();
    instance.result().await.unwrap();
    shop.client.start(REVIEW, "small", ()).await.unwrap();
    let server = Server::start(&shop).await;

    // 3 GB of responses, of which no body is read.
    let paths = ["", "/history", "/events", "/result", "/result?wait=1m"].repeat(40);
    let requests = paths.iter().map(|path| server.api(&format!("GET /instances/large{path}")).send());
    let (mut requests, mut stalled_responses) = (FuturesUnordered::from_iter(requests), Vec::new());
    // Streams send their headers before they load anything, so only the other responses show progress.
    while stalled_responses.iter().filter(|it: &&reqwest::Response| it.content_length().is_some()).count() < 4 {
        stalled_responses.push(requests.next().await.unwrap().unwrap());
    }
    for _ in 0..20 {
        assert_eq!(server.get("/instances/small").await["id"], "small");
    }
    drop((requests, stalled_responses));

    let details = server.get("/instances/large").await;
    assert_eq!(details["output"].as_str().unwrap().len(), PAYLOAD_BYTES);
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id().unwrap())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    let peak_mib = peak.trim().parse::<usize>().unwrap() / 1024;
    assert!(peak_mib < 700, "the service used {peak_mib} MiB");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_request_that_waits_for_one_instance_gets_its_large_output() {
    let shop = Shop::open().await;
    let instance = shop.client.start(REVIEW, "large", ()).await.unwrap();
    shop.until(1, Status::Idle).await;
    let (server, text) = (Server::start(&shop).await, "x".repeat(1_100_000));
    let responses = join_all((0..12).map(|_| server.get("/instances/large/result?wait=1m")));
    let send_signal = async {
        server.api("GET /instances/large/result?wait=200ms").gives(202).await;
        instance.signal(Signal::named("approval"), text.clone()).await.unwrap();
    };
    let (responses, ()) = tokio::join!(responses, send_signal);
    assert!(responses.iter().all(|response| response["output"] == text));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_of_schedules_ends_early_once_its_inputs_are_large() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    for name in ["a", "b", "c"] {
        let schedule = json!({"workflow": "echo", "every": "1d", "input": "x".repeat(2_200_000)});
        server.api(&format!("PUT /schedules/{name}")).with(schedule).gives(200).await;
    }
    let get_names =
        |page: &Value| Value::from_iter(page["items"].as_array().unwrap().iter().map(|it| it["name"].clone()));
    let page = server.get("/schedules").await;
    assert_eq!((get_names(&page), &page["next_cursor"]), (json!(["a", "b"]), &json!("b")));
    let page = server.get("/schedules?cursor=b").await;
    assert_eq!((get_names(&page), &page["next_cursor"]), (json!(["c"]), &Value::Null));
}
