//! The second release, which also sends a receipt for each charge.

use std::ops::ControlFlow::Continue;

use dormouse::{Ctx, Result};

use super::billing::{Plan, Services, charge, renewal, request, trial};

pub(crate) async fn subscription(ctx: Ctx<Services>, plan: Plan) -> Result<()> {
    let first = trial(&ctx, plan).await?;
    let months = ctx.repeat("month", first, |ctx, month| async move {
        charge(&ctx, &month).await?;
        // False for the rest of a month in which the first release went past here, and true from the next.
        if ctx.patch("receipts") {
            receipt(&ctx, month.number).await?;
        }
        Ok(Continue(renewal(&ctx, month).await?))
    });
    months.confirm_each_round().await
}

async fn receipt(ctx: &Ctx<Services>, month: i32) -> Result<()> {
    ctx.step("receipt", move |step| async move {
        request(&step, format!("receipt for month {month}"));
        Ok(())
    })
    .await
}
