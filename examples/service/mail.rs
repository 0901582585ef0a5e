//! The second of two applications under one service. It runs only while there is a reminder to send.

use dormouse::{Ctx, Host, Result, Workflow, secs};

const REMINDER: Workflow<String, String> = Workflow::new("reminder");

async fn reminder(ctx: Ctx<()>, customer: String) -> Result<String> {
    let send = move |_| {
        println!("Dear {customer}, your trial has ended.");
        std::future::ready(Ok(format!("reminded {customer}")))
    };
    ctx.step("send", send).await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = dormouse::open(&std::env::var("DORMOUSE_STORE")?).await?;
    Host::builder(&store, ()).register(REMINDER, reminder).start().await?.run(secs(25)).await;
    Ok(())
}
