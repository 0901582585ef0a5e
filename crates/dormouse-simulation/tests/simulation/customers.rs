//! Those who start, signal, steer and delete instances while the faults strike. Each notes what it was told.

use std::sync::Arc;

use dormouse::store::{CommandKind, Target};
use dormouse::{Client, ClientError, Error, Filter, Signal, Status, millis, secs};
use futures::TryStreamExt;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::plan::{Order, Plan};
use crate::program::{self, FORK, NEW_BUILD, SIGNAL};
use crate::world::{STORM, Verdict, World, chance, one_of, span};
use crate::{commons, stored};

pub(crate) async fn run(world: &Arc<World>) {
    let customers = (0..fastrand::u32(1..=4)).map(|number| tokio::spawn(customer(world.clone(), format!("c{number}"))));
    for ended in join_all(Vec::from_iter(customers)).await {
        world.check(ended.map_err(Into::into));
    }
}

/// Makes a request through some process. `None` unless it was acknowledged before the customer gave up.
pub(crate) async fn ask<T, F>(world: &World, what: String, request: impl FnOnce(Client) -> F) -> Option<T>
where
    F: IntoFuture<Output = Result<T, ClientError>>,
{
    let (process, client) = {
        let processes = world.processes.lock();
        let serving = processes.iter().filter_map(|process| Some((process.clone(), process.client.lock().clone()?)));
        fastrand::choice(Vec::from_iter(serving))?
    };
    world.log(format_args!("{process} is asked to {what}"));
    let answer = timeout(secs(3), process.run(request(client).into_future())).await.ok().flatten();
    let told = answer.as_ref().map(|answer| answer.as_ref().map(drop).map_err(ToString::to_string));
    world.log(format_args!("{process} answers {told:?} to {what}"));
    answer?.ok()
}

/// It has one id, which it uses again whenever it has deleted its instance.
async fn customer(world: Arc<World>, id: String) {
    let mut has_deleted = false;
    for life in 0.. {
        sleep(millis(20) + span(secs(2))).await;
        if world.age() >= STORM {
            return;
        }
        let (name, plan) = (format!("{id}-{life}"), Plan::random(fastrand::u32(1..=3)));
        let order = Order { name, plan, fails: chance(0.25), reports_to: None, is_detached: false };
        let Some(target) = start(&world, &id, &order).await else { continue };
        if has_deleted {
            world.count("id used again");
        }
        has_deleted = attend(&world, &order, &target).await;
    }
}

/// Now and then the instance is deleted while its starter has yet to hear of it.
async fn start(world: &World, id: &str, order: &Order) -> Option<Target> {
    let is_new = world.auditor.describe(id).await.is_err();
    let signal = fastrand::choice(order.plan.signals(SIGNAL)).filter(|_| is_new && chance(0.2));
    let signal = signal.map(|signal| (signal, world.witness().number()));
    let workflow = program::order(one_of(&[1, 1, 1, NEW_BUILD]));
    let start = |client: Client| match &signal {
        Some((signal, data)) => client.start(workflow, id, order.clone()).with_signal(Signal::named(signal), *data),
        None => client.start(workflow, id, order.clone()),
    };
    let rival = async {
        if chance(0.15) {
            sleep(span(millis(50))).await;
            let (name, target) = find(world, Filter::default().ids([id])).await?;
            delete(world, &name, &target).await;
        }
        Some(())
    };
    world.witness().strays.extend(signal.iter().map(|(_, data)| *data));
    let target = Target::from(&tokio::join!(ask(world, format!("start {order:?}"), start), rival).0?);
    // A signal with a start goes to whichever instance has the id, and an earlier start may have landed late.
    let is_own = match world.auditor.describe(target.clone()).await {
        Ok(found) => found.input.decode::<Order>().ok()?.name == order.name,
        Err(_deleted) => signal.is_none(),
    };
    is_own.then(|| {
        let mut witness = world.witness();
        witness.of(&order.name).signals.extend(signal.map(|(_, data)| (data, true)));
        witness.of(&order.name).started.insert(target).clone()
    })
}

/// The name and target of one of the instances that pass a filter.
async fn find(world: &World, filter: Filter) -> Option<(String, Target)> {
    let found = fastrand::choice(world.auditor.list(filter).try_collect::<Vec<_>>().await.ok()?)?;
    let order: Order = world.auditor.describe(&found).await.ok()?.input.decode().ok()?;
    Some((program::name_of(&found.id, &order.name), Target::from(&found)))
}

