//! The first release: a trial, and then a charge each calendar month, until a cancel or a card that stays declined.

use std::ops::ControlFlow::Continue;

use dormouse::{Ctx, Result};

use super::billing::{Plan, Services, charge, renewal, trial};

pub(crate) async fn subscription(ctx: Ctx<Services>, plan: Plan) -> Result<()> {
    let first = trial(&ctx, plan).await?;
    let months = ctx.repeat("month", first, |ctx, month| async move {
        charge(&ctx, &month).await?;
        Ok(Continue(renewal(&ctx, month).await?))
    });
    // So a cancel refunds the current month, and none before it.
    months.confirm_each_round().await
}
