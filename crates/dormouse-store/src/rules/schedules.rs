//! Schedules. A firing moves the schedule on and creates its instance in one commit, so it happens exactly once.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::chores::{self, Chore, Subject};
use super::handled_times::HandledTimes;
use super::keys::{self, Shared};
use super::{Draft, create};
use crate::model::Series;
use crate::{
    Create, InstanceId, MAX_CLOCK_SKEW, Missed, Name, Offer, Overlap, Payload, Published, Received, RequestId, Result,
    ScheduleChange, ScheduleInfo, ScheduleSpec, StoreError, Timestamp, Trigger, Uid, excerpt, format,
};

/// A firing that is later than this was missed.
const GRACE: Duration = Duration::from_secs(60);
/// The most firings of one schedule in one commit.
const AT_ONCE: usize = 16;
/// What a firing adds to the name to make an id, at most.
const SUFFIX_BYTES: usize = 32;
/// The attribute that holds the name of an instance's schedule.
const ATTRIBUTE: &str = "schedule";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub(crate) info: ScheduleInfo,
    /// The last instance, if anything depends on its end.
    watched: Option<Uid>,
    chore_at: Option<Timestamp>,
    #[serde(deserialize_with = "format::decode_final_field")]
    handled: HandledTimes,
    /// For each backward clock step, the time before it and the next firing that it replaced.
    #[serde(deserialize_with = "format::decode_final_field")]
    replaced_firings: Vec<(Timestamp, Timestamp)>,
}

/// Names the schedule that is corrupt, and the remedy.
pub(crate) fn explain_error(name: &str, error: StoreError) -> StoreError {
    let StoreError::Damaged(_) = error else { return error };
    let advice = "delete it with `dormouse schedule remove`, and set it again";
    StoreError::Damaged(format!("schedule `{name}` cannot be decoded; {advice}"))
}

pub(crate) fn entry(name: &str) -> Bytes {
    keys::shared(Shared::Schedule).name(name).key()
}

impl ScheduleSpec {
    fn start(&self, request: RequestId, id: InstanceId, input: Payload) -> Create {
        let mut start = Create::new(request, id, &self.workflow, input);
        (start.version, start.attributes) = (self.version, self.attributes.clone());
        start.attributes.insert(ATTRIBUTE.into(), self.name.as_str().into());
        start
    }

    fn check(&self, draft: &Draft, catalogue: &[Offer]) -> Result<()> {
        let limits = &draft.options.limits;
        let most = limits.name_bytes.saturating_sub(SUFFIX_BYTES);
        if self.name.len() > most {
            let rule = format!("a schedule's name can be at most {most} bytes, since ids are made from it; shorten it");
            return Err(StoreError::Invalid(rule));
        }
        if self.attributes.contains_key(&Name::from(ATTRIBUTE)) {
            let rule = format!("the attribute `{ATTRIBUTE}` is set to the schedule's name; give yours another name");
            return Err(StoreError::Invalid(rule));
        }
        if let Trigger::Event(name) = &self.trigger {
            limits.check_name("the event's name", name)?;
        }
        let start = self.start(RequestId::new(draft.now), self.name.as_str().into(), Payload::null());
        limits.check_instance(&start.id, &start.attributes)?;
        create::resolve(catalogue, &start).map(drop)
    }

    /// Where a schedule that events set off is listed under their name.
    fn listener_entry(&self) -> Option<Bytes> {
        let Trigger::Event(event) = &self.trigger else { return None };
        Some(keys::shared(Shared::Listener).name(event).name(&self.name).key())
    }
}

impl Schedule {
    fn find(draft: &mut Draft, name: &Name) -> Result<Option<Self>> {
        draft.locked_entry(&entry(name)).map_err(|error| explain_error(name, error))
    }

    fn new(spec: ScheduleSpec) -> Self {
        let info =
            ScheduleInfo { spec, is_paused: false, next: None, queued: None, last_started: None, last_skipped: None };
        Self { info, watched: None, chore_at: None, handled: HandledTimes::default(), replaced_firings: Vec::new() }
    }

    /// `chore_at` is when it must next be looked at, if not at the end of its last instance.
    fn write(mut self, draft: &mut Draft, chore_at: Option<Timestamp>) -> ScheduleInfo {
        chores::plan(draft, Subject::Schedule, &self.info.spec.name, &mut self.chore_at, chore_at);
        draft.put_entry(entry(&self.info.spec.name), format::encode(&self));
        self.info
    }

    fn is_busy(&self, draft: &mut Draft) -> bool {
        self.watched.and_then(|uid| draft.by_uid(uid)).is_some_and(|last| !last.status.is_completed())
    }

