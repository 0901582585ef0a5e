//! One instance that has ended, and the invariants that it must keep.

use std::collections::{BTreeMap, BTreeSet};

use dormouse::Status;
use dormouse::client::HistoryEntry;
use dormouse::store::{CommandKind, Details, MessageBody, Name, Target};
use futures::TryStreamExt;

use crate::calm::is_fair;
use crate::plan::Order;
use crate::program::{self, Fate, REPORT, Used, report_of};
use crate::witness::{Body, Run, STAYS_GONE, STEPS_ONCE, Seen};
use crate::world::{Verdict, Violation, World, ensure};

const SIGNALS_KEPT: &str = "an acknowledged signal is never lost, and comes once and in order";
const SETTLED_ONCE: &str = "each handler is settled once, in order";

pub(crate) struct Stored {
    pub(crate) name: String,
    pub(crate) details: Details,
    history: Vec<HistoryEntry>,
    /// The signals that it took, and then those that it left.
    signals: Vec<(Name, u64)>,
}

pub(crate) fn name_of(instance: &Details) -> Verdict<String> {
    Ok(program::name_of(&instance.summary.id, &instance.input.decode::<Order>()?.name))
}

impl Stored {
    pub(crate) async fn read(world: &World, target: Target) -> Verdict<Self> {
        let details = world.auditor.describe(target.clone()).await?;
        let history: Vec<_> = world.auditor.history(target).try_collect().await?;
        let mut signals = Vec::new();
        for entry in history.iter().filter(|entry| (entry.kind, entry.event) == ("signal", "received")) {
            world.count("signal received");
            signals.push((entry.name.clone(), data(entry)?));
        }
        for message in world.auditor.store().instances().read_inbox(details.summary.uid, 0).await? {
            if let MessageBody::Signal { name, data, .. } = message.body {
                signals.push((name, data.decode()?));
            }
        }
        Ok(Self { name: name_of(&details)?, details, history, signals })
    }

    pub(crate) fn entries(&self, kind: &str, event: &str) -> impl Iterator<Item = &HistoryEntry> {
        self.history.iter().filter(move |entry| (entry.kind, entry.event) == (kind, event))
    }

    pub(crate) fn check_ending(&self, seen: &Seen) -> Verdict {
        let (name, status) = (&self.name, self.details.summary.status);
        for reason in self.entries("workflow", "suspended").filter_map(|entry| entry.detail.as_ref()) {
            ensure!(is_fair(reason), "sound code always replays", "{name} was suspended: {reason}");
        }
        let commanded = |kind: CommandKind| self.entries("command", "applied").any(|it| *it.name == kind.to_string());
        for kind in seen.commands.iter().filter(|kind| **kind != CommandKind::Resume) {
            let is_done = commanded(*kind) && (*kind != CommandKind::Terminate || status == Status::Terminated);
            ensure!(is_done, "a command that is done has taken effect", "{name} is {status} after {kind}");
        }
        let is_earned = match status {
            Status::Succeeded => !self.details.input.decode::<Order>()?.fails,
            Status::Failed => self.details.input.decode::<Order>()?.fails,
            Status::Cancelled => commanded(CommandKind::Cancel),
            _ => commanded(CommandKind::Terminate),
        };
        ensure!(is_earned, "trouble outside a workflow is never its outcome", "{name}: {}", self.details.why);
        Ok(())
    }

    pub(crate) fn check_signals(&self, world: &World, seen: &Seen) -> Verdict {
        let (name, got) = (&self.name, &self.signals);
        for (data, is_acknowledged) in &seen.signals {
            let times = got.iter().filter(|(_, got)| got == data).count();
            ensure!(times == 1 || (times == 0 && !is_acknowledged), SIGNALS_KEPT, "{name} has {data} {times} times");
        }
        let mut latest = BTreeMap::new();
        for (signal, data) in got.iter().filter(|(signal, _)| *signal != "report") {
            let sent = seen.signals.iter().find(|(sent, _)| sent == data);
            let is_its_own = sent.is_some() || world.witness().strays.contains(data);
            ensure!(is_its_own, STAYS_GONE, "{name} has signal {data}, which was meant for another");
            // One whose sender gave up may arrive at any time.
            if sent.is_some_and(|(_, is_acknowledged)| *is_acknowledged) {
                ensure!(latest.insert(signal, data) < Some(data), SIGNALS_KEPT, "{name} got {got:?}");
            }
        }
        Ok(())
    }

    /// A child's signal reaches its parent once, or is noted as undelivered.
    pub(crate) fn check_report(&self, stored: &BTreeMap<String, Self>) -> Verdict {
        let Some(parent) = self.name.rsplit_once('/').and_then(|(parent, _)| stored.get(parent)) else { return Ok(()) };
        let delivered = self.entries("send", "sent").count() - self.entries("send", "undelivered").count();
        let times = parent.signals.iter().filter(|(_, data)| *data == report_of(&self.name)).count();
        ensure!(times == delivered, SIGNALS_KEPT, "{} sent {REPORT:?} {delivered} times, not {times}", self.name);
        Ok(())
    }

