//! Matches the signals and events that an instance has read with the waits that can take them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use dormouse_store::{MessageId, Payload, Received, Timestamp, Topic, Wake, excerpt};
use rustc_hash::FxHashMap;

use super::record::OpId;
use super::sandbox;

/// With this many messages in memory, more are read only if a wait needs them.
const BUFFERED: usize = 1024;
/// An instance that waits for more names than this is woken by any signal.
const WAKING_NAMES: usize = 16;

/// Whether a wait wants a value, or else why the value does not fit its type.
pub(crate) type Accepts = Box<dyn Fn(&Payload) -> Result<bool, String> + Send>;

/// What a wait is for.
pub(crate) struct Interest {
    pub(crate) topics: Vec<Topic>,
    /// Whether its value is the whole `Received`, and not only the data.
    pub(crate) is_whole: bool,
    pub(crate) accepts: Accepts,
}

#[derive(Default)]
pub(super) struct Post {
    letters: FxHashMap<u64, (MessageId, Received<Payload>)>,
    waits: FxHashMap<OpId, Wait>,
    trays: HashMap<Topic, Tray>,
    /// The topics in which a wait and a message may match.
    promising: BTreeSet<Topic>,
    /// The topics that have a wait.
    awaited: BTreeSet<Topic>,
    /// No message is later than this.
    latest_time: Option<Timestamp>,
}

#[derive(Default)]
struct Tray {
    /// Each wait, with the number below which it has passed over all messages.
    waits: BTreeMap<OpId, u64>,
    letters: BTreeSet<u64>,
}

pub(super) struct Wait {
    pub(super) interest: Interest,
    until: Option<Timestamp>,
    is_listening: bool,
    pub(super) passed_over: Option<String>,
}

/// A message that a wait accepts.
pub(super) struct Match {
    pub(super) op: OpId,
    pub(super) id: MessageId,
    pub(super) number: u64,
    pub(super) at: Timestamp,
    pub(super) value: Payload,
}

