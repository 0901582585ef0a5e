//! What transactions and open handlers cost.

use std::ops::ControlFlow::{Break, Continue};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dormouse::postgres::sqlx::{self, Connection};
use dormouse::sqlite::rusqlite;
use dormouse::{Ctx, Error, Handler, Host, Sql, Workflow, millis, secs};
use serde_json::{Value, json};

use crate::measure::{connect, median};
use crate::reload::unload_when_idle;
use crate::workflows::{Bench, EVENT};

const DEBTOR: Workflow<u64, ()> = Workflow::new("debtor");
const UNDO: Handler<u64> = Handler::new("undo");
const PAYER: Workflow<u64, ()> = Workflow::new("payer");

const LOADS: usize = 21;
const TRANSACTIONS: u64 = 1000;
const TABLES: &str = "DROP TABLE IF EXISTS bench_account; DROP TABLE IF EXISTS bench_log;
    CREATE TABLE bench_account (id bigint PRIMARY KEY, cents bigint); INSERT INTO bench_account VALUES (1, 0);
    CREATE TABLE bench_log (id bigint PRIMARY KEY, note text)";
const PAY: &str = "UPDATE bench_account SET cents = cents + 1 WHERE id = 1";
const LOG: &str = "INSERT INTO bench_log VALUES ($1, 'the step has run')";

/// Opens a handler in each of that many rounds. Then it takes signals, and fails at a 0.
async fn debtor(ctx: Ctx<()>, handlers: u64) -> dormouse::Result<()> {
    ctx.repeat("round", 0, move |ctx, done: u64| async move {
        if done < handlers {
            ctx.scope("owe", move |_| async move { Ok(done) }).compensate(UNDO).await?;
        } else if ctx.signal(EVENT).await? == 0 {
            return Ok(Break(()));
        }
        Ok(Continue(done + 1))
    })
    .await?;
    Err(Error::permanent("undo it all"))
}

pub(crate) async fn handlers(bench: &Bench, many: u64) -> Result<Value> {
    let host =
        Host::builder(&bench.store, ()).register(DEBTOR, debtor).handler(UNDO, async |_, _| Ok(())).start().await?;
    let (mut loads, mut each_ms) = (Vec::new(), Vec::new());
    for handlers in [10, many / 10, many] {
        let (debtor, mut samples) = (host.client().start(DEBTOR, bench.next_id(), handlers).await?, Vec::new());
        for _ in 0..LOADS {
            unload_when_idle(&host, &debtor).await?;
            tokio::time::sleep(millis(10)).await;
            let began = Instant::now();
            debtor.signal(EVENT, 1).await?;
            while debtor.describe().await?.unread_signals > 0 {}
            samples.push(began.elapsed());
        }
        loads.push(median(samples));
        let began = Instant::now();
        debtor.signal(EVENT, 0).await?;
        ensure!(
            debtor.result().await.is_err() && debtor.describe().await?.waits.handlers.done == handlers,
            "some handlers did not run"
        );
        each_ms.push(began.elapsed().as_secs_f64() * 1e3 / handlers.max(1) as f64);
    }
    host.shutdown(secs(10)).await;
    Ok(json!({
        "value": loads[2] / loads[0], "unit": "ratio", "with_ten_ms": loads[0], "with_many_ms": loads[2],
        "ms_a_handler_of_a_tenth": each_ms[1], "ms_a_handler": each_ms[2],
    }))
}

async fn payer(ctx: Ctx<()>, payments: u64) -> dormouse::Result<()> {
    for _ in 0..payments {
        let sqlite = Sql::sqlite(|tx| Ok(tx.prepare_cached(PAY)?.execute([]).map(drop)?));
        let postgres = Sql::postgres(|tx| Box::pin(async { Ok(sqlx::query(PAY).execute(&mut **tx).await.map(drop)?) }));
        ctx.transaction("pay", sqlite.or(postgres)).await?;
    }
    Ok(())
}

pub(crate) async fn transaction(bench: &Bench, url: &str) -> Result<Value> {
    let host = Host::builder(&bench.store, ()).register(PAYER, payer).start().await?;
    let (mut bare, mut steps) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        bare.push(if url.starts_with("postgres") { bare_postgres(url).await? } else { bare_sqlite(url)? });
        let began = Instant::now();
        host.client().start(PAYER, bench.next_id(), TRANSACTIONS).await?.result().await?;
        steps.push(began.elapsed());
    }
    host.shutdown(secs(10)).await;
    let [bare, step] = [bare, steps].map(|samples| median(samples) / TRANSACTIONS as f64);
    Ok(json!({"value": step / bare, "unit": "ratio", "bare_ms": bare, "step_ms": step}))
}

fn bare_sqlite(url: &str) -> Result<Duration> {
    let mut connection = rusqlite::Connection::open(url.trim_start_matches("sqlite://"))?;
    connection.execute_batch(&format!("PRAGMA synchronous = FULL; {TABLES}"))?;
    let began = Instant::now();
    for id in 0..TRANSACTIONS as i64 {
        let tx = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        tx.prepare_cached(PAY)?.execute([])?;
        tx.prepare_cached(LOG)?.execute([id])?;
        tx.commit()?;
    }
    Ok(began.elapsed())
}

async fn bare_postgres(url: &str) -> Result<Duration> {
    let (mut connection, _) = connect(url).await?;
    sqlx::raw_sql(TABLES).execute(&mut connection).await?;
    let began = Instant::now();
    for id in 0..TRANSACTIONS as i64 {
        let mut tx = connection.begin().await?;
        sqlx::query(PAY).execute(&mut *tx).await?;
        sqlx::query(LOG).bind(id).execute(&mut *tx).await?;
        tx.commit().await?;
    }
    Ok(began.elapsed())
}
