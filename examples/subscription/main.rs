//! A subscription with a trial, monthly billing and a refund, whose code changes while its instances sleep.
//!
//! `cargo run --example subscription 1` runs the first release on `./dormouse.db`, until Ctrl-C. In another terminal:
//!
//! ```console
//! $ dormouse start subscription --id ada --input '{"cents": 900, "zone": "Europe/London"}'
//! $ dormouse signal ada end-trial
//! ```
//!
//! Stop it, check the second release with the arguments `2 --dry-run`, and deploy it with `2`. Then
//! `dormouse cancel ada` refunds the month that the first release charged for.

pub(crate) mod billing;
mod release_1;
mod release_2;

use std::process::ExitCode;

use anyhow::bail;
use billing::{REFUND, SUBSCRIPTION, Services, refund};
use dormouse::{Host, secs};

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<ExitCode> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (release, is_dry_run) = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [release @ ("1" | "2")] => (release, false),
        [release @ ("1" | "2"), "--dry-run"] => (release, true),
        _ => bail!("give the release, 1 or 2, and then --dry-run to only check it"),
    };
    let store = dormouse::open("dormouse.db").await?;
    let host = Host::builder(&store, Services::default()).handler(REFUND, refund);
    // A real program has only its own release, and the last one is in its history.
    let host = match release {
        "1" => host.register(SUBSCRIPTION, release_1::subscription),
        _ => host.register(SUBSCRIPTION, release_2::subscription),
    };

    if is_dry_run {
        let misfits = host.dry_run().await?;
        misfits.iter().for_each(|instance| println!("{} would not go on: {}", instance.id, instance.reason));
        if !misfits.is_empty() {
            return Ok(ExitCode::FAILURE);
        }
        println!("release {release} fits every open instance");
    } else {
        let host = host.start().await?;
        println!("release {release} is running");
        host.run(secs(25)).await;
    }
    Ok(ExitCode::SUCCESS)
}