    fn start(&mut self, draft: &mut Draft, catalogue: &[Offer], request: RequestId, id: InstanceId) -> Result<()> {
        let spec = &self.info.spec;
        let start = spec.start(request, id, spec.input.clone());
        let uid = create::create(draft, &start, create::resolve(catalogue, &start)?)?.uid;
        let is_watched = spec.overlap != Overlap::Allow || matches!(spec.trigger, Trigger::After(_));
        self.watched = is_watched.then_some(uid);
        if let Some(mut instance) = self.watched.and_then(|uid| draft.by_uid(uid)).map(Arc::unwrap_or_clone) {
            instance.detail.ties.get_or_insert_default().schedule = Some(spec.name.clone());
            draft.put(instance);
        }
        self.info.last_started = Some((request.made_at, start.id));
        Ok(())
    }

    fn fire(&mut self, draft: &mut Draft, catalogue: &[Offer], at: Timestamp) {
        let id = InstanceId::of_firing(&self.info.spec.name, at);
        if let Err(refusal) = self.start(draft, catalogue, RequestId::new(at), id) {
            self.skip(at, &refusal.to_string());
        }
    }

    fn skip(&mut self, at: Timestamp, why: &str) {
        self.info.last_skipped = Some((at, excerpt(why, 256)));
    }

    /// A schedule from format 1 has no record of its earlier firings, so all earlier times count as handled.
    fn seed_handled_times(&mut self) {
        if let (Some(_), Some(next), true) = (&self.info.last_started, self.info.next, self.handled.is_empty()) {
            self.handled = HandledTimes::all_before(next);
        }
    }

    /// Deals with the firings that are due, and says when to look again.
    fn advance(&mut self, draft: &mut Draft, catalogue: &[Offer], series: &Series) -> Option<Timestamp> {
        let (now, ScheduleSpec { overlap, missed, .. }) = (draft.now, &self.info.spec);
        let (overlap, missed) = (*overlap, *missed);
        if let Some(queued) = self.info.queued.filter(|_| !self.is_busy(draft)) {
            self.info.queued = None;
            self.fire(draft, catalogue, queued);
        }
        self.seed_handled_times();
        // The clock is back where it was before a step, so the times in between are not missed firings.
        for (_, firing) in self.replaced_firings.extract_if(.., |(stepped_at, _)| *stepped_at <= now + MAX_CLOCK_SKEW) {
            self.info.next = self.info.next.map(|next| next.max(firing));
        }
        for _ in 0..AT_ONCE {
            let Some(mut due) = self.info.next.filter(|next| *next <= now) else { break };
            let is_overtaken = series.after(due).is_some_and(|next| next <= now);
            let is_busy = overlap != Overlap::Allow && self.is_busy(draft);
            if missed == Missed::All && is_busy && (is_overtaken || now > due + GRACE) {
                return None;
            }
            if missed != Missed::All && is_overtaken {
                self.skip(due, "it was missed, and so were any others before the latest");
                due = series.latest(due, now);
            }
            let is_handled = matches!(series, Series::Cron(..)) && self.handled.contains(due);
            self.info.next = self.handled.record_firing(series, due);
            match () {
                () if is_handled => {}
                () if missed == Missed::Skip && now > due + GRACE => self.skip(due, "it was missed"),
                () if !is_busy => self.fire(draft, catalogue, due),
                () if overlap == Overlap::QueueOne && self.info.queued.is_none() => self.info.queued = Some(due),
                () => self.skip(due, "the last instance was still open"),
            }
        }
        if let (Trigger::After(delay), None) = (&self.info.spec.trigger, self.info.next) {
            self.info.next = (!self.is_busy(draft)).then(|| now + *delay);
        }
        self.info.next
    }
}

/// Takes a timer off the index, and returns its schedule. That of a corrupt schedule is only postponed, so that the
/// schedule continues if it is restored.
fn take_timer(draft: &mut Draft, timer: &Chore) -> Option<Schedule> {
    match Schedule::find(draft, &timer.name) {
        Ok(Some(mut schedule)) => {
            timer.take(draft, &mut schedule.chore_at);
            return Some(schedule);
        }
        Ok(None) => timer.take(draft, &mut None),
        Err(_) => timer.reschedule(draft, draft.now + GRACE),
    }
    None
}

/// Brings a schedule's next firing back after the clock has stepped back from `stepped_at`.
pub(crate) fn rebase_schedule(draft: &mut Draft, timer: &Chore, stepped_at: Timestamp) {
    let Some(mut schedule) = take_timer(draft, timer) else { return };
    schedule.seed_handled_times();
    let earliest = draft.now + MAX_CLOCK_SKEW;
    let next = match &schedule.info.spec.trigger {
        Trigger::Every(duration) | Trigger::After(duration) => Some(earliest + *duration),
        trigger => trigger.series().ok().and_then(|series| schedule.handled.find_next_firing(&series, earliest)),
    };
    if let Some(planned) = schedule.info.next.filter(|planned| next.is_some_and(|next| next < *planned)) {
        schedule.replaced_firings.push((stepped_at, planned));
        schedule.info.next = next;
    }
    let now = draft.now;
    schedule.write(draft, Some(now));
}

