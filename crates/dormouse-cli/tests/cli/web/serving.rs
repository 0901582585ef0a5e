//! `dormouse serve` itself: its port, its token, its metrics and its stop.

use std::os::unix::fs::PermissionsExt;

use dormouse::Status;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::server::{Ask, Http, Server, TOKEN, serve};
use crate::run::{BINARY, DEADLINE, assert_has};
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn with_no_token_it_makes_one_that_stays_private_and_out_of_the_log() {
    let (shop, folder) = (Shop::closed().await, tempfile::tempdir().unwrap());
    let (start, file) = (|| serve(&shop, folder.path(), "--listen 0"), folder.path().join("dormouse.token"));
    let (first, second) = tokio::join!(Server::run(start()), Server::run(start()));
    let token = std::fs::read_to_string(&file).unwrap().trim().to_owned();
    assert_eq!((token.len(), file.metadata().unwrap().permissions().mode() & 0o777), (64, 0o600));
    for server in [first, second] {
        assert!(server.url.starts_with("http://127.0.0.1:") && !server.log().contains(&token));
        assert_has(&server.log(), "dormouse.token");
        server.bare("GET /api/v1/instances").gives(401).await;
        server.bare("GET /api/v1/instances").bearer_auth(&token).gives(200).await;
    }

    std::fs::write(&file, "\u{feff}saved-on-windows\r\n").unwrap();
    Server::run(start()).await.bare("GET /metrics").bearer_auth("saved-on-windows").gives(200).await;
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    start().fails(2, "chmod 600").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_terminal_is_shown_a_link_that_logs_in() {
    let (shop, folder) = (Shop::closed().await, tempfile::tempdir().unwrap());
    let (pty, pts) = pty_process::open().unwrap();
    let command = pty_process::Command::new(BINARY).args(["serve", "--listen", "0", "--store", &shop.url]);
    let _service = command.env_clear().current_dir(folder.path()).kill_on_drop(true).spawn(pts).unwrap();
    let mut lines = BufReader::new(pty).lines();
    let link = loop {
        let line = tokio::time::timeout(DEADLINE, lines.next_line()).await.unwrap().unwrap().unwrap();
        if let Some(link) = line.strip_prefix("log in at ") {
            break link.to_owned();
        }
    };
    let (url, path) = link.split_at(link.find("/login").unwrap());
    let answer = Http::at(url).bare(&format!("GET {path}")).gives(303).await;
    let cookie = answer.header("set-cookie").split(';').next().unwrap();
    Http::at(url).bare("GET /").header("cookie", cookie).gives(200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_address_or_token_refuses_at_the_start() {
    let (shop, folder) = (Shop::closed().await, tempfile::tempdir().unwrap());
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    serve(&shop, folder.path(), &format!("--listen {}", taken.local_addr().unwrap()))
        .fails(1, "cannot listen on")
        .await;
    serve(&shop, folder.path(), "--listen localhost").fails(2, "and a port").await;
    serve(&shop, folder.path(), "--listen 0 --allow-host https://ops.test").fails(2, "only the name").await;
    serve(&shop, folder.path(), "--listen 0 --token-file missing/token").fails(2, "set DORMOUSE_TOKEN").await;
    for (token, words) in [(" ", "is empty"), ("two words", "only ASCII"), (TOKEN, "the same")] {
        let mut run = serve(&shop, folder.path(), "--listen 0");
        run.command.env("DORMOUSE_TOKEN", token).env("DORMOUSE_READ_TOKEN", TOKEN);
        run.fails(2, words).await;
    }
    serve(&shop, folder.path(), "--listen 0 --store nowhere://x").fails(1, "nowhere").await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_answers_those_who_wait_and_closes_streams() {
    let shop = Shop::closed().await;
    let mut server = Server::start(&shop).await;
    let waiting = server.api("POST /instances?wait=10m").with(json!({"workflow": "echo", "id": "a"})).gives(202);
    let stop = async {
        shop.until(1, Status::Executing).await;
        let stream = server.api("GET /instances/a/events").send().await.unwrap();
        kill_process(Pid::from_raw(server.process.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
        stream.text().await.unwrap()
    };
    assert_eq!(tokio::join!(waiting, stop).0.json()["status"], "executing");
    assert!(server.process.wait().await.unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_metrics_count_what_is_stuck_and_what_waits_and_name_no_instance() {
    let mut shop = Shop::open().await;
    let server = Server::start(&shop).await;
    shop.take_orders(3).await;
    shop.until(3, Status::Suspended).await;
    shop.stop_host().await;
    server.api("POST /instances").with(json!({"workflow": "echo"})).gives(201).await;

    let metrics = server.page("/metrics").await;
    let value =
        |name: &str| metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok()).unwrap();
    assert_eq!(value("dormouse_suspended_instances{workflow=\"order\"}"), 3.0);
    assert_eq!(value("dormouse_suspended_instances{workflow=\"echo\"}"), 0.0);
    assert!(value("dormouse_oldest_runnable_seconds{workflow=\"echo\"}") > 0.0);
    assert_eq!(["dormouse_store_up", "dormouse_hosts", "dormouse_command_queue_depth"].map(value), [1.0, 0.0, 0.0]);
    assert!(!metrics.contains("order-1"));
}
