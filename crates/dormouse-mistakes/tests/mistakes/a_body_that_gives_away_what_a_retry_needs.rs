use dormouse::{Ctx, Result};

async fn order(ctx: Ctx<()>, customer: String) -> Result<String> {
    ctx.step("greet", move |_| async move { Ok(customer) }).await
}

fn main() {}
