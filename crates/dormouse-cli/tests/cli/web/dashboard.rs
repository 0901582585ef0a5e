//! The dashboard, in Chromium.

use dormouse::{Filter, Status};
use serde_json::json;

use super::browser::Browser;
use super::server::{Ask, Server, TOKEN};
use crate::shop::{REVIEW, Shop};

const ENTER: &str = "\u{e007}";
const OPEN_BUTTON: &str = "dialog[open] button:not([type])";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn an_operator_logs_in_filters_and_suspends_resumes_and_signals_an_instance() {
    let shop = Shop::open().await;
    shop.take_orders(3).await;
    let review = shop.client.start(REVIEW, "review-1", ()).await.unwrap();
    shop.until(1, Status::Idle).await;
    let server = Server::start(&shop).await;
    let browser = Browser::open(&server).await;

    browser.go("/instances").await;
    browser.write("[name=token]", &format!("wrong{ENTER}")).await;
    browser.shows(".complaint", "not this server's token").await;
    browser.write("[name=token]", &format!("{TOKEN}{ENTER}")).await;
    browser.arrives_at("/instances").await;
    browser.shows("#found h2", "4 instances").await;
    assert_eq!(browser.ask("document.cookie").await, "");

    browser.write("[name=attr]", &format!("total{ENTER}")).await;
    browser.shows(".notice[role=alert]:not([hidden])", "is not a condition").await;
    browser.write("[name=attr]", &format!(">=2{ENTER}")).await;
    browser.arrives_at("/instances?attr=total%3E%3D2").await;
    browser.shows("#found h2", "2 instances").await;
    browser.click("#filters a").await;
    browser.arrives_at("/instances").await;
    browser.click("#status-idle").await;
    browser.arrives_at("/instances?status=idle").await;
    browser.click("#found tbody a").await;
    browser.arrives_at("/instances/review-1").await;
    browser.shows("#why", "It waits for signal approval").await;

    browser.click("[data-open=suspend]").await;
    browser.write("dialog[open] [name=reason]", &format!("fraud check{ENTER}")).await;
    browser.shows("#why", "suspended until it is resumed: fraud check").await;
    assert_eq!(browser.ask("document.querySelector('[data-open=suspend]')").await, json!(null));
    browser.click("[data-open=resume]").await;
    browser.click(OPEN_BUTTON).await;
    browser.shows("#why", "It waits for signal approval").await;

    browser.click("[data-open=signal]").await;
    browser.write("dialog[open] [name=data]", "[18446744073709551615").await;
    browser.click(OPEN_BUTTON).await;
    browser.shows("dialog[open] .complaint", "is not JSON").await;
    browser.write("dialog[open] [name=data]", "]").await;
    browser.click(OPEN_BUTTON).await;
    assert_eq!(review.final_result().await.unwrap().get(), "[18446744073709551615]");
    browser.shows("#payloads", "18446744073709551615").await;
    browser.shows("h1", "succeeded").await;

    browser.click("[data-open=delete]").await;
    browser.click(OPEN_BUTTON).await;
    browser.arrives_at("/instances").await;
    browser.shows("#found h2", "3 instances").await;
    browser.click(".top button").await;
    browser.arrives_at("/login").await;
    browser.go("/").await;
    browser.shows("h1", "Log in").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn a_stuck_group_is_resumed_with_one_button_and_ticked_rows_after_a_confirmation() {
    let shop = Shop::open().await;
    shop.take_orders(30).await;
    shop.until(30, Status::Suspended).await;
    shop.mend_gateway();
    let server = Server::start(&shop).await;
    let browser = Browser::logged_in(&server).await;

    browser.shows("#stuck li", "gateway said 503").await;
    browser.click("#stuck button").await;
    browser.shows("#bulk h2", "Resume 27 instances?").await;
    assert_eq!(shop.count(Status::Suspended).await, 30);
    browser.click(OPEN_BUTTON).await;
    browser.shows("#bulk .tally", "27 of 27 done").await;
    browser.click("#bulk [data-close]").await;
    browser.shows(".tile.succeeded", "27").await;

    browser.click("#stuck .count").await;
    browser.shows("#found h2", "3 instances").await;
    browser.click("[name=ticked][value=order-20]").await;
    browser.click("[data-bulk=terminate]").await;
    browser.shows("#bulk h2", "Terminate 1 instance?").await;
    browser.click(OPEN_BUTTON).await;
    browser.shows("#found h2", "2 instances").await;
    assert_eq!(shop.client.count(&Filter::default().ids(["order-20"]).status([Status::Terminated])).await.unwrap(), 1);
    browser.click("#bulk [data-close]").await;

    browser.click("[data-bulk=delete]").await;
    browser.shows("#bulk h2", "Delete 2 instances?").await;
    browser.write("#bulk [name=rate]", &format!("1/h{ENTER}")).await;
    browser.shows("#bulk .tally", "1 of 2 done").await;
    browser.click("#bulk [name=stop]").await;
    browser.shows("#bulk h2", "Stopped").await;
    assert_eq!(shop.count(Status::Suspended).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn markup_stays_text_and_every_page_fits_a_phone() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    let browser = Browser::logged_in(&server).await;
    let markup = "\"'></title></script><b id=planted>x</b>&amp;";
    let attributes = json!({"<b id=planted>": markup, "long": "y".repeat(200)});
    let start = json!({"workflow": "refuse", "id": markup, "input": markup, "attributes": attributes});
    let started = server.api("POST /instances?wait=1m").with(start).gives(201).await;
    let path = started.header("location").strip_prefix("/api/v1").unwrap();

    browser.write("body", "/").await;
    browser.client.active_element().await.unwrap().send_keys(&format!("{markup}{ENTER}")).await.unwrap();
    browser.arrives_at(path).await;
    for selector in ["h1", "#why", "#facts"] {
        browser.shows(selector, markup).await;
    }
    browser.shows("#payloads", &markup[1..]).await;

    browser.client.set_window_size(390, 800).await.unwrap();
    let sections = browser.ask("[...document.querySelectorAll('.top nav a')].map((link) => link.pathname)").await;
    let sections = sections.as_array().unwrap().iter().map(|path| path.as_str().unwrap().to_owned());
    let encoded = path.rsplit('/').next().unwrap();
    for path in
        sections.chain([path.into(), format!("{path}x"), format!("/instances?status={encoded}&error={encoded}")])
    {
        browser.go(&path).await;
        assert_eq!(browser.ask("document.getElementById('planted')").await, json!(null), "{path}");
        assert_eq!(browser.ask("document.documentElement.scrollWidth <= innerWidth").await, true, "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn a_page_follows_changes_made_elsewhere_and_says_when_it_cannot() {
    let mut shop = Shop::closed().await;
    let mut server = Server::start(&shop).await;
    let browser = Browser::logged_in(&server).await;
    browser.go("/instances").await;
    browser.shows("#found", "There are no instances yet").await;
    browser.click("[data-open=start]").await;
    browser.write("#start [name=id]", "order-1").await;
    browser.write("#start [name=input]", "1").await;
    browser.write("#start [name=workflow]", &format!("order{ENTER}")).await;
    browser.arrives_at("/instances/order-1").await;
    browser.shows("#why", "its application shop fails to start").await;

    browser.click("#row-0 summary").await;
    shop.start_host().await;
    browser.shows("#why", "gateway said 503").await;
    browser.shows("#timeline", "stuck").await;
    assert_eq!(
        browser.ask("[document.getElementById('row-0').open, document.activeElement.tagName]").await,
        json!([true, "SUMMARY"])
    );

    server.process.kill().await.unwrap();
    browser.shows("#stale", "out of date").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn an_operator_fires_a_schedule_answers_its_stuck_step_and_limits_a_queue() {
    let shop = Shop::open().await;
    shop.client.step_queues().set_concurrency("psp", Some(2)).await.unwrap();
    let server = Server::start(&shop).await;
    let browser = Browser::logged_in(&server).await;
    browser.go("/schedules").await;
    browser.click("[data-open=set]").await;
    for (name, text) in [("name", "leap/day"), ("workflow", "order"), ("input", "1"), ("cron", "0 3 29 2 *")] {
        browser.write(&format!("#set [name={name}]"), text).await;
    }
    browser.click(OPEN_BUTTON).await;
    browser.click("#schedules [data-url$=pause]").await;
    browser.shows("#schedules .pill", "paused").await;
    browser.click("[data-open=fire]").await;
    browser.shows("#fire .subject", "leap/day").await;
    browser.click(OPEN_BUTTON).await;

    browser.shows("#why", "gateway said 503").await;
    browser.click("[data-open=resolve]").await;
    browser.write("#resolve [name=result]", "4242").await;
    browser.click(OPEN_BUTTON).await;
    browser.shows("#payloads", "4242").await;

    browser.go("/step-queues").await;
    browser.click("[data-open=limits]").await;
    browser.write("#limits [name=concurrency]", &format!("7{ENTER}")).await;
    browser.shows("#queues", "0 of 7").await;
}
