use dormouse::{Ctx, Result};

async fn order(ctx: Ctx<()>, total: u32) -> Result<u32> {
    ctx.step("charge", |_| async move { Ok(total) }).await
}

fn main() {}
