//! A holder's save.

use std::sync::Arc;

use super::keys::{self, Owned, Shared};
use super::{
    Draft, Instance, clock_step, commands, create, ending, events, inbox, locks, queues, steering, unread_signals,
};
use crate::{
    Address, Attributes, Bytes, HostInfo, Limits, MAX_CLOCK_SKEW, Name, Note, Offer, RecordBody, Result, Save, Saved,
    Status, Timestamp, Update, Wait, WorkflowKey,
};

pub(crate) fn save(draft: &mut Draft, save: &Save) -> Result<Saved> {
    let (instance, host) = locks::held(draft, save.lock)?;
    check(&draft.options.limits, &instance.detail.attributes, &save.update)?;
    let mut saved = apply(draft, Arc::unwrap_or_clone(instance), &host, &save.update);
    // A command whose lock has lapsed is left to its next attempt. The update stands either way.
    if let Some(lock) = save.command.filter(|lock| lock.uid == save.lock.uid) {
        saved = commands::apply(draft, lock).unwrap_or(saved);
    }
    Ok(saved.standing())
}

/// Everything that can refuse an update, given the attributes that the instance has.
pub(super) fn check(limits: &Limits, attributes: &Attributes, update: &Update) -> Result<()> {
    if !update.attributes.is_empty() {
        for (name, value) in &update.attributes {
            value.iter().try_for_each(|value| value.check(name, limits))?;
        }
        limits.check_attribute_count(with_changes(attributes, update).len())?;
    }
    for child in &update.children {
        limits.check_name("a child's workflow name", &child.workflow.name)?;
        limits.check_instance(&child.id, &child.attributes)?;
    }
    update.cancelled_children.iter().try_for_each(|(id, _)| limits.check_name("a child's id", id))?;
    update.events.iter().try_for_each(|event| event.check(limits))?;
    update.subscriptions.iter().try_for_each(|(topic, _)| topic.check(limits))?;
    update.fenced_topics.iter().try_for_each(|topic| topic.check(limits))?;
    for demand in &update.demands {
        limits.check_name("the step queue's name", &demand.queue)?;
        demand.declared.check(&demand.queue)?;
    }
    let failure = update.suspend.as_ref().and_then(|suspension| suspension.failure.as_ref());
    let failure = update.outcome.as_ref().and_then(ending::failure).or(failure);
    let names = update.waits.listed.iter().map(Wait::name).chain(&update.needs_patch);
    names
        .chain(failure.and_then(|failure| failure.step.as_ref()))
        .try_for_each(|name| limits.check_name("a name", name))
}

fn with_changes(attributes: &Attributes, update: &Update) -> Attributes {
    let mut attributes = attributes.clone();
    for (name, value) in &update.attributes {
        match value {
            Some(value) => attributes.insert(name.clone(), value.clone()),
            None => attributes.remove(name),
        };
    }
    attributes
}

pub(super) fn apply(draft: &mut Draft, mut instance: Instance, host: &HostInfo, update: &Update) -> Arc<Instance> {
    append(draft, &mut instance, &update.records);
    if update.state.is_some() {
        instance.set_state(draft, update.state.clone());
    }
    append(draft, &mut instance, &update.later_records);
    if !update.attributes.is_empty() {
        instance.detail.attributes = Arc::new(with_changes(&instance.detail.attributes, update));
    }
    instance.detail.has_scopes |= !update.scopes.is_empty();
    for (number, scope) in &update.scopes {
        let key = keys::owned(instance.key, Owned::Scope).number(*number).key();
        match scope {
            Some(scope) => draft.put_entry(key, scope.clone()),
            None => draft.delete_entry(key),
        }
    }
    inbox::consume(draft, &mut instance, &update.consumed);
    for child in &update.children {
        let address = address_of(draft, host, &child.workflow);
        create::child(draft, &mut instance, child, &address);
        // A holder that knows of the cancel starts children only to wind down.
        if !update.cancelling {
            steering::cancel_late_child(draft, &instance, &child.id, child.token);
        }
    }
    for (id, token) in &update.cancelled_children {
        steering::cancel_dropped_child(draft, &instance, id, *token);
    }
    for signal in &update.signals {
        if let Err(refusal) = inbox::send_from(draft, &mut instance, signal) {
            let cause = refusal.to_string();
            instance.note(draft, Note::Undelivered { name: signal.name.clone(), to: signal.to.clone(), cause });
        }
    }
    for (topic, is_waiting) in &update.subscriptions {
        events::subscribe(draft, &mut instance, topic, *is_waiting);
    }
    for topic in &update.fenced_topics {
        events::fence_publishers(draft, topic);
    }
    for event in &update.events {
        events::publish(draft, event);
        draft.chore_at(draft.now);
    }
    report_waits(&mut instance, update);
    queues::demand(draft, &mut instance, &update.demands);
    if update.progressed {
        instance.detail.deaths = 0;
    }
    if let Some(outcome) = &update.outcome {
        return ending::complete(draft, instance, outcome);
    }
    // A cancel that the holder has yet to hear of makes its reason to suspend moot.
    if let Some(suspension) = update.suspend.as_ref().filter(|_| update.cancelling || !instance.is_cancelling()) {
        instance.note(draft, Note::Suspended { reason: suspension.reason.clone() });
        ending::suspend(draft, &mut instance, suspension);
    }
    if update.unlock {
        instance.holder = None;
        unread_signals::watch_signals(draft, &instance, host.started_at);
        instance.detail.needs_patch.clone_from(&update.needs_patch);
    }
    if update.latest_timer_start.is_some_and(|start| start > draft.now + MAX_CLOCK_SKEW) {
        clock_step::wake_for_timers(draft, &mut instance);
    }
    draft.put(instance)
}

fn append(draft: &mut Draft, instance: &mut Instance, records: &[(Timestamp, Bytes)]) {
    if !records.is_empty() {
        instance.append(draft, records.iter().map(|(at, record)| (*at, RecordBody::Runtime(record.clone()))));
    }
}

fn report_waits(instance: &mut Instance, update: &Update) {
    instance.detail.waits.clone_from(&update.waits);
    if !instance.is_live() {
        return;
    }
    // This runs under the row's lock, so a message either is seen here or sees the new waits.
    let has_news = instance.detail.inbox.end > update.inbox_seen && update.waits.wake.by_some_message();
    let has_orders = instance.is_cancelling() && !update.cancelling;
    instance.status = if update.idle && !has_news && !has_orders { Status::Idle } else { Status::Executing };

    let retry = update.waits.listed.iter().find_map(|wait| match wait {
        Wait::Retry { name, error, .. } => Some((name, error.as_str())),
        _ => None,
    });
    let step: Option<&Name> = retry.map(|(name, _)| name).or(update.waits.listed.first().map(Wait::name));
    instance.step = step.cloned();
    instance.set_error(retry.map(|(_, error)| error));
}

/// Where a child's code lives: with its parent's host if that runs it, else where the catalogue says.
fn address_of(draft: &mut Draft, host: &HostInfo, workflow: &WorkflowKey) -> Address {
    let own = host.offers.iter().find(|offer| offer.workflow == *workflow).cloned();
    let listed = || draft.entry::<Offer>(&keys::shared(Shared::Catalogue).workflow(workflow).key()).ok().flatten();
    own.or_else(listed).map(|offer| offer.address).unwrap_or_default()
}
