//! `schedule`, `steps` and `publish`.

use dormouse::{Ctx, Event, Host, Received, Status, StepQueue, Topic, Workflow};
use serde_json::{Value, json};

use crate::run::assert_has;
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn a_schedule_is_set_listed_steered_and_removed() {
    let shop = Shop::open().await;
    let set =
        shop.run("schedule set nightly --workflow echo --zone Europe/Berlin --input 7 --attr team=a --missed ALL");
    assert_has(&set.arg("--cron").arg("30 2 * * *").ok().await, "(30 2 * * * in Europe/Berlin); it fires next at 2");
    let listed = shop.run("schedule list").json().await;
    let told =
        json!(["name", "workflow", "cron", "zone", "input", "overlap", "missed", "paused"].map(|key| &listed[key]));
    assert_eq!(told, json!(["nightly", "echo", "30 2 * * *", "Europe/Berlin", 7, "skip", "all", false]));
    assert_eq!(listed["next"].as_array().unwrap().len(), 5);

    assert_eq!(shop.run("schedule pause nightly").json().await["next"], json!([]));
    assert_has(&shop.run("schedule list").ok().await, "paused");
    let id = shop.run("schedule fire nightly").lines().await.remove(0);
    assert_eq!(shop.run("wait").arg(&id).ok().await, "7\n");
    assert_eq!(shop.run("list --ids --attr schedule=nightly --attr team=a").lines().await, [id]);
    assert_eq!(shop.run("schedule resume nightly").json().await["paused"], false);
    assert_eq!(shop.run("schedule remove nightly").json().await["cron"], "30 2 * * *");
    shop.run("schedule remove nightly").fails(1, "no schedule is named `nightly`").await;

    shop.run("schedule set review --every 100ms --overlap allow").ok().await;
    while shop.count(Status::Idle).await < 2 {
        tokio::task::yield_now().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_schedule_rate_or_queue_is_refused_with_the_cause() {
    let shop = Shop::closed().await;
    let cron = |expression: &str| shop.run("schedule set echo --cron").arg(expression);
    cron("* * *").fails(2, "is not a cron expression").await;
    cron("0 0 31 4 *").fails(2, "would never fire").await;
    cron("@daily").arg("--zone=Berlin").fails(2, "is not a time zone").await;
    shop.run("schedule set echo").fails(2, "--cron").await;
    shop.run("schedule set echo --every 0s").fails(2, "too often").await;
    shop.run("schedule set echo --every 1h --zone UTC").fails(2, "--zone").await;
    shop.run("schedule set echo --every 1h --overlap queue").fails(2, "skip, allow, queue-one").await;
    shop.run("schedule set echo --on-event paid --input 1").fails(2, "--input: it would have no effect").await;
    shop.run("schedule set ecko --every 1h").fails(1, "did you mean `echo`").await;
    shop.run("steps set psp --rate 5/fortnight").fails(2, "is not a rate").await;
    shop.run("steps set psp --concurrency 0").fails(2, "pause it").await;
    shop.run("steps set psp").fails(2, "--concurrency").await;
    shop.run("steps pause psp").fails(1, "no step queue is named `psp`").await;
    assert_eq!([shop.run("schedule list --json").ok().await, shop.run("steps list --json").ok().await], ["", ""]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_queue_is_changed_from_another_process() {
    const PAY: Workflow<(), ()> = Workflow::new("pay");
    let shop = Shop::closed().await;
    let pay = |ctx: Ctx<()>, ()| ctx.step("charge", async |_| Ok(())).queue(StepQueue::new("psp").concurrency(9));
    let _host = Host::builder(&shop.store, ()).register(PAY, pay).start().await.unwrap();
    assert_eq!(shop.run("steps set psp --rate 600/m").ok().await, "step queue psp runs any number at once, at 600/m\n");
    shop.run("steps pause psp").ok().await;
    shop.run("start pay --id a").ok().await;
    shop.until(1, Status::Idle).await;
    assert_has(&shop.run("show a").ok().await, "which is paused");
    let expected = json!({"name": "psp", "concurrency": 9, "rate": "600/m", "overruled": true, "paused": true, "running": 0, "waiting": 1});
    assert_eq!(shop.run("steps list").json().await, expected);
    shop.run("steps resume psp").ok().await;
    shop.run("wait a").ok().await;
    assert_eq!(shop.run("steps set psp --concurrency OFF").json().await["concurrency"], Value::Null);
    assert_eq!(shop.run("steps set psp --reset").ok().await, "step queue psp runs 9 at once, at any rate\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_is_published_before_or_after_its_wait() {
    const ASK: Workflow<String, (Received<u64>, Option<u64>)> = Workflow::new("ask");
    let shop = Shop::closed().await;
    let ask = async |ctx: Ctx<()>, key: String| {
        let first = ctx.listen("payment", [Topic::event("paid", &key)]).await?;
        Ok((first, ctx.event(Event::named("paid"), key).timeout(dormouse::secs(0)).await?))
    };
    let host = Host::builder(&shop.store, ()).register(ASK, ask).start().await.unwrap();
    for _ in 0..2 {
        shop.run("publish paid --key early --data 18446744073709551615 --id evt_1 --source psp --keep 7d").ok().await;
    }
    let (early, repeat) = host.client().start(ASK, "a", "early".into()).await.unwrap().result().await.unwrap();
    assert_eq!((early.data, early.source.as_deref(), repeat), (u64::MAX, Some("psp"), None));
    let late = host.client().start(ASK, "b", "late".into()).await.unwrap();
    assert_eq!(shop.run("publish paid --key late --data 2").json().await, json!({"event": "paid", "key": "late"}));
    assert_eq!(late.result().await.unwrap().0.data, 2);
    shop.run("publish paid").fails(2, "--key").await;
}
