use dormouse::{Ctx, Result};

struct Receipt;

fn order(ctx: Ctx<()>) {
    let _ = ctx.step("charge", |_| async { Result::Ok(Receipt) });
}

fn main() {}
