//! The subscription example, under the test kit.

#[path = "../subscription/billing.rs"]
mod billing;
#[path = "../subscription/release_1.rs"]
mod release_1;
#[path = "../subscription/release_2.rs"]
mod release_2;

use std::ops::ControlFlow::Continue;

use anyhow::Result;
use billing::{END_TRIAL, Plan, REFUND, SUBSCRIPTION, Services, charge, refund, renewal, trial};
use dormouse::host::HostBuilder;
use dormouse::testing::{Test, TestError, crash_at_every_commit};
use dormouse::{ClientError, Ctx, Error, Handle, Timestamp, days, hours, secs};

/// A host that lacks only a release.
fn host(test: &Test, services: &Services) -> HostBuilder<Services> {
    test.host(services.clone()).handler(REFUND, refund)
}

async fn subscribe(test: &Test, zone: &str) -> Result<Handle<()>, ClientError> {
    test.client().start(SUBSCRIPTION, "ada", Plan { cents: 900, zone: zone.into() }).await
}

/// What the services have done since this was last asked.
fn news(services: &Services) -> Vec<String> {
    services.lock().expect("no step has panicked").drain(..).map(|(_key, what)| what).collect()
}

#[tokio::test]
async fn months_follow_the_customers_calendar() -> Result<()> {
    let (test, services) = (Test::in_memory().await?, Services::default());
    let _host = host(&test, &services).register(SUBSCRIPTION, release_1::subscription).start().await?;
    test.sleep_until("2020-01-17T09:00Z".parse::<Timestamp>()?).await?;
    subscribe(&test, "Europe/London").await?;

    // A leap day, summer time, and a month of thirty days.
    for (month, due) in (1..).zip(["01-31T09:00Z", "02-29T09:00Z", "03-31T09:00+01", "04-30T09:00+01"]) {
        test.sleep_until(format!("2020-{due}").parse::<Timestamp>()? - secs(1)).await?;
        assert!(news(&services).is_empty(), "charged before {due}");
        test.sleep(secs(1)).await?;
        assert_eq!(news(&services), [format!("ada: charge 900 for month {month}")]);
    }
    Ok(())
}

#[tokio::test]
async fn a_misspelt_zone_fails_at_once() -> Result<()> {
    let (test, services) = (Test::in_memory().await?, Services::default());
    let _host = host(&test, &services).register(SUBSCRIPTION, release_1::subscription).start().await?;
    let ada = subscribe(&test, "Europe/Londen").await?;
    assert!(test.result(&ada).await.unwrap_err().to_string().contains("Europe/Londen"));
    assert_eq!(test.elapsed(), secs(0));
    Ok(())
}

#[tokio::test]
async fn a_cancel_in_the_trial_costs_nothing() -> Result<()> {
    let (test, services) = (Test::in_memory().await?, Services::default());
    let _host = host(&test, &services).register(SUBSCRIPTION, release_1::subscription).start().await?;
    let ada = subscribe(&test, "UTC").await?;
    test.sleep(days(13)).await?;
    test.client().cancel(&ada).await?;
    assert!(matches!(test.result(&ada).await, Err(TestError::Client(ClientError::Cancelled { .. }))));
    assert!(news(&services).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_declined_card_is_tried_for_three_days_and_then_ends_the_subscription() -> Result<()> {
    let (test, services) = (Test::in_memory().await?, Services::default());
    let _host = host(&test, &services).register(SUBSCRIPTION, release_1::subscription).start().await?;
    let ada = subscribe(&test, "UTC").await?;
    test.stub("charge", |step| if step.attempt() < 4 { Err(Error::new("declined")) } else { Ok(1) });
    ada.signal(END_TRIAL, ()).await?;

    test.sleep(days(30)).await?;
    test.stub::<i32>("charge", |_| Err(Error::new("declined")));
    assert!(test.result(&ada).await.unwrap_err().to_string().contains("declined"));
    // The first month's retries have not moved the second. Each delay is up to a quarter longer than it was set.
    assert!((days(31) + hours(72)..=days(31) + hours(90)).contains(&test.elapsed()));
    assert_eq!(news(&services), ["ada: refund month 2"]);
    Ok(())
}

#[tokio::test]
async fn through_a_deploy_and_any_crash_each_month_is_charged_once_and_a_cancel_refunds_the_last() -> Result<()> {
    crash_at_every_commit(Test::in_memory, async |test| {
        let services = Services::default();
        let old = host(test, &services).register(SUBSCRIPTION, release_1::subscription).start().await?;
        let ada = subscribe(test, "UTC").await?;
        test.sleep(days(20)).await?;
        old.shutdown(secs(25)).await;

        let _new = host(test, &services).register(SUBSCRIPTION, release_2::subscription).start().await?;
        test.sleep(days(30)).await?;
        test.client().cancel(&ada).await?;
        assert!(matches!(test.result(&ada).await, Err(TestError::Client(ClientError::Cancelled { .. }))));
        let expected = ["charge 900 for month 1", "charge 900 for month 2", "receipt for month 2", "refund month 2"];
        assert_eq!(news(&services), expected.map(|what| format!("ada: {what}")));
        Ok(())
    })
    .await?;
    Ok(())
}

/// The second release, had its patch been forgotten.
async fn careless(ctx: Ctx<Services>, plan: Plan) -> dormouse::Result<()> {
    let months = ctx.repeat("month", trial(&ctx, plan).await?, |ctx, month| async move {
        charge(&ctx, &month).await?;
        ctx.step("receipt", |_| async { Ok(()) }).await?;
        Ok(Continue(renewal(&ctx, month).await?))
    });
    months.confirm_each_round().await
}

#[tokio::test]
async fn the_dry_run_passes_the_second_release_only_with_its_patch() -> Result<()> {
    let (test, services) = (Test::in_memory().await?, Services::default());
    let _old = host(&test, &services).register(SUBSCRIPTION, release_1::subscription).start().await?;
    subscribe(&test, "UTC").await?;
    test.sleep(days(20)).await?;

    assert_eq!(host(&test, &services).register(SUBSCRIPTION, release_2::subscription).dry_run().await?, []);
    let misfits = host(&test, &services).register(SUBSCRIPTION, careless).dry_run().await?;
    assert!(matches!(&misfits[..], [ada] if ada.reason.contains("receipt")), "{misfits:?}");
    Ok(())
}
