//! The router inside an application's own server.

use axum::routing::get;
use dormouse::{Client, Ctx, Host, Retry, Workflow, millis};
use dormouse_server::{Access, Caller, Token, Web};
use serde_json::json;

use super::server::{Ask, Http, TOKEN, eventually};
use crate::run::assert_has;
use crate::shop::Shop;

/// Serves it under `/ops`, beside the application's own page.
async fn mount(client: Client, access: Access) -> Http {
    let app = axum::Router::new()
        .route("/", get(async || "the shop"))
        .nest_service("/ops", Web::new(client, access).router());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let http = Http::at(&format!("http://{}/ops", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, app).into_future());
    http
}

fn by_token() -> Access {
    Access::token(Token::new(TOKEN).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn under_a_path_every_link_and_cookie_stays_there() {
    let shop = Shop::open().await;
    let ops = mount(shop.host.as_ref().unwrap().client(), by_token()).await;
    for _ in 0..2 {
        let start = ops.api("POST /instances?wait=1m").header("idempotency-key", "k");
        let answer = start.with(json!({"workflow": "echo", "id": "a", "input": 7})).gives(201).await;
        assert_eq!((answer.header("location"), &answer.json()["output"]), ("/ops/api/v1/instances/a", &json!(7)));
    }
    ops.api("GET /instances?stauts=idle").refuses(400, "did you mean").await;
    assert_eq!(ops.get("/openapi.json").await["servers"][0]["url"], "/ops");
    for path in ["", "/instances", "/instances/a", "/hosts"] {
        let page = ops.page(path).await;
        assert_eq!(
            page.matches("=\"/ops").count(),
            page.matches("=\"/").count() - page.matches("=\"/\" autocomplete").count()
        );
    }
    assert_eq!(ops.page("/").await.matches("<h1>Overview").count(), 1);
    let login = ops.bare(&format!("GET /login?token={TOKEN}")).gives(303).await;
    assert_eq!(login.header("location"), "/ops");
    assert_has(login.header("set-cookie"), "Path=/ops;");
    assert_has(&ops.bare("GET /instances").gives(401).await.text, "action=\"/ops/login\"");
    assert_eq!(Http::at(ops.url.trim_end_matches("/ops")).bare("GET /").gives(200).await.text, "the shop");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_application_can_decide_who_gets_in() {
    let shop = Shop::closed().await;
    shop.take_orders(1).await;
    let access = Access::decided_by(|request| match request.headers.get("x-user")?.to_str().ok()? {
        "alice" => Some(Caller::operator("alice")),
        name => Some(Caller::reader(name)),
    });
    let ops = mount(shop.client.clone(), access).await;
    let suspend = || ops.bare("POST /api/v1/instances/order-1/suspend");
    suspend().bearer_auth(TOKEN).refuses(403, "not let you in").await;
    suspend().header("x-user", "bob").refuses(403, "read-only").await;
    suspend().header("x-user", "alice").header("origin", "http://elsewhere.test").refuses(403, "own pages").await;
    suspend().header("x-user", "alice").gives(200).await;
    assert_has(&ops.bare("GET /instances/order-1").header("x-user", "bob").gives(200).await.text, "by alice");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeline_of_ten_thousand_records_is_a_small_page_on_which_trouble_can_be_found() {
    const IMPORT: Workflow<(), ()> = Workflow::new("import");
    let import = async |ctx: Ctx<()>, ()| {
        let row = |number| {
            let step = ctx.step(format!("row-{number}"), move |step| async move {
                if number == 4321 && step.attempt() == 1 { Err(dormouse::Error::new("it is locked")) } else { Ok(()) }
            });
            step.retry(Retry::attempts(2).delay(millis(1)))
        };
        futures::future::try_join_all((0..5000).map(row)).await.map(drop)
    };
    let store = dormouse::open("memory://").await.unwrap();
    let host = Host::builder(&store, ()).register(IMPORT, import).start().await.unwrap();
    host.client().start(IMPORT, "a", ()).await.unwrap().result().await.unwrap();
    let ops = mount(host.client(), by_token()).await;

    let rows = |page: &str| page.matches("<details id=\"row-").count();
    let latest = ops.page("/instances/a").await;
    assert!(rows(&latest) == 100 && latest.len() < 200_000, "{} rows in {} bytes", rows(&latest), latest.len());
    let trouble = ops.page("/instances/a?only=trouble").await;
    assert!(rows(&trouble) == 1 && trouble.contains("it is locked") && trouble.contains("succeeded, 2 tries"));
    assert_eq!(rows(&ops.page("/instances/a?name=ROW-4999").await), 1);
    assert_has(&ops.page("/instances/a?back=999").await, "<strong>started</strong>");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_store_is_counted_in_the_background() {
    let mut shop = Shop::open_at(Some("memory://".into())).await;
    shop.stop_host().await;
    shop.take_orders(10_050).await;
    let ops = mount(shop.client.clone(), by_token()).await;
    for words in ["10,050 in all", "10,050 started"] {
        eventually(words, async || ops.page("").await.contains(words).then_some(())).await;
    }
    shop.client.delete("order-1").await.unwrap();
    eventually("it is counted again", async || ops.page("").await.contains("10,049 in all").then_some(())).await;
    assert_has(&ops.page("/instances").await, "0+ instances");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sealed_store_is_shown_refuses_writes_and_can_be_unsealed() {
    let shop = Shop::closed().await;
    shop.run("copy").arg(format!("{}-copy", shop.url)).exits(0).await;
    let ops = mount(shop.client.clone(), by_token()).await;
    let start = || ops.api("POST /instances").with(json!({"workflow": "echo"}));
    assert_eq!(start().refuses(409, "shop.db-copy").await["code"], "sealed");
    assert_has(&ops.page("").await, "shop.db-copy");
    assert_eq!(ops.api("DELETE /seal").gives(200).await.json()["was_sealed"], true);
    assert_eq!(ops.get("/seal").await, json!({"notice": null}));
    start().gives(201).await;
}
