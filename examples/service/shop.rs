//! One of two applications under one service. It takes a trial subscription, sleeps with no process running, and has
//! the other application send a reminder.

use dormouse::{Ctx, Host, Result, Workflow, secs};

const TRIAL: Workflow<String, String> = Workflow::new("trial");
/// Offered by the application `mail`.
const REMINDER: Workflow<String, String> = Workflow::new("reminder");

async fn trial(ctx: Ctx<()>, customer: String) -> Result<String> {
    ctx.sleep(secs(3)).named("trial").await?;
    ctx.child(REMINDER, customer).await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = dormouse::open(&std::env::var("DORMOUSE_STORE")?).await?;
    let host = Host::builder(&store, ()).register(TRIAL, trial).start().await?;
    // The one line that lets the service manage this program.
    host.run(secs(25)).await;
    Ok(())
}
