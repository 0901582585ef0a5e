//! The workflows of the soak. Each leaves evidence outside the store: a row of `effects` for what must happen exactly
//! once, and a line of the file `runs` for each body that begins.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use dormouse::ctx::StepCall;
use dormouse::host::HostBuilder;
use dormouse::postgres::sqlx;
use dormouse::{
    Batch, Event, Handler, InstanceId, Missed, Overlap, Participant, Received, Retry, Schedule, Sql, Step, StepQueue,
    Trigger,
};

use crate::rig::*;

/// The attempt of each step that was recorded, by its instance and name.
pub(super) type Attempts = BTreeMap<String, u64>;

pub(super) const ORDER: Workflow<u64, Attempts> = Workflow::new("order");
/// It belongs to the application that the service starts.
pub(super) const SHIP: Workflow<String, Attempts> = Workflow::new("ship");
const RECEIPT: Workflow<Received<()>, ()> = Workflow::new("receipt");
pub(super) const TICK: Workflow<(), ()> = Workflow::new("tick");
/// Sleeps for three seconds.
pub(crate) const NAP: Workflow<(), ()> = Workflow::new("nap");

pub(super) const ITEM: Signal<u64> = Signal::new("item");
const PACKED: Signal<()> = Signal::new("packed");
pub(super) const PAID: Event<u64> = Event::new("paid");
const SHIPPED: Event<()> = Event::new("shipped");
const MAIL: Batch<String> = Batch::new("mail");
const REFUND: Handler<String> = Handler::new("refund");
const BOOK: Handler<String> = Handler::new("book");
const RELEASE: Handler<u64> = Handler::new("release");

pub(super) const SLOTS: u32 = 4;
pub(super) const TICK_PERIOD: std::time::Duration = millis(250);
/// A database that is away fails a transaction's attempt, and may stay away for many.
const PATIENTLY: Retry = Retry::forever().delay(millis(20)).max_delay(millis(200));

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Succeeds,
    Fails,
    IsCancelled,
}

impl Fate {
    pub(super) fn of(order: u64) -> Self {
        [Self::Succeeds, Self::Fails, Self::Succeeds, Self::IsCancelled, Self::Succeeds][order as usize % 5]
    }
}

pub(super) fn append(file: &str, line: &str) -> std::io::Result<()> {
    File::options().create(true).append(true).open(file)?.write_all(format!("{line}\n").as_bytes())
}

/// Its result is the number of its attempt, so a recorded step that runs again shows as a run with a higher one.
async fn traced(step: Step<()>) -> Result<u64> {
    append("runs", &format!("{} {} {}", step.instance(), step.name(), step.attempt()))?;
    tokio::time::sleep(millis(3)).await;
    Ok(step.attempt())
}

/// Takes a seat that no body in any process has. A seat is a file lock, so a process that dies leaves its own.
async fn seated(step: Step<()>) -> Result<u64> {
    let door = File::create("door")?;
    door.lock()?;
    let mut seats = (0..SLOTS).filter_map(|number| File::create(format!("seat-{number}")).ok());
    let seat = seats.find(|seat| seat.try_lock().is_ok());
    drop(door);
    if seat.is_none() {
        append("breaches", &format!("{} found every slot of its queue in use", step.instance()))?;
    }
    traced(step).await
}

fn effect<T: dormouse::Data + Clone + Sync>(id: &str, what: &str, result: T) -> Sql<T> {
    const INSERT: &str = "INSERT INTO effects (effect) VALUES ($1)";
    let effect = (format!("{id} {what}"), result);
    let same = effect.clone();
    Sql::sqlite(move |tx| Ok(tx.execute(INSERT, [&effect.0]).map(|_| effect.1.clone())?)).or(Sql::postgres(move |tx| {
        let (text, result) = same.clone();
        Box::pin(async move { Ok(sqlx::query(INSERT).bind(text).execute(&mut **tx).await.map(|_| result)?) })
    }))
}

fn transaction(ctx: &Ctx<()>, id: &str, what: &str) -> StepCall<String> {
    ctx.transaction(what, effect(id, what, id.to_owned())).retry(PATIENTLY)
}

struct Outbox;

impl Participant for Outbox {
    type Item = String;

    fn write(&self, instance: &InstanceId, items: Vec<String>) -> Sql<()> {
        effect(instance, &items.join("+"), ())
    }
}

async fn order(ctx: Ctx<()>, number: u64) -> Result<Attempts> {
    let id = ctx.id().to_string();
    let reserve = ctx.step("reserve", traced).compensate(RELEASE).await?;
    transaction(&ctx, &id, "debit").compensate(REFUND).confirm(BOOK).await?;
    let charge = ctx.step("charge", seated).queue(StepQueue::new("psp").concurrency(SLOTS));
    let (charge, mut attempts) = tokio::try_join!(charge, ctx.child(SHIP, id.clone()).id(format!("{id}-ship")))?;
    attempts.extend([(format!("{id} reserve"), reserve), (format!("{id} charge"), charge)]);
    ctx.signal(PACKED).await?;
    let heard = [ctx.signal(ITEM).await?, ctx.signal(ITEM).await?, ctx.event(PAID, id.as_str()).await?];
    ctx.enqueue(MAIL, "mail".into());
    match Fate::of(number) {
        _ if heard != [1, 2, number] => Err(Error::permanent(format!("it heard {heard:?}"))),
        Fate::Fails => Err(Error::permanent("declined").with_data(&attempts)),
        _ => Ok(attempts),
    }
}

async fn ship(ctx: Ctx<()>, order: String) -> Result<Attempts> {
    let pack = ctx.step("pack", traced).await?;
    ctx.send(order.as_str(), PACKED, ()).await?;
    ctx.sleep(millis(20)).await?;
    transaction(&ctx, &order, "ship").await?;
    ctx.publish(SHIPPED, order.as_str(), ()).await?;
    Ok([(format!("{} pack", ctx.id()), pack)].into())
}

async fn receipt(ctx: Ctx<()>, event: Received<()>) -> Result<()> {
    transaction(&ctx, &event.key.unwrap_or_default(), "receipt").await.map(drop)
}

pub(super) fn front(host: HostBuilder<()>) -> HostBuilder<()> {
    host.application("front")
        .register(ORDER, order)
        .register(RECEIPT, receipt)
        .register(TICK, async |ctx, ()| transaction(&ctx, ctx.id(), "tick").await.map(drop))
        .register(NAP, |ctx, ()| ctx.sleep(secs(3)))
        .participant(MAIL, Outbox)
        .handler(RELEASE, async |step, _| {
            Ok(append("runs", &format!("{} release {}", step.instance(), step.attempt()))?)
        })
        .transaction_handler(REFUND, |id| effect(&id, "refund", ()))
        .transaction_handler(BOOK, |id| effect(&id, "book", ()))
        .handler_retry(PATIENTLY)
}

pub(super) fn depot(host: HostBuilder<()>) -> HostBuilder<()> {
    host.application("depot").register(SHIP, ship)
}

pub(super) fn schedules() -> Verdict<[Schedule; 2]> {
    let tick = Schedule::new("tick", Trigger::every(TICK_PERIOD)?, TICK, ()).missed(Missed::All);
    Ok([tick, Schedule::on_event("receipt", SHIPPED, RECEIPT)].map(|schedule| schedule.overlap(Overlap::Allow)))
}
