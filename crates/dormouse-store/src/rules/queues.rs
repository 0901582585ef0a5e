//! Step queues.
//!
//! A slot is taken only in a holder's save, under the queue's lock, just before the body runs. So the limits hold
//! however late an instance comes for it. An instance that gets fewer than it wants joins the queue's line. When there
//! is room, a chore *calls* the first in line, which wakes them to save again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::chores::{self, Chore, Subject};
use super::keys::{self, Shared};
use super::{Draft, Instance, Nudge};
use crate::backend::Key;
use crate::{
    Demand, Name, QueueChange, QueueInfo, QueueLimits, Rate, Result, Status, StoreError, Timestamp, Uid, format,
};

/// How long room is kept for an instance that was called. One that no host loads must not block the rest.
const CALL_PATIENCE: Duration = Duration::from_secs(2);
/// The most instances that are called and have yet to come.
const MOST_CALLS: usize = 256;
/// A rate lets starts run ahead by this fraction of its span, which hides the time from a call to its answer.
const LEEWAY: u32 = 50;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    name: Name,
    declared: QueueLimits,
    /// What an operator has set in place of each of those.
    concurrency: Option<Option<u32>>,
    rate: Option<Option<Rate>>,
    is_paused: bool,
    running: u64,
    waiting: u64,
    /// How many instances are in the line.
    in_line: u64,
    last_place: u64,
    calls: Vec<Call>,
    /// When the next start would be, if all so far had come evenly at the rate.
    paced_to: Timestamp,
    chore_at: Option<Timestamp>,
    /// Raised at every write.
    pub(crate) revision: u64,
    /// It stands in for a stored queue that is corrupt, and is never written.
    #[serde(skip)]
    is_corrupt: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct Call {
    instance: Key,
    slots: u64,
    until: Timestamp,
}

/// An instance's part in a queue. It is kept in the instance's row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub(crate) queue: Name,
    pub(crate) running: u64,
    waiting: u64,
    /// Its place in the line, while it waits. A called instance keeps it in case it finds no room after all.
    place: Option<u64>,
    is_called: bool,
}

pub(crate) fn entry(name: &str) -> Bytes {
    keys::shared(Shared::Queue).name(name).key()
}

/// The gap between starts and how far they may run ahead. The gap is stretched by as much as the leeway allows, so
/// that no span of the rate's length ever sees more than its count.
fn pace(rate: Rate) -> (Duration, Duration) {
    let gap = rate.gap().saturating_add(rate.gap() / LEEWAY);
    (Duration::from_micros((gap.as_micros() + 1).try_into().unwrap_or(u64::MAX)), rate.per() / LEEWAY)
}

impl Queue {
    fn find(draft: &mut Draft, name: &Name) -> Option<Self> {
        let mut queue = draft.locked_entry(&entry(name)).unwrap_or_else(|_| Some(Self::make_corrupt(name)))?;
        queue.calls.retain(|call| call.until > draft.now);
        // The clock may have stepped back.
        queue.calls.iter_mut().for_each(|call| call.until = call.until.min(draft.now + CALL_PATIENCE));
        Some(queue)
    }

    /// The limits of a corrupt queue are unknown, so it counts as paused until an operator sets it again.
    pub(crate) fn make_corrupt(name: &Name) -> Self {
        // [`call`] resets `in_line` once it finds that nobody waits.
        Self { name: name.clone(), is_paused: true, in_line: u32::MAX.into(), is_corrupt: true, ..Self::default() }
    }

    fn find_or_make(draft: &mut Draft, name: &Name) -> Self {
        Self::find(draft, name).unwrap_or_else(|| Self { name: name.clone(), ..Self::default() })
    }

    fn limits(&self) -> QueueLimits {
        let QueueLimits { concurrency, rate } = self.declared;
        QueueLimits { concurrency: self.concurrency.unwrap_or(concurrency), rate: self.rate.unwrap_or(rate) }
    }

    pub(crate) fn info(&self) -> QueueInfo {
        let Self { is_paused, running, waiting, .. } = *self;
        let is_overruled = self.concurrency.is_some() || self.rate.is_some();
        QueueInfo { name: self.name.clone(), limits: self.limits(), is_overruled, is_paused, running, waiting }
    }

    fn called(&self) -> u64 {
        self.calls.iter().map(|call| call.slots).sum()
    }

    /// How many attempts may begin now.
    fn room(&self, now: Timestamp) -> u64 {
        let QueueLimits { concurrency, rate } = self.limits();
        let by_rate = rate.map(pace).map(|(gap, leeway)| match self.paced_to.max(now) {
            next if next > now + leeway => 0,
            next => 1 + ((now + leeway).since(next).as_micros() / gap.as_micros()) as u64,
        });
        let by_concurrency = concurrency.map(|most| u64::from(most).saturating_sub(self.running));
        [by_rate, by_concurrency, self.is_paused.then_some(0)].into_iter().flatten().min().unwrap_or(u64::MAX)
    }