pub(crate) fn run(draft: &mut Draft, chore: &Chore, catalogue: &[Offer]) {
    let Some(mut schedule) = take_timer(draft, chore) else { return };
    let again = match schedule.info.spec.trigger.series() {
        _ if schedule.info.is_paused => None,
        Ok(series) => schedule.advance(draft, catalogue, &series),
        // Another machine, with newer time zones, may know better.
        Err(cause) => {
            schedule.skip(chore.at, &cause.to_string());
            Some(draft.now + GRACE)
        }
    };
    schedule.write(draft, again);
}

/// Starts an instance for an event, if the schedule still wants one. `nonce` tells the event from all others.
pub(super) fn set_off(draft: &mut Draft, name: &Name, event: &Published, nonce: u64, catalogue: &[Offer]) {
    let Ok(Some(mut schedule)) = Schedule::find(draft, name) else { return };
    let spec = &schedule.info.spec;
    if schedule.info.is_paused || spec.trigger != Trigger::event(&event.name) {
        return;
    }
    let started = Received::from(event.clone()).to_payload().and_then(|input| {
        let start = spec.start(RequestId::new(draft.now), format!("{name}@{nonce:016x}").into(), input);
        create::create(draft, &start, create::resolve(catalogue, &start)?)
    });
    if let Err(refusal) = started {
        schedule.skip(event.at, &refusal.to_string());
        schedule.write(draft, None);
    }
}

/// `None` if there is no such schedule.
pub(crate) fn change(draft: &mut Draft, change: &ScheduleChange, catalogue: &[Offer]) -> Result<Option<ScheduleInfo>> {
    draft.options.limits.check_name("the schedule's name", change.name())?;
    let mut schedule = match (Schedule::find(draft, change.name()), change) {
        (Ok(Some(schedule)), _) => schedule,
        (Ok(None), ScheduleChange::Set(spec)) => Schedule::new(ScheduleSpec::clone(spec)),
        // Nothing is left of it but its name.
        (Err(_), ScheduleChange::Remove(name)) => {
            Schedule::new(ScheduleSpec::new(name, Trigger::event(name), name, Payload::null()))
        }
        (found, _) => return found.map(|_| None),
    };
    let info = &mut schedule.info;
    match change {
        ScheduleChange::Set(spec) => {
            spec.check(draft, catalogue)?;
            let is_same_trigger = info.spec.trigger == spec.trigger;
            let is_under_way = info.next.is_some() || info.last_started.is_some();
            if !(is_same_trigger && is_under_way) {
                info.next = spec.trigger.first(draft.now)?.filter(|_| !info.is_paused);
            }
            if !is_same_trigger {
                (schedule.handled, schedule.replaced_firings) = Default::default();
            }
            info.spec.listener_entry().into_iter().for_each(|old| draft.delete_entry(old));
            spec.listener_entry().into_iter().for_each(|new| draft.put_entry(new, format::encode(&spec.name)));
            info.queued = info.queued.filter(|_| spec.overlap == Overlap::QueueOne);
            info.spec = ScheduleSpec::clone(spec);
        }
        ScheduleChange::Pause(_) => (info.is_paused, info.next, info.queued) = (true, None, None),
        ScheduleChange::Resume(_) if !info.is_paused => {}
        ScheduleChange::Resume(_) => (info.is_paused, info.next) = (false, info.spec.trigger.first(draft.now)?),
        ScheduleChange::Fire(name, _) if matches!(info.spec.trigger, Trigger::Event(_)) => {
            let advice = format!("it fires {}, so publish one", info.spec.trigger);
            return Err(StoreError::Invalid(format!("schedule `{name}` cannot be fired by hand: {advice}")));
        }
        ScheduleChange::Fire(name, request) => {
            schedule.start(draft, catalogue, *request, InstanceId::of_firing(name, request.made_at))?;
        }
        ScheduleChange::Remove(name) => {
            info.spec.listener_entry().into_iter().for_each(|entry| draft.delete_entry(entry));
            chores::plan(draft, Subject::Schedule, name, &mut schedule.chore_at, None);
            draft.remove_entry(entry(name));
            return Ok(Some(schedule.info));
        }
    }
    // The delay counts from the end of the last instance, whatever is changed meanwhile.
    if matches!(schedule.info.spec.trigger, Trigger::After(_)) && schedule.is_busy(draft) {
        schedule.info.next = None;
    }
    let next = schedule.info.next;
    Ok(Some(schedule.write(draft, next)))
}
