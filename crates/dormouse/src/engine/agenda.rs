//! What an instance waits for, and which result is next.
//!
//! Immediate results are delivered first. All others are delivered in the order of their store times, and only once no
//! earlier message can still appear. So the winner of a race does not depend on when a host ran.

use std::collections::BTreeSet;
use std::time::Duration;

use dormouse_store::{MAX_CLOCK_SKEW, Message, Timestamp, Wake};

use super::event_watermark::{EventCheck, EventWatermark};
use super::immediate::ImmediateResults;
use super::post::{Match, Post};
use super::record::OpId;

#[derive(Default)]
pub(super) struct Agenda {
    pub(super) immediate: ImmediateResults,
    /// Operations that have a result, or whose time has come.
    ready: BTreeSet<(Timestamp, OpId)>,
    /// Sleeps, timeouts and retries that are yet to come.
    timers: BTreeSet<(Timestamp, OpId)>,
    pub(super) post: Post,
    pub(super) awaited_children: usize,
    /// Every message below this number has been read.
    pub(super) seen: u64,
    seen_at: Option<Timestamp>,
    /// The number of the next message, as far as is known.
    pub(super) inbox_end: u64,
    /// Every signal and child's result that is earlier than this is below `inbox_end`.
    pub(super) horizon: Timestamp,
    /// The time of the result that waits for the next save.
    unconfirmed_at: Option<Timestamp>,
    pub(super) events: EventWatermark,
}

pub(super) enum Next {
    Ready(Timestamp, OpId),
    Message(Match),
    /// An unread message may come first.
    ReadInbox,
    /// An earlier message may be in another process's commit. A save is serialized with it, and reports it.
    Save,
    /// The same for an event, so the save must fence the awaited topics.
    SaveWithFence,
    /// An earlier event may be committed and not yet in the inbox.
    ReadFanout,
    Nothing,
}

impl Agenda {
    pub(super) fn set_ready(&mut self, at: Timestamp, op: OpId) {
        self.ready.insert((at, op));
    }

    pub(super) fn set_timer(&mut self, at: Timestamp, op: OpId) {
        self.timers.insert((at, op));
    }

    /// It does nothing to a timer that is not set.
    pub(super) fn move_timer(&mut self, op: OpId, old_deadline: Timestamp, deadline: Timestamp) {
        if self.timers.remove(&(old_deadline, op)) {
            self.timers.insert((deadline, op));
        }
        self.post.set_deadline(op, deadline);
    }

    /// Forgets an operation's result or timer.
    pub(super) fn unset(&mut self, at: Timestamp, op: OpId) {
        self.ready.remove(&(at, op));
        self.timers.remove(&(at, op));
        if let Some(deferred_at) = self.immediate.remove(op) {
            self.ready.remove(&(deferred_at, op));
        }
    }

    pub(super) fn next_timer(&self) -> Option<Timestamp> {
        // No timer can fire before the result that a pending event blocks.
        self.events.get_retry_time().or_else(|| self.get_first_deadline())
    }

    fn get_first_deadline(&self) -> Option<Timestamp> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// The operations that have timers, soonest first.
    pub(super) fn first_timers(&self) -> impl Iterator<Item = OpId> {
        self.timers.iter().map(|(_, op)| *op)
    }

    /// Takes a timer that is due. While a message could come before it, it is due only once the store has passed it.
    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<(Timestamp, OpId)> {
        let until = if self.awaits_messages() { self.horizon.min(now) } else { now };
        self.get_first_deadline().filter(|at| *at <= until).and_then(|_| self.timers.pop_first())
    }

    fn awaits_messages(&self) -> bool {
        self.awaited_children > 0 || self.post.is_awaited()
    }

    /// Takes in the next message. A signal or event is kept here, and anything else is handed back.
    pub(super) fn receive(&mut self, message: Message) -> Option<Message> {
        (self.seen, self.seen_at) = (message.number + 1, Some(message.at));
        self.inbox_end = self.inbox_end.max(self.seen);
        self.post.limit_message_times(message.at);
        let Some(letter) = message.received() else { return Some(message) };
        self.post.receive(message.number, message.id(), letter);
        None
    }

    /// Takes in a save or a load with the store time `saved_at`.
    pub(super) fn confirm_save(&mut self, saved_at: Timestamp, now: Timestamp) {
        // After the clock steps back, stored times are in the future. They must not confirm results that are yet to
        // come, and a result that has one must not wait for the clock to reach it.
        self.horizon = saved_at.min(now).max(self.unconfirmed_at.take().unwrap_or(Timestamp::MIN));
    }

    /// It fails if a wait's filter panics.
    pub(super) fn next(&mut self, now: Timestamp) -> Result<Next, String> {
        // The added microsecond puts them behind a deadline that is exactly `now`.
        let deferred_at = now + Duration::from_micros(1);
        self.ready.extend(self.immediate.defer_if_over_budget(deferred_at).into_iter().map(|op| (deferred_at, op)));
        if let Some(op) = self.immediate.get_first() {
            return Ok(Next::Ready(now, op));
        }

        // A message wins a tie with a deadline.
        self.post.limit_message_times(now);
        // After the clock has stepped back, a later message can have an earlier time.
        self.seen_at.take_if(|seen_at| *seen_at > now + MAX_CLOCK_SKEW);
        let found = self.post.first_match()?;
        let due_timer = self.timers.first().filter(|(at, _)| *at <= now);
        let result = self.ready.first().into_iter().chain(due_timer).min().copied();
        let result = result.filter(|(at, _)| found.as_ref().is_none_or(|found| *at < found.at));
        let has_unread = self.seen < self.inbox_end;
        let Some(at) = result.map(|(at, _)| at).or(found.as_ref().map(|found| found.at)) else {
            // With room to spare it is read anyway, or the results of children that nobody awaits would pile up.
            let must_read = has_unread && (self.awaits_messages() || self.post.has_room());
            return Ok(if must_read { Next::ReadInbox } else { Next::Nothing });
        };

        // An unread or uncommitted message is no earlier than `seen_at`, unless it is an event.
        let awaits_event = self.post.has_unmatched_event_topic();
        let unordered_result_at = result.map(|(at, _)| at).filter(|_| self.awaits_messages());
        if has_unread && (awaits_event || unordered_result_at.is_some_and(|at| Some(at) >= self.seen_at)) {
            return Ok(Next::ReadInbox);
        }
        match awaits_event.then(|| self.events.check(at, now)) {
            Some(EventCheck::NeedsFence) => {
                self.unconfirmed_at = Some(at);
                return Ok(Next::SaveWithFence);
            }
            Some(EventCheck::NeedsRead) => return Ok(Next::ReadFanout),
            Some(EventCheck::Blocked) => return Ok(Next::Nothing),
            Some(EventCheck::Passed) | None => {}
        }
        let is_unconfirmed = unordered_result_at.is_some_and(|at| at > self.horizon && Some(at) > self.seen_at);
        if is_unconfirmed || (result.is_some() && result.as_ref() == due_timer) {
            self.unconfirmed_at = Some(at);
            return Ok(Next::Save);
        }
        Ok(match (result, found) {
            (Some((at, op)), _) => Next::Ready(at, op),
            (None, found) => found.map_or(Next::Nothing, Next::Message),
        })
    }

    pub(super) fn wake(&self) -> Wake {
        let mut wake = self.post.wake();
        wake.at = self.next_timer();
        wake.children = self.awaited_children > 0;
        wake
    }
}