    /// How many instances could be called now, at most.
    pub(crate) fn callable(&self, now: Timestamp) -> usize {
        self.room(now).min(MOST_CALLS as u64) as usize
    }

    fn take(&mut self, slots: u64, now: Timestamp) {
        self.running += slots;
        if let Some((gap, _)) = self.limits().rate.filter(|_| slots > 0).map(pace) {
            self.paced_to = self.paced_to.max(now) + gap.saturating_mul(slots.try_into().unwrap_or(u32::MAX));
        }
    }

    /// When there will be room to call one more, if nothing else happens.
    fn next_call(&self, now: Timestamp) -> Option<Timestamp> {
        if self.in_line == 0 || self.is_paused {
            return None;
        }
        let (QueueLimits { concurrency, rate }, called) = (self.limits(), self.called());
        let lapse = self.calls.iter().map(|call| call.until).min();
        if self.calls.len() >= MOST_CALLS || concurrency.is_some_and(|most| self.running + called >= u64::from(most)) {
            return lapse;
        }
        let Some((gap, leeway)) = rate.map(pace) else { return Some(now) };
        let owed = gap.saturating_mul(called.try_into().unwrap_or(u32::MAX));
        // Room does not pile up beyond the leeway, so with that much promised only an answer or a lapse makes more.
        let paced = (owed <= leeway).then(|| (self.paced_to + owed - leeway).max(now));
        paced.into_iter().chain(lapse).min()
    }

    fn write(mut self, draft: &mut Draft) -> QueueInfo {
        if self.is_corrupt {
            return self.info();
        }
        if let Some((gap, leeway)) = self.limits().rate.map(pace) {
            // A slower rate's debt does not hold up a faster one.
            self.paced_to = self.paced_to.min(draft.now + gap + leeway);
        }
        let next_call = self.next_call(draft.now);
        chores::plan(draft, Subject::Queue, &self.name, &mut self.chore_at, next_call);
        self.revision += 1;
        draft.put_entry(entry(&self.name), format::encode(&self));
        self.info()
    }

    /// Brings a ticket, the counts and the line up to a demand, and gives the slots that can be had.
    fn meet(&mut self, draft: &mut Draft, uid: Uid, ticket: &mut Ticket, demand: &Demand) {
        let was_in_line = ticket.line_entry(uid);
        self.running = self.running.saturating_sub(ticket.running) + demand.running;
        self.waiting = self.waiting.saturating_sub(ticket.waiting);
        let mut slots = 0;
        if demand.is_ready || demand.waiting == 0 {
            self.calls.retain(|call| call.instance != uid.key);
            // Unless it is its turn, it gets only what is left after everyone else.
            let ahead = if std::mem::take(&mut ticket.is_called) { self.called() } else { self.waiting };
            slots = self.room(draft.now).saturating_sub(ahead).min(demand.waiting);
            self.take(slots, draft.now);
        }
        (ticket.running, ticket.waiting) = (demand.running + slots, demand.waiting - slots);
        self.waiting += ticket.waiting;
        // One that has had its turn goes to the back, so an instance with many steps starves no other.
        ticket.place = ticket.place.filter(|_| slots == 0 && ticket.waiting > 0);
        if ticket.place.is_none() && ticket.waiting > 0 {
            self.last_place += 1;
            ticket.place = Some(self.last_place);
        }
        self.move_in_line(draft, uid, was_in_line, ticket.line_entry(uid));
    }

    fn move_in_line(&mut self, draft: &mut Draft, uid: Uid, from: Option<Bytes>, to: Option<Bytes>) {
        if from != to {
            self.in_line = self.in_line.saturating_sub(from.is_some().into()) + u64::from(to.is_some());
            from.into_iter().for_each(|entry| draft.delete_entry(entry));
            to.into_iter().for_each(|entry| draft.put_entry(entry, format::encode(&uid)));
        }
    }
}

impl Ticket {
    fn line_entry(&self, uid: Uid) -> Option<Bytes> {
        let place = self.place.filter(|_| !self.is_called)?;
        Some(keys::shared(Shared::Line).name(&self.queue).number(place).instance(uid.key).key())
    }

    /// Whether a demand gives the queue nothing to do, so that its lock is not needed.
    fn is_as(&self, demand: &Demand) -> bool {
        (self.running, self.waiting) == (demand.running, demand.waiting) && !(self.is_called && demand.is_ready)
    }
}

impl Instance {
    pub(crate) fn tickets(&self) -> &[Ticket] {
        self.detail.ties.as_ref().map_or(&[], |ties| &ties.tickets)
    }
}