impl Post {
    pub(super) fn has_room(&self) -> bool {
        self.letters.len() < BUFFERED
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(super) fn wait(&self, op: OpId) -> Option<&Wait> {
        self.waits.get(&op)
    }

    pub(super) fn receive(&mut self, number: u64, id: MessageId, letter: Received<Payload>) {
        for topic in letter.topics() {
            if let (Topic::Event { .. }, Some(tray)) = (&topic, self.trays.get(&topic)) {
                // The events of one key come in the order of their publication, even if the clock stepped back.
                for number in tray.letters.iter().rev() {
                    let Some((_, earlier)) = self.letters.get_mut(number).filter(|(_, earlier)| earlier.at > letter.at)
                    else {
                        break;
                    };
                    earlier.at = letter.at;
                }
            }
            if self.awaited.contains(&topic) {
                self.promising.insert(topic.clone());
            }
            self.trays.entry(topic).or_default().letters.insert(number);
        }
        self.latest_time = self.latest_time.max(Some(letter.at));
        self.letters.insert(number, (id, letter));
    }

    /// Takes in that every message here was stored by `time`. After the clock has stepped back, one from before the step
    /// would otherwise seem too late for a deadline, or be overtaken.
    pub(super) fn limit_message_times(&mut self, time: Timestamp) {
        if self.latest_time > Some(time) {
            self.letters.values_mut().for_each(|(_, message)| message.at = message.at.min(time));
            self.latest_time = Some(time);
        }
    }

    pub(super) fn set_deadline(&mut self, op: OpId, deadline: Timestamp) {
        if let Some(wait) = self.waits.get_mut(&op) {
            wait.until = Some(deadline);
        }
    }

    /// Begins a wait. Returns the topics of events that had no other.
    pub(super) fn begin(&mut self, op: OpId, until: Option<Timestamp>, interest: Interest) -> Vec<Topic> {
        let mut new = Vec::new();
        for topic in &interest.topics {
            self.trays.entry(topic.clone()).or_default().waits.insert(op, 0);
            self.promising.insert(topic.clone());
            if self.awaited.insert(topic.clone()) && topic.is_of_events() {
                new.push(topic.clone());
            }
        }
        self.waits.insert(op, Wait { interest, until, is_listening: true, passed_over: None });
        new
    }

    pub(super) fn set_listening(&mut self, op: OpId, is_listening: bool) {
        if let Some(wait) = self.waits.get_mut(&op) {
            wait.is_listening = is_listening;
            self.promising.extend(wait.interest.topics.iter().cloned());
        }
    }

    /// Ends a wait, and with it the message that it took, if any. Returns the topics of events that now have none.
    pub(super) fn end(&mut self, op: OpId, taken: Option<u64>) -> Vec<Topic> {
        if let Some((number, (_, letter))) = taken.and_then(|number| self.letters.remove_entry(&number)) {
            letter.topics().for_each(|topic| self.change_tray(&topic, |tray| tray.letters.remove(&number)));
        }
        let mut topics = self.waits.remove(&op).map(|wait| wait.interest.topics).unwrap_or_default();
        topics.retain(|topic| {
            self.change_tray(topic, |tray| tray.waits.remove(&op));
            let is_left = self.trays.get(topic).is_none_or(|tray| tray.waits.is_empty());
            is_left && self.awaited.remove(topic) && topic.is_of_events()
        });
        topics
    }

    fn change_tray<T>(&mut self, topic: &Topic, change: impl FnOnce(&mut Tray) -> T) {
        let Some(tray) = self.trays.get_mut(topic) else { return };
        change(tray);
        if tray.waits.is_empty() && tray.letters.is_empty() {
            self.trays.remove(topic);
        }
    }

    pub(super) fn get_event_topics(&self) -> impl Iterator<Item = &Topic> {
        self.awaited.iter().rev().take_while(|topic| topic.is_of_events())
    }

    /// Whether [`Post::first_match`] found no message for some awaited topic of events. Events do not reach the inbox
    /// in the order of their times, so that topic's next event could precede any result.
    pub(super) fn has_unmatched_event_topic(&self) -> bool {
        self.get_event_topics().any(|topic| !self.promising.contains(topic))
    }

    /// The oldest message that a wait accepts, with the oldest such wait. It fails if a filter panics.
    pub(super) fn first_match(&mut self) -> Result<Option<Match>, String> {
        let get_order = |found: &Match| (found.at, found.number, found.op);
        let mut earliest: Option<Match> = None;
        for topic in std::mem::take(&mut self.promising) {
            let Some(found) = self.first_match_in(&topic)? else { continue };
            if earliest.as_ref().is_none_or(|other| get_order(&found) < get_order(other)) {
                earliest = Some(found);
            }
            self.promising.insert(topic);
        }
        Ok(earliest)
    }

    /// The messages of one topic are taken in inbox order, whatever their times.
    fn first_match_in(&mut self, topic: &Topic) -> Result<Option<Match>, String> {
        let Some(tray) = self.trays.get_mut(topic) else { return Ok(None) };
        let mut earliest: Option<Match> = None;
        for (op, next) in &mut tray.waits {
            // A later wait can only win with an older message.
            let end = earliest.as_ref().map_or(u64::MAX, |found| found.number);
            if tray.letters.first().is_none_or(|first| *first == end) {
                break;
            }
            let Some(wait) = self.waits.get_mut(op).filter(|wait| wait.is_listening) else { continue };
            for number in tray.letters.range(*next..).copied().take_while(|number| *number < end) {
                let (id, letter) = &self.letters[&number];
                if let Some(value) = wait.consider(letter)? {
                    earliest = Some(Match { op: *op, id: *id, number, at: letter.at, value });
                    break;
                }
                *next = number + 1;
            }
        }
        Ok(earliest)
    }

    pub(super) fn wake(&self) -> Wake {
        let mut wake = Wake::default();
        wake.events = self.awaited.last().is_some_and(Topic::is_of_events);
        let names =
            self.awaited.iter().map_while(|topic| if let Topic::Signal(name) = topic { Some(name) } else { None });
        wake.any_signal = names.clone().nth(WAKING_NAMES).is_some() || self.awaited.contains(&Topic::AnySignal);
        if !wake.any_signal {
            wake.signals = names.cloned().collect();
        }
        wake
    }
}

impl Wait {
    /// The wait's value, if it accepts the message.
    fn consider(&mut self, letter: &Received<Payload>) -> Result<Option<Payload>, String> {
        if self.until.is_some_and(|until| letter.at > until) {
            return Ok(None);
        }
        let value = if self.interest.is_whole { letter.to_payload() } else { Ok(letter.data.clone()) };
        let value = value.map_err(|damage| damage.to_string())?;
        let verdict = sandbox::run(|| (self.interest.accepts)(&value))?;
        let cause = match verdict {
            Ok(true) => return Ok(Some(value)),
            Ok(false) => "its filter rejected it".to_owned(),
            Err(cause) => {
                tracing::warn!(%cause, "a signal or event was passed over, and stays in the inbox");
                excerpt(&cause, 256)
            }
        };
        self.passed_over = Some(cause);
        Ok(None)
    }
}
