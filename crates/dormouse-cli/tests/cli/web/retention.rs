//! Shortening the retention period through the API and the dashboard.

use dormouse::days;
use serde_json::json;

use super::browser::Browser;
use super::server::{Ask, Server};
use crate::retention::create_old_instances;
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn a_retention_period_that_deletes_instances_needs_confirm() {
    let shop = Shop::closed().await;
    create_old_instances(&shop).await;
    let server = Server::start(&shop).await;
    let set_retention = |body| server.api("PUT /retention").with(body);
    set_retention(json!({"period": "3M", "confirm": true})).refuses(400, "minutes or months").await;
    let problem = set_retention(json!({"period": "30d"})).refuses(409, "would delete 2 instances").await;
    assert_eq!(problem["code"], "confirmation_required");
    let preview = set_retention(json!({"period": "1d", "dry_run": true, "confirm": true})).gives(200).await;
    assert_eq!(preview.json()["expired_count"], 3);
    assert_eq!(server.get("/retention").await, json!({"seconds": null}));

    let response = set_retention(json!({"period": "30d", "confirm": true})).gives(200).await;
    assert_eq!(response.json(), json!({"seconds": 30 * 86_400, "expired_count": 2}));
    assert_eq!(server.get("/retention").await, json!({"seconds": 30 * 86_400}));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn the_dashboard_shows_what_a_retention_period_deletes_before_it_is_set() {
    const SUBMIT_BUTTON: &str = "dialog[open] button:not([type])";
    let shop = Shop::closed().await;
    create_old_instances(&shop).await;
    let server = Server::start(&shop).await;
    let browser = Browser::logged_in(&server).await;
    browser.go("/hosts").await;
    browser.click("[data-open=retention]").await;
    for (period, expected_text) in [("1d", "Delete 3 instances now"), ("30d", "Delete 2 instances now")] {
        // Editing the period must withdraw the confirmation of the previous one.
        browser.ask("document.querySelector('[name=period]').value = ''").await;
        browser.write("[name=period]", period).await;
        browser.click(SUBMIT_BUTTON).await;
        browser.shows(".confirmation", expected_text).await;
        browser.click(SUBMIT_BUTTON).await;
        assert_eq!(shop.store.instances().retention().await.unwrap(), None);
        browser.click("[name=confirm]").await;
    }
    browser.click(SUBMIT_BUTTON).await;
    browser.shows("main", "kept for 30d").await;
    assert_eq!(shop.store.instances().retention().await.unwrap(), Some(days(30)));
}
