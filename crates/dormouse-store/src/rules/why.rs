//! Says why an instance is not moving.

use super::Instance;
use crate::{ActivationProblem, HostInfo, QueueInfo, Status, Timestamp, Wait};

/// What is known around an instance.
pub(crate) struct Surroundings<'a> {
    pub(crate) now: Timestamp,
    /// The live hosts.
    pub(crate) hosts: &'a [HostInfo],
    pub(crate) problems: &'a [ActivationProblem],
    /// The step queues that it needs.
    pub(crate) queues: &'a [QueueInfo],
    /// Why it was suspended, cancelled or terminated.
    pub(crate) reason: Option<&'a str>,
}

pub(crate) fn why(instance: &Instance, around: &Surroundings) -> String {
    let because = |text: Option<&str>| text.map(|text| format!(": {text}")).unwrap_or_default();
    let mut sentences = vec![match instance.status {
        Status::Succeeded => "it has succeeded".to_owned(),
        Status::Failed => format!("it has failed{}", because(instance.error.as_deref())),
        Status::Cancelled | Status::Terminated => format!("it was {}{}", instance.status, because(around.reason)),
        Status::Suspended => format!("it is suspended until it is resumed{}", because(around.reason)),
        Status::Executing | Status::Idle => activity(instance, around),
    }];
    if instance.is_live() {
        sentences.extend(obstacle(instance, around));
    }
    let open = instance.detail.waits.handlers.open;
    sentences.extend((open > 0).then(|| format!("the handlers of {open} of its steps and scopes are still open")));
    sentences.extend(instance.queued().map(|queued| format!("a `{}` command is queued", queued.command.kind)));
    sentences.join("; ")
}

fn activity(instance: &Instance, around: &Surroundings) -> String {
    let waits = &instance.detail.waits;
    let is_due = instance.wake_at.is_some_and(|at| at <= around.now);
    // A cancel ends these as soon as a host takes it up.
    let is_moot = |wait: &&Wait| {
        instance.is_cancelling() && matches!(wait, Wait::Timer { .. } | Wait::Signal { .. } | Wait::Listen { .. })
    };
    let listed = waits.listed.iter().filter(|wait| !is_moot(wait));
    let mut parts: Vec<_> = listed.map(|wait| describe(wait, instance.holder.is_some(), around.queues)).collect();
    parts.extend((waits.unlisted > 0 && !parts.is_empty()).then(|| format!("{} more", waits.unlisted)));
    let what = match (instance.is_cancelling(), parts.is_empty()) {
        (true, true) if instance.detail.open_children > 0 => "it is being cancelled, and waits for its children to end",
        (true, true) => "it is being cancelled",
        (true, false) => "it is being cancelled, and waits for ",
        (false, _) if is_due && instance.status == Status::Executing => return "it is ready to run".to_owned(),
        (false, true) => "it is running",
        (false, false) => "it waits for ",
    };
    format!("{what}{}", parts.join(", and "))
}

fn describe(wait: &Wait, is_held: bool, queues: &[QueueInfo]) -> String {
    match wait {
        Wait::Step { name, attempt: 1 } if is_held => format!("step `{name}`, which is running"),
        Wait::Step { name, attempt } if is_held => format!("step `{name}`, which is running its attempt {attempt}"),
        Wait::Step { name, .. } => format!("step `{name}`"),
        Wait::Retry { name, failures, at, error } => {
            format!("a retry of step `{name}` at {at:.0}, after attempt {failures} failed: {error}")
        }
        Wait::Timer { name, at } => format!("timer `{name}`, due at {at:.0}"),
        Wait::Signal { name, until, passed_over } => message(&format!("signal `{name}`"), *until, passed_over),
        Wait::Listen { topics, until, passed_over, .. } => {
            message(&Vec::from_iter(topics.iter().map(ToString::to_string)).join(" or "), *until, passed_over)
        }
        Wait::Slot { name, queue } => {
            let state = queues.iter().find(|info| info.name == *queue).map(|info| match info.is_paused {
                true => ", which is paused".to_owned(),
                false => format!(", where {} run and {} wait", info.running, info.waiting),
            });
            format!("a slot for step `{name}` in queue `{queue}`{}", state.unwrap_or_default())
        }
        Wait::Handler { name, duty } => format!("its {duty} handler `{name}`"),
        Wait::Child { name, id } => format!("child `{id}` ({name})"),
    }
}

fn message(what: &str, until: Option<Timestamp>, passed_over: &Option<String>) -> String {
    let until = until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    let passed_over = passed_over.as_ref().map(|cause| format!(" (one was passed over: {cause})"));
    format!("{what}{until}{}", passed_over.unwrap_or_default())
}

/// Who has it, or what keeps a host from taking it.
fn obstacle(instance: &Instance, around: &Surroundings) -> Option<String> {
    if let Some(holder) = instance.holder {
        return Some(match around.hosts.iter().find(|host| host.owner == holder) {
            Some(host) => format!("it is held by {host}"),
            None => "its host is gone, and the next host to run will take it over".to_owned(),
        });
    }
    let lane = instance.lane().filter(|_| instance.wake_at.is_some_and(|at| at <= around.now))?;
    let workflow = &instance.workflow;
    let is_offered = around.hosts.iter().any(|host| host.serves(workflow));
    let address = (&instance.address.site, &instance.address.application);
    let problem = around.problems.iter().find(|problem| (&problem.site, &problem.application) == address);
    Some(match (is_offered, problem, lane.patch) {
        (false, Some(ActivationProblem { application, machine, message, .. }), _) => {
            format!("its application `{application}` fails to start on {machine}: {message}")
        }
        (false, None, _) => format!("no running host offers workflow `{workflow}`, so start one"),
        (true, _, Some(patch)) if patch == crate::format::NEWER_FORMAT_PATCH => {
            "it needs data of a newer format, and so a host with a newer release of Dormouse".to_owned()
        }
        (true, _, Some(patch)) => format!("it needs a host whose code knows patch `{patch}`"),
        (true, _, None) if lane.suspect => "hosts died while running it, so it waits its turn to run alone".to_owned(),
        (true, _, None) => "it waits for a host with room for it".to_owned(),
    })
}