/// Does one thing after another to an instance and its children, until the storm is over. Says whether it is deleted.
async fn attend(world: &World, order: &Order, target: &Target) -> bool {
    let (signals, meddling) = (order.plan.signals(SIGNAL), one_of(&[0.0, 0.2, 0.6]));
    while world.witness().of(&order.name).deleted != Some(true) {
        sleep(span(secs(2))).await;
        if world.age() >= STORM {
            return false;
        }
        if !chance(meddling) {
            let Some(signal_name) = fastrand::choice(&signals) else { continue };
            match chance(0.6) {
                true => signal(world, &order.name, target, signal_name).await,
                false => commons::publish(world, signal_name, &commons::key_of(&order.name)).await,
            }
            continue;
        }
        let child = find(world, Filter::default().parent(&target.id)).await.filter(|_| chance(0.4));
        let (name, target) = child.unwrap_or_else(|| (order.name.clone(), target.clone()));
        if chance(0.15) {
            delete(world, &name, &target).await;
        } else if chance(0.3) {
            repair(world, &name, &target).await;
        } else {
            use CommandKind::{Cancel, Resume, Suspend, Terminate};
            let kind = one_of(&[Suspend, Suspend, Resume, Resume, Resume, Cancel, Cancel, Terminate]);
            command(world, &name, &target, kind).await;
        }
    }
    true
}

/// Few instances end while the storm lasts, so most forks are made after it.
pub(crate) async fn fork_some(world: &World) -> Verdict {
    let filter = Filter::default().workflow("order").status([Status::Failed, Status::Cancelled, Status::Terminated]);
    for instance in world.auditor.list(filter).try_collect::<Vec<_>>().await? {
        let name = match world.auditor.describe(&instance).await {
            // A delete whose sender gave up during the storm may arrive only now.
            Err(error) if error.is_not_found() => continue,
            details => stored::name_of(&details?)?,
        };
        repair(world, &name, &Target::from(&instance)).await;
    }
    Ok(())
}

/// Resolves a step of a suspended instance, or forks one that has ended. Many tries are refused.
pub(crate) async fn repair(world: &World, name: &str, target: &Target) -> Option<()> {
    let status = world.auditor.describe(target.clone()).await.ok()?.summary.status;
    let history: Vec<_> = world.auditor.history(target.clone()).try_collect().await.ok()?;
    let begun = history.into_iter().filter(|entry| entry.event == "begun");
    if status == Status::Suspended {
        let steps = Vec::from_iter(begun.filter(|entry| entry.kind == "step"));
        let (step, number) = (fastrand::choice(steps.iter().rev().take(2))?.name.clone(), world.witness().number());
        world.witness().of(name).answers.insert(number);
        let answer = if chance(0.7) { Ok((name.to_owned(), number)) } else { Err(Error::permanent("by hand")) };
        let what = format!("resolve {step} of {name} with {answer:?}");
        ask(world, what, |client| client.resolve(target.clone(), answer).step(step)).await?;
        world.count("resolve");
    } else if status.is_completed() && !name.contains(['/', '+']) {
        let step = fastrand::choice(Vec::from_iter(begun))?.name;
        let (what, id) = (format!("fork {name} at {step}"), format!("{name}{FORK}"));
        // The audit knows a fork by its id, so an id that retention can free is used once.
        let has_retention = world.witness().deletions.has_retention();
        if has_retention && world.witness().list_created("order").contains(&id.as_str().into()) {
            return None;
        }
        ask(world, what, |client| client.fork(target.clone(), step, &id)).await?;
        world.witness().of(&id).started = Some(Target::from(&id));
        world.count("fork");
    }
    Some(())
}

async fn delete(world: &World, name: &str, target: &Target) {
    world.witness().of(name).deleted.get_or_insert(false);
    world.witness().deletions.record_request(target);
    let delete = |client: Client| async move { client.delete(target.clone()).await };
    if ask(world, format!("delete {name}"), delete).await.is_some() {
        world.witness().of(name).deleted = Some(true);
    }
}

pub(crate) async fn signal(world: &World, name: &str, target: &Target, signal: &str) {
    let data = world.witness().number();
    world.witness().of(name).signals.push((data, false));
    let has_key = chance(0.3);
    let send = |client: Client| {
        let send = client.signal(target.clone(), Signal::named(signal), data);
        if has_key { send.key(data.to_string()) } else { send }
    };
    // With a key, sending it twice is harmless.
    for _ in 0..=u8::from(has_key) {
        if ask(world, format!("signal {name} with {signal} {data}"), send).await.is_some() {
            world.witness().of(name).signals.iter_mut().for_each(|(sent, is_acked)| *is_acked |= *sent == data);
        }
    }
}

pub(crate) async fn command(world: &World, name: &str, target: &Target, kind: CommandKind) {
    let steer = |client: Client| match kind {
        CommandKind::Suspend => client.suspend(target.clone()),
        CommandKind::Resume => client.resume(target.clone()),
        CommandKind::Cancel => client.cancel(target.clone()),
        _ => client.terminate(target.clone()),
    };
    if chance(0.3) {
        ask(world, format!("queue {kind} for {name}"), |client| steer(client).queue()).await;
    } else if ask(world, format!("{kind} {name}"), steer).await.is_some() {
        world.witness().of(name).commands.push(kind);
    }
}
