//! What instances share: a step queue, schedules and events. Here are their workflows and their invariants.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dormouse::host::HostBuilder;
use dormouse::store::{Address, Details, Offer, WorkflowKey};
use dormouse::{
    Client, Ctx, Event, Filter, Missed, Overlap, Received, Schedule, StepQueue, Timestamp, Trigger, Workflow, millis,
    secs,
};
use futures::TryStreamExt;
use tokio::time::sleep;

use crate::calm::{FINISHES, patiently};
use crate::customers::ask;
use crate::process::Process;
use crate::program::FORK;
use crate::stored::{Stored, data};
use crate::witness::Witness;
use crate::world::{STORM, Verdict, Violation, World, chance, ensure, one_of, span};

const WITHIN_LIMIT: &str = "a queue's limit is never passed";
const FIRES_ONCE: &str = "each firing makes one instance";
const EVENTS_ONCE: &str = "a published event reaches its waiter once, and in order";

const QUEUE: &str = "psp";
/// Each of these sets off an [`ECHO`].
pub(crate) const NEWS: Event<u64> = Event::new("news");
const ECHO: Workflow<Received<u64>, ()> = Workflow::new("echo");
const TICK: Workflow<(), ()> = Workflow::new("tick");
const INTERVAL: Duration = millis(1700);

/// One seed's settings.
#[derive(Debug)]
pub(crate) struct Commons {
    concurrency: u32,
    has_rate: bool,
    /// The policy of the schedule that fires by time, if there is one.
    overlap: Option<Overlap>,
}

impl Commons {
    pub(crate) fn random() -> Self {
        let overlap = chance(0.3).then(|| one_of(&[Overlap::Allow, Overlap::Skip, Overlap::QueueOne]));
        Self { concurrency: one_of(&[1, 2]), has_rate: chance(0.3), overlap }
    }

    pub(crate) fn queue(&self) -> StepQueue {
        let queue = StepQueue::new(QUEUE).concurrency(self.concurrency);
        if self.has_rate { queue.rate(4, secs(1)) } else { queue }
    }

    fn schedules(&self) -> impl Iterator<Item = Schedule> + use<> {
        let missed = if self.overlap == Some(Overlap::Allow) { Missed::All } else { Missed::Latest };
        let tick = |overlap| Schedule::new("tick", Trigger::Every(INTERVAL), TICK, ()).overlap(overlap).missed(missed);
        self.overlap.map(tick).into_iter().chain([Schedule::on_event("echo", NEWS, ECHO)])
    }

    pub(crate) fn check_overlap(&self, witness: &Witness) -> Verdict {
        let rows = witness.rows.values().map(|written| &written.row);
        let open = rows.filter(|row| row.workflow == "tick" && !row.status.is_completed()).count();
        ensure!(open <= 1 || self.overlap == Some(Overlap::Allow), FIRES_ONCE, "{open} overlap under {self:?}");
        Ok(())
    }
}

pub(crate) fn workflows() -> [WorkflowKey; 2] {
    [ECHO.name(), TICK.name()].map(|name| WorkflowKey::new(name, 1))
}

pub(crate) fn register(world: &World, host: HostBuilder<Arc<Process>>) -> HostBuilder<Arc<Process>> {
    let tick = |ctx: Ctx<_>, ()| ctx.sleep(secs(1));
    world.commons.schedules().fold(host.register(ECHO, async |_, _| Ok(())).register(TICK, tick), HostBuilder::schedule)
}

/// Sets the schedules before any fault, and gives the first firing by time.
pub(crate) async fn set_up(world: &World) -> Verdict<Option<Timestamp>> {
    let offer = |workflow: WorkflowKey| Offer { address: Address::new("default", "shop", &workflow.name), workflow };
    world.auditor.store().instances().offer(workflows().map(offer).into()).await?;
    let mut first = None;
    for schedule in world.commons.schedules() {
        first = first.or(world.auditor.schedules().set(schedule).await?.next);
    }
    Ok(first)
}