/// Applies a save's demands. A queue that they leave out is no longer needed.
pub(super) fn demand(draft: &mut Draft, instance: &mut Instance, demands: &[Demand]) {
    if demands.is_empty() && instance.tickets().is_empty() {
        return;
    }
    let (uid, is_live) = (instance.uid(), instance.is_live());
    let tickets = &mut instance.detail.ties.get_or_insert_default().tickets;
    for demand in demands {
        if !tickets.iter().any(|ticket| ticket.queue == demand.queue) {
            tickets.push(Ticket { queue: demand.queue.clone(), ..Ticket::default() });
        }
    }
    let mut has_work = false;
    for ticket in tickets.iter_mut() {
        let demand = demands.iter().find(|demand| demand.queue == ticket.queue).cloned();
        let mut demand = demand.unwrap_or_else(|| Demand::new(&ticket.queue, QueueLimits::NONE, 0, 0));
        demand.waiting *= u64::from(is_live);
        if !ticket.is_as(&demand) {
            let mut queue = Queue::find_or_make(draft, &ticket.queue);
            // Code that only names a queue does not lift the limits that other code gave it.
            if demand.declared != QueueLimits::NONE {
                queue.declared = demand.declared;
            }
            queue.meet(draft, uid, ticket, &demand);
            queue.write(draft);
        }
        has_work |= ticket.running > 0 || ticket.is_called;
    }
    tickets.retain(|ticket| ticket.running + ticket.waiting > 0);
    if has_work && instance.status == Status::Idle {
        instance.status = Status::Executing;
    }
}

/// Takes back the slots of an instance that has no holder, and the place of one that is not live.
pub(super) fn vacate(draft: &mut Draft, instance: &mut Instance) {
    let left = |ticket: &Ticket| {
        let running = if instance.holder.is_some() { ticket.running } else { 0 };
        Demand { is_ready: false, ..Demand::new(&ticket.queue, QueueLimits::NONE, running, ticket.waiting) }
    };
    let demands: Vec<_> = instance.tickets().iter().map(left).collect();
    demand(draft, instance, &demands);
}

/// Calls those of `line` that there is room for. It is the head of the line as it was at the queue's `revision`.
pub(crate) fn call(draft: &mut Draft, chore: &Chore, line: &[Bytes], revision: u64) {
    // Rows are locked before entries, as in a save.
    let rows: Vec<_> = line.iter().map(|entry| draft.by_key(keys::last_instance(entry)?)).collect();
    let Some(mut queue) = Queue::find(draft, &chore.name) else { return chore.take(draft, &mut None) };
    chore.take(draft, &mut queue.chore_at);
    if line.is_empty() && queue.revision == revision {
        // A row that was damaged could not count itself out.
        queue.in_line = 0;
    }
    for (entry, row) in line.iter().zip(rows) {
        let room = queue.room(draft.now).saturating_sub(queue.called());
        if room == 0 || queue.calls.len() >= MOST_CALLS {
            break;
        }
        draft.delete_entry(entry.clone());
        let Some(mut instance) = row.map(Arc::unwrap_or_clone) else { continue };
        let uid = instance.uid();
        let mut tickets = instance.detail.ties.iter_mut().flat_map(|ties| &mut ties.tickets);
        let Some(ticket) = tickets.find(|ticket| ticket.line_entry(uid).as_ref() == Some(entry)) else { continue };
        ticket.is_called = true;
        queue.in_line = queue.in_line.saturating_sub(1);
        queue.calls.push(Call { instance: uid.key, slots: room.min(ticket.waiting), until: draft.now + CALL_PATIENCE });
        instance.status = Status::Executing;
        draft.nudge(&instance, Nudge::Steered(uid), None);
        draft.put(instance);
    }
    queue.write(draft);
}

/// Plans a queue's next call again after the clock has stepped back.
pub(crate) fn rebase_queue(draft: &mut Draft, timer: &Chore) {
    let Some(mut queue) = Queue::find(draft, &timer.name) else { return timer.take(draft, &mut None) };
    timer.take(draft, &mut queue.chore_at);
    queue.write(draft);
}

/// `None` if there is no such queue, and the change does not make it.
pub(crate) fn change(draft: &mut Draft, name: &Name, change: QueueChange) -> Result<Option<QueueInfo>> {
    draft.options.limits.check_name("the step queue's name", name)?;
    let queue = match change {
        QueueChange::Set { .. } => Some(Queue::find_or_make(draft, name)),
        _ => Queue::find(draft, name),
    };
    let Some(mut queue) = queue else { return Ok(None) };
    if std::mem::take(&mut queue.is_corrupt) && !matches!(change, QueueChange::Set { .. }) {
        let advice = "replace it with `dormouse steps set`, and then resume it";
        return Err(StoreError::Damaged(format!("step queue `{name}` cannot be decoded; {advice}")));
    }
    match change {
        QueueChange::Set { concurrency, rate } => {
            (queue.concurrency, queue.rate) = (concurrency.or(queue.concurrency), rate.or(queue.rate));
            queue.limits().check(name)?;
        }
        QueueChange::Reset => (queue.concurrency, queue.rate) = (None, None),
        QueueChange::Pause => queue.is_paused = true,
        QueueChange::Resume => queue.is_paused = false,
    }
    Ok(Some(queue.write(draft)))
}