    /// Gives the runs whose results are recorded, in the order of their records.
    pub(crate) fn check_steps<'a>(&self, world: &World, seen: &'a Seen) -> Verdict<Vec<&'a Run>> {
        let (name, mut recorded) = (&self.name, Vec::<&Run>::new());
        for entry in self.entries("step", "succeeded") {
            let (_, number): (String, u64) = data(entry)?;
            let after = self.history.iter().filter(|later| later.position > entry.position && later.kind == "step");
            let again = after.into_iter().find(|later| later.operation == entry.operation);
            // An operator may answer a step again, as long as the code has not taken the first answer.
            let is_answer = |entry| data::<(String, u64)>(entry).is_ok_and(|(_, given)| seen.answers.contains(&given));
            let again = again.filter(|again| !(is_answer(entry) && (again.event == "failed" || is_answer(again))));
            ensure!(again.is_none(), STEPS_ONCE, "{name} has {again:?} after {entry:?}");
            if seen.answers.contains(&number) {
                continue;
            }
            let run = seen.runs.iter().find(|run| run.number == number);
            let run = run.ok_or_else(|| Violation::new(STEPS_ONCE, format_args!("{name} has another's {entry:?}")))?;
            let later = seen.runs.iter().find(|other| other.key == run.key && other.attempt > run.attempt);
            ensure!(later.is_none(), STEPS_ONCE, "{name} recorded {run:?}, and then ran {later:?}");
            ensure!(recorded.iter().all(|other| other.key != run.key), STEPS_ONCE, "{name} recorded {run:?} twice");
            recorded.push(run);
            if run.attempt > 1 {
                world.count("step run again");
            }
        }
        if let Some(output) = &self.details.output {
            let (_, used): (String, Used) = output.decode()?;
            let is_recorded =
                |number: &u64| seen.answers.contains(number) || recorded.iter().any(|run| run.number == *number);
            ensure!(used.iter().all(is_recorded), STEPS_ONCE, "{name} used {used:?}, but recorded {recorded:?}");
        }
        Ok(recorded)
    }

    /// A fork runs no step that it has kept, keeps none that was undone, and settles all that it has.
    pub(crate) fn check_fork(&self, seen: &Seen, source: &Seen) -> Verdict {
        const INVARIANT: &str = "a fork goes on from the records that it keeps";
        let name = &self.name;
        let duties = |seen: &Seen, step: &Run| {
            let duty = |run: &Run| match &run.body {
                Body::Handler { duty, of, .. } if *of == step.key => Some(*duty),
                _ => None,
            };
            BTreeSet::from_iter(seen.runs.iter().filter_map(duty))
        };
        for entry in self.entries("step", "succeeded") {
            let (_, number): (String, u64) = data(entry)?;
            let Some(run) = source.runs.iter().chain(&seen.runs).find(|run| run.number == number) else { continue };
            let again = seen.runs.iter().find(|own| own.path == run.path && own.key != run.key);
            ensure!(again.is_none(), INVARIANT, "{name} kept {run:?}, and ran {again:?}");
            let (earlier, own) = (duties(source, run), duties(seen, run));
            ensure!(earlier.iter().all(|duty| *duty == "confirm"), INVARIANT, "{name} kept {run:?} after {earlier:?}");
            let is_owed = matches!(run.body, Body::Step { fate: Some(_), .. }) && earlier.is_empty();
            ensure!(own.len() == 1 || (own.is_empty() && !is_owed), SETTLED_ONCE, "{name} ran {own:?} for {run:?}");
        }
        Ok(())
    }

    pub(crate) fn check_handlers(&self, world: &World, seen: &Seen, recorded: &[&Run]) -> Verdict {
        let (name, status) = (&self.name, self.details.summary.status);
        // By the key of the step: when its handler first ran, what that does, and with what.
        let mut settled = BTreeMap::<&str, (u64, &str, u64)>::new();
        for run in &seen.runs {
            let Body::Handler { duty, of, argument } = &run.body else { continue };
            world.count(duty);
            let (_, first_duty, _) = *settled.entry(of).or_insert((run.number, duty, *argument));
            ensure!(first_duty == *duty, SETTLED_ONCE, "{name} ran {first_duty} and {duty} for one step");
        }
        if status == Status::Terminated {
            return Ok(());
        }
        let ended = ["compensate", "confirm", "abort"].map(|duty| self.entries(duty, "succeeded").count());
        ensure!(ended.iter().sum::<usize>() == settled.len(), SETTLED_ONCE, "{name} has {ended:?} for {settled:?}");
        let owing = seen.runs.iter().filter(|run| matches!(run.body, Body::Step { fate: Some(_), .. }));
        let unsettled = BTreeSet::from_iter(owing.filter(|run| !settled.contains_key(&*run.key)).map(|run| run.number));
        ensure!(unsettled.is_empty(), SETTLED_ONCE, "{name} is {status}, and never settled runs {unsettled:?}");

        let mut previous = BTreeMap::new();
        for run in recorded {
            let Body::Step { fate: Some(fate), .. } = &run.body else { continue };
            let (when, duty, argument) = settled[&*run.key];
            let is_due = match fate {
                Fate::Verdict if status == Status::Succeeded => duty == "confirm",
                Fate::Verdict | Fate::Undone(_) => duty == "compensate",
                Fate::Either => duty != "abort",
            };
            ensure!(is_due && argument == run.number, SETTLED_ONCE, "{name} ran {duty}({argument}) for {run:?}");
            let is_in_order = *fate == Fate::Either || previous.insert(fate, when).is_none_or(|earlier| when < earlier);
            ensure!(is_in_order, SETTLED_ONCE, "{name} settled {run:?} after a step that finished before it");
        }
        Ok(())
    }
}

pub(crate) fn data<T: dormouse::Data>(entry: &HistoryEntry) -> Verdict<T> {
    let data = entry.data.as_ref().ok_or_else(|| Violation::new("a result is recorded", format_args!("{entry:?}")))?;
    Ok(data.decode()?)
}