/// Pauses and resumes the queue, and publishes news, until the storm is over.
pub(crate) async fn meddle(world: &World) {
    loop {
        sleep((millis(100) + span(STORM * 2)).min(STORM.saturating_sub(world.age()))).await;
        match fastrand::u8(0..4) {
            _ if world.age() >= STORM => return,
            0 => {
                drop(ask(world, "pause the queue".into(), async |client| client.step_queues().pause(QUEUE).await).await)
            }
            1 => drop(
                ask(world, "resume the queue".into(), async |client| client.step_queues().resume(QUEUE).await).await,
            ),
            _ => publish(world, "news", "outside").await,
        }
    }
}

/// Waits for the schedule to catch up, pauses it, and checks what it has started.
pub(crate) async fn stop_firing(world: &World, first: Option<Timestamp>) -> Verdict {
    let (Some(first), schedules) = (first, world.auditor.schedules()) else { return Ok(()) };
    let clock = world.auditor.store().clock();
    let calm_since = clock.now();
    patiently(async || {
        let tick = schedules.get("tick").await?;
        ensure!(
            tick.last_started.as_ref().is_some_and(|(at, _)| (calm_since..=clock.now()).contains(at)),
            FIRES_ONCE,
            "it is stuck: {tick:?}"
        );
        Ok(())
    })
    .await?;
    let last = schedules.pause("tick").await?.last_started.map(|(at, _)| at);
    let due = std::iter::successors(Some(first), |at| Some(*at + INTERVAL)).take_while(|at| Some(*at) <= last);
    let due = Vec::from_iter(due.map(Some));
    let mut fired = Vec::from_iter(world.witness().list_created("tick").iter().map(|id| id.scheduled_for()));
    fired.sort();
    fired.iter().for_each(|_| world.count("firing"));
    let may_skip = world.commons.overlap != Some(Overlap::Allow);
    // A step back restarts the interval, so then only a repeated time is wrong.
    let is_distinct_after_steps = world.has_clock_steps && fired.is_sorted_by(|earlier, later| earlier < later);
    let is_sound = is_distinct_after_steps
        || fired == due
        || (may_skip && fired.iter().all(|at| due.contains(at)) && fired.last() == due.last());
    ensure!(is_sound, FIRES_ONCE, "{due:?} were due, and {fired:?} were started");
    Ok(())
}

/// A queued body that is running.
pub(crate) struct Slot(Arc<World>, u64);

impl Slot {
    /// A body counts while its host keeps the lock that it began under. Past that, a frozen host's may overlap others.
    pub(crate) fn take(process: &Process, id: &str) -> Self {
        let (world, mut witness) = (&process.world, process.world.witness());
        let (number, Witness { rows, slots, .. }) = (witness.number(), &mut *witness);
        let is_held = |holder| process.owners.lock().last() == Some(&holder);
        let own = rows.values().find(|written| written.row.id == id && written.row.holder.is_some_and(is_held));
        slots.extend(own.map(|written| (number, (written.row.key, written.lock))));
        slots.retain(|_, (key, lock)| rows.get(key).is_some_and(|written| written.lock == *lock));
        let (running, most) = (slots.len(), world.commons.concurrency as usize);
        if running == most {
            world.count("queue full");
        } else if running > most {
            world.check(Err(Violation::new(WITHIN_LIMIT, format_args!("{running} bodies run, with {id}'s"))));
        }
        Self(world.clone(), number)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.witness().slots.remove(&self.1);
    }
}

/// When all is at rest, no step has a slot or waits for one, and the store has nothing left to pass on.
pub(crate) async fn check_rest(world: &World) -> Verdict {
    let queues = world.auditor.step_queues();
    if let Some(queue) = queues.list().try_next().await? {
        if queue.is_paused {
            queues.resume(QUEUE).await?;
        }
        ensure!(queue.running + queue.waiting == 0, "no slot of a queue is lost", "{queue:?}");
    }
    let chore = world.auditor.store().query().next_chore().await?;
    ensure!(chore.is_none(), FINISHES, "the store has had a chore since {chore:?}");
    Ok(())
}

/// All the instances of one customer wait under one key, so an event has several waiters.
pub(crate) fn key_of(name: &str) -> String {
    name.split('-').next().unwrap_or_default().to_owned()
}

