//! Once the faults stop, every instance finishes or says why it cannot. Given what it asks for, it then finishes.

use std::time::Duration;

use dormouse::store::{CommandKind, Details, MessageBody, Name, Target, Topic, Wait};
use dormouse::{Filter, Status, millis, secs};
use futures::TryStreamExt;
use tokio::time::{Instant, sleep};

use crate::plan::Order;
use crate::program::FLAKE;
use crate::world::{Verdict, Violation, World, chance, ensure};
use crate::{commons, customers, stored};

pub(crate) const FINISHES: &str = "once faults stop, everything finishes or says why it cannot";
/// Longer than any lease, lock or back-off.
const PATIENCE: Duration = secs(100);
/// More than any plan can need.
const ROUNDS: u32 = 100;

/// What an instance at rest needs in order to go on.
enum Need {
    Resume,
    Signal(Name),
    Event(Name, Name),
    /// Only that its children go on.
    Nothing,
}

/// Whether anything but a fault of Dormouse explains a suspension.
pub(crate) fn is_fair(reason: &str) -> bool {
    ["an operator suspended it", "its host died 5 times", "attempts: timed out", FLAKE]
        .iter()
        .any(|fair| reason.contains(fair))
}

pub(crate) async fn finish_everything(world: &World) -> Verdict {
    for _ in 0..ROUNDS {
        sleep(millis(100)).await;
        let resting = patiently(|| survey(world)).await?;
        if resting.is_empty() {
            return Ok(());
        }
        for (instance, need) in resting {
            let (name, target) = (stored::name_of(&instance)?, Target::from(&instance.summary));
            match need {
                Need::Resume if chance(0.3) => drop(customers::repair(world, &name, &target).await),
                Need::Event(event, key) => commons::publish(world, &event, &key).await,
                Need::Resume => customers::command(world, &name, &target, CommandKind::Resume).await,
                Need::Signal(signal) => customers::signal(world, &name, &target, &signal).await,
                Need::Nothing => {}
            }
        }
    }
    Err(Violation::new(FINISHES, format_args!("some instances still want more after {ROUNDS} rounds of help")))
}

/// Waits, without helping, until a check passes.
pub(crate) async fn patiently<T, F: Future<Output = Verdict<T>>>(check: impl Fn() -> F) -> Verdict<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check().await {
            Err(_) if Instant::now() < deadline => sleep(millis(400)).await,
            verdict => return verdict,
        }
    }
}

/// Each open instance has a true reason to stand still.
async fn survey(world: &World) -> Verdict<Vec<(Details, Need)>> {
    let auditor = &world.auditor;
    let queued = auditor.command_queue().try_next().await?;
    ensure!(queued.is_none(), FINISHES, "a command is still queued: {queued:?}");
    commons::check_rest(world).await?;
    let filter = Filter::default().status([Status::Executing, Status::Idle, Status::Suspended]);
    let open: Vec<_> = auditor.list(filter).try_collect().await?;
    let mut resting = Vec::new();
    for summary in &open {
        let instance = auditor.describe(summary).await?;
        let has_open_child = open.iter().any(|child| child.parent.as_ref() == Some(&summary.id));
        let need = need_of(world, &instance, has_open_child).await?;
        check_parent(world, &instance).await?;
        resting.push((instance, need));
    }
    Ok(resting)
}

async fn need_of(world: &World, instance: &Details, has_open_child: bool) -> Verdict<Need> {
    let Details { summary, waits, why, .. } = instance;
    let (id, wake) = (&summary.id, &waits.wake);
    if summary.status == Status::Suspended {
        ensure!(is_fair(why), FINISHES, "{id}: {why}");
        return Ok(Need::Resume);
    }
    ensure!(summary.status == Status::Idle && wake.at.is_none(), FINISHES, "{id} does not get further: {why}");
    for message in world.auditor.store().instances().read_inbox(summary.uid, 0).await? {
        let is_awaited = match &message.body {
            MessageBody::Signal { name, .. } => wake.signals.contains(name),
            _ => false,
        };
        ensure!(!is_awaited, FINISHES, "{id} sleeps on {message:?}: {why}");
    }
    for wait in &waits.listed {
        if let Wait::Listen { topics, .. } = wait
            && let [Topic::Event { name, key }] = &topics[..]
        {
            commons::check_waiter(world, instance, name, key).await?;
            return Ok(Need::Event(name.clone(), key.clone()));
        }
    }
    match fastrand::choice(&wake.signals) {
        Some(signal) => {
            ensure!(why.contains("signal") || waits.unlisted > 0, FINISHES, "{id} does not name its signal: {why}");
            Ok(Need::Signal(signal.clone()))
        }
        None => {
            ensure!(
                wake.children && has_open_child && why.contains("child"),
                FINISHES,
                "nothing will wake {id}: {why}"
            );
            Ok(Need::Nothing)
        }
    }
}

/// An attached child does not outlast its parent's termination.
async fn check_parent(world: &World, child: &Details) -> Verdict {
    let Some(parent) = &child.summary.parent else { return Ok(()) };
    let order: Order = child.input.decode()?;
    let Ok(parent) = world.auditor.describe(parent).await else { return Ok(()) };
    let is_its_own = order.name.starts_with(&format!("{}/", stored::name_of(&parent)?));
    let is_spared = order.is_detached || !is_its_own || parent.summary.status != Status::Terminated;
    ensure!(is_spared, "a termination reaches the children", "{} goes on: {}", order.name, child.why);
    Ok(())
}
