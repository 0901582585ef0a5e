//! Nothing answers without the token, and nothing changes without the right one.

use std::collections::BTreeSet;

use dormouse::Status;
use serde_json::Value;

use super::server::{Ask, READ_TOKEN, Server, TOKEN};
use crate::run::assert_has;
use crate::shop::Shop;

const OPEN: [&str; 5] =
    ["GET /health", "GET /login", "GET /assets/dashboard.css", "GET /assets/icon.svg", "POST /logout"];

/// The API's operations, from its description, and every page and asset that can be reached from the first page.
async fn all_routes(server: &Server) -> BTreeSet<String> {
    let mut routes = BTreeSet::new();
    for (path, item) in server.get("/openapi.json").await["paths"].as_object().unwrap() {
        let path = Vec::from_iter(path.split('/').map(|part| if part.starts_with('{') { "order-1" } else { part }));
        routes.extend(
            item.as_object().unwrap().keys().map(|method| format!("{} {}", method.to_uppercase(), path.join("/"))),
        );
    }
    let mut unseen = vec!["/".to_owned()];
    while let Some(path) = unseen.pop() {
        if routes.insert(format!("GET {path}")) {
            let page =
                server.bare(&format!("GET {path}")).bearer_auth(TOKEN).send().await.unwrap().text().await.unwrap();
            for mark in [" href=\"/", " src=\"/", "search\" action=\"/"] {
                unseen.extend(
                    page.split(mark).skip(1).map(|link| format!("/{}", link.split(['"', '?']).next().unwrap())),
                );
            }
        }
    }
    for known in ["GET /metrics", "GET /find", "GET /instances/order-1", "DELETE /api/v1/instances/order-1"] {
        assert!(routes.contains(known), "{known} is not among {routes:?}");
    }
    routes
}

async fn stuck_shop() -> (Shop, Server) {
    let shop = Shop::open().await;
    shop.take_orders(1).await;
    shop.until(1, Status::Suspended).await;
    let server = Server::start(&shop).await;
    (shop, server)
}

async fn contents(server: &Server) -> [Value; 6] {
    let paths = ["/instances", "/instances/order-1/history", "/queue", "/retention", "/schedules", "/step-queues"];
    futures::future::join_all(paths.map(|path| server.get(path))).await.try_into().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_answers_without_the_token_but_health_and_the_login_page() {
    let (_shop, server) = stuck_shop().await;
    let forged =
        format!("{}=99999999999999999.{}", server.cookie(TOKEN).await.split('=').next().unwrap(), "0".repeat(64));
    let unknown =
        ["GET /nothing", "GET /api/v1/nothing", "PUT /instances", "OPTIONS /api/v1/instances"].map(String::from);
    for route in all_routes(&server).await.into_iter().chain(unknown).filter(|route| !OPEN.contains(&route.as_str())) {
        let requests = [
            server.bare(&route),
            server.bare(&format!("{route}?token={TOKEN}")),
            server.bare(&route).bearer_auth(&TOKEN[1..]),
            server.bare(&route).bearer_auth(""),
            server.bare(&route).header("cookie", &forged),
        ];
        for request in requests {
            let answer = request.gives(401).await;
            assert_eq!(answer.header("www-authenticate"), "Bearer");
            assert!(!answer.text.contains("gateway"), "{route}");
        }
    }
    for route in &OPEN[..4] {
        assert!(!server.bare(route).gives(200).await.text.contains("order-1"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_read_only_token_reads_every_route_and_changes_nothing() {
    let (_shop, server) = stuck_shop().await;
    let (before, cookie) = (contents(&server).await, server.cookie(READ_TOKEN).await);
    for route in all_routes(&server).await {
        let by_cookie = server.bare(&route).header("cookie", &cookie).header("origin", &server.url);
        for request in [server.bare(&route).bearer_auth(READ_TOKEN), by_cookie] {
            if route.starts_with("GET") {
                let status = request.send().await.unwrap().status();
                assert_eq!(status, server.bare(&route).bearer_auth(TOKEN).send().await.unwrap().status(), "{route}");
                assert!(!status.is_server_error(), "{route}");
            } else {
                request.refuses(403, "read-only").await;
            }
        }
    }
    assert_eq!(contents(&server).await, before);
    let page = server.bare("GET /instances/order-1").header("cookie", &cookie).gives(200).await.text;
    assert!(page.contains("read-only") && !page.contains("<dialog") && !page.contains("data-open"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_write_is_taken_from_another_site_or_under_another_name() {
    let (_shop, server) = stuck_shop().await;
    let (before, cookie) = (contents(&server).await, server.cookie(TOKEN).await);
    for route in all_routes(&server).await.into_iter().filter(|route| !route.starts_with("GET")) {
        let request = || server.bare(&route).header("cookie", &cookie);
        for origin in ["http://elsewhere.test", "http://127.0.0.1:1", "null"] {
            request().header("origin", origin).refuses(403, "own pages").await;
        }
        request().header("sec-fetch-site", "same-site").refuses(403, "own pages").await;
        request().refuses(403, "own pages").await;
        let rebound =
            request().bearer_auth(TOKEN).header("host", "elsewhere.test").header("origin", "http://elsewhere.test");
        rebound.refuses(403, "--allow-host elsewhere.test").await;
    }
    assert_eq!(contents(&server).await, before);

    for host in ["localhost:80", "OPS.test.", "[::1]:7667"] {
        server.api("GET /instances").header("host", host).gives(200).await;
    }
    server.api("GET /instances").header("host", "localhost.elsewhere.test").refuses(403, "is not").await;
    server.bare("GET /health").header("host", "elsewhere.test").gives(200).await;
    server
        .bare("DELETE /api/v1/instances/order-1")
        .header("cookie", &cookie)
        .header("origin", &server.url)
        .gives(200)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_gives_a_guarded_cookie_and_leads_only_to_our_own_pages() {
    let (_shop, server) = stuck_shop().await;
    let answer = server.bare(&format!("GET /login?token={TOKEN}&next=/hosts")).gives(303).await;
    assert_eq!(answer.header("location"), "/hosts");
    assert_has(answer.header("set-cookie"), "HttpOnly; SameSite=Lax");
    assert!(!answer.header("set-cookie").contains(TOKEN) && !answer.header("set-cookie").contains("Secure"));
    let behind_tls = server.bare(&format!("GET /login?token={TOKEN}")).header("x-forwarded-proto", "https");
    assert_has(behind_tls.gives(303).await.header("set-cookie"), "; Secure");

    for next in
        ["//elsewhere.test", "/%5Celsewhere.test", "/%09/elsewhere.test", "http://elsewhere.test", "/%0D%0Aa:b", ""]
    {
        assert_eq!(
            server.bare(&format!("GET /login?token={TOKEN}&next={next}")).gives(303).await.header("location"),
            "/"
        );
    }
    let wrong = server.bare("POST /login").body("token=hunter2").gives(401).await;
    assert!(!wrong.headers.contains_key("set-cookie") && !wrong.text.contains("hunter2"));
    assert_has(wrong.header("content-security-policy"), "default-src 'none'; script-src 'self'; style-src 'self'");
    assert!(!server.log().contains(TOKEN) && !server.log().contains("hunter2"));
}