pub(crate) async fn publish(world: &World, name: &str, key: &str) {
    let (data, has_id, topic) = (world.witness().number(), chance(0.3), (name.to_owned(), key.to_owned()));
    let publish = |client: Client| {
        let publish = client.publish(Event::named(name), key, data);
        if has_id { publish.id(data.to_string()) } else { publish }
    };
    let mut is_acknowledged = false;
    // With an id, sending it twice is harmless.
    for _ in 0..=u8::from(has_id) {
        is_acknowledged |= ask(world, format!("publish {name} {data} under {key}"), publish).await.is_some();
    }
    world.witness().events.entry(topic).or_default().push((data, is_acknowledged));
}

fn acknowledged(world: &World, name: &str, key: &str) -> Vec<u64> {
    let sent = world.witness().events.get(&(name.to_owned(), key.to_owned())).cloned().unwrap_or_default();
    sent.into_iter().filter_map(|(data, is_acknowledged)| is_acknowledged.then_some(data)).collect()
}

fn received(instance: &Stored) -> Verdict<BTreeMap<&str, Vec<u64>>> {
    let mut received = BTreeMap::<_, Vec<_>>::new();
    for entry in instance.entries("event", "received") {
        received.entry(entry.name.as_str()).or_default().push(data(entry)?);
    }
    Ok(received)
}

/// One that still waits has had every event that there is.
pub(crate) async fn check_waiter(world: &World, waiter: &Details, name: &str, key: &str) -> Verdict {
    let waiter = Stored::read(world, (&waiter.summary).into()).await?;
    let (got, sent) = (received(&waiter)?.remove(name).unwrap_or_default(), acknowledged(world, name, key));
    ensure!(sent.iter().all(|data| got.contains(data)), EVENTS_ONCE, "{} waits with {got:?} of {sent:?}", waiter.name);
    Ok(())
}

pub(crate) fn check_events(world: &World, instance: &Stored) -> Verdict {
    for (name, got) in received(instance)? {
        world.count("event received");
        let sent = acknowledged(world, name, &key_of(&instance.name));
        let is_once = got.iter().enumerate().all(|(place, data)| !got[..place].contains(data));
        // One whose publisher gave up may come at any time, or never.
        let sure = Vec::from_iter(got.iter().copied().filter(|data| sent.contains(data)));
        // A fork may keep a later event, and wait afresh for an earlier one.
        let is_in_order = sent.starts_with(&sure) || instance.name.ends_with(FORK);
        ensure!(is_once && is_in_order, EVENTS_ONCE, "{} got {got:?} of {name} {sent:?}", instance.name);
    }
    Ok(())
}

/// Each piece of news, from a customer or from a workflow, has started one instance.
pub(crate) async fn check_echoes(world: &World, stored: &BTreeMap<String, Stored>) -> Verdict {
    let mut echoes = Vec::new();
    for echo in world.auditor.list(Filter::default().workflow("echo")).try_collect::<Vec<_>>().await? {
        world.count("echo");
        let news: Received<u64> = world.auditor.describe(&echo).await?.input.decode()?;
        echoes.push((news.key.unwrap_or_default(), news.data));
    }
    // Retention has deleted the others, so each of them can stand for one that is not found.
    let created = world.witness().list_created("echo");
    ensure!(BTreeSet::from_iter(&created).len() == created.len(), FIRES_ONCE, "an id recurs in {created:?}");
    let mut expired_count = created.len() - echoes.len();
    let mut is_accounted_for = |found: usize, expected: usize| {
        let remaining = expected.checked_sub(found).and_then(|missing| expired_count.checked_sub(missing));
        remaining.map(|remaining| expired_count = remaining).is_some()
    };
    let times = |key: &str, data| echoes.iter().filter(|echo| **echo == (key.into(), data)).count();
    for (data, is_acknowledged) in world.witness().events.get(&("news".into(), "outside".into())).into_iter().flatten()
    {
        let times = times("outside", *data);
        ensure!(
            (times == 0 && !is_acknowledged) || is_accounted_for(times, 1),
            FIRES_ONCE,
            "news {data} started {times}"
        );
    }
    for (name, instance) in stored.iter().filter(|(name, _)| !name.ends_with(FORK)) {
        let (published, times) = (instance.entries("publish", "published").count(), times(name, 0));
        ensure!(
            is_accounted_for(times, published),
            FIRES_ONCE,
            "{name} published {published} times, which started {times}"
        );
    }
    Ok(())
}
