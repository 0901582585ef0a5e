//! The page on operating, command by command, with a dozen orders in place of its thousands.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use dormouse::{Client, Ctx, Error, Handler, Host, Result, Retry, StoreOptions, Workflow, millis, secs};
use serde_json::{Value, json};

use crate::transcript::examples;

const ORDER: Workflow<Value, ()> = Workflow::new("order");
const REFUND: Handler<String> = Handler::new("refund");
const ORDERS: [u64; 11] = [1, 3, 253, 21, 22, 23, 17, 19, 490, 491, 492];

/// Its total says what goes wrong. The application is whether the gateway is back.
async fn order(ctx: Ctx<Arc<AtomicBool>>, order: Value) -> Result<()> {
    let (total, twice) = (order["total"].as_u64().unwrap(), Retry::attempts(2).delay(millis(1)));
    let reserve = ctx.step("reserve", move |_| async move {
        if matches!(total, 3 | 253) { Err(Error::new("unknown warehouse LHR-2")) } else { Ok(()) }
    });
    reserve.retry(twice).await?;
    let charge = ctx.step("charge", move |step| async move {
        match total {
            21..=23 => Err(Error::new("gateway timed out")),
            _ if total == 1 || step.app().load(SeqCst) => Ok("ch_1".to_owned()),
            _ => Err(Error::new("gateway answered 503")),
        }
    });
    charge.retry(twice).compensate(REFUND).await?;
    ctx.step("ship", move |_| async move { if total == 19 { Err(Error::permanent("no van")) } else { Ok(()) } }).await
}

async fn until_all_have_stopped(client: &Client) {
    for total in ORDERS {
        let stopped = client.handle(ORDER, format!("order-{total}")).result().await;
        assert!(!matches!(stopped, Err(dormouse::ClientError::Store(_))), "{stopped:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_command_on_the_page_on_operating_prints_what_the_page_shows() {
    let folder = tempfile::tempdir().unwrap();
    let (url, mut options) = (folder.path().join("shop.db").display().to_string(), StoreOptions::default());
    options.machine = "app-1".into();
    let (store, is_back) = (dormouse::open_with(&url, options).await.unwrap(), Arc::new(AtomicBool::new(false)));
    let host = Host::builder(&store, is_back.clone()).application("shop").register(ORDER, order);
    let (mut host, client) =
        (Some(host.handler(REFUND, async |_, _| Ok(())).start().await.unwrap()), Client::new(&store));
    for total in ORDERS {
        client
            .start(ORDER, format!("order-{total}"), json!({"total": total}))
            .attribute("total", total as u32)
            .await
            .unwrap();
    }

    for example in examples(include_str!("../../../../docs/operating.md")) {
        is_back.fetch_or(example.command.contains("gateway is back"), SeqCst);
        if host.is_some() {
            until_all_have_stopped(&client).await;
        }
        // Or it would take the command out of the queue at once.
        if example.command.contains("--no-wait") {
            host.take().unwrap().shutdown(secs(10)).await;
        }
        example.check(&url, folder.path()).await;
    }
}
