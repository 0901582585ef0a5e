#![deny(unused_must_use)]

use dormouse::Ctx;

fn order(ctx: Ctx<()>) {
    ctx.step("charge", |_| async { Ok(()) });
}

fn main() {
    let _ = order;
}
