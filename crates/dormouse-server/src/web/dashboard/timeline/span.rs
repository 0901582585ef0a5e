//! Gathers the entries of each operation, and works out what it was doing between them.

use std::collections::HashMap;

use dormouse::client::HistoryEntry;
use dormouse::store::{Details, Wait};
use dormouse::{Status, Timestamp};

/// Of a step that was tried more often, the earlier attempts are drawn as one.
const SEGMENTS: usize = 40;

/// An operation, or one thing that happened to the instance.
pub(super) struct Span {
    pub(super) entries: Vec<HistoryEntry>,
    pub(super) segments: Vec<Segment>,
    /// What became of it, or what it is doing.
    pub(super) state: String,
    pub(super) has_trouble: bool,
}

pub(super) struct Segment {
    pub(super) from: Timestamp,
    pub(super) to: Timestamp,
    /// Its class in the style sheet.
    pub(super) tone: &'static str,
}

impl Span {
    pub(super) fn all(history: Vec<HistoryEntry>, details: &Details, now: Timestamp) -> Vec<Self> {
        let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        for entry in history {
            let place = entry.operation.map_or(groups.len(), |number| *places.entry(number).or_insert(groups.len()));
            match groups.get_mut(place) {
                Some(group) => group.push(entry),
                None => groups.push(vec![entry]),
            }
        }
        // A step whose beginning is no longer kept began before all that is.
        groups.sort_by_key(|group| group[0].position > 0 && (group[0].kind != "step" || group[0].event == "begun"));
        let latest: HashMap<_, _> = groups.iter().map(|group| (group[0].name.clone(), group[0].position)).collect();
        let span = |entries: Vec<HistoryEntry>| {
            let is_latest = latest[&entries[0].name] == entries[0].position;
            Self::new(entries, details, is_latest, now)
        };
        groups.into_iter().map(span).collect()
    }

    pub(super) fn first(&self) -> &HistoryEntry {
        &self.entries[0]
    }

    /// `is_latest` says that no later operation has its name.
    fn new(entries: Vec<HistoryEntry>, details: &Details, is_latest: bool, now: Timestamp) -> Self {
        let (first, summary) = (&entries[0], &details.summary);
        let own = Vec::from_iter(entries.iter().filter(|entry| entry.kind == first.kind));
        let mut segments = Vec::new();
        for pair in own.windows(2) {
            let tone = if is_under_way(pair[0]) && pair[1].event != "queued" { ended_tone(pair[1]) } else { "pause" };
            segments.push(Segment { from: pair[0].at, to: pair[1].at.max(pair[0].at), tone });
        }

        let (last, is_live) = (own[own.len() - 1], !summary.status.is_completed());
        let is_awaited = |wait: &Wait| matches!(wait, Wait::Retry { name, .. } if *name == first.name);
        let is_blamed = summary.status == Status::Suspended
            && details.failure.as_ref().is_some_and(|failure| failure.step.as_ref() == Some(&first.name));
        let open = match last.event {
            _ if is_under_way(last) && !is_live => Some(("mark", "unfinished")),
            _ if is_under_way(last) && is_wait(first) => Some(("waiting", "waiting")),
            _ if is_under_way(last) => Some(("running", "running")),
            "failed" if is_live && is_latest && is_blamed => Some(("stuck", "stuck")),
            "failed" if is_live && is_latest && details.waits.listed.iter().any(is_awaited) => {
                Some(("pause", "will retry"))
            }
            "postponed" | "queued" if is_live => Some(("pause", last.event)),
            _ => None,
        };
        let end = if is_live { now } else { summary.updated_at };
        segments.extend(open.map(|(tone, _)| Segment { from: last.at, to: end.max(last.at), tone }));
        if segments.is_empty() {
            segments.push(Segment { from: last.at, to: last.at, tone: ended_tone(last) });
        }
        segments.drain(1..segments.len().saturating_sub(SEGMENTS).max(1));
        segments[0].to = segments.get(1).map_or(segments[0].to, |second| second.from);

        let count = |event| own.iter().filter(|entry| entry.event == event).count();
        let state = open.map_or(last.event, |(_, state)| state);
        let state = match count("retried") + count("admitted").max(1) {
            1 => state.into(),
            tries => format!("{state}, {tries} tries"),
        };
        let has_trouble = entries.iter().any(|entry| matches!(ended_tone(entry), "bad" | "stuck"));
        Self { entries, segments, state, has_trouble }
    }
}

fn is_under_way(entry: &HistoryEntry) -> bool {
    entry.operation.is_some() && matches!(entry.event, "begun" | "retried" | "admitted" | "continued")
}

fn is_wait(entry: &HistoryEntry) -> bool {
    matches!(entry.kind, "sleep" | "signal" | "event" | "listen" | "child")
}

/// The tone of what led up to an entry.
fn ended_tone(entry: &HistoryEntry) -> &'static str {
    match (entry.kind, entry.event) {
        (_, "failed" | "damaged" | "undelivered" | "interrupted") => "bad",
        (_, "suspended") => "stuck",
        ("compensate" | "abort", _) => "undo",
        ("child", "succeeded") => "child",
        _ if is_wait(entry) => "waited",
        (_, "succeeded" | "continued" | "sent" | "published") => "good",
        _ => "mark",
    }
}
