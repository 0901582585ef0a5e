//! What the two releases share.

use std::sync::{Arc, Mutex};

use dormouse::{Ctx, Handler, Result, Retry, Signal, Step, Timestamp, Workflow, days};
use jiff::ToSpan;
use serde::{Deserialize, Serialize};

pub(crate) const SUBSCRIPTION: Workflow<Plan, ()> = Workflow::new("subscription");
pub(crate) const END_TRIAL: Signal<()> = Signal::new("end-trial");
/// Gives back whatever was paid for the month of this number, which may be nothing.
pub(crate) const REFUND: Handler<i32> = Handler::new("refund");

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) cents: u32,
    pub(crate) zone: String,
}

/// All that is kept from one month to the next.
#[derive(Serialize, Deserialize)]
pub(crate) struct Month {
    pub(crate) number: i32,
    paying_since: Timestamp,
    plan: Plan,
}

/// Waits out the trial, and gives the first month to be paid for.
pub(crate) async fn trial(ctx: &Ctx<Services>, plan: Plan) -> Result<Month> {
    // A misspelt zone fails now, and not after the first charge.
    jiff::tz::TimeZone::get(&plan.zone)?;
    ctx.signal(END_TRIAL).timeout(days(14)).await?;
    Ok(Month { number: 1, paying_since: ctx.now().await?, plan })
}

pub(crate) async fn charge(ctx: &Ctx<Services>, month: &Month) -> Result<()> {
    let (number, cents) = (month.number, month.plan.cents);
    let charge = ctx.step("charge", move |step| async move {
        request(&step, format!("charge {cents} for month {number}"));
        Ok(number)
    });
    charge
        .retry(Retry::attempts(4).delay(days(1)).then_fail())
        .compensate(REFUND)
        // An attempt that was cut off, or got no answer, may have taken the money all the same.
        .on_abort(REFUND, number)
        .await?;
    Ok(())
}

pub(crate) async fn refund(step: Step<Services>, month: i32) -> Result<()> {
    request(&step, format!("refund month {month}"));
    Ok(())
}

/// Sleeps to the end of a month, and gives the next.
pub(crate) async fn renewal(ctx: &Ctx<Services>, month: Month) -> Result<Month> {
    // Counted from the first month, so that 31 January leads to 29 February, and then to 31 March.
    let first = jiff::Timestamp::from(month.paying_since).in_tz(&month.plan.zone)?;
    ctx.sleep_until(first.checked_add(month.number.months())?.timestamp()).named("renewal").await?;
    Ok(Month { number: month.number + 1, ..month })
}

/// Stands in for the payment provider and the mailer: the requests that they have carried out, with their keys.
pub(crate) type Services = Arc<Mutex<Vec<(String, String)>>>;

/// Like a real provider, it acts once for each idempotency key.
pub(crate) fn request(step: &Step<Services>, what: String) {
    let (key, what) = (step.idempotency_key(), format!("{}: {what}", step.instance()));
    let mut done = step.app().lock().expect("nothing panics with the lock held");
    if done.iter().all(|(seen, _)| *seen != key) {
        println!("{what}");
        done.push((key, what));
    }
}
